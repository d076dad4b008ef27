//! Following an origin's own log of changes: which node does it, and how far it has come.
//!
//! **Prevents** a row that another program has committed from being reported absent, and two nodes
//! from reading the log at once.
//!
//! **Invariant:** one node at a time holds the role, and only its progress is recorded. The gate of
//! a followed cache rejects only while that progress is less than `max_lag` old. A reader who must
//! see every commit first passes a [`barrier`].
//!
//! **Cost:** each node asks the store at least five times a second. A hit pays nothing.

pub(crate) mod barrier;
mod coverage;
pub(crate) mod deadline;
pub(crate) mod store;

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, Weak};

use futures_util::{FutureExt, TryFutureExt};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::Notify;
use tokio::time::{Duration, Instant, sleep};
use tokio_util::sync::{CancellationToken, DropGuard};

use self::barrier::{AskEnd, Barrier, Barriers, IsReached};
use self::coverage::Coverage;
use self::deadline::FollowerDeadline;
use self::store::embedded::EmbeddedRole;
use self::store::{RoleState, RoleStep, RoleStore};
use crate::clock::Moment;
use crate::tasks::survive;
use crate::{Error, ErrorKind, OriginError};

/// The longest between two looks at the store.
const SLOWEST: Duration = Duration::from_millis(200);

/// Lets one node of a fleet read an origin's log of changes, and tells every node's gates whether
/// it is keeping up. Reading the log is yours to do. Clones share it.
///
/// A cache that is [given one](crate::CacheBuilder::follower) rejects keys only while every change
/// older than its `max_lag` has been applied.
///
/// ```
/// # use seawall::{Cache, Error, Follower};
/// # async fn changes(after: Option<&str>) -> (Vec<u64>, String) { (vec![], String::new()) }
/// # async fn example(follower: Follower, products: Cache<u64, String>) -> Result<(), Error> {
/// let lead = follower.lead().await;
/// let mut position = lead.position("products").map(str::to_owned);
/// loop {
///     let asked = std::time::Instant::now();
///     let (keys, next) = changes(position.as_deref()).await;
///     match position {
///         Some(_) => products.invalidate_many(&keys).await?,
///         None => products.clear().await?,
///     }
///     lead.advance(&next, Some(asked.elapsed()), None).await?;
///     position = Some(next);
/// }
/// # }
/// ```
#[derive(Clone)]
pub struct Follower(Arc<Shared>, Arc<[String]>);

struct Shared {
    store: Box<dyn RoleStore>,
    /// That of this node's [`Lead`], or 0.
    token: AtomicU64,
    caches: Mutex<Vec<Weak<FollowerDeadline>>>,
    seen: Mutex<Seen>,
    /// The token and the error of a resignation that the store has yet to hear.
    unsent: Mutex<Option<(u64, String)>>,
    /// Rings whenever `seen` has changed.
    progress: Notify,
    /// The guard stops their task.
    barriers: OnceLock<(Arc<Barriers>, DropGuard)>,
}

/// The store's latest answer.
struct Seen {
    asked: Instant,
    answered: Instant,
    role: RoleState,
    failure: Option<String>,
}

/// This node's turn at following. It is renewed until it is dropped, and lapses 3 seconds later.
pub struct Lead {
    shared: Arc<Shared>,
    token: u64,
    found: RoleState,
    /// What its progress is recorded for, if that is not every cache of this node.
    covered: Option<String>,
}

/// How following stands, as this node last heard.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct FollowerStatus {
    /// Whether each of this node's caches has had every change that is older than its `max_lag`.
    pub current: bool,
    /// Whether this is the node that follows.
    pub leading: bool,
    /// The age of the oldest change that may not have been applied, once there was any progress.
    pub lag_seconds: Option<f64>,
    /// How much of its log the origin keeps for the follower, where it does.
    pub held_bytes: Option<u64>,
    /// Why following is broken.
    pub error: Option<String>,
}

impl Follower {
    /// For a node that runs alone. It must be called within a Tokio runtime.
    pub fn alone() -> Self {
        Self::on(Box::<EmbeddedRole>::default())
    }

    /// For the nodes that give the same `name` on `store`, which keeps their position for a week.
    /// It must be called within a Tokio runtime.
    #[cfg(feature = "redis")]
    pub fn shared(name: &str, store: &crate::Store) -> Result<Self, Error> {
        crate::settings::check_name("a follower", name)?;
        Ok(Self::on(store.role(name)))
    }

    pub(crate) fn on(store: Box<dyn RoleStore>) -> Self {
        let now = Instant::now();
        let seen = Seen { asked: now, answered: now, role: RoleState::default(), failure: None };
        let shared = Arc::new(Shared {
            store,
            token: 0.into(),
            caches: Mutex::default(),
            seen: Mutex::new(seen),
            unsent: Mutex::default(),
            progress: Notify::new(),
            barriers: OnceLock::new(),
        });
        tokio::spawn(watch(Arc::downgrade(&shared)));
        Self(shared, Arc::default())
    }

