//! The imitations refuse what they are said to, or a fleet that passes them would show nothing.
#![allow(clippy::unwrap_used)]

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, FromRedisValue, RedisResult, Value};
use seawall_testkit::Service::{Dragonfly, Enterprise, Serverless};
use seawall_testkit::{Connections, Managed, Redis};

async fn connect(relay: &Managed) -> MultiplexedConnection {
    let patient =
        AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    let settings = redis::IntoConnectionInfo::into_connection_info(("127.0.0.1", relay.port));
    let settings = settings.unwrap();
    let quiet = settings.redis_settings().clone().set_skip_set_lib_name();
    let client = Client::open(settings.set_redis_settings(quiet)).unwrap();
    client.get_multiplexed_async_connection_with_config(&patient).await.unwrap()
}

async fn ask<T: FromRedisValue>(to: &mut MultiplexedConnection, words: &[&str]) -> RedisResult<T> {
    redis::cmd(words[0]).arg(&words[1..]).query_async(to).await
}

#[tokio::test]
async fn each_service_refuses_its_own_requests_and_no_others() {
    let exists = |words: usize| [vec!["EXISTS"], vec!["a"; words - 1]].concat();
    let cases = [
        (vec!["EVAL", "return redis.call('GET', KEYS[2])", "2", "{a}1", "{a}2"], &[][..]),
        (vec!["EVAL", "return redis.call('info')", "1", "a"], &[Enterprise, Serverless]),
        (vec!["EVAL", "return redis.pcall('INFO')", "1", "a"], &[Enterprise, Serverless]),
        (vec!["EVAL", "#!lua\nreturn 1", "1", "a"], &[Dragonfly]),
        (vec!["EVAL", "return 1", "0"], &[Serverless]),
        (vec!["EVAL", "return 1", "2", "{a}1", "{b}1"], &[Enterprise, Serverless]),
        (vec!["EVAL", "return redis.call('GET', 'b')", "1", "a"], &[Serverless, Dragonfly]),
        (vec!["XREAD", "STREAMS", "{a}1", "{a}2", "0", "0"], &[]),
        (vec!["XREAD", "STREAMS", "{a}1", "{b}1", "0", "0"], &[Enterprise, Serverless]),
        (exists(3999), &[]),
        (exists(4000), &[Serverless]),
    ];
    let redis = Redis::start().await;
    for service in [Enterprise, Serverless, Dragonfly] {
        let relay = Managed::start(service, redis.port).await;
        let mut connection = connect(&relay).await;
        for (words, refusers) in &cases {
            let before = relay.refusals().len();
            let reply = ask::<Value>(&mut connection, words).await;
            let (refused, case) = (refusers.contains(&service), &words[..2]);
            assert_eq!(reply.is_err(), refused, "{service:?}, {case:?}: {reply:?}");
            assert_eq!(relay.refusals().len() - before, usize::from(refused));
        }
        let info: String = ask(&mut connection, &["INFO"]).await.unwrap();
        assert_eq!(info.contains("master_replid:"), service != Serverless);
        assert_eq!(info.contains("master_replid2:"), service == Enterprise);
        assert_eq!(info.contains("redis_mode:cluster"), service == Serverless);
    }
}

#[tokio::test]
async fn a_failover_changes_the_server_and_loses_its_scripts() {
    let (first, second) = tokio::join!(Redis::start(), Redis::start());
    first.run("SET name first").await;
    second.run("SET name second").await;
    let relay = Managed::start(Enterprise, first.port).await;
    let mut connection = connect(&relay).await;
    let source = "return redis.call('GET', KEYS[1])";
    let script = redis::Script::new(source);
    let (by_source, by_hash) =
        (["EVAL", source, "1", "name"], ["EVALSHA", script.get_hash(), "1", "name"]);
    for words in [&by_source, &by_hash] {
        assert_eq!(ask::<String>(&mut connection, words).await.unwrap(), "first");
    }

    relay.fail_over(second.port, Connections::Kept);
    let lost = ask::<String>(&mut connection, &by_hash).await.unwrap_err();
    assert_eq!(lost.code(), Some("NOSCRIPT"));
    assert_eq!(ask::<String>(&mut connection, &by_source).await.unwrap(), "second");

    relay.fail_over(first.port, Connections::Closed);
    assert!(ask::<String>(&mut connection, &by_source).await.unwrap_err().is_io_error());
    assert_eq!(ask::<String>(&mut connect(&relay).await, &by_source).await.unwrap(), "first");
}
