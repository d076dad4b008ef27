//! Reads just after a commit, and joined pages while their second table is written. Two nodes share a
//! Redis. Settings are the defaults, with `follow = true` and a TTL that outlasts the run.
//!
//! The arguments are `postgres` or `mariadb`, and the seconds of writes.
#![allow(clippy::unwrap_used)]

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/server/follow/pair.rs"]
mod pair;
#[path = "../tests/support/mod.rs"]
mod support;

use std::cell::Cell;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use mysql_async::prelude::Queryable;
use pair::{Database, Pair};
use reqwest::Method;
use seawall_testkit::{Mysql, Postgres, pause};
use serde_json::{Value, json};
use support::{Server, send};

const ROUNDS: usize = 10_000;
const PAGES: usize = 5000;
const USERS: usize = 1_000_000;

const CACHES: &str = r#"
    caches.safe = { table = "t", filter.capacity = 100000 }
    caches.strict = { table = "t", consistency = "strict" }
    [caches.pages]
    load = "SELECT p.user_id, u.logins FROM pages p JOIN users u ON u.id = p.user_id WHERE p.id = $1"
    tables = ["pages(id)"]
    depends = [{ table = "users", column = "id", field = "user_id" }]
    ttl = "1h"
"#;

const SCHEMA: &str = "
    CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t VALUES (0, 0);
    CREATE TABLE users (id INT PRIMARY KEY, logins INT);
    CREATE TABLE pages (id INT PRIMARY KEY, user_id INT)";

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let seconds = arguments.iter().find_map(|it| it.parse().ok()).unwrap_or(600);
    if arguments.iter().any(|it| it == "mariadb") {
        let db = Mysql::start().await;
        db.run(&format!("{SCHEMA}; INSERT INTO users SELECT seq, 0 FROM seq_1_to_{USERS}")).await;
        let mut sql = db.connect().await;
        let queries = "SELECT sum(rows_read) FROM information_schema.table_statistics WHERE table_name = 'pages'";
        db.run("SET GLOBAL userstat = 1").await;
        let run = async |text: &str| sql.query_drop(text).await.unwrap();
        let logins = async || db.connect().await.query(LOGINS).await.unwrap();
        measure(&db, seconds, run, async || db.number(queries).await, logins).await;
    } else {
        let db = Postgres::start().await;
        db.run(&format!("{SCHEMA}; INSERT INTO users SELECT generate_series(1, {USERS}), 0")).await;
        let sql = db.connect().await;
        let run = async |text: &str| sql.batch_execute(text).await.unwrap();
        let logins =
            async || sql.query(LOGINS, &[]).await.unwrap().iter().map(|it| it.get(0)).collect();
        measure(&db, seconds, run, async || db.row_queries().await, logins).await;
    }
}

const LOGINS: &str = "SELECT u.logins FROM pages p JOIN users u ON u.id = p.user_id ORDER BY p.id";

/// `queries` is the database's own count of the pages that it has been asked for.
async fn measure(
    db: &impl Database,
    seconds: u64,
    mut run: impl AsyncFnMut(&str),
    queries: impl AsyncFn() -> i64,
    logins: impl AsyncFn() -> Vec<i32>,
) {
    run(&format!("INSERT INTO pages SELECT id, id FROM users WHERE id <= {PAGES}")).await;
    let pair = Pair::start(&db.url(), CACHES).await;
    pair.rejecting("safe").await;
    let node = &pair.nodes[1 - pair.leader().await];
    let insert = |n| (format!("INSERT INTO t VALUES ({n}, {n})"), format!("safe/{n}"));
    at_once("inserts", node, &mut run, insert).await;
    let update = |n| (format!("UPDATE t SET v = {n} WHERE id = 0"), "strict/0".into());
    at_once("updates under strict", node, &mut run, update).await;

    for node in &pair.nodes {
        pages(node, 1..=PAGES).await;
    }
    let (before, is_writing) = (queries().await, Cell::new(true));
    let write = async {
        let (began, mut writes, mut shown) = (Instant::now(), 0, Vec::new());
        while began.elapsed().as_secs() < seconds {
            let user = fastrand::usize(1..=USERS);
            run(&format!("UPDATE users SET logins = logins + 1 WHERE id = {user}")).await;
            shown.extend((user <= PAGES).then_some(user));
            writes += 1;
            if began.elapsed() < Duration::from_millis(writes) {
                pause(1).await;
            }
        }
        is_writing.set(false);
        (writes, shown)
    };
    // Half of the pages have no reader until the end.
    let read = async {
        let mut reads = 0;
        while is_writing.get() {
            for node in &pair.nodes {
                reads += pages(node, (0..50).map(|_| fastrand::usize(1..=PAGES / 2))).await.len();
            }
            pause(20).await;
        }
        reads
    };
    let ((writes, shown), reads) = tokio::join!(write, read);
    let late = Server::with_config(&pair.config).await;
    let mut served = Vec::new();
    for node in pair.nodes.iter().chain([&late]) {
        assert_eq!(send(node.request(Method::POST, "/v1/sync")).await.status, 204);
        served.push(pages(node, 1..=PAGES).await);
    }
    let (reloads, stored) = (queries().await - before, logins().await);
    let differing = served.iter().flat_map(|it| it.iter().zip(&stored)).filter(|(a, b)| **a != **b);
    println!(
        "{writes} writes and {reads} reads in {seconds} s; {} writes were to the users of {} pages",
        shown.len(),
        BTreeSet::from_iter(&shown).len()
    );
    println!(
        "{reloads} pages were loaded again; {} of {} differ from SQL, on two nodes and a new one",
        differing.count(),
        3 * PAGES
    );
    println!("peak memory: {:?}", pair.nodes.each_ref().map(|it| it.process.status("VmHWM")));
}

/// Commits each change, and reads its row at once on the node that does not follow.
async fn at_once(
    what: &str,
    node: &Server,
    run: &mut impl AsyncFnMut(&str),
    change: impl Fn(usize) -> (String, String),
) {
    let (mut wrong, mut times) = (0, Vec::new());
    for n in 1..=ROUNDS {
        let (sql, place) = change(n);
        run(&sql).await;
        let committed = Instant::now();
        wrong += usize::from(node.get(&place).await.json()["v"] != n);
        times.push(committed.elapsed());
    }
    times.sort();
    let [median, p99] = [ROUNDS / 2, ROUNDS * 99 / 100].map(|rank| times[rank]);
    println!(
        "{ROUNDS} {what}: {wrong} reads lacked the commit; median {median:.1?}, p99 {p99:.1?}"
    );
}

/// Each page's count of logins.
async fn pages(node: &Server, keys: impl Iterator<Item = usize>) -> Vec<Value> {
    let batch = node.post("pages/get", json!({"keys": Vec::from_iter(keys)})).await.json();
    batch["results"].as_array().unwrap().iter().map(|it| it["value"]["logins"].clone()).collect()
}
