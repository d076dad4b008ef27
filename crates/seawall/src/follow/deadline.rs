//! The time until which a follower's progress lets a cache's gate reject keys.
//!
//! The deadline passes by itself, so a follower that hangs, or a node that cannot hear it, opens
//! the gate with no message. It costs a key that the filter lacks one look at the clock.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use tokio::time::{Duration, Instant};

use crate::safeguard::Safeguard;

#[derive(Debug)]
pub(crate) struct FollowerDeadline {
    pub(crate) max_lag: Duration,
    pub(super) cache: String,
    /// What the node that follows must be applying to it.
    pub(super) parts: Arc<[String]>,
    made: Instant,
    /// In microseconds from `made`.
    until: AtomicU64,
}

impl FollowerDeadline {
    pub(super) fn new(cache: &str, parts: Arc<[String]>, max_lag: Duration) -> Self {
        Self { max_lag, cache: cache.into(), parts, made: Instant::now(), until: AtomicU64::new(0) }
    }

    /// Every change that committed before `current_at` has been applied. `None` takes that back.
    pub(crate) fn set(&self, current_at: Option<Instant>) {
        let until = current_at.map(|at| (at + self.max_lag).saturating_duration_since(self.made));
        self.until.store(until.unwrap_or_default().as_micros() as u64, SeqCst);
    }

    pub(crate) fn holds(&self) -> bool {
        (self.made.elapsed().as_micros() as u64) < self.until.load(SeqCst)
            || !Safeguard::GateNeedsFollower.holds()
    }
}
