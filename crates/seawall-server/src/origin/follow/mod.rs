//! Following: the changes that other programs make to a database reach its caches.

mod changes;
mod lead;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use seawall::{Budget, Cache, CacheBuilder, Follower, FollowerStatus, Store};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub(super) use self::changes::{Cell, Changes, Watch};
use self::lead::Task;
pub(super) use self::lead::{Log, Source, Start};
use super::{Connection, Table, mysql, postgres, sqlite};
use crate::config::{CacheConfig, Config, OriginConfig};
use crate::key::KeySpec;
use crate::row::Row;

/// What stands between a database and following it, in sentences for people.
#[derive(Default)]
pub(crate) struct Findings {
    /// Each must be mended first.
    pub(crate) faults: Vec<String>,
    pub(crate) notes: Vec<String>,
}

/// The following of one origin.
pub(crate) struct Following {
    name: String,
    database: Database,
    follower: Follower,
    caches: Vec<String>,
    watches: Vec<Watch>,
    tick: Duration,
    notes: Vec<String>,
}

/// Connections of following's own, so that key scans cannot keep it waiting.
enum Database {
    Sqlite(Arc<sqlite::Pool>),
    Postgres(postgres::Publisher),
    Mysql(mysql::Binlog),
}

/// Every origin that a node follows.
#[derive(Default)]
pub(crate) struct Followers {
    running: BTreeMap<String, Follower>,
    /// What is not followed, or could harm the database.
    pub(crate) notes: Vec<String>,
    tasks: TaskTracker,
    stop: CancellationToken,
}

impl Following {
    pub(crate) async fn open(
        name: &str,
        origin: &OriginConfig,
        all: &Config,
        connection: &Connection,
        store: Option<&Store>,
    ) -> Result<Option<Self>> {
        if !origin.follow {
            return Ok(None);
        }
        let (url, budget) = (origin.url.trim(), Budget::builder(name).build()?);
        let database = match connection {
            Connection::Sqlite(pool) => Database::Sqlite(pool.clone()),
            Connection::Postgres(_) => {
                let prefix = store.map(|_| prefix(all));
                Database::Postgres(postgres::Publisher::connect(url, &budget, name, prefix).await?)
            }
            Connection::Mysql(_) => Database::Mysql(mysql::Binlog::connect(url, &budget).await?),
            Connection::Http(_) => bail!("an HTTP origin cannot be followed; remove `follow`"),
        };
        let follower =
            store.map_or(Ok(Follower::alone()), |store| Follower::shared(name, store))?;
        let tick = Duration::from_millis(if let Database::Sqlite(_) = database { 50 } else { 200 });
        let (caches, watches, notes) = Default::default();
        Ok(Some(Self { name: name.into(), database, follower, caches, watches, tick, notes }))
    }

    /// Sets the cache up to be followed if it can be, and says whether it is.
    pub(crate) async fn enrol(
        &mut self,
        name: &str,
        config: &CacheConfig,
        spec: &KeySpec,
        builder: CacheBuilder<String, Row>,
    ) -> Result<(CacheBuilder<String, Row>, bool)> {
        let watches = self.watches(config, spec).await?;
        if let Some(obstacle) = self.obstacle(&watches).await? {
            self.notes.push(format!("cache {name:?} is not followed: {obstacle}"));
            return Ok((builder, false));
        }
        self.watches.extend(watches);
        self.caches.push(name.into());
        let max_lag = config.max_lag.map(|span| span.into_inner());
        self.tick = self.tick.min(max_lag.unwrap_or(Duration::MAX) / 5);
        Ok((builder.follower(&self.follower), true))
    }

    /// The least `replica_lag` that following needs.
    pub(crate) fn least_lag(&self) -> Duration {
        if let Database::Mysql(binlog) = &self.database {
            binlog.least_lag()
        } else {
            Duration::ZERO
        }
    }

    /// The tables that the config names, or else the cache's own.
    async fn watches(&self, config: &CacheConfig, spec: &KeySpec) -> Result<Vec<Watch>> {
        let mut found = Vec::new();
        for named in &config.tables {
            let (name, columns) = match named.strip_suffix(')').and_then(|it| it.rsplit_once('(')) {
                Some((name, columns)) => (name.trim(), columns.split(',').map(str::trim).collect()),
                None => (named.trim(), Vec::new()),
            };
            let table = self.table(name).await.context("`tables` is wrong")?;
            let (given, parts) = (columns.len(), spec.0.len());
            ensure!(
                given == 0 || given == parts,
                "`tables` names {given} columns of {name}, and the key has {parts}"
            );
            let key = columns.iter().map(|column| table.column(column).cloned());
            let key = key.collect::<Result<_, _>>().map_err(anyhow::Error::msg)?;
            found.push((table, key));
        }
        if let (Some(name), []) = (&config.table, &config.tables[..]) {
            let keyed = self.table(name).await?.keyed(config)?;
            found.push((keyed.table, keyed.columns));
        }
        let cache = self.caches.len();
        Ok(found
            .into_iter()
            .map(|(table, key)| Watch { cache, table, key, spec: spec.clone() })
            .collect())
    }

