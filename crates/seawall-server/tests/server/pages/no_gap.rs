//! A read just after another program's commit.

use std::time::Instant;

use futures_util::{StreamExt, stream};

use super::*;
use crate::follow::pair::behind;

const CACHES: &str = "
    [caches.safe]
    table = 'users'
    columns = ['name']
    filter.verify_rate = 0
    [caches.strict]
    table = 'flags'
    consistency = 'strict'
    [caches.plain]
    table = 'flags'
    [lists.top]
    cache = 'strict'
    score = 'v'
";

/// Each change is read at once, on each node in turn.
async fn no_gap(db: &impl Database, nodes: &[Server], rounds: usize) {
    for (round, node) in (10..10 + rounds).zip(nodes.iter().cycle()) {
        // Every other key's absence is remembered, where the rest are rejected.
        let user = format!("safe/{round}");
        if round % 4 < 2 {
            node.post("safe/invalidate", json!({"keys": [round]})).await;
        }
        assert_eq!(node.get(&user).await.status, 404);
        db.run(&format!("INSERT INTO users (id) VALUES ({round})")).await;
        assert_eq!(node.get(&user).await.status, 200, "{round}");

        db.run(&format!("UPDATE flags SET v = {round} WHERE name = 'sale'")).await;
        assert_eq!(node.get("strict/1").await.json()["v"], round);
        db.run(&format!("UPDATE flags SET v = -{round} WHERE name = 'sale'")).await;
        sync(node).await;
        assert_eq!(node.get("plain/1").await.json()["v"], -(round as i64));
        db.run(&format!("INSERT INTO flags VALUES ({round}, '', {round})")).await;
        let page = send(node.request(Method::GET, "/v1/lists/top?limit=1")).await.json();
        assert_eq!(page["items"][0]["score"], round);
    }
}

async fn pair(db: &impl Database) -> Pair {
    let pair = Pair::start(&db.url(), &patient(CACHES)).await;
    pair.rejecting("safe").await;
    no_gap(db, &pair.nodes, 40).await;
    sync(&pair.nodes[0]).await;
    pair.nodes[0].get("strict/1").await;
    assert_eq!(pair.nodes[0].get("strict/1").await.source(), "local");
    pair
}

#[tokio::test]
async fn postgres_has_no_gap_and_a_flood_shares_its_barriers() {
    let db = postgres().await;
    let pair = pair(&db).await;
    let node = &pair.nodes[1 - pair.leader().await];
    let asked = "SELECT sum(calls)::int8 FROM stats.pg_stat_statements WHERE query LIKE '%pg_walfile_name%'";
    let (before, rows, began) = (db.number(asked).await, db.row_queries().await, Instant::now());
    let absent = async |key| assert_eq!(node.get(&format!("safe/{key}")).await.source(), "filter");
    stream::iter(1000..3000).for_each_concurrent(32, absent).await;
    let barriers = db.number(asked).await - before;
    assert!(
        barriers <= 12 + began.elapsed().as_millis() as i64 / 5 && barriers < 1000,
        "{barriers}"
    );
    assert_eq!(db.row_queries().await, rows);

    // An open transaction's WAL may be flushed up to the middle of a record.
    db.run("INSERT INTO reviews (id) VALUES (99)").await;
    let open = db.connect().await;
    let fill = "INSERT INTO reviews (id) SELECT generate_series(100, 20000)";
    open.batch_execute(&format!("BEGIN; {fill}")).await.unwrap();
    let at_page = "SELECT ((pg_current_wal_flush_lsn() - '0/0') % 8192)::int8";
    for _ in 0..100 {
        if db.number(at_page).await != 0 {
            seawall_testkit::pause(10).await;
        }
    }
    sync(node).await;
}

#[tokio::test]
async fn mariadb_has_no_gap() {
    pair(&mysql(Flavor::Mariadb).await).await;
}

#[tokio::test]
async fn mysql_has_no_gap() {
    pair(&mysql(Flavor::Mysql).await).await;
}

#[tokio::test]
async fn sqlite_has_no_gap() {
    let db = Scratch::sqlite(&format!("PRAGMA journal_mode = WAL; {SCHEMA}"));
    let origin = format!("origins.db = {{ url = {:?}, follow = true }}", db.path());
    let node = Server::with_config(&format!("{origin}\n{}", patient(CACHES))).await;
    sync(&node).await;
    no_gap(&db, &[node], 10).await;
}

#[tokio::test]
async fn while_following_is_broken_reads_that_need_a_barrier_ask_the_database() {
    let db = mysql(Flavor::Mariadb).await;
    let caches = format!("server.resp = '127.0.0.1:0'\n{}", patient(CACHES));
    let pair = Pair::start(&db.url(), &caches).await;
    let [node, other] = &pair.nodes;
    node.post("safe/invalidate", json!({"keys": [7]})).await;
    tokio::join!(node.get("safe/7"), node.get("safe/1"), node.get("strict/1"));
    db.run("SET GLOBAL binlog_format = STATEMENT").await;
    tokio::join!(behind(node, "statements"), behind(other, "statements"));
    tokio::join!(node.get("safe/7"), node.get("safe/1"), node.get("strict/1"));
    db.run("SET sql_log_bin = 0; INSERT INTO users (id) VALUES (7); UPDATE flags SET v = 2").await;
    for node in [other, node] {
        assert_eq!(node.get("safe/7").await.status, 200);
        assert_eq!(node.get("strict/1").await.json()["v"], 2);
    }
    assert_eq!(node.get("safe/1").await.source(), "local");
    let redis = redis::Client::open(("127.0.0.1", node.resp_port())).unwrap();
    let mut wire = redis.get_connection().unwrap();
    let refusal = redis::cmd("SEAWALL.SYNC").arg(("WAIT", 50)).exec(&mut wire).unwrap_err();
    assert!(refusal.code() == Some("ORIGIN_TIMEOUT") && refusal.to_string().contains("statements"));
}
