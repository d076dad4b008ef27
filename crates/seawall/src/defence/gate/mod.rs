//! The gate: against penetration by keys that do not exist.
//!
//! It rejects a key only if a whole scan of the origin, and every write since, failed to name it,
//! and only while it has grounds to think that nothing else adds rows. Otherwise it is open, and
//! merely doubts the key. It costs a miss one hash and about one cache line.

mod generation;
mod schedule;
mod verify;

use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

pub(crate) use self::generation::Generation;
use self::schedule::Schedule;
use self::verify::Verifier;
use crate::clock::Moment;
use crate::key::Name;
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
    trust: bool,
    state: RwLock<State>,
    verifier: Verifier,
    failure: Mutex<Option<String>>,
    pub(crate) schedule: Schedule,
}

#[derive(Default)]
struct State {
    live: Option<Arc<Generation>>,
    /// Being built. It takes every add from before its scan starts.
    next: Option<Arc<Generation>>,
    /// No add is known to have bypassed `live`.
    sound: bool,
}

impl Gate {
    pub(crate) fn new(options: &FilterOptions, listable: bool) -> Self {
        Self {
            enabled: options.enabled && listable,
            trust: options.trust,
            state: RwLock::default(),
            verifier: Verifier::new(options.verify_rate),
            failure: Mutex::default(),
            schedule: Schedule::new(options.rebuild_every),
        }
    }

    pub(crate) fn is_enabled(&self) -> bool {
        self.enabled
    }

    pub(crate) fn judge(&self, name: &str) -> Verdict {
        let state = self.state.read();
        match &state.live {
            Some(live) if !live.contains(name) && self.trust && state.sound => Verdict::Absent,
            Some(live) if !live.contains(name) => Verdict::Doubted,
            _ => Verdict::Maybe,
        }
    }

    /// Whether to put this rejection to the origin all the same.
    pub(crate) fn should_verify(&self, name: &str, now: Moment) -> bool {
        self.verifier.picks(name, now)
    }

    /// A write or an invalidation names the key.
    pub(crate) fn add(&self, name: &str) {
        self.insert(name);
        self.verifier.acquit(name);
    }

    /// The key turned out to exist. True if the gate would have rejected it: it is then a suspect
    /// until something names it.
    pub(crate) fn found(&self, name: &Name) -> bool {
        let wronged = || self.judge(name) == Verdict::Absent;
        let suspect = wronged() && self.verifier.suspect(name, wronged);
        self.insert(name);
        suspect
    }

    /// Ends the suspicion. True if nothing named the key meanwhile.
    pub(crate) fn convict(&self, name: &str) -> bool {
        self.verifier.acquit(name)
    }

    /// A key proved absent: counts it towards the observed false-positive rate.
    pub(crate) fn observe_absent(&self, name: &str) {
        if let Some(live) = &self.state.read().live {
            live.observe_absent(name);
        }
    }

    /// Adds may have been missed: nothing is rejected until a scan that starts after this call has
    /// ended. Says whether there was anything to lose.
    pub(crate) fn open(&self) -> bool {
        let mut state = self.state.write();
        let building = state.next.take().is_some();
        std::mem::take(&mut state.sound) || building
    }

    pub(crate) fn start_build(&self, next: &Arc<Generation>) {
        self.state.write().next = Some(next.clone());
    }

    pub(crate) fn is_building(&self, next: &Arc<Generation>) -> bool {
        self.state.read().next.as_ref().is_some_and(|ours| Arc::ptr_eq(ours, next))
    }

    /// Puts the generation in use, unless the gate was opened during its scan.
    pub(crate) fn go_live(&self, next: &Arc<Generation>) -> bool {
        let mut state = self.state.write();
        let Some(whole) = state.next.take_if(|ours| Arc::ptr_eq(ours, next)) else { return false };
        (state.live, state.sound) = (Some(whole), true);
        true
    }

    pub(crate) fn end_build(&self, failure: Option<String>) {
        self.state.write().next = None;
        *self.failure.lock() = failure;
    }

    pub(crate) fn stats(&self, in_touch: bool) -> FilterStats {
        if !self.enabled {
            return FilterStats::default();
        }
        let state = self.state.read();
        let building = FilterStats { state: FilterState::Building, ..FilterStats::default() };
        FilterStats {
            rejecting: self.trust && state.sound && in_touch,
            scanned: state.next.as_ref().map(|next| next.keys()),
            error: self.failure.lock().clone(),
            ..state.live.as_ref().map_or(building, |live| live.stats())
        }
    }

    fn insert(&self, name: &str) {
        let state = self.state.read();
        for generation in state.live.iter().chain(&state.next) {
            generation.insert(name);
        }
        if state.next.is_none() && state.live.as_ref().is_some_and(|live| live.is_overfull()) {
            self.schedule.soon();
        }
    }
}
