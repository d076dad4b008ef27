//! Connections to one database. A query whose caller leaves is killed on the server.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use anyhow::{Result, anyhow};
use mysql_async::prelude::Queryable;
use mysql_async::{
    BinlogStream, BinlogStreamRequest, Conn, DriverError, Error, OptsBuilder, Row, SslOpts,
};
use parking_lot::Mutex;
use seawall::{Budget, OriginError, WriteOutcome};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout};

use super::error::{describe, ends_connection, failure, is_for_another_host, refusal};
use super::literal;
use super::url::Address;
use crate::key::KeyType;
use crate::origin::{Login, PATIENCE, connection_deadline, unreachable};
use crate::secret::Password;

/// The first two make every node spell a row alike. The mode keeps a write from being cut to fit,
/// and key 0 from becoming the next number.
const SETTINGS: &str = "
    SET NAMES utf8mb4;
    SET time_zone = '+00:00', autocommit = 1, sql_select_limit = DEFAULT, net_write_timeout = 600,
        sql_mode = CONCAT(@@sql_mode, ',STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO')";

pub(super) const AFTER_TRANSACTION: &str = "SET wait_timeout = DEFAULT";

const SERVER: &str = "SELECT DATABASE(), VERSION(), @@log_bin AND @@binlog_format = 'STATEMENT'";

/// The most that the protocol allows. One event of the binlog holds a row twice, so the server's
/// own `max_allowed_packet` does not bound it.
const MAX_EVENT_BYTES: usize = 1 << 30;

pub(crate) struct Pool {
    queries: Arc<Lane>,
    /// For key scans, which outlast the statement timeout and must not hold a query's connection.
    scans: Arc<Lane>,
    /// The origin's timeout.
    pub(super) timeout: Duration,
    pub(crate) database: String,
    pub(super) mariadb: bool,
    /// Its first two numbers.
    pub(super) version: (u16, u16),
    /// The key type of each collation that has been asked for.
    pub(super) collations: Mutex<HashMap<String, KeyType>>,
}

struct Lane {
    options: OptsBuilder,
    password: Password,
    settings: String,
    idle: Mutex<Vec<Link>>,
    /// Held until a query has really stopped, which may be after its permit was given back.
    slots: Arc<Semaphore>,
    /// Rises when every open connection is to be replaced.
    generation: AtomicU64,
}

struct Link {
    conn: Conn,
    /// The client's address and port as the server sees them.
    peer: String,
    generation: u64,
    deadline: Instant,
}

/// A connection in use. It goes back to the pool only if nothing is left open on it.
pub(super) struct Session {
    link: Option<Link>,
    lane: Arc<Lane>,
    slot: Option<OwnedSemaphorePermit>,
    running: bool,
    broken: bool,
    /// It has a transaction or a lock, which closing it would end.
    pub(super) unfinished: bool,
}

impl Pool {
    pub(in crate::origin) async fn open(
        Login { url, password }: Login<'_>,
        budget: &Budget,
    ) -> Result<Arc<Self>> {
        let mut address = super::url::parse(url)?;
        address.options = with_password(address.options, password);
        let first = async {
            first_connection(&mut address)
                .await?
                .query_first::<(String, String, bool), _>(SERVER)
                .await
        };
        let first = timeout(PATIENCE, first).await;
        let Address { options, place, .. } = address;
        let first = first.map_err(|_| {
            unreachable(format!("MySQL at {place} does not answer; check the host and port"))
        })?;
        let (database, version, logs_statements) =
            first.map_err(|error| refusal(&place, &error))?.unwrap_or_default();
        // `READ COMMITTED` takes no gap locks, but InnoDB refuses to log its writes as statements.
        let isolation = if logs_statements { "REPEATABLE READ" } else { "READ COMMITTED" };
        let mariadb = version.contains("MariaDB");
        let mut numbers = version.split('.').map(|number| number.parse().unwrap_or(0));
        let version = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
        let lane = |size: u32, limit: Duration| {
            let limit = match mariadb {
                true => format!("max_statement_time = {}", limit.as_secs_f64()),
                false => format!("max_execution_time = {}", limit.as_millis()),
            };
            Arc::new(Lane {
                options: options.clone(),
                password: password.clone(),
                settings: format!(
                    "{SETTINGS}, {limit}; SET SESSION TRANSACTION ISOLATION LEVEL {isolation}"
                ),
                idle: Mutex::default(),
                slots: Arc::new(Semaphore::new(size as usize)),
                generation: AtomicU64::new(0),
            })
        };
        Ok(Arc::new(Self {
            queries: lane(budget.concurrency(), budget.timeout()),
            scans: lane(4, Duration::ZERO),
            timeout: budget.timeout(),
            database,
            mariadb,
            version,
            collations: Mutex::default(),
        }))
    }

