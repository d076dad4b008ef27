//! What a fleet costs Redis.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use seawall::{Budget, Cache, FilterOptions, Store};
use seawall_testkit::{Redis, pause};

use super::load::{FIRST_KEY, VALUE_BYTES};
use super::peers::{self, Seawall};
use super::support::Server;

const KEYS: u64 = 50_000;

/// Redis's processor time in µs and its commands, with those inside scripts, while `work` runs.
async fn cost(redis: &Redis, work: impl Future) -> [f64; 2] {
    let used = async || {
        let info: redis::InfoDict = redis.query("INFO cpu").await;
        let seconds = ["used_cpu_sys", "used_cpu_user"].map(|it| info.get::<f64>(it).unwrap());
        [(seconds[0] + seconds[1]) * 1e6, redis.commands().await as f64]
    };
    let before = used().await;
    work.await;
    let after = used().await;
    [after[0] - before[0], after[1] - before[1]]
}

/// Reads in batches of 500, beside cache-aside's pipelines of as many.
pub(crate) async fn reads() {
    let (table, redis) = (peers::table(KEYS), Redis::start().await);
    let store = format!("[store]\nurl = '{}'", redis.url());
    let (first, second) =
        (Seawall::start(&table, &store).await, Seawall::start(&table, &store).await);
    let mut plain = redis::Client::open(redis.url()).unwrap().get_connection().unwrap();
    let mut aside = |add: &dyn Fn(&mut redis::Pipeline, u64)| {
        for first in (FIRST_KEY..FIRST_KEY + KEYS).step_by(500) {
            let mut pipeline = redis::pipe();
            (first..first + 500).for_each(|key| add(&mut pipeline, key));
            pipeline.exec(&mut plain).unwrap();
        }
    };
    let value = "0".repeat(VALUE_BYTES);
    let costs = [
        cost(&redis, first.fill(KEYS)).await,
        cost(&redis, async { aside(&|all, key| _ = all.get(key).set_ex(key, &value, 3600)) }).await,
        cost(&redis, second.fill(KEYS)).await,
        cost(&redis, async { aside(&|all, key| _ = all.get(key)) }).await,
    ];
    assert_eq!(second.server.status().await["caches"]["items"]["store_hits"], KEYS);
    let [miss, plain_miss, hit, plain_hit] = costs.map(|[time, commands]| {
        format!("{:.1} ({:.0})", time / KEYS as f64, commands / KEYS as f64)
    });
    println!(
        "\n| Redis's CPU for a key in µs (commands) | Seawall | Plain cache-aside |\n|---|--:|--:|"
    );
    println!("| A hit in Redis | {hit} | {plain_hit} |\n| A miss | {miss} | {plain_miss} |");
}

pub(crate) async fn idle_caches() {
    const SECONDS: f64 = 30.0;
    let (table, redis) = (peers::table(100), Redis::start().await);
    let caches = String::from_iter((0..200).map(|it| format!("caches.c{it}.table = 'items'\n")));
    let config =
        format!("store.url = '{}'\norigins.db.url = '{}'\n{caches}", redis.url(), table.path());
    let node = Server::with_config(&config).await;
    node.filter("c199").await;
    pause(25_000).await;
    let [time, commands] = cost(&redis, pause(SECONDS as u64 * 1000)).await;
    let clients: u64 =
        redis.query::<redis::InfoDict>("INFO clients").await.get("connected_clients").unwrap();
    println!(
        "\n200 idle caches send {:.0} commands a second on {} connections, and take {:.1}% of a core in Redis.",
        commands / SECONDS,
        clients - 1,
        time / SECONDS / 1e4
    );
}

/// Nodes in this process, each with a connection and a budget of its own, that load a key now and then.
pub(crate) async fn budget() {
    const SPAN: Duration = Duration::from_secs(4);
    println!("\n| Nodes that share a budget | Redis's CPU for each, in ms a second |\n|--:|--:|");
    for nodes in [25, 50, 100] {
        let redis = Redis::start().await;
        let node = async |_| {
            let load = async |key: u64| {
                pause(20).await;
                Ok::<_, Infallible>(Some(key))
            };
            let store = Store::builder(redis.url()).timeout(SPAN).connect().await.unwrap();
            let budget = Budget::builder("db").concurrency(200).build().unwrap();
            let cache =
                Cache::builder("rows", load).filter(FilterOptions::default().enabled(false));
            cache.store(store).budget(budget).build().await.unwrap()
        };
        let caches = join_all((0..nodes).map(node)).await;
        let read = async |cache: &Cache<u64, u64>| {
            let started = Instant::now();
            while started.elapsed() < SPAN {
                cache.get(&fastrand::u64(..)).await.unwrap();
                pause(fastrand::u64(..800)).await;
            }
        };
        pause(3000).await;
        let started = Instant::now();
        let [time, _] = cost(&redis, join_all(caches.iter().map(read))).await;
        println!(
            "| {nodes} | {:.2} |",
            time / 1000.0 / started.elapsed().as_secs_f64() / nodes as f64
        );
    }
}
