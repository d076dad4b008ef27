//! The filter at size, on real servers. Name the runs to make: `postgres`, `vast`, `counting`.
#![allow(clippy::unwrap_used)]

#[path = "../tests/support/mod.rs"]
mod support;

use std::ops::Range;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use seawall::{Cache, FilterKind, FilterOptions, FilterState, KeyScan, Origin, OriginError, Store};
use seawall_testkit::{Cluster, Postgres, Redis, Table, pause};
use support::Server;

type Rows = Cache<u64, String>;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let named: Vec<_> = std::env::args().skip(1).filter(|it| !it.starts_with('-')).collect();
    let wanted = |name: &str| named.is_empty() || named.iter().any(|it| it == name);
    if wanted("postgres") {
        postgres().await;
    }
    if wanted("vast") {
        vast().await;
    }
    if wanted("counting") {
        counting().await;
    }
}

/// A server's first build of ten million keys, beside `psql` copying them to nowhere.
async fn postgres() {
    let db = Postgres::start().await;
    db.run("CREATE TABLE t AS SELECT generate_series(1, 10000000)::int8 AS id").await;
    db.run("VACUUM (FREEZE, ANALYZE) t").await;
    db.run("CHECKPOINT").await;
    let redis =
        Redis::options().config("slowlog-log-slower-than 100").config("slowlog-max-len 9999");
    let redis = redis.start().await;
    let config = |filter: &str| {
        let (db, store) = (db.url(), redis.url());
        format!(
            "store.url = '{store}'\norigins.db.url = '{db}'\n\
             caches.t = {{ table = 't', key = 'id', filter.{filter} }}"
        )
    };
    let idle = peak_megabytes(&Server::with_config(&config("enabled = false")).await);
    println!("10,000,000 PostgreSQL keys; a server with no filter takes {idle:.0} MB");
    println!("  COPY    built   stored  stored/COPY  filter  peak memory  slowest Redis command");
    for _ in 0..5 {
        redis.run("FLUSHALL").await;
        redis.run("SLOWLOG RESET").await;
        let (mut psql, started) = (Command::new("psql"), Instant::now());
        psql.args(["-X", "-c", "COPY t (id) TO STDOUT", &db.url()]).stdout(Stdio::null());
        assert!(psql.status().unwrap().success());
        let copied = started.elapsed().as_secs_f64();

        let started = Instant::now();
        let server = Server::with_config(&config("trust = true")).await;
        while !server.log().contains("the filter is ready") {
            pause(10).await;
        }
        let (built, filter) = (started.elapsed().as_secs_f64(), server.filter("t").await);
        assert_eq!(filter["keys"], 10_000_000);
        while redis.query::<Vec<String>>("KEYS *:f:*").await.len() != filter["splits"] {
            pause(10).await;
        }
        let stored = started.elapsed().as_secs_f64();
        let slow: Vec<Vec<redis::Value>> = redis.query("SLOWLOG GET -1").await;
        let micros = |entry: &Vec<_>| redis::from_redis_value_ref::<u32>(&entry[2]).unwrap();
        println!(
            "  {copied:.2} s  {built:.2} s  {stored:.2} s  {:<11.2}  {:.0} MB   {:.0} MB        {} µs",
            stored / copied,
            filter["bytes"].as_f64().unwrap() / 1e6,
            peak_megabytes(&server),
            slow.iter().map(micros).max().unwrap_or(100),
        );
    }
}

fn peak_megabytes(server: &Server) -> f64 {
    server.process.peak_memory() as f64 / 1e6
}

/// An origin that has every key below a number.
struct Generated(u64);

impl Origin<u64, String> for Generated {
    async fn load(&self, key: &u64) -> Result<Option<String>, OriginError> {
        Ok((*key < self.0).then(String::new))
    }

    fn keys(&self) -> Option<KeyScan<'_, u64>> {
        let chunk = |first: u64| Ok((first..self.0.min(first + 10_000)).collect());
        Some(stream::iter((0..self.0).step_by(10_000).map(chunk)).boxed())
    }
}

