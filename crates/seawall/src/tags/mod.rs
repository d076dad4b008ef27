//! Tags: invalidating values by something that they have in common.
//!
//! **Prevents** old values from staying when a change is known only by its tag, and not by its
//! keys.
//!
//! **Invariant:** a value carries the position in the feed that its loader had reached before the
//! query, and is void once one of its tags is named at a later position. That covers loads under
//! way too, and nothing ever has to search for the entries of a tag.
//!
//! **Cost:** a hit on a tagged value compares two numbers. It looks its tags up only once after
//! each invalidation. A node remembers each invalidation in eight bytes.

#[cfg(test)]
mod churn;
pub(crate) mod history;
#[cfg(test)]
mod schedules;
mod segment;
pub(crate) mod store;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::RwLock;

use self::history::{Extended, TagHistory};
use crate::feed::{Event, FeedPosition};
use crate::key::Name;
use crate::raced::Raced;
use crate::safeguard::Safeguard;

/// The most tags that can be invalidated here and not yet be in the feed.
const MAX_UNHEARD: usize = 100_000;

/// The tags that have been invalidated, as far as this node knows.
#[derive(Default)]
pub(crate) struct Tags {
    /// Rises with whatever could make a value void.
    changes: Raced<AtomicU64>,
    state: Raced<RwLock<State>>,
}

#[derive(Default)]
struct State {
    history: TagHistory,
    /// The hashes of tags that this node has invalidated, and has not yet read back from the feed.
    /// Having no position yet, each has the count of `changes` that its invalidation made.
    unheard: BTreeMap<u64, u64>,
}

/// What a node knew of tags just before it asked the origin for a value.
#[derive(Clone, Copy)]
pub(crate) struct TagSnapshot {
    pub(crate) position: FeedPosition,
    changes: u64,
}

/// A value's tags, and what decides whether an invalidation of one came after its load.
pub(crate) struct Tagged {
    /// With none, it is an absence that any tag makes void.
    hashes: Box<[u64]>,
    loaded: TagSnapshot,
    /// The count of changes, and the number in the feed, at which it was last found not to be void.
    valid_at: Raced<AtomicU64>,
    valid_through: AtomicU64,
}

impl TagSnapshot {
    /// For a value from the store. Its loader knew of no tag that this node has yet to share.
    pub(crate) fn of_other_node(position: FeedPosition) -> Self {
        Self { position, changes: 0 }
    }

    /// `None` if there are no tags.
    pub(crate) fn tag(self, tags: &[String]) -> Option<Tagged> {
        (!tags.is_empty()).then(|| self.with(tags.iter().map(|tag| hash(tag)).collect()))
    }

    /// For an absence, which any tag makes void.
    pub(crate) fn any_tag(self) -> Tagged {
        self.with(Box::default())
    }

    fn with(self, hashes: Box<[u64]>) -> Tagged {
        let (valid_at, valid_through) = (Raced(u64::MAX.into()), self.position.number.into());
        Tagged { hashes, loaded: self, valid_at, valid_through }
    }
}

impl Tags {
    pub(crate) fn snapshot(&self) -> TagSnapshot {
        let state = self.state.read();
        TagSnapshot { position: state.history.end, changes: self.changes.load(SeqCst) }
    }

    /// Whether one of the value's tags has been invalidated since it was loaded.
    #[inline]
    pub(crate) fn voids(&self, value: &Tagged) -> bool {
        value.valid_at.load(SeqCst) != self.changes.load(SeqCst) && self.look_up(value)
    }

