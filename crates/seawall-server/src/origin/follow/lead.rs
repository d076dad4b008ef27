//! The order of steps on the node that follows, whatever the database.
//!
//! ```text
//! read committed changes -> wait until queries see them -> invalidate -> record the position
//! -> tell the database
//! ```
//!
//! A large transaction takes the first three steps a piece at a time. Only its end is a position.
//!
//! When a reload changes the caches, the turn ends at a recorded position, and the next goes on from it.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::FutureExt;
use seawall::{Follower, Lead};
use tokio::sync::watch;
use tokio::task::unconstrained;
use tokio::time::{Duration, Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::origin::watch::{Changes, Reach, Target, Watched, parts_of};

/// Steps start this far apart, so that under load each takes many changes. Barriers wait for them, so
/// a change that comes after a lull waits for nothing.
const GATHER: Duration = Duration::from_millis(5);

/// How long the log may be silent while it has more, and a commit may stay invisible.
const PATIENCE: Duration = Duration::from_secs(30);

/// The time between looks at what the log does not show: a hold-up, a failover, a harmful setup.
const ROUND: Duration = Duration::from_secs(1);

/// The least time between two replacements of all connections, in case that cures nothing.
const RECONNECT_PAUSE: Duration = Duration::from_secs(10);

/// After this many turns that could not read the log from one position, that position is given up.
const MAX_FAILED_READS: u32 = 3;

/// Where a database's log can be opened.
pub(in crate::origin) trait Source: Send + Sync + 'static {
    /// Starts at `position`, or at the end if it cannot.
    fn open<'a>(
        &'a self,
        followed: &'a Watched,
        position: Option<&str>,
    ) -> impl Future<Output = Result<(impl Log, Start)>> + Send;

    /// Why [`open`](Self::open) is taking long, if that can be told.
    fn holdup(&self) -> impl Future<Output = Option<String>> + Send {
        async { None }
    }

    /// Whether the caches are seen to read from another server than the one whose log this is.
    fn is_split(&self) -> impl Future<Output = bool> + Send {
        async { false }
    }

    /// Replaces the connections of the caches and of the log.
    fn reconnect(&self) {}

    /// Undoes whatever following has set up that would now fail the application's statements.
    fn protect(&self, _: &Watched) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// Tidies up once this node has stopped following for good.
    fn close(&self) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(in crate::origin) enum Start {
    Unbroken,
    /// Any change may have been missed.
    Afresh,
    /// It is unbroken, but shows the new tables only once it [is wide](Log::is_wide) and opened anew.
    Widening,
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

    /// Why the log does not show every change, as the last probe found. It is still read, for the
    /// sake of the other tables and of the database's disk, but following is not current.
    fn blind_spot(&self) -> Option<&str> {
        None
    }

    /// Whether a log that was widening would show its new tables, if it were opened anew here.
    fn is_wide(&self) -> bool {
        false
    }

    /// Whether queries see every transaction that has been read, in whole or in part. A commit is
    /// logged before they do.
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

    /// Closes it, and keeps whatever else the next [`Source::open`] needs to miss nothing.
    fn set_aside(self)
    where
        Self: Sized,
    {
    }
}

/// The caches that are followed.
pub(super) struct Assignment {
    pub(super) followed: Watched,
    pub(super) targets: Vec<Target>,
    /// The time between probes.
    pub(super) tick: Duration,
}

impl Assignment {
    /// Has the lead's progress recorded for every cache. Those that were not followed up to its position,
    /// or not for all their tables, lose what may have changed.
    fn take_on(&self, lead: &mut Lead, changes: &mut Changes, unfollowed: Reach) {
        for (index, cache) in self.followed.caches.iter().enumerate() {
            if lead.position_of(&cache.name, &parts_of([])).is_none() {
                tracing::info!(cache = %cache.name, "following begins for this cache, so any value from before is loaded again");
                changes.widen(index, unfollowed);
                continue;
            }
            let watches = self.followed.watches_of(index);
            for watch in watches.filter(|it| lead.position_of(&cache.name, &[it.part()]).is_none())
            {
                changes.table(watch, Reach::All);
            }
        }
        self.cover(lead, |_, _, _| true);
    }

    fn cover(&self, lead: &mut Lead, wanted: impl Fn(&Lead, &str, &String) -> bool) {
        let caches = self.followed.caches.iter().enumerate().map(|(index, cache)| {
            let mut parts = parts_of(self.followed.watches_of(index));
            parts.retain(|part| wanted(lead, &cache.name, part));
            (&*cache.name, parts)
        });
        let caches = Vec::from_iter(caches.filter(|(_, parts)| !parts.is_empty()));
        lead.cover(caches.iter().map(|(name, parts)| (*name, &parts[..])));
    }
}

