//! Which copies of a hot key may be believed: against a copy that outlives a write.
//!
//! Nobody deletes a copy. Each carries the place in the feed that its maker had reached before it
//! read the home key, and a node believes it only if the feed has not named the key since. So a
//! write reaches every copy from any node, and no clock or replica's lag comes into it. It costs
//! each page of the feed one lock.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;

use crate::clock::Moment;
use crate::key::Name;
use crate::store::copies::Place;
use crate::store::{Event, Position};

/// Well above the number of keys that are hot at once. Past it all are forgotten, which is safe.
const MAX_WATCHED: usize = 4096;

pub(crate) struct Copies {
    /// How long a copy lives.
    life: Duration,
    state: Mutex<State>,
}

struct State {
    place: Option<Place>,
    /// When this node last added to the feed.
    changed: Moment,
    watched: HashMap<Name, Watch>,
}

struct Watch {
    /// The latest event that may have named the key.
    named: u64,
    /// When this node last may have named it. Its number is known only once the feed is read again.
    changed: Moment,
    /// The home key was asked since then, so the local tier has had its chance to keep the entry.
    tried_home: bool,
    /// Which server to ask. It counts up from a random start, which is more even than draws.
    turn: u32,
    read: Moment,
    made: Moment,
}

impl Copies {
    pub(crate) fn new(life: Duration) -> Self {
        let state = State { place: None, changed: Moment::LONG_AGO, watched: HashMap::new() };
        Self { life, state: Mutex::new(state) }
    }

    /// The node has gone to the feed's end. Call it before flights are fenced.
    pub(crate) fn restart(&self, at: &Position) {
        let mut state = self.state.lock();
        state.place = Some(Place { epoch: at.epoch, number: at.number });
        state.watched.clear();
    }

    /// The next events of the feed, this node's own included. Call it before they are applied.
    pub(crate) fn follow(&self, events: &[Event]) {
        let State { place: Some(place), watched, .. } = &mut *self.state.lock() else { return };
        for event in events {
            place.number += 1;
            if let Some(watch) = event.change.name().and_then(|name| watched.get_mut(name)) {
                *watch = Watch { read: watch.read, ..Watch::new(place.number, watch.changed) };
            }
        }
    }

    /// This node has just named the key in the feed, or tried to. True if a flight may be reading a
    /// copy of it.
    pub(crate) fn changed(&self, name: &str, now: Moment) -> bool {
        let mut state = self.state.lock();
        state.changed = now;
        state.watched.get_mut(name).map(|watch| watch.changed = now).is_some()
    }

    /// Whether to look for a copy, for a node that has read the feed up to the time `heard`. If so,
    /// gives its turn, and the place for the copies that it makes should there be none.
    pub(crate) fn worth_reading(
        &self,
        name: &Name,
        heard: Moment,
        now: Moment,
    ) -> Option<(u32, Place)> {
        let State { place, changed, watched } = &mut *self.state.lock();
        let place = (*place)?;
        if watched.len() >= MAX_WATCHED {
            watched.clear();
        }
        let watch =
            watched.entry(name.clone()).or_insert_with(|| Watch::new(place.number, *changed));
        let worth = std::mem::replace(&mut watch.tried_home, true) && watch.changed < heard;
        if worth {
            (watch.turn, watch.read) = (watch.turn.wrapping_add(1), now);
        }
        worth.then_some((watch.turn, place))
    }

    pub(crate) fn believes(&self, name: &str, made_at: Place, heard: Moment) -> bool {
        let state = self.state.lock();
        let unnamed = |watch: &Watch| watch.named <= made_at.number && watch.changed < heard;
        state.place.is_some_and(|place| place.epoch == made_at.epoch)
            && state.watched.get(name).is_some_and(unnamed)
    }

    /// Takes the turn to make copies. Turns are kept apart, or one server that takes no copy would
    /// have all the others written for each of its reads.
    pub(crate) fn may_make(&self, name: &str, now: Moment) -> bool {
        let mut state = self.state.lock();
        let watch = state.watched.get_mut(name).filter(|watch| watch.made + self.life / 8 <= now);
        watch.map(|watch| watch.made = now).is_some()
    }

    pub(crate) fn in_use(&self, name: &str, now: Moment) -> bool {
        self.state.lock().watched.get(name).is_some_and(|watch| now < watch.read + self.life)
    }
}

impl Watch {
    fn new(named: u64, changed: Moment) -> Self {
        let (turn, never) = (fastrand::u32(..), Moment::LONG_AGO);
        Self { named, changed, tried_home: false, turn, read: never, made: never }
    }
}
