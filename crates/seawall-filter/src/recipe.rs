//! What a filter is asked to be, and the sub-filters that follow from that.

use crate::shape::MAX_KEYS;
use crate::{Error, Kind, Shape, SubFilter};

/// A filter's settings, checked.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Recipe {
    kind: Kind,
    capacity: u64,
    fp_rate: f64,
    max_sub_filters: u32,
}

impl Recipe {
    /// `capacity` is that of the first sub-filter, and `fp_rate` that of all of them together.
    pub fn new(
        kind: Kind,
        capacity: u64,
        fp_rate: f64,
        max_sub_filters: u32,
    ) -> Result<Self, Error> {
        if !(1e-9..=0.5).contains(&fp_rate) {
            return Err(Error::Rate(fp_rate));
        }
        if !(1..=MAX_KEYS).contains(&capacity) {
            return Err(Error::Capacity(capacity));
        }
        if !(1..=16).contains(&max_sub_filters) {
            return Err(Error::SubFilters(max_sub_filters));
        }
        Ok(Self { kind, capacity, fp_rate, max_sub_filters })
    }

    /// The capacity to give an origin that has this many keys: room to double. Ten thousand keys
    /// take under 30 kB, so less saves nothing.
    pub fn room_for(keys: u64) -> u64 {
        keys.saturating_mul(2).clamp(10_000, MAX_KEYS.max(keys))
    }

    /// What its cells are.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// The keys that the first sub-filter holds.
    pub fn capacity(&self) -> u64 {
        self.capacity
    }

    /// The rate that all sub-filters, full, add up to.
    pub fn fp_rate(&self) -> f64 {
        self.fp_rate
    }

    /// The most sub-filters.
    pub fn max_sub_filters(&self) -> u32 {
        self.max_sub_filters
    }

    /// The empty sub-filter at `index`. Each holds twice the keys of the one before. Each takes
    /// half of the rate that is left, and the last takes all of it.
    pub fn sub_filter(&self, index: u32) -> SubFilter {
        let capacity = (self.capacity << index.min(16)).min(MAX_KEYS);
        let halvings = index.saturating_add(1).min(self.max_sub_filters - 1);
        let rate = self.fp_rate / f64::from(1 << halvings);
        SubFilter { shape: Shape::smallest(self.kind, capacity, rate), capacity, keys: 0 }
    }

    /// Whether a filter with these sub-filters has grown all that it can, and should be rebuilt.
    pub fn is_outgrown(&self, subs: impl ExactSizeIterator<Item = SubFilter>) -> bool {
        let at_cap = subs.len() > 1 && subs.len() >= self.max_sub_filters as usize;
        at_cap || subs.last().is_some_and(|newest| newest.keys > newest.capacity)
    }
}
