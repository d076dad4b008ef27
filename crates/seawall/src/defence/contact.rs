//! How lately this node has heard the feed: against serving what another node has replaced.
//!
//! The local tier is trusted for `max_lag` from the sending of the last feed read that succeeded.
//! A reader that must be current waits for one sent after it arrived, which all waiting readers
//! share. A hit pays one load of a number that changes a few times a second.

use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::SeqCst};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::clock::Moment;
use crate::signal::Signal;
use crate::store::Epoch;

pub(crate) struct Contact {
    trusted_until: AtomicI64,
    /// The latest feed read succeeded.
    answering: AtomicBool,
    epoch: AtomicU64,
    started: AtomicU64,
    /// The number of the latest read to end, and whether it succeeded.
    ended: Signal<(u64, bool)>,
    waiting: AtomicU64,
    wanted: Notify,
    /// Why the latest read failed.
    pub(crate) failure: Mutex<Option<String>>,
}

/// One read of the feed, to its end.
pub(crate) struct Round {
    number: u64,
    /// How many readers asked for it.
    pub(crate) readers: u64,
}

impl Contact {
    /// A node that is alone hears of every write as it happens.
    pub(crate) fn new(alone: bool) -> Self {
        Self {
            trusted_until: AtomicI64::new(if alone { Moment::NEVER } else { Moment::LONG_AGO }.0),
            answering: AtomicBool::new(alone),
            epoch: AtomicU64::new(0),
            started: AtomicU64::new(0),
            ended: Signal::default(),
            waiting: AtomicU64::new(0),
            wanted: Notify::new(),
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
        let wanted = self.started.load(SeqCst) + 1;
        if self.waiting.fetch_add(1, SeqCst) == 0 {
            self.wanted.notify_one();
        }
        self.ended.until(|&(number, heard)| (number >= wanted).then_some(heard)).await
    }

    pub(crate) async fn wanted(&self) {
        loop {
            if self.waiting.load(SeqCst) > 0 {
                return;
            }
            self.wanted.notified().await;
        }
    }

    pub(crate) fn start_round(&self) -> Round {
        // In this order, a reader that this round is too early for is still counted as waiting.
        let readers = self.waiting.swap(0, SeqCst);
        Round { number: self.started.fetch_add(1, SeqCst) + 1, readers }
    }

    /// `trusted_until` is `None` if the read failed.
    pub(crate) fn end_round(&self, round: Round, trusted_until: Option<Moment>) {
        if let Some(moment) = trusted_until {
            self.trusted_until.store(moment.0, SeqCst);
        }
        self.answering.store(trusted_until.is_some(), SeqCst);
        self.ended.set((round.number, trusted_until.is_some()));
    }

    /// Nobody will read the feed again: no reader is left waiting for it.
    pub(crate) fn close(&self) {
        self.end_round(Round { number: u64::MAX, readers: 0 }, None);
    }
}
