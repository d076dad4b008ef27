//! How long it takes to invalidate a million entries, by tag and whole.
#![allow(clippy::unwrap_used)]

use std::time::Instant;

use seawall::{Cache, FilterOptions, Store};
use seawall_testkit::{Redis, Table};

const ROWS: u64 = 1_000_000;

#[tokio::main]
async fn main() {
    let (redis, table) = (Redis::start().await, Table::with_rows(0..ROWS));
    for shared in [false, true] {
        let mut cache = Cache::builder("rows", table.clone())
            .filter(FilterOptions::default().enabled(false))
            .local_memory(1 << 30)
            .tags_with(|_, value| vec![value.clone()]);
        if shared {
            cache = cache.store(Store::connect(redis.url()).await.unwrap());
        }
        let cache = cache.build().await.unwrap();
        for by_tag in [true, false] {
            for keys in Vec::from_iter(0..ROWS).chunks(1000) {
                cache.get_many(keys).await.unwrap();
            }
            let (held, started) = (cache.stats().local_entries, Instant::now());
            if by_tag { cache.invalidate_tags(&["v1"]).await } else { cache.clear().await }
                .unwrap();
            println!(
                "Redis {shared}, by tag {by_tag}: {held} entries in {:.1?}",
                started.elapsed()
            );
        }
    }
}
