//! Following an origin's own log of changes: which node does it, and how far it has come.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::{Duration, Instant, sleep};

use crate::defence::vouch::Vouch;
use crate::store::role::{EmbeddedRole, Role, RoleStore, Step};
use crate::{Error, ErrorKind};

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
pub struct Follower(Arc<Shared>);

struct Shared {
    store: Box<dyn RoleStore>,
    /// That of this node's [`Lead`], or 0.
    token: AtomicU64,
    caches: Mutex<BTreeMap<String, Arc<Vouch>>>,
    seen: Mutex<Seen>,
}

/// The store's latest answer.
struct Seen {
    asked: Instant,
    role: Role,
    failure: Option<String>,
}

/// This node's turn at following. It is renewed until it is dropped, and lapses 3 seconds later.
pub struct Lead {
    shared: Arc<Shared>,
    token: u64,
    found: Role,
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

    fn on(store: Box<dyn RoleStore>) -> Self {
        let seen = Mutex::new(Seen { asked: Instant::now(), role: Role::default(), failure: None });
        let shared = Arc::new(Shared { store, token: 0.into(), caches: Mutex::default(), seen });
        tokio::spawn(watch(Arc::downgrade(&shared)));
        Self(shared)
    }

    /// Waits until no other node follows, and the store can be reached. Build the caches first.
    pub async fn lead(&self) -> Lead {
        let token = fastrand::u64(1..);
        loop {
            match self.0.step(token, Step::Take).await {
                Ok(found) if found.ours => {
                    self.0.token.store(token, SeqCst);
                    return Lead { shared: self.0.clone(), token, found };
                }
                _ => sleep(SLOWEST).await,
            }
        }
    }

    /// This sends nothing.
    pub fn status(&self) -> FollowerStatus {
        let (seen, caches) = (self.0.seen.lock(), self.0.caches.lock());
        let Seen { asked, role, failure } = &*seen;
        let left_out = caches.keys().find(|name| !role.position.is_empty() && !role.covers(name));
        let left_out = left_out.map(|name| format!("the node that follows has no cache {name:?}"));
        let given = Some(role.error.clone()).filter(|error| !error.is_empty());
        FollowerStatus {
            current: caches.values().all(|vouch| vouch.holds()),
            leading: role.ours && failure.is_none(),
            lag_seconds: role.lag.map(|lag| (lag + asked.elapsed()).as_secs_f64()),
            held_bytes: role.held,
            error: failure.clone().or(given).or(left_out),
        }
    }

    pub(crate) fn enrol(&self, cache: &str, max_lag: Duration) -> Arc<Vouch> {
        let mut caches = self.0.caches.lock();
        caches.entry(cache.into()).or_insert_with(|| Arc::new(Vouch::new(max_lag))).clone()
    }
}

impl Lead {
    /// Where the last node to follow left off. If there is none for `cache`, any change to it may
    /// have been missed: start reading the log, and then [`clear`](crate::Cache::clear) the cache.
    pub fn position(&self, cache: &str) -> Option<&str> {
        self.found.covers(cache).then_some(&self.found.position)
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
        let caches = self.shared.caches.lock().keys().cloned().collect::<Vec<_>>().join("\n");
        let step = Step::Advance { position, caches: &caches, lag, held: held_bytes };
        match self.shared.step(self.token, step).await?.ours {
            true => Ok(()),
            false => Err(Error::new(ErrorKind::Store, "this node's turn at following has lapsed")),
        }
    }

    /// Lets another node follow at once. With an `error`, every node shows it in its status, and
    /// rejects no key until following is current again.
    pub async fn resign(self, error: Option<&str>) {
        let step = Step::Resign { error: error.unwrap_or_default() };
        let _ = self.shared.step(self.token, step).await;
    }
}

impl Drop for Lead {
    fn drop(&mut self) {
        let _ = self.shared.token.compare_exchange(self.token, 0, SeqCst, SeqCst);
    }
}

impl Role {
    fn covers(&self, cache: &str) -> bool {
        self.caches.lines().any(|name| name == cache)
    }
}

impl Shared {
    /// Asks the store, and passes on what it says, unless a later call has already answered.
    async fn step(&self, token: u64, step: Step<'_>) -> Result<Role, Error> {
        let asked = Instant::now();
        let outcome = self.store.step(token, step).await;
        let mut seen = self.seen.lock();
        match &outcome {
            _ if asked < seen.asked => {}
            Err(error) => seen.failure = Some(error.to_string()),
            Ok(role) => {
                let lag = role.lag.filter(|_| role.error.is_empty());
                let current_at = lag.and_then(|lag| asked.checked_sub(lag));
                for (name, vouch) in &*self.caches.lock() {
                    vouch.set(current_at.filter(|_| role.covers(name)));
                }
                *seen = Seen { asked, role: role.clone(), failure: None };
            }
        }
        outcome
    }
}

/// Renews this node's turn, or hears of another's progress, for as long as anyone cares.
async fn watch(shared: Weak<Shared>) {
    while let Some(shared) = shared.upgrade() {
        let _ = shared.step(shared.token.load(SeqCst), Step::Look).await;
        let shortest = shared.caches.lock().values().map(|vouch| vouch.max_lag / 5).min();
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
