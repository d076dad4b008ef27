//! Builds one cache from what its database said and from its settings.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use seawall::{Budget, Cache, CacheBuilder, FilterOptions, Origin};

use super::computed::WRAPPING;
use super::inspect::Inspected;
use super::open::set;
use super::{Description, Node, Served};
use crate::config::{CacheConfig, Consistency, FilterConfig};
use crate::row::Row;

const COMPUTE_TIMEOUT: Duration = Duration::from_secs(10);

/// The library's limit on `max_value`.
const LARGEST_VALUE: u64 = 256 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Run {
    /// To see that it would start. Nothing is changed anywhere.
    Dry,
    Real,
}

impl Node {
    /// The cache for this node, which is given `old`'s place if there is one.
    pub(super) async fn build(
        &self,
        (inspected, config): (&Arc<Inspected>, &CacheConfig),
        budget: &Budget,
        old: Option<&Arc<Served>>,
        run: Run,
    ) -> Result<Served> {
        let Inspected { description, origin, is_stand_in, .. } = &**inspected;
        let listable = origin.as_ref().is_some_and(|origin| origin.keys().is_some());
        ensure!(
            listable || *is_stand_in || !config.filter.is_wanted(),
            "a filter needs a list of the keys; set `keys` (or `keys_path` for HTTP)"
        );
        let (filtered, mut notes) = (listable && config.filter.enabled != Some(false), Vec::new());
        let mut builder = self.builder(inspected, config).budget(budget.clone());
        builder = tune(builder, config).filter(filter(&config.filter).enabled(filtered));
        if let Some(snapshot) = self.snapshot.as_ref().filter(|_| run == Run::Real) {
            match snapshot.lock().values(&description.name, &description.identity) {
                Ok(Some(saved)) => builder = builder.restore_local(saved),
                Ok(None) => {}
                Err(why) => notes.push(format!("cache {:?}: {why:#}", description.name)),
            }
        }
        let cache = match (run, old) {
            (Run::Dry, _) => builder.dry_run().await?,
            (Run::Real, Some(old)) => builder.replacing(&old.cache).build().await?,
            (Run::Real, None) => builder.build().await?,
        };
        cache.declare_hot(&config.hot_keys.keys(&description.key)?).context("hot_keys.keys")?;
        Ok(Served {
            cache,
            origin: description.watcher.origin.clone(),
            latency: old.map(|old| old.latency.clone()).unwrap_or_default(),
            key: description.key.clone(),
            writable: config.writable,
            compute_timeout: config.computed.then(|| compute_timeout(config)),
            max_value: config.max_value(),
            summary: self.summary(description, config, filtered),
            notes,
            inspected: inspected.clone(),
            config: config.clone(),
            warming: Arc::default(),
            heir: OnceLock::new(),
        })
    }

    fn builder(&self, inspected: &Inspected, config: &CacheConfig) -> CacheBuilder<String, Row> {
        let description = &inspected.description;
        let Description { name, identity, watcher, .. } = &**description;
        let mut builder = match inspected.origin.clone() {
            Some(origin) if config.computed => Cache::builder(name, origin).computed(),
            Some(origin) => Cache::builder(name, origin),
            None => Cache::computed(name),
        }
        .packed();
        builder = match (&self.store, &description.lineage) {
            (Some(store), Some(lineage)) => {
                builder.store(store.clone()).identity(identity).lineage(lineage)
            }
            (Some(store), None) => builder.store(store.clone()).identity(identity),
            // A successor keeps the local values, with the tags that they were given.
            (None, Some(_)) => builder
                .identity(serde_json::json!([identity, config.tags, config.depends]).to_string()),
            (None, None) => builder.identity(identity),
        };
        for (origin, how) in
            watcher.followed.iter().filter(|_| !inspected.is_guest && inspected.has_tables)
        {
            let follower = self.origins.get(origin).and_then(|it| it.follower.as_ref());
            builder = match follower.map(|it| it.needing(&watcher.parts(origin))) {
                Some(follower) if how.guards_gate => builder.follower(&follower),
                Some(follower) => builder.depends_on(&follower),
                None => builder,
            };
        }
        if description.tagger.gives_tags() {
            let description = description.clone();
            builder = builder.tags_with(move |key, row| description.tagger.of(key, row));
        }
        if let Some(limits) = &self.limits {
            builder = builder.limits(limits.clone());
        }
        builder = builder.replica_lag(description.replica_lag).request_memory(self.memory.clone());
        builder.tags_void_absences(description.tags_void_absences)
    }

    /// Its source, its key and its gate, in a line for people.
    fn summary(&self, description: &Description, config: &CacheConfig, filtered: bool) -> String {
        let Description { source, key, watcher, .. } = description;
        let link = self.origins.get(&watcher.origin).and_then(|it| it.link.as_ref().ok());
        let is_followed = !watcher.followed.is_empty();
        let gate = match (filtered, config.filter.trust) {
            (false, _) if is_followed => "followed, with no filter",
            (false, _) => "no filter",
            _ if watcher.followed.values().any(|how| how.guards_gate) => {
                "followed, so keys that do not exist are kept from the database"
            }
            (true, false) if is_followed => {
                "followed, but keys that do not exist still reach the database; to stop them, name in \
                 `tables` every table that its keys come from"
            }
            (true, true) => {
                "keys that do not exist are kept from the origin, so every insert must go through \
                 Seawall or be announced to it"
            }
            (true, false) if link.is_some_and(|it| !it.connection.is_database()) => {
                "keys that do not exist still reach the origin; to stop them, send or announce every \
                 insert to Seawall and set filter.trust"
            }
            (true, false) => {
                "keys that do not exist still reach the database; to stop them, set follow (--follow), or \
                 send or announce every insert to Seawall and set filter.trust (--trust-filter)"
            }
        };
        let access = match config.writable {
            _ if config.computed => "",
            true => ", writable",
            false => ", read-only",
        };
        format!("{source}, key type {key} ({}){access}; {gate}", key.rules())
    }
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
