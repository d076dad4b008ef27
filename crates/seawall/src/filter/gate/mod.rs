//! The gate: this node's filter, and whether it may reject a key.
//!
//! It rejects a key only if a whole scan of the origin, and every write since, failed to name it,
//! and only while it has grounds to think that nothing else adds rows. Otherwise it is open, and
//! merely doubts the key. With a mirror it costs a miss one hash and about one cache line.

mod generation;
mod handover;
mod remote;
mod schedule;
mod tallies;
mod verify;

use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use self::generation::Generation;
pub(crate) use self::generation::{Body, Soundness};
use self::handover::Collected;
pub(crate) use self::handover::{Handover, LiveFilter};
pub(crate) use self::remote::{FilterAnswers, Remote};
use self::schedule::Schedule;
pub(crate) use self::tallies::Tallies;
use self::verify::Verifier;
use super::store::Image;
use super::tally::Tally;
use crate::clock::Moment;
use crate::feed::{Change, Event, FeedCursor};
use crate::follow::deadline::FollowerDeadline;
use crate::key::Name;
use crate::safeguard::Safeguard;
use crate::soft_clears::Flaw;
use crate::{FilterKind, FilterOptions, FilterState, FilterStats};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// The key may exist, or there is no filter yet.
    Maybe,
    /// The filter lacks the key, but has no grounds to reject it.
    Doubted,
    Absent,
}

pub(crate) struct Gate {
    cache: Name,
    enabled: bool,
    counting: bool,
    state: RwLock<State>,
    verifier: Verifier,
    pub(crate) report: Mutex<Report>,
    pub(crate) schedule: Schedule,
    /// Held by the one upkeep that supplies it, where a cache shares it with its successor.
    pub(crate) upkeep_turn: tokio::sync::Mutex<()>,
}

/// What upkeep has to say in the stats.
#[derive(Default)]
pub(crate) struct Report {
    pub(crate) scanned: Option<u64>,
    pub(crate) failure: Option<String>,
    pub(crate) keeper: bool,
    pub(crate) repairs: u64,
}

#[derive(Default)]
struct State {
    /// There are grounds to think that the feed names every insert.
    trust: bool,
    /// For a cache that is followed, the only grounds that count.
    deadline: Option<Arc<FollowerDeadline>>,
    live: Option<Generation>,
    next: Option<Collected>,
    /// The last event that both have taken. A node that runs alone has no feed.
    cursor: Option<FeedCursor>,
}

impl Gate {
    pub(crate) fn new(cache: Name, options: &FilterOptions, listable: bool) -> Self {
        Self {
            cache,
            counting: options.kind == FilterKind::Counting,
            enabled: options.enabled && listable,
            state: RwLock::default(),
            verifier: Verifier::new(options.verify_rate),
            report: Mutex::default(),
            schedule: Schedule::new(options.rebuild_every),
            upkeep_turn: tokio::sync::Mutex::default(),
        }
    }

    /// Says what it takes to reject a key.
    pub(crate) fn set_grounds(&self, trust: bool, deadline: Option<Arc<FollowerDeadline>>) {
        let mut state = self.state.write();
        (state.trust, state.deadline) = (trust, deadline);
    }

    pub(crate) fn is_enabled(&self) -> bool {
        self.enabled
    }

    /// Whether writes must send [`Tally`] events.
    pub(crate) fn is_counting(&self) -> bool {
        self.enabled && self.counting
    }

    /// With no mirror, the gate can judge only the keys that `stored` has answers for.
    pub(crate) fn judge(&self, name: &str, stored: &FilterAnswers) -> Verdict {
        let state = self.state.read();
        match state.live.as_ref().and_then(|live| live.contains(name, stored)) {
            Some(false) if state.is_rejecting() => Verdict::Absent,
            Some(false) => Verdict::Doubted,
            _ => Verdict::Maybe,
        }
    }

    /// Rejects the key and notes that, if the mirror alone can, it is not picked to be verified, and `also`
    /// agrees. It does not wait for a writer.
    pub(crate) fn rejects_at_once(
        &self,
        name: &str,
        now: Moment,
        also: impl FnOnce() -> bool,
    ) -> bool {
        let Some(state) = self.state.try_read() else { return false };
        let Some(live) = state.live.as_ref().filter(|_| !state.lags()) else { return false };
        let is_rejected = live.contains(name, &FilterAnswers::NONE) == Some(false)
            && state.is_rejecting()
            && self.verifier.passes_over(name, now, also);
        if is_rejected {
            live.observe_absent(false);
        }
        is_rejected
    }

    /// The image to ask about keys, if this node has no mirror.
    pub(crate) fn remote_image(&self) -> Option<Arc<Image>> {
        match &self.state.read().live.as_ref()?.body {
            Body::Remote(remote) => Some(remote.image.clone()),
            Body::Mirror(_) => None,
        }
    }

    /// Whether even this node's own writes show only once it has caught up with the feed.
    pub(crate) fn lags(&self) -> bool {
        self.state.read().lags()
    }

    /// Whether to put this rejection to the origin all the same.
    pub(crate) fn should_verify(&self, name: &str, now: Moment) -> bool {
        self.verifier.picks(name, now)
    }

