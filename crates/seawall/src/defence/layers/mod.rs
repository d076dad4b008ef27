//! The limits in front of the origin's: against one client, or one cache, taking a whole node.
//!
//! A read pays its client, the node and its cache on the way in, and the store if it asks there.
//! What it paid on the way in is given back if any later layer refuses it. Each limit that is set
//! costs a hit one atomic update or one short lock; with none set, a hit pays one branch.

mod bucket;
mod clients;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use serde::Serialize;

use self::bucket::Bucket;
use self::clients::Clients;
use crate::clock::{Clock, Moment};
use crate::policy::rate::{MAX_RATE, Rate};
use crate::settings::within;
use crate::{Error, ErrorKind};

/// A node's rate limits. Give clones of one value to all its caches, which then share the tokens.
///
/// Each limit is a rate a second, with a burst of one second's worth, and is off unless set.
///
/// ```
/// # use seawall::{Cache, ErrorKind, Limits, OriginError};
/// # async fn load(id: u64) -> Result<Option<String>, OriginError> { Ok(None) }
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), seawall::Error> {
/// let limits = Limits::builder().client(1000).client_misses(1).build()?;
/// let names = Cache::builder("names", load).limits(limits).build().await?;
///
/// assert_eq!(names.client("alice").get(&1).await?, None);
/// assert_eq!(names.client("alice").get(&2).await.unwrap_err().kind(), ErrorKind::Throttled);
/// assert_eq!(names.client("bob").get(&2).await?, None);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Limits(Arc<Shared>);

/// Sets up [`Limits`].
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct LimitsBuilder {
    client: Option<u32>,
    client_misses: Option<u32>,
    node: Option<u32>,
    store: Option<u32>,
}

/// A snapshot of a node's [`Limits`]. Refusals are counted in keys, from the start.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct LimitStats {
    /// Clients that have spent tokens which have not yet come back.
    pub clients: u64,
    /// Refused by `client`.
    pub refused_by_client: u64,
    /// Refused by `client_misses`.
    pub refused_by_client_misses: u64,
    /// Refused by `node`.
    pub refused_by_node: u64,
    /// Refused by a cache's `rate`.
    pub refused_by_cache: u64,
    /// Refused by `store`.
    pub refused_by_store: u64,
}

struct Shared {
    settings: LimitsBuilder,
    clock: Clock,
    seed: u64,
    /// By [`Layer`], for the two that each client has.
    per_client: [Option<Rate>; 2],
    clients: Clients,
    node: Option<Bucket>,
    store: Option<Bucket>,
    refused: [AtomicU64; 5],
}

impl LimitsBuilder {
    /// Keys read, for each client that [`Cache::client`](crate::Cache::client) names.
    pub fn client(self, per_second: u32) -> Self {
        Self { client: Some(per_second), ..self }
    }

    /// Keys read that are absent or reach the origin, for each client.
    pub fn client_misses(self, per_second: u32) -> Self {
        Self { client_misses: Some(per_second), ..self }
    }

    /// Keys read on this node.
    pub fn node(self, per_second: u32) -> Self {
        Self { node: Some(per_second), ..self }
    }

    /// Calls that this node's reads and writes make to the store. What keeps the caches right, such
    /// as the feed, invalidations and the end of a write, is never refused.
    pub fn store(self, per_second: u32) -> Self {
        Self { store: Some(per_second), ..self }
    }

    /// Checks the settings and makes the limits.
    pub fn build(self) -> Result<Limits, Error> {
        let Self { client, client_misses, node, store } = self;
        let names = ["client", "client_misses", "node", "store"];
        for (name, rate) in names.into_iter().zip([client, client_misses, node, store]) {
            within(name, rate.unwrap_or(1), 1..=MAX_RATE)?;
        }
        let by_client = client.or(client_misses).is_some();
        Ok(Limits(Arc::new(Shared {
            settings: self,
            clock: Clock::new(),
            seed: if by_client { fastrand::u64(..) } else { 0 },
            per_client: [client, client_misses].map(|rate| rate.map(Rate::whole)),
            clients: if by_client { Clients::new() } else { Clients::default() },
            node: node.map(Bucket::new),
            store: store.map(Bucket::new),
            refused: Default::default(),
        })))
    }
}

