//! Turns a config into running caches.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytesize::ByteSize;
use seawall::{Budget, BudgetBuilder, Limits, RequestMemory, Store};

use super::open_cache::{self, Shared};
use super::snapshot::Snapshot;
use super::{Lender, Node, Served, list};
use crate::config::{AfterFailover, CacheConfig, Config, LimitsConfig, OriginConfig, StoreConfig};
use crate::origin::Connection;
use crate::origin::follow::{Followers, Following};
use crate::origin::watch::{Neighbourhood, Watched};

const REQUEST_MEMORY: u64 = 256 << 20;
const LEAST_REQUEST_MEMORY: u64 = 16 << 20;

/// A request may have half of `request_memory`, and a write holds its value up to four times.
const VALUES_IN_FLIGHT: u64 = 8;

/// Whether to run the caches, or only to see that they would.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Serve,
    Check,
}

pub(super) struct Opened {
    pub(super) connection: Connection,
    pub(super) budget: Budget,
    pub(super) replica_lag: Duration,
    pub(super) following: Option<Following>,
    /// Every cache that a write to one of its tables bears on.
    pub(super) watched: Watched,
    pub(super) neighbourhood: Neighbourhood,
}

/// An origin that has a fault is `None`.
pub(super) type Origins<'a> = BTreeMap<&'a str, Option<Opened>>;

/// Calls the setter of each field that the config gives.
macro_rules! set {
    ($builder:ident from $config:ident: $($field:ident $(=> $convert:expr)?),*) => {$(
        if let Some(value) = $config.$field {
            $builder = $builder.$field($($convert)?(value));
        }
    )*};
}
pub(super) use set;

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
        let memory = request_memory(config, &mut faults);
        let mut notes = Vec::new();
        let snapshot = snapshot(config, purpose, &mut notes);
        let snapshot = snapshot.map_err(|fault| faults.push(fault)).ok().flatten();
        let shared = Shared {
            store: store.as_ref(),
            limits: limits.as_ref(),
            memory: &memory,
            snapshot: snapshot.as_ref(),
            purpose,
        };
        for (name, origin) in &config.origins {
            let opened = connect(name, origin, config, store.as_ref(), purpose).await;
            let opened = opened.context(format!("origin {name:?}"));
            origins.insert(name, opened.map_err(|fault| faults.push(fault)).ok());
        }
        let mut budgets = BTreeMap::new();
        // A computed cache comes last, since it may name the rows of any table that others follow.
        let (computed, loaded): (Vec<_>, Vec<_>) =
            config.caches.iter().partition(|it| it.1.computed);
        for (name, cache) in loaded.into_iter().chain(computed) {
            let served = open_cache::open(name, cache, &mut origins, &mut budgets, shared).await;
            match served.context(format!("cache {name:?}")) {
                Ok(served) => caches.extend(served.map(|served| (name.clone(), served))),
                Err(fault) => faults.push(fault),
            }
        }
        let lists = list::open_all(config, &caches, &origins, &mut faults).await;
        let budget = |(name, opened): (&&str, &Option<Opened>)| {
            Some((name.to_string(), opened.as_ref()?.budget.clone()))
        };
        budgets.extend(origins.iter().filter_map(budget));
        for served in caches.values() {
            notes.extend(served.findings.notes.iter().cloned());
            match purpose {
                Purpose::Check => {
                    faults.extend(served.findings.faults.iter().map(|it| anyhow!("{it}")))
                }
                Purpose::Serve => notes.extend(served.findings.faults.iter().cloned()),
            }
        }
        let opened = origins.values().flatten();
        for origin in opened.clone().filter(|_| faults.is_empty()) {
            let find = |name: &str| caches[name].cache.clone();
            origin.neighbourhood.settle(origin.watched.clone(), origin.budget.timeout(), find);
        }
        let neighbourhoods = opened.map(|origin| origin.neighbourhood.clone()).collect();
        let followers = follow(origins, &caches, purpose, &mut faults, &mut notes).await;
        let by_client = config.limits.client.or(config.limits.client_misses);
        let proxies = by_client.map(|_| config.server.trusted_proxies.clone());
        let lender = Lender::new(memory.clone());
        (
            Self {
                memory,
                lender,
                budgets,
                followers,
                neighbourhoods,
                notes,
                limits,
                proxies,
                caches,
                lists,
                store,
                snapshot,
            },
            faults,
        )
    }
}

