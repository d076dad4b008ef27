//! Following: the changes that other programs make to a database reach its caches.

mod lead;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use seawall::{Budget, Cache, CacheBuilder, Follower, FollowerStatus, OriginError, Store};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::lead::Task;
pub(super) use self::lead::{Log, Source, Start};
use super::watch::{Plan, Watch, Watched};
use super::{Connection, Findings, mysql, postgres, scheme, sqlite, without_jdbc};
use crate::config::{Config, OriginConfig};
use crate::row::Row;

/// The following of one origin.
pub(crate) struct Following {
    name: String,
    database: Database,
    follower: Follower,
    alone: bool,
    followed: Watched,
    tick: Duration,
}

/// Whether a cache is followed, and if it is not, why.
pub(crate) enum Enrolled {
    /// It may also hear of every new key, so that its gate can reject the others.
    Followed { guards_gate: bool },
    /// The log does not have what the cache reads.
    Unlogged(String),
    /// Following it would make the application's statements fail.
    Refused(String),
}

/// Connections of following's own, so that key scans cannot keep it waiting.
enum Database {
    Sqlite(Arc<sqlite::Commits>),
    Postgres(postgres::Publisher),
    Mysql(mysql::Binlog),
}

/// Says whether a follower at this position has applied the log up to where it ended.
pub(super) type IsReached = Box<dyn Fn(&str) -> bool + Send + Sync>;

/// A barrier's one question to the database.
pub(super) trait LogEnd: Send + Sync + 'static {
    fn ask(&self) -> impl Future<Output = Result<IsReached, OriginError>> + Send;
}

fn with_barriers(follower: Follower, end: impl LogEnd) -> Follower {
    let end = Arc::new(end);
    follower.with_barriers(move || {
        let end = end.clone();
        async move { end.ask().await }
    })
}

/// Every origin that a node follows.
#[derive(Default)]
pub(crate) struct Followers {
    running: BTreeMap<String, Follower>,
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
        let (url, budget) = (log_url(origin)?, Budget::builder(name).build()?);
        let apart = if origin.follow_url.is_some() { "follow_url" } else { "following" };
        let lagging = origin.replica_lag.is_some_and(|lag| !lag.is_zero());
        let database = match connection {
            Connection::Sqlite(pool) => Database::Sqlite(sqlite::Commits::new(pool.clone())),
            Connection::Postgres(pool) => {
                let fleet = store.map(|_| prefix(all));
                let publisher = postgres::Publisher::connect(url, &budget, name, fleet).await;
                Database::Postgres(publisher.context(apart)?.for_reads_of(pool, lagging).await?)
            }
            Connection::Mysql(pool) => {
                let binlog = mysql::Binlog::connect(url, &budget).await.context(apart)?;
                Database::Mysql(binlog.for_reads_of(pool, lagging).await?)
            }
            Connection::Http(_) => bail!("an HTTP origin cannot be followed; remove `follow`"),
        };
        let follower =
            store.map_or(Ok(Follower::alone()), |store| Follower::shared(name, store))?;
        let follower = match &database {
            Database::Sqlite(commits) => with_barriers(follower, commits.clone()),
            Database::Postgres(publisher) => with_barriers(follower, publisher.log_end()),
            Database::Mysql(binlog) => with_barriers(follower, binlog.log_end()),
        };
        let tick = Duration::from_millis(if let Database::Sqlite(_) = database { 50 } else { 200 });
        let followed = Watched::default();
        Ok(Some(Self {
            name: name.into(),
            database,
            follower,
            alone: store.is_none(),
            followed,
            tick,
        }))
    }

    /// Lets a computed cache's values name the rows that are followed for the caches before it.
    pub(crate) fn offer_rows(&self, plan: &mut Plan<'_>) {
        plan.add_followed(&self.followed);
    }

    /// Sets the cache up to be followed if it can be, and says whether it is.
    pub(crate) async fn enrol(
        &mut self,
        plan: &Plan<'_>,
        max_lag: Option<Duration>,
        mut builder: CacheBuilder<String, Row>,
    ) -> Result<(CacheBuilder<String, Row>, Enrolled)> {
        let (origin, watches) = (&self.name, plan.on(&self.name));
        if let Some(left_out) = self.judge(watches).await? {
            return Ok((builder, left_out));
        }
        self.followed.add(&plan.reader_of(origin), watches);
        self.tick = self.tick.min(max_lag.unwrap_or(Duration::MAX) / 5);
        let mut guards_gate = plan.is_own(origin) && plan.announces_keys;
        if let (Database::Sqlite(commits), true) = (&self.database, plan.is_own(origin))
            && !plan.hears_only_tags()
        {
            if !plan.is_complete {
                commits.count_own_writes();
            }
            guards_gate = true;
        }
        builder = match guards_gate {
            true => builder.follower(&self.follower),
            false => builder.depends_on(&self.follower),
        };
        Ok((builder, Enrolled::Followed { guards_gate }))
    }

    /// The least `replica_lag` that following needs.
    pub(crate) fn least_lag(&self) -> Duration {
        if let Database::Mysql(binlog) = &self.database {
            binlog.least_lag()
        } else {
            Duration::ZERO
        }
    }

    /// Why these tables cannot be followed, if they cannot.
    async fn judge(&self, watches: &[Watch]) -> Result<Option<Enrolled>> {
        const CURE: &str = "name the tables that it reads in `tables` or `depends`";
        if watches.is_empty() && !matches!(self.database, Database::Sqlite(_)) {
            return Ok(Some(Enrolled::Unlogged(format!("it is custom SQL; {CURE}"))));
        }
        for watch in watches {
            let logged = match &self.database {
                Database::Sqlite(_) => true,
                Database::Postgres(publisher) => publisher.logs(watch).await?,
                Database::Mysql(binlog) => binlog.logs(watch).await?,
            };
            if !logged {
                let name = &watch.table.name;
                let why = format!("the log has no rows of {name}; if it is a view, {CURE}");
                return Ok(Some(Enrolled::Unlogged(why)));
            }
        }
        let Database::Postgres(publisher) = &self.database else { return Ok(None) };
        Ok(publisher.refusal(watches).await?.map(Enrolled::Refused))
    }

    /// Finds what must be mended before the origin can be followed. It changes nothing there.
    pub(crate) async fn examine(&self) -> Findings {
        let (name, watches) = (&self.name, &self.followed.watches);
        let found = match &self.database {
            _ if self.followed.caches.is_empty() => Ok(Findings::default()),
            Database::Sqlite(_) => Ok(Findings::default()),
            Database::Postgres(publisher) => publisher.examine(watches).await,
            Database::Mysql(binlog) => binlog.examine(watches).await,
        };
        let Findings { faults, notes } = found.unwrap_or_else(|fault| Findings {
            faults: vec![format!("{fault:#}")],
            notes: Vec::new(),
        });
        let fault = |fault| format!("origin {name:?} cannot be followed: {fault}");
        Findings {
            faults: faults.into_iter().map(fault).collect(),
            notes: notes.iter().map(|note| format!("origin {name:?}: {note}")).collect(),
        }
    }
}

