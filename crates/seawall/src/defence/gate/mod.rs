//! The gate: against penetration by keys that do not exist.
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
pub(crate) use self::generation::{Body, Standing};
use self::handover::Pending;
pub(crate) use self::handover::{Handover, Holding};
pub(crate) use self::remote::{Evidence, Remote};
use self::schedule::Schedule;
pub(crate) use self::tallies::Tallies;
use self::verify::Verifier;
use crate::clock::Moment;
use crate::defence::vouch::Vouch;
use crate::key::Name;
use crate::store::shelf::Image;
use crate::store::tally::Tally;
use crate::store::{Change, Event, Position};
use crate::{FilterOptions, FilterState, FilterStats};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// The key may exist, or there is no filter yet.
    Maybe,
    /// The filter lacks the key, but has no grounds to reject it.
    Doubted,
    Absent,
}

pub(crate) struct Gate {
    enabled: bool,
    state: RwLock<State>,
    verifier: Verifier,
    pub(crate) report: Mutex<Report>,
    pub(crate) schedule: Schedule,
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
    vouch: Option<Arc<Vouch>>,
    live: Option<Generation>,
    next: Option<Pending>,
    /// The last event that both have taken. A node that runs alone has no feed.
    position: Option<Position>,
}

impl Gate {
    pub(crate) fn new(options: &FilterOptions, listable: bool, vouch: Option<Arc<Vouch>>) -> Self {
        Self {
            enabled: options.enabled && listable,
            state: RwLock::new(State { trust: options.trust, vouch, ..State::default() }),
            verifier: Verifier::new(options.verify_rate),
            report: Mutex::default(),
            schedule: Schedule::new(options.rebuild_every),
        }
    }

    pub(crate) fn is_enabled(&self) -> bool {
        self.enabled
    }

    /// With no mirror, it knows only the keys that `evidence` does.
    pub(crate) fn judge(&self, name: &str, evidence: &Evidence) -> Verdict {
        let state = self.state.read();
        match state.live.as_ref().and_then(|live| live.contains(name, evidence)) {
            Some(false) if state.is_rejecting() => Verdict::Absent,
            Some(false) => Verdict::Doubted,
            _ => Verdict::Maybe,
        }
    }

    /// The image to gather evidence from, if this node has no mirror.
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

    /// A write or an invalidation names the key, ahead of the feed or with none.
    pub(crate) fn add(&self, name: &str) {
        if self.enabled {
            let mut state = self.state.write();
            if state.lags() {
                state.note_pending(name)
            } else {
                self.insert(&mut state, name)
            }
            drop(state);
            self.verifier.acquit(name);
        }
    }

    /// A write of this node has opened or settled. With a feed, that is heard from there.
    pub(crate) fn tally(&self, tally: &Tally) {
        if let State { position: None, live: Some(live), .. } = &mut *self.state.write() {
            live.tally(tally);
        }
    }

    /// Takes the next events of the feed, this node's own among them.
    pub(crate) fn follow(&self, events: &[Event]) {
        for Event { change, .. } in events.iter().filter(|_| self.enabled) {
            let mut state = self.state.write();
            state.position.iter_mut().for_each(|position| position.number += 1);
            match (change, &mut state.live) {
                (Change::Written(name), _) => {
                    self.insert(&mut state, name);
                    drop(state);
                    self.verifier.acquit(name);
                }
                (Change::Tally(tally), Some(live)) => live.tally(tally),
                _ => {}
            }
        }
    }

    /// The feed goes on from here, after a gap.
    pub(crate) fn join(&self, position: &Position) {
        let mut state = self.state.write();
        state.open(Standing::Behind);
        state.position = Some(position.clone());
    }

    /// The key turned out to exist. True if the gate would have rejected it: it is then a suspect
    /// until something names it.
    pub(crate) fn found(&self, name: &Name, evidence: &Evidence) -> bool {
        if self.judge(name, evidence) == Verdict::Maybe {
            return false;
        }
        let wronged = || self.judge(name, evidence) == Verdict::Absent;
        let suspect = self.verifier.suspect(name, wronged);
        let mut state = self.state.write();
        state.note_pending(name);
        // No event stands behind this key, so no image will come to hold it.
        state.live.iter_mut().for_each(|live| live.insert(name, u64::MAX));
        self.check_size(&state);
        suspect
    }

    /// Ends the suspicion. True if nothing named the key meanwhile.
    pub(crate) fn convict(&self, name: &str) -> bool {
        self.verifier.acquit(name)
    }

    /// A key proved absent: counts it towards the observed false-positive rate.
    pub(crate) fn observe_absent(&self, name: &str, evidence: &Evidence) {
        if let Some(live) = &self.state.read().live
            && live.contains(name, evidence).is_some_and(|passed| live.observe_absent(passed))
        {
            self.schedule.after_drift();
        }
    }

    /// Adds may have been missed: nothing is rejected until a handover that starts after this call
    /// has ended. Says whether there was anything to lose.
    pub(crate) fn open(&self, why: Standing) -> bool {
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
        let number = state.position.as_ref().map_or(0, |position| position.number);
        state.note_pending(name);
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
        let grounds = self.vouch.as_ref().map_or(self.trust, |vouch| vouch.holds());
        grounds && self.live.as_ref().is_some_and(|live| live.standing == Standing::Sound)
    }

    fn lags(&self) -> bool {
        self.position.is_some() && self.live.as_ref().is_some_and(Generation::needs_order)
    }

    fn open(&mut self, why: Standing) -> bool {
        let voided = self.next.take().is_some();
        let Some(live) = &mut self.live else { return voided };
        let was = live.standing;
        live.standing = was.max(why);
        voided || was == Standing::Sound
    }
}