pub(super) struct Task {
    pub(super) origin: String,
    pub(super) follower: Follower,
    pub(super) alone: bool,
    pub(super) assigned: watch::Receiver<Arc<Assignment>>,
    pub(super) stop: CancellationToken,
}

/// Marks an error that came from reading the log, which the log's own content may have caused.
#[derive(Debug)]
struct Unreadable;

impl std::fmt::Display for Unreadable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("cannot read the log")
    }
}

/// The error of a [`Source`] that [is split](Source::is_split).
#[derive(Debug)]
struct Split;

impl std::fmt::Display for Split {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("`url` now leads to another server than the one that is followed")
    }
}

/// The turns in a row that began at one position and ended unable to read the log.
#[derive(Default)]
struct FailedReads {
    position: String,
    turns: u32,
}

impl FailedReads {
    fn add(&mut self, position: &str) {
        self.turns = if self.position == position { self.turns + 1 } else { 1 };
        self.position = position.into();
    }

    fn rule_out(&self, position: &str) -> bool {
        self.turns >= MAX_FAILED_READS && self.position == position
    }
}

impl Task {
    /// Follows whenever no other node does, until it is stopped.
    pub(super) async fn run(self, source: impl Source) {
        tokio::select! {
            () = self.take_turns(&source) => {}
            never = self.protect(&source) => match never {},
        }
        if let Err(fault) = source.close().await {
            tracing::warn!(origin = %self.origin, "{fault:#}");
        }
    }

    /// A node that reads the log protects the application as it goes. Every node does while
    /// following is not current, since without the store, or without a slot, none reads it.
    async fn protect(&self, source: &impl Source) -> Infallible {
        loop {
            sleep(ROUND).await;
            let assignment = self.assigned.borrow().clone();
            if !self.follower.status().current
                && let Err(fault) = source.protect(&assignment.followed).await
            {
                tracing::debug!(origin = %self.origin, "{fault:#}");
            }
        }
    }

