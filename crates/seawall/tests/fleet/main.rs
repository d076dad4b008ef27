//! Several nodes on real Redis servers, through the public API.
#![cfg(feature = "redis")]
#![allow(clippy::unwrap_used)]

mod sharing;

use std::time::Duration;

use futures_util::future::join_all;
use seawall::{Cache, CacheBuilder, Error, FilterOptions, FilterState, Store};
use seawall_testkit::{Redis, Table, eventually};
use tokio::task::JoinHandle;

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