    /// Runs a statement that only reads.
    pub(super) async fn select(&self, sql: &str) -> Result<Vec<Row>, OriginError> {
        Ok(self.queries.start(sql).await.map_err(failure)?.1)
    }

    /// Hands the rows of such a statement to `take` as they arrive. If that fails, it is killed.
    pub(super) async fn select_each(
        &self,
        sql: &str,
        take: &mut (dyn FnMut(Row) -> Result<(), OriginError> + Send),
    ) -> Result<(), OriginError> {
        loop {
            let (mut session, reused) = self.queries.session().await.map_err(failure)?;
            let mut has_rows = false;
            let read = async {
                let mut rows = session.start().query_iter(sql).await?;
                while let Some(row) = rows.next().await? {
                    has_rows = true;
                    if let Err(error) = take(row) {
                        return Ok(Some(error));
                    }
                }
                Ok(None)
            };
            let outcome = match read.await {
                Ok(Some(error)) => return Err(error),
                outcome => outcome.map(drop),
            };
            session.stop(&outcome);
            if !(reused && session.broken && !has_rows) {
                return outcome.map_err(failure);
            }
            self.queries.idle.lock().clear();
        }
    }

    /// Opens a transaction, which is rolled back if the session is dropped. The server drops it
    /// too if this node falls silent, so that the application does not wait for its locks. Run
    /// [`AFTER_TRANSACTION`] before the session is used for anything else.
    pub(super) async fn begin(&self) -> Result<Session, OriginError> {
        let silence = (2 * self.timeout).as_secs_f64().ceil();
        let begun = self.queries.start(&format!("SET wait_timeout = {silence}; BEGIN")).await;
        let (mut session, _) =
            begun.map_err(|error| failure(error).with_outcome(WriteOutcome::NotCommitted))?;
        session.unfinished = true;
        Ok(session)
    }

    /// Has every connection that is open now replaced, since it may lead to the wrong server.
    pub(super) fn reconnect(&self) {
        for lane in [&self.queries, &self.scans] {
            lane.generation.fetch_add(1, SeqCst);
        }
    }

    /// Runs a statement of start-up, whose errors are for people.
    pub(super) async fn inspect(&self, sql: &str) -> Result<Vec<Row>> {
        self.attempt(sql).await?.map_err(|error| anyhow!(describe(&error)))
    }

    /// As [`inspect`](Self::inspect), for a statement whose error is an answer.
    pub(super) async fn attempt(&self, sql: &str) -> Result<Result<Vec<Row>, Error>> {
        let answer = timeout(PATIENCE, self.scans.start(sql)).await;
        let answer =
            answer.map_err(|_| unreachable(format!("MySQL did not answer within {PATIENCE:?}")))?;
        Ok(answer.map(|(_, rows)| rows))
    }

    /// Asks for the binlog on a connection of its own.
    pub(super) async fn binlog(&self, request: BinlogStreamRequest<'_>) -> Result<BinlogStream> {
        // MariaDB marks its transactions only for a replica that says that it can read the marks.
        // A heartbeat is how a server with nothing to send notices that its reader has gone.
        let settings = "SET @mariadb_slave_capability = 4, @master_heartbeat_period = 1000000000, \
                        @source_heartbeat_period = 1000000000";
        let opened = timeout(PATIENCE, async {
            let options = self.scans.options();
            let mut conn = Conn::new(options.max_allowed_packet(Some(MAX_EVENT_BYTES))).await?;
            conn.query_drop(settings).await?;
            conn.get_binlog_stream(request).await
        });
        let opened = opened
            .await
            .map_err(|_| unreachable(format!("MySQL did not answer within {PATIENCE:?}")))?;
        opened.map_err(|error| anyhow!(describe(&error)))
    }

    pub(super) async fn long_session(&self) -> Result<Session, OriginError> {
        Ok(self.scans.start("DO 0").await.map_err(failure)?.0)
    }
}

/// Connects, with less of TLS if the server needs that and the URL allows it.
async fn first_connection(address: &mut Address) -> Result<Conn, Error> {
    let lesser = match Conn::new(address.options.clone()).await {
        Err(Error::Driver(DriverError::NoClientSslFlagFromServer)) if address.tls_is_optional => {
            None::<SslOpts>
        }
        Err(error) if is_for_another_host(&error) && address.any_host.is_some() => {
            address.any_host.take()
        }
        outcome => return outcome,
    };
    address.options = address.options.clone().ssl_opts(lesser);
    Conn::new(address.options.clone()).await
}

