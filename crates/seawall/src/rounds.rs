//! Work that is done once for all who are waiting for it, such as a read of the feed.
//!
//! A waiter gets the outcome of a round that started after it arrived. One task runs the rounds, one
//! at a time.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use tokio::sync::Notify;

use crate::raced::Raced;
use crate::safeguard::Safeguard;
use crate::signal::Signal;

#[derive(Default)]
pub(crate) struct Rounds {
    started: Raced<AtomicU64>,
    ended: Signal<EndedRound>,
    waiting: Raced<AtomicU64>,
    wanted: Notify,
}

pub(crate) struct Round {
    number: u64,
    /// How many readers asked for it.
    pub(crate) readers: u64,
}

/// The latest round to have ended.
#[derive(Default)]
struct EndedRound {
    number: u64,
    succeeded: bool,
}

impl Round {
    /// Ending it releases every waiter, now and to come.
    pub(crate) const LAST: Self = Self { number: u64::MAX, readers: 0 };
}

impl Rounds {
    /// Waits for a round that starts after this call, and says whether it succeeded.
    pub(crate) async fn next(&self) -> bool {
        // In this order, the round that counts this reader is never too early for it.
        let (wanted, ahead) = Safeguard::ReaderPicksRoundFirst
            .in_order(|| self.started.load(SeqCst) + 1, || self.waiting.fetch_add(1, SeqCst));
        if ahead == 0 {
            self.wanted.notify_one();
        }
        self.ended.until(|ended| (ended.number >= wanted).then_some(ended.succeeded)).await
    }

    /// Returns once someone is waiting for a round.
    pub(crate) async fn wanted(&self) {
        while self.waiting.load(SeqCst) == 0 {
            self.wanted.notified().await;
        }
    }

    pub(crate) fn start(&self) -> Round {
        // In this order, a reader that this round is too early for is still counted as waiting.
        let (readers, number) = Safeguard::RoundCountsReadersFirst
            .in_order(|| self.waiting.swap(0, SeqCst), || self.started.fetch_add(1, SeqCst) + 1);
        Round { number, readers }
    }

    pub(crate) fn end(&self, round: Round, succeeded: bool) {
        self.ended.set(EndedRound { number: round.number, succeeded });
    }
}
