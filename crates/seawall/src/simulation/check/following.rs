//! What following adds to promises 2 and 3. The follower's invalidations are changes like any
//! other, so what is left to check is that it makes them, and that the gate and barriers wait for them.

use super::{Checker, Promise, Violation};
use crate::simulation::history::{Answer, Change, Kind, Mishap, Outcome, Read, Stamp};
use crate::soft_clears::Flaw;
use crate::{Consistency, Source};

const SUSPECT: Kind = Kind::SoftClear(Flaw::Suspect);

impl Checker<'_> {
    pub(super) fn following(&self) -> Result<(), Violation> {
        // A known limit: a node that crashes loses its repeats.
        let mut faults = self.history.faults.iter();
        let repeats_lost =
            self.scenario.replica_lag > 0 && faults.any(|it| matches!(it.what, Mishap::Crash(_)));
        let followed_up = self.history.followed_up.filter(|_| !repeats_lost);
        let has_suspects = self.history.changes.iter().any(|it| it.kind == SUSPECT);
        for read in self.history.reads.iter().filter(|_| self.scenario.followed) {
            let Ok(answer) = read.answer else { continue };
            if answer.source == Source::Filter && self.is_unapplied(read) {
                let what = format!("{read:?} was rejected while following was behind");
                return Promise::AbsentIsAbsent.broken(read.key, what);
            }
            if let Some(owed) = self.owed_commits(read, answer)
                && self.predates(read, answer, owed)
            {
                let promise = answer.value.map_or(Promise::AbsentIsAbsent, |_| Promise::NoOldValue);
                return promise
                    .broken(read.key, format!("{read:?} lacks a commit before {owed:?}"));
            }
            let last = self.history.rows[read.key as usize].last().and_then(|it| it.value);
            let is_right = answer.value == last || (answer.stale && has_suspects);
            if followed_up.is_some_and(|at| at < read.span.start) && !is_right {
                return Promise::NoOldValue.broken(read.key, format!("{read:?} was not followed"));
            }
        }
        Ok(())
    }

    /// The time before which the answer must show every commit, whoever made it.
    fn owed_commits(&self, read: &Read, answer: Answer) -> Option<Stamp> {
        let syncs = self.history.syncs.iter();
        let synced = syncs.filter(|(node, span)| *node == read.node && span.end < read.span.start);
        match (self.scenario.consistency, answer.value) {
            // A known limit: a replica that lags can show the old row after any barrier.
            _ if self.scenario.replica_lag > 0 => None,
            (Consistency::Strict, _) | (Consistency::Safe, None) => Some(read.span.start),
            // It may be suspect.
            _ if answer.stale => None,
            _ => synced.map(|(_, span)| span.start).max(),
        }
    }

    fn predates(&self, read: &Read, answer: Answer, owed: Stamp) -> bool {
        let states = &self.history.rows[read.key as usize];
        let since = &states[states.iter().rposition(|it| it.at < owed).unwrap_or(0)..];
        !since.iter().any(|it| it.value == answer.value && it.at < read.span.end)
    }

    /// The row has been there for over `max_lag`, and no acknowledged change has named it since.
    fn is_unapplied(&self, read: &Read) -> bool {
        let states = &self.history.rows[read.key as usize];
        let states = states.iter().rev().filter(|commit| commit.at < read.span.end);
        let due = read.span.start.minus(self.scenario.max_lag);
        let Some(commit) = states.take_while(|it| it.value.is_some()).find(|it| it.at < due) else {
            return false;
        };
        let applies = |change: &Change| {
            matches!(change.kind, Kind::Invalidation | Kind::Clear | SUSPECT)
                && change.outcome == Outcome::Acknowledged
                && change.keys.contains(&read.key)
                && commit.at < change.span.start
                && change.span.end < read.span.end
        };
        !self.history.changes.iter().any(applies)
    }
}
