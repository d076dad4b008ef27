//! What finding hot keys adds to a local hit. The two caches take short turns, so that whatever
//! else the machine does falls on both, and each figure is a median of the turns.

use std::convert::Infallible;
use std::hint::black_box;
use std::time::Instant;

use seawall::{Cache, HotKeyOptions};

const TURNS: usize = 400;
const READS: usize = 50_000;

async fn filled(keys: u64, detect: bool) -> Cache<u64, String> {
    let origin = |key: u64| async move { Ok::<_, Infallible>(Some(format!("{key:0200}"))) };
    let cache = Cache::builder("rows", origin).hot_keys(HotKeyOptions::default().detect(detect));
    let cache = cache.build().await.expect("the settings are valid");
    for key in 0..keys {
        cache.get(&key).await.expect("the origin cannot fail");
    }
    cache
}

/// Nanoseconds a hit.
async fn turn(cache: &Cache<u64, String>, trace: &[u64]) -> f64 {
    let started = Instant::now();
    for key in trace {
        drop(black_box(cache.get(key).await));
    }
    started.elapsed().as_nanos() as f64 / trace.len() as f64
}

fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    for keys in [1, 1000, 100_000] {
        let (mut off, mut on) = (Vec::new(), Vec::new());
        // Where a cache lands in memory matters as much as what is measured, so there are several.
        for _ in 0..5 {
            let (plain, detecting) = (filled(keys, false).await, filled(keys, true).await);
            for _ in 0..TURNS / 5 {
                // The key of rank `r` has a weight of about `1/r`.
                let draw = |_| (keys as f64).powf(fastrand::f64()) as u64 - 1;
                let trace: Vec<_> = (0..READS).map(draw).collect();
                off.push(turn(&plain, &trace).await);
                on.push(turn(&detecting, &trace).await);
            }
            assert_eq!(detecting.stats().queries, keys, "every measured read was a hit");
        }
        let added = median(on.iter().zip(&off).map(|(on, off)| 100.0 * (on / off - 1.0)).collect());
        println!(
            "{keys} keys: {:.1} ns without, {:.1} ns with, {added:+.1}%",
            median(off),
            median(on)
        );
    }
}
