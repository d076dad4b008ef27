//! The order of steps on the node that follows, whatever the database.
//!
//! ```text
//! read whole transactions -> wait until queries see them -> invalidate -> record the position
//! -> tell the database
//! ```

use std::collections::VecDeque;

use anyhow::{Result, ensure};
use seawall::{Cache, Follower, Lead};
use tokio::time::{Duration, Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;

use super::changes::Changes;
use crate::row::Row;

/// How long a change waits for others, so that under load each step takes many.
const GATHER: Duration = Duration::from_millis(5);

/// How long the log may be silent while it has more, and a commit may stay invisible.
const PATIENCE: Duration = Duration::from_secs(30);

/// Where a database's log can be opened.
pub(in crate::origin) trait Source: Send + Sync + 'static {
    /// Starts at `position`, or at the end if it cannot.
    fn open(
        &self,
        position: Option<&str>,
    ) -> impl Future<Output = Result<(impl Log, Start)>> + Send;
}

#[derive(PartialEq)]
pub(in crate::origin) enum Start {
    Unbroken,
    /// Any change may have been missed.
    Afresh,
}

/// An open log. Its places are numbers that rise.
pub(in crate::origin) trait Log: Send {
    /// Reads one message. Nothing is lost if the future is dropped.
    fn read(&mut self, changes: &mut Changes) -> impl Future<Output = Result<()>> + Send;

    /// The place that has been read up to, unless that is within a transaction.
    fn reached(&self) -> Option<u64>;

    /// Asks where the log ends now, and looks for changes that it does not show. This comes before
    /// the first read.
    fn probe(&mut self, changes: &mut Changes) -> impl Future<Output = Result<u64>> + Send;

    /// Whether queries see every commit that has been read. A commit is logged before they do.
    fn visible(&mut self) -> impl Future<Output = Result<bool>> + Send {
        async { Ok(true) }
    }

    /// What [`Source::open`] needs to go on from the place that has been reached.
    fn position(&self) -> String;

    /// Lets the database forget what has been read.
    fn acknowledge(&mut self) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    fn held_bytes(&self) -> Option<u64> {
        None
    }
}

pub(super) struct Task {
    pub(super) origin: String,
    pub(super) follower: Follower,
    pub(super) caches: Vec<Cache<String, Row>>,
    /// The time between probes.
    pub(super) tick: Duration,
    pub(super) stop: CancellationToken,
}

impl Task {
    /// Follows whenever no other node does, until it is stopped.
    pub(super) async fn run(self, source: impl Source) {
        let mut last_fault = String::new();
        while let Some(lead) = self.stop.run_until_cancelled(self.follower.lead()).await {
            let began = Instant::now();
            let Some(Err(fault)) = self.stop.run_until_cancelled(self.follow(&lead, &source)).await
            else {
                return lead.resign(None).await;
            };
            let fault = format!("{fault:#}");
            if fault != last_fault || began.elapsed() > PATIENCE {
                tracing::warn!(origin = %self.origin, "following stopped: {fault}");
            }
            lead.resign(Some(&fault)).await;
            last_fault = fault;
            // Another node, which may reach the database, gets the first try.
            self.stop.run_until_cancelled(sleep(Duration::from_secs(1))).await;
        }
    }

    async fn follow(&self, lead: &Lead, source: &impl Source) -> Result<()> {
        let mut changes = Changes::new(self.caches.len());
        let positions: Vec<_> =
            self.caches.iter().map(|cache| lead.position(cache.name())).collect();
        let position = positions.iter().flatten().next().copied();
        let (mut log, start) = source.open(position).await?;
        tracing::info!(origin = %self.origin, "this node follows the database");
        if start == Start::Afresh {
            changes.everything();
            if position.is_some() {
                tracing::warn!(origin = %self.origin, "changes may have been missed; clearing its caches");
            }
        }
        (0..positions.len()).filter(|i| positions[*i].is_none()).for_each(|i| changes.cache(i));
        let mut probes = Probes::new(self.tick);
        loop {
            gather(&mut log, &mut changes, &mut probes).await?;
            let (give_up, mut pause) = (Instant::now() + PATIENCE, Duration::from_millis(1));
            while !log.visible().await? {
                ensure!(
                    Instant::now() < give_up,
                    "a commit is in the log, but queries do not see it"
                );
                sleep(pause).await;
                pause = (pause * 2).min(self.tick);
            }
            changes.apply(&self.caches).await?;
            let current_at = log.reached().and_then(|reached| probes.passed(reached));
            lead.advance(&log.position(), current_at.map(|at| at.elapsed()), log.held_bytes())
                .await?;
            log.acknowledge().await?;
        }
    }
}

/// Reads up to the end of a transaction, once there is something to apply or to record.
async fn gather(log: &mut impl Log, changes: &mut Changes, probes: &mut Probes) -> Result<()> {
    let (mut heard, mut enough) = (Instant::now(), None);
    loop {
        let now = Instant::now();
        if now >= probes.next {
            probes.add(now, log.probe(changes).await?);
        }
        let mut until = probes.next;
        if let Some(reached) = log.reached() {
            if !changes.is_empty() {
                until = until.min(*enough.get_or_insert(now + GATHER));
            }
            if probes.waiting.front().is_some_and(|(_, end)| *end <= reached)
                || enough.is_some_and(|enough| now >= enough)
            {
                return Ok(());
            }
        }
        match timeout_at(until, log.read(changes)).await {
            Ok(outcome) => heard = outcome.map(|()| now)?,
            Err(_) => {
                ensure!(heard.elapsed() < PATIENCE, "the database has stopped sending its log")
            }
        }
        // Messages that are already buffered never make the task wait.
        tokio::task::consume_budget().await;
    }
}

/// When the log was seen to end where. Having read that far, following is current as of then.
struct Probes {
    tick: Duration,
    next: Instant,
    waiting: VecDeque<(Instant, u64)>,
}

impl Probes {
    fn new(tick: Duration) -> Self {
        Self { tick, next: Instant::now(), waiting: VecDeque::new() }
    }

    fn add(&mut self, asked: Instant, end: u64) {
        self.next = Instant::now() + self.tick;
        self.waiting.truncate(1000);
        self.waiting.push_back((asked, end));
    }

    fn passed(&mut self, reached: u64) -> Option<Instant> {
        let count = self.waiting.iter().take_while(|(_, end)| *end <= reached).count();
        self.waiting.drain(..count).next_back().map(|(asked, _)| asked)
    }
}
