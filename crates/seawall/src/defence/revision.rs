//! A count of a cache's changes: against serving a page of a list that one of them has outdated.
//!
//! A change does not say which pages it touches, so a page is kept locally with the count from
//! before it was read, and is good while that stands. A change costs one addition, whatever lists
//! there are.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use tokio::sync::Notify;

#[derive(Default)]
pub(crate) struct Revision {
    own: AtomicU64,
    heard: AtomicU64,
    writes: AtomicU64,
    written: Notify,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Stamp {
    /// Changes that must show at once.
    pub(crate) own: u64,
    /// Changes that have `max_lag` to show in.
    pub(crate) heard: u64,
}

impl Revision {
    pub(crate) fn stamp(&self) -> Stamp {
        Stamp { own: self.own.load(SeqCst), heard: self.heard.load(SeqCst) }
    }

    pub(crate) fn heard(&self) {
        self.heard.fetch_add(1, SeqCst);
    }

    /// Call it once the change is in the feed or the backlog, and before it is acknowledged.
    pub(crate) fn changed(&self) {
        self.own.fetch_add(1, SeqCst);
    }

    /// As [`changed`](Self::changed), for a write, whose row is at hand to be placed.
    pub(crate) fn wrote(&self) {
        self.changed();
        self.writes.fetch_add(1, SeqCst);
        self.written.notify_waiters();
    }

    /// Waits until the count of writes is past `seen`, and gives it.
    pub(crate) async fn writes_after(&self, seen: u64) -> u64 {
        loop {
            let written = self.written.notified();
            match self.writes.load(SeqCst) {
                writes if writes > seen => return writes,
                _ => written.await,
            }
        }
    }
}
