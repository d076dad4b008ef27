//! Turns one cache's config into a running cache.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use seawall::{Budget, CacheBuilder, FilterOptions, Limits, RequestMemory, Store};

use super::Served;
use super::computed::WRAPPING;
use super::latency::Latency;
use super::open::{Opened, Origins, Purpose, budget_named, set};
use super::snapshot::Snapshot;
use super::watching::{Watching, watch};
use crate::config::{CacheConfig, Consistency, FilterConfig};
use crate::origin::{Connection, Rows};
use crate::row::Row;
use crate::suggest::nearest;

/// Part of a cache's identity. It rises only if nodes can no longer share their [`Row`]s.
const ROW_FORMAT: u32 = 1;

const COMPUTE_TIMEOUT: Duration = Duration::from_secs(10);

/// The library's limit on `max_value`.
const LARGEST_VALUE: u64 = 256 << 20;

/// What all of a node's caches have in common.
#[derive(Clone, Copy)]
pub(super) struct Shared<'a> {
    pub(super) store: Option<&'a Store>,
    pub(super) limits: Option<&'a Limits>,
    pub(super) memory: &'a RequestMemory,
    pub(super) snapshot: Option<&'a Snapshot>,
    pub(super) purpose: Purpose,
}

/// A cache that has been joined to its origin, and is yet to be built.
struct Sourced {
    rows: Rows,
    origin: String,
    /// The name of the database that its rows are of. A computed cache has none.
    database: Option<String>,
    can_be_followed: bool,
}

/// `None` if the cache's origin has a fault of its own. A computed cache with no origin is given a
/// budget under its own name, which is added to `own_budgets`.
pub(super) async fn open(
    name: &str,
    config: &CacheConfig,
    origins: &mut Origins<'_>,
    own_budgets: &mut BTreeMap<String, Budget>,
    shared: Shared<'_>,
) -> Result<Option<Served>> {
    ensure!(
        config.computed || config.compute_timeout.is_none(),
        "`compute_timeout` goes with `computed = true`"
    );
    config.check_shape()?;
    let reads_origin = !config.computed
        || config.keys.is_some()
        || !config.tables.is_empty()
        || config.depends.iter().any(|depends| depends.origin.is_none());
    let mut sourced = match (config.origin.as_deref(), origins.keys().next().copied()) {
        (None, _) if !reads_origin => {
            ensure!(
                !origins.contains_key(name),
                "an origin has its name; rename one, or set `origin`"
            );
            without_origin(name, config, own_budgets, shared.purpose)?
        }
        (None, _) if origins.len() != 1 => {
            bail!("set `origin` to the name of an [origins.NAME] section")
        }
        (stated, only) => {
            let wanted = stated.or(only).unwrap_or_default();
            match origins.get(wanted) {
                Some(Some(origin)) => source(name, config, (wanted, origin), shared).await?,
                Some(None) => return Ok(None),
                None => {
                    bail!(
                        "there is no origin {wanted:?}; {}",
                        nearest(wanted, origins.keys().copied())
                    )
                }
            }
        }
    };
    let watching;
    match Box::pin(watch((name, config), &sourced.origin, origins, sourced.rows)).await? {
        Some(watched) => (sourced.rows, watching) = watched,
        None => return Ok(None),
    }
    let findings = &mut sourced.rows.findings;
    for found in findings.faults.iter_mut().chain(&mut findings.notes) {
        let colon = if found.starts_with("is ") { "" } else { ":" };
        *found = format!("cache {name:?}{colon} {found}");
    }
    build(name, config, (sourced, watching), shared).await.map(Some)
}

fn without_origin(
    name: &str,
    config: &CacheConfig,
    own_budgets: &mut BTreeMap<String, Budget>,
    purpose: Purpose,
) -> Result<Sourced> {
    let mut budget = budget_named(name, purpose)?;
    set!(budget from config: concurrency);
    let (budget, rows) = (budget.build()?, Rows::computed(name, config)?);
    own_budgets.insert(name.into(), budget.clone());
    let rows = Rows { builder: rows.builder.budget(budget), ..rows };
    Ok(Sourced { rows, origin: name.into(), database: None, can_be_followed: false })
}

