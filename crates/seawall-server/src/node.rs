//! Turns a config into running caches.

mod list;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use seawall::{Budget, Cache, CacheBuilder, FilterOptions, Limits, Store};

pub(crate) use self::list::Listed;
use crate::client::TrustedProxies;
use crate::config::{
    CacheConfig, Config, Consistency, FilterConfig, LimitsConfig, OriginConfig, StoreConfig,
};
use crate::key::KeySpec;
use crate::latency::Latency;
use crate::origin::follow::{Followers, Following};
use crate::origin::{Connection, Rows};
use crate::row::Row;
use crate::suggest::nearest;

/// The version of a [`Row`] as the store holds it.
const ROW_FORMAT: u32 = 1;

/// A cache, with what the listeners must know of it.
pub(crate) struct Served {
    pub(crate) cache: Cache<String, Row>,
    pub(crate) origin: String,
    pub(crate) latency: Latency,
    pub(crate) key: KeySpec,
    pub(crate) writable: bool,
    /// The columns that rows are tagged by.
    pub(crate) tags: Vec<String>,
    pub(crate) max_value: u64,
    /// Its source, its key and its gate, in a line for people.
    pub(crate) summary: String,
}

pub(crate) struct Node {
    pub(crate) caches: BTreeMap<String, Served>,
    pub(crate) lists: BTreeMap<String, Listed>,
    /// `None` is the embedded store.
    pub(crate) store: Option<Store>,
    pub(crate) budgets: BTreeMap<String, Budget>,
    pub(crate) followers: Followers,
    /// `None` only in a node that has faults.
    pub(crate) limits: Option<Limits>,
    /// `None` if no client has limits, so that nobody need be told apart.
    pub(crate) proxies: Option<TrustedProxies>,
}

/// Whether to run the caches, or only to see that they would.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Serve,
    Check,
}

struct Opened {
    connection: Connection,
    budget: Budget,
    replica_lag: Duration,
    following: Option<Following>,
}

/// An origin that has a fault is `None`.
type Origins<'a> = BTreeMap<&'a str, Option<Opened>>;

/// Calls the setter of each field that the config gives.
macro_rules! set {
    ($builder:ident from $config:ident: $($field:ident $(=> $convert:expr)?),*) => {$(
        if let Some(value) = $config.$field {
            $builder = $builder.$field($($convert)?(value));
        }
    )*};
}

impl Node {
    /// Starts every cache that can start, and gives the faults of the others.
    pub(crate) async fn open(config: &Config, purpose: Purpose) -> (Self, Vec<anyhow::Error>) {
        let (mut origins, mut caches, mut faults) = (Origins::new(), BTreeMap::new(), Vec::new());
        if config.caches.is_empty() {
            faults.push(anyhow!("the config has no [caches.NAME]; `seawall init` writes one"));
        }
        let store = open_store(config.store.as_ref()).await;
        let store = store.map_err(|fault| faults.push(fault)).ok().flatten();
        let limits = limits(&config.limits).context("[limits]");
        let limits = limits.map_err(|fault| faults.push(fault)).ok();
        for (name, origin) in &config.origins {
            let opened = connect(name, origin, config, store.as_ref(), purpose).await;
            let opened = opened.context(format!("origin {name:?}"));
            origins.insert(name, opened.map_err(|fault| faults.push(fault)).ok());
        }
        for (name, cache) in &config.caches {
            let served =
                serve(name, cache, &mut origins, store.as_ref(), limits.as_ref(), purpose).await;
            match served.context(format!("cache {name:?}")) {
                Ok(served) => caches.extend(served.map(|served| (name.clone(), served))),
                Err(fault) => faults.push(fault),
            }
        }
        let lists = list::open_all(config, &caches, &origins, &mut faults).await;
        let budget = |(name, opened): (&&str, &Option<Opened>)| {
            Some((name.to_string(), opened.as_ref()?.budget.clone()))
        };
        let budgets = origins.iter().filter_map(budget).collect();
        let followers = follow(origins, &caches, purpose, &mut faults).await;
        let by_client = config.limits.client.or(config.limits.client_misses);
        let proxies = by_client.map(|_| config.server.trusted_proxies.clone());
        (Self { budgets, followers, limits, proxies, caches, lists, store }, faults)
    }

    pub(crate) async fn shutdown(&self) {
        self.followers.stop().await;
        futures_util::future::join_all(self.caches.values().map(|s| s.cache.shutdown())).await;
    }
}

async fn open_store(config: Option<&StoreConfig>) -> Result<Option<Store>> {
    let Some(config) = config else { return Ok(None) };
    let mut store = Store::builder(&config.url);
    set!(store from config: nodes, timeout => humantime_serde::Serde::into_inner);
    if let Some(prefix) = &config.prefix {
        store = store.prefix(prefix);
    }
    Ok(Some(store.connect().await?))
}

fn limits(config: &LimitsConfig) -> Result<Limits> {
    let mut limits = Limits::builder();
    set!(limits from config: client, client_misses, node, store);
    Ok(limits.build()?)
}

