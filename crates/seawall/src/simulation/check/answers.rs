//! Promises 2 and 3: each answer is a state of the row, and no older than the reader is owed.

use super::{Checker, Promise, Violation};
use crate::Consistency;
use crate::simulation::history::{
    Answer, Change, Kind, Mishap, NodeId, Outcome, Read, Span, Stamp,
};

/// From some time on, the key's states before `state` are not to be served.
#[derive(Debug)]
struct Floor {
    change: usize,
    key: u64,
    state: usize,
    from: Stamp,
    binds: Binds,
}

#[derive(Debug)]
enum Binds {
    /// The node that made the change, at once and with no exception.
    Node(NodeId),
    /// Every node, as `consistency` says.
    Fleet,
    /// The same for a write that never ended, of which only the mark speaks. What a node loaded
    /// without the store while it was open knows nothing of the mark, and goes stale.
    Mark(Span),
}

impl Checker<'_> {
    pub(super) fn answers(&self) -> Result<(), Violation> {
        let mut floors = Vec::new();
        for (index, change) in self.history.changes.iter().enumerate() {
            for &key in &change.keys {
                self.floors(index, change, key, &mut floors)?;
            }
        }
        let mut reads = self.history.reads.iter();
        reads.try_for_each(|read| read.answer.map_or(Ok(()), |it| self.answer(read, it, &floors)))
    }

    fn floors(
        &self,
        index: usize,
        change: &Change,
        key: u64,
        floors: &mut Vec<Floor>,
    ) -> Result<(), Violation> {
        let states = &self.history.rows[key as usize];
        let state = match change.kind {
            Kind::Write => states.iter().position(|commit| commit.by == Some(index)),
            _ => states.iter().rposition(|commit| commit.at < change.span.start),
        };
        let returned = matches!(change.outcome, Outcome::Acknowledged | Outcome::NotShared);
        if state.map_or(returned, |_| change.outcome == Outcome::NotCommitted) {
            return Promise::NoOldValue.broken(key, format!("{change:?} has the wrong outcome"));
        }
        let Some(state) = state else { return Ok(()) };
        let mut bind = |from, binds| floors.push(Floor { change: index, key, state, from, binds });
        if returned {
            bind(change.span.end, Binds::Node(change.node));
        }
        // A known limit: the origin commits after the deadline, and no writer is there to see it.
        let on_time = states[state].at.ms < change.span.start.ms + self.scenario.write_deadline();
        if let Some(shared) = self.shared(index, change).filter(|_| returned || on_time) {
            bind(shared, Binds::Fleet);
        }
        if change.kind == Kind::Write && change.outcome != Outcome::Acknowledged && on_time {
            let open = change.span.start.to(self.latest_deadline(index, change));
            // The other known limit: the writer is gone, and so is its mark.
            let lost = |what| what == Mishap::Flush || what == Mishap::Eviction(key);
            if !self.history.faults.iter().any(|it| lost(it.what) && it.span.meets(open)) {
                // Readers may still join a load that set out before the commit.
                let landed = states[state].at.plus(self.scenario.longest_load());
                bind(open.end.max(landed), Binds::Mark(open));
            }
        }
        Ok(())
    }

    fn answer(&self, read: &Read, answer: Answer, floors: &[Floor]) -> Result<(), Violation> {
        let promise = answer.value.map_or(Promise::AbsentIsAbsent, |_| Promise::NoOldValue);
        let states = &self.history.rows[read.key as usize];
        let state = states.iter().rposition(|it| it.value == answer.value && it.at < read.span.end);
        let Some(state) = state else {
            return promise.broken(read.key, format!("{read:?} was never so"));
        };
        let strict = self.scenario.consistency == Consistency::Strict;
        if answer.stale && (strict || answer.value.is_none()) {
            return promise.broken(read.key, format!("{read:?} must not be stale"));
        }
        let mut above = floors.iter().filter(|it| it.key == read.key && it.state > state);
        match above.find(|floor| self.binds(floor, read, answer)) {
            Some(floor) => {
                let change = floor.change;
                promise.broken(read.key, format!("{read:?} predates change {change}: {floor:?}"))
            }
            None => Ok(()),
        }
    }

    fn binds(&self, floor: &Floor, read: &Read, answer: Answer) -> bool {
        let lag = match self.scenario.consistency {
            Consistency::Strict => 0,
            Consistency::Safe if answer.value.is_none() => 0,
            _ => self.scenario.max_lag,
        };
        let due = floor.from.plus(lag) < read.span.start;
        match floor.binds {
            Binds::Node(node) => node == read.node && floor.from < read.span.start,
            _ if !answer.stale => due,
            Binds::Fleet => due && !self.is_cut_off(read, floor.from),
            Binds::Mark(open) => {
                let since = open.start.minus(self.scenario.longest_load());
                due && !self.was_troubled(read.node, since.to(read.span.end))
            }
        }
    }

    /// The reader's node has not heard the feed since `from`, and not for want of asking.
    fn is_cut_off(&self, read: &Read, from: Stamp) -> bool {
        let mut hearings = self.history.hearings.iter().filter(|it| it.node == read.node);
        !hearings.any(|it| from < it.span.start && it.span.end < read.span.start)
            && self.was_troubled(read.node, from.to(read.span.end))
    }

    fn was_troubled(&self, node: NodeId, during: Span) -> bool {
        self.history.troubles(node).any(|trouble| trouble.meets(during))
    }
}
