//! How soon two nodes on one Redis show what others write, and whether they stay right through
//! crashes and a very large transaction. Settings are the defaults, with `follow = true`.
#![allow(clippy::unwrap_used)]

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/server/follow/pair.rs"]
mod pair;
#[path = "../tests/support/mod.rs"]
mod support;

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use mysql_async::prelude::Queryable;
use pair::{Database, Pair, following};
use reqwest::Method;
use seawall_testkit::{Mysql, Postgres, Process, pause};
use serde_json::json;

const ACCOUNTS: i64 = 100_000;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    println!("PostgreSQL");
    let mut db = Postgres::start().await;
    let sql = db.connect().await;
    let fill = "INSERT INTO big SELECT generate_series(1, 1000000), 1";
    measure(&db, fill, async |text| sql.batch_execute(text).await.unwrap()).await;
    crashes(&mut db).await;

    println!("MariaDB");
    let db = Mysql::start().await;
    let mut sql = db.connect().await;
    let fill = "INSERT INTO big SELECT seq, 1 FROM seq_1_to_1000000";
    measure(&db, fill, async |text| sql.query_drop(text).await.unwrap()).await;
}

async fn measure(db: &impl Database, fill: &str, mut run: impl AsyncFnMut(&str)) {
    db.run(
        "CREATE TABLE t (id INT PRIMARY KEY, v INT); CREATE TABLE big (id INT PRIMARY KEY, v INT)",
    )
    .await;
    db.run("INSERT INTO t VALUES (1, -1); INSERT INTO big VALUES (0, 0)").await;
    let pair = Pair::start(
        &db.url(),
        "caches.t.table = 't'\ncaches.big = { table = 'big', filter.enabled = false }",
    )
    .await;
    pair.rejecting("t").await;
    let mut times = Vec::new();
    for v in 0..1000 {
        let (id, sql) = match v % 2 {
            0 => (1, format!("UPDATE t SET v = {v} WHERE id = 1")),
            _ => (v + 1, format!("INSERT INTO t VALUES ({}, {v})", v + 1)),
        };
        let place = format!("t/{id}");
        tokio::join!(pair.nodes[0].get(&place), pair.nodes[1].get(&place));
        let sent = Instant::now();
        run(&sql).await;
        for node in &pair.nodes {
            while node.get(&place).await.json()["v"] != v {
                assert!(sent.elapsed().as_secs() < 60);
                pause(1).await;
            }
        }
        times.push(sent.elapsed());
    }
    times.sort();
    let [median, p99, longest] = [499, 989, 999].map(|rank| times[rank]);
    println!(
        "  1,000 changes on both nodes: median {median:.0?}, p99 {p99:.0?}, longest {longest:.0?}"
    );

    let leader = &pair.nodes[pair.leader().await];
    pair.shows("big/1000000", None).await;
    pair.shows("big/0", Some(0)).await;
    let before = leader.process.status("VmHWM");
    run(fill).await;
    let committed = Instant::now();
    // A read alone would not show the delay, since it asks the database while following is behind.
    while support::send(leader.request(Method::POST, "/v1/sync")).await.status != 204 {
        assert!(committed.elapsed().as_secs() < 300);
    }
    pair.shows("big/1000000", Some(1)).await;
    let (time, after) = (committed.elapsed(), leader.process.status("VmHWM"));
    println!(
        "  a million rows at once: applied after {time:.1?}; peak memory {before} before, {after} after"
    );
    pair.current().await;
    let kept = [pair.nodes[0].get("big/0").await, pair.nodes[1].get("big/0").await];
    println!(
        "  a row that it did not touch then comes from {:?}",
        kept.each_ref().map(|it| it.source())
    );
}

/// A minute of pgbench, with the follower killed after 20 seconds and the database after 40.
async fn crashes(db: &mut Postgres) {
    let url = db.url();
    let pgbench = |args: &[&str]| {
        let mut command = Command::new("pgbench");
        command.args(args).arg(&url).stdout(Stdio::null()).stderr(Stdio::null());
        command
    };
    assert!(pgbench(&["-i"]).status().unwrap().success());
    let mut pair = Pair::start(&url, "caches.accounts.table = 'pgbench_accounts'").await;
    let mut reads = 0;
    for phase in 0..3 {
        let mut writers = Process::spawn(&mut pgbench(&["-n", "-c", "4", "-T", "30"]));
        let began = Instant::now();
        while began.elapsed() < Duration::from_secs(20) {
            for node in &pair.nodes {
                let keys: Vec<_> = (0..500).map(|_| fastrand::i64(1..=ACCOUNTS)).collect();
                let batch = node.request(Method::POST, "/v1/caches/accounts/get");
                batch.json(&json!({"keys": keys})).send().await.unwrap().bytes().await.unwrap();
                reads += keys.len();
            }
        }
        match phase {
            0 => {
                let leader = usize::from(following(&pair.nodes[1]).await["leading"] == true);
                pair.nodes[leader].process.kill();
                pair.revive(leader).await;
            }
            1 => db.restart().await,
            _ => {}
        }
        writers.kill();
    }
    pause(1000).await;
    pair.current().await;
    let sql = "SELECT aid, abalance FROM pgbench_accounts ORDER BY aid";
    let rows = db.connect().await.query(sql, &[]).await.unwrap();
    let (mut wrong, mut loaded) = (0, 0);
    for node in &pair.nodes {
        let loads = async || node.status().await["caches"]["accounts"]["loaded"].as_u64().unwrap();
        let before = loads().await;
        for rows in rows.chunks(1000) {
            let keys: Vec<i32> = rows.iter().map(|row| row.get(0)).collect();
            let batch = node.post("accounts/get", json!({"keys": keys})).await.json();
            let served = |i: usize| &batch["results"][i]["value"]["abalance"];
            wrong += (0..rows.len()).filter(|i| *served(*i) != rows[*i].get::<_, i32>(1)).count();
        }
        loaded += loads().await - before;
    }
    let writes = db.number("SELECT count(*) FROM pgbench_history").await;
    let cleared = pair.nodes.iter().any(|node| node.log().contains("may have been missed"));
    println!(
        "  {writes} pgbench transactions, {reads} reads, two crashes; position lost: {cleared}"
    );
    println!(
        "  then {wrong} of {} rows served differ from SQL; {loaded} were not cached",
        2 * ACCOUNTS
    );
}
