//! The dashboard's overview in Chromium, while the world around it fails.

use std::process::Stdio;

use seawall_testkit::{Cluster, Postgres, Relay, Sentinel, free_port};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout};

use super::*;

/// A page that `overview.cjs` has open.
struct Page(Child, Lines<BufReader<ChildStdout>>);

impl Page {
    async fn open(node: &Server, path: &str) -> Self {
        let mut script =
            tokio::process::Command::from(checker("node", &["overview.cjs", &node.url]));
        let mut script = script.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let answers = BufReader::new(script.stdout.take().unwrap()).lines();
        let mut page = Self(script, answers);
        page.step(json!(["open", path])).await;
        page
    }

    async fn step(&mut self, step: Value) -> Value {
        self.0.stdin.as_mut().unwrap().write_all(format!("{step}\n").as_bytes()).await.unwrap();
        let answer = self.1.next_line().await.unwrap();
        serde_json::from_str(&answer.unwrap_or_else(|| panic!("{step} failed"))).unwrap()
    }

    async fn sees(&mut self, selector: &str, pattern: &str) {
        self.step(json!(["sees", selector, pattern])).await;
    }

    async fn count(&mut self, selector: &str) -> u64 {
        self.step(json!(["count", selector])).await.as_u64().unwrap()
    }

    async fn close(mut self) {
        drop(self.0.stdin.take());
        assert_eq!(self.1.next_line().await.unwrap().unwrap(), r#"{"errors":[]}"#);
        assert!(self.0.wait().await.unwrap().success());
    }
}

#[tokio::test]
async fn it_shows_an_outage_of_postgres_at_low_traffic_and_says_when_it_is_old() {
    let db = Postgres::start().await;
    db.run("CREATE TABLE t AS SELECT id, id AS v FROM generate_series(1, 200) id").await;
    let relay = Relay::start(db.port).await;
    let url = db.url().replace(&format!(":{}/", db.port), &format!(":{}/", relay.port));
    let node = Server::with_config(&format!(
        "origins.db.url = {url:?}
         caches.a_quick = {{ table = 't', key = 'id' }}
         caches.slow.load = 'SELECT v FROM t, pg_sleep(1) WHERE id = $1'
         caches.pages.computed = true
         lists.top = {{ cache = 'a_quick', score = 'v' }}"
    ))
    .await;
    let mut page = Page::open(&node, "/#no%20such").await;
    page.sees("#unknown", r#"no cache "no such""#).await;
    node.get("slow/1").await;
    for _ in 0..100 {
        node.get("a_quick/1").await;
    }
    page.sees("#sources tr:first-child", "^slow").await;
    page.sees("#sources", "pagescomputed.*toplist of a_quick").await;
    page.step(json!(["phone"])).await;
    page.step(json!(["fill", "#search", "QUICK"])).await;
    assert_eq!(page.count("#sources tr").await, 2);

    relay.retarget(free_port());
    db.run(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'seawall'",
    )
    .await;
    assert_eq!(node.get("a_quick/2").await.status, 502);
    page.sees("#sources tr", "^a_quick.*Failing").await;
    page.sees("#faults", "a_quick.*PostgreSQL").await;
    for key in 3..102 {
        assert_ne!(node.get(&format!("a_quick/{key}")).await.status, 200);
    }
    page.sees("#totals .tile", "^Reads.*201 since start").await;
    page.sees("#totals .tile", "^Queries saved.*%99 since start").await;

    node.post("a_quick/invalidate", json!({"all": true})).await;
    page.sees("#losses li", "^a_quick.*It was cleared").await;
    page.step(json!(["open", "/#list/top"])).await;
    page.sees("#list-summary", "first 1000 of cache a_quick by v").await;
    page.step(json!(["open", "/#pages"])).await;
    page.sees("#tiles", "Computations saved").await;
    page.step(json!(["fill", "#key", "home"])).await;
    page.sees("#explanation", "would have to compute it").await;
    node.process.freeze();
    page.sees("#age", r"These figures are \d+ s old").await;
    node.process.thaw();
    page.sees("#health", "Healthy|Degraded").await;
    assert_eq!(page.count("#age").await, 0);
    page.close().await;
}

/// Two nodes with 40 caches each, of which the first is returned with the page of its overview.
async fn fleet(store: &str, db: &Scratch) -> ([Server; 2], Page) {
    let caches = String::from_iter((0..40).map(|n| format!("caches.c{n}.table = 't'\n")));
    let config = format!("store.url = {store:?}\norigins.db.url = {:?}\n{caches}", db.path());
    let nodes = [Server::with_config(&config).await, Server::with_config(&config).await];
    let mut page = Page::open(&nodes[0], "/").await;
    for node in &nodes {
        node.get("c7/1").await;
    }
    page.sees("#fleet tr", "^All that are up2").await;
    page.sees("#sources tr:first-child", "^c7").await;
    assert_eq!(page.count("#sources tr").await, 40);
    (nodes, page)
}

fn table() -> Scratch {
    Scratch::sqlite("CREATE TABLE t (id INTEGER PRIMARY KEY); INSERT INTO t VALUES (1)")
}

#[tokio::test]
async fn under_sentinel_it_has_one_line_for_a_frozen_redis() {
    let (redis, db) = (Sentinel::start().await, table());
    let (_nodes, mut page) = fleet(&redis.url(), &db).await;
    redis.servers.iter().for_each(Redis::freeze);
    page.sees("#faults li:only-child", "is down.*and 35 more").await;
    page.sees("#fleet", "other nodes are not known").await;
    page.step(json!(["open", "/#c7"])).await;
    page.sees("#store", "Redis, sentinel").await;
    page.step(json!(["fill", "#key", "1"])).await;
    page.sees("#explanation dl div", "^Loads and writesUnknown$").await;
    redis.servers.iter().for_each(Redis::thaw);
    page.close().await;
}

#[tokio::test]
async fn on_a_cluster_it_shows_each_shard_and_a_node_that_has_died() {
    let (redis, db) = (Cluster::start(3).await, table());
    let ([_node, mut other], mut page) = fleet(&redis.url(), &db).await;
    other.process.kill();
    page.sees("#fleet tr", r"Silentas of \d+ s ago").await;
    page.step(json!(["phone"])).await;
    page.step(json!(["open", "/#c7"])).await;
    for shard in &redis.servers {
        page.sees("#store tr", &shard.address()).await;
    }
    page.close().await;
}
