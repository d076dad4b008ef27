//! The filter's part in a read: whether a key may pass, and what its answer says about the filter.

use std::sync::Arc;
use std::time::Duration;

use seawall_filter::KeyHash;

use super::gate::{FilterAnswers, Gate, Verdict};
use super::store::FilterStore;
use crate::budget::Priority;
use crate::clock::Moment;
use crate::feed::{Change, Feed};
use crate::key::{Name, Named};
use crate::limits::meter::Meter;
use crate::local::Local;
use crate::read::batch::Answer;
use crate::tasks::Tasks;
use crate::write::outbox::Outbox;
use crate::{FilterState, GateVerdict, Key, Source, Value};

/// How long the announcement of a row may trail its commit.
const GRACE: Duration = Duration::from_secs(2);

pub(crate) struct FilterCheck {
    pub(crate) gate: Arc<Gate>,
    /// The store to ask about each key, on a node that keeps no mirror.
    pub(crate) remote_store: Option<Arc<dyn FilterStore>>,
    /// Whether the cache's consistency makes a reader catch up before it is told of an absence.
    pub(crate) absence_needs_catch_up: bool,
    /// Whether it is worth asking [`rejects_at_once`](Self::rejects_at_once).
    pub(crate) may_reject_at_once: bool,
    pub(crate) feed: Arc<Feed>,
    pub(crate) outbox: Arc<Outbox>,
    pub(crate) meter: Meter,
    pub(crate) tasks: Tasks,
}

pub(crate) enum Screened {
    Rejected,
    /// The key goes on to be loaded, with this priority.
    Load(Priority),
}

impl FilterCheck {
    /// On a node with no mirror, asks the store about the keys that the local tier has no value
    /// for. A key that the store cannot answer for will pass.
    pub(crate) async fn ask_store<K: Key, V: Value>(
        &self,
        keys: &[Named<K>],
        local: &Local<K, V>,
    ) -> FilterAnswers {
        let store = self.remote_store.as_deref().filter(|_| self.feed.epoch().is_some());
        let Some((store, image)) = store.and_then(|it| Some((it, self.gate.remote_image()?)))
        else {
            return FilterAnswers::NONE;
        };
        let unknown = |key: &&Named<K>| local.get(&key.key).is_none_or(|it| it.is_absence());
        let hash = |key: &Named<K>| KeyHash::new(key.name.as_bytes(), image.generation.seed);
        let hashes: Vec<_> = keys.iter().filter(unknown).map(hash).collect();
        if hashes.is_empty() || self.meter.admit_store_call(0).is_err() {
            return FilterAnswers::NONE;
        }
        Box::pin(FilterAnswers::fetch(store, image, &hashes)).await.unwrap_or(FilterAnswers::NONE)
    }

    /// Whether only a reader who has caught up with the feed may be given a rejection.
    pub(crate) fn rejection_needs_catch_up(&self) -> bool {
        self.absence_needs_catch_up || (!self.feed.alone && self.gate.lags())
    }

    /// Says what becomes of a key that the local tier has no value for.
    pub(crate) fn screen(
        &self,
        name: &str,
        stored: &FilterAnswers,
        caught_up: bool,
        now: Moment,
    ) -> Screened {
        let may_reject =
            caught_up || (!self.rejection_needs_catch_up() && self.feed.is_trusted(now));
        match self.judge(name, stored) {
            Verdict::Maybe => Screened::Load(Priority::Waiting),
            Verdict::Absent if may_reject && self.gate.should_verify(name, now) => {
                Screened::Load(Priority::Spare)
            }
            Verdict::Absent if may_reject => {
                self.gate.observe_absent(name, stored);
                Screened::Rejected
            }
            Verdict::Absent | Verdict::Doubted => Screened::Load(Priority::Doubted),
        }
    }

    /// As [`screen`](Self::screen) for a reader who has not caught up, if that would reject the key and
    /// `also` agrees. Otherwise it changes nothing.
    pub(crate) fn rejects_at_once(
        &self,
        name: &str,
        now: Moment,
        also: impl FnOnce() -> bool,
    ) -> bool {
        self.feed.is_trusted(now)
            && !self.is_unshared(name)
            && self.gate.rejects_at_once(name, now, also)
    }

    /// False for each key that the gate rejects, on the same grounds that a read would need.
    pub(crate) async fn may_exist<K: Key, V: Value>(
        &self,
        keys: &[Named<K>],
        local: &Local<K, V>,
    ) -> Vec<bool> {
        let stored = &self.ask_store(keys, local).await;
        let absent = |key: &Named<K>| self.judge(&key.name, stored) == Verdict::Absent;
        let may_reject = match self.rejection_needs_catch_up() {
            true => keys.iter().any(absent) && self.feed.catch_up().await,
            false => self.feed.is_trusted(self.feed.clock.now()),
        };
        keys.iter().map(|key| !(may_reject && absent(key))).collect()
    }

    pub(crate) fn explain(&self, name: &str, stored: &FilterAnswers) -> GateVerdict {
        let filter = self.gate.stats(self.feed.epoch().is_some());
        match (filter.state, self.judge(name, stored)) {
            (FilterState::Off, _) => GateVerdict::Off,
            (FilterState::Building, _) => GateVerdict::NotReady,
            (_, Verdict::Maybe) => GateVerdict::Maybe,
            (_, Verdict::Absent) if filter.rejecting => GateVerdict::Absent,
            _ => GateVerdict::Doubted,
        }
    }

    /// Compares a read's answers with what the store said of its keys.
    ///
    /// With a mirror, each flight does this for its own result. Without one, only the reader has
    /// the store's word to compare with.
    pub(crate) fn review<K, V>(
        self: &Arc<Self>,
        keys: &[Named<K>],
        answers: &[Answer<V>],
        stored: &FilterAnswers,
    ) {
        for (key, answer) in keys.iter().zip(answers).take_while(|_| !stored.is_empty()) {
            match answer {
                Ok(found) if found.is_stale() || found.source() == Source::Local => {}
                Ok(found) if found.value().is_some() => self.note_found(&key.name, stored),
                Ok(found) if found.source() == Source::Origin => {
                    self.gate.observe_absent(&key.name, stored);
                }
                _ => {}
            }
        }
    }

    /// A row has been seen to exist. If the gate would have rejected it, and nothing announces it
    /// soon, then someone inserts rows unannounced and the gate must open.
    pub(crate) fn note_found(self: &Arc<Self>, name: &Name, stored: &FilterAnswers) {
        if !self.gate.found(name, stored) {
            return;
        }
        let (check, name) = (self.clone(), name.clone());
        self.tasks.spawn_background(async move {
            tokio::time::sleep(GRACE).await;
            if check.gate.take_suspect(&name) {
                check.gate.apply(&Change::Unannounced);
                // The node that has to rebuild the filter may be another.
                check.feed.append_until_taken(Change::Unannounced, GRACE).await;
            }
        });
    }

    /// The gate's verdict, except that a key in the outbox is never rejected: the feed has not
    /// named it yet, so it may be missing from a filter that was built elsewhere.
    fn judge(&self, name: &str, stored: &FilterAnswers) -> Verdict {
        let is_unshared = self.is_unshared(name);
        match self.gate.judge(name, stored) {
            Verdict::Absent if is_unshared => Verdict::Doubted,
            verdict => verdict,
        }
    }

    /// Ask this before the gate, since a replay moves the key from the outbox to there.
    #[inline]
    fn is_unshared(&self, name: &str) -> bool {
        !self.feed.alone && self.outbox.covers(name)
    }
}
