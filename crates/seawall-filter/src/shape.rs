//! How many blocks and probes a number of keys needs for a false-positive rate.

use crate::Error;
use crate::layout::{BLOCK_BITS, BLOCK_BYTES, MAX_PROBES};

/// The most blocks in a split. With its seal, a split stays under the 1 MiB at which Redis's
/// allocator moves up a size class.
const SPLIT_BLOCKS: u64 = 16_383;

/// The size of a filter.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Shape {
    pub(crate) splits: u32,
    pub(crate) split_blocks: u32,
    /// Probes in each of a key's two blocks.
    pub(crate) probes: u32,
}

impl Shape {
    /// The smallest shape that holds `keys` keys at a false-positive rate of `fp_rate`.
    pub fn for_keys(keys: u64, fp_rate: f64) -> Result<Self, Error> {
        if !(1e-9..=0.5).contains(&fp_rate) {
            return Err(Error::Rate(fp_rate));
        }
        if !(1..=10_000_000_000_000).contains(&keys) {
            return Err(Error::Capacity(keys));
        }
        // The classic optimum is log2(1/p) probes in all; blocks do best a little under it.
        let classic = ((-fp_rate.log2() / 2.0).ceil() as u32).min(MAX_PROBES);
        let (probes, load) = (classic.saturating_sub(3).max(1)..=classic)
            .map(|probes| (probes, highest_load(probes, fp_rate)))
            .fold((1, 0.0), |best, next| if next.1 > best.1 { next } else { best });
        let blocks = ((2.0 * keys as f64 / load).ceil() as u64).max(2);
        let splits = blocks.div_ceil(SPLIT_BLOCKS);
        Ok(Self { splits: splits as u32, split_blocks: blocks.div_ceil(splits) as u32, probes })
    }

    /// The memory that the bits take.
    pub fn bytes(&self) -> u64 {
        self.blocks() * BLOCK_BYTES as u64
    }

    /// The number of equal parts that the bits are cut into. A key lies within one.
    pub fn splits(&self) -> u32 {
        self.splits
    }

    /// The false-positive rate to expect with `keys` keys in the filter.
    pub fn fp_rate(&self, keys: u64) -> f64 {
        block_pass_rate(self.probes, 2.0 * keys as f64 / self.blocks() as f64).powi(2)
    }

    pub(crate) fn blocks(&self) -> u64 {
        u64::from(self.splits) * u64::from(self.split_blocks)
    }
}

/// The most keys that an average block can hold within `fp_rate`.
fn highest_load(probes: u32, fp_rate: f64) -> f64 {
    let (mut fits, mut too_many) = (0.0, 1024.0);
    for _ in 0..24 {
        let load = (fits + too_many) / 2.0;
        if block_pass_rate(probes, load).powi(2) <= fp_rate {
            fits = load;
        } else {
            too_many = load;
        }
    }
    fits
}

/// The chance that an absent key passes one block, when blocks hold `load` keys on average.
///
/// The usual `(1 - e^(-kn/m))^k` is too hopeful for 512 bits. This is exact: inclusion and
/// exclusion over the distinct bits probed, with a Poisson number of keys in the block.
fn block_pass_rate(probes: u32, load: f64) -> f64 {
    let bits = BLOCK_BITS as f64;
    let all_clear = |n: usize| (load * ((1.0 - n as f64 / bits).powi(probes as i32) - 1.0)).exp();
    let all_set = |n: usize| {
        let mut ways = 1.0;
        (0..=n).fold(0.0, |sum, clear| {
            let term = ways * all_clear(clear);
            ways *= -((n - clear) as f64) / (clear + 1) as f64;
            sum + term
        })
    };
    let mut distinct = vec![0.0; probes as usize + 1];
    distinct[0] = 1.0;
    for _ in 0..probes {
        for n in (1..distinct.len()).rev() {
            distinct[n] =
                (distinct[n] * n as f64 + distinct[n - 1] * (bits - (n - 1) as f64)) / bits;
        }
        distinct[0] = 0.0;
    }
    distinct.iter().enumerate().map(|(n, chance)| chance * all_set(n)).sum::<f64>().clamp(0.0, 1.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stays_within_six_percent_of_the_classic_size() {
        for rate in [1e-2, 1e-3, 1e-4, 1e-5] {
            let keys = 10_000_000_000;
            let shape = Shape::for_keys(keys, rate).unwrap();
            let classic = -f64::ln(rate) / 2f64.ln().powi(2);
            let ours = shape.bytes() as f64 * 8.0 / keys as f64;
            assert!(ours > classic && ours < classic * 1.06, "{rate}: {ours} against {classic}");
            assert!(shape.fp_rate(keys) <= rate);
        }
    }

    #[test]
    fn refuses_impossible_numbers_by_name() {
        for rate in [0.0, 1.0, 2.0, -1.0, f64::NAN] {
            assert!(Shape::for_keys(10, rate).unwrap_err().to_string().contains("fp_rate"));
        }
        for keys in [0, u64::MAX] {
            assert!(Shape::for_keys(keys, 0.01).unwrap_err().to_string().contains("capacity"));
        }
    }
}
