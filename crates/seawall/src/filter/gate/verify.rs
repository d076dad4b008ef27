//! Picks the rejections that are still put to the origin, and tracks the rows that they find.

use std::collections::HashSet;
use std::sync::atomic::{AtomicI64, AtomicU32, Ordering::Relaxed};

use parking_lot::Mutex;
use seawall_filter::KeyHash;

use crate::clock::Moment;
use crate::key::Name;
use crate::rate::Rate;

const REMEMBERED: usize = 1 << 14;

/// One suspect is enough to open the gate, so those past this number need no tracking.
const MAX_SUSPECTS: usize = 1024;

pub(super) struct Verifier {
    /// With the whole burst, and with half.
    rates: Option<(Rate, Rate)>,
    full_at: AtomicI64,
    /// Tags of lately rejected keys, each overwriting whatever had its slot.
    seen: Box<[AtomicU32]>,
    seed: u64,
    suspects: Mutex<HashSet<Name>>,
}

impl Verifier {
    pub(super) fn new(per_second: f64) -> Self {
        Self {
            rates: Rate::per_second(per_second).map(|rate| (rate, rate.with_half_the_burst())),
            full_at: AtomicI64::new(0),
            seen: (0..REMEMBERED).map(|_| AtomicU32::new(0)).collect(),
            seed: fastrand::u64(..),
            suspects: Mutex::default(),
        }
    }

    pub(super) fn picks(&self, name: &str, now: Moment) -> bool {
        let Some((rate, seen, tag)) = self.rate_for(name) else { return false };
        seen.store(tag, Relaxed);
        let take = |full_at| rate.take(Moment(full_at), now).ok().map(|next| next.0);
        self.full_at.fetch_update(Relaxed, Relaxed, take).is_ok()
    }

    /// Remembers the key, if [`picks`](Self::picks) would not pick it and `also` agrees.
    pub(super) fn passes_over(&self, name: &str, now: Moment, also: impl FnOnce() -> bool) -> bool {
        let Some((rate, seen, tag)) = self.rate_for(name) else { return also() };
        let passes = rate.take(Moment(self.full_at.load(Relaxed)), now).is_err() && also();
        if passes {
            seen.store(tag, Relaxed);
        }
        passes
    }

    /// A key that someone keeps asking for is likelier to exist than one in a flood of guesses,
    /// so half of the bucket is kept for keys that were rejected before. Gives the key's slot and tag too.
    fn rate_for(&self, name: &str) -> Option<(Rate, &AtomicU32, u32)> {
        let (whole, half) = self.rates?;
        let tag = KeyHash::new(name.as_bytes(), self.seed).tag();
        let seen = &self.seen[tag as usize % REMEMBERED];
        Some((if seen.load(Relaxed) == tag { whole } else { half }, seen, tag))
    }

    /// `still` is asked under the lock, so that an add cannot pass between it and the record.
    pub(super) fn suspect(&self, name: &Name, still: impl FnOnce() -> bool) -> bool {
        let mut suspects = self.suspects.lock();
        suspects.len() < MAX_SUSPECTS && still() && suspects.insert(name.clone())
    }

    pub(super) fn remove_suspect(&self, name: &str) -> bool {
        self.suspects.lock().remove(name)
    }
}
