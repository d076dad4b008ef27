//! Everything on a node that a change must reach, and the order in which it does.
//!
//! To add a listener, give it a field. [`Listeners::on_events`] and [`Listeners::on_gap`] name
//! every field, so neither compiles until it has been considered in both.

use std::sync::Arc;

use super::{Change, Event, Feed, FeedCursor};
use crate::filter::gate::{Gate, Soundness};
use crate::hot_keys::tracker::CopyTracker;
use crate::key::Name;
use crate::lists::revision::ChangeCounter;
use crate::local::memory::Memory;
use crate::losses::{Loss, Losses};
use crate::soft_clears::{Flaw, LatestSoftClears};
use crate::tags::history::TagHistory;
use crate::tags::store::TagStore;
use crate::tasks::Tasks;
use crate::{Key, Value};

pub(crate) struct Listeners<K, V> {
    pub(crate) copies: Arc<CopyTracker>,
    pub(crate) memory: Arc<Memory<K, V>>,
    pub(crate) changes: Arc<ChangeCounter>,
    pub(crate) gate: Arc<Gate>,
    pub(crate) feed: Arc<Feed>,
    pub(crate) tasks: Tasks,
    pub(crate) cache: Name,
    pub(crate) losses: Arc<Losses>,
    /// Only for a cache that has tags.
    pub(crate) tag_store: Option<Arc<dyn TagStore>>,
}

impl<K: Key, V: Value> Listeners<K, V> {
    /// Takes the next events of the feed, which include this node's own.
    pub(crate) fn on_events(&self, events: &[Event]) {
        let Self { copies, memory, changes, gate, feed, tasks, cache, losses, tag_store: _ } = self;
        // This node applied its own changes as it made them.
        let mut from_others = events.iter().filter(|event| event.node != feed.node);

        // 1. Hot keys' copies come first. A reader who finds the entry gone must not then accept a
        //    copy of it.
        copies.on_events(events);
        // 2. Tags and soft clears count every event, since they take effect by their positions.
        self.hear_tags(events);
        if memory.soft_clears.on_events(events) {
            memory.forget_all(tasks);
        }
        for _ in events.iter().filter(|it| it.change == Change::SoftClear(Flaw::Suspect)) {
            losses.note(cache, Loss::SoftClear);
        }
        // 3. The gate learns of each key, and the key's entry and flight go.
        from_others.clone().for_each(|event| self.apply(&event.change));
        // 4. Lists come after the rows, so that a page which is read again gets the new rows.
        if from_others.any(|event| event.change.is_of_rows()) {
            changes.note_heard();
        }
        // 5. The gate moves its position, and counts what must be counted in the feed's order.
        gate.on_events(events);
        // 6. A flight whose token was settled elsewhere ends, and its readers look again.
        memory.holders.on_events(events);
    }

    /// Adds the events to the history of tags, and sees that no value is lost for its length.
    pub(crate) fn hear_tags(&self, events: &[Event]) {
        let extended = self.memory.tags.on_events(events);
        if let Some(store) = &self.tag_store {
            for segment in extended.sealed {
                self.tasks.spawn_background(segment.store(store.clone()));
            }
        }
        if extended.judge_all {
            self.memory.judge_tags(&self.tasks);
        }
    }

    /// Starts again at `end`, after events may have been missed.
    pub(super) fn on_gap(&self, end: &FeedCursor, tags: TagHistory, soft_clears: LatestSoftClears) {
        let Self {
            copies,
            memory,
            changes: _,
            gate,
            feed,
            tasks: _,
            cache: _,
            losses: _,
            tag_store: _,
        } = self;
        // 1. These come before the new epoch is used, since the store's values are judged by them.
        memory.tags.on_gap(tags);
        memory.soft_clears.on_gap(end.position, soft_clears);
        feed.health.enter(end.position.epoch);
        // 2. Copies come before flights are fenced, so that no new flight accepts an old copy.
        copies.on_gap(end.position);
        // 3. The gate opens, and entries, flights and the lists' pages go.
        self.reset();
        // 4. The gate takes its new position.
        gate.on_gap(end);
    }

    /// Applies one change, whether this node made it or read it from the feed.
    pub(crate) fn apply(&self, change: &Change) {
        // The gate comes first, or it could reject the key once the entry is gone.
        self.gate.apply(change);
        if let Some(name) = change.name() {
            self.memory.forget(name);
        }
    }

    /// Drops everything, because any row may have changed.
    pub(crate) fn reset(&self) {
        self.gate.open(Soundness::Behind);
        self.memory.forget_all(&self.tasks);
        self.changes.note_own();
        self.gate.schedule.soon();
    }

    /// Call this after trying to append a key to the feed, whether or not that succeeded.
    pub(crate) fn distrust_copies(&self, name: &str) {
        self.copies.distrust(name, self.feed.clock.now(), &self.memory.flights);
    }
}
