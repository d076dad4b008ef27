//! The measured false-positive rate beside the target: full, and grown to 20 times the capacity.

use seawall_filter::{Filter, KeyHash, Kind, Recipe};

const CAPACITY: u64 = 200_000;

fn main() -> Result<(), seawall_filter::Error> {
    println!("target  keys        filter  lookups    measured  measured/target");
    for rate in [1e-2, 1e-3, 1e-4, 1e-5] {
        for (spelling, random) in [("sequential", false), ("random", true)] {
            for (state, times, most) in [("full", 1, 1), ("grown", 20, 6)] {
                let hash = |n: u64| {
                    let key = if random { fastrand::Rng::with_seed(n).u64(..) } else { n };
                    KeyHash::new(key.to_string().as_bytes(), 1)
                };
                let (keys, lookups) = (times * CAPACITY, f64::max(200.0 / rate, 2e6) as u64);
                let mut filter: Filter =
                    Filter::new(Recipe::new(Kind::Bloom, CAPACITY, rate, most)?)?;
                (0..keys).for_each(|n| _ = filter.insert(hash(n)));
                assert!((0..keys).all(|n| filter.contains(hash(n))), "a false negative");
                let passed = (keys..keys + lookups).filter(|n| filter.contains(hash(*n))).count();
                let measured = passed as f64 / lookups as f64;
                let (ratio, error) = (measured / rate, (rate * lookups as f64).sqrt().recip());
                println!(
                    "{rate:<7.0e} {spelling:11} {state:7} {lookups:<10} {measured:<9.2e} \
                     {ratio:.2} ± {error:.2}"
                );
            }
        }
    }
    Ok(())
}
