//! Connections to one database. A query whose caller leaves is cancelled on the server.

use std::ops::Deref;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Result, anyhow};
use deadpool_postgres::{Hook, HookError, Manager, Object, PoolError};
use seawall::{Budget, OriginError, WriteOutcome};
use tokio::time::{sleep, timeout};
use tokio_postgres::config::Host;
use tokio_postgres::error::{Severity, SqlState};
use tokio_postgres::{Config, Error};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::key::KeyType;
use crate::origin::with_causes;

/// How long start-up waits for the database, however short the origin's timeout.
const PATIENCE: Duration = Duration::from_secs(10);

/// Rare enough that a share which comes and goes costs few new connections.
const TRIM_EVERY: Duration = Duration::from_secs(2);

pub(crate) struct Pool {
    queries: deadpool_postgres::Pool,
    /// For key scans, which outlast the statement timeout and must not hold a query's connection.
    scans: deadpool_postgres::Pool,
    /// For start-up, which must not wait for the key scans of the caches that have started.
    setup: deadpool_postgres::Pool,
    tls: MakeRustlsConnect,
    pub(crate) database: String,
    /// What the database's `lower` folds.
    pub(super) nocase: KeyType,
}

/// A connection in use. Unless [`done`](Self::done) is called, a query may still be running on it.
pub(super) struct Session {
    connection: Option<Object>,
    tls: MakeRustlsConnect,
}

impl Pool {
    pub(crate) async fn open(url: &str, budget: &Budget) -> Result<Arc<Self>> {
        let (config, tls) = super::url::parse(url)?;
        let mut pool = Self {
            queries: connections(&config, &tls, budget.concurrency(), budget.timeout())?,
            scans: connections(&config, &tls, 4, Duration::ZERO)?,
            setup: connections(&config, &tls, 1, Duration::ZERO)?,
            tls,
            database: String::new(),
            nocase: KeyType::TextAsciiNocase,
        };
        let place = place(&config);
        let first = timeout(PATIENCE, pool.setup.get()).await;
        let first = first.map_err(|_| {
            anyhow!("PostgreSQL at {place} does not answer; check the host and port")
        })?;
        let first = first.map_err(|error| refusal(&place, &error))?;
        pool.database = first.query_one("SELECT current_database()::text", &[]).await?.get(0);
        // Asked by code point, which a database of any encoding can parse.
        if first.query_one("SELECT lower(chr(201)) = chr(233)", &[]).await?.get(0) {
            pool.nocase = KeyType::TextNocase;
        }
        let pool = Arc::new(pool);
        tokio::spawn(Self::trim(Arc::downgrade(&pool), budget.clone()));
        Ok(pool)
    }

    /// Closes idle connections beyond this node's share of the budget. Otherwise every node of a
    /// fleet would in time hold enough of them for the whole.
    async fn trim(pool: Weak<Self>, budget: Budget) {
        loop {
            sleep(TRIM_EVERY).await;
            let Some(pool) = pool.upgrade() else { return };
            let share = budget.stats().share as usize;
            let mut excess = 0..pool.queries.status().size.saturating_sub(share);
            pool.queries.retain(|_, _| excess.next().is_none());
            pool.setup.retain(|_, _| false);
        }
    }

    /// Runs `job` on a connection of the pool.
    pub(super) async fn run<T>(
        &self,
        job: impl AsyncFnOnce(&Object) -> Result<T, OriginError>,
    ) -> Result<T, OriginError> {
        let session = self.session(&self.queries).await?;
        let result = job(&session).await;
        session.done();
        result
    }

    /// Runs a job of start-up, whose errors are for people.
    pub(super) async fn inspect<T>(
        &self,
        job: impl AsyncFnOnce(&Object) -> Result<T, Error>,
    ) -> Result<T> {
        let late = |_| anyhow!("PostgreSQL did not answer within {PATIENCE:?}");
        let session = timeout(PATIENCE, self.session(&self.setup)).await.map_err(late)?;
        let session = session.map_err(|error| anyhow!("{error}"))?;
        let result = timeout(PATIENCE, job(&session)).await.map_err(late)?;
        session.done();
        result.map_err(|error| anyhow!(describe(&error)))
    }

