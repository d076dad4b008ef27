//! Sets up a cache.

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use crate::backend::Backend;
use crate::limits::admission::Admission;
use crate::origin::AnyOrigin;
use crate::parts::{Callbacks, Parts, Setup};
use crate::settings::{Settings, check_name};
use crate::store::Embedded;
use crate::{
    Budget, Cache, Consistency, Error, FilterOptions, Follower, HotKeyOptions, Key, Limits,
    RequestMemory, Value,
};
#[cfg(feature = "redis")]
use crate::{
    repair::store::redis::RedisFeed,
    store::redis::{Names, revision::Revision},
};

/// Sets up a [`Cache`]. Every defence is on by default.
#[must_use]
pub struct CacheBuilder<K, V> {
    name: String,
    origin: Box<dyn AnyOrigin<K, V>>,
    settings: Settings,
    callbacks: Callbacks<K, V>,
    budget: Option<Budget>,
    limits: Option<Limits>,
    request_memory: RequestMemory,
    saved: Option<Box<dyn Read + Send + Sync>>,
    #[cfg(feature = "redis")]
    store: Option<crate::Store>,
    #[cfg(feature = "redis")]
    lineage: Option<String>,
    /// Boxed, so that a builder is `Send` and `Sync` whatever its types.
    replaces: Option<Box<dyn AsRef<Parts<K, V>> + Send + Sync>>,
}

impl<K: Key, V: Value> CacheBuilder<K, V> {
    pub(crate) fn new(name: String, origin: Box<dyn AnyOrigin<K, V>>) -> Self {
        Self {
            name,
            origin,
            settings: Settings::default(),
            callbacks: Callbacks { ttl: None, tags: None, weigh: None, same: None, packing: None },
            budget: None,
            limits: None,
            request_memory: RequestMemory::unlimited(),
            saved: None,
            #[cfg(feature = "redis")]
            store: None,
            #[cfg(feature = "redis")]
            lineage: None,
            replaces: None,
        }
    }

    /// Makes this a [computed](Cache::computed) cache that has an origin all the same. The origin
    /// lists the keys for the filter and takes writes, and is never asked for a value.
    pub fn computed(mut self) -> Self {
        self.settings.computed = true;
        self
    }

    /// How long a [`Token`](crate::Token) lasts unless it is renewed. Renewals end after 30 times
    /// this. Default: 10 seconds.
    pub fn compute_timeout(mut self, timeout: Duration) -> Self {
        self.settings.compute_timeout = timeout;
        self
    }

