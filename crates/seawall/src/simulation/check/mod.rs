//! Holds a history against the five promises.

mod answers;
mod loads;

use std::fmt;

use super::history::{Change, History, Kind, NodeId, Outcome, Span, Stamp};
use super::scenario::Scenario;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Promise {
    OneLoad,
    NoOldValue,
    AbsentIsAbsent,
    Budget,
    Bounded,
}

pub(super) struct Violation {
    pub(super) promise: Promise,
    pub(super) key: u64,
    what: String,
}

struct Checker<'a> {
    scenario: &'a Scenario,
    history: &'a History,
}

pub(super) fn all(scenario: &Scenario, history: &History) -> Result<(), Violation> {
    let checker = Checker { scenario, history };
    checker.answers()?;
    checker.budget()?;
    checker.one_load()?;
    checker.bounded()
}

impl Promise {
    fn broken(self, key: u64, what: String) -> Result<(), Violation> {
        Err(Violation { promise: self, key, what })
    }
}

impl Checker<'_> {
    fn budget(&self) -> Result<(), Violation> {
        let calls = &self.history.calls;
        for call in calls {
            let start = call.span.start.to(call.span.start);
            let running = calls.iter().filter(|it| it.node == call.node && it.span.meets(start));
            if running.count() > self.scenario.concurrency as usize {
                return Promise::Budget.broken(0, format!("{call:?} is one too many"));
            }
        }
        Ok(())
    }

    fn bounded(&self) -> Result<(), Violation> {
        let Scenario { lease, store_timeout, .. } = *self.scenario;
        // A reader may wait out another node's load and then its own, and may have to look again.
        let catch_up = 4 * store_timeout;
        let read = 3 * (catch_up + 2 * lease + 2 * self.scenario.longest_load());
        let change = 2 * catch_up + 4 * store_timeout + self.scenario.write_deadline();
        let took = |span: Span| span.end.ms - span.start.ms;
        if let Some(slow) = self.history.reads.iter().find(|it| took(it.span) > read) {
            return Promise::Bounded.broken(slow.key, format!("{slow:?} took too long"));
        }
        let mut answered = self.history.changes.iter().filter(|it| it.span.end < Stamp::NEVER);
        if let Some(slow) = answered.find(|it| took(it.span) > change) {
            return Promise::Bounded.broken(slow.keys[0], format!("{slow:?} took too long"));
        }
        self.history.leftovers.first().map_or(Ok(()), |it| Promise::Bounded.broken(0, it.clone()))
    }

    /// When the store has surely heard of a change, if its node lived to tell it.
    fn shared(&self, index: usize, change: &Change) -> Option<Stamp> {
        match change.outcome {
            Outcome::Acknowledged => Some(change.span.end),
            Outcome::NotShared | Outcome::NotCommitted => {
                self.replayed(change.node, change.span.end)
            }
            Outcome::Unknown => self.replayed(change.node, self.latest_deadline(index, change)),
            Outcome::Unanswered => None,
        }
    }

    /// The end of the node's first spell of health after `from` that is long enough for a replay.
    fn replayed(&self, node: NodeId, mut from: Stamp) -> Option<Stamp> {
        let spell = |from: Stamp| from.to(from.plus(self.scenario.replay_time()));
        while let Some(trouble) = self.history.troubles(node).find(|it| it.meets(spell(from))) {
            from = trouble.end.plus(1);
        }
        Some(spell(from).end).filter(|end| *end < self.history.crash(node))
    }

    /// A write's deadline is counted from its `begin`, which is over before the origin is called.
    fn latest_deadline(&self, index: usize, change: &Change) -> Stamp {
        debug_assert_eq!(change.kind, Kind::Write);
        let call = self.history.calls.iter().find(|call| call.write == Some(index));
        let over = change.span.end.min(self.history.crash(change.node)).max(change.span.start);
        call.map_or(over, |call| call.span.start).plus(self.scenario.write_deadline())
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.promise, self.what)
    }
}