    pub(super) async fn long_session(&self) -> Result<Session, OriginError> {
        self.session(&self.scans).await
    }

    async fn session(&self, pool: &deadpool_postgres::Pool) -> Result<Session, OriginError> {
        let connection = pool.get().await.map_err(|error| {
            let message = format!("cannot connect to PostgreSQL: {}", cause(&error));
            OriginError::from(message).with_outcome(WriteOutcome::NotCommitted)
        })?;
        Ok(Session { connection: Some(connection), tls: self.tls.clone() })
    }
}

impl Session {
    pub(super) fn done(mut self) {
        self.connection = None;
    }
}

impl Deref for Session {
    type Target = Object;

    fn deref(&self) -> &Object {
        self.connection.as_ref().expect("it is taken only when the session ends")
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // The connection leaves the pool: a late cancel must not hit someone else's query.
        if let Some(client) = self.connection.take().map(Object::take) {
            let (token, tls) = (client.cancel_token(), self.tls.clone());
            tokio::spawn(async move {
                let _ = timeout(PATIENCE, token.cancel_query(tls)).await;
                drop(client);
            });
        }
    }
}

fn connections(
    config: &Config,
    tls: &MakeRustlsConnect,
    size: u32,
    statement_timeout: Duration,
) -> Result<deadpool_postgres::Pool> {
    // The first three make every node spell a row alike, with every digit.
    let settings = format!(
        "SET TimeZone = 'UTC'; SET DateStyle = 'ISO'; SET extra_float_digits = 3; \
         SET statement_timeout = {}",
        statement_timeout.as_millis()
    );
    let pin = Hook::async_fn(move |client, _| {
        let settings = settings.clone();
        Box::pin(async move { client.batch_execute(&settings).await.map_err(HookError::Backend) })
    });
    let builder = deadpool_postgres::Pool::builder(Manager::new(config.clone(), tls.clone()));
    Ok(builder.max_size(size as usize).post_create(pin).build()?)
}

fn place(config: &Config) -> String {
    let port = config.get_ports().first().unwrap_or(&5432);
    match config.get_hosts().first() {
        Some(Host::Tcp(host)) => format!("{host}:{port}"),
        _ => format!("port {port}"),
    }
}

fn cause(error: &PoolError) -> String {
    match error {
        PoolError::Backend(error) => describe(error),
        other => other.to_string(),
    }
}

fn refusal(place: &str, error: &PoolError) -> anyhow::Error {
    let code = if let PoolError::Backend(error) = error { error.code() } else { None };
    let cause = cause(error);
    let cure = match code {
        Some(&SqlState::INVALID_CATALOG_NAME) => "check the database's name at the end of the URL",
        Some(_) => "check the user, the password and sslmode in the URL",
        None if cause.contains("password") => "put the password in the URL or in PGPASSWORD",
        None if cause.contains("TLS") => "check sslmode and sslrootcert in the URL",
        None => "check the host and port, and that the server is running",
    };
    anyhow!("cannot connect to PostgreSQL at {place} ({cause}); {cure}")
}

/// The server's message without its detail, which can quote other rows.
fn describe(error: &Error) -> String {
    error.as_db_error().map_or_else(|| with_causes(error), |db| db.message().into())
}

/// For a failed read, which is never the caller's fault.
pub(super) fn failure(error: Error) -> OriginError {
    let message = format!("PostgreSQL: {}", describe(&error));
    match error.code() {
        Some(&SqlState::QUERY_CANCELED) => OriginError::timeout(message),
        // A data exception, such as a key that custom SQL cannot cast.
        Some(code) if code.code().starts_with("22") => OriginError::declined(message),
        _ => message.into(),
    }
}

/// For a failed write. If the server answered with an error, the statement was rolled back.
pub(super) fn write_failure(error: Error) -> OriginError {
    let db = error.as_db_error().filter(|db| db.parsed_severity() == Some(Severity::Error));
    match db.map(|db| &db.code().code()[..2]) {
        Some("23" | "P0") => OriginError::conflict(describe(&error)),
        Some("22" | "54") => OriginError::bad_value(describe(&error)),
        Some(_) => failure(error).with_outcome(WriteOutcome::NotCommitted),
        None => failure(error),
    }
}
