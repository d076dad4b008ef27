//! The share of reads that the local tier answers, beside moka and quick_cache with as many entries.
//!
//! An argument names a further trace, as a file with one integer key a line.
#![allow(clippy::unwrap_used)]

use std::convert::Infallible;

use seawall::{Cache, HotKeyOptions};

const KEYS: u64 = 100_000;
const READS: usize = 500_000;

/// Draws in which the key of rank `r` has a weight of about `1/r`.
fn zipf() -> Vec<u64> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..READS).map(|_| (KEYS as f64 + 1.0).powf(random.f64()) as u64 - 1).collect()
}

/// After each 40,000 reads come 10,000 keys that are never read again.
fn with_scans(trace: &[u64]) -> Vec<u64> {
    let mut unseen = KEYS..;
    let mut scanned = |part: &[u64]| [part, &Vec::from_iter(unseen.by_ref().take(10_000))].concat();
    trace.chunks(40_000).flat_map(&mut scanned).collect()
}

/// A trace is read far faster than it was made, so no key of it is taken for hot.
async fn seawall(memory: u64, trace: &[u64]) -> seawall::Stats {
    let cache = Cache::builder("rows", async |key: u64| Ok::<_, Infallible>(Some(key)));
    let cache = cache.weigher(|_, _| 200).hot_keys(HotKeyOptions::default().detect(false));
    let cache = cache.local_memory(memory).build().await.unwrap();
    for key in trace {
        cache.get(key).await.unwrap();
    }
    cache.stats()
}

async fn misses(entries: u64, trace: &[u64]) -> [u64; 3] {
    let weight = seawall(1 << 20, &[0]).await.local_bytes;
    // An eighth of the memory is kept for absences.
    let ours = seawall(entries * weight * 8 / 7 + 1, trace).await;
    assert_eq!(ours.local_entries, entries);
    let (moka, quick) =
        (moka::future::Cache::new(entries), quick_cache::sync::Cache::new(entries as usize));
    let mut misses = [ours.queries, 0, 0];
    for key in trace {
        if moka.get(key).await.is_none() {
            misses[1] += 1;
            moka.insert(*key, ()).await;
            // Otherwise it holds more than its capacity between two rounds of upkeep.
            moka.run_pending_tasks().await;
        }
        if quick.get(key).is_none() {
            misses[2] += 1;
            quick.insert(*key, ());
        }
    }
    misses
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let mut traces =
        vec![("Zipf".to_owned(), zipf()), ("Zipf with scans".into(), with_scans(&zipf()))];
    for file in std::env::args().skip(1).filter(|it| !it.starts_with('-')) {
        let text = std::fs::read_to_string(&file).unwrap();
        let name = std::path::Path::new(&file).file_stem().unwrap().display().to_string();
        traces.push((name, text.split_whitespace().map(|key| key.parse().unwrap()).collect()));
    }
    println!("| Hits | Entries | Seawall | moka | quick_cache |\n|---|--:|--:|--:|--:|");
    for (name, trace) in &traces {
        for entries in [500, 2000, 8000] {
            let share =
                |misses| format!("{:.1}%", 100.0 - 100.0 * misses as f64 / trace.len() as f64);
            println!(
                "| {name} | {entries} | {} |",
                misses(entries, trace).await.map(share).join(" | ")
            );
        }
    }
}
