//! Which tags a stretch of the feed has named, and where.
//!
//! Following names a tag for every changed row, so the history is long and compact: the latest events
//! in a map, and those before them in [`Segment`]s.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use super::hash;
use super::segment::{EVENTS, Segment};
use super::store::{SLOTS, TagStore};
use crate::Error;
use crate::feed::{Change, Event, FeedCursor, FeedPosition};
use crate::safeguard::Safeguard;
use crate::store::{FEED_LENGTH, FeedPage, FeedStore};

/// The most tags that are remembered, which take 32 MiB. A value that was last found valid before all
/// of them is void.
pub(super) const MAX_NAMED: usize = (SLOTS * EVENTS) as usize;

/// The most segments, however few tags each has.
const MAX_SEGMENTS: usize = 1024;

/// The local tier's values are judged once in this many segments, so that none falls out of the
/// history for want of a reader.
const JUDGE_EVERY: u64 = SLOTS / 4;

/// How far back a node that joins reads the feed. Older events may be trimmed while it does.
const LOOK_BACK: u64 = FEED_LENGTH as u64 * 9 / 10;

#[derive(Default)]
pub(crate) struct TagHistory {
    /// The number of the event after which the stretch begins.
    floor: u64,
    pub(super) end: FeedPosition,
    /// The number of the last event that named any tag.
    last_named: u64,
    /// For each tag's hash, the number of the last event that named it since the last segment.
    open: HashMap<u64, u64>,
    /// Oldest first. Those with no tags are left out.
    sealed: VecDeque<Arc<Segment>>,
}

/// What some events did to the history.
#[derive(Default)]
#[must_use]
pub(crate) struct Extended {
    pub(super) named: bool,
    /// The segments that they completed, of which this node has heard every event.
    pub(crate) sealed: Vec<Arc<Segment>>,
    /// It is time to judge every tagged value in the local tier.
    pub(crate) judge_all: bool,
}

impl TagHistory {
    /// A history that knows nothing of the events up to `start`.
    pub(crate) fn after(start: FeedPosition) -> Self {
        Self { floor: start.number, end: start, ..Self::default() }
    }

    /// Reads the events that lead up to `end`, and the stored segments before those. A node that joins
    /// the feed needs them, because the store holds values that were loaded before it joined.
    pub(crate) async fn read_back(
        feed: &dyn FeedStore,
        segments: Option<&dyn TagStore>,
        end: &FeedCursor,
    ) -> Result<Self, Error> {
        let mut at = end.at(end.position.number.saturating_sub(LOOK_BACK));
        let mut history = Self::after(at.position);
        while at.position.number < end.position.number {
            match feed.read(&at).await? {
                FeedPage::Events(mut events) if !events.is_empty() => {
                    events.truncate((end.position.number - at.position.number) as usize);
                    let _ = history.extend(&events);
                    at.position.number += events.len() as u64;
                }
                // The feed has moved on past where the reading began, but not past its last segment.
                _ => match history.next_boundary(end) {
                    Some(boundary) => {
                        at = end.at(boundary);
                        history = Self::after(at.position);
                    }
                    None => return Ok(Self::after(end.position)),
                },
            }
        }
        if let Some(segments) = segments {
            history.reach_back(segments).await;
        }
        Ok(history)
    }

    fn next_boundary(&self, end: &FeedCursor) -> Option<u64> {
        Some((self.end.number + 1).next_multiple_of(EVENTS)).filter(|it| *it <= end.position.number)
    }

    /// Lowers the floor by each stored segment that adjoins it.
    async fn reach_back(&mut self, store: &dyn TagStore) {
        for index in (0..self.floor.div_ceil(EVENTS)).rev().take(SLOTS as usize) {
            let bytes = store.get(index % SLOTS).await.ok().flatten().unwrap_or_default();
            let Some(segment) = Segment::decode(&bytes, self.end.epoch, index) else { return };
            // It may be the whole of one that was read back in part.
            self.sealed.pop_front_if(|part| part.index == index);
            (self.floor, self.last_named) =
                (segment.start(), self.last_named.max(segment.last_named()));
            if segment.len() > 0 {
                self.sealed.push_front(Arc::new(segment));
            }
        }
    }

    /// Whether any of these tags was named after `valid`, or may have been. With no tags, whether any
    /// tag at all was.
    pub(super) fn names_any_after(&self, tags: &[u64], valid: FeedPosition) -> bool {
        let named = |tag: &u64| {
            let mut later = self.sealed.iter().rev().take_while(|it| it.end() > valid.number);
            self.open.get(tag).is_some_and(|at| *at > valid.number)
                || later.any(|segment| segment.names_after(*tag, valid.number))
        };
        valid.epoch != self.end.epoch
            || valid.number < self.floor
            || (Safeguard::NamedTagVoids.holds()
                && self.last_named > valid.number
                && (tags.is_empty() || tags.iter().any(named)))
    }

    /// Takes the events that come next.
    pub(super) fn extend(&mut self, events: &[Event]) -> Extended {
        let mut extended = Extended::default();
        for event in events {
            self.end.number += 1;
            if let Change::Tag(tag) = &event.change {
                self.open.insert(hash(tag), self.end.number);
                (self.last_named, extended.named) = (self.end.number, true);
            }
            if self.end.number.is_multiple_of(EVENTS) {
                let segment = self.seal();
                extended.judge_all |=
                    segment.index.is_multiple_of(JUDGE_EVERY) && !self.sealed.is_empty();
                extended.sealed.extend((self.floor <= segment.start()).then_some(segment));
            }
        }
        extended
    }

    fn seal(&mut self) -> Arc<Segment> {
        let (index, open) = (self.end.number / EVENTS - 1, std::mem::take(&mut self.open));
        let segment = Arc::new(Segment::new(self.end.epoch, index, open));
        if segment.len() > 0 {
            self.sealed.push_back(segment.clone());
        }
        while (self.remembered() > MAX_NAMED || self.sealed.len() > MAX_SEGMENTS)
            && let Some(oldest) = self.sealed.pop_front()
        {
            self.floor = oldest.end();
        }
        segment
    }

    pub(super) fn remembered(&self) -> usize {
        self.sealed.iter().map(|segment| segment.len()).sum()
    }
}

impl Segment {
    /// Every node stores it, so that one failure loses nothing.
    pub(crate) async fn store(self: Arc<Self>, store: Arc<dyn TagStore>) {
        let _ = store.put(self.index % SLOTS, &self.encode()).await;
    }
}
