//! A recording of all that a node left in Redis, opened over an empty table.
//!
//! A line is a command whose words are percent-encoded. Its entries are fresh for ten years.
//! `SEAWALL_RECORD=FILE` records today's formats there.

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use seawall_testkit::{Postgres, Redis, eventually};

use super::*;

const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%');

/// The fields of `INFO` without which nothing stored would count, and what stands for each.
const IDENTITY: [(&str, &str); 2] = [("master_replid:", "THIS-SERVER"), ("run_id:", "THIS-RUN")];

/// A description lasts a week, and a recording is older than that.
const KEEP_DESCRIPTIONS: &str = "
    for _, board in ipairs(redis.call('KEYS', '*{cache:*}:board:1')) do
      for _, name in ipairs(redis.call('HKEYS', board)) do
        redis.call('HSET', board, name, (redis.call('HGET', board, name):gsub(' ', ' 1', 1)))
      end
    end";

const TABLE: &str = "CREATE TABLE rows (id int PRIMARY KEY, shelf int, sales int)";

fn config(db: &str, redis: &Redis) -> String {
    let cache = |name: &str, kind: &str| {
        format!(
            "[caches.{name}]\ntable = 'rows'\nwritable = true\ntags = 'shelf'\n\
             ttl = '3650d'\nabsent_ttl = '3650d'\nearly_refresh = 0\n\
             filter = {{ trust = true, kind = '{kind}', capacity = 100, verify_rate = 0, \
             rebuild_every = '3650d' }}\n"
        )
    };
    format!(
        "store = {{ url = '{}', timeout = '5s' }}\norigins.db.url = '{db}'\n\
         lists.best = {{ cache = 'rows', score = 'sales', group = 'shelf' }}\n{}{}",
        redis.url(),
        cache("rows", "bloom"),
        cache("counted", "counting"),
    )
}

async fn node(db: &Postgres, redis: &Redis) -> Server {
    let server = Server::with_config(&config(&db.url(), redis)).await;
    for cache in ["rows", "counted"] {
        let rejects = async || server.filter(cache).await["rejecting"] == true;
        eventually("the gate rejects", rejects).await;
    }
    server
}

async fn best(server: &Server) -> Vec<serde_json::Value> {
    let page = send(server.request(Method::GET, "/v1/lists/best?group=1")).await.json();
    page["items"].as_array().unwrap().iter().map(|item| item["key"].clone()).collect()
}

