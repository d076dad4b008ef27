//! The embedded store's lists: their marks, and the short log of changes that they follow.
//!
//! A node that is alone cannot lose a writer and keep its lists. So only the end of a write is
//! logged, and no deadline is ever due.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Embedded;
use super::groups::Groups;
use crate::Error;
use crate::key::Name;
use crate::store::list::{
    Changes, Fill, ListStore, MAX_BEHIND, Mark, Placement, Seen, Shape, Span,
};
use crate::store::{Backend, Change, Epoch};

/// There is no log until there is a list.
#[derive(Default)]
pub(super) struct Lists(Arc<Mutex<Option<Log>>>);

struct Log {
    started: Instant,
    epoch: Epoch,
    last: u64,
    keys: VecDeque<Name>,
}

struct EmbeddedList {
    shape: Shape,
    log: Arc<Mutex<Option<Log>>>,
    keys: Arc<Embedded>,
    state: Mutex<Option<State>>,
}

struct State {
    mark: Mark,
    groups: Groups,
}

impl Lists {
    pub(super) fn open(&self, shape: &Shape) -> Arc<dyn ListStore> {
        let (log, keys) = (self.0.clone(), Arc::new(Embedded::alone()));
        Arc::new(EmbeddedList { shape: shape.clone(), log, keys, state: Mutex::default() })
    }

    pub(super) fn append(&self, changes: &[Change]) {
        let Some(log) = &mut *self.0.lock() else { return };
        for change in changes.iter().filter(|change| change.is_of_rows()) {
            log.last += 1;
            match change.name() {
                Some(name) => log.keys.push_back(name.clone()),
                None => log.keys.clear(),
            }
        }
        let excess = log.keys.len().saturating_sub(MAX_BEHIND);
        log.keys.drain(..excess);
    }

    pub(super) fn clear(&self) {
        if let Some(log) = &mut *self.0.lock() {
            log.epoch.0 += 1;
        }
    }
}

impl Log {
    fn new() -> Self {
        Self { started: Instant::now(), epoch: Epoch(1), last: 0, keys: VecDeque::new() }
    }

    fn head(&self) -> Mark {
        let time = self.started.elapsed().as_millis() as u64;
        Mark { epoch: self.epoch, number: self.last, time }
    }
}

impl EmbeddedList {
    fn step<R>(&self, step: impl FnOnce(&mut Option<State>, &Log, Mark) -> R) -> Result<R, Error> {
        let (mut state, mut log) = (self.state.lock(), self.log.lock());
        let log = log.get_or_insert_with(Log::new);
        state.take_if(|state| state.mark.epoch != log.epoch);
        Ok(step(&mut state, log, log.head()))
    }
}

#[async_trait]
impl ListStore for EmbeddedList {
    fn keys(&self) -> Arc<dyn Backend> {
        self.keys.clone()
    }

    async fn look(&self, span: &Span, as_of: Option<Mark>) -> Result<Seen, Error> {
        self.step(|state, _, head| {
            let as_of = as_of.filter(|mark| mark.epoch == head.epoch).unwrap_or(head);
            let behind = state.as_ref().is_none_or(|state| state.mark.number < as_of.number);
            let held = state.as_ref().and_then(|state| state.groups.read(span, head.time));
            Seen { head, behind, due_ms: None, held }
        })
    }

    async fn changes(&self) -> Result<Changes, Error> {
        self.step(|state, log, to| {
            let Some(State { mark: from, .. }) = *state else { return Changes::Lost };
            let Some(seen) = log.keys.len().checked_sub((to.number - from.number) as usize) else {
                return Changes::TooMany(from);
            };
            let keys: BTreeSet<_> = log.keys.range(seen..).collect();
            Changes::Keys { from, to, keys: keys.into_iter().cloned().collect() }
        })
    }

    async fn advance(&self, from: Mark, to: Mark, placed: &[Placement]) -> Result<(), Error> {
        self.step(|state, _, head| {
            if let Some(state) = state
                && to.epoch == head.epoch
                && state.mark.number >= from.number
            {
                state.groups.place(placed, &self.shape, head.time);
                state.mark = to;
            }
        })
    }

    async fn fill(&self, fill: &Fill) -> Result<bool, Error> {
        self.step(|state, _, head| {
            let Some(state) = state.as_mut().filter(|_| fill.mark.epoch == head.epoch) else {
                return false;
            };
            state.groups.fill(fill, &self.shape, head.time);
            state.mark.number = state.mark.number.min(fill.mark.number);
            true
        })
    }

    async fn restart(&self, at: Option<Mark>) -> Result<(), Error> {
        self.step(|state, _, mark| {
            if state.as_ref().is_none_or(|state| Some(state.mark) == at) {
                *state = Some(State { mark, groups: Groups::default() });
            }
        })
    }
}