    /// The same follower, for a cache that is current only if the node that follows applies each of these
    /// parts to it, such as one for each table. Use it where nodes may disagree on what a cache reads.
    /// A part is any text on one line.
    #[must_use]
    pub fn needing(&self, parts: &[String]) -> Self {
        Self(self.0.clone(), parts.into())
    }

    /// Lets readers wait for the follower, so that a committed row is never reported absent. Call it
    /// once, before the follower is given to a cache.
    ///
    /// `ask` finds where the origin's log ends now. It gives a test of whether a position, as given to
    /// [`Lead::advance`], is at or past that end. A node runs one `ask` at a time, and at most about
    /// 200 a second. Advance as soon as the log has been read further, since readers are waiting.
    ///
    /// Under [`Safe`](crate::Consistency::Safe) each absence then waits for the follower, and under
    /// [`Strict`](crate::Consistency::Strict) each read. While following is behind, those reads go
    /// to the origin.
    ///
    /// ```
    /// # use seawall::{Follower, OriginError};
    /// # async fn end_of_log() -> Result<u64, OriginError> { Ok(0) }
    /// # async fn example() {
    /// let follower = Follower::alone().with_barriers(|| async {
    ///     let end = end_of_log().await?;
    ///     Ok(move |position: &str| position.parse().is_ok_and(|reached: u64| reached >= end))
    /// });
    /// # }
    /// ```
    #[must_use]
    pub fn with_barriers<F, T>(self, ask: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<T, OriginError>> + Send + 'static,
        T: Fn(&str) -> bool + Send + Sync + 'static,
    {
        let ask: AskEnd = Box::new(move || ask().map_ok(|it| Box::new(it) as IsReached).boxed());
        self.0.barriers.get_or_init(|| {
            let (barriers, dropped) = (Arc::<Barriers>::default(), CancellationToken::new());
            let shared = Arc::downgrade(&self.0);
            tokio::spawn(barrier::run(shared, barriers.clone(), ask, dropped.clone()));
            (barriers, dropped.drop_guard())
        });
        self
    }

    /// Waits until no other node follows, and the store can be reached. Build the caches first.
    pub async fn lead(&self) -> Lead {
        let token = fastrand::u64(1..);
        loop {
            match self.0.step(token, RoleStep::Take).await {
                Ok(found) if found.ours => {
                    self.0.token.store(token, SeqCst);
                    return Lead { shared: self.0.clone(), token, found, covered: None };
                }
                _ => sleep(SLOWEST).await,
            }
        }
    }

    /// This sends nothing.
    pub fn status(&self) -> FollowerStatus {
        self.0.status()
    }

    pub(crate) fn register(&self, cache: &str, max_lag: Duration) -> Arc<FollowerDeadline> {
        let deadline = Arc::new(FollowerDeadline::new(cache, self.1.clone(), max_lag));
        let seen = self.0.seen.lock();
        seen.pass_on(std::slice::from_ref(&deadline));
        self.0.caches.lock().push(Arc::downgrade(&deadline));
        deadline
    }

    /// Registers the cache, and gives its way to the barriers if there are any.
    pub(crate) fn barrier(&self, cache: &str, max_lag: Duration) -> Option<Barrier> {
        let deadline = self.register(cache, max_lag);
        let barriers = self.0.barriers.get()?.0.clone();
        Some(Barrier { shared: self.0.clone(), barriers, deadline })
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Lead {
    /// Where the last node to follow left off. If there is none for `cache`, any change to it may
    /// have been missed: start reading the log, and then [`clear`](crate::Cache::clear) the cache.
    pub fn position(&self, cache: &str) -> Option<&str> {
        self.position_of(cache, &[])
    }

    /// As [`position`](Self::position), for some [parts](Follower::needing) of the cache.
    pub fn position_of(&self, cache: &str, parts: &[String]) -> Option<&str> {
        Coverage::read(&self.found.caches).has(cache, parts).then_some(&self.found.position)
    }

    /// Says which caches, and which [parts](Follower::needing) of each, the changes are applied to.
    /// Default: every cache on this node that was given the follower, with all that it needs.
    pub fn cover<'a>(&mut self, caches: impl IntoIterator<Item = (&'a str, &'a [String])>) {
        self.covered = Some(Coverage::write(caches));
    }

    /// Records that every change up to `position` has been applied to each of this node's caches.
    /// Only then may the origin be told to forget them. Call it several times in each `max_lag`,
    /// with changes or without.
    ///
    /// `lag` is how long ago the log was seen to end at or before `position`, if it was.
    /// `held_bytes` is only for the [status](Follower::status). After an error, stop reading.
    pub async fn advance(
        &self,
        position: &str,
        lag: Option<Duration>,
        held_bytes: Option<u64>,
    ) -> Result<(), Error> {
        let caches = self.covered.clone().unwrap_or_else(|| {
            Coverage::write(self.shared.caches().iter().map(|it| (&*it.cache, &*it.parts)))
        });
        let current_at = lag.map(|lag| self.shared.store_time() - lag);
        let step = RoleStep::Advance { position, caches: &caches, current_at, held: held_bytes };
        match self.shared.step(self.token, step).await?.ours {
            true => Ok(()),
            false => Err(Error::new(ErrorKind::Store, "this node's turn at following has lapsed")),
        }
    }

    /// Says what keeps following from being current, and keeps the turn. Every node shows `error`
    /// in its status, and rejects no key until [`advance`](Self::advance) is next given a `lag`.
    pub async fn report(&self, error: &str) -> Result<(), Error> {
        self.shared.step(self.token, RoleStep::Report { error }).await.map(drop)
    }

    /// Lets another node follow at once. With an `error`, every node shows it in its status, and
    /// rejects no key until following is current again.
    pub async fn resign(self, error: Option<&str>) {
        self.shared.resign(self.token, error.unwrap_or_default().into()).await;
    }
}

impl Drop for Lead {
    fn drop(&mut self) {
        let _ = self.shared.token.compare_exchange(self.token, 0, SeqCst, SeqCst);
    }
}

impl Seen {
    fn pass_on(&self, caches: &[Arc<FollowerDeadline>]) {
        let (Self { asked, role, .. }, coverage) = (self, Coverage::read(&self.role.caches));
        let lag = role.lag.filter(|_| role.error.is_empty());
        let current_at = lag.and_then(|lag| asked.checked_sub(lag));
        for deadline in caches {
            deadline.set(current_at.filter(|_| coverage.has(&deadline.cache, &deadline.parts)));
        }
    }
}

impl Shared {
    /// Those that have not been dropped.
    fn caches(&self) -> Vec<Arc<FollowerDeadline>> {
        let mut caches = self.caches.lock();
        caches.retain(|cache| cache.strong_count() > 0);
        caches.iter().filter_map(Weak::upgrade).collect()
    }

    fn status(&self) -> FollowerStatus {
        let (seen, caches) = (self.seen.lock(), self.caches());
        let (Seen { asked, role, failure, .. }, coverage) =
            (&*seen, Coverage::read(&seen.role.caches));
        let left_out = caches
            .iter()
            .find(|it| !role.position.is_empty() && !coverage.has(&it.cache, &it.parts));
        let left_out = left_out.map(|it| {
            format!(
                "the node that follows has yet to take on cache {:?}; its log may say why",
                it.cache
            )
        });
        let given = Some(role.error.clone()).filter(|error| !error.is_empty());
        let unasked = self.barriers.get().and_then(|(barriers, _)| barriers.fault.lock().clone());
        FollowerStatus {
            current: caches.iter().all(|deadline| deadline.holds()) && unasked.is_none(),
            leading: role.ours && failure.is_none(),
            lag_seconds: role.lag.map(|lag| (lag + asked.elapsed()).as_secs_f64()),
            held_bytes: role.held,
            error: failure.clone().or(given).or(left_out).or(unasked),
        }
    }

    /// The earliest that the store's clock can show now.
    fn store_time(&self) -> Moment {
        let seen = self.seen.lock();
        seen.role.now + seen.answered.elapsed()
    }

    /// It is tried until it is heard. Otherwise the renewals that a stalled store has yet to run
    /// would keep every node out for one more term.
    async fn resign(&self, token: u64, error: String) {
        if self.step(token, RoleStep::Resign { error: &error }).await.is_err() {
            *self.unsent.lock() = Some((token, error));
        }
    }

    /// Asks the store, and passes on what it says, unless a later call has already answered.
    async fn step(&self, token: u64, step: RoleStep<'_>) -> Result<RoleState, Error> {
        let asked = Instant::now();
        let outcome = self.store.step(token, step).await;
        let mut seen = self.seen.lock();
        match &outcome {
            _ if asked < seen.asked => {}
            Err(error) => seen.failure = Some(error.to_string()),
            Ok(role) => {
                *seen = Seen { asked, answered: Instant::now(), role: role.clone(), failure: None };
                seen.pass_on(&self.caches());
                self.progress.notify_waiters();
            }
        }
        outcome
    }
}

/// Renews this node's turn, or hears of another's progress, for as long as anyone cares.
async fn watch(shared: Weak<Shared>) {
    while let Some(shared) = shared.upgrade() {
        let unsent = shared.unsent.lock().take();
        if let Some((token, error)) = unsent {
            shared.resign(token, error).await;
        }
        let look = shared.step(shared.token.load(SeqCst), RoleStep::Look);
        survive("the renewal of a follower's turn", look).await;
        let shortest = shared.caches().iter().map(|deadline| deadline.max_lag / 5).min();
        drop(shared);
        sleep(shortest.unwrap_or(SLOWEST).min(SLOWEST)).await;
    }
}

impl std::fmt::Debug for Follower {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Follower").field(&self.status()).finish()
    }
}

impl std::fmt::Debug for Lead {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Lead").finish_non_exhaustive()
    }
}