async fn connect(
    name: &str,
    origin: &OriginConfig,
    all: &Config,
    store: Option<&Store>,
    purpose: Purpose,
) -> Result<Opened> {
    Budget::builder(name).build()?;
    // Under the origin's own name, a check would take a share of a running fleet's budget, and
    // impose on it the limits that are only being tried.
    let mut budget =
        Budget::builder(if purpose == Purpose::Check { "seawall check" } else { name });
    let span = humantime_serde::Serde::into_inner;
    set!(budget from origin: concurrency, rate, timeout => span, wait => span);
    let budget = budget.build()?;
    let connection = Connection::open(origin, &all.folder, &budget).await?;
    let following = Following::open(name, origin, all, &connection, store).await?;
    let least_lag = following.as_ref().map(Following::least_lag);
    let replica_lag = origin.replica_lag.map(span).max(least_lag).unwrap_or_default();
    Ok(Opened { connection, budget, replica_lag, following })
}

/// Nothing is started, and so nothing is left in a database, unless the whole node can serve.
async fn follow(
    origins: Origins<'_>,
    caches: &BTreeMap<String, Served>,
    purpose: Purpose,
    faults: &mut Vec<anyhow::Error>,
) -> Followers {
    let mut followers = Followers::default();
    let mut wanted: Vec<_> = origins.into_values().filter_map(|it| it?.following).collect();
    for following in &mut wanted {
        faults.extend(followers.examine(following).await);
    }
    if purpose == Purpose::Serve && faults.is_empty() {
        wanted.into_iter().for_each(|it| followers.start(it, |name| caches[name].cache.clone()));
    }
    followers
}

/// `None` if the cache's origin has a fault of its own.
async fn serve(
    name: &str,
    config: &CacheConfig,
    origins: &mut Origins<'_>,
    store: Option<&Store>,
    limits: Option<&Limits>,
    purpose: Purpose,
) -> Result<Option<Served>> {
    let wanted = match (config.origin.as_deref(), origins.keys().next()) {
        (Some(wanted), _) => wanted,
        (None, Some(only)) if origins.len() == 1 => *only,
        (None, _) => bail!("set `origin` to the name of an [origins.NAME] section"),
    };
    let Some(origin) = origins.get_mut(wanted) else {
        bail!("there is no origin {wanted:?}; {}", nearest(wanted, origins.keys().copied()))
    };
    let Some(Opened { connection, budget, replica_lag, following }) = origin else {
        return Ok(None);
    };
    let Rows { mut builder, key, source, listable } = connection.rows(name, config).await?;
    ensure!(
        listable || !(config.filter.trust || config.filter.enabled == Some(true)),
        "a filter needs a list of the keys; set `keys` (or `keys_path` for HTTP)"
    );
    if let Some(store) = store {
        let query = (&source, config.load.as_deref().map(str::trim), &config.key);
        let identity = (ROW_FORMAT, connection.database(), query, key.to_string());
        builder = builder.store(store.clone()).identity(serde_json::to_string(&identity)?);
    }
    if let Some(limits) = limits {
        builder = builder.limits(limits.clone());
    }
    let builder = builder.replica_lag(*replica_lag);
    let (builder, followed) = match following {
        Some(following) => following.enrol(name, config, &key, builder).await?,
        None => (builder, false),
    };
    let filtered = listable && config.filter.enabled != Some(false);
    let filter = filter(&config.filter).enabled(filtered && purpose == Purpose::Serve);
    let cache = tune(builder, config).filter(filter).budget(budget.clone()).build().await?;
    cache.declare_hot(&config.hot_keys.keys(&key)?).context("hot_keys.keys")?;
    let gate = match (filtered, config.filter.trust) {
        (false, _) if followed => "followed, with no filter",
        (false, _) => "no filter",
        _ if followed => "followed, so the gate rejects unknown keys while following is current",
        (true, true) => {
            "the gate rejects unknown keys, so every insert must go through Seawall or be announced"
        }
        (true, false) => {
            "the gate is open and only ranks unknown keys; to reject them, set follow (--follow), or \
             send or announce every insert to Seawall and set filter.trust (--trust-filter)"
        }
    };
    let access = if config.writable { "writable" } else { "read-only" };
    let summary = format!("{source}, key type {key} ({}), {access}; {gate}", key.rules());
    Ok(Some(Served {
        cache,
        origin: wanted.into(),
        latency: Latency::default(),
        key,
        writable: config.writable,
        tags: config.tags.clone(),
        max_value: config.max_value(),
        summary,
    }))
}

fn tune(mut cache: CacheBuilder<String, Row>, config: &CacheConfig) -> CacheBuilder<String, Row> {
    let span = humantime_serde::Serde::into_inner;
    let bytes = |size: bytesize::ByteSize| size.0;
    let level = |level| match level {
        Consistency::Local => seawall::Consistency::Local,
        Consistency::Safe => seawall::Consistency::Safe,
        Consistency::Strict => seawall::Consistency::Strict,
    };
    set!(cache from config: ttl => span, jitter, absent_ttl => span, early_refresh);
    set!(cache from config: stale_while_revalidate => span, stale_if_error => span);
    set!(cache from config: lease => span, consistency => level, max_lag => span);
    set!(cache from config: local_memory => bytes, rate, cost, audit_rate);
    if !config.tags.is_empty() {
        let columns = config.tags.clone();
        cache = cache.tags_with(move |_, row| crate::tags::of(&columns, row));
    }
    cache.max_value(config.max_value()).hot_keys(config.hot_keys.options())
}

fn filter(config: &FilterConfig) -> FilterOptions {
    let mut filter = FilterOptions::default().trust(config.trust);
    let span = humantime_serde::Serde::into_inner;
    set!(filter from config: fp_rate, capacity, verify_rate, rebuild_every => span);
    let bytes = |size: bytesize::ByteSize| size.0;
    set!(filter from config: kind, mirror, build_memory => bytes, max_sub_filters);
    filter
}
