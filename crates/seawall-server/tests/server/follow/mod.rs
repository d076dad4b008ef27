//! Following a database that others write to.

mod large;
mod migrations;
mod mysql;
pub(super) mod pair;
mod postgres;

use seawall_testkit::{eventually, pause};

use self::pair::{Database, Pair, behind, current, following, shows};
use super::*;

const SCHEMA: &str = "
    CREATE TABLE items (id INT PRIMARY KEY, v INT);
    CREATE TABLE tags (name VARCHAR(9), n SMALLINT, v INT, PRIMARY KEY (n, name));
    CREATE TABLE rates (id INT PRIMARY KEY, factor INT);
    INSERT INTO items VALUES (1, 0), (2, 0), (3, 0);
    INSERT INTO rates VALUES (1, 10)";

const CACHES: &str = r#"
    caches.items = { table = "items", filter.verify_rate = 0, max_lag = "3s" }
    caches.tags = { table = "tags", filter.verify_rate = 0, max_lag = "3s" }
    caches.loose.load = "SELECT v FROM items WHERE id = $1"
    lists.top = { cache = "items", score = "v" }
    [caches.scaled]
    load = "SELECT v * factor AS v FROM items, rates WHERE items.id = $1"
    tables = ["items(id)", "rates"]
    max_lag = "3s"
"#;

/// What PostgreSQL and MySQL must both do, on two nodes that share a Redis.
async fn suite(db: &impl Database) -> Pair {
    db.run(SCHEMA).await;
    let mut pair = Pair::start(&db.url(), CACHES).await;
    assert!(pair.nodes[0].log().contains("cache \"loose\" is not followed"));
    ranks(&pair, &["1", "2", "3"]).await;
    every_kind_of_change(db, &pair).await;
    ranks(&pair, &["1", "-4", "3"]).await;
    takeover(db, &mut pair).await;
    pair
}

async fn ranks(pair: &Pair, keys: &[&str]) {
    for node in &pair.nodes {
        eventually("the list is in this order", async || {
            let page = send(node.request(Method::GET, "/v1/lists/top")).await.json();
            page["items"].as_array().into_iter().flatten().map(|item| &item["key"]).eq(keys)
        })
        .await;
    }
}

async fn every_kind_of_change(db: &impl Database, pair: &Pair) {
    pair.rejecting("items").await;
    assert_eq!(pair.nodes[1].get("items/-4").await.source(), "filter");
    for (sql, effects) in [
        ("INSERT INTO items VALUES (-4, 4)", &[("items/-4", None, Some(4))][..]),
        ("UPDATE items SET v = 5 WHERE id = 1", &[("items/1", Some(0), Some(5))]),
        ("UPDATE items SET v = 6 WHERE id = 1", &[("scaled/1", Some(50), Some(60))]),
        ("UPDATE rates SET factor = 2", &[("scaled/1", Some(60), Some(12))]),
        (
            "UPDATE items SET id = 7 WHERE id = 2",
            &[("items/2", Some(0), None), ("items/7", None, Some(0))],
        ),
        ("DELETE FROM items WHERE id = 7", &[("items/7", Some(0), None)]),
        ("INSERT INTO tags VALUES ('É,x', 1, 8)", &[("tags/1,É%5C,x", None, Some(8))]),
        (
            "ALTER TABLE tags DROP v; ALTER TABLE tags ADD v INT DEFAULT 9",
            &[("tags/1,É%5C,x", Some(8), Some(9))],
        ),
        ("TRUNCATE tags", &[("tags/1,É%5C,x", Some(9), None)]),
    ] {
        for (place, before, _) in effects {
            pair.shows(place, *before).await;
        }
        db.run(sql).await;
        for (place, _, after) in effects {
            pair.shows(place, *after).await;
        }
    }
}

async fn takeover(db: &impl Database, pair: &mut Pair) {
    pair.shows("items/3", Some(0)).await;
    pair.shows("items/1", Some(6)).await;
    let leader = pair.leader().await;
    pair.nodes[leader].process.freeze();
    db.run("UPDATE items SET v = 11 WHERE id = 1; INSERT INTO items VALUES (12, 12)").await;
    pair.nodes[leader].process.kill();
    let other = &pair.nodes[1 - leader];
    shows(other, "items/1", Some(11)).await;
    shows(other, "items/12", Some(12)).await;
    assert_eq!(other.get("items/3").await.source(), "local", "the position was not lost");
    pair.revive(leader).await;
}