impl Followers {
    /// `find` gives each cache that was enrolled.
    pub(crate) fn start(
        &mut self,
        following: Following,
        find: impl Fn(&str) -> Cache<String, Row>,
    ) {
        let Following { name, database, follower, alone, followed, tick } = following;
        if followed.caches.is_empty() {
            return;
        }
        self.running.insert(name.clone(), follower.clone());
        let caches = followed.targets(find);
        let task = Task { origin: name, follower, alone, caches, tick, stop: self.stop.clone() };
        match database {
            Database::Sqlite(commits) => self.tasks.spawn(task.run(commits)),
            Database::Postgres(publisher) => self.tasks.spawn(task.run((publisher, followed))),
            Database::Mysql(binlog) => self.tasks.spawn(task.run((binlog, followed))),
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

/// Checks that the log is that of the rows which the caches read. `databases` are those of the log
/// and of the reads, and `in_step` says that their servers are one, or that the lag is known.
pub(super) fn ensure_same_rows([log, reads]: [&str; 2], in_step: bool) -> Result<()> {
    ensure!(log == reads, "`follow_url` leads to the database {log}, and `url` to {reads}");
    ensure!(
        in_step,
        "`url` leads to another server than the one that is followed; if that is its replica, set \
         `replica_lag` to how far behind it may be"
    );
    Ok(())
}

/// The URL that the log is read by.
fn log_url(origin: &OriginConfig) -> Result<&str> {
    let reads = without_jdbc(&origin.url);
    let Some(url) = origin.follow_url.as_deref().map(without_jdbc) else { return Ok(reads) };
    ensure!(
        scheme(url) == scheme(reads)
            && matches!(scheme(url).as_deref(), Some("postgres" | "mysql")),
        "`follow_url` and `url` must both be of PostgreSQL, or both of MySQL"
    );
    Ok(url)
}

fn prefix(config: &Config) -> &str {
    config.store.as_ref().and_then(|store| store.prefix.as_deref()).unwrap_or("seawall")
}

/// Removes what following has left in the origin, and says what that was.
pub(crate) async fn remove(name: &str, origin: &OriginConfig, all: &Config) -> Result<String> {
    let (url, budget) = (log_url(origin)?, Budget::builder(name).build()?);
    if scheme(url).as_deref() != Some("postgres") {
        return Ok("following leaves something only in a postgres:// database".into());
    }
    postgres::Publisher::connect(url, &budget, name, Some(prefix(all))).await?.remove().await
}