impl Limits {
    /// Starts with no limit set.
    pub fn builder() -> LimitsBuilder {
        LimitsBuilder::default()
    }

    /// What the limits have refused.
    pub fn stats(&self) -> LimitStats {
        let refused = |layer: Layer| self.0.refused[layer as usize].load(Relaxed);
        LimitStats {
            clients: self.0.clients.active(self.0.clock.now()),
            refused_by_client: refused(Layer::Client),
            refused_by_client_misses: refused(Layer::Misses),
            refused_by_node: refused(Layer::Node),
            refused_by_cache: refused(Layer::Cache),
            refused_by_store: refused(Layer::Store),
        }
    }
}

impl std::fmt::Debug for Limits {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Limits").field(&self.0.settings).finish()
    }
}

#[derive(Clone, Copy)]
enum Layer {
    Client,
    Misses,
    Node,
    Cache,
    Store,
}

impl Layer {
    fn name(self) -> &'static str {
        match self {
            Self::Client => "this client's limit on reads (`client`)",
            Self::Misses => "this client's limit on misses (`client_misses`)",
            Self::Node => "the node's limit on reads (`node`)",
            Self::Cache => "the cache's limit on reads (`rate`)",
            Self::Store => "the node's limit on calls to the store (`store`)",
        }
    }
}

/// Who is reading: a hash of the client's name, if it has one and there are limits for clients.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Payer(Option<u64>);

impl Payer {
    pub(crate) const NOBODY: Self = Self(None);
}

/// The limits as one cache sees them.
pub(crate) struct Layers {
    /// Whether a read that names no client has anything to pay on the way in.
    guard_the_door: bool,
    /// The embedded store costs nothing to call.
    store_is_shared: bool,
    node_wide: Arc<Shared>,
    cache: Option<Bucket>,
}

impl Layers {
    pub(crate) fn new(
        limits: Option<Limits>,
        rate: Option<u32>,
        store_is_shared: bool,
    ) -> Result<Self, Error> {
        within("rate", rate.unwrap_or(1), 1..=MAX_RATE)?;
        let Limits(node_wide) = limits.map_or_else(|| Limits::builder().build(), Ok)?;
        let guard_the_door = node_wide.node.is_some() || rate.is_some();
        Ok(Self { guard_the_door, store_is_shared, node_wide, cache: rate.map(Bucket::new) })
    }

    #[inline]
    pub(crate) fn payer(&self, client: impl Hash) -> Payer {
        Payer(self.node_wide.per_client.iter().any(Option::is_some).then(|| {
            let mut hasher = DefaultHasher::new();
            (self.node_wide.seed, client).hash(&mut hasher);
            hasher.finish()
        }))
    }

    #[inline]
    pub(crate) fn apply_to(&self, payer: Payer) -> bool {
        self.guard_the_door || payer.0.is_some()
    }

    /// Pays for a read of `keys` keys at the client, the node and the cache, or at none of them.
    pub(crate) fn admit(&self, payer: Payer, keys: u32) -> Result<(), Error> {
        let settings = &self.node_wide.settings;
        let rates = [
            (Layer::Client, payer.0.and(settings.client)),
            (Layer::Node, settings.node),
            (Layer::Cache, self.cache.as_ref().map(|bucket| bucket.per_second)),
        ];
        for (layer, rate) in rates {
            if let Some(rate) = rate.filter(|rate| keys > *rate) {
                let limit = layer.name();
                let message =
                    format!("{limit} is {rate} keys a second; split this batch of {keys}");
                return Err(Error::new(ErrorKind::TooLarge, message));
            }
        }
        self.pay_at_door(payer, keys).map_err(|(layer, wait)| self.refusal(layer, keys, wait))
    }

    /// As [`admit`](Self::admit) for one key, and a refusal is neither explained nor counted.
    pub(crate) fn admit_one(&self, payer: Payer) -> bool {
        self.pay_at_door(payer, 1).is_ok()
    }

