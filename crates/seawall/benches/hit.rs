//! A library hit beside moka and quick_cache, on one Zipf trace in which every key is cached.
#![allow(missing_docs)]

use std::convert::Infallible;
use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use criterion::{Criterion, criterion_group, criterion_main};
use tokio::runtime::Runtime;

const KEYS: u64 = 100_000;
const TTL: Duration = Duration::from_secs(3600);

fn row(key: u64) -> String {
    format!("{key:0200}")
}

/// A million draws in which the key of rank `r` has weight `1/r`.
fn zipf_trace() -> Vec<u64> {
    let mut total = 0.0;
    let mut weigh = |rank| {
        total += 1.0 / rank as f64;
        total
    };
    let cumulative: Vec<f64> = (1..=KEYS).map(&mut weigh).collect();
    let mut random = fastrand::Rng::with_seed(1);
    let draws = (0..1 << 20).map(|_| random.f64() * total);
    draws.map(|draw| cumulative.partition_point(|sum| *sum < draw) as u64).collect()
}

fn measure<T>(c: &mut Criterion, runtime: &Runtime, name: &str, get: impl AsyncFn(u64) -> T) {
    let trace = zipf_trace();
    runtime.block_on(async {
        for key in 0..KEYS {
            get(key).await;
        }
    });
    c.bench_function(&format!("hit/{name}"), |bencher| {
        let mut keys = trace.iter().copied().cycle();
        bencher.iter_custom(|reads| {
            runtime.block_on(async {
                let started = Instant::now();
                for key in keys.by_ref().take(reads as usize) {
                    black_box(get(key).await);
                }
                started.elapsed()
            })
        });
    });
}

fn hit(c: &mut Criterion) {
    let runtime = Runtime::new().expect("a runtime");

    let origin = |key: u64| async move { Ok::<_, Infallible>(Some(row(key))) };
    let seawall = runtime.block_on(seawall::Cache::builder("rows", origin).ttl(TTL).build());
    let seawall = seawall.expect("the settings are valid");
    measure(c, &runtime, "seawall", async |key| seawall.get(&key).await);
    assert_eq!(seawall.stats().queries, KEYS, "every measured read was a hit");

    let most = 100_000_000;
    let limits = seawall::Limits::builder().client(most).client_misses(most).node(most).build();
    let limited = seawall::Cache::builder("rows", origin).ttl(TTL).rate(most);
    let limited = runtime.block_on(limited.limits(limits.expect("the limits are valid")).build());
    let limited = limited.expect("the settings are valid");
    measure(c, &runtime, "seawall with every limit", async |key| limited.client(7).get(&key).await);
    assert_eq!(limited.stats().refused, 0);

    let moka = moka::future::Cache::builder().max_capacity(2 * KEYS).time_to_live(TTL).build();
    measure(c, &runtime, "moka get_with", async |key| {
        moka.get_with(key, async move { Arc::new(row(key)) }).await
    });

    let quick = quick_cache::sync::Cache::new(2 * KEYS as usize);
    measure(c, &runtime, "quick_cache get_or_insert_async", async |key| {
        quick
            .get_or_insert_async(&key, async move { Ok::<_, Infallible>(Arc::new(row(key))) })
            .await
    });
}

criterion_group!(benches, hit);
criterion_main!(benches);
