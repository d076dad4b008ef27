//! Where a sub-filter's blocks are kept: whole splits, or only the few that some keys touch.

use std::collections::{BTreeMap, BTreeSet};
use std::hint::black_box;
use std::ops::Range;

use memmap2::MmapMut;

use crate::layout::BLOCK_CELLS;
use crate::{Error, KeyHash, Kind, Shape, cells};

/// [`Dense`] or [`Sparse`].
pub trait Blocks: Held {}

impl Blocks for Dense {}
impl Blocks for Sparse {}

/// Not exported, which seals [`Blocks`]. Numbers count from the start of the sub-filter.
#[allow(unreachable_pub)]
pub trait Held: Sized {
    fn empty(shape: Shape) -> Result<Self, Error>;
    /// The block, and perhaps what follows it.
    fn block(&self, number: u64) -> &[u8];
    fn block_mut(&mut self, number: u64) -> &mut [u8];
    fn sample(&self) -> impl Iterator<Item = &[u8]>;
}

/// Whole splits in memory: all of a sub-filter's, or a group of them.
pub struct Dense {
    shape: Shape,
    splits: Range<u32>,
    bytes: MmapMut,
    /// Where block 0 would be.
    origin: usize,
}

impl Dense {
    /// Empty splits. Memory is taken from the system as it is first written.
    pub fn new(shape: Shape, splits: Range<u32>) -> Result<Self, Error> {
        let needed = splits.len() as u64 * shape.split_bytes() as u64;
        let length = usize::try_from(needed).unwrap_or(usize::MAX);
        let bytes = MmapMut::map_anon(length).map_err(|_| Error::Memory(needed))?;
        // Lookups fall anywhere, so with small pages most would miss the TLB. It is only advice.
        #[cfg(target_os = "linux")]
        let _ = bytes.advise(memmap2::Advice::HugePage);
        let origin = (splits.start as usize).wrapping_mul(shape.split_bytes()).wrapping_neg();
        Ok(Self { shape, splits, bytes, origin })
    }

    /// Adds those of the keys that lie in its splits.
    pub fn extend(&mut self, keys: &[KeyHash]) {
        let (shape, mut ours) = (self.shape, Vec::with_capacity(128));
        for batch in keys.chunks(64) {
            let held = batch.iter().filter(|key| self.splits.contains(&shape.place(**key).split));
            held.for_each(|key| ours.extend(shape.halves(*key)));
            // Touching all the blocks first lets their cache misses overlap.
            black_box(ours.iter().fold(0, |any, half| any | self.block(half.block)[0]));
            for half in ours.drain(..) {
                cells::raise(&shape, self.block_mut(half.block), half.pattern);
            }
        }
    }

    /// A split's bytes, as they are stored. Panics if the split is not held.
    pub fn split(&self, split: u32) -> &[u8] {
        assert!(self.splits.contains(&split));
        &self.block(self.shape.block_number(split, 0))[..self.shape.split_bytes()]
    }

    /// Replaces a split with stored bytes.
    pub fn set_split(&mut self, split: u32, bytes: &[u8]) -> Result<(), Error> {
        if !self.splits.contains(&split) || bytes.len() != self.shape.split_bytes() {
            return Err(Error::Malformed);
        }
        self.block_mut(self.shape.block_number(split, 0))[..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    pub(crate) fn is_whole(&self, shape: Shape) -> bool {
        self.shape == shape && self.splits == (0..shape.splits)
    }

    #[inline]
    fn offset(&self, number: u64) -> usize {
        self.origin.wrapping_add((number as usize).wrapping_mul(self.shape.kind.block_bytes()))
    }
}

impl Held for Dense {
    fn empty(shape: Shape) -> Result<Self, Error> {
        Self::new(shape, 0..shape.splits)
    }

    #[inline]
    fn block(&self, number: u64) -> &[u8] {
        &self.bytes[self.offset(number)..]
    }

    #[inline]
    fn block_mut(&mut self, number: u64) -> &mut [u8] {
        let offset = self.offset(number);
        &mut self.bytes[offset..]
    }

    fn sample(&self) -> impl Iterator<Item = &[u8]> {
        let [first, end] =
            [self.splits.start, self.splits.end].map(|split| self.shape.block_number(split, 0));
        let numbers = (first..end).step_by((end - first).div_ceil(256).max(1) as usize);
        numbers.map(|number| &self.block(number)[..self.shape.kind.block_bytes()])
    }
}

/// Blocks fetched from a filter that is kept elsewhere. Any other block reads as empty, so fetch
/// each key's [`place`](Shape::place) before asking about it.
pub struct Sparse {
    shape: Shape,
    blocks: BTreeMap<u64, Vec<u8>>,
    changed: BTreeSet<u64>,
}

impl Sparse {
    /// Holds no block yet.
    pub fn new(shape: Shape) -> Self {
        Self { shape, blocks: BTreeMap::new(), changed: BTreeSet::new() }
    }

    /// Takes a block as it is stored.
    pub fn set_block(&mut self, split: u32, block: u32, bytes: Vec<u8>) -> Result<(), Error> {
        if bytes.len() != self.shape.kind.block_bytes() {
            return Err(Error::Malformed);
        }
        self.blocks.insert(self.shape.block_number(split, block), bytes);
        Ok(())
    }

    /// The split, number and bytes of each block that has been written to, in order.
    pub fn changed(&self) -> impl Iterator<Item = (u32, u32, &[u8])> {
        let each = u64::from(self.shape.split_blocks);
        self.changed.iter().map(move |n| ((n / each) as u32, (n % each) as u32, self.block(*n)))
    }
}

impl Held for Sparse {
    fn empty(shape: Shape) -> Result<Self, Error> {
        Ok(Self::new(shape))
    }

    fn block(&self, number: u64) -> &[u8] {
        static EMPTY: [u8; Kind::Counting.block_bytes()] = [0; _];
        self.blocks.get(&number).map_or(&EMPTY, |block| block)
    }

    fn block_mut(&mut self, number: u64) -> &mut [u8] {
        self.changed.insert(number);
        self.blocks.entry(number).or_insert_with(|| vec![0; self.shape.kind.block_bytes()])
    }

    fn sample(&self) -> impl Iterator<Item = &[u8]> {
        self.blocks.values().map(Vec::as_slice)
    }
}

/// The share of cells in use in a sample of the blocks.
pub(crate) fn fill(kind: Kind, blocks: &impl Held) -> f64 {
    let count = |(used, all), block| (used + cells::in_use(kind, block), all + BLOCK_CELLS);
    let (used, all) = blocks.sample().fold((0, 0), count);
    f64::from(used) / all.max(1) as f64
}
