//! How lately this node has read the feed, and so how far it may trust what it holds.
//!
//! The local tier is trusted for `max_lag` from the sending of the last feed read that succeeded.
//! A reader that must be current waits for one sent after it arrived, which all waiting readers
//! share. A hit pays one load of a number that changes a few times a second.

use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::SeqCst};

use parking_lot::Mutex;

use super::Epoch;
use crate::Error;
use crate::clock::Moment;
use crate::raced::Raced;
use crate::rounds::{Round, Rounds};
use crate::safeguard::Safeguard;

pub(crate) struct FeedHealth {
    trusted_until: Raced<AtomicI64>,
    /// The latest feed read succeeded.
    answering: AtomicBool,
    epoch: AtomicU64,
    /// Each is one read of the feed, to its end.
    rounds: Rounds,
    /// Why the latest read failed.
    failure: Mutex<Option<String>>,
}

impl FeedHealth {
    /// A node that is alone hears of every write as it happens.
    pub(crate) fn new(alone: bool) -> Self {
        let trusted_until = if alone { Moment::NEVER } else { Moment::LONG_AGO };
        Self {
            trusted_until: Raced(AtomicI64::new(trusted_until.0)),
            answering: AtomicBool::new(alone),
            epoch: AtomicU64::new(0),
            rounds: Rounds::default(),
            failure: Mutex::default(),
        }
    }

    #[inline]
    pub(crate) fn trusted_until(&self) -> Moment {
        Moment(self.trusted_until.load(SeqCst))
    }

    /// The epoch to use the store in, or `None` while the node is out of touch.
    pub(crate) fn epoch(&self, now: Moment) -> Option<Epoch> {
        let in_touch = self.answering.load(SeqCst) && now < self.trusted_until();
        in_touch.then(|| self.last_epoch())
    }

    pub(crate) fn last_epoch(&self) -> Epoch {
        Epoch(self.epoch.load(SeqCst))
    }

    pub(crate) fn enter(&self, epoch: Epoch) {
        self.epoch.store(epoch.0, SeqCst);
    }

    /// Waits until everything acknowledged before this call has been applied here. False if the
    /// store could not be asked.
    pub(crate) async fn catch_up(&self) -> bool {
        self.rounds.next().await
    }

    pub(crate) async fn wanted(&self) {
        self.rounds.wanted().await;
    }

    pub(crate) fn start_round(&self) -> Round {
        self.rounds.start()
    }

    /// `trusted_until` is `None` if the read failed.
    pub(crate) fn end_round(&self, round: Round, trusted_until: Option<Moment>) {
        let succeeded = trusted_until.is_some();
        let record = || {
            if let Some(moment) = trusted_until {
                self.trusted_until.store(moment.0, SeqCst);
            }
            self.answering.store(succeeded, SeqCst);
        };
        let release = || self.rounds.end(round, succeeded);
        Safeguard::TrustPrecedesRelease.in_order(record, release);
    }

    pub(crate) fn failure(&self) -> Option<String> {
        self.failure.lock().clone()
    }

    pub(crate) fn set_failure(&self, error: Option<&Error>) {
        *self.failure.lock() = error.map(Error::to_string);
    }

    /// Nobody will read the feed again: no reader is left waiting for it.
    pub(crate) fn close(&self) {
        self.end_round(Round::LAST, None);
    }
}