    async fn take_turns(&self, source: &impl Source) {
        let (mut last_fault, mut failed) = (String::new(), FailedReads::default());
        let mut may_reconnect = Instant::now();
        while let Some(mut lead) = self.stop.run_until_cancelled(self.follower.lead()).await {
            let (began, assignment) = (Instant::now(), self.assigned.borrow().clone());
            let stored = assignment.followed.caches.iter().find_map(|it| lead.position(&it.name));
            let stored = stored.map(str::to_owned);
            let position = stored.as_deref().filter(|stored| !failed.rule_out(stored));
            // A decoder may panic on what it does not know, which must not end following for good.
            let turn = Box::pin(self.turn(&mut lead, source, &assignment, position));
            let ended = self.stop.run_until_cancelled(AssertUnwindSafe(turn).catch_unwind()).await;
            drop(assignment);
            let fault = match ended {
                Some(Ok(Err(fault))) => fault,
                Some(Err(_)) => anyhow!("its decoder failed").context(Unreadable),
                Some(Ok(Ok(()))) | None => {
                    lead.resign(None).await;
                    continue;
                }
            };
            stored.filter(|_| fault.is::<Unreadable>()).inspect(|stored| failed.add(stored));
            if fault.is::<Split>() && Instant::now() >= may_reconnect {
                source.reconnect();
                may_reconnect = Instant::now() + RECONNECT_PAUSE;
            }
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

    /// Follows until the log must be opened anew, or that fails, or a failover moves the caches'
    /// connections and not the log's.
    async fn turn(
        &self,
        lead: &mut Lead,
        source: &impl Source,
        assignment: &Arc<Assignment>,
        position: Option<&str>,
    ) -> Result<()> {
        ensure!(!source.is_split().await, Split);
        let split = async {
            loop {
                sleep(ROUND).await;
                ensure!(!source.is_split().await, Split);
            }
        };
        tokio::select! {
            ended = self.follow(lead, source, assignment, position) => ended,
            fault = split => fault,
        }
    }

    async fn follow(
        &self,
        lead: &mut Lead,
        source: &impl Source,
        assignment: &Arc<Assignment>,
        position: Option<&str>,
    ) -> Result<()> {
        let Assignment { followed, targets, tick } = &**assignment;
        let mut changes = Changes::new(targets.len());
        let (mut log, start) = tokio::select! {
            opened = Box::pin(source.open(followed, position)) => opened?,
            never = self.report_holdups(lead, source) => match never? {},
        };
        tracing::info!(origin = %self.origin, "this node follows the database, and passes its changes on to the caches");
        if start == Start::Afresh {
            changes.suspect_everything();
            if followed.caches.iter().any(|it| lead.position(&it.name).is_some()) {
                tracing::warn!(origin = %self.origin, "changes may have been missed, so each cached value is loaded again when it is next read");
            }
        }
        // A lone node may have restored its entries. In a fleet they could be of any age or shape.
        let unfollowed = if self.alone { Reach::Suspect } else { Reach::All };
        match start {
            Start::Widening => assignment.cover(lead, |lead, cache, part| {
                lead.position_of(cache, std::slice::from_ref(part)).is_some()
            }),
            _ => assignment.take_on(lead, &mut changes, unfollowed),
        }
        let (mut probes, mut reported) = (Probes::new(*tick), None);
        let mut last = Step { began: Instant::now(), reached: None };
        loop {
            gather(&mut log, &mut changes, &mut probes, last).await?;
            last = Step { began: Instant::now(), reached: log.reached() };
            let (give_up, mut pause) = (Instant::now() + PATIENCE, Duration::from_millis(1));
            while !log.visible().await? {
                ensure!(
                    Instant::now() < give_up,
                    "a commit is in the log, but queries do not see it"
                );
                sleep(pause).await;
                pause = (pause * 2).min(*tick);
            }
            changes.apply(targets).await?;
            let Some(reached) = log.reached() else { continue };
            let current_at = probes.passed(reached);
            let blind_spot = log.blind_spot().map(str::to_owned);
            let lag = current_at.filter(|_| blind_spot.is_none()).map(|at| at.elapsed());
            self.report(lead, blind_spot, &mut reported).await?;
            lead.advance(&log.position(), lag, log.held_bytes()).await?;
            log.acknowledge().await?;
            if log.is_wide() || !Arc::ptr_eq(assignment, &self.assigned.borrow()) {
                log.set_aside();
                return Ok(());
            }
        }
    }

    async fn report_holdups(&self, lead: &Lead, source: &impl Source) -> Result<Infallible> {
        let mut reported = None;
        loop {
            sleep(ROUND).await;
            self.report(lead, source.holdup().await, &mut reported).await?;
        }
    }

    /// Tells the fleet and the log why following is not current, once for each cause.
    async fn report(
        &self,
        lead: &Lead,
        cause: Option<String>,
        reported: &mut Option<String>,
    ) -> Result<()> {
        if let Some(cause) = cause.as_ref().filter(|_| cause != *reported) {
            tracing::warn!(origin = %self.origin, "the database's changes are not all reaching the caches: {cause}");
            lead.report(cause).await?;
        }
        *reported = cause;
        Ok(())
    }
}

/// When some changes were applied, and the place that was then recorded.
#[derive(Clone, Copy)]
struct Step {
    began: Instant,
    reached: Option<u64>,
}

/// Reads up to the end of a transaction, once there is something to apply or to record, or until
/// `changes` is full. Any place that is further on is worth recording, since a barrier may wait for it.
async fn gather(
    log: &mut impl Log,
    changes: &mut Changes,
    probes: &mut Probes,
    last: Step,
) -> Result<()> {
    let (mut heard, mut first_news) = (Instant::now(), None);
    while !changes.is_full() {
        let now = Instant::now();
        if now >= probes.next {
            probes.add(now, Box::pin(log.probe(changes)).await?);
        }
        let (mut until, mut is_due) = (probes.next, false);
        if let Some(reached) = log.reached() {
            if probes.waiting.front().is_some_and(|(_, end)| *end <= reached) {
                return Ok(());
            }
            if !changes.is_empty() || Some(reached) > last.reached {
                if now >= *first_news.get_or_insert(now) + GATHER {
                    return Ok(());
                }
                (until, is_due) = (until.min(last.began + GATHER), now >= last.began + GATHER);
            }
        }
        let read = match is_due {
            // What has already arrived still goes with this step.
            true => unconstrained(log.read(changes)).now_or_never(),
            false => timeout_at(until, log.read(changes)).await.ok(),
        };
        match read {
            Some(outcome) => heard = outcome.map(|()| now).context(Unreadable)?,
            None if is_due => return Ok(()),
            None if heard.elapsed() < PATIENCE => {}
            None => return Err(anyhow!("the database has stopped sending it").context(Unreadable)),
        }
        // Messages that are already buffered never make the task wait.
        tokio::task::consume_budget().await;
    }
    Ok(())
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
