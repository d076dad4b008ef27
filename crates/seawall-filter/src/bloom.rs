//! The bits, safe to read and add to from any thread.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::layout::{BLOCK_BITS, Half};
use crate::{Error, KeyHash, Shape};

#[derive(Default)]
#[repr(align(64))]
struct Block([AtomicU64; 8]);

/// A filter of one fixed [`Shape`].
pub struct Bloom {
    shape: Shape,
    blocks: Box<[Block]>,
}

impl Bloom {
    /// An empty filter.
    pub fn new(shape: Shape) -> Result<Self, Error> {
        let too_large = || Error::Memory(shape.bytes());
        let count = usize::try_from(shape.blocks()).map_err(|_| too_large())?;
        let mut blocks = Vec::new();
        blocks.try_reserve_exact(count).map_err(|_| too_large())?;
        blocks.resize_with(count, Block::default);
        Ok(Self { shape, blocks: blocks.into() })
    }

    /// The filter's size.
    pub fn shape(&self) -> Shape {
        self.shape
    }

    /// Adds a key, and says whether the filter would have rejected it before.
    pub fn insert(&self, key: KeyHash) -> bool {
        let mut new = false;
        for half in self.shape.halves(key) {
            for bit in half.bits(self.shape.probes) {
                let (word, mask) = (&self.blocks[half.block].0[bit / 64], 1 << (bit % 64));
                if word.load(Relaxed) & mask == 0 {
                    word.fetch_or(mask, Relaxed);
                    new = true;
                }
            }
        }
        new
    }

    /// False if the key was never added. True if it was, or by chance.
    #[inline]
    pub fn contains(&self, key: KeyHash) -> bool {
        let [first, second] = self.shape.halves(key);
        self.passes(first) && self.passes(second)
    }

    /// Tests every probe without a branch: at half fill each one is a coin toss to the CPU.
    #[inline]
    fn passes(&self, half: Half) -> bool {
        let words = &self.blocks[half.block].0;
        let bits = half.bits(self.shape.probes);
        bits.fold(1, |all, bit| all & (words[bit / 64].load(Relaxed) >> (bit % 64))) == 1
    }

    /// The share of bits that are set, from an even sample of about a thousand blocks.
    pub fn fill(&self) -> f64 {
        let sample = self.blocks.iter().step_by(self.blocks.len().div_ceil(1024));
        let bits = sample.len() * BLOCK_BITS;
        let set: u32 = sample.flat_map(|b| &b.0).map(|word| word.load(Relaxed).count_ones()).sum();
        f64::from(set) / bits as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hash(n: u64) -> KeyHash {
        KeyHash::new(n.to_string().as_bytes(), 1)
    }

    #[test]
    fn a_full_filter_keeps_every_key_and_its_rate() {
        for rate in [1e-2, 1e-3, 1e-4] {
            let (keys, trials) = (50_000, 1_000_000);
            let filter = Bloom::new(Shape::for_keys(keys, rate).unwrap()).unwrap();
            (0..keys).for_each(|n| _ = filter.insert(hash(n)));
            assert!((0..keys).all(|n| filter.contains(hash(n))));
            let passed = (keys..keys + trials).filter(|&n| filter.contains(hash(n))).count() as f64;
            let expected = rate * trials as f64;
            assert!(passed < expected + 4.0 * expected.sqrt(), "{rate}: {passed} passed");
            assert!((0.4..0.55).contains(&filter.fill()), "{}", filter.fill());
        }
    }

    #[test]
    fn insert_says_whether_the_key_was_new() {
        let filter = Bloom::new(Shape::for_keys(1, 0.01).unwrap()).unwrap();
        assert!(filter.insert(hash(1)));
        assert!(!filter.insert(hash(1)));
    }
}