async fn source(
    name: &str,
    config: &CacheConfig,
    (origin, Opened { connection, budget, neighbourhood, .. }): (&str, &Opened),
    Shared { memory, purpose, .. }: Shared<'_>,
) -> Result<Sourced> {
    let mut rows = connection.rows(name, config, memory, neighbourhood.of(name)).await?;
    if purpose == Purpose::Check {
        rows.findings.extend(connection.probe(config, memory).await?);
    }
    rows.builder = rows.builder.budget(budget.clone());
    let database = (!config.computed).then(|| connection.database());
    let can_be_followed = !matches!(connection, Connection::Http(_));
    Ok(Sourced { rows, origin: origin.into(), database, can_be_followed })
}

async fn build(
    name: &str,
    config: &CacheConfig,
    (sourced, Watching { tagger, is_followed, guards_gate }): (Sourced, Watching),
    Shared { store, limits, memory, snapshot, purpose }: Shared<'_>,
) -> Result<Served> {
    let (Sourced { rows, origin, database, can_be_followed }, tagger) = (sourced, Arc::new(tagger));
    let Rows { mut builder, key, source, listable, mut findings } = rows;
    ensure!(
        listable || !config.filter.is_wanted(),
        "a filter needs a list of the keys; set `keys` (or `keys_path` for HTTP)"
    );
    let query = (&source, config.load.as_deref().map(str::trim), &config.key);
    let identity = serde_json::to_string(&(ROW_FORMAT, database, query, key.to_string()))?;
    if let Some(store) = store {
        builder = builder.store(store.clone()).identity(&identity);
    }
    match snapshot.map_or(Ok(None), |snapshot| snapshot.values(name, &identity)) {
        Ok(Some(saved)) => builder = builder.restore_local(saved),
        Ok(None) => {}
        Err(why) => findings.notes.push(format!("cache {name:?}: {why:#}")),
    }
    if let Some(limits) = limits {
        builder = builder.limits(limits.clone());
    }
    if tagger.gives_tags() {
        let tagger = tagger.clone();
        builder = builder.tags_with(move |key, row| tagger.of(key, row));
    }
    let filtered = listable && config.filter.enabled != Some(false);
    let filter = filter(&config.filter).enabled(filtered && purpose == Purpose::Serve);
    let cache = tune(builder, config).request_memory(memory.clone()).filter(filter).build().await?;
    cache.declare_hot(&config.hot_keys.keys(&key)?).context("hot_keys.keys")?;
    let gate = match (filtered, config.filter.trust) {
        (false, _) if is_followed => "followed, with no filter",
        (false, _) => "no filter",
        _ if guards_gate => "followed, so the gate rejects unknown keys while following is current",
        (true, false) if is_followed => {
            "followed, but not for every table that its keys come from, so the gate only ranks unknown \
             keys; to reject them, name those tables in `tables`"
        }
        (true, true) => {
            "the gate rejects unknown keys, so every insert must go through Seawall or be announced"
        }
        (true, false) if !can_be_followed => {
            "the gate is open and only ranks unknown keys; to reject them, send or announce every \
             insert to Seawall and set filter.trust"
        }
        (true, false) => {
            "the gate is open and only ranks unknown keys; to reject them, set follow (--follow), or \
             send or announce every insert to Seawall and set filter.trust (--trust-filter)"
        }
    };
    let access = match config.writable {
        _ if config.computed => "",
        true => ", writable",
        false => ", read-only",
    };
    let summary = format!("{source}, key type {key} ({}){access}; {gate}", key.rules());
    Ok(Served {
        cache,
        origin,
        latency: Latency::default(),
        key,
        writable: config.writable,
        compute_timeout: config.computed.then(|| compute_timeout(config)),
        tagger,
        is_followed,
        max_value: config.max_value(),
        identity,
        summary,
        findings,
    })
}

fn compute_timeout(config: &CacheConfig) -> Duration {
    config.compute_timeout.map_or(COMPUTE_TIMEOUT, |span| span.into_inner())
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
    set!(cache from config: local_memory => bytes, rate, cost, concurrency, audit_rate);
    let mut max_value = config.max_value();
    if config.computed {
        cache = cache.compute_timeout(compute_timeout(config));
        max_value = max_value.saturating_add(WRAPPING).min(max_value.max(LARGEST_VALUE));
    }
    cache.max_value(max_value).hot_keys(config.hot_keys.options())
}

fn filter(config: &FilterConfig) -> FilterOptions {
    let mut filter = FilterOptions::default().trust(config.trust);
    let span = humantime_serde::Serde::into_inner;
    set!(filter from config: fp_rate, capacity, verify_rate, rebuild_every => span);
    let bytes = |size: bytesize::ByteSize| size.0;
    set!(filter from config: kind, mirror, build_memory => bytes, max_sub_filters);
    filter
}
