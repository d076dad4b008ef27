//! Invalidation by tag: void it here, name it in the feed, and hear it back to learn its place.

use std::sync::Arc;

use super::Engine;
use super::invalidate::not_shared;
use crate::clock::Moment;
use crate::defence::echo::Echo;
use crate::defence::tags::{History, Knowledge};
use crate::entry::{Entry, Place};
use crate::key::Name;
use crate::stats::Count;
use crate::store::{Change, Event, FEED_LENGTH, PAGE_LENGTH, Page, Position, Record};
use crate::{Error, Key, Value};

pub(super) type ChooseTags<K, V> = Box<dyn Fn(&K, &V) -> Vec<String> + Send + Sync>;

/// How far back a node that joins reads the feed. The rest may be trimmed while it does.
const LOOK_BACK: u64 = FEED_LENGTH as u64 * 9 / 10;

impl<K: Key, V: Value> Engine<K, V> {
    pub(crate) async fn invalidate_tags(self: &Arc<Self>, tags: Vec<Name>) -> Result<(), Error> {
        self.check_open()?;
        if self.choices.tags.is_none() {
            return Err(Error::config(format!("cache {:?} has no `tags`", self.name)));
        }
        self.counters.add(Count::Invalidations, tags.len() as u64);
        tags.iter().for_each(|tag| self.echoes.add(Echo::Tag(tag.clone())));
        let engine = self.clone();
        self.detach(async move { engine.drop_tags(&tags).await }).await
    }

    pub(crate) async fn drop_tags(&self, tags: &[Name]) -> Result<(), Error> {
        let Some(ticket) = self.tags.owe(tags) else { return self.drop_all().await };
        let shared = self.share_tags(tags, ticket).await;
        self.revision.changed();
        shared.inspect_err(|_| self.backlog.ring()).map_err(|error| not_shared(&error))
    }

    /// Tries once to share the tags that are owed. True if none is any more.
    pub(super) async fn replay_tags(&self) -> bool {
        let (tags, ticket) = self.tags.owed();
        tags.is_empty() || self.share_tags(&tags, ticket).await.is_ok()
    }

    async fn share_tags(&self, tags: &[Name], ticket: u64) -> Result<(), Error> {
        self.reach_store().await?;
        for page in tags.chunks(PAGE_LENGTH) {
            let changes: Vec<_> = page.iter().cloned().map(Change::Tag).collect();
            self.store.append(self.node, &changes, None).await?;
            if self.alone {
                let event = |change| Event { node: self.node, change };
                self.tags.hear(&Vec::from_iter(changes.into_iter().map(event)));
            }
        }
        if !self.alone && !self.contact.catch_up().await {
            return Err(self.out_of_touch());
        }
        self.tags.settle(tags, ticket);
        Ok(())
    }

    /// Learns which tags the feed named up to `end`, since the store's values may be older.
    pub(crate) async fn recall_tags(&self, end: &Position) -> Result<(), Error> {
        let back = if self.choices.tags.is_some() { LOOK_BACK } else { 0 };
        let mut at = Position { number: end.number.saturating_sub(back), ..end.clone() };
        let mut history = History::after(Place::of(&at));
        while at.number < end.number {
            match self.store.read(&at).await? {
                Page::Events(mut events) if !events.is_empty() => {
                    events.truncate((end.number - at.number) as usize);
                    history.extend(&events);
                    at.number += events.len() as u64;
                }
                _ => (history, at) = (History::after(Place::of(end)), end.clone()),
            }
        }
        self.tags.recall(history);
        Ok(())
    }

    /// The store's entry, with its tags.
    pub(super) fn decode(&self, key: &K, record: &Record, at: Moment) -> Option<Entry<V>> {
        let (entry, place) = Entry::decode(record, at)?;
        Some(self.tag(key, entry, Knowledge::at(place)))
    }

    /// Gives the entry the tags of its value.
    pub(super) fn tag(&self, key: &K, mut entry: Entry<V>, known: Knowledge) -> Entry<V> {
        if let (Some(choose), Some(value)) = (&self.choices.tags, &entry.value) {
            entry.tagged = known.tag(&choose(key, value)).map(Arc::new);
        }
        entry
    }

    /// Whether one of the entry's tags has been invalidated since it was loaded.
    #[inline]
    pub(super) fn is_void(&self, entry: &Entry<V>) -> bool {
        entry.tagged.as_ref().is_some_and(|tagged| self.tags.voids(tagged))
    }
}