fn with_password(options: OptsBuilder, password: &Password) -> OptsBuilder {
    password.current().into_iter().fold(options, |options, it| options.pass(Some(it)))
}

impl Lane {
    fn options(&self) -> OptsBuilder {
        with_password(self.options.clone(), &self.password)
    }

    /// Runs a session's first statement, which must be safe to run twice: the server may have
    /// closed an idle connection.
    async fn start(self: &Arc<Self>, sql: &str) -> Result<(Session, Vec<Row>), Error> {
        loop {
            let (mut session, reused) = self.session().await?;
            match session.query(sql).await {
                Err(_) if reused && session.broken => self.idle.lock().clear(),
                outcome => return Ok((session, outcome?)),
            }
        }
    }

    /// Also says whether its connection has been used before.
    async fn session(self: &Arc<Self>) -> Result<(Session, bool), Error> {
        let slot = self.slots.clone().acquire_owned().await.ok();
        let idle = self.take_idle();
        let reused = idle.is_some();
        let link = Some(match idle {
            Some(link) => link,
            None => self.connect().await?,
        });
        let (running, broken, unfinished) = (false, false, false);
        Ok((Session { link, lane: self.clone(), slot, running, broken, unfinished }, reused))
    }

    fn take_idle(&self) -> Option<Link> {
        let (now, generation) = (Instant::now(), self.generation.load(SeqCst));
        let mut idle = self.idle.lock();
        idle.retain(|link| link.generation == generation && now < link.deadline);
        idle.pop()
    }

    async fn connect(&self) -> Result<Link, Error> {
        let (generation, deadline) = (self.generation.load(SeqCst), connection_deadline());
        let mut conn = Conn::new(self.options()).await?;
        conn.query_drop(&self.settings).await?;
        let peer = "SELECT host FROM information_schema.processlist WHERE id = CONNECTION_ID()";
        Ok(Link {
            peer: conn.query_first(peer).await?.unwrap_or_default(),
            conn,
            generation,
            deadline,
        })
    }

    /// After a restart, or behind a load balancer, the number may be someone else's connection.
    async fn kill(&self, id: u32, peer: &str) -> Result<(), Error> {
        let mut other = Conn::new(self.options()).await?;
        let peer = literal::binary(peer.as_bytes());
        let ours = format!(
            "SELECT 1 FROM information_schema.processlist WHERE id = {id} AND host = {peer}"
        );
        if other.query_first::<u8, _>(ours).await?.is_some() {
            other.query_drop(format!("KILL {id}")).await?;
        }
        other.disconnect().await
    }
}

impl Session {
    pub(super) async fn query(&mut self, sql: &str) -> Result<Vec<Row>, Error> {
        let rows = self.start().query(sql).await;
        self.stop(&rows);
        rows
    }

    /// The connection, on which a statement is taken to be running until [`stop`](Self::stop).
    pub(super) fn start(&mut self) -> &mut Conn {
        self.running = true;
        &mut self.link.as_mut().expect("it is taken only when the session ends").conn
    }

    pub(super) fn stop<T>(&mut self, outcome: &Result<T, Error>) {
        self.running = false;
        self.broken |= outcome.as_ref().is_err_and(ends_connection);
    }

    /// Whether the last statement left a warning.
    pub(super) fn warned(&self) -> bool {
        self.link.as_ref().is_some_and(|link| link.conn.get_warnings() > 0)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let Some(link) = self.link.take() else { return };
        if self.running {
            let (lane, slot) = (self.lane.clone(), self.slot.take());
            tokio::spawn(async move {
                let _ = timeout(PATIENCE, lane.kill(link.conn.id(), &link.peer)).await;
                drop((link, slot));
            });
        } else if !self.broken && !self.unfinished {
            self.lane.idle.lock().push(link);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::origin::MAX_CONNECTION_AGE;
    use crate::origin::mysql::json::text;

    #[tokio::test]
    async fn a_connection_is_used_until_its_greatest_age() {
        let db = seawall_testkit::Mysql::start().await;
        let login = Login { url: &db.url(), password: &Default::default() };
        let pool = Pool::open(login, &Budget::builder("db").build().unwrap()).await.unwrap();
        let id =
            async || text(&pool.select("SELECT CONNECTION_ID()").await.unwrap()[0], 0).into_owned();
        let first = id().await;
        assert_eq!(id().await, first);
        tokio::time::pause();
        tokio::time::advance(MAX_CONNECTION_AGE).await;
        tokio::time::resume();
        assert_ne!(id().await, first);
    }
}
