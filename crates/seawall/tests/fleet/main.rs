//! Several nodes on real Redis servers, through the public API.
#![cfg(feature = "redis")]
#![allow(clippy::unwrap_used)]

mod access;
mod computed;
mod filter;
mod filter_loss;
mod follow;
mod hot_keys;
mod limits;
mod lists;
mod managed;
mod outages;
mod quiet;
mod repair;
mod revisions;
mod setbacks;
mod sharing;
mod soft_clears;
mod tags;
mod topology;

use std::time::Duration;

use futures_util::future::join_all;
use seawall::{
    Budget, Cache, CacheBuilder, Consistency, Error, ErrorKind, FilterOptions, FilterState, Source,
    Store, WriteOutcome,
};
use seawall_testkit::{Cluster, Redis, Relay, Sentinel, Table, eventually, free_port, pause};
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout};

type Rows = Cache<u64, String>;
type Builder = CacheBuilder<u64, String>;

/// Longer than any stall of a busy machine, for whatever a test does not mean to run out.
const PATIENT: Duration = Duration::from_secs(20);

/// A node with its own connections, no filter, and no deadline that a slow machine could meet.
async fn node(url: &str, table: &Table) -> Builder {
    node_with_timeout(url, table, PATIENT).await.lease(PATIENT).max_lag(PATIENT)
}

async fn node_with_timeout(url: &str, table: &Table, timeout: Duration) -> Builder {
    let store = Store::builder(url).timeout(timeout).connect().await.unwrap();
    let unfiltered = FilterOptions::default().enabled(false);
    Cache::builder("rows", table.clone()).store(store).filter(unfiltered)
}

async fn fleet<const N: usize>(
    url: &str,
    table: &Table,
    tune: impl Fn(Builder) -> Builder,
) -> [Rows; N] {
    let nodes = join_all((0..N).map(async |_| start(tune(node(url, table).await)).await)).await;
    nodes.try_into().ok().unwrap()
}

fn trusting(builder: Builder) -> Builder {
    builder.filter(FilterOptions::default().trust(true))
}

async fn start(builder: Builder) -> Rows {
    let cache = builder.build().await.unwrap();
    settled(&cache).await;
    cache
}

/// Waits until the node is in touch with the store, owes it nothing, and has its filter.
async fn settled(cache: &Rows) {
    eventually("the node settles", async || {
        let seawall::Stats { contact, filter, .. } = cache.stats();
        contact.in_touch && contact.unshared_keys == 0 && filter.state != FilterState::Building
    })
    .await;
}

async fn read(cache: &Rows, key: u64) -> Option<String> {
    cache.get(&key).await.unwrap().as_deref().cloned()
}

/// Waits until the node serves this value.
async fn shows(cache: &Rows, key: u64, value: &str) {
    eventually("the value shows", async || read(cache, key).await.unwrap() == value).await;
}

fn spawn_read(cache: &Rows, key: u64) -> JoinHandle<Result<Option<String>, Error>> {
    let cache = cache.clone();
    tokio::spawn(async move { Ok(cache.get(&key).await?.as_deref().cloned()) })
}

/// The scripts that a server has been sent so far.
async fn scripts(server: &Redis) -> u64 {
    server.command_counts().await.get("evalsha").copied().unwrap_or(0)
}

/// Of the keys up to 20, which the Cluster holds: one on the feed's shard, and one on another.
async fn keys_near_and_far(cluster: &Cluster) -> (u64, u64) {
    let (feed, mut found) = (cluster.find("*:feed").await.0, [None; 2]);
    for key in 0..20 {
        found[usize::from(cluster.find(&format!("*:k:{key}")).await.0 != feed)] = Some(key);
    }
    (found[0].unwrap(), found[1].unwrap())
}
