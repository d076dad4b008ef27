//! The feed: a cache's ordered log of changes, which every node reads.
//!
//! **Prevents** a node from serving what another node has replaced.
//!
//! **Invariant:** a node trusts what it holds only until `max_lag` after it last read the feed to
//! its end. If it may have missed an event, it drops everything.
//!
//! **Cost:** each node reads the feed four times in every `max_lag`, and whenever there is news. Its
//! quiet feeds share those reads. A hit reads one number.
//!
//! ```text
//! position    where something lies in the feed
//! event       what the feed carries
//! health      how lately this node has read it, and catching up on demand
//! tail        the task that reads it
//! listeners   what an event or a gap does to this node, in order
//! ```

mod event;
pub(crate) mod health;
pub(crate) mod listeners;
mod position;
#[cfg(test)]
mod schedules;
pub(crate) mod tail;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use parking_lot::Mutex;

pub(crate) use self::event::{Change, Event, Notice};
use self::health::FeedHealth;
pub(crate) use self::position::{Epoch, FeedCursor, FeedPosition};
use crate::clock::{Clock, Moment};
use crate::follow::barrier::Barrier;
use crate::replace::Heir;
use crate::safeguard::Safeguard;
use crate::settings::Settings;
use crate::store::FeedStore;
use crate::{Consistency, Error, ErrorKind};

/// One node's end of a cache's feed.
pub(crate) struct Feed {
    /// Tells this node's events from those of the others.
    pub(crate) node: u64,
    /// No other node shares the store, so the feed is never read.
    pub(crate) alone: bool,
    pub(crate) max_lag: Duration,
    /// The clock that the times in `health` are on.
    pub(crate) clock: Clock,
    pub(crate) health: FeedHealth,
    pub(crate) store: Arc<dyn FeedStore>,
    /// One for each origin whose commits can be waited for.
    barriers: Vec<Barrier>,
    /// Whether a reader who catches up passes them.
    pub(crate) has_barriers: bool,
    /// The cache that has replaced this one, on a node that is alone.
    pub(crate) heir: Mutex<Option<Arc<dyn Heir>>>,
}

impl Feed {
    pub(crate) fn new(
        cache: &str,
        store: Arc<dyn FeedStore>,
        alone: bool,
        clock: Clock,
        settings: &Settings,
    ) -> Self {
        let (max_lag, followers) = (settings.max_lag, settings.followers().into_iter());
        let barriers = Vec::from_iter(followers.filter_map(|it| it.barrier(cache, max_lag)));
        Self {
            node: fastrand::u64(..),
            alone,
            max_lag,
            clock,
            health: FeedHealth::new(alone),
            store,
            has_barriers: !barriers.is_empty() && settings.consistency != Consistency::Local,
            barriers,
            heir: Mutex::default(),
        }
    }

    /// Whether this node hears of every change as it happens, so that no reader need catch up.
    pub(crate) fn knows_all(&self) -> bool {
        self.alone && !self.has_barriers
    }

    /// Waits until this node has applied every write that was acknowledged before the call and, with
    /// barriers, every commit. False if it cannot be sure.
    pub(crate) async fn catch_up(&self) -> bool {
        let heard = async || self.alone || self.health.catch_up().await;
        if !self.has_barriers {
            return heard().await;
        }
        let passed = join_all(self.barriers.iter().map(Barrier::pass)).await;
        (!Safeguard::FeedFollowsBarrier.holds() || heard().await) && !passed.contains(&false)
    }

    /// False while no reader can pass the barriers that it needs.
    pub(crate) fn barriers_work(&self) -> bool {
        !self.has_barriers || self.barriers.iter().all(Barrier::works)
    }

    /// As [`catch_up`](Self::catch_up) with barriers, whatever the cache's consistency.
    pub(crate) async fn sync(&self, longest: Duration) -> Result<(), Error> {
        try_join_all(self.barriers.iter().map(|barrier| barrier.pass_within(longest))).await?;
        match self.alone || self.health.catch_up().await {
            true => Ok(()),
            false => Err(self.out_of_touch()),
        }
    }

    /// The epoch to use the store in, or `None` while the node is out of touch.
    pub(crate) fn epoch(&self) -> Option<Epoch> {
        self.health.epoch(self.clock.now())
    }

    /// As [`epoch`](Self::epoch), but a node that is out of touch first tries the store again.
    pub(crate) async fn reach(&self) -> Result<Epoch, Error> {
        match self.epoch() {
            Some(epoch) => Ok(epoch),
            None if self.health.catch_up().await => Ok(self.health.last_epoch()),
            None => Err(self.out_of_touch()),
        }
    }

    pub(crate) fn out_of_touch(&self) -> Error {
        Error::new(ErrorKind::Store, "the store cannot be reached").retry_in(self.max_lag)
    }

    /// Whether the node has read the feed within the last `max_lag`.
    pub(crate) fn is_trusted(&self, now: Moment) -> bool {
        now < self.health.trusted_until()
    }

    /// Every change that was acknowledged before this time has been applied on this node.
    pub(crate) fn read_up_to(&self) -> Moment {
        Moment(self.health.trusted_until().0.saturating_sub(self.max_lag.as_nanos() as i64))
    }

    pub(crate) async fn append(&self, changes: &[Change]) -> Result<(), Error> {
        self.store.append(self.node, changes, None).await?;
        self.tell_heir(changes).await
    }

    pub(crate) async fn tell_heir(&self, changes: &[Change]) -> Result<(), Error> {
        let Some(heir) = self.heir.lock().clone() else { return Ok(()) };
        heir.hear(changes).await
    }

    pub(crate) async fn tell_heir_of_clear(&self, epoch: Epoch) -> Result<(), Error> {
        let Some(heir) = self.heir.lock().clone() else { return Ok(()) };
        heir.hear_clear(epoch).await
    }

    /// Appends a notice that no caller waits for, trying again after each `pause`.
    pub(crate) async fn append_until_taken(&self, change: Change, pause: Duration) {
        while self.append(std::slice::from_ref(&change)).await.is_err() {
            tokio::time::sleep(pause).await;
        }
    }
}
