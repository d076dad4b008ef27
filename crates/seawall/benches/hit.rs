//! A library hit beside moka and quick_cache, with every key cached. The caches take short turns,
//! so that whatever else the machine does falls on all, and each figure is a median of the turns.
//!
//! An argument sets the number of keys, which is 100,000 otherwise.
#![allow(clippy::unwrap_used)]

use std::convert::Infallible;
use std::hint::black_box;
use std::sync::{Arc, Barrier};
use std::time::{Duration, Instant};

use futures_util::{FutureExt, StreamExt, stream};
use seawall::{Cache, FilterOptions, KeyScan, Limits, Origin, OriginError};

const TURNS: usize = 31;
const READS: usize = 200_000;
const TTL: Duration = Duration::from_secs(3600);

fn row(key: u64) -> String {
    format!("{key:0200}")
}

/// The rows from 0 up to this number.
#[derive(Clone, Copy)]
struct Rows(u64);

impl Origin<u64, String> for Rows {
    async fn load(&self, key: &u64) -> Result<Option<String>, OriginError> {
        Ok((*key < self.0).then(|| row(*key)))
    }

    fn keys(&self) -> Option<KeyScan<'_, u64>> {
        Some(stream::iter(0..self.0).chunks(10_000).map(Ok).boxed())
    }
}

/// Draws in which the key of rank `r` has a weight of about `1/r`.
fn zipf(keys: u64) -> Vec<u64> {
    (0..READS).map(|_| (keys as f64 + 1.0).powf(fastrand::f64()) as u64 - 1).collect()
}

fn quantile(mut figures: Vec<f64>, share: f64) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[(figures.len() as f64 * share) as usize]
}

/// Reads one trace on each of as many threads. Gives the nanoseconds a read in the slowest, and the
/// 99th percentile of further reads that are timed one by one, the clock's own cost included.
fn turn<T>(traces: &[Vec<u64>], get: &(impl AsyncFn(u64) -> T + Sync)) -> [f64; 2] {
    let (start, runtime) = (Barrier::new(traces.len()), tokio::runtime::Handle::current());
    let read = |key: &u64| drop(black_box(wait(get(*key))));
    let run = |trace: &Vec<u64>| {
        let _entered = runtime.enter();
        let (warm_up, rest) = trace.split_at(READS / 4);
        let (together, singly) = rest.split_at(READS * 7 / 10);
        warm_up.iter().for_each(read);
        start.wait();
        let started = Instant::now();
        together.iter().for_each(read);
        let mean = started.elapsed().as_nanos() as f64 / together.len() as f64;
        let time = |key| {
            let started = Instant::now();
            read(key);
            started.elapsed().as_nanos() as f64
        };
        [mean, quantile(singly.iter().map(time).collect(), 0.99)]
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = traces.iter().map(|trace| scope.spawn(|| run(trace))).collect();
        let ends = threads.into_iter().map(|thread| thread.join().unwrap());
        ends.max_by(|a, b| a[0].total_cmp(&b[0])).unwrap()
    })
}

/// A read is ready at once, unless moka has its housekeeping to wait for, or a rejection is verified.
#[inline(always)]
fn wait<T>(future: impl Future<Output = T>) -> T {
    let mut future = std::pin::pin!(future);
    loop {
        if let Some(output) = future.as_mut().now_or_never() {
            return output;
        }
    }
}

#[tokio::main]
async fn main() {
    let keys = std::env::args().find_map(|arg| arg.parse().ok()).unwrap_or(100_000);
    let filter = FilterOptions::default().trust(true);
    let builder = || {
        Cache::builder("rows", Rows(keys)).ttl(TTL).local_memory(keys * 1000).filter(filter.clone())
    };
    let plain = builder().build().await.unwrap();
    let most = 100_000_000;
    let limits = Limits::builder().client(most).client_misses(most).node(most).build().unwrap();
    let limited = builder().rate(most).limits(limits).build().await.unwrap();
    let moka = moka::future::Cache::builder().max_capacity(2 * keys).time_to_live(TTL).build();
    let quick = quick_cache::sync::Cache::new(2 * keys as usize);

    let ours = async |key| plain.get(&key).await;
    let ours_limited = async |key| limited.client(7).get(&key).await;
    let lent = async |key| plain.with_local(&key, |row| row.map(String::len));
    let rejected = async |key| plain.get(&(keys + key)).await;
    let moka = async |key| moka.get_with(key, async move { Arc::new(row(key)) }).await;
    let quick = async |key| {
        let load = async move { Ok::<_, Infallible>(Arc::new(row(key))) };
        quick.get_or_insert_async(&key, load).await
    };
    let rows: Vec<_> = (0..keys).map(|key| Arc::new(row(key))).collect();
    let floor = async |key| rows[key as usize].clone();
    // One cache after another, or the rows of all would lie side by side in memory.
    for cache in [&plain, &limited] {
        let cache = cache.clone();
        let fill = async move {
            for key in 0..keys {
                cache.get(&key).await.unwrap();
            }
        };
        tokio::spawn(fill).await.unwrap();
    }
    (0..keys).for_each(|key| drop(wait(moka(key))));
    (0..keys).for_each(|key| drop(wait(quick(key))));

    println!(
        "| Hit in ns (99th percentile) | Seawall | moka | quick_cache | Seawall, borrowed | Seawall, a rejected key | Seawall with every limit | Only cloning the `Arc` |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|--:|");
    for (work, keys, threads) in [
        (format!("Zipf over {keys} keys, one thread"), keys, 1),
        (format!("Zipf over {keys} keys, two threads"), keys, 2),
        ("One key, two threads".into(), 1, 2),
    ] {
        let round = |_| {
            let traces: Vec<_> = (0..threads).map(|_| zipf(keys)).collect();
            let traces = &traces;
            [
                turn(traces, &ours),
                turn(traces, &moka),
                turn(traces, &quick),
                turn(traces, &lent),
                turn(traces, &rejected),
                turn(traces, &ours_limited),
                turn(traces, &floor),
            ]
        };
        let rounds: Vec<_> = (0..TURNS).map(round).collect();
        let median = |cache: usize, figure: usize| {
            quantile(rounds.iter().map(|round| round[cache][figure]).collect(), 0.5)
        };
        let cell = |cache| {
            let (mean, tail) = (median(cache, 0), median(cache, 1));
            let ratio = format!(", {:.2}×", mean / median(0, 0));
            format!("{mean:.0} ({tail:.0}){}", if cache == 0 { "" } else { &ratio })
        };
        println!("| {work} | {} |", [0, 1, 2, 3, 4, 5, 6].map(cell).join(" | "));
    }
    let stats = [plain.stats(), limited.stats()];
    assert!(
        stats.iter().all(|it| it.refused == 0) && stats[1].queries == keys,
        "every read was a hit"
    );
    assert!(stats[0].loaded - keys < stats[0].rejected / 1000, "the absent keys were rejected");
}