    fn pay_at_door(&self, payer: Payer, keys: u32) -> Result<(), (Layer, Duration)> {
        let now = self.node_wide.clock.now();
        self.charge(payer, Layer::Client, keys, now).map_err(|wait| (Layer::Client, wait))?;
        let shared = [(Layer::Node, &self.node_wide.node), (Layer::Cache, &self.cache)];
        for (paid, (layer, bucket)) in shared.into_iter().enumerate() {
            if let Some(Err(wait)) = bucket.as_ref().map(|bucket| bucket.take(keys, now)) {
                self.repay(payer, Layer::Client, keys);
                shared[..paid].iter().flat_map(|it| it.1).for_each(|it| it.give_back(keys));
                return Err((layer, wait));
            }
        }
        Ok(())
    }

    /// Undoes [`admit`](Self::admit), for keys that a later layer refused.
    pub(crate) fn refund(&self, payer: Payer, keys: u32) {
        self.repay(payer, Layer::Client, keys);
        self.node_wide.node.iter().chain(&self.cache).for_each(|bucket| bucket.give_back(keys));
    }

    pub(crate) fn limits_misses(&self, payer: Payer) -> bool {
        payer.0.and(self.node_wide.settings.client_misses).is_some()
    }

    pub(crate) fn charge_miss(&self, payer: Payer) -> Result<(), Error> {
        if !self.limits_misses(payer) {
            return Ok(());
        }
        let paid = self.charge(payer, Layer::Misses, 1, self.node_wide.clock.now());
        paid.map_err(|wait| self.refusal(Layer::Misses, 1, wait))
    }

    pub(crate) fn refund_miss(&self, payer: Payer) {
        self.repay(payer, Layer::Misses, 1);
    }

    /// Whether the client could pay for a miss. This takes nothing.
    pub(crate) fn check_miss(&self, payer: Payer) -> Result<(), Error> {
        let check =
            |rate: Rate, full_at: &mut Moment| rate.take(*full_at, self.node_wide.clock.now());
        match self.own(payer, Layer::Misses, check) {
            Some(Err(wait)) => Err(self.refusal(Layer::Misses, 1, wait)),
            _ => Ok(()),
        }
    }

    /// Pays for one call to the store, and for `more` that will follow it and cannot be refused.
    pub(crate) fn call_store(&self, more: u32) -> Result<(), Error> {
        let Some(bucket) = self.store() else { return Ok(()) };
        let paid = bucket.take(1, self.node_wide.clock.now());
        paid.map(|()| self.owe_store(more)).map_err(|wait| self.refusal(Layer::Store, 1, wait))
    }

    /// Pays for calls to the store that cannot be refused.
    pub(crate) fn owe_store(&self, calls: u32) {
        if let Some(bucket) = self.store().filter(|_| calls > 0) {
            bucket.overdraw(calls, self.node_wide.clock.now());
        }
    }

    fn store(&self) -> Option<&Bucket> {
        self.node_wide.store.as_ref().filter(|_| self.store_is_shared)
    }

    fn charge(&self, payer: Payer, layer: Layer, keys: u32, now: Moment) -> Result<(), Duration> {
        let take = |rate: Rate, full_at: &mut Moment| {
            rate.take_many(keys, *full_at, now).map(|next| *full_at = next)
        };
        self.own(payer, layer, take).unwrap_or(Ok(()))
    }

    fn repay(&self, payer: Payer, layer: Layer, keys: u32) {
        self.own(payer, layer, |rate, full_at| *full_at = rate.give_back(keys, *full_at));
    }

    /// Works on one of the client's own buckets, if it has that one.
    fn own<R>(
        &self,
        payer: Payer,
        layer: Layer,
        work: impl FnOnce(Rate, &mut Moment) -> R,
    ) -> Option<R> {
        let (client, rate) = payer.0.zip(self.node_wide.per_client[layer as usize])?;
        Some(self.node_wide.clients.with(client, |row| work(rate, &mut row[layer as usize])))
    }

    #[cold]
    fn refusal(&self, layer: Layer, keys: u32, wait: Duration) -> Error {
        self.node_wide.refused[layer as usize].fetch_add(keys.into(), Relaxed);
        let own = matches!(layer, Layer::Client | Layer::Misses);
        let kind = if own { ErrorKind::Throttled } else { ErrorKind::Overloaded };
        Error::new(kind, format_args!("{} is reached", layer.name())).retry_in(wait)
    }
}
