//! Promise 1: every query of a key but the first has a reason.

use super::{Checker, Promise, Violation};
use crate::simulation::history::{Call, Change, Kind, Mishap, Outcome, Span, Stamp};
use crate::simulation::scenario::{KEYS, LATENCY};

impl Checker<'_> {
    pub(super) fn one_load(&self) -> Result<(), Violation> {
        for key in 0..KEYS {
            let upsets = self.upsets(key);
            let calls = self.history.calls.iter();
            let loads: Vec<_> = calls.filter(|call| call.loads.contains(&key)).collect();
            for (at, second) in loads.iter().enumerate().skip(1) {
                let first = loads[at - 1];
                let between = self.leased(first).to(second.span.start);
                let upset = upsets.iter().any(|upset| upset.meets(between));
                if !upset && !self.is_spent(first, key, second) {
                    return Promise::OneLoad.broken(key, format!("{second:?} repeats {first:?}"));
                }
                // Whatever becomes of the store, a node's readers share one flight.
                let own = loads[..at].iter().rfind(|it| it.node == second.node);
                let own = own.filter(|own| own.span.meets(second.span));
                if let Some(own) = own.filter(|own| !self.was_fenced(own, key, second)) {
                    return Promise::OneLoad.broken(key, format!("{second:?} is beside {own:?}"));
                }
            }
        }
        Ok(())
    }

    /// The earliest that a load can have got its lease over a healthy link.
    fn leased(&self, load: &Call) -> Stamp {
        load.span.start.minus(self.scenario.wait + 2 * LATENCY)
    }

    /// The first load failed, or what it found is old enough to be refreshed.
    fn is_spent(&self, first: &Call, key: u64, second: &Call) -> bool {
        let life = match &first.found {
            None => 0,
            Some(found) if found.contains(&key) => self.scenario.ttl * 7 / 10,
            Some(_) => self.scenario.absent_ttl,
        };
        first.span.end.ms + life <= second.span.start.ms + 2 * LATENCY
    }

    /// The spans in which the key's entry or lease may be lost, or a node may load without one.
    fn upsets(&self, key: u64) -> Vec<Span> {
        let max_lag = self.scenario.max_lag;
        let faults = self.history.faults.iter().filter_map(|fault| match fault.what {
            Mishap::Copy(..) => None,
            Mishap::Eviction(evicted) => (evicted == key).then_some(fault.span),
            // A node counts as out of touch, or stays in the old epoch, until it next hears.
            _ => Some(fault.span.start.to(fault.span.end.plus(max_lag))),
        });
        let changes = self.history.changes.iter().enumerate();
        let changes = changes.filter(|(_, change)| change.keys.contains(&key));
        let changes = changes.map(|(index, change)| self.unsettled(index, change));
        faults.chain(changes).collect()
    }

    fn unsettled(&self, index: usize, change: &Change) -> Span {
        let crash = self.history.crash(change.node).max(change.span.start);
        let end = self.shared(index, change).unwrap_or(crash);
        change.span.start.to(match change.kind {
            Kind::Clear => end.plus(self.scenario.max_lag),
            Kind::Write if change.outcome != Outcome::Acknowledged => {
                end.max(self.latest_deadline(index, change).plus(2 * self.scenario.store_timeout))
            }
            _ => end,
        })
    }

    /// The node learnt of a change between the start of the two flights.
    fn was_fenced(&self, first: &Call, key: u64, second: &Call) -> bool {
        let waited = 2 * self.scenario.lease + 2 * self.scenario.longest_load();
        let between = first.span.start.minus(waited).to(second.span.start);
        let mut hearings = self.history.hearings.iter().filter(|it| it.node == first.node);
        let changes = self.history.changes.iter().enumerate();
        let mut own = changes.filter(|(_, it)| it.node == first.node && it.keys.contains(&key));
        hearings.any(|it| (it.afresh || it.keys.contains(&key)) && it.span.meets(between))
            || own.any(|(index, change)| self.unsettled(index, change).meets(between))
    }
}
