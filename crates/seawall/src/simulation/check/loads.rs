//! Promise 1: every query of a key but the first has a reason.

use super::{Checker, Promise, Violation};
use crate::Consistency;
use crate::follow::store::TERM;
use crate::simulation::history::{
    Call, Change, Commit, Hearing, Kind, Mishap, Outcome, Span, Stamp,
};
use crate::simulation::row;
use crate::simulation::scenario::{KEYS, LATENCY, Scenario, millis};

/// The longest until a node tries again to follow, or to pass a barrier.
const NEXT_TRY: u64 = 200;

impl Checker<'_> {
    pub(super) fn one_load(&self) -> Result<(), Violation> {
        let (unbarred, strict) = (self.without_barriers(), self.is_strict());
        let needs_barrier = |load: &Call, key: u64| strict || self.may_seem_absent(load, key);
        for key in 0..KEYS {
            let upsets = self.upsets(key);
            let calls = self.history.calls.iter();
            let loads: Vec<_> = calls.filter(|call| call.loads.contains(&key)).collect();
            for (at, second) in loads.iter().enumerate().skip(1) {
                let first = loads[at - 1];
                let between = self.leased(first).to(second.span.start);
                let upset = upsets.iter().any(|upset| upset.meets(between))
                    || self.is_voided(first.value_of(key), between)
                    || [first, second].iter().any(|it| self.was_passed_over(it, key, &loads))
                    || ([first, second].iter().any(|it| needs_barrier(it, key))
                        && unbarred.iter().any(|it| it.meets(between)));
                if !upset && !self.is_spent(first, key, second) && self.halved(second).is_none() {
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

    /// Two nodes do not load one group of the list at the same time.
    pub(super) fn one_fill(&self) -> Result<(), Violation> {
        let mut upsets: Vec<_> = self.lease_faults().collect();
        upsets.extend(self.without_barriers().into_iter().filter(|_| self.is_strict()));
        for (index, change) in self.history.changes.iter().enumerate() {
            // A clear ends the lease's epoch, and a node that owes a change keeps off the list.
            if matches!(change.kind, Kind::Clear | Kind::SoftClear(_) | Kind::Tag(_))
                || change.outcome != Outcome::Acknowledged
            {
                upsets.push(self.unsettled(index, change));
            }
        }
        let fills: Vec<_> = self.history.calls.iter().filter(|it| it.fills.is_some()).collect();
        for (at, second) in fills.iter().enumerate() {
            for first in fills[..at].iter().filter(|it| it.fills == second.fills) {
                let between = self.leased(first).minus(2 * LATENCY).to(second.span.start);
                if first.span.meets(second.span) && !upsets.iter().any(|it| it.meets(between)) {
                    return Promise::OneLoad.broken(0, format!("{second:?} is beside {first:?}"));
                }
            }
        }
        Ok(())
    }

    fn is_strict(&self) -> bool {
        self.scenario.consistency == Consistency::Strict
    }

    /// The load found no row, or the cache may still have held an absence from before the row came.
    fn may_seem_absent(&self, load: &Call, key: u64) -> bool {
        let life = 2 * self.scenario.absent_ttl + self.scenario.longest_load();
        let mut inserts =
            self.history.rows[key as usize].windows(2).filter(|it| it[0].value.is_none());
        load.value_of(key).is_none()
            || inserts.any(|it| {
                it[1].at.to(it[1].at.plus(life)).meets(self.leased(load).to(load.span.end))
            })
    }

    /// A tag of this value was invalidated or, for an absence that tags void, any.
    fn is_voided(&self, value: Option<u64>, during: Span) -> bool {
        let voids = |kind| match value {
            None => self.scenario.depends() && matches!(kind, Kind::Tag(_)),
            Some(value) => kind == Kind::Tag(row::tag(value)),
        };
        let mut changes = self.history.changes.iter().enumerate();
        changes.any(|(index, it)| voids(it.kind) && self.unsettled(index, it).meets(during))
    }

    /// Its node may have waited through another's load or a write that a tag made void, and then queried
    /// with no lease.
    fn was_passed_over(&self, load: &Call, key: u64, loads: &[&Call]) -> bool {
        let waiting = self.leased(load).minus(self.scenario.lease).to(load.span.start);
        let is_void_load = |other: &&Call| {
            other.node != load.node
                && waiting.meets(other.span.end.to(other.span.end))
                && self.is_voided(other.value_of(key), self.leased(other).to(load.span.start))
        };
        let is_void_write = |commit: &Commit| {
            commit.by.map(|index| self.history.changes[index].span).is_some_and(|write| {
                waiting.meets(write.end.to(write.end))
                    && self.is_voided(commit.value, write.start.to(load.span.start))
            })
        };
        loads.iter().any(is_void_load) || self.history.rows[key as usize].iter().any(is_void_write)
    }

    /// The spans in which barriers may fail, so that a reader who needs one queries for itself. That
    /// is until a node follows, and after anything that holds the follower up.
    fn without_barriers(&self) -> Vec<Span> {
        let Scenario { followed, consistency, max_lag, .. } = *self.scenario;
        if !followed || consistency == Consistency::Local {
            return Vec::new();
        }
        let starts = self.history.starts.iter().map(|at| at.to(at.plus(max_lag)));
        let faults = self.history.faults.iter().filter_map(|fault| {
            let mending = match fault.what {
                Mishap::Eviction(_) | Mishap::ListEviction => return None,
                Mishap::Barrier | Mishap::Gap(_) => NEXT_TRY,
                _ => millis(TERM) + 2 * NEXT_TRY,
            };
            Some(fault.span.start.to(fault.span.end.plus(mending + 2 * max_lag)))
        });
        starts.chain(faults).collect()
    }

    /// The earliest that a load can have got its lease over a healthy link.
    fn leased(&self, load: &Call) -> Stamp {
        let own = load.span.start.minus(self.scenario.wait + 2 * LATENCY);
        // Its batch may have held the lease while it waited for another key's copy.
        let held_up = self.history.faults.iter().filter(|it| {
            it.what == Mishap::SideLink(load.node, "read_copy")
                && load.fills.is_none()
                && it.span.meets(own.to(load.span.start))
        });
        let own = held_up.map(|it| it.span.start).fold(own, Stamp::min);
        self.halved(load).map_or(own, |batch| self.leased(batch))
    }

    /// The failed batch that this load is a half of, and whose flights and leases it goes on with.
    fn halved(&self, load: &Call) -> Option<&Call> {
        self.history.calls.iter().rfind(|batch| {
            let search =
                batch.span.end.to(batch.span.end.plus(self.scenario.wait + self.scenario.timeout));
            (batch.node == load.node && batch.found.is_none())
                && (1..batch.loads.len()).contains(&load.loads.len())
                && load.loads.iter().all(|key| batch.loads.contains(key))
                && search.meets(load.span.start.to(load.span.start))
        })
    }

    /// The first load failed, or what it found is old enough to be refreshed.
    fn is_spent(&self, first: &Call, key: u64, second: &Call) -> bool {
        let life = match &first.found {
            None => 0,
            Some(_) if first.value_of(key).is_some() => self.scenario.ttl * 7 / 10,
            Some(_) => self.scenario.absent_ttl,
        };
        first.span.end.ms + life <= second.span.start.ms + 2 * LATENCY
    }

    /// The spans in which the key's entry or lease may be lost, or a node may load without one.
    fn upsets(&self, key: u64) -> Vec<Span> {
        let evictions = self.history.faults.iter().filter(|it| it.what == Mishap::Eviction(key));
        let changes = self.history.changes.iter().enumerate();
        let names_key =
            |change: &Change| !matches!(change.kind, Kind::Tag(_)) && change.keys.contains(&key);
        let changes = changes.filter(|(_, change)| names_key(change));
        let changes = changes.flat_map(|(index, change)| {
            [self.unsettled(index, change)].into_iter().chain(self.reopened(index, change))
        });
        self.lease_faults().chain(evictions.map(|it| it.span)).chain(changes).collect()
    }

    /// From a rollback of the key's shard, which may bring a write's mark back, to that write's deadline.
    /// What is loaded under the mark is kept only until then.
    fn reopened(&self, index: usize, change: &Change) -> Option<Span> {
        let (Kind::Write, [key]) = (change.kind, &change.keys[..]) else { return None };
        let shard = self.scenario.topology.shard_of_key(&key.to_string());
        let open = change.span.start.to(self.latest_deadline(index, change));
        let rollback = self.history.faults.iter().find(|fault| {
            matches!(fault.what, Mishap::Shard(it, _) if it == shard) && fault.span.meets(open)
        })?;
        Some(rollback.span.start.to(open.end))
    }

    /// The spans in which any key's lease may be lost.
    fn lease_faults(&self) -> impl Iterator<Item = Span> {
        use Mishap::*;
        let faults = self.history.faults.iter();
        let faults = faults.filter(|it| matches!(it.what, Link(..) | Crash(_) | Flush | Shard(..)));
        // A node counts as out of touch, or stays in the old epoch, until it next hears.
        faults.map(|fault| fault.span.start.to(fault.span.end.plus(self.scenario.max_lag)))
    }

    pub(super) fn unsettled(&self, index: usize, change: &Change) -> Span {
        let crash = self.history.crash(change.node).max(change.span.start);
        let end = self.shared(index, change).unwrap_or(crash);
        change.span.start.to(match change.kind {
            Kind::Clear | Kind::SoftClear(_) | Kind::Tag(_) => end.plus(self.scenario.max_lag),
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
        let hearings = self.history.hearings.iter().chain(&self.history.rereads);
        let mut hearings = hearings.filter(|it| it.node == first.node);
        let changes = self.history.changes.iter().enumerate();
        let mut own = changes.filter(|(_, it)| it.node == first.node && it.keys.contains(&key));
        // A list fences the hot keys that it places, and with the store away no lease holds the next load back.
        let is_placed = |it: &Hearing| {
            it.node == first.node && it.keys.contains(&key) && it.span.meets(between)
        };
        let by_list = (self.scenario.declares_hot || self.scenario.hot_threshold.is_some())
            && self.was_troubled(first.node, between)
            && self.history.placings.iter().any(is_placed);
        by_list
            || hearings.any(|it| (it.afresh || it.keys.contains(&key)) && it.span.meets(between))
            || own.any(|(index, change)| self.unsettled(index, change).meets(between))
    }
}