/// `lose` makes the database forget the changes that were made while no node ran.
async fn lost_position(db: &impl Database, pair: &mut Pair, lose: impl Future) {
    pair.shows("items/3", Some(0)).await;
    for node in &mut pair.nodes {
        assert!(node.process.terminate().success());
    }
    db.run("UPDATE items SET v = 13 WHERE id = 3; INSERT INTO items VALUES (14, 14)").await;
    lose.await;
    pair.revive(0).await;
    pair.revive(1).await;
    pair.shows("items/3", Some(13)).await;
    pair.rejecting("items").await;
    assert_eq!(pair.nodes[0].get("items/14").await.status, 200);
}

/// `commit` sets row 1 to 21, and is in the log for a while before queries see it.
async fn late_commit(pair: &Pair, commit: impl Future) {
    let reading = async {
        loop {
            pair.nodes[0].get("items/1").await;
            pause(10).await;
        }
    };
    tokio::select! {
        _ = commit => pair.shows("items/1", Some(21)).await,
        () = reading => {}
    }
}

/// A config that follows the origin at `url`.
fn followed(url: &str, caches: &str) -> String {
    format!("origins.db = {{ url = {url:?}, follow = true }}\n{caches}")
}

/// Starts a node alone, and waits until it is current.
async fn follower(url: &str, caches: &str) -> Server {
    let server = Server::with_config(&followed(url, caches)).await;
    current(&server).await;
    server
}

#[tokio::test]
async fn sqlite_commits_of_others_are_noticed_and_our_own_clear_nothing() {
    let cascade =
        "CREATE TABLE parts (id INT PRIMARY KEY REFERENCES items ON DELETE CASCADE, v INT)";
    let db = Scratch::sqlite(&format!("{SCHEMA}; {cascade}; INSERT INTO parts VALUES (3, 3)"));
    let args = ["serve", "--db", &db.path(), "--follow", "--writable", "--table", "items", "parts"];
    let server = Server::start(seawall(&args)).await;
    current(&server).await;
    shows(&server, "items/1", Some(0)).await;
    shows(&server, "items/4", None).await;
    db.connect().execute_batch("UPDATE items SET v = 1; INSERT INTO items VALUES (4, 4)").unwrap();
    shows(&server, "items/1", Some(1)).await;
    shows(&server, "items/4", Some(4)).await;

    pause(300).await;
    shows(&server, "items/1", Some(1)).await;
    assert_eq!(server.put("items/2", r#"{"v": 2}"#).await.status, 200);
    pause(300).await;
    assert_eq!(server.get("items/1").await.source(), "local");
    shows(&server, "parts/3", Some(3)).await;
    assert_eq!(server.delete("items/3").await.status, 204);
    shows(&server, "parts/3", None).await;

    pause(300).await;
    shows(&server, "items/1", Some(1)).await;
    let other = Scratch::sqlite(&format!("{SCHEMA}; {cascade}; UPDATE items SET v = 5"));
    std::fs::rename(other.path(), db.path()).unwrap();
    shows(&server, "items/1", Some(5)).await;
    assert_eq!(server.put("items/2", r#"{"v": 6}"#).await.status, 200);
}

#[tokio::test]
async fn replica_lag_drops_a_row_that_was_read_too_early() {
    let db = Scratch::sqlite(SCHEMA);
    let origin = format!("origins.db = {{ url = {:?}, replica_lag = '3s' }}", db.path());
    let server = Server::with_config(&format!("{origin}\ncaches.items.table = 'items'")).await;
    server.post("items/invalidate", json!({"keys": [1]})).await;
    assert_eq!(server.get("items/1").await.json()["v"], 0);
    db.connect().execute_batch("UPDATE items SET v = 1").unwrap();
    eventually("it shows", async || server.get("items/1").await.json()["v"] == 1).await;
}
