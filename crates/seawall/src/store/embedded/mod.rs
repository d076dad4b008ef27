//! The store of a node that runs alone.
//!
//! It keeps leases and write marks by the same rules as Redis, but no entries and no events: the
//! node's local tier already has the one, and nobody would read the other. The simulation runs
//! several nodes on a shared one, which keeps both.

mod feed;
mod groups;
mod key_state;
mod list;
#[cfg(test)]
mod mishaps;
#[cfg(test)]
mod shelf;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::time::Instant;

use self::feed::Feed;
use self::key_state::KeyState;
use self::list::Lists;
use super::list::{ListStore, Shape};
use super::{Ask, Backend, Change, Event, Fetched, Page, Peeked, Position, Record, Slot};
use crate::Error;
use crate::key::Name;

pub(crate) struct Embedded {
    shared: bool,
    keys: Mutex<HashMap<Name, KeyState>>,
    feed: Feed,
    lists: Lists,
    #[cfg(test)]
    pub(crate) shelf: shelf::EmbeddedShelf,
}

impl Embedded {
    pub(crate) fn alone() -> Self {
        Self {
            shared: false,
            keys: Mutex::default(),
            feed: Feed::new(),
            lists: Lists::default(),
            #[cfg(test)]
            shelf: shelf::EmbeddedShelf::new(),
        }
    }

    #[cfg(test)]
    pub(crate) fn shared() -> Self {
        Self { shared: true, ..Self::alone() }
    }

    /// Runs one atomic step on a key, and forgets a key that is left with nothing.
    fn step<R>(&self, slot: &Slot, step: impl FnOnce(&mut KeyState, Instant) -> R) -> R {
        let now = Instant::now();
        let mut keys = self.keys.lock();
        let state = keys.entry(slot.name.clone()).or_default();
        state.expire(now);
        let result = step(state, now);
        if !self.shared {
            state.drop_entry();
        }
        if state.is_empty() {
            keys.remove(&slot.name);
        }
        result
    }
}

#[async_trait]
impl Backend for Embedded {
    fn is_shared(&self) -> bool {
        self.shared
    }

    #[cfg(test)]
    fn shelf(&self) -> Option<&dyn super::shelf::Shelf> {
        self.shared.then_some(&self.shelf as _)
    }

    fn list(&self, shape: &Shape) -> Arc<dyn ListStore> {
        self.lists.open(shape)
    }

    async fn fetch(&self, slot: &Slot, ask: Ask) -> Result<Fetched, Error> {
        Ok(self.step(slot, |key, now| key.enter(slot.epoch).fetch(ask, now)))
    }

    async fn peek(&self, slot: &Slot) -> Result<Peeked, Error> {
        let keys = self.keys.lock();
        Ok(keys.get(&slot.name).map(|key| key.peek(slot.epoch, Instant::now())).unwrap_or_default())
    }

    async fn renew(&self, slot: &Slot, token: u64, lease: Duration) -> Result<(), Error> {
        self.step(slot, |key, now| key.renew(token, now + lease));
        Ok(())
    }

    async fn release(&self, slot: &Slot, token: u64) -> Result<(), Error> {
        self.step(slot, |key, _| key.release(token));
        Ok(())
    }

    async fn fill(&self, slot: &Slot, token: u64, record: &Record) -> Result<Option<i64>, Error> {
        Ok(self.step(slot, |key, now| key.fill(token, record, now)))
    }

    async fn begin(&self, slot: &Slot, mark: u64, deadline: Duration) -> Result<(), Error> {
        self.step(slot, |key, now| key.enter(slot.epoch).begin(mark, now + deadline));
        Ok(())
    }

    async fn end(&self, slot: &Slot, mark: u64, record: Option<&Record>) -> Result<bool, Error> {
        Ok(self.step(slot, |key, now| key.enter(slot.epoch).end(mark, record, now)))
    }

    async fn append(
        &self,
        node: u64,
        changes: &[Change],
        open_for: Option<Duration>,
    ) -> Result<(), Error> {
        match open_for {
            Some(span) => self.feed.open(changes, span),
            None => self.lists.append(changes),
        }
        if self.shared {
            self.feed.append(changes.iter().map(|change| Event { node, change: change.clone() }));
        }
        Ok(())
    }

    async fn open_writes(&self) -> Result<Vec<Name>, Error> {
        Ok(self.feed.open_writes())
    }

    async fn join(&self) -> Result<Position, Error> {
        Ok(self.feed.end())
    }

    async fn read(&self, after: &Position) -> Result<Page, Error> {
        Ok(self.feed.read(after))
    }

    async fn wait(&self, after: &Position, longest: Duration) -> Result<(), Error> {
        let _ = tokio::time::timeout(longest, self.feed.moved_from(after)).await;
        Ok(())
    }

    async fn clear(&self) -> Result<(), Error> {
        self.feed.restart();
        self.lists.clear();
        Ok(())
    }
}
