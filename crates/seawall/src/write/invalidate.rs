//! Invalidation of keys, of tags and of the whole cache.
//!
//! Each takes effect on this node whether or not the store answers. What the store has not heard
//! stays in the outbox, and the caller gets an error that says so. A soft clear is the exception: it
//! needs the store, without which no value is served as fresh anyway.

use std::sync::Arc;

use tokio::sync::Semaphore;
use tokio::time::{Duration, timeout};
use tracing::{Instrument, debug_span};

use super::delayed::Invalidation;
use super::outbox::Outbox;
use super::{detach, not_shared};
use crate::feed::listeners::Listeners;
use crate::feed::{Change, Epoch, Event, Feed};
use crate::key::Name;
use crate::losses::Loss;
use crate::safeguard::Safeguard;
use crate::soft_clears::Flaw;
use crate::stats::{Count, Counters};
use crate::store::{KeyStore, PAGE_LENGTH, StoreKey, epoch_ended};
use crate::tasks::Tasks;
use crate::{Error, ErrorKind, Key, Value};

/// Each further try takes another shard's repair.
const MOST_TRIES: u32 = 3;

/// From this many keys, an invalidation goes a page at a time, and in turn with others that large.
/// Together they would fill the connection that the feed is read on.
const MANY_KEYS: usize = 16;
pub(crate) const PAGES_AT_ONCE: usize = 2;

/// The longest that one page waits for its turn. Its keys then go to the outbox.
const LONGEST_TURN: Duration = Duration::from_secs(10);

pub(crate) struct Invalidator<K, V> {
    pub(crate) cache: Name,
    pub(crate) uses_tags: bool,
    pub(crate) keys: Arc<dyn KeyStore>,
    pub(crate) feed: Arc<Feed>,
    pub(crate) listeners: Arc<Listeners<K, V>>,
    pub(crate) outbox: Arc<Outbox>,
    pub(crate) tasks: Tasks,
    pub(crate) counters: Arc<Counters>,
    pub(crate) pages: Semaphore,
}

impl<K: Key, V: Value> Invalidator<K, V> {
    pub(crate) async fn invalidate(self: &Arc<Self>, names: Vec<Name>) -> Result<(), Error> {
        self.tasks.check_open()?;
        self.counters.add(Count::Invalidations, names.len() as u64);
        names.iter().for_each(|name| self.outbox.delayed.add(Invalidation::Key(name.clone())));
        let this = self.clone();
        let span = debug_span!("invalidate", cache = &*self.cache, keys = names.len());
        detach(&self.tasks, async move { this.drop_keys(&names).await }).instrument(span).await
    }

    pub(crate) async fn invalidate_tags(self: &Arc<Self>, tags: Vec<Name>) -> Result<(), Error> {
        self.tasks.check_open()?;
        if !self.uses_tags {
            return Err(Error::config(format!("cache {:?} has no `tags`", self.cache)));
        }
        self.counters.add(Count::Invalidations, tags.len() as u64);
        tags.iter().for_each(|tag| self.outbox.delayed.add(Invalidation::Tag(tag.clone())));
        let this = self.clone();
        detach(&self.tasks, async move { this.drop_tags(&tags).await }).await
    }

    pub(crate) async fn clear(self: &Arc<Self>) -> Result<(), Error> {
        self.tasks.check_open()?;
        self.outbox.delayed.add(Invalidation::Clear);
        let this = self.clone();
        detach(&self.tasks, async move { this.drop_all().await }).await
    }

    pub(crate) async fn clear_softly(self: &Arc<Self>, flaw: Flaw) -> Result<(), Error> {
        self.tasks.check_open()?;
        self.feed.reach().await?;
        self.outbox.delayed.add(Invalidation::SoftClear(flaw));
        let this = self.clone();
        detach(&self.tasks, async move { this.share_soft_clear(flaw).await }).await
    }

    pub(crate) async fn drop_keys(&self, names: &[Name]) -> Result<(), Error> {
        let mut outcome = Ok(());
        for (name, shared) in names.iter().zip(self.share_keys(names).await) {
            if let Err(error) = shared {
                self.outbox.add_key(name);
                outcome = Err(not_shared(&error));
            }
            self.listeners.apply(&Change::Written(name.clone()));
        }
        self.listeners.changes.note_own();
        outcome
    }

    /// If too many tags are waiting to be shared, this clears the cache instead.
    pub(crate) async fn drop_tags(&self, tags: &[Name]) -> Result<(), Error> {
        let Some(ticket) = self.listeners.memory.tags.void_here(tags) else {
            return self.drop_all().await;
        };
        self.outbox.add_tags(tags, ticket);
        let shared = self.share_tags(tags, ticket).await;
        self.listeners.changes.note_own();
        shared.inspect_err(|_| self.outbox.wake_replay()).map_err(|error| not_shared(&error))
    }

