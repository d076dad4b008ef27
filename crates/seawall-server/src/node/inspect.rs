//! Asks the databases about one cache: its rows, its key, and the tables whose changes must reach it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use seawall::RequestMemory;

use super::Description;
use super::origins::{Link, Origins};
use crate::config::{CacheConfig, Config, DependsConfig};
use crate::digest::short_hash;
use crate::origin::follow::Enrolled;
use crate::origin::watch::{Followed, Plan, Watched};
use crate::origin::{Connection, Findings, Rows, SharedOrigin};
use crate::suggest::nearest;

/// Part of a cache's identity. It rises only if nodes can no longer share their rows.
const ROW_FORMAT: u32 = 1;

/// What a cache is built from. It is kept, so that a reload of its settings needs no database.
pub(crate) struct Inspected {
    pub(crate) description: Arc<Description>,
    /// That of the description.
    pub(crate) id: String,
    pub(super) origin: Option<SharedOrigin>,
    /// Its table's columns. They are no part of the description, since a new one changes no key.
    pub(super) columns: Vec<String>,
    /// What will fail when it is tried, or may surprise.
    pub(super) findings: Findings,
    /// It could not be opened, and is known only by a description from the store.
    pub(crate) is_stand_in: bool,
    /// It is another node's, so no reader here depends on how it is followed.
    pub(super) is_guest: bool,
    /// Changes can be applied to it. A table that is gone would hold up following for every cache.
    pub(super) has_tables: bool,
}

/// What the caches of one config are inspected with.
pub(super) struct Inspector<'a> {
    pub(super) origins: &'a Origins,
    pub(super) memory: &'a RequestMemory,
    /// Whether to send the requests that only `check` may send.
    pub(super) probes: bool,
    /// What is followed for the caches so far, by origin.
    pub(super) followed: BTreeMap<String, Watched>,
}

/// The origins that a cache needs, its own first. A computed cache may have none of its own, and its
/// budget then has its name.
pub(super) fn origins_of<'a>(
    name: &'a str,
    config: &'a CacheConfig,
    all: &'a Config,
) -> Result<Vec<&'a str>> {
    ensure!(
        config.computed || config.compute_timeout.is_none(),
        "`compute_timeout` goes with `computed = true`"
    );
    config.check_shape()?;
    let reads_origin = !config.computed
        || config.keys.is_some()
        || !config.tables.is_empty()
        || config.depends.iter().any(|depends| depends.origin.is_none());
    let known = || all.origins.keys().map(String::as_str);
    let own = match (config.origin.as_deref(), known().next()) {
        (Some(wanted), _) if all.origins.contains_key(wanted) => wanted,
        (Some(wanted), _) => bail!("there is no origin {wanted:?}; {}", nearest(wanted, known())),
        (None, _) if !reads_origin => {
            ensure!(
                !all.origins.contains_key(name),
                "an origin has its name; rename one, or set `origin`"
            );
            name
        }
        (None, Some(only)) if all.origins.len() == 1 => only,
        (None, _) => bail!("set `origin` to the name of an [origins.NAME] section"),
    };
    let mut needed = vec![own];
    for DependsConfig { table, origin, .. } in &config.depends {
        let wanted = origin.as_deref().unwrap_or(own);
        ensure!(
            all.origins.contains_key(wanted),
            "`depends` on {table}: there is no origin {wanted:?}; {}",
            nearest(wanted, known())
        );
        needed.push(wanted);
    }
    Ok(needed)
}

/// What [`Description::config`] is for this cache.
pub(super) fn config_hash(origin: &str, config: &CacheConfig) -> String {
    short_hash(&format!("{origin}\n{}", config.source()))
}

impl Inspected {
    pub(super) fn is_like(&self, other: &Self) -> bool {
        (&self.id, &self.columns, &self.findings.faults)
            == (&other.id, &other.columns, &other.findings.faults)
    }

    /// `why` is the answer to whatever the store cannot give.
    pub(super) async fn stand_in(
        description: Arc<Description>,
        why: String,
        origins: &Origins,
    ) -> Self {
        let mut has_tables = true;
        for name in description.watcher.origins() {
            if let Some(Ok(link)) = origins.get(name).map(|origin| &origin.link) {
                has_tables &= description.watcher.finds_tables(name, &link.connection).await;
            }
        }
        Self {
            id: description.id(),
            description,
            origin: Some(SharedOrigin::unopened(why)),
            columns: Vec::new(),
            findings: Findings::default(),
            is_stand_in: true,
            is_guest: false,
            has_tables,
        }
    }
}

