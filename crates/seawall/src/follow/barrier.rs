//! Barriers: waiting until the follower has applied all that the origin has committed.
//!
//! A barrier asks the origin where its log ends, and waits until the follower's recorded position is
//! there. The follower records a position only after its invalidations are in the feed, so a reader
//! who then reads the feed has heard of every commit that came before it.
//!
//! All of a node's readers share one barrier, and one is in flight at a time. After one has failed,
//! readers stop waiting and ask the origin themselves, until one succeeds again.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use futures_util::future::BoxFuture;
use tokio::time::{Duration, Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::deadline::FollowerDeadline;
use super::store::RoleStep;
use super::{SLOWEST, Shared};
use crate::rounds::Rounds;
use crate::safeguard::Safeguard;
use crate::tasks::survive;
use crate::{Error, ErrorKind, OriginError};

/// Under load, barriers start this far apart. That bounds the origin's work at 200 a second.
const PACE: Duration = Duration::from_millis(5);

/// After a lull, this many may start at once, so that a page of several reads is not paced.
const BURST: u32 = 10;

/// A reader waits for `max_lag`, or this long if that is less.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

/// The bounds on the pause between two looks at the follower's position.
const FIRST_LOOK: Duration = Duration::from_millis(1);
const SLOWEST_LOOK: Duration = Duration::from_millis(20);

/// Says whether a follower at this position has applied the log up to where it ended.
pub(super) type IsReached = Box<dyn Fn(&str) -> bool + Send + Sync>;

pub(super) type AskEnd =
    Box<dyn Fn() -> BoxFuture<'static, Result<IsReached, OriginError>> + Send + Sync>;

/// One node's barriers for one origin.
#[derive(Default)]
pub(super) struct Barriers {
    rounds: Rounds,
    /// The latest barrier failed, or a reader has given up on it.
    failing: AtomicBool,
    /// What the origin said when it could not be asked.
    pub(super) fault: parking_lot::Mutex<Option<String>>,
}

/// One cache's way to its follower's barriers.
pub(crate) struct Barrier {
    pub(super) shared: Arc<Shared>,
    pub(super) barriers: Arc<Barriers>,
    pub(super) deadline: Arc<FollowerDeadline>,
}

impl Barrier {
    /// Whether a barrier is worth waiting for. If not, only a query can answer a reader who needs one.
    pub(crate) fn works(&self) -> bool {
        self.deadline.holds() && !self.barriers.failing.load(SeqCst)
    }

    /// True once every commit from before this call is in the cache's feed.
    pub(crate) async fn pass(&self) -> bool {
        if !self.works() {
            return false;
        }
        let passed = timeout(patience(self.deadline.max_lag), self.next()).await;
        passed.inspect_err(|_| self.barriers.failing.store(true, SeqCst)).unwrap_or(false)
    }

    /// As [`pass`](Self::pass), for a caller who waits for following to become current.
    pub(crate) async fn pass_within(&self, longest: Duration) -> Result<(), Error> {
        let tries = async {
            while !self.next().await {
                sleep(SLOWEST_LOOK).await;
            }
        };
        timeout(longest, tries).await.map_err(|_| {
            let why = self.shared.status().error.unwrap_or("it has not caught up".into());
            Error::new(ErrorKind::Timeout, format!("following is behind after {longest:?}: {why}"))
        })
    }

    /// The follower may have changed meanwhile, to one that lacks this cache.
    async fn next(&self) -> bool {
        self.barriers.rounds.next().await && self.deadline.holds()
    }
}

fn patience(max_lag: Duration) -> Duration {
    max_lag.min(LONGEST_WAIT)
}

/// Runs barriers on demand, until the follower is dropped.
pub(super) async fn run(
    shared: Weak<Shared>,
    barriers: Arc<Barriers>,
    ask: AskEnd,
    dropped: CancellationToken,
) {
    let mut due = Instant::now();
    let rounds = async {
        loop {
            match barriers.failing.load(SeqCst) {
                true => _ = timeout(SLOWEST, barriers.rounds.wanted()).await,
                false => barriers.rounds.wanted().await,
            }
            let now = Instant::now();
            due = due.max(now) + PACE;
            if due > now + BURST * PACE {
                sleep_until(due - BURST * PACE).await;
            }
            let Some(shared) = shared.upgrade() else { return };
            let longest = shared.caches().iter().map(|it| patience(it.max_lag)).max();
            let round = barriers.rounds.start();
            let one = timeout(longest.unwrap_or_default(), one(&shared, &barriers, &ask));
            let passed = survive("a barrier", one).await.is_some_and(|it| it == Ok(true));
            barriers.failing.store(!passed, SeqCst);
            barriers.rounds.end(round, passed);
        }
    };
    dropped.run_until_cancelled(rounds).await;
}

async fn one(shared: &Shared, barriers: &Barriers, ask: &AskEnd) -> bool {
    let is_followed = || shared.caches().iter().any(|deadline| deadline.holds());
    if !is_followed() {
        return false;
    }
    let asked = ask().await;
    *barriers.fault.lock() =
        asked.as_ref().err().map(|why| format!("cannot ask where the log ends: {why}"));
    let Ok(is_reached) = asked else { return false };
    let mut pause = Duration::ZERO;
    while is_followed() {
        let progress = shared.progress.notified();
        if is_reached(&shared.seen.lock().role.position)
            || !Safeguard::BarrierAwaitsFollower.holds()
        {
            return true;
        }
        // The node that follows hears of its own progress. Any other has to ask the store.
        if shared.token.load(SeqCst) != 0 {
            let _ = timeout(SLOWEST_LOOK, progress).await;
            continue;
        }
        if !pause.is_zero() {
            sleep(pause).await;
        }
        if shared.step(0, RoleStep::Look).await.is_err() {
            return false;
        }
        pause = (pause * 3 / 2).clamp(FIRST_LOOK, SLOWEST_LOOK);
    }
    false
}
