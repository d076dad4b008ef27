//! Connections to one database. A query whose caller leaves is killed on the server.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use mysql_async::prelude::Queryable;
use mysql_async::{
    BinlogStream, BinlogStreamRequest, Conn, DriverError, Error, Opts, Row, SslOpts,
};
use parking_lot::Mutex;
use seawall::{Budget, OriginError, WriteOutcome};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::literal;
use crate::key::KeyType;

/// How long start-up waits for the database, however short the origin's timeout.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);

/// The first two make every node spell a row alike. The mode keeps a write from being cut to fit,
/// and key 0 from becoming the next number. `READ COMMITTED` takes no gap locks.
const SETTINGS: &str = "
    SET NAMES utf8mb4;
    SET time_zone = '+00:00', autocommit = 1, sql_select_limit = DEFAULT, net_write_timeout = 600,
        sql_mode = CONCAT(@@sql_mode, ',STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO');
    SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED";

pub(crate) struct Pool {
    queries: Arc<Lane>,
    /// For key scans, which outlast the statement timeout and must not hold a query's connection.
    scans: Arc<Lane>,
    pub(crate) database: String,
    pub(super) mariadb: bool,
    /// Its first two numbers.
    pub(super) version: (u16, u16),
    /// The key type of each collation that has been asked for.
    pub(super) collations: Mutex<HashMap<String, KeyType>>,
}

struct Lane {
    options: Opts,
    settings: String,
    idle: Mutex<Vec<Link>>,
    /// Held until a query has really stopped, which may be after its permit was given back.
    slots: Arc<Semaphore>,
}

struct Link {
    conn: Conn,
    /// The client's address and port as the server sees them.
    peer: String,
}

/// A connection in use. It goes back to the pool only if nothing is left open on it.
pub(super) struct Session {
    link: Option<Link>,
    lane: Arc<Lane>,
    slot: Option<OwnedSemaphorePermit>,
    running: bool,
    broken: bool,
    pub(super) in_transaction: bool,
}

