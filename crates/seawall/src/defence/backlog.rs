//! Invalidations that the store has not heard yet: against losing them in an outage.
//!
//! Until one is replayed, this node does not read its key from the store, which may still hold
//! the old value. A backlog that overflows becomes one clear of the whole cache.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::key::Name;

const MAX_KEYS: usize = 100_000;

#[derive(Default)]
pub(crate) struct Backlog {
    state: Mutex<State>,
    added: Notify,
}

#[derive(Default)]
struct State {
    /// Counts additions, so that a replay settles only what was owed before it began.
    ticket: u64,
    keys: BTreeMap<Name, u64>,
    clear: Option<u64>,
}

pub(crate) enum Owed {
    Keys(Vec<Name>),
    Clear,
}

impl Backlog {
    pub(crate) fn add(&self, name: &Name) {
        let mut state = self.state.lock();
        if state.clear.is_some() || state.keys.len() >= MAX_KEYS {
            drop(state);
            return self.add_clear();
        }
        state.ticket += 1;
        let ticket = state.ticket;
        state.keys.insert(name.clone(), ticket);
        self.added.notify_one();
    }

    pub(crate) fn add_clear(&self) {
        let mut state = self.state.lock();
        state.ticket += 1;
        state.clear = Some(state.ticket);
        state.keys.clear();
        self.added.notify_one();
    }

    pub(crate) fn covers(&self, name: &str) -> bool {
        let state = self.state.lock();
        state.clear.is_some() || state.keys.contains_key(name)
    }

    /// The number of keys that are owed, and whether a clear is.
    pub(crate) fn size(&self) -> (u64, bool) {
        let state = self.state.lock();
        (state.keys.len() as u64, state.clear.is_some())
    }

    /// What is owed now, and the ticket to settle it with.
    pub(crate) fn owed(&self) -> Option<(Owed, u64)> {
        let state = self.state.lock();
        let owed = match state.clear {
            Some(_) => Owed::Clear,
            None if state.keys.is_empty() => return None,
            None => Owed::Keys(state.keys.keys().cloned().collect()),
        };
        Some((owed, state.ticket))
    }

    pub(crate) fn settle(&self, name: &str, ticket: u64) {
        let mut state = self.state.lock();
        if state.keys.get(name).is_some_and(|added| *added <= ticket) {
            state.keys.remove(name);
        }
    }

    pub(crate) fn settle_clear(&self, ticket: u64) {
        self.state.lock().clear.take_if(|added| *added <= ticket);
    }

    /// Wakes the replay for something that is owed elsewhere.
    pub(crate) fn ring(&self) {
        self.added.notify_one();
    }

    pub(crate) async fn added(&self) {
        self.added.notified().await;
    }
}
