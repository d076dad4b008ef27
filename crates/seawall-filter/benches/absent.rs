//! Lookups of absent keys in a full filter at 0.01%, beside fastbloom. Both sides hash the same
//! eight bytes with XXH3-128 inside the timed loop.

use std::hint::black_box;
use std::time::Instant;

use fastbloom::BloomFilter;
use seawall_filter::{Filter, KeyHash, Kind, Recipe};
use xxhash_rust::xxh3::xxh3_128_with_seed;

const RATE: f64 = 0.0001;
const LOOKUPS: u64 = 2_000_000;
const ROUNDS: u64 = 15;

fn main() -> Result<(), seawall_filter::Error> {
    let seed = black_box(7);
    let ours = |key: u64| KeyHash::new(&key.to_le_bytes(), seed);
    let theirs = |key: u64| xxh3_128_with_seed(&key.to_le_bytes(), seed) as u64;
    for keys in [1_000_000, 50_000_000] {
        let mut filter: Filter = Filter::new(Recipe::new(Kind::Bloom, keys, RATE, 1)?)?;
        let mut peer = BloomFilter::with_false_pos(RATE).expected_items(keys as usize);
        for key in 0..keys {
            filter.insert(ours(key));
            peer.insert_hash(theirs(key));
        }
        // The sides take turns, so that a busy spell of the machine falls on all of them.
        let mut sides = ["fastbloom", "seawall", "seawall, no vectors"].map(|it| (it, vec![], 0));
        for round in 0..ROUNDS {
            let first = keys + round * LOOKUPS;
            let results = [
                time(first, |key| peer.contains_hash(theirs(key))),
                time(first, |key| filter.contains(ours(key))),
                time(first, |key| filter.contains_portable(ours(key))),
            ];
            for ((_, times, all_passed), (nanos, passed)) in sides.iter_mut().zip(results) {
                times.push(nanos);
                *all_passed += passed;
            }
        }
        println!("{keys} keys");
        let mut baseline = None;
        for (name, mut times, passed) in sides {
            times.sort_by(f64::total_cmp);
            let median = times[times.len() / 2];
            let speed = *baseline.get_or_insert(median) / median;
            let rate = passed as f64 / (ROUNDS * LOOKUPS) as f64;
            println!("  {name:20} {median:5.1} ns  {speed:4.2}x  rate {rate:.2e}");
        }
    }
    Ok(())
}

/// The nanoseconds for each lookup, and the number that passed.
#[inline(never)]
fn time(first: u64, contains: impl Fn(u64) -> bool) -> (f64, usize) {
    let started = Instant::now();
    let passed = (first..first + LOOKUPS).filter(|key| contains(black_box(*key))).count();
    (started.elapsed().as_nanos() as f64 / LOOKUPS as f64, passed)
}
