//! Where a key's bits lie.

use crate::Shape;

pub(crate) const BLOCK_BITS: usize = 512;
pub(crate) const BLOCK_BYTES: usize = BLOCK_BITS / 8;
pub(crate) const MAX_PROBES: u32 = 16;

/// One odd multiplier for each probe: the SplitMix64 sequence from zero, with the low bit set.
const SALTS: [u64; MAX_PROBES as usize] = {
    let mut salts = [0; MAX_PROBES as usize];
    let mut i = 0;
    while i < salts.len() {
        let mut z = 0x9e37_79b9_7f4a_7c15_u64.wrapping_mul(i as u64 + 1);
        z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        salts[i] = (z ^ (z >> 31)) | 1;
        i += 1;
    }
    salts
};

/// A key, hashed once for every filter that shares a seed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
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
    pub fn tag(self) -> u32 {
        self.high as u32
    }
}

/// Half of a key's probes.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Half {
    /// The block's number within the whole filter.
    pub(crate) block: usize,
    pattern: u64,
}

impl Half {
    /// The positions probed within the block.
    #[inline]
    pub(crate) fn bits(self, probes: u32) -> impl Iterator<Item = usize> {
        let salts = SALTS.iter().take(probes as usize);
        salts.map(move |salt| (self.pattern.wrapping_mul(*salt) >> 55) as usize)
    }
}

impl Shape {
    #[inline]
    pub(crate) fn halves(&self, key: KeyHash) -> [Half; 2] {
        let (split, rest) = scale(key.low, self.splits);
        let start = split * self.split_blocks as usize;
        // Each block's pattern comes from the word that did not choose the block.
        [
            Half { block: start + scale(rest, self.split_blocks).0, pattern: key.high },
            Half { block: start + scale(key.high, self.split_blocks).0, pattern: key.low },
        ]
    }
}

/// Maps a hash onto `0..n`, and returns what is left of the hash for another draw.
#[inline]
fn scale(hash: u64, n: u32) -> (usize, u64) {
    let product = u128::from(hash) * u128::from(n);
    ((product >> 64) as usize, product as u64)
}