    pub(crate) async fn drop_all(&self) -> Result<(), Error> {
        self.share_clear().await.map_err(|error| {
            self.outbox.add_clear();
            self.listeners.reset();
            not_shared(&error)
        })
    }

    /// Drops each key's entry from the store, which is an `end` with no value, and names the key in
    /// the feed. Gives each key's own outcome.
    pub(super) async fn share_keys(&self, names: &[Name]) -> Vec<Result<(), Error>> {
        let epoch = match self.feed.reach().await {
            Ok(epoch) => epoch,
            Err(error) => return vec![Err(error); names.len()],
        };
        let mut outcomes = Vec::with_capacity(names.len());
        for page in names.chunks(PAGE_LENGTH) {
            let turn = self.pages.acquire_many((page.len() >= MANY_KEYS).into());
            let Ok(_turn) = timeout(LONGEST_TURN, turn).await else {
                let busy = Error::new(ErrorKind::Overloaded, "too many invalidations are waiting");
                outcomes.resize(names.len(), Err(busy));
                break;
            };
            outcomes.extend(self.share_page(page, epoch).await);
            // Together, such invalidations would fill the feed faster than any node can read it.
            if !self.feed.alone && page.len() >= MANY_KEYS && self.pages.available_permits() == 0 {
                self.feed.health.catch_up().await;
            }
        }
        outcomes
    }

    async fn share_page(&self, page: &[Name], epoch: Epoch) -> Vec<Result<(), Error>> {
        let keys = Vec::from_iter(page.iter().map(|name| StoreKey { name: name.clone(), epoch }));
        let changes: Vec<_> = page.iter().cloned().map(Change::Written).collect();
        for _ in 0..MOST_TRIES {
            let fences = self.feed.store.fences();
            let dropped = self.keys.invalidate(&keys).await;
            // A list reads a row as soon as the feed names it, and must not find the old one here.
            page.iter().for_each(|name| self.listeners.memory.forget(name));
            // Even if a key's own shard is down, the other nodes can drop their local entries.
            let announced = self.feed.append(&changes).await;
            page.iter().for_each(|name| self.listeners.distrust_copies(name));
            if announced.is_err() || !self.was_fenced_since(fences) {
                return dropped.into_iter().map(|it| it.and(announced.clone())).collect();
            }
        }
        vec![Err(epoch_ended()); page.len()]
    }

    /// See [`FeedStore::fences`](crate::store::FeedStore::fences).
    pub(crate) fn was_fenced_since(&self, fences: u64) -> bool {
        self.feed.store.fences() != fences && Safeguard::FencedStepIsRepeated.holds()
    }

    /// Names the tags in the feed, and reads them back to learn their positions. Only then do they
    /// leave the outbox.
    pub(super) async fn share_tags(&self, tags: &[Name], ticket: u64) -> Result<(), Error> {
        let voided = &self.listeners.memory.tags;
        self.feed.reach().await?;
        for page in tags.chunks(PAGE_LENGTH) {
            let changes: Vec<_> = page.iter().cloned().map(Change::Tag).collect();
            self.feed.append(&changes).await?;
            if self.feed.alone {
                let event = |change| Event { node: self.feed.node, change };
                self.listeners.hear_tags(&Vec::from_iter(changes.into_iter().map(event)));
            }
        }
        if !self.feed.alone && !self.feed.health.catch_up().await {
            return Err(self.feed.out_of_touch());
        }
        voided.mark_heard(tags, ticket);
        self.outbox.remove_tags(tags, ticket);
        Ok(())
    }

    /// It takes effect by its position, so this node too reads it from the feed.
    pub(crate) async fn share_soft_clear(&self, flaw: Flaw) -> Result<(), Error> {
        let event = Event { node: self.feed.node, change: Change::SoftClear(flaw) };
        let appended = self.feed.append(std::slice::from_ref(&event.change)).await;
        if self.feed.alone {
            self.listeners.on_events(&[event]);
        }
        let heard = self.feed.alone || (appended.is_ok() && self.feed.health.catch_up().await);
        self.listeners.changes.note_own();
        appended.and_then(|()| heard.then_some(()).ok_or_else(|| self.feed.out_of_touch()))
    }

    pub(super) async fn share_clear(&self) -> Result<(), Error> {
        self.feed.store.clear().await?;
        if self.feed.alone {
            self.listeners.losses.note(&self.cache, Loss::Clear);
            self.feed.health.enter(self.feed.store.join().await?.position.epoch);
        }
        // Catching up meets the new epoch as a gap, which resets this node.
        if self.feed.alone || !self.feed.health.catch_up().await {
            self.listeners.reset();
        }
        self.feed.tell_heir_of_clear(self.feed.health.last_epoch()).await
    }
}
