//! Starting while the database is down, or a cache is broken.

use seawall_testkit::{Relay, free_port};

use super::*;

async fn refusal(config: &str) -> String {
    let ran = run(seawall(&[
        "serve",
        "--http",
        "127.0.0.1:0",
        "--config",
        &Scratch::with(config).path(),
    ]))
    .await;
    assert!(!ran.ok);
    ran.err
}

/// The second cache's keys ignore case by rules that only the database knew.
async fn serves_from_redis_until_it_is_back(db: &impl Database, port: u16) {
    let (redis, relay) = (Redis::start().await, Relay::start(port).await);
    let url = db.url().replace(&format!(":{port}/"), &format!(":{}/", relay.port));
    let caches = cache("t", "table = 't', writable = true")
        + &cache("named", "table = 't', key = 'name', key_type = 'text-nocase'")
        + "lists.top = { cache = 't', score = 'v' }\n";
    let config = store(&redis.url()) + &origin(&url, ", follow = true") + &caches;
    let mut first = Server::with_config(&config).await;
    current(&first).await;
    sync(&first).await;
    tokio::join!(warm(&first, "t/1"), warm(&first, "named/one"));
    first.process.terminate();

    relay.retarget(free_port());
    let site = Site::start(&(config.clone() + &cache("u", "table = 'u'"))).await;
    for place in ["t/01", "named/ONE"] {
        let reply = site.get(place).await;
        assert_eq!((reply.source(), &reply.json()["v"]), ("store", &json!(10)), "{reply:?}");
    }
    for reply in [site.get("t/2").await, site.get("u/1").await, site.put("t/1", "{}").await] {
        assert!(
            reply.problem() == "502 origin_error" && reply.text.contains("cannot connect"),
            "{reply:?}"
        );
    }
    let degraded = site.status().await["degraded"].take();
    assert!(
        degraded[1].is_null() && degraded[0].as_str().unwrap().contains("not open yet"),
        "{degraded}"
    );
    assert_eq!(site.reload(&(config + "limits.node = 5000")).await["removed"], json!(["caches.u"]));

    db.run("UPDATE t SET v = 11 WHERE id = 1").await;
    relay.retarget(port);
    eventually("it mends itself", async || is_healthy(&site).await).await;
    sync(&site).await;
    assert_eq!([&site.get("t/1").await.json()["v"], &site.get("t/2").await.json()["v"]], [11, 20]);
    assert_eq!(send(site.request(Method::GET, "/v1/lists/top")).await.status, 200);
}

#[tokio::test]
async fn a_node_starts_while_postgres_is_down() {
    let db = postgres().await;
    db.run("ALTER TABLE t REPLICA IDENTITY FULL").await;
    serves_from_redis_until_it_is_back(&db, db.port).await;
}

#[tokio::test]
async fn a_node_starts_while_mariadb_is_down() {
    let db = mariadb().await;
    serves_from_redis_until_it_is_back(&db, db.port).await;
}

#[tokio::test]
async fn one_broken_query_stops_a_first_start_and_no_later_one() {
    let (db, redis) = (postgres().await, Redis::start().await);
    let caches =
        cache("u", "table = 'u'") + &cache("q", "load = 'SELECT title FROM t WHERE id = $1'");
    let config = store(&redis.url()) + &origin(&db.url(), "") + &caches;
    assert!(refusal(&config).await.contains(r#""title" does not exist"#));
    assert!(refusal(&config.replace("postgres@", "nobody:x@")).await.contains("check the user"));

    db.run("ALTER TABLE t RENAME name TO title").await;
    warm(&Server::with_config(&config).await, "q/1").await;
    db.run("ALTER TABLE t RENAME title TO name").await;
    let node = Server::with_config(&config).await;
    assert_eq!(
        [node.get("u/1").await.status, node.get("q/1").await.status, node.get("q/2").await.status],
        [200, 200, 502]
    );
    assert!(node.status().await["unopened"]["caches"]["q"].as_str().unwrap().contains("title"));
    db.run("ALTER TABLE t RENAME name TO title").await;
    eventually("it mends itself", async || node.get("q/2").await.status == 200).await;
    eventually("it is healthy", async || is_healthy(&node).await).await;
}

#[tokio::test]
async fn a_table_that_was_dropped_during_the_outage_holds_up_no_other() {
    let (db, redis) = (postgres().await, Redis::start().await);
    let relay = Relay::start(db.port).await;
    let url = db.url().replace(&format!(":{}/", db.port), &format!(":{}/", relay.port));
    let caches = cache("t", "table = 't'") + &cache("u", "table = 'u'");
    let config = store(&redis.url()) + &origin(&url, ", follow = true") + &caches;
    let mut first = Server::with_config(&config).await;
    current(&first).await;
    first.process.terminate();
    db.run("DROP TABLE u").await;
    relay.retarget(free_port());
    let node = Server::with_config(&config).await;
    relay.retarget(db.port);
    eventually("the other cache is open", async || node.get("t/1").await.status == 200).await;
    db.run("UPDATE t SET v = 11").await;
    sync(&node).await;
    assert_eq!(node.get("t/1").await.json()["v"], 11);
    eventually("only the one cache is degraded", async || {
        let status = node.status().await;
        status["following"]["db"]["error"].is_null() && status["degraded"][1].is_null()
    })
    .await;
}

#[tokio::test]
async fn a_reload_connects_to_an_origin_that_no_cache_was_waiting_for() {
    let (db, redis, relay) =
        (postgres().await, Redis::start().await, Relay::start(free_port()).await);
    let url = db.url().replace(&format!(":{}/", db.port), &format!(":{}/", relay.port));
    let config = store(&redis.url()) + &origin(&url, "") + "caches.pages.computed = true\n";
    let site = Site::start(&config).await;
    relay.retarget(db.port);
    site.reload(&(config + &cache("t", "table = 't'"))).await;
    assert_eq!(site.get("t/1").await.status, 200);
}
