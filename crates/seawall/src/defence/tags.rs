//! Tags: against keeping old values when a change is known only by what the rows had in common.
//!
//! Nothing looks for the entries of a tag. A value carries the place in the feed that its loader
//! had reached before the query, and is void once one of its tags is named at a later place. That
//! holds for loads in flight too. A hit on a tagged value compares two numbers, and looks its tags
//! up only once after each invalidation.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::RwLock;

use crate::entry::{Place, Tagged};
use crate::key::Name;
use crate::store::{Change, Event};

/// The most invalidations that are remembered. A value older than all of them is void.
const MAX_NAMED: usize = 100_000;

/// The most tags that can be owed to the store.
const MAX_OWED: usize = 100_000;

#[derive(Default)]
pub(crate) struct Tags {
    /// Rises with whatever could make a value void.
    changes: AtomicU64,
    state: RwLock<State>,
}

#[derive(Default)]
struct State {
    history: History,
    /// Invalidated here, with no place in the feed yet; and the count of changes that this made.
    owed: BTreeMap<u64, (Name, u64)>,
}

/// The tags that a stretch of the feed has named.
#[derive(Default)]
pub(crate) struct History {
    /// Where the stretch begins.
    floor: u64,
    end: Place,
    latest: HashMap<u64, u64>,
    in_order: VecDeque<(u64, u64)>,
}

/// What a node knew just before it asked the origin for a value.
#[derive(Clone, Copy)]
pub(crate) struct Knowledge {
    pub(crate) place: Place,
    changes: u64,
}

impl Knowledge {
    /// Another node's, which had not heard of anything that this one owes.
    pub(crate) fn at(place: Place) -> Self {
        Self { place, changes: 0 }
    }

    /// `None` if there are no tags.
    pub(crate) fn tag(self, tags: &[String]) -> Option<Tagged> {
        (!tags.is_empty()).then(|| Tagged {
            tags: tags.iter().map(|tag| hash(tag)).collect(),
            loaded_at: self.place,
            changes_known: self.changes,
            sound_at: AtomicU64::new(u64::MAX),
        })
    }
}

impl History {
    pub(crate) fn after(start: Place) -> Self {
        Self { floor: start.number, end: start, ..Self::default() }
    }

    /// Takes the events that come next. True if any of them names a tag.
    pub(crate) fn extend(&mut self, events: &[Event]) -> bool {
        let mut named = false;
        for event in events {
            self.end.number += 1;
            if let Change::Tag(tag) = &event.change {
                self.name(hash(tag));
                named = true;
            }
        }
        named
    }

    fn name(&mut self, tag: u64) {
        self.latest.insert(tag, self.end.number);
        self.in_order.push_back((tag, self.end.number));
        let too_many = self.in_order.len() > MAX_NAMED;
        if let Some((oldest, number)) = self.in_order.pop_front_if(|_| too_many)
            && self.latest.get(&oldest) == Some(&number)
        {
            self.latest.remove(&oldest);
            self.floor = number;
        }
    }
}

impl Tags {
    pub(crate) fn knowledge(&self) -> Knowledge {
        let state = self.state.read();
        Knowledge { place: state.history.end, changes: self.changes.load(SeqCst) }
    }

    #[inline]
    pub(crate) fn voids(&self, value: &Tagged) -> bool {
        value.sound_at.load(SeqCst) != self.changes.load(SeqCst) && self.look_up(value)
    }

    #[cold]
    fn look_up(&self, value: &Tagged) -> bool {
        let state = self.state.read();
        let (history, loaded) = (&state.history, value.loaded_at);
        let named = |tag| history.latest.get(tag).is_some_and(|at| *at > loaded.number);
        let owed = |tag| state.owed.get(tag).is_some_and(|(_, at)| *at > value.changes_known);
        let void = loaded.epoch != history.end.epoch
            || loaded.number < history.floor
            || value.tags.iter().any(|tag| named(tag) || owed(tag));
        if !void {
            value.sound_at.store(self.changes.load(SeqCst), SeqCst);
        }
        void
    }

    /// Takes the events that follow those already heard.
    pub(crate) fn hear(&self, events: &[Event]) {
        if events.is_empty() {
            return;
        }
        let mut state = self.state.write();
        if state.history.extend(events) {
            self.changes.fetch_add(1, SeqCst);
        }
    }

    /// Starts again after a gap.
    pub(crate) fn recall(&self, history: History) {
        let mut state = self.state.write();
        state.history = history;
        self.changes.fetch_add(1, SeqCst);
    }

    /// Voids the tags on this node until they are settled. Gives the ticket for that, or `None` if
    /// too many are owed.
    pub(crate) fn owe(&self, tags: &[Name]) -> Option<u64> {
        let mut state = self.state.write();
        if state.owed.len() + tags.len() > MAX_OWED {
            return None;
        }
        let ticket = self.changes.fetch_add(1, SeqCst) + 1;
        state.owed.extend(tags.iter().map(|tag| (hash(tag), (tag.clone(), ticket))));
        Some(ticket)
    }

    /// What is owed now, and the ticket to settle it with.
    pub(crate) fn owed(&self) -> (Vec<Name>, u64) {
        let state = self.state.read();
        (state.owed.values().map(|(tag, _)| tag.clone()).collect(), self.changes.load(SeqCst))
    }

    pub(crate) fn owed_count(&self) -> u64 {
        self.state.read().owed.len() as u64
    }

    /// This node has heard these tags in the feed, after it took the ticket.
    pub(crate) fn settle(&self, tags: &[Name], ticket: u64) {
        let mut state = self.state.write();
        for tag in tags.iter().map(|tag| hash(tag)) {
            if state.owed.get(&tag).is_some_and(|(_, at)| *at <= ticket) {
                state.owed.remove(&tag);
            }
        }
    }
}

/// Two tags of one hash only cost each other a load.
fn hash(tag: &str) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(tag)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_older_than_what_is_remembered_is_void() {
        let tags = Tags::default();
        let name = |tag: String| Event { node: 0, change: Change::Tag(tag.into()) };
        let value = || tags.knowledge().tag(&["0".into()]).unwrap();
        let before = value();
        tags.hear(&[name("0".into())]);
        let after = value();
        tags.hear(&Vec::from_iter((1..=MAX_NAMED).map(|tag| name(tag.to_string()))));
        assert_eq!(tags.state.read().history.latest.len(), MAX_NAMED);
        assert!(tags.voids(&before) && !tags.voids(&after));
    }
}