    async fn table(&self, name: &str) -> Result<Table> {
        match &self.database {
            Database::Sqlite(pool) => sqlite::table(pool, name).await,
            Database::Postgres(publisher) => publisher.table(name).await,
            Database::Mysql(binlog) => binlog.table(name).await,
        }
    }

    async fn obstacle(&self, watches: &[Watch]) -> Result<Option<String>> {
        const CURE: &str = "name the tables that it reads in `tables`";
        if watches.is_empty() && !matches!(self.database, Database::Sqlite(_)) {
            return Ok(Some(format!("it is custom SQL; {CURE}")));
        }
        for watch in watches {
            let logged = match &self.database {
                Database::Sqlite(_) => true,
                Database::Postgres(publisher) => publisher.logs(watch).await?,
                Database::Mysql(binlog) => binlog.logs(watch).await?,
            };
            if !logged {
                let name = &watch.table.name;
                return Ok(Some(format!("the log has no rows of {name}; if it is a view, {CURE}")));
            }
        }
        Ok(None)
    }
}

impl Followers {
    /// Gives what must be mended before the origin can be followed. It changes nothing there.
    pub(crate) async fn examine(&mut self, following: &mut Following) -> Vec<anyhow::Error> {
        let Following { name, database, caches, watches, notes, .. } = following;
        self.notes.append(notes);
        let found = match database {
            _ if caches.is_empty() => Ok(Findings::default()),
            Database::Sqlite(_) => Ok(Findings::default()),
            Database::Postgres(publisher) => publisher.examine(watches).await,
            Database::Mysql(binlog) => binlog.examine(watches).await,
        };
        let Findings { faults, notes } = found.unwrap_or_else(|fault| Findings {
            faults: vec![format!("{fault:#}")],
            notes: Vec::new(),
        });
        self.notes.extend(notes.iter().map(|note| format!("origin {name:?}: {note}")));
        faults.iter().map(|fault| anyhow!("origin {name:?} cannot be followed: {fault}")).collect()
    }

    /// `find` gives each cache that was enrolled.
    pub(crate) fn start(
        &mut self,
        following: Following,
        find: impl Fn(&str) -> Cache<String, Row>,
    ) {
        let Following { name, database, follower, caches, watches, tick, .. } = following;
        let count = caches.len();
        if count == 0 {
            return;
        }
        self.running.insert(name.clone(), follower.clone());
        let caches = caches.iter().map(|name| find(name)).collect();
        let task = Task { origin: name, follower, caches, tick, stop: self.stop.clone() };
        match database {
            Database::Sqlite(pool) => {
                self.tasks.spawn(task.run(sqlite::Commits::new(pool, &watches, count)))
            }
            Database::Postgres(publisher) => self.tasks.spawn(task.run((publisher, watches))),
            Database::Mysql(binlog) => self.tasks.spawn(task.run((binlog, watches))),
        };
    }

    pub(crate) fn status(&self) -> BTreeMap<String, FollowerStatus> {
        self.running.iter().map(|(name, follower)| (name.clone(), follower.status())).collect()
    }

    /// What is wrong, in sentences for people.
    pub(crate) fn degraded(&self) -> Vec<String> {
        let behind = self.status().into_iter().filter(|(_, status)| !status.current);
        let sentence = |(name, status): (String, FollowerStatus)| {
            let why = status.error.unwrap_or("it has not caught up".into());
            format!("following origin {name:?} is behind, so its gates reject nothing: {why}")
        };
        behind.map(sentence).collect()
    }

    /// Hands following over to another node.
    pub(crate) async fn stop(&self) {
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}

fn prefix(config: &Config) -> &str {
    config.store.as_ref().and_then(|store| store.prefix.as_deref()).unwrap_or("seawall")
}

/// Removes what following has left in the origin, and says what that was.
pub(crate) async fn remove(name: &str, origin: &OriginConfig, all: &Config) -> Result<String> {
    let (url, budget) = (origin.url.trim(), Budget::builder(name).build()?);
    let scheme = url.split_once("://").unwrap_or_default().0.to_ascii_lowercase();
    if !matches!(&*scheme, "postgres" | "postgresql") {
        return Ok("following leaves something only in a postgres:// database".into());
    }
    postgres::Publisher::connect(url, &budget, name, Some(prefix(all))).await?.remove().await
}
