//! A filter that grows: sub-filters, of which any may claim a key.

use crate::blocks::fill;
use crate::layout::Half;
use crate::{Blocks, Dense, Error, KeyHash, Kind, Recipe, Shape, Sparse, cells, vector};

/// A sub-filter without its cells.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SubFilter {
    /// Its size.
    pub shape: Shape,
    /// The keys that it holds within its share of the rate.
    pub capacity: u64,
    /// The keys in it.
    pub keys: u64,
}

/// A filter in memory or, with [`Sparse`], the part of one that some keys touch.
pub struct Filter<B = Dense> {
    recipe: Recipe,
    /// Oldest first, and never none.
    parts: Vec<Part<B>>,
    /// The next sub-filter did not fit in memory, so it is not tried again.
    stunted: bool,
}

/// Tests a block of bits, given a pattern and the number of probes.
pub(crate) trait BitsPass: Fn(&[u8; 64], u32, u32) -> bool {}

impl<F: Fn(&[u8; 64], u32, u32) -> bool> BitsPass for F {}

struct Part<B> {
    sub: SubFilter,
    blocks: B,
}

impl Filter<Dense> {
    /// A filter of sub-filters that were built or stored. Each must come with all of its splits.
    pub fn from_dense(recipe: Recipe, parts: Vec<(SubFilter, Dense)>) -> Result<Self, Error> {
        if !parts.iter().all(|(sub, blocks)| blocks.is_whole(sub.shape)) {
            return Err(Error::Malformed);
        }
        Self::from_parts(recipe, parts)
    }
}

impl Filter<Sparse> {
    /// A view of stored sub-filters, through the blocks that were fetched.
    pub fn from_sparse(recipe: Recipe, parts: Vec<(SubFilter, Sparse)>) -> Result<Self, Error> {
        Self::from_parts(recipe, parts)
    }
}

impl<B: Blocks> Filter<B> {
    /// An empty filter.
    pub fn new(recipe: Recipe) -> Result<Self, Error> {
        let first = recipe.sub_filter(0);
        Self::from_parts(recipe, vec![(first, B::empty(first.shape)?)])
    }

    fn from_parts(recipe: Recipe, parts: Vec<(SubFilter, B)>) -> Result<Self, Error> {
        if parts.is_empty() || parts.iter().any(|(sub, _)| sub.shape.kind != recipe.kind()) {
            return Err(Error::Malformed);
        }
        let parts = parts.into_iter().map(|(sub, blocks)| Part { sub, blocks }).collect();
        Ok(Self { recipe, parts, stunted: false })
    }

    /// Its settings.
    pub fn recipe(&self) -> Recipe {
        self.recipe
    }

    /// Its sub-filters and their cells, oldest first.
    pub fn sub_filters(&self) -> impl ExactSizeIterator<Item = (SubFilter, &B)> {
        self.parts.iter().map(|part| (part.sub, &part.blocks))
    }

    /// False if the key is not in the filter. True if it is, or by chance.
    #[inline]
    pub fn contains(&self, key: KeyHash) -> bool {
        vector::contains(self, key)
    }

    /// As [`contains`](Self::contains), without vector instructions while there is one sub-filter:
    /// to test and measure them by.
    #[inline]
    pub fn contains_portable(&self, key: KeyHash) -> bool {
        self.contains_by(key, cells::bits_pass)
    }

    /// Always inlined, so that it is compiled for its caller's instructions.
    #[inline(always)]
    pub(crate) fn contains_by(&self, key: KeyHash, bits_pass: impl BitsPass) -> bool {
        // In a loop, the compiler works out every probe of both blocks ahead of the first load.
        if let [only] = &self.parts[..] {
            return only.claims_by(key, bits_pass);
        }
        self.any_claims(key)
    }

    #[inline(never)]
    fn any_claims(&self, key: KeyHash) -> bool {
        for part in &self.parts {
            if part.claims_by(key, vector::passes) {
                return true;
            }
        }
        false
    }

