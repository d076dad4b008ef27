//! Following: the changes that other programs make to a database reach its caches.

mod lead;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;
use seawall::{Budget, Follower, OriginError, Store};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use self::lead::{Assignment, Task};
pub(super) use self::lead::{Log, Source, Start};
use super::watch::{CacheHandle, Followed, Plan, Watch, Watched, Watcher};
use super::{Connection, Findings, Login, mysql, postgres, scheme, sqlite, without_jdbc};
use crate::config::{Config, OriginConfig};

/// The following of one origin. It outlasts reloads, so that its place in the log is not lost.
pub(crate) struct Following {
    name: String,
    database: Database,
    pub(crate) follower: Follower,
    alone: bool,
    running: Mutex<Option<Running>>,
}

struct Running {
    assignment: watch::Sender<Arc<Assignment>>,
    /// Those of the assignment.
    handles: Vec<CacheHandle>,
    stop: CancellationToken,
    task: JoinHandle<()>,
}

/// Whether a cache is followed, and if it is not, why.
pub(crate) enum Enrolled {
    Followed(Followed),
    /// The log does not have what the cache reads.
    Unlogged(String),
    /// Following it would make the application's statements fail.
    Refused(String),
}

/// Connections of following's own, so that key scans cannot keep it waiting.
enum Database {
    Sqlite(Arc<sqlite::Commits>),
    Postgres(Arc<postgres::Publisher>),
    Mysql(Arc<mysql::Binlog>),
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

/// The follower of an origin that this node cannot reach. It hears of other nodes' progress, and no
/// reader can pass its barriers.
pub(crate) fn from_afar(name: &str, store: &Store) -> Result<Follower> {
    let ask =
        || async { Err::<IsReached, _>(OriginError::unreachable("this node has no connection")) };
    Ok(Follower::shared(name, store)?.with_barriers(ask))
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
        let (password, budget) = (&origin.password(&all.folder)?, Budget::builder(name).build()?);
        let url = Login { url: log_url(origin)?, password };
        let apart = if origin.follow_url.is_some() { "follow_url" } else { "following" };
        let lagging = origin.replica_lag.is_some_and(|lag| !lag.is_zero());
        let database = match connection {
            Connection::Sqlite(pool) => Database::Sqlite(sqlite::Commits::new(pool.clone())),
            Connection::Postgres(pool) => {
                let fleet = store.map(|_| prefix(all));
                let publisher = postgres::Publisher::connect(url, &budget, name, fleet).await;
                Database::Postgres(
                    publisher.context(apart)?.for_reads_of(pool, lagging).await?.into(),
                )
            }
            Connection::Mysql(pool) => {
                let binlog = mysql::Binlog::connect(url, &budget).await.context(apart)?;
                Database::Mysql(binlog.for_reads_of(pool, lagging).await?.into())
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
        let (name, alone) = (name.into(), store.is_none());
        Ok(Some(Self { name, database, follower, alone, running: Mutex::default() }))
    }

    /// Whether it can go on beside new connections of the caches. SQLite is followed through theirs.
    pub(crate) fn outlasts_connections(&self) -> bool {
        !matches!(self.database, Database::Sqlite(_))
    }

    /// Whether the database keeps its log for the fleet while no node reads it.
    pub(crate) fn keeps_slot(&self) -> bool {
        !self.alone && matches!(self.database, Database::Postgres(_))
    }

    /// Says whether the cache can be followed.
    pub(crate) async fn enrol(&self, plan: &Plan<'_>) -> Result<Enrolled> {
        if let Some(left_out) = self.judge(plan.on(&self.name)).await? {
            return Ok(left_out);
        }
        let is_own = plan.is_own(&self.name);
        let is_cleared = is_own && !self.outlasts_connections() && !plan.hears_only_tags();
        Ok(Enrolled::Followed(Followed {
            guards_gate: is_cleared || (is_own && plan.announces_keys),
            counts_own_writes: is_cleared && !plan.is_complete,
        }))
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
    pub(crate) async fn examine(&self, followed: &Watched) -> Findings {
        let (name, watches) = (&self.name, &followed.watches);
        let found = match &self.database {
            _ if followed.caches.is_empty() => Ok(Findings::default()),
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

    /// Follows for these caches from now on, and for no others. `connection` is the one that they read by,
    /// and `max_lag` the shortest of theirs.
    pub(crate) async fn assign(
        &self,
        caches: &[(&Watcher, CacheHandle)],
        connection: &Connection,
        max_lag: Duration,
    ) {
        let (mut followed, mut handles, mut counts_own_writes) =
            (Watched::default(), Vec::new(), false);
        for (watcher, handle) in caches {
            if let Some(how) = watcher.followed.get(&self.name) {
                watcher.join(&self.name, &mut followed);
                handles.push(handle.clone());
                counts_own_writes |= how.counts_own_writes;
            }
        }
        if handles.is_empty() {
            return self.stop().await;
        }
        match (&self.database, connection) {
            (Database::Sqlite(commits), _) => commits.count_own_writes(counts_own_writes),
            (Database::Postgres(publisher), Connection::Postgres(pool)) => publisher.read_by(pool),
            (Database::Mysql(binlog), Connection::Mysql(pool)) => binlog.read_by(pool),
            _ => {}
        }
        let usual = Duration::from_millis(if self.outlasts_connections() { 200 } else { 50 });
        let (targets, tick) = (followed.targets(handles.clone()), usual.min(max_lag / 5));
        let assignment = Arc::new(Assignment { followed, targets, tick });
        let is_same = |old: &[CacheHandle]| {
            old.len() == handles.len() && old.iter().zip(&handles).all(|(a, b)| Arc::ptr_eq(a, b))
        };
        match &mut *self.running.lock() {
            Some(running) if is_same(&running.handles) => {}
            Some(running) => {
                running.assignment.send_replace(assignment);
                running.handles = handles;
            }
            idle => *idle = Some(self.start(assignment, handles)),
        }
    }

    fn start(&self, assignment: Arc<Assignment>, handles: Vec<CacheHandle>) -> Running {
        let ((assignment, assigned), stop) = (watch::channel(assignment), CancellationToken::new());
        let (origin, follower) = (self.name.clone(), self.follower.clone());
        let task = Task { origin, follower, alone: self.alone, assigned, stop: stop.clone() };
        let task = match &self.database {
            Database::Sqlite(commits) => tokio::spawn(task.run(commits.clone())),
            Database::Postgres(publisher) => tokio::spawn(task.run(publisher.clone())),
            Database::Mysql(binlog) => tokio::spawn(task.run(binlog.clone())),
        };
        Running { assignment, handles, stop, task }
    }

    pub(crate) fn is_running(&self) -> bool {
        self.running.lock().is_some()
    }

    /// Hands following over to another node.
    pub(crate) async fn stop(&self) {
        let Some(Running { stop, task, .. }) = self.running.lock().take() else { return };
        stop.cancel();
        let _ = task.await;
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
    let login = Login { url, password: &origin.password(&all.folder)? };
    postgres::Publisher::connect(login, &budget, name, Some(prefix(all))).await?.remove().await
}
