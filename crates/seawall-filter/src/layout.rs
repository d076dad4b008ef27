//! Where a key's cells lie. This is a stored format: see `docs/formats.md`.

use crate::Shape;

pub(crate) const BLOCK_CELLS: usize = 512;
pub(crate) const MAX_PROBES: u32 = 16;

/// One odd multiplier for each probe: the top half of each number of the SplitMix64 sequence from
/// zero, with the low bit set.
pub(crate) const SALTS: [u32; MAX_PROBES as usize] = {
    let mut salts = [0; MAX_PROBES as usize];
    let mut i = 0;
    while i < salts.len() {
        let mut z = 0x9e37_79b9_7f4a_7c15_u64.wrapping_mul(i as u64 + 1);
        z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        salts[i] = ((z ^ (z >> 31)) >> 32) as u32 | 1;
        i += 1;
    }
    salts
};

/// A key, hashed once for every filter that shares a seed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KeyHash {
    low: u64,
    high: u64,
}

impl KeyHash {
    /// Hashes a key's canonical bytes with XXH3-128.
    #[inline]
    pub fn new(key: &[u8], seed: u64) -> Self {
        let hash = xxhash_rust::xxh3::xxh3_128_with_seed(key, seed);
        Self { low: hash as u64, high: (hash >> 64) as u64 }
    }

    /// Thirty-two bits of the hash, to recognise the key by.
    #[inline]
    pub fn tag(self) -> u32 {
        self.high as u32
    }
}

/// All that a key touches in one sub-filter.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Place {
    /// The split's number.
    pub split: u32,
    /// The numbers of two blocks within the split. They may be the same.
    pub blocks: [u32; 2],
}

/// Half of a key's probes.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Half {
    /// The block's number within the whole sub-filter.
    pub(crate) block: u64,
    pub(crate) pattern: u32,
}

/// The cells that a pattern probes within its block.
#[inline]
pub(crate) fn probed(pattern: u32, probes: u32) -> impl Iterator<Item = usize> {
    let salts = SALTS.iter().take(probes as usize);
    salts.map(move |salt| (pattern.wrapping_mul(*salt) >> 23) as usize)
}

impl Shape {
    /// Where the key lies.
    #[inline]
    pub fn place(&self, key: KeyHash) -> Place {
        let (split, rest) = scale(key.low, self.splits);
        Place { split, blocks: [rest, key.high].map(|hash| scale(hash, self.split_blocks).0) }
    }

    #[inline]
    pub(crate) fn halves(&self, key: KeyHash) -> [Half; 2] {
        let Place { split, blocks: [first, second] } = self.place(key);
        // Each block's pattern comes from the word that did not choose the block.
        [
            Half { block: self.block_number(split, first), pattern: key.high as u32 },
            Half { block: self.block_number(split, second), pattern: key.low as u32 },
        ]
    }

    #[inline]
    pub(crate) fn block_number(&self, split: u32, block: u32) -> u64 {
        u64::from(split) * u64::from(self.split_blocks) + u64::from(block)
    }
}

/// Maps a hash onto `0..n`, and returns what is left of the hash for another draw.
#[inline]
fn scale(hash: u64, n: u32) -> (u32, u64) {
    let product = u128::from(hash) * u128::from(n);
    ((product >> 64) as u32, product as u64)
}