    /// How long a value is fresh, from 1 ms to 10 years. Default: 10 minutes.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.settings.ttl = ttl;
        self
    }

    /// Chooses each value's TTL. `None` leaves it at [`ttl`](Self::ttl), and with zero the value
    /// is not kept.
    pub fn ttl_with(
        mut self,
        choose: impl Fn(&K, &V) -> Option<Duration> + Send + Sync + 'static,
    ) -> Self {
        self.callbacks.ttl = Some(Box::new(choose));
        self
    }

    /// Chooses each value's tags, for [`Cache::invalidate_tags`]. Every node must choose the same.
    pub fn tags_with(
        mut self,
        choose: impl Fn(&K, &V) -> Vec<String> + Send + Sync + 'static,
    ) -> Self {
        self.callbacks.tags = Some(Box::new(choose));
        self
    }

    /// Compares up to this many hits a second, at most 1,000, with the origin. One that differs for
    /// longer than `max_lag` is invalidated and counted. Default: 0.
    pub fn audit_rate(mut self, per_second: f64) -> Self
    where
        V: PartialEq,
    {
        self.settings.audit_rate = per_second;
        self.callbacks.same = Some(V::eq);
        self
    }

    /// Lengthens each TTL at random by up to this share, so that keys loaded together do not
    /// expire together. Default: 0.1.
    pub fn jitter(mut self, share: f64) -> Self {
        self.settings.jitter = share;
        self
    }

    /// How long to remember that the origin has no such key. Default: 60 seconds.
    pub fn absent_ttl(mut self, ttl: Duration) -> Self {
        self.settings.absent_ttl = ttl;
        self
    }

    /// How long past its TTL a value is served at once while one refresh runs. Default: 30 seconds.
    pub fn stale_while_revalidate(mut self, window: Duration) -> Self {
        self.settings.stale_while_revalidate = window;
        self
    }

    /// How long past its TTL a value is served when its load fails. Default: 10 minutes.
    pub fn stale_if_error(mut self, window: Duration) -> Self {
        self.settings.stale_if_error = window;
        self
    }

    /// How eagerly reads refresh a value before it expires; 0 turns that off. Default: 1.
    pub fn early_refresh(mut self, beta: f64) -> Self {
        self.settings.early_refresh = beta;
        self
    }

    /// How long other nodes wait for a loading node that has died. Default: 1 second.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.settings.lease = lease;
        self
    }

    /// How soon another node's write shows. Default: [`Consistency::Safe`].
    pub fn consistency(mut self, consistency: Consistency) -> Self {
        self.settings.consistency = consistency;
        self
    }

    /// How long the local tier is trusted without word from the store. Default: 1 second.
    pub fn max_lag(mut self, max_lag: Duration) -> Self {
        self.settings.max_lag = max_lag;
        self
    }

    /// How late the origin may show a write, if it is a read replica: up to 10 minutes. Each write,
    /// invalidation and clear is repeated after this long, which drops an old row that was loaded
    /// meanwhile. Default: zero.
    pub fn replica_lag(mut self, lag: Duration) -> Self {
        self.settings.replica_lag = lag;
        self
    }

    /// Says that `follower` announces every change to this cache's rows. The gate then rejects keys
    /// while following is current, and only then, whatever [`FilterOptions::trust`] says.
    pub fn follower(mut self, follower: &Follower) -> Self {
        self.settings.follower = Some(follower.clone());
        self
    }

    /// Says that `follower` announces changes to the rows that this cache's values are made from, as by
    /// [tags](Self::tags_with), though not every new key. Readers wait for its
    /// [barriers](Follower::with_barriers), and the gate is not affected. Call it for each such origin.
    pub fn depends_on(mut self, follower: &Follower) -> Self {
        self.settings.depends_on.push(follower.clone());
        self
    }

    /// Makes every remembered absence end when any tag is invalidated. Use it where tags name the rows
    /// of a join: an absence has no tags, and a change to any of those rows may bring the key about.
    /// Every node must choose the same. Default: false.
    pub fn tags_void_absences(mut self, void: bool) -> Self {
        self.settings.tags_void_absences = void;
        self
    }

    /// The bytes that the local tier may hold; 0 turns it off. Default: 64 MiB.
    pub fn local_memory(mut self, bytes: u64) -> Self {
        self.settings.local_memory = bytes;
        self
    }

    /// Says how many bytes of [`local_memory`](Self::local_memory) a value takes, beyond the size of
    /// its type. Default: the length of its encoding.
    pub fn weigher(mut self, weigh: impl Fn(&K, &V) -> u32 + Send + Sync + 'static) -> Self {
        self.callbacks.weigh = Some(Box::new(weigh));
        self
    }

    /// For the `seawall` binary, and no part of the promised API.
    #[doc(hidden)]
    pub fn packed(mut self) -> Self
    where
        V: crate::Packed,
    {
        self.callbacks.packing = Some(crate::packed::Packing::new());
        self
    }

    /// The largest encoded value. Reading a larger one is an error. Default: 4 MiB.
    pub fn max_value(mut self, bytes: u64) -> Self {
        self.settings.max_value = bytes;
        self
    }

    /// The settings of the Bloom filter.
    pub fn filter(mut self, options: FilterOptions) -> Self {
        self.settings.filter = options;
        self
    }

    /// How hot keys are found and spread.
    pub fn hot_keys(mut self, options: HotKeyOptions) -> Self {
        self.settings.hot_keys = options;
        self
    }

    /// What the origin can bear. Default: a [`Budget`] of this cache's own, with default settings.
    pub fn budget(mut self, budget: Budget) -> Self {
        self.budget = Some(budget);
        self
    }

    /// The most calls to the origin at a time for this cache, across all nodes, of which each may make
    /// at least one. Default: a fair share of the [`budget`](Self::budget)'s, and what others leave.
    pub fn concurrency(mut self, calls: u32) -> Self {
        self.settings.concurrency = Some(calls);
        self
    }

    /// The node's bound on the keys and values that reads have in flight. Default: none.
    pub fn request_memory(mut self, memory: RequestMemory) -> Self {
        self.request_memory = memory;
        self
    }

    /// The node's rate limits. Default: none.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.limits = Some(limits);
        self
    }

    /// Keys a second that may be read from this cache on this node, with a burst of one second's
    /// worth. Default: no limit.
    pub fn rate(mut self, per_second: u32) -> Self {
        self.settings.rate = Some(per_second);
        self
    }

    /// The tokens of the [`budget`](Self::budget)'s rate that loading one key takes. Default: 1.
    pub fn cost(mut self, tokens: u32) -> Self {
        self.settings.cost = tokens;
        self
    }

    /// Starts a cache that has no store with what [`Cache::save_local`] wrote. Every value is
    /// suspect, as after a [`soft_clear`](Cache::soft_clear). If they cannot be read, the cache logs a
    /// warning and starts empty.
    ///
    /// Use saved values only once. After a later write, they would bring its old value back.
    pub fn restore_local(mut self, saved: impl Read + Send + Sync + 'static) -> Self {
        self.saved = Some(Box::new(saved));
        self
    }

    /// Shares this cache with every cache of its name on `store`. Default: the embedded store, for
    /// a node that runs alone.
    #[cfg(feature = "redis")]
    pub fn store(mut self, store: crate::Store) -> Self {
        self.store = Some(store);
        self
    }

    /// Says what the rows are, such as the database's name and the query. Caches of different
    /// identities never exchange rows. On a store, a cache whose identity or key type differs from that
    /// of the first of its name is refused, unless the two are of one lineage. Only a hash of it is
    /// stored. Default: empty.
    pub fn identity(mut self, identity: impl Into<String>) -> Self {
        self.settings.identity = identity.into();
        self
    }

    /// Says what the keys name, such as the database. Caches of one name, key type and lineage run side
    /// by side whatever their [identities](Self::identity), as during a rolling change of a query. Each
    /// hears of the others' writes, and keeps to its own values. Default: none.
    #[cfg(feature = "redis")]
    pub fn lineage(mut self, lineage: impl Into<String>) -> Self {
        self.lineage = Some(lineage.into());
        self
    }

    /// Makes this the successor of a running cache, as when its settings have changed. Send new
    /// requests here, and then [`retire`](Cache::retire) the old one. Its counts carry over.
    ///
    /// With a store, the two are like any two nodes. Without one, this cache hears of every change
    /// that is still made through the old. If it also has the same [`identity`](Self::identity), it
    /// takes over the values, the tokens and the filter, so it must choose the same tags.
    pub fn replacing(mut self, old: &Cache<K, V>) -> Self {
        self.replaces = Some(Box::new(old.parts.clone()));
        self
    }

    /// Checks the settings and starts the cache. The filter is built in the background.
    pub async fn build(self) -> Result<Cache<K, V>, Error> {
        #[cfg(feature = "redis")]
        if let Some(store) = &self.store {
            let backend = Backend::redis(store, &self.name, self.revision(), &self.settings);
            return self.build_on(backend).await;
        }
        self.build_on(Backend::embedded(Arc::new(Embedded::alone()))).await
    }

    /// Fails where [`build`](Self::build) would, and changes nothing anywhere. The cache that it gives
    /// has no store, filter or follower, and replaces no other.
    pub async fn dry_run(mut self) -> Result<Cache<K, V>, Error> {
        check_name("a cache", &self.name)?;
        self.settings = self.settings.checked()?;
        #[cfg(feature = "redis")]
        if let Some(store) = &self.store {
            let names = Arc::new(Names::new(&store.prefix, &self.name, self.revision()));
            RedisFeed::new(store.router.clone(), names).check_name_is_free().await?;
        }
        (self.saved, self.replaces, self.settings.filter.enabled) = (None, None, false);
        (self.settings.follower, self.settings.depends_on) = (None, Vec::new());
        self.build_on(Backend::embedded(Arc::new(Embedded::alone()))).await
    }

    #[cfg(feature = "redis")]
    fn revision(&self) -> Revision {
        Revision::new(&K::kind(), &self.settings.identity, self.lineage.as_deref())
    }

    pub(crate) async fn build_on(self, backend: Backend) -> Result<Cache<K, V>, Error> {
        let Self {
            name,
            origin,
            settings,
            callbacks,
            budget,
            limits,
            request_memory,
            saved,
            replaces,
            ..
        } = self;
        if saved.is_some() && backend.is_shared {
            return Err(Error::config(
                "a cache with a store starts warm from there, and restores nothing",
            ));
        }
        check_name("a cache", &name)?;
        let budget = budget.map_or_else(|| Budget::builder(&name).build(), Ok)?;
        budget.check_cost(settings.cost)?;
        let admission = Admission::new(limits, settings.rate, backend.is_shared)?;
        let (name, settings, origin) = (name.into(), settings.checked()?, origin.into());
        let setup =
            Setup { name, settings, callbacks, origin, budget, request_memory, admission, backend };
        let old = replaces.as_deref().map(|old| old.as_ref());
        Ok(Cache::new(Parts::start(setup, saved, old).await?))
    }
}