/// A full filter of more than 2^32 bits, built in two groups by a node with no mirror.
async fn vast() {
    const KEYS: u64 = 220_000_000;
    let cluster = Cluster::start(3).await;
    let full = FilterOptions::default().capacity(KEYS).max_sub_filters(1).build_memory(300 << 20);
    let remote = node(&cluster.url(), Generated(KEYS), full.clone().mirror(false)).await;
    let mirror = node(&cluster.url(), Generated(KEYS), full).await;
    let filter = mirror.stats().filter;
    assert!(filter.bytes * 8 > 1 << 32 && mirror.stats().filter.keys == KEYS);
    println!("{KEYS} keys in {} bits, of which {:.3} are set", filter.bytes * 8, filter.fill);
    for server in &cluster.servers {
        println!(
            "  a shard holds {} splits",
            server.query::<Vec<String>>("KEYS *:f:*").await.len()
        );
    }
    let nodes = [("a mirror", mirror, KEYS, 50_000_000), ("no mirror", remote, 500_000, 2_000_000)];
    for (name, node, rows, absent) in nodes {
        let lost = rows - passing(&node, KEYS - rows..KEYS).await;
        let passed = passing(&node, KEYS..KEYS + absent).await;
        let rate = passed as f64 / absent as f64;
        println!(
            "  {name}: {lost} of {rows} rows rejected; {passed} of {absent} absent keys passed, {rate:.2e}"
        );
    }
}

/// Two nodes on Redis insert, update and delete rows beside as many that stay.
async fn counting() {
    const ROWS: u64 = 100_000;
    let (redis, table) = (Redis::start().await, Table::with_rows(0..ROWS));
    let counting = FilterOptions::default().kind(FilterKind::Counting);
    let start =
        async |mirror| node(&redis.url(), table.clone(), counting.clone().mirror(mirror)).await;
    let nodes = [start(true).await, start(true).await, start(false).await];
    let first_build = table.scans();
    for value in [Some("new"), Some("changed"), None] {
        let write = async |key: u64| match (&nodes[key as usize % 2], value) {
            (node, Some(value)) => drop(node.put(&key, value.into()).await.unwrap()),
            (node, None) => node.delete(&key).await.unwrap(),
        };
        stream::iter(ROWS..2 * ROWS).for_each_concurrent(8, write).await;
    }
    // For the keeper to fold in the last of them.
    pause(3000).await;
    let scans = table.scans() - first_build;
    println!("{ROWS} rows inserted, updated and deleted, with {scans} key scan(s) meanwhile");
    for (name, node) in ["the keeper", "another mirror", "no mirror"].into_iter().zip(&nodes) {
        let forgotten = ROWS - passing(node, ROWS..2 * ROWS).await;
        let lost = ROWS - passing(node, 0..ROWS).await;
        println!("  {name}: {forgotten} of them are rejected, and {lost} live rows");
    }
}

async fn node(url: &str, origin: impl Origin<u64, String>, filter: FilterOptions) -> Rows {
    let patient = Duration::from_secs(20);
    let store = Store::builder(url).timeout(patient).connect().await.unwrap();
    let cache = Cache::builder("rows", origin).store(store).max_lag(patient);
    let cache = cache.filter(filter.trust(true)).build().await.unwrap();
    while cache.stats().filter.state != FilterState::Ready {
        assert_eq!(cache.stats().filter.error, None);
        pause(100).await;
    }
    cache
}

async fn passing(node: &Rows, keys: Range<u64>) -> u64 {
    let mut passed = 0;
    for first in keys.clone().step_by(10_000) {
        let batch = Vec::from_iter(first..keys.end.min(first + 10_000));
        passed += node.may_exist(&batch).await.unwrap().iter().filter(|it| **it).count() as u64;
        tokio::task::yield_now().await;
    }
    passed
}
