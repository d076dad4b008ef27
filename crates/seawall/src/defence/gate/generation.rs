//! One build of the filter, with its seed and its counts.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use seawall_filter::{Bloom, KeyHash, Shape};

use crate::{Error, FilterState, FilterStats};

pub(crate) struct Generation {
    bloom: Bloom,
    seed: u64,
    capacity: u64,
    keys: AtomicU64,
    absent: AtomicU64,
    absent_but_passed: AtomicU64,
}

impl Generation {
    pub(crate) fn new(capacity: u64, fp_rate: f64) -> Result<Self, Error> {
        Ok(Self {
            bloom: Shape::for_keys(capacity, fp_rate)
                .and_then(Bloom::new)
                .map_err(Error::config)?,
            seed: fastrand::u64(..),
            capacity,
            keys: AtomicU64::new(0),
            absent: AtomicU64::new(0),
            absent_but_passed: AtomicU64::new(0),
        })
    }

    pub(crate) fn insert(&self, name: &str) {
        if self.bloom.insert(KeyHash::new(name.as_bytes(), self.seed)) {
            self.keys.fetch_add(1, Relaxed);
        }
    }

    pub(super) fn contains(&self, name: &str) -> bool {
        self.bloom.contains(KeyHash::new(name.as_bytes(), self.seed))
    }

    pub(crate) fn keys(&self) -> u64 {
        self.keys.load(Relaxed)
    }

    pub(super) fn is_overfull(&self) -> bool {
        self.keys() > self.capacity
    }

    pub(super) fn observe_absent(&self, name: &str) {
        self.absent.fetch_add(1, Relaxed);
        if self.contains(name) {
            self.absent_but_passed.fetch_add(1, Relaxed);
        }
    }

    pub(super) fn stats(&self) -> FilterStats {
        let shape = self.bloom.shape();
        let (passed, absent) = (self.absent_but_passed.load(Relaxed), self.absent.load(Relaxed));
        FilterStats {
            state: FilterState::Ready,
            keys: self.keys(),
            bytes: shape.bytes(),
            splits: shape.splits().into(),
            sub_filters: 1,
            fill: self.bloom.fill(),
            expected_fp_rate: shape.fp_rate(self.keys()),
            observed_fp_rate: (absent > 0).then(|| passed as f64 / absent as f64),
            ..FilterStats::default()
        }
    }
}
