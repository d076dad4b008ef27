//! What each key has been, and whether an answer keeps the promises.
//!
//! A key has one writer at a time, so its writes have an order. A read may give the state of any
//! write that had begun, unless a later one was acknowledged long enough before the read was sent.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// No read takes this long, so nothing older can matter.
const MEMORY: Duration = Duration::from_secs(120);

/// The row's version, or `None` if there is no row.
pub(crate) type State = Option<u64>;

#[derive(Debug)]
pub(crate) struct Write {
    pub(crate) state: State,
    /// When it was acknowledged, and by which node. A write that failed may still have committed.
    pub(crate) acknowledged: Option<(Instant, String)>,
}

#[derive(Debug)]
pub(crate) struct Read<'a> {
    pub(crate) state: State,
    pub(crate) stale: bool,
    pub(crate) sent: Instant,
    pub(crate) node: &'a str,
}

#[derive(Debug)]
pub(crate) struct History(pub(crate) VecDeque<Write>);

impl History {
    pub(crate) fn new(state: State) -> Self {
        Self([Write { state, acknowledged: None }].into())
    }

    pub(crate) fn begin(&mut self, state: State) {
        let ancient = |write: &Write| {
            write.acknowledged.as_ref().is_some_and(|(at, _)| at.elapsed() > MEMORY)
        };
        self.0.drain(..self.0.iter().rposition(ancient).unwrap_or(0));
        self.0.push_back(Write { state, acknowledged: None });
    }

    pub(crate) fn acknowledge(&mut self, node: &str) {
        self.0.back_mut().unwrap().acknowledged = Some((Instant::now(), node.into()));
    }

    /// `lag` is how long another node's write may take to replace a value.
    pub(crate) fn allows(&self, read: &Read, lag: Duration) -> bool {
        let binds = |write: &Write| match &write.acknowledged {
            Some((at, node)) if node == read.node || read.state.is_none() => *at < read.sent,
            Some((at, _)) => !read.stale && *at + lag < read.sent,
            None => false,
        };
        let earliest = self.0.iter().rposition(binds).unwrap_or(0);
        let may_be_stale = read.state.is_some() && !lag.is_zero();
        (may_be_stale || !read.stale) && self.0.range(earliest..).any(|it| it.state == read.state)
    }
}