async fn open_store(config: Option<&StoreConfig>) -> Result<Option<Store>> {
    let Some(config) = config else { return Ok(None) };
    let mut store = Store::builder(&config.url);
    set!(store from config: nodes, timeout => humantime_serde::Serde::into_inner);
    let choice = |choice| match choice {
        AfterFailover::Repair => seawall::AfterFailover::Repair,
        AfterFailover::Clear => seawall::AfterFailover::Clear,
    };
    set!(store from config: after_failover => choice);
    if let Some(prefix) = &config.prefix {
        store = store.prefix(prefix);
    }
    Ok(Some(store.connect().await?))
}

fn snapshot(
    config: &Config,
    purpose: Purpose,
    notes: &mut Vec<String>,
) -> Result<Option<Snapshot>> {
    let Some(path) = &config.server.snapshot else { return Ok(None) };
    ensure!(
        config.store.is_none(),
        "remove `server.snapshot`: a node with a [store] restarts warm from Redis"
    );
    let snapshot = Snapshot::open(config.folder.join(path), notes)?;
    let mut snapshot = snapshot.filter(|_| purpose == Purpose::Serve);
    if let Some(snapshot) = &mut snapshot {
        snapshot.load(notes);
    }
    Ok(snapshot)
}

/// After a fault, it is the default.
fn request_memory(config: &Config, faults: &mut Vec<anyhow::Error>) -> RequestMemory {
    let largest = config.caches.values().map(CacheConfig::max_value).max().unwrap_or(0);
    let least = largest.min(1 << 40) * VALUES_IN_FLIGHT;
    let stated = config.server.request_memory.map(|size| {
        ensure!(
            size.0 >= least.max(LEAST_REQUEST_MEMORY),
            "server.request_memory must be at least {}: {VALUES_IN_FLIGHT} times the largest \
             max_value, and never under {}",
            ByteSize(least.max(LEAST_REQUEST_MEMORY)),
            ByteSize(LEAST_REQUEST_MEMORY)
        );
        Ok(RequestMemory::new(size.0)?)
    });
    let stated = stated.and_then(|memory| memory.map_err(|fault| faults.push(fault)).ok());
    let default = || RequestMemory::new(least.max(REQUEST_MEMORY)).expect("it is within range");
    stated.unwrap_or_else(default)
}

fn limits(config: &LimitsConfig) -> Result<Limits> {
    let mut limits = Limits::builder();
    set!(limits from config: client, client_misses, node, store);
    Ok(limits.build()?)
}

/// Under its own name, a check would take a share of a running fleet's budget, and impose on it the
/// limits that are only being tried.
pub(super) fn budget_named(name: &str, purpose: Purpose) -> Result<BudgetBuilder> {
    Budget::builder(name).build()?;
    Ok(Budget::builder(if purpose == Purpose::Check { "seawall check" } else { name }))
}

async fn connect(
    name: &str,
    origin: &OriginConfig,
    all: &Config,
    store: Option<&Store>,
    purpose: Purpose,
) -> Result<Opened> {
    let mut budget = budget_named(name, purpose)?;
    let span = humantime_serde::Serde::into_inner;
    set!(budget from origin: concurrency, adaptive, rate, timeout => span, wait => span);
    let budget = budget.build()?;
    let connection = Connection::open(origin, &all.folder, &budget).await?;
    let following = Following::open(name, origin, all, &connection, store).await?;
    let least_lag = following.as_ref().map(Following::least_lag);
    let replica_lag = origin.replica_lag.map(span).max(least_lag).unwrap_or_default();
    let (watched, neighbourhood) = Default::default();
    Ok(Opened { connection, budget, replica_lag, following, watched, neighbourhood })
}

/// Nothing is started, and so nothing is left in a database, unless the whole node can serve.
async fn follow(
    origins: Origins<'_>,
    caches: &BTreeMap<String, Served>,
    purpose: Purpose,
    faults: &mut Vec<anyhow::Error>,
    notes: &mut Vec<String>,
) -> Followers {
    let mut followers = Followers::default();
    let wanted: Vec<_> = origins.into_values().filter_map(|it| it?.following).collect();
    for following in &wanted {
        let found = following.examine().await;
        faults.extend(found.faults.into_iter().map(anyhow::Error::msg));
        notes.extend(found.notes);
    }
    if purpose == Purpose::Serve && faults.is_empty() {
        wanted.into_iter().for_each(|it| followers.start(it, |name| caches[name].cache.clone()));
    }
    followers
}