    #[cold]
    fn look_up(&self, value: &Tagged) -> bool {
        let state = self.state.read();
        let is_later = |at: &u64| *at > value.loaded.changes;
        let unheard = match &*value.hashes {
            [] => state.unheard.values().any(is_later),
            tags => tags.iter().any(|tag| state.unheard.get(tag).is_some_and(is_later)),
        };
        let valid =
            FeedPosition { number: value.valid_through.load(SeqCst), ..value.loaded.position };
        let void = state.history.names_any_after(&value.hashes, valid)
            || (Safeguard::UnheardTagVoids.holds() && unheard);
        if !void {
            value.valid_through.fetch_max(state.history.end.number, SeqCst);
        }
        // While the lock is held, the count cannot pass an invalidation that this look missed.
        let _held = Safeguard::VerdictIsDatedUnderLock.holds().then_some(state);
        if !void {
            value.valid_at.store(self.changes.load(SeqCst), SeqCst);
        }
        void
    }

    /// Takes the next events of the feed.
    pub(crate) fn on_events(&self, events: &[Event]) -> Extended {
        if events.is_empty() {
            return Extended::default();
        }
        let mut state = self.state.write();
        let extended = state.history.extend(events);
        if extended.named {
            self.changes.fetch_add(1, SeqCst);
        }
        extended
    }

    /// Starts again from a history that was read afresh.
    pub(crate) fn on_gap(&self, history: TagHistory) {
        let mut state = self.state.write();
        state.history = history;
        self.changes.fetch_add(1, SeqCst);
    }

    /// Makes the tags' values void on this node at once, ahead of the feed. Gives the ticket for
    /// [`mark_heard`](Self::mark_heard), or `None` if too many tags are waiting for that.
    pub(crate) fn void_here(&self, tags: &[Name]) -> Option<u64> {
        let mut state = self.state.write();
        if state.unheard.len() + tags.len() > MAX_UNHEARD {
            return None;
        }
        let ticket = self.changes.fetch_add(1, SeqCst) + 1;
        state.unheard.extend(tags.iter().map(|tag| (hash(tag), ticket)));
        Some(ticket)
    }

    /// This node has read these tags from the feed since it took the ticket, so the history now
    /// covers them.
    pub(crate) fn mark_heard(&self, tags: &[Name], ticket: u64) {
        let mut state = self.state.write();
        for tag in tags.iter().map(|tag| hash(tag)) {
            if state.unheard.get(&tag).is_some_and(|at| *at <= ticket) {
                state.unheard.remove(&tag);
            }
        }
    }
}

/// Stored segments hold its top 48 bits. A collision does no harm beyond an extra load of the other
/// tag's values.
fn hash(tag: &str) -> u64 {
    xxhash_rust::xxh3::xxh3_64(tag.as_bytes())
}

#[cfg(test)]
mod tests {
    use super::history::MAX_NAMED;
    use super::*;
    use crate::feed::Change;

    fn name(tags: &Tags, tag: impl ToString) -> Extended {
        tags.on_events(&[Event { node: 0, change: Change::Tag(tag.to_string().into()) }])
    }

    #[test]
    fn a_value_that_is_judged_when_the_history_asks_outlives_it() {
        let tags = Tags::default();
        let [judged, unjudged] = [(); 2].map(|()| tags.snapshot().tag(&["ours".into()]).unwrap());
        for other in 0..3 * MAX_NAMED {
            assert!(!(name(&tags, other).judge_all && tags.voids(&judged)));
        }
        assert_eq!(tags.state.read().history.remembered(), MAX_NAMED);
        assert!(tags.voids(&unjudged) && !tags.voids(&judged));
    }

    #[test]
    fn a_value_is_void_only_if_its_tag_was_named_after_its_load() {
        let (tags, mut random) = (Tags::default(), fastrand::Rng::with_seed(1));
        let named = Vec::from_iter((0..MAX_NAMED).map(|_| random.u8(..200).to_string()));
        let mut values = Vec::new();
        for tag in &named {
            let own = [random.u8(..200).to_string()];
            values.push((tags.snapshot().tag(&own).unwrap(), own));
            let _ = name(&tags, tag);
        }
        for (at, (value, [own])) in values.iter().enumerate() {
            assert_eq!(tags.voids(value), named[at..].contains(own), "{at}");
        }
    }
}