impl Pool {
    pub(crate) async fn open(url: &str, budget: &Budget) -> Result<Arc<Self>> {
        let super::url::Address { mut options, tls_is_optional, place } = super::url::parse(url)?;
        let first = async {
            match Conn::new(options.clone()).await {
                Err(Error::Driver(DriverError::NoClientSslFlagFromServer)) if tls_is_optional => {
                    options = options.clone().ssl_opts(None::<SslOpts>);
                    Conn::new(options.clone()).await
                }
                outcome => outcome,
            }?
            .query_first::<(String, String), _>("SELECT DATABASE(), VERSION()")
            .await
        };
        let first = timeout(PATIENCE, first).await;
        let first = first
            .map_err(|_| anyhow!("MySQL at {place} does not answer; check the host and port"))?;
        let (database, version) =
            first.map_err(|error| refusal(&place, &error))?.unwrap_or_default();
        let mariadb = version.contains("MariaDB");
        let mut numbers = version.split('.').map(|number| number.parse().unwrap_or(0));
        let version = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
        let lane = |size: u32, limit: Duration| {
            let limit = match mariadb {
                true => format!("max_statement_time = {}", limit.as_secs_f64()),
                false => format!("max_execution_time = {}", limit.as_millis()),
            };
            Arc::new(Lane {
                options: options.clone().into(),
                settings: format!("{SETTINGS}; SET {limit}"),
                idle: Mutex::default(),
                slots: Arc::new(Semaphore::new(size as usize)),
            })
        };
        Ok(Arc::new(Self {
            queries: lane(budget.concurrency(), budget.timeout()),
            scans: lane(4, Duration::ZERO),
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

    /// Opens a transaction, which is rolled back if the session is dropped.
    pub(super) async fn begin(&self) -> Result<Session, OriginError> {
        let begun = self.queries.start("BEGIN").await;
        let (mut session, _) =
            begun.map_err(|error| failure(error).with_outcome(WriteOutcome::NotCommitted))?;
        session.in_transaction = true;
        Ok(session)
    }

    /// Runs a statement of start-up, whose errors are for people.
    pub(super) async fn inspect(&self, sql: &str) -> Result<Vec<Row>> {
        let answer = timeout(PATIENCE, self.scans.start(sql)).await;
        let answer = answer.map_err(|_| anyhow!("MySQL did not answer within {PATIENCE:?}"))?;
        Ok(answer.map_err(|error| anyhow!(describe(&error)))?.1)
    }

    /// Whether a statement of start-up fails for want of a privilege.
    pub(super) async fn denies(&self, sql: &str) -> Result<bool> {
        let answer = timeout(PATIENCE, self.scans.start(sql)).await;
        let answer = answer.map_err(|_| anyhow!("MySQL did not answer within {PATIENCE:?}"))?;
        Ok(answer.is_err_and(|error| matches!(code(&error), Some(1142 | 1227))))
    }

    /// Asks for the binlog on a connection of its own.
    pub(super) async fn binlog(&self, request: BinlogStreamRequest<'_>) -> Result<BinlogStream> {
        // MariaDB marks its transactions only for a replica that says that it can read the marks.
        // A heartbeat is how a server with nothing to send notices that its reader has gone.
        let settings = "SET @mariadb_slave_capability = 4, @master_heartbeat_period = 1000000000, \
                        @source_heartbeat_period = 1000000000";
        let opened = timeout(PATIENCE, async {
            let mut conn = Conn::new(self.scans.options.clone()).await?;
            conn.query_drop(settings).await?;
            conn.get_binlog_stream(request).await
        });
        let opened =
            opened.await.map_err(|_| anyhow!("MySQL did not answer within {PATIENCE:?}"))?;
        opened.map_err(|error| anyhow!(describe(&error)))
    }

    pub(super) async fn long_session(&self) -> Result<Session, OriginError> {
        Ok(self.scans.start("DO 0").await.map_err(failure)?.0)
    }
}

impl Lane {
    /// Runs a session's first statement, which must be safe to run twice: the server may have
    /// closed an idle connection.
    async fn start(self: &Arc<Self>, sql: &str) -> Result<(Session, Vec<Row>), Error> {
        loop {
            let slot = self.slots.clone().acquire_owned().await.ok();
            let idle = self.idle.lock().pop();
            let reused = idle.is_some();
            let link = Some(match idle {
                Some(link) => link,
                None => self.connect().await?,
            });
            let (running, broken, in_transaction) = (false, false, false);
            let mut session =
                Session { link, lane: self.clone(), slot, running, broken, in_transaction };
            match session.query(sql).await {
                Err(_) if reused && session.broken => self.idle.lock().clear(),
                outcome => return Ok((session, outcome?)),
            }
        }
    }

    async fn connect(&self) -> Result<Link, Error> {
        let mut conn = Conn::new(self.options.clone()).await?;
        conn.query_drop(&self.settings).await?;
        let peer = "SELECT host FROM information_schema.processlist WHERE id = CONNECTION_ID()";
        Ok(Link { peer: conn.query_first(peer).await?.unwrap_or_default(), conn })
    }

    /// After a restart, or behind a load balancer, the number may be someone else's connection.
    async fn kill(&self, id: u32, peer: &str) -> Result<(), Error> {
        let mut other = Conn::new(self.options.clone()).await?;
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
        } else if !self.broken && !self.in_transaction {
            self.lane.idle.lock().push(link);
        }
    }
}

pub(super) fn code(error: &Error) -> Option<u16> {
    if let Error::Server(error) = error { Some(error.code) } else { None }
}

/// The numbers are a shutdown, a killed connection, and one that was idle for too long.
pub(super) fn ends_connection(error: &Error) -> bool {
    matches!(code(error), None | Some(1053 | 1927 | 4031))
}

fn refusal(place: &str, error: &Error) -> anyhow::Error {
    let cause = describe(error);
    let tls = ["TLS", "SSL", "certificate"].iter().any(|word| cause.contains(word));
    let cure = match code(error) {
        Some(1044 | 1049) => {
            "check the database's name at the end of the URL, and the user's grants"
        }
        Some(_) => "check the user, the password and ssl-mode in the URL",
        None if tls => "check ssl-mode and ssl-ca in the URL",
        None => "check the host and port, and that the server is running",
    };
    anyhow!("cannot connect to MySQL at {place} ({cause}); {cure}")
}

pub(super) fn describe(error: &Error) -> String {
    match error {
        Error::Server(error) => error.message.clone(),
        other => {
            let causes =
                std::iter::successors(Some(other as &dyn std::error::Error), |e| e.source());
            causes.last().map(ToString::to_string).unwrap_or_default()
        }
    }
}

/// For a failed read, which is never the caller's fault.
pub(super) fn failure(error: Error) -> OriginError {
    let message = format!("MySQL: {}", describe(&error));
    match code(&error) {
        Some(1205 | 1969 | 3024) => OriginError::timeout(message),
        _ => message.into(),
    }
}

/// For a statement that failed before its transaction was committed.
pub(super) fn write_failure(error: Error) -> OriginError {
    let Error::Server(server) = &error else {
        return failure(error).with_outcome(WriteOutcome::NotCommitted);
    };
    match (server.code, server.state.get(..2)) {
        // A column with no default was left out, or a CHECK failed.
        (1364 | 3819, _) | (_, Some("23" | "45")) => OriginError::conflict(describe(&error)),
        // Text that is no member of an enum, or no value of its type.
        (1265 | 1366 | 1411, _) | (_, Some("22")) => OriginError::bad_value(describe(&error)),
        _ => failure(error).with_outcome(WriteOutcome::NotCommitted),
    }
}