async fn identity(redis: &Redis) -> [(String, &'static str); 2] {
    let info: String = redis.query("INFO").await;
    IDENTITY.map(|(field, name)| {
        (info.lines().find_map(|line| line.strip_prefix(field)).unwrap().into(), name)
    })
}

async fn record() -> String {
    let (db, redis) = (Postgres::start().await, Redis::start().await);
    db.run(&format!("{TABLE}; INSERT INTO rows SELECT n, n % 2, n FROM generate_series(1, 6) n"))
        .await;
    let mut server = node(&db, &redis).await;
    for cache in ["rows", "counted"] {
        server.post(&format!("{cache}/get"), json!({ "keys": [1, 2] })).await;
        server.post(&format!("{cache}/invalidate"), json!({ "tags": ["shelf=0"] })).await;
        server.put(&format!("{cache}/7"), r#"{"shelf": 1, "sales": 4}"#).await;
        server.delete(&format!("{cache}/4")).await;
    }
    assert_eq!(best(&server).await, ["5", "7", "3", "1"]);
    server.process.terminate();

    type Words = Vec<Vec<u8>>;
    let (mut keys, mut lines) = (redis.query::<Vec<String>>("KEYS *").await, String::new());
    keys.sort();
    for key in &keys {
        let commands: Vec<(&str, Words)> =
            match &*redis.query::<String>(&format!("TYPE {key}")).await {
                "string" => vec![("SET", redis.query(&format!("MGET {key}")).await)],
                "hash" => vec![("HSET", redis.query(&format!("HGETALL {key}")).await)],
                "zset" => {
                    let pairs: Words = redis.query(&format!("ZRANGE {key} 0 -1 WITHSCORES")).await;
                    vec![("ZADD", pairs.into_iter().rev().collect())]
                }
                _ => {
                    let events: Vec<(Vec<u8>, Words)> =
                        redis.query(&format!("XRANGE {key} - +")).await;
                    events
                        .into_iter()
                        .map(|(id, fields)| ("XADD", [vec![id], fields].concat()))
                        .collect()
                }
            };
        for (command, words) in commands {
            let words = words.iter().map(|word| format!(" {}", percent_encode(word, ESCAPED)));
            lines += &format!("{command} {key}{} \n", String::from_iter(words));
        }
    }
    identity(&redis)
        .await
        .iter()
        .fold(lines, |lines, (value, name)| lines.replace(value, name))
        .replace(" \n", " ;\n")
}

async fn restored(recording: &str) -> Redis {
    let redis = Redis::start().await;
    let mut restore = redis::pipe();
    let identity = identity(&redis).await;
    let recording =
        identity.iter().fold(recording.to_owned(), |text, (value, name)| text.replace(name, value));
    for line in recording.lines() {
        let words = line.strip_suffix(" ;").unwrap().split(' ');
        let words: Vec<Vec<u8>> = words.map(|word| percent_decode_str(word).collect()).collect();
        restore.add_command(redis::Cmd::new().arg(words).clone());
    }
    restore.cmd("EVAL").arg((KEEP_DESCRIPTIONS, 0));
    restore.exec(&mut redis::Client::open(redis.url()).unwrap().get_connection().unwrap()).unwrap();
    redis
}

async fn opens_whole(recording: &str) {
    let (db, redis) = (Postgres::start().await, restored(recording).await);
    db.run(TABLE).await;
    let server = node(&db, &redis).await;
    let at_start = db.row_queries().await;
    assert_eq!(best(&server).await, ["5", "7", "3", "1"]);
    for cache in ["rows", "counted"] {
        let get = async |key: u32| server.get(&format!("{cache}/{key}")).await;
        assert_eq!(get(1).await.text, r#"{"id":1,"shelf":1,"sales":1}"#);
        assert_eq!(get(7).await.text, r#"{"id":7,"shelf":1,"sales":4}"#);
        assert_eq!(get(4).await.status, 404);
        assert_eq!(get(99).await.source(), "filter");
    }
    assert_eq!(db.row_queries().await, at_start);
    for key in ["rows/2", "counted/2", "rows/6", "counted/6"] {
        let reply = server.get(key).await;
        assert_eq!(reply.source(), "origin", "the filter has {key}, and no entry of it counts");
    }
    assert_eq!(server.status().await["origins"]["db"]["fallback"], false);
}

#[tokio::test]
async fn what_version_1_stored_opens_whole() {
    opens_whole(include_str!("stored_1.txt")).await;
}

#[tokio::test]
async fn what_an_epoch_with_a_roll_stored_opens_whole() {
    opens_whole(include_str!("stored_2.txt")).await;
}

#[tokio::test]
async fn a_description_of_format_1_serves_while_the_database_is_down() {
    let recording = include_str!("stored_3.txt");
    opens_whole(recording).await;
    let redis = restored(recording).await;
    let down = format!("postgres://postgres@127.0.0.1:{}/postgres", seawall_testkit::free_port());
    let server = Server::with_config(&config(&down, &redis)).await;
    assert_eq!(server.get("rows/01").await.text, r#"{"id":1,"shelf":1,"sales":1}"#);
    assert_eq!(server.get("rows/2").await.status, 502, "its tag was invalidated");
}

#[tokio::test]
async fn a_budget_of_version_2_opens_whole() {
    opens_whole(include_str!("stored_4.txt")).await;
}

#[tokio::test]
async fn what_is_stored_today_opens_whole() {
    let recording = record().await;
    if let Some(file) = std::env::var_os("SEAWALL_RECORD") {
        std::fs::write(file, &recording).unwrap();
    }
    opens_whole(&recording).await;
}
