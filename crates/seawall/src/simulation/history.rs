//! What callers, the origin and the network saw. Nothing here comes from inside a cache.

use std::fmt::{self, Debug};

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
    pub(super) changes: Vec<Change>,
    pub(super) calls: Vec<Call>,
    pub(super) hearings: Vec<Hearing>,
    pub(super) faults: Vec<Fault>,
    pub(super) copies_read: u64,
    /// What was still wrong when the faults had long ceased.
    pub(super) leftovers: Vec<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Commit {
    pub(super) at: Stamp,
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
    /// Its node died first.
    Unanswered,
}

/// A call to the origin, until it was answered or dropped.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Call {
    pub(super) node: NodeId,
    pub(super) span: Span,
    /// Empty for a write or a chunk of a scan.
    pub(super) loads: Vec<u64>,
    /// Those of `loads` that have a row. `None` if the call failed.
    pub(super) found: Option<Vec<u64>>,
    pub(super) write: Option<usize>,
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
    /// The same for a copy, which excuses nothing.
    Copy(NodeId, &'static str),
    Crash(NodeId),
    Eviction(u64),
    /// The store lost everything, as in a restart or a failover.
    Flush,
}

impl History {
    pub(super) fn crash(&self, node: NodeId) -> Stamp {
        let crash = self.faults.iter().find(|fault| fault.what == Mishap::Crash(node));
        crash.map_or(Stamp::NEVER, |fault| fault.span.start)
    }

    pub(super) fn troubles(&self, node: NodeId) -> impl Iterator<Item = Span> {
        let ours = move |fault: &&Fault| matches!(fault.what, Mishap::Link(of, _) if of == node);
        self.faults.iter().filter(ours).map(|fault| fault.span)
    }

    /// Everything that bears on one key, a line each, in order.
    pub(super) fn story(&self, key: u64) -> String {
        let mut lines = Vec::new();
        let mut tell = |at: Stamp, what: &dyn Debug| lines.push((at, format!("{what:?}\n")));
        self.rows[key as usize].iter().for_each(|it| tell(it.at, it));
        self.reads.iter().filter(|it| it.key == key).for_each(|it| tell(it.span.start, it));
        let changes = self.changes.iter().enumerate().filter(|(_, it)| it.keys.contains(&key));
        changes.for_each(|it| tell(it.1.span.start, &it));
        let calls = self.calls.iter().filter(|it| it.loads.contains(&key));
        calls.for_each(|it| tell(it.span.start, it));
        let hearings = self.hearings.iter().filter(|it| it.afresh || it.keys.contains(&key));
        hearings.for_each(|it| tell(it.span.end, it));
        self.faults.iter().for_each(|it| tell(it.span.start, it));
        lines.sort();
        lines.into_iter().map(|(_, line)| line).collect()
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
