//! One node on the embedded store, through the public API, on paused time.
#![allow(clippy::unwrap_used)]

mod backoff;
mod batches;
mod breaker;
mod budget;
mod computed;
mod failures;
mod follow;
mod gate;
mod hot_keys;
mod limits;
mod lists;
mod memory;
mod reads;
mod replacing;
mod shares;
mod soft_clears;
mod stampede;
mod tags;
mod troubles;
mod writes;

use std::time::Duration;

use seawall::{Cache, CacheBuilder, Error, FilterOptions, FilterState};
use seawall_testkit::{Table, eventually};
use tokio::task::JoinHandle;

type Rows = Cache<u64, String>;

const SECOND: Duration = Duration::from_secs(1);

fn builder(table: &Table) -> CacheBuilder<u64, String> {
    fastrand::seed(1);
    Cache::builder("rows", table.clone())
}

fn unfiltered(table: &Table) -> CacheBuilder<u64, String> {
    builder(table).filter(FilterOptions::default().enabled(false))
}

/// Builds the cache and waits for its filter.
async fn ready(builder: CacheBuilder<u64, String>) -> Rows {
    let cache = builder.build().await.unwrap();
    eventually("the filter is ready", async || cache.stats().filter.state == FilterState::Ready)
        .await;
    cache
}

async fn read(cache: &Rows, key: u64) -> Option<String> {
    cache.get(&key).await.unwrap().as_deref().cloned()
}

fn spawn_read(cache: &Rows, key: u64) -> JoinHandle<Result<Option<String>, Error>> {
    let cache = cache.clone();
    tokio::spawn(async move { Ok(cache.get(&key).await?.as_deref().cloned()) })
}