    /// Takes a change as soon as this node knows of it, which may be ahead of its turn in the feed.
    pub(crate) fn apply(&self, change: &Change) {
        match change {
            Change::Written(name) => self.add(name),
            Change::Unannounced if self.open(Soundness::Bypassed) => {
                tracing::warn!(
                    cache = %self.cache,
                    "a row was inserted without a write or invalidation through Seawall; keys that do \
                     not exist reach the origin until the filter is rebuilt"
                );
                self.schedule.after_bypass();
            }
            Change::Rebuild => self.schedule.now(),
            Change::Tally(tally) => self.tally(tally),
            Change::Unannounced
            | Change::Deleted(_)
            | Change::Tag(_)
            | Change::SoftClear(_)
            | Change::Notice(_) => {}
        }
    }

    fn add(&self, name: &str) {
        if self.enabled {
            let mut state = self.state.write();
            if state.lags() {
                state.collect(name)
            } else {
                self.insert(&mut state, name)
            }
            drop(state);
            self.verifier.remove_suspect(name);
        }
    }

    /// A write of this node has opened or closed. A node with a feed waits to read that from there.
    fn tally(&self, tally: &Tally) {
        if let State { cursor: None, live: Some(live), .. } = &mut *self.state.write() {
            live.tally(tally);
        }
    }

    /// Takes the next events of the feed, this node's own among them.
    pub(crate) fn on_events(&self, events: &[Event]) {
        for Event { change, .. } in events.iter().filter(|_| self.enabled) {
            let mut state = self.state.write();
            state.cursor.iter_mut().for_each(|cursor| cursor.position.number += 1);
            match (change, &mut state.live) {
                (Change::Written(name), _) => {
                    self.insert(&mut state, name);
                    drop(state);
                    self.verifier.remove_suspect(name);
                }
                (Change::Tally(tally), Some(live)) => live.tally(tally),
                (Change::SoftClear(Flaw::Suspect), _) if Safeguard::SuspicionOpensGate.holds() => {
                    state.open(Soundness::Bypassed);
                    self.schedule.soon();
                }
                _ => {}
            }
        }
    }

    /// The store has rolled back, and the stored filter with it. A mirror is still whole.
    pub(crate) fn on_rollback(&self) {
        let mut state = self.state.write();
        if state.next.take().is_some() && state.live.is_some() {
            self.schedule.soon();
        }
        if state.live.as_ref().is_some_and(|live| matches!(live.body, Body::Remote(_))) {
            state.open(Soundness::Behind);
        }
    }

    /// The feed goes on from here, after a gap.
    pub(crate) fn on_gap(&self, cursor: &FeedCursor) {
        let mut state = self.state.write();
        state.open(Soundness::Behind);
        state.cursor = Some(cursor.clone());
    }

    /// The key turned out to exist. True if the gate would have rejected it: it is then a suspect
    /// until something names it.
    pub(crate) fn found(&self, name: &Name, stored: &FilterAnswers) -> bool {
        if self.judge(name, stored) == Verdict::Maybe {
            return false;
        }
        let rejected = || self.judge(name, stored) == Verdict::Absent;
        let suspect = self.verifier.suspect(name, rejected);
        let mut state = self.state.write();
        state.collect(name);
        // No event stands behind this key, so no image will come to hold it.
        state.live.iter_mut().for_each(|live| live.insert(name, u64::MAX));
        self.check_size(&state);
        suspect
    }

    /// Ends the suspicion. True if nothing named the key meanwhile.
    pub(crate) fn take_suspect(&self, name: &str) -> bool {
        self.verifier.remove_suspect(name)
    }

    /// A key proved absent: counts it towards the observed false-positive rate.
    pub(crate) fn observe_absent(&self, name: &str, stored: &FilterAnswers) {
        if let Some(live) = &self.state.read().live
            && live.contains(name, stored).is_some_and(|passed| live.observe_absent(passed))
        {
            self.schedule.after_drift();
        }
    }

    /// Adds may have been missed: nothing is rejected until a handover that starts after this call
    /// has ended. Says whether there was anything to lose.
    pub(crate) fn open(&self, why: Soundness) -> bool {
        self.state.write().open(why)
    }

    pub(crate) fn stats(&self, in_touch: bool) -> FilterStats {
        if !self.enabled {
            return FilterStats::default();
        }
        let (state, report) = (self.state.read(), self.report.lock());
        let building = FilterStats { state: FilterState::Building, ..FilterStats::default() };
        FilterStats {
            rejecting: state.is_rejecting() && in_touch,
            scanned: report.scanned,
            error: report.failure.clone(),
            keeper: report.keeper,
            repairs: report.repairs,
            ..state.live.as_ref().map_or(building, Generation::stats)
        }
    }

    fn insert(&self, state: &mut State, name: &str) {
        let number = state.cursor.as_ref().map_or(0, |cursor| cursor.position.number);
        state.collect(name);
        state.live.iter_mut().for_each(|live| live.insert(name, number));
        self.check_size(state);
    }

    fn check_size(&self, state: &State) {
        if state.next.is_none() && state.live.as_ref().is_some_and(Generation::is_outgrown) {
            self.schedule.soon();
        }
    }
}

impl State {
    fn is_rejecting(&self) -> bool {
        let grounds = self.deadline.as_ref().map_or(self.trust, |deadline| deadline.holds());
        grounds && self.live.as_ref().is_some_and(|live| live.soundness == Soundness::Sound)
    }

    fn lags(&self) -> bool {
        self.cursor.is_some() && self.live.as_ref().is_some_and(Generation::needs_order)
    }

    fn open(&mut self, why: Soundness) -> bool {
        let voided = self.next.take().is_some();
        let Some(live) = &mut self.live else { return voided };
        let was = live.soundness;
        live.soundness = was.max(why);
        voided || was == Soundness::Sound
    }
}