    /// Adds a key, and says whether the filter lacked it. A counting filter counts each call.
    pub fn insert(&mut self, key: KeyHash) -> bool {
        self.add(key, cells::raise)
    }

    /// As [`insert`](Self::insert), but no [`remove`](Self::remove) will ever undo it.
    pub fn pin(&mut self, key: KeyHash) -> bool {
        self.add(key, cells::stick)
    }

    /// Undoes one [`insert`](Self::insert) in a counting filter, and says whether it did. It does
    /// not if several sub-filters claim the key, since only one of them may have counted it.
    ///
    /// Undoing an insert that was never made can take **other** keys out of the filter.
    pub fn remove(&mut self, key: KeyHash) -> bool {
        let mut claiming = self.parts.iter_mut().filter(|part| part.claims(key));
        let (Some(part), None, Kind::Counting) =
            (claiming.next(), claiming.next(), self.recipe.kind())
        else {
            return false;
        };
        part.change(key, cells::lower);
        part.sub.keys = part.sub.keys.saturating_sub(u64::from(!part.claims(key)));
        true
    }

    /// The share of cells in use, from a sample of the blocks.
    pub fn fill(&self) -> f64 {
        let weighed = self.parts.iter().map(|part| {
            let bytes = part.sub.shape.bytes() as f64;
            (fill(self.recipe.kind(), &part.blocks) * bytes, bytes)
        });
        let (used, all) = weighed.fold((0.0, 0.0), |sum, part| (sum.0 + part.0, sum.1 + part.1));
        used / all
    }

    fn add(&mut self, key: KeyHash, raise: impl Fn(&Shape, &mut [u8], u32)) -> bool {
        // Counting a key where it already passes keeps it claimed by one sub-filter only.
        if let Some(part) = self.parts.iter_mut().find(|part| part.claims(key)) {
            if self.recipe.kind() == Kind::Counting {
                part.change(key, raise);
            }
            return false;
        }
        let roomy = self.parts.iter().position(|part| part.sub.keys < part.sub.capacity);
        let index = roomy.unwrap_or_else(|| self.grow());
        self.parts[index].change(key, raise);
        self.parts[index].sub.keys += 1;
        true
    }

    /// Gives the newest sub-filter. If none can be added, that one is overfilled.
    fn grow(&mut self) -> usize {
        let count = self.parts.len() as u32;
        if count < self.recipe.max_sub_filters() && !self.stunted {
            let sub = self.recipe.sub_filter(count);
            match B::empty(sub.shape) {
                Ok(blocks) => self.parts.push(Part { sub, blocks }),
                Err(_) => self.stunted = true,
            }
        }
        self.parts.len() - 1
    }
}

impl<B: Blocks> Part<B> {
    #[inline]
    fn claims(&self, key: KeyHash) -> bool {
        self.claims_by(key, vector::passes)
    }

    #[inline(always)]
    fn claims_by(&self, key: KeyHash, bits_pass: impl BitsPass) -> bool {
        let Shape { kind, probes, .. } = self.sub.shape;
        if kind == Kind::Counting {
            return self.counts(key);
        }
        let [first, second] = self.sub.shape.halves(key);
        let bits = |half: Half| self.blocks.block(half.block).first_chunk().expect("a whole block");
        bits_pass(bits(first), first.pattern, probes)
            && bits_pass(bits(second), second.pattern, probes)
    }

    #[inline(never)]
    fn counts(&self, key: KeyHash) -> bool {
        self.sub.shape.halves(key).into_iter().all(|half| {
            cells::counters_pass(self.blocks.block(half.block), half.pattern, self.sub.shape.probes)
        })
    }

    fn change(&mut self, key: KeyHash, change: impl Fn(&Shape, &mut [u8], u32)) {
        for half in self.sub.shape.halves(key) {
            change(&self.sub.shape, self.blocks.block_mut(half.block), half.pattern);
        }
    }
}