impl Inspector<'_> {
    fn link(&self, origin: &str) -> Option<&Link> {
        self.origins.get(origin)?.link.as_ref().ok()
    }

    /// Lets the computed caches that come later name the rows that this one watches.
    pub(super) fn note_followed(&mut self, Inspected { description, .. }: &Inspected) {
        for origin in description.watcher.followed.keys() {
            description.watcher.join(origin, self.followed.entry(origin.clone()).or_default());
        }
    }

    /// Every origin that the cache needs must have a link.
    pub(super) async fn inspect(
        &self,
        name: &str,
        config: &CacheConfig,
        origin: &str,
    ) -> Result<Inspected> {
        let connection = self.link(origin).map(|link| &link.connection);
        let Rows { origin: rows, key, source, columns, mut findings } = match connection {
            Some(connection) => {
                let neighbours = self.origins[origin].neighbourhood.of(name);
                connection.rows(config, self.memory, neighbours).await?
            }
            None => Rows::computed(config)?,
        };
        if let Some(connection) = connection.filter(|_| self.probes) {
            findings.extend(connection.probe(config, self.memory).await?);
        }
        let mut plan = Plan::new(name, config, origin, &key);
        self.make_plan(&mut plan, config, origin, &mut findings).await?;
        let (followed, replica_lag) = self.enrol(&plan, config, origin, &mut findings).await?;
        for found in findings.faults.iter_mut().chain(&mut findings.notes) {
            let colon = if found.starts_with("is ") { "" } else { ":" };
            *found = format!("cache {name:?}{colon} {found}");
        }
        let database = connection.filter(|_| !config.computed).map(Connection::database);
        let query = (&source, config.load.as_deref().map(str::trim), &config.key);
        let identity = serde_json::to_string(&(ROW_FORMAT, &database, query, key.to_string()))?;
        let tags_void_absences = plan.tags_void_absences();
        let (watcher, tagger) = plan.finish(followed);
        let description = Arc::new(Description {
            name: name.into(),
            config: config_hash(origin, config),
            identity,
            lineage: database.map(|database| format!("{database}\n{key}")),
            key,
            source,
            tagger,
            tags_void_absences,
            watcher,
            replica_lag,
        });
        let id = description.id();
        Ok(Inspected {
            description,
            id,
            origin: rows,
            columns,
            findings,
            is_stand_in: false,
            is_guest: false,
            has_tables: true,
        })
    }

    async fn make_plan(
        &self,
        plan: &mut Plan<'_>,
        config: &CacheConfig,
        origin: &str,
        findings: &mut Findings,
    ) -> Result<()> {
        let own = self.link(origin);
        match own {
            Some(Link { connection: Connection::Http(_), .. }) if !config.tables.is_empty() => {
                findings.faults.push(
                    "`tables` does nothing for an HTTP origin; use `depends`, with the database's `origin`".into(),
                );
            }
            Some(Link { connection, following, .. }) => match plan.add_tables(connection).await {
                // Only following cannot do without them.
                Err(fault) if following.is_none() => findings.faults.push(format!("{fault:#}")),
                added => added?,
            },
            None => {}
        }
        for depends in &config.depends {
            let wanted = depends.origin.as_deref().unwrap_or(origin);
            let added = match self.link(wanted).map(|link| &link.connection) {
                Some(Connection::Http(_)) | None => {
                    bail!("`depends` on {}: set its `origin` to the database's", depends.table)
                }
                Some(connection) => plan.add_dependency(depends, wanted, connection).await,
            };
            added.with_context(|| format!("`depends` on {}", depends.table))?;
        }
        if let Some(Link { connection, following, .. }) = own {
            self.followed.get(origin).inspect(|followed| plan.add_followed(followed));
            findings.extend(plan.review(connection, following.is_some()).await?);
        }
        Ok(())
    }

    /// Gives the origins that follow the cache, and the longest that any of its origins may lag.
    async fn enrol(
        &self,
        plan: &Plan<'_>,
        config: &CacheConfig,
        own: &str,
        findings: &mut Findings,
    ) -> Result<(BTreeMap<String, Followed>, Duration)> {
        let (mut followed, mut lag) = (BTreeMap::new(), Duration::ZERO);
        for (name, link) in self.origins.keys().filter_map(|name| Some((name, self.link(name)?))) {
            let is_watched = plan.watches_any_of(name);
            if is_watched || name == own {
                lag = lag.max(link.replica_lag);
            }
            let is_dependency = |it: &DependsConfig| it.origin.as_deref().unwrap_or(own) == name;
            let left_out = |why| format!("is not followed: {why}");
            match &link.following {
                // Nothing says what a computed value was made from, unless its cache watches a table.
                Some(following) if is_watched || (name == own && !config.computed) => {
                    match following.enrol(plan).await? {
                        Enrolled::Followed(how) => _ = followed.insert(name.clone(), how),
                        Enrolled::Unlogged(why) => findings.notes.insert(0, left_out(why)),
                        Enrolled::Refused(why) => findings.faults.push(left_out(why)),
                    }
                }
                None if config.depends.iter().any(is_dependency) => findings.notes.push(format!(
                    "origin {name:?} is not followed, so `depends` hears only of writes through Seawall"
                )),
                _ => {}
            }
        }
        Ok((followed, lag))
    }
}
