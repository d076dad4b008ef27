//! What callers, the origin and the network saw. Nothing here comes from inside a cache.

use std::fmt::{self, Debug};

use super::row::Rank;
use crate::soft_clears::Flaw;
use crate::{ErrorKind, Source};

/// A node from its start to its crash. Its successor has another number.
pub(super) type NodeId = usize;

/// A time, and a place in the order of all that happened in that millisecond.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Stamp {
    pub(super) ms: u64,
    pub(super) tick: u64,
}

impl Stamp {
    pub(super) const NEVER: Self = Self { ms: u64::MAX / 2, tick: 0 };

    pub(super) fn plus(self, ms: u64) -> Self {
        Self { ms: self.ms + ms, ..self }
    }

    pub(super) fn minus(self, ms: u64) -> Self {
        Self { ms: self.ms.saturating_sub(ms), tick: 0 }
    }

    pub(super) fn to(self, end: Self) -> Span {
        Span { start: self, end }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Span {
    pub(super) start: Stamp,
    pub(super) end: Stamp,
}

impl Span {
    pub(super) fn meets(self, other: Self) -> bool {
        self.start <= other.end && other.start <= self.end
    }
}

#[derive(Default, PartialEq)]
pub(super) struct History {
    /// For each key, every state that its row has had, in order.
    pub(super) rows: Vec<Vec<Commit>>,
    pub(super) reads: Vec<Read>,
    pub(super) pages: Vec<PageRead>,
    pub(super) changes: Vec<Change>,
    pub(super) calls: Vec<Call>,
    pub(super) hearings: Vec<Hearing>,
    /// Reads from behind the place that the node's filter or tail has reached, which either may have made.
    pub(super) rereads: Vec<Hearing>,
    /// The changed keys that a node's list was given to place.
    pub(super) placings: Vec<Hearing>,
    pub(super) stored: Vec<Stored>,
    pub(super) reports: Vec<BudgetReport>,
    pub(super) faults: Vec<Fault>,
    /// When each node started.
    pub(super) starts: Vec<Stamp>,
    /// From when following had been current since the last commit, with nothing left to repeat.
    pub(super) followed_up: Option<Stamp>,
    /// Each `sync` that succeeded.
    pub(super) syncs: Vec<(NodeId, Span)>,
    pub(super) copies_read: u64,
    /// What was still wrong when the faults had long ceased.
    pub(super) leftovers: Vec<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Commit {
    pub(super) at: Stamp,
    /// The millisecond from which queries see it.
    pub(super) visible: u64,
    /// No two commits have the same value.
    pub(super) value: Option<u64>,
    /// The index in `changes` of the write that made it.
    pub(super) by: Option<usize>,
}

#[derive(Debug, PartialEq)]
pub(super) struct Read {
    pub(super) node: NodeId,
    pub(super) key: u64,
    pub(super) span: Span,
    pub(super) answer: Result<Answer, ErrorKind>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Answer {
    pub(super) value: Option<u64>,
    pub(super) stale: bool,
    pub(super) source: Source,
}

/// A page of the list that was answered.
#[derive(Debug, PartialEq)]
pub(super) struct PageRead {
    pub(super) node: NodeId,
    pub(super) span: Span,
    pub(super) group: u64,
    pub(super) after: Option<Rank>,
    pub(super) offset: usize,
    pub(super) limit: usize,
    /// Each item's rank, by the score that the page gave it, and its value.
    pub(super) items: Vec<(Rank, u64)>,
    pub(super) stale: bool,
    pub(super) source: Source,
}

#[derive(Debug, PartialEq)]
pub(super) struct Change {
    pub(super) node: NodeId,
    pub(super) kind: Kind,
    pub(super) keys: Vec<u64>,
    pub(super) span: Span,
    pub(super) outcome: Outcome,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Write,
    Invalidation,
    /// An invalidation of this tag. It names every key, but binds only values that have the tag.
    Tag(u64),
    /// If it makes entries suspect, it binds only the answers that are not marked stale.
    SoftClear(Flaw),
    Clear,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Outcome {
    Acknowledged,
    /// It holds on its node, and the store is yet to hear.
    NotShared,
    NotCommitted,
    /// The caller was told so, or hung up.
    Unknown,
    /// Its node died first, or it is a soft clear that failed. It may or may not take effect.
    Unanswered,
}

/// A call to the origin, until it was answered or dropped.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Call {
    pub(super) node: NodeId,
    pub(super) span: Span,
    /// Empty for a write, a chunk of a scan or a list's query.
    pub(super) loads: Vec<u64>,
    /// The keys and values of the rows that it read. `None` if the call failed.
    pub(super) found: Option<Vec<(u64, u64)>>,
    pub(super) write: Option<usize>,
    /// The group whose best rows it loads for the list.
    pub(super) fills: Option<u64>,
}

impl Call {
    pub(super) fn value_of(&self, key: u64) -> Option<u64> {
        self.found.iter().flatten().find(|(found, _)| *found == key).map(|(_, value)| *value)
    }
}

/// The store said that it had taken an entry.
#[derive(Debug, PartialEq)]
pub(super) struct Stored {
    pub(super) key: u64,
    pub(super) at: Stamp,
    pub(super) fresh_ms: u64,
}

/// A report on the budget that was answered.
#[derive(Debug, PartialEq)]
pub(super) struct BudgetReport {
    pub(super) node: NodeId,
    pub(super) span: Span,
    /// The size of the fleet, as the answer gave it.
    pub(super) nodes: u32,
}

/// A read of the feed that was answered.
#[derive(Debug, PartialEq)]
pub(super) struct Hearing {
    pub(super) node: NodeId,
    pub(super) span: Span,
    pub(super) keys: Vec<u64>,
    /// The node went to the feed's end without reading what came before.
    pub(super) afresh: bool,
}

#[derive(Debug, PartialEq)]
pub(super) struct Fault {
    pub(super) span: Span,
    pub(super) what: Mishap,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Mishap {
    /// The named call to the store failed, was slow or ran twice.
    Link(NodeId, &'static str),
    /// The same for a copy, the budget or the follower's role, which excuses no answer, and no load by itself.
    SideLink(NodeId, &'static str),
    /// The origin did not say where its log ends.
    Barrier,
    Crash(NodeId),
    /// The node is too far behind the feed to catch up.
    Gap(NodeId),
    Eviction(u64),
    ListEviction,
    /// Every shard lost everything.
    Flush,
    /// It lasts until every node can use the shard's primary again.
    Shard(usize, StoreEvent),
}

/// Each may take the shard back to an earlier state.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum StoreEvent {
    Restart,
    /// The replica takes over from a primary that has stopped.
    Failover,
    /// The replica takes over, and the old primary goes on acknowledging for a while.
    Deposal,
    /// The former primary takes over again.
    Return,
}

impl History {
    pub(super) fn crash(&self, node: NodeId) -> Stamp {
        let crash = self.faults.iter().find(|fault| fault.what == Mishap::Crash(node));
        crash.map_or(Stamp::NEVER, |fault| fault.span.start)
    }

    /// Everything that bears on the budget, a line each, in order.
    pub(super) fn story_of_budget(&self) -> String {
        let calls = self.calls.iter().map(|it| (it.span.start, format!("{it:?}\n")));
        let reports = self.reports.iter().map(|it| (it.span.end, format!("{it:?}\n")));
        self.in_order_with_faults(calls.chain(reports).collect())
    }

    fn in_order_with_faults(&self, mut lines: Vec<(Stamp, String)>) -> String {
        lines.extend(self.faults.iter().map(|it| (it.span.start, format!("{it:?}\n"))));
        lines.sort();
        lines.into_iter().map(|(_, line)| line).collect()
    }

    /// Everything that bears on one key, a line each, in order.
    pub(super) fn story(&self, key: u64) -> String {
        let mut lines = Vec::new();
        let mut tell = |at: Stamp, what: &dyn Debug| lines.push((at, format!("{what:?}\n")));
        self.rows[key as usize].iter().for_each(|it| tell(it.at, it));
        self.reads.iter().filter(|it| it.key == key).for_each(|it| tell(it.span.start, it));
        self.pages.iter().for_each(|it| tell(it.span.start, it));
        let changes = self.changes.iter().enumerate().filter(|(_, it)| it.keys.contains(&key));
        changes.for_each(|it| tell(it.1.span.start, &it));
        let calls = self.calls.iter().filter(|it| it.loads.contains(&key) || it.fills.is_some());
        calls.for_each(|it| tell(it.span.start, it));
        let hearings = self.hearings.iter().filter(|it| it.afresh || it.keys.contains(&key));
        hearings.for_each(|it| tell(it.span.end, it));
        self.in_order_with_faults(lines)
    }
}

impl Debug for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self >= Self::NEVER { f.write_str("never") } else { write!(f, "{}", self.ms) }
    }
}

impl Debug for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}..{:?}", self.start, self.end)
    }
}
