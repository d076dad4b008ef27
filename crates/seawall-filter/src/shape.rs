//! How many blocks and probes a number of keys needs for a false-positive rate.

use crate::Error;
use crate::layout::{BLOCK_CELLS, MAX_PROBES};

/// The most bytes in a split. With its seal, a split stays under the 1 MiB at which Redis's
/// allocator moves up a size class.
const SPLIT_BYTES: usize = (1 << 20) - 64;

pub(crate) const MAX_KEYS: u64 = 10_000_000_000_000;

/// What a filter's cells are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Bits.
    Bloom,
    /// Counters of four bits, which stick when full. Keys can be removed.
    Counting,
}

impl Kind {
    /// The size of a block.
    #[inline]
    pub const fn block_bytes(self) -> usize {
        match self {
            Self::Bloom => BLOCK_CELLS / 8,
            Self::Counting => BLOCK_CELLS / 2,
        }
    }
}

/// The size of one sub-filter.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Shape {
    pub(crate) kind: Kind,
    pub(crate) splits: u32,
    pub(crate) split_blocks: u32,
    pub(crate) probes: u32,
}

impl Shape {
    /// A shape as it was stored.
    pub fn from_parts(
        kind: Kind,
        splits: u32,
        split_blocks: u32,
        probes: u32,
    ) -> Result<Self, Error> {
        let fits = (1..=SPLIT_BYTES / kind.block_bytes()).contains(&(split_blocks as usize));
        let sound = fits && splits > 0 && (1..=MAX_PROBES).contains(&probes);
        sound.then_some(Self { kind, splits, split_blocks, probes }).ok_or(Error::Malformed)
    }

    /// The smallest shape that holds `keys` keys at a false-positive rate of `fp_rate`.
    pub(crate) fn smallest(kind: Kind, keys: u64, fp_rate: f64) -> Self {
        // The classic optimum is log2(1/p) probes in all; blocks do best a little under it.
        let classic = ((-fp_rate.log2() / 2.0).ceil() as u32).min(MAX_PROBES);
        let (probes, load) = (classic.saturating_sub(3).max(1)..=classic)
            .map(|probes| (probes, highest_load(probes, fp_rate)))
            .fold((1, 0.0), |best, next| if next.1 > best.1 { next } else { best });
        let blocks = ((2.0 * keys as f64 / load).ceil() as u64).max(2);
        let splits = blocks.div_ceil((SPLIT_BYTES / kind.block_bytes()) as u64);
        Self { kind, splits: splits as u32, split_blocks: blocks.div_ceil(splits) as u32, probes }
    }

    /// What its cells are.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// The memory that the cells take.
    pub fn bytes(&self) -> u64 {
        u64::from(self.splits) * self.split_bytes() as u64
    }

    /// The number of equal parts that the cells are cut into. A key lies within one.
    pub fn splits(&self) -> u32 {
        self.splits
    }

    /// The blocks in each split.
    pub fn split_blocks(&self) -> u32 {
        self.split_blocks
    }

    /// The size of each split.
    pub fn split_bytes(&self) -> usize {
        self.split_blocks as usize * self.kind.block_bytes()
    }

    /// The probes in each of a key's two blocks.
    pub fn probes(&self) -> u32 {
        self.probes
    }

    /// The false-positive rate to expect with `keys` keys in it.
    pub fn fp_rate(&self, keys: u64) -> f64 {
        let blocks = f64::from(self.splits) * f64::from(self.split_blocks);
        block_pass_rate(self.probes, 2.0 * keys as f64 / blocks).powi(2)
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
    let bits = BLOCK_CELLS as f64;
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
