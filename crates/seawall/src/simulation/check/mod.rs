//! Holds a history against promises 1 to 5, and counts the entries that each event cost.

mod answers;
mod budget;
mod costs;
mod following;
mod loads;
mod pages;

use std::fmt;

pub(super) use self::costs::{Cause, Cost, Costs};
use super::history::{Change, Fault, History, Kind, Mishap, NodeId, Outcome, Span, Stamp};
use super::scenario::Scenario;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Promise {
    OneLoad,
    NoOldValue,
    AbsentIsAbsent,
    /// Promises 2 and 3 for a list: a page is in order, and leaves no row out.
    WholePage,
    Budget,
    Bounded,
}

#[derive(Debug)]
pub(super) struct Violation {
    pub(super) promise: Promise,
    pub(super) key: u64,
    what: String,
}

struct Checker<'a> {
    scenario: &'a Scenario,
    history: &'a History,
    /// For each node, the spans in which its calls about keys or the feed went wrong.
    troubles: Vec<Vec<Span>>,
}

pub(super) fn all(scenario: &Scenario, history: &History) -> Result<(), Violation> {
    let checker = Checker::new(scenario, history);
    let floors = checker.floors()?;
    checker.answers(&floors)?;
    checker.pages(&floors)?;
    checker.following()?;
    checker.budget()?;
    checker.one_load()?;
    checker.one_fill()?;
    checker.bounded()
}

pub(super) fn costs(scenario: &Scenario, history: &History) -> Costs {
    Checker::new(scenario, history).costs()
}

impl Promise {
    fn broken(self, key: u64, what: String) -> Result<(), Violation> {
        Err(Violation { promise: self, key, what })
    }
}

impl<'a> Checker<'a> {
    fn new(scenario: &'a Scenario, history: &'a History) -> Self {
        let mut troubles = vec![Vec::new(); history.starts.len()];
        for fault in &history.faults {
            if let Mishap::Link(node, _) = fault.what {
                troubles[node].push(fault.span);
            }
        }
        Self { scenario, history, troubles }
    }

    fn bounded(&self) -> Result<(), Violation> {
        let Scenario { lease, store_timeout, max_lag, .. } = *self.scenario;
        // A reader may wait out another node's load and then its own, and may have to look again.
        let catch_up = 4 * store_timeout;
        let read = 3 * (catch_up + 2 * lease + 2 * self.scenario.longest_load());
        // After a shard's loss, a change also waits out the start of a roll call.
        let is_loss = |fault: &Fault| matches!(fault.what, Mishap::Shard(..) | Mishap::Flush);
        let roll_call = if self.history.faults.iter().any(is_loss) { max_lag / 2 } else { 0 };
        let change = 2 * catch_up + 4 * store_timeout + self.scenario.write_deadline() + roll_call;
        let took = |span: Span| span.end.ms - span.start.ms;
        if let Some(slow) = self.history.reads.iter().find(|it| took(it.span) > read) {
            return Promise::Bounded.broken(slow.key, format!("{slow:?} took too long"));
        }
        // A page is tried three times, each with a read of its order and one of its rows.
        if let Some(slow) = self.history.pages.iter().find(|it| took(it.span) > 6 * read) {
            return Promise::Bounded.broken(0, format!("{slow:?} took too long"));
        }
        let mut answered = self.history.changes.iter().filter(|it| it.span.end < Stamp::NEVER);
        if let Some(slow) = answered.find(|it| took(it.span) > change) {
            return Promise::Bounded.broken(slow.keys[0], format!("{slow:?} took too long"));
        }
        self.history.leftovers.first().map_or(Ok(()), |it| Promise::Bounded.broken(0, it.clone()))
    }

    /// When the store has surely heard the last of a change, if its node lived to tell it. With an
    /// origin that lags, that is the change's repeat.
    fn shared(&self, index: usize, change: &Change) -> Option<Stamp> {
        let first = match change.outcome {
            Outcome::Acknowledged => change.span.end,
            Outcome::NotShared | Outcome::NotCommitted => {
                self.replayed(change.node, change.span.end)?
            }
            Outcome::Unknown => self.replayed(change.node, self.latest_deadline(index, change))?,
            Outcome::Unanswered => return None,
        };
        match self.scenario.replica_lag {
            0 => Some(first),
            // A soft clear's repeat that fails is tried again only after another lag.
            lag if matches!(change.kind, Kind::SoftClear(_)) => {
                self.healthy_for(lag + self.scenario.replay_time(), change.node, first.plus(lag))
            }
            lag => self.replayed(change.node, first.plus(lag)),
        }
    }

    /// The end of the node's first spell of health after `from` that is long enough for a replay.
    fn replayed(&self, node: NodeId, from: Stamp) -> Option<Stamp> {
        self.healthy_for(self.scenario.replay_time(), node, from)
    }

    fn healthy_for(&self, millis: u64, node: NodeId, mut from: Stamp) -> Option<Stamp> {
        let spell = |from: Stamp| from.to(from.plus(millis));
        while let Some(trouble) = self.troubles[node].iter().find(|it| it.meets(spell(from))) {
            from = trouble.end.plus(1);
        }
        Some(spell(from).end).filter(|end| *end < self.history.crash(node))
    }

    fn was_troubled(&self, node: NodeId, during: Span) -> bool {
        self.troubles[node].iter().any(|trouble| trouble.meets(during))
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
