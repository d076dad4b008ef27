//! A fleet's feed as the rest of the cache sees it: one that a change of server does not break,
//! because this node answers the roll call on the way.

mod attend;
mod feed;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use parking_lot::Mutex;
use tokio::sync::{Notify, RwLock};
use tokio::time::{Duration, Instant};

use super::RepairOptions;
use super::journal::Journal;
use super::store::{RollStore, Ticket};
use crate::Error;
use crate::feed::{Epoch, FeedCursor, FeedPosition};
use crate::key::Name;
use crate::losses::{Loss, Losses};
use crate::store::epoch_ended;

/// The pause before asking again about a roll call or an introduction.
const POLL: Duration = Duration::from_millis(5);

pub(crate) struct Witness {
    store: Arc<dyn RollStore>,
    options: RepairOptions,
    losses: Arc<Losses>,
    state: Mutex<State>,
    /// Each change holds this for reading while it is in flight, and an answer for writing.
    changing: RwLock<()>,
    /// The number and outcome of the latest report, locked while one is under way.
    attended: tokio::sync::Mutex<(u64, Result<FeedCursor, Error>)>,
    reports: AtomicU64,
    wanted: Notify,
    /// Some shard's server may have changed.
    pub(super) upset: Notify,
}

#[derive(Default)]
struct State {
    ticket: Ticket,
    journal: Journal,
    /// Counts the times that this node had to start afresh. A cursor from before that meets a gap.
    starts: u64,
    server: String,
    run: Arc<str>,
    /// The run that the last roll call replaced, and how much of its feed survived.
    survived: Option<(Arc<str>, FeedPosition)>,
    cause: Loss,
    padded: u64,
    fence: u64,
    fences: u64,
    cleared: Epoch,
    /// The server that acknowledged the last change, and when that was sent.
    changed: Option<(Arc<str>, Instant)>,
    called_at: Option<Instant>,
    /// The ticket at the last report, and when a report first had it.
    reported: Option<(Ticket, Instant)>,
    /// The roll keeps this node's place with no report before then.
    rests_until: Option<Instant>,
}

impl State {
    /// Gives how long the node may rest after this report, which is no time unless the feed is quiet.
    fn begin_report(&mut self, quiet: Duration) -> Duration {
        let same =
            self.reported.filter(|(ticket, _)| *ticket == self.ticket && self.called_at.is_none());
        let (_, since) = *self.reported.insert(same.unwrap_or((self.ticket, Instant::now())));
        self.rests_until = None;
        if since.elapsed() >= quiet { quiet } else { Duration::ZERO }
    }

    fn is_resting(&self) -> bool {
        self.reported.is_some_and(|(ticket, _)| ticket == self.ticket)
            && self.rests_until.is_some_and(|until| Instant::now() < until)
    }

    fn note_fence(&mut self, fence: u64) -> bool {
        let is_new = fence > self.fence;
        (self.fence, self.fences) = (self.fence.max(fence), self.fences + u64::from(is_new));
        is_new
    }

    fn cursor(&self, number: u64) -> FeedCursor {
        let position = FeedPosition { epoch: self.ticket.epoch, number };
        FeedCursor { position, spell: self.starts }
    }
}

impl Witness {
    pub(super) fn new(
        store: Arc<dyn RollStore>,
        options: RepairOptions,
        losses: Arc<Losses>,
    ) -> Self {
        let ticket = Ticket { member: fastrand::u64(..), ..Ticket::default() };
        Self {
            store,
            options,
            losses,
            state: Mutex::new(State { ticket, ..State::default() }),
            changing: RwLock::default(),
            attended: (0, Err(epoch_ended())).into(),
            reports: AtomicU64::new(0),
            wanted: Notify::new(),
            upset: Notify::new(),
        }
    }

    pub(super) fn member(&self) -> u64 {
        self.state.lock().ticket.member
    }

    /// The furthest that the feed is known to have reached.
    pub(super) fn seen(&self) -> FeedCursor {
        let state = self.state.lock();
        state.cursor(state.ticket.seen)
    }

    /// Whether nodes of an earlier release may share this epoch.
    pub(super) fn is_in_old_epoch(&self) -> bool {
        self.state.lock().cause == Loss::OldNode
    }

    /// A key's own step comes before its event. So the feed's own shard has the steps of all the events
    /// that survived there, which may be more than its mark says.
    pub(super) fn mark_of(&self, former: &str, run: &str, mark: FeedPosition) -> FeedPosition {
        let state = self.state.lock();
        let held_the_feed = |(held, at): &&(Arc<str>, FeedPosition)| {
            **held == *former && *state.run == *run && at.epoch == mark.epoch
        };
        state.survived.as_ref().filter(held_the_feed).map_or(mark, |(_, at)| *at)
    }

    /// The keys that this node has named after `position`, which may be of an earlier epoch.
    pub(super) fn keys_after(&self, position: FeedPosition) -> Vec<Name> {
        let state = self.state.lock();
        state.journal.keys_after(if position.epoch == state.ticket.epoch {
            position.number
        } else {
            0
        })
    }

    /// Makes the node's next read of the feed a gap, which empties its local tier.
    pub(super) fn start_afresh(&self) {
        self.state.lock().starts += 1;
    }
}
