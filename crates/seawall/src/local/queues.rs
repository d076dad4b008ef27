//! The order of eviction within one share of the tier: S3-FIFO (Yang and others, 2023).
//!
//! A new entry is on trial in a small queue. If it is read there it is proven, and moves to the main queue,
//! where each read buys one more pass. A key that returns soon after failing its trial is proven at once.
//! So keys that are read only once, as by a scan, push out no proven entry.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashSet;

use super::index::{Head, Id};

/// Entries on trial are evicted first while they have this part of the share, or more.
const TRIAL_DIVISOR: u64 = 10;

/// An entry outlasts this many passes of eviction with no further read.
const MOST_USES: u8 = 3;

/// The bit of a node's marks that lies above its uses.
const PROVEN: u8 = 4;

#[derive(Clone, Copy)]
pub(super) struct Standing {
    pub(super) uses: u8,
    pub(super) is_proven: bool,
}

impl Head {
    /// It writes nothing for an entry that is read often. A use that is lost to a race does no harm.
    #[inline(always)]
    pub(super) fn note_use(&self) {
        let marks = self.marks.load(Relaxed);
        if marks & MOST_USES < MOST_USES {
            let _ = self.marks.compare_exchange(marks, marks + 1, Relaxed, Relaxed);
        }
    }

    pub(super) fn standing(&self) -> Standing {
        let marks = self.marks.load(Relaxed);
        Standing { uses: marks & MOST_USES, is_proven: marks & PROVEN != 0 }
    }

    pub(super) fn set_standing(&self, Standing { uses, is_proven }: Standing) {
        self.marks.store(uses | if is_proven { PROVEN } else { 0 }, Relaxed);
    }
}

/// An id stays in its queue after its entry is removed, and is dropped when it comes to the front.
#[derive(Default)]
pub(super) struct Queues {
    trial: VecDeque<Id>,
    proven: VecDeque<Id>,
    /// The hashes of keys that lately failed their trial, in order and as a set.
    ghosts: (VecDeque<u32>, HashSet<u32>),
    pub(super) entries: u64,
    pub(super) bytes: u64,
    bytes_on_trial: u64,
}

impl Queues {
    pub(super) fn add(&mut self, weight: u64, is_proven: bool) {
        self.entries += 1;
        self.bytes += weight;
        self.bytes_on_trial += if is_proven { 0 } else { weight };
    }

    pub(super) fn subtract(&mut self, weight: u64, is_proven: bool) {
        self.entries -= 1;
        self.bytes -= weight;
        self.bytes_on_trial -= if is_proven { 0 } else { weight };
    }

    pub(super) fn push(&mut self, id: Id, is_proven: bool) {
        if is_proven { &mut self.proven } else { &mut self.trial }.push_back(id);
    }

    /// The next to be considered for eviction.
    pub(super) fn pop(&mut self, capacity: u64) -> Option<Id> {
        let (first, second) = match self.bytes_on_trial >= capacity / TRIAL_DIVISOR {
            true => (&mut self.trial, &mut self.proven),
            false => (&mut self.proven, &mut self.trial),
        };
        first.pop_front().or_else(|| second.pop_front())
    }

    /// The front of the longer queue, if most ids are of entries that are gone.
    pub(super) fn pop_if_littered(&mut self) -> Option<Id> {
        let (trial, proven) = (self.trial.len(), self.proven.len());
        if (trial + proven) as u64 <= 2 * self.entries + 64 {
            return None;
        }
        if trial > proven { &mut self.trial } else { &mut self.proven }.pop_front()
    }

    pub(super) fn note_failed_trial(&mut self, hash: u32) {
        let (order, set) = &mut self.ghosts;
        order.push_back(hash);
        set.insert(hash);
        for _ in 0..2 {
            if order.len() as u64 > self.entries
                && let Some(oldest) = order.pop_front()
            {
                set.remove(&oldest);
            }
        }
    }

    pub(super) fn is_returning(&mut self, hash: u32) -> bool {
        self.ghosts.1.remove(&hash)
    }

    #[cfg(test)]
    pub(super) fn ids(&self) -> usize {
        self.trial.len() + self.proven.len()
    }
}
