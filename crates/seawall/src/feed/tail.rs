//! The task that reads the feed: on a heartbeat, when the store has news, and when a reader must
//! catch up.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use parking_lot::Mutex;
use tokio::time::{Duration, Instant, sleep, sleep_until, timeout};

use super::listeners::Listeners;
use super::{Feed, FeedCursor};
use crate::clock::Moment;
use crate::error::Scope;
use crate::key::Name;
use crate::losses::Loss;
use crate::safeguard::Safeguard;
use crate::soft_clears::LatestSoftClears;
use crate::store::{FeedPage, PAGE_LENGTH};
use crate::tags::history::TagHistory;
use crate::{Error, ErrorKind, Key, Value};

/// Under load, reads of the feed start at least this far apart, so that each serves many readers.
const PACE: Duration = Duration::from_millis(1);

/// A round ends after `max_lag`, or this long if that is less, even if the feed has not.
const LEAST_PATIENCE: Duration = Duration::from_secs(1);

pub(crate) struct Tail<K, V> {
    cache: Name,
    feed: Arc<Feed>,
    listeners: Arc<Listeners<K, V>>,
    /// Whether values can have tags, so that past events matter after a gap.
    uses_tags: bool,
    /// `None` until the feed has been joined.
    cursor: Mutex<Option<FeedCursor>>,
    /// Tells when the feed has been restored after a rollback.
    padded: AtomicU64,
}

impl<K: Key, V: Value> Tail<K, V> {
    pub(crate) fn new(
        cache: Name,
        feed: Arc<Feed>,
        listeners: Arc<Listeners<K, V>>,
        uses_tags: bool,
    ) -> Self {
        Self {
            cache,
            feed,
            listeners,
            uses_tags,
            cursor: Mutex::default(),
            padded: AtomicU64::new(0),
        }
    }

    /// The first read. It fails if the store refuses this cache, but not if the store is down.
    pub(crate) async fn read_once(&self) -> Result<(), Error> {
        match self.round().await {
            Err(error) if error.kind() == ErrorKind::Config => Err(error),
            _ => Ok(()),
        }
    }

    pub(crate) async fn run(self: Arc<Self>) {
        let _rejoin = Rejoin(&self);
        tokio::join!(biased; self.read_on_demand(), self.wait_for_news());
    }

    async fn read_on_demand(&self) {
        let (cache, mut warned, mut is_behind) = (&self.cache, false, false);
        loop {
            if !is_behind {
                let _ = timeout(self.heartbeat(), self.feed.health.wanted()).await;
            }
            let started = Instant::now();
            let outcome = self.round().await;
            match &outcome {
                // A server that is down is logged once, and not again by each of its caches.
                Err(error) if !warned && error.scope() != Scope::Server => {
                    tracing::warn!(%cache, "Redis does not answer, so writes are refused and values may be old: {error}");
                    warned = true;
                }
                Ok(_) if std::mem::take(&mut warned) => {
                    tracing::info!(%cache, "Redis answers again")
                }
                _ => {}
            }
            is_behind = outcome.as_ref().is_err_and(|it| it.retry_after() == Some(Duration::ZERO));
            if outcome.is_ok_and(|readers| readers > 1) {
                sleep_until(started + PACE).await;
            }
        }
    }

    /// Makes another node's write show within a round trip, rather than at the next heartbeat.
    async fn wait_for_news(&self) {
        loop {
            let cursor = self.cursor.lock().clone();
            let woken = match &cursor {
                Some(cursor) => self.feed.store.wait(cursor, self.heartbeat()).await.is_ok(),
                None => false,
            };
            let read = woken && self.feed.health.catch_up().await;
            sleep(if read { PACE } else { self.heartbeat() }).await;
        }
    }

    /// Reads the feed to its end. Gives the number of readers who were waiting for that.
    async fn round(&self) -> Result<u64, Error> {
        let round = self.feed.health.start_round();
        let (readers, outcome) = (round.readers, self.read_to_end().await);
        let trusted_until = outcome.as_ref().ok().map(|sent| *sent + self.feed.max_lag);
        self.feed.health.set_failure(outcome.as_ref().err());
        self.feed.health.end_round(round, trusted_until);
        outcome.map(|_| readers)
    }

    /// Gives the time up to which every acknowledged change has been applied.
    async fn read_to_end(&self) -> Result<Moment, Error> {
        let give_up = self.feed.clock.now() + self.feed.max_lag.max(LEAST_PATIENCE);
        loop {
            let sent = self.feed.clock.now();
            let Some(mut cursor) = self.cursor.lock().clone() else { return self.join().await };
            let FeedPage::Events(events) = self.feed.store.read(&cursor).await? else {
                return self.join().await;
            };
            let padded = self.feed.store.padded();
            if self.padded.swap(padded, SeqCst) != padded {
                self.listeners.gate.on_rollback();
            }
            self.listeners.on_events(&events);
            cursor.position.number += events.len() as u64;
            *self.cursor.lock() = Some(cursor);
            if events.len() < PAGE_LENGTH {
                return Ok(sent);
            }
            // The next round goes on from here at once, and meanwhile no reader is kept waiting.
            if self.feed.clock.now() >= give_up {
                let why = "the feed is growing faster than this node reads it";
                return Err(Error::new(ErrorKind::Store, why).retry_in(Duration::ZERO));
            }
        }
    }

    /// Goes to the end of the feed without reading what lies before, at the start or after a gap.
    async fn join(&self) -> Result<Moment, Error> {
        let sent = self.feed.clock.now();
        let end = self.feed.store.join().await?;
        let tag_history = match self.uses_tags {
            true => {
                let segments = self.listeners.tag_store.as_deref();
                TagHistory::read_back(&*self.feed.store, segments, &end).await?
            }
            false => TagHistory::after(end.position),
        };
        let soft_clears = match Safeguard::JoinerAsksForSoftClears.holds() {
            true => self.feed.store.soft_clears(end.position.epoch).await?,
            false => LatestSoftClears::default(),
        };
        self.padded.store(self.feed.store.padded(), SeqCst);
        self.listeners.on_gap(&end, tag_history, soft_clears);
        let epoch = end.position.epoch;
        if let Some(before) = self.cursor.lock().replace(end) {
            let cleared = before.position.epoch != epoch;
            let cause = if cleared { self.feed.store.cause_of_epoch() } else { Loss::FellBehind };
            self.listeners.losses.note(&self.cache, cause);
        }
        Ok(sent)
    }

    fn heartbeat(&self) -> Duration {
        self.feed.max_lag / 4
    }
}

/// A panic may leave some events half applied, so the tail then starts again as after a gap.
struct Rejoin<'a, K, V>(&'a Tail<K, V>);

impl<K, V> Drop for Rejoin<'_, K, V> {
    fn drop(&mut self) {
        *self.0.cursor.lock() = None;
    }
}

impl<K, V> Drop for Tail<K, V> {
    fn drop(&mut self) {
        self.feed.health.close();
    }
}
