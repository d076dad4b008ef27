//! Connections to one database, which may lead through a pooler.
//!
//! A pooler in transaction mode gives each transaction whichever server connection is free, and
//! resets nothing. So no setting or prepared statement outlives its transaction here: each starts
//! with its own `SET LOCAL`s, and its statements are unnamed. A read sends its `BEGIN`, its query
//! and its `COMMIT` together, and so still takes one round trip.

use std::future::pending;
use std::ops::Deref;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Result, anyhow};
use deadpool::managed::{self, Metrics, Object, PoolError, RecycleError, RecycleResult};
use futures_util::TryStreamExt;
use futures_util::future::join3;
use seawall::{Budget, OriginError};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};
use tokio_postgres::config::SslMode;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Config, Error, Row, SimpleQueryMessage};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::error::{describe, failure, refusal};
use super::schema;
use super::url::Address;
use crate::key::KeyType;
use crate::origin::table::{list, quote};
use crate::origin::{Login, PATIENCE, connection_deadline, unreachable};

/// Rare enough that a share which comes and goes costs few new connections.
const TRIM_EVERY: Duration = Duration::from_secs(2);

/// Under the server's default of `SERIALIZABLE`, our reads could make the application's
/// transactions fail. The settings make every node spell a row alike, with every digit.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL TimeZone = 'UTC'; \
                     SET LOCAL DateStyle = 'ISO'; SET LOCAL extra_float_digits = 3";

/// A parameter of a statement, and its type.
pub(super) type Param<'a> = (&'a (dyn ToSql + Sync), Type);

/// The texts as parameters.
pub(super) fn texts<T: ToSql + Sync>(values: &[T]) -> Vec<Param<'_>> {
    values.iter().map(|value| (value as _, Type::TEXT)).collect()
}

pub(crate) struct Pool {
    dialer: Arc<Dialer>,
    queries: Lane,
    /// For key scans, which outlast the statement timeout and must not hold a query's connection.
    scans: Lane,
    /// For start-up, which must not wait for the key scans of the caches that have started.
    setup: Lane,
    /// The origin's timeout.
    pub(super) timeout: Duration,
    pub(crate) database: String,
    /// What the database's `lower` folds.
    pub(super) nocase: KeyType,
}

struct Lane {
    connections: managed::Pool<Connections>,
    /// Opens a transaction with the lane's settings.
    begin: String,
}

struct Dialer {
    address: Address,
    tls: MakeRustlsConnect,
    /// Rises when every open connection is to be replaced.
    generation: AtomicU64,
}

struct Connections(Arc<Dialer>);

struct Link {
    client: Client,
    generation: u64,
    deadline: Instant,
}

/// A connection in use. Unless it is ended by [`end`](Self::end), a query
/// may still be running on it, which is then cancelled on the server.
pub(super) struct Session<'a> {
    link: Option<Object<Connections>>,
    dialer: &'a Dialer,
    pub(super) begin: &'a str,
}

impl Pool {
    pub(in crate::origin) async fn open(
        Login { url, password }: Login<'_>,
        budget: &Budget,
    ) -> Result<Arc<Self>> {
        let address = Address { password: password.clone(), ..super::url::parse(url)? };
        let (place, tls) = (address.place(), MakeRustlsConnect::new((*address.tls).clone()));
        let path = match list(&address.schemas, ", ", |_, schema| quote(schema)) {
            none if none.is_empty() => none,
            schemas => format!("; SET LOCAL search_path = {schemas}"),
        };
        let dialer = Arc::new(Dialer { address, tls, generation: AtomicU64::new(0) });
        let lane = |size: u32, settings: &str| {
            let connections = managed::Pool::builder(Connections(dialer.clone()));
            let connections = connections.max_size(size as usize).build()?;
            anyhow::Ok(Lane { connections, begin: format!("{BEGIN}{path}; SET LOCAL {settings}") })
        };
        let limit = format!("statement_timeout = {}", budget.timeout().as_millis());
        let mut pool = Self {
            queries: lane(budget.concurrency(), &limit)?,
            scans: lane(4, "statement_timeout = 0")?,
            // The planner overrates queries of the catalog, and would compile them.
            setup: lane(1, "statement_timeout = 0; SET LOCAL jit = off")?,
            dialer,
            timeout: budget.timeout(),
            database: String::new(),
            nocase: KeyType::TextAsciiNocase,
        };
        match timeout(PATIENCE, pool.setup.connections.get()).await {
            Ok(Ok(_)) => {}
            Ok(Err(PoolError::Backend(error))) => return Err(refusal(&place, &error)),
            _ => {
                let why = format!("PostgreSQL at {place} does not answer; check the host and port");
                return Err(unreachable(why));
            }
        }
        pool.database = pool.inspect_one("SELECT current_database()::text", &[]).await?.get(0);
        pool.nocase = schema::case_folding(&pool).await?;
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
            let (queries, dialer) = (&pool.queries.connections, &pool.dialer);
            let mut excess = 0..queries.status().size.saturating_sub(budget.stats().share as usize);
            queries.retain(|link, _| excess.next().is_none() && dialer.keeps(link));
            pool.scans.connections.retain(|link, _| dialer.keeps(link));
            pool.setup.connections.retain(|_, used| used.last_used() < TRIM_EVERY);
        }
    }

    pub(super) fn address(&self) -> &Address {
        &self.dialer.address
    }

    /// Runs a query. `failure` says what an error of it means.
    pub(super) async fn read(
        &self,
        sql: &str,
        params: &[Param<'_>],
        failure: impl FnOnce(Error) -> OriginError,
    ) -> Result<Vec<Row>, OriginError> {
        let session = self.session().await?;
        session.transact(async |db| db.query_typed(sql, params).await).await.map_err(failure)
    }

    /// Hands a query's rows to `take` as they arrive. If that fails, the query is cancelled.
    pub(super) async fn read_each(
        &self,
        sql: &str,
        params: &[Param<'_>],
        mut take: impl FnMut(Row) -> Result<(), OriginError>,
    ) -> Result<(), OriginError> {
        let (stop, stopped) = oneshot::channel();
        let read = self.session().await?.transact(async |db| {
            let mut rows = pin!(db.query_typed_raw(sql, params.to_vec()).await?);
            while let Some(row) = rows.try_next().await? {
                if let Err(error) = take(row) {
                    let _ = stop.send(error);
                    return pending().await;
                }
            }
            Ok(())
        });
        tokio::select! {
            outcome = read => outcome.map_err(failure),
            Ok(error) = stopped => Err(error),
        }
    }

    /// Runs one statement that needs no settings, with no transaction around it. Gives its row as text.
    pub(super) async fn glance(&self, sql: &str) -> Result<Vec<String>, OriginError> {
        let session = self.session().await?;
        let answers = session.simple_query(sql).await.map_err(failure)?;
        session.done();
        let row = answers.iter().find_map(|answer| match answer {
            SimpleQueryMessage::Row(row) => Some(row),
            _ => None,
        });
        let row = row.ok_or("PostgreSQL gave no row")?;
        Ok((0..row.len()).map(|at| row.get(at).unwrap_or_default().into()).collect())
    }

    /// Runs a statement of start-up, whose errors are for people.
    pub(super) async fn inspect(&self, sql: &str, params: &[Param<'_>]) -> Result<Vec<Row>> {
        self.set_up(async |db| db.query_typed(sql, params).await).await
    }

    /// As [`inspect`](Self::inspect), for a query that always gives a row.
    pub(super) async fn inspect_one(&self, sql: &str, params: &[Param<'_>]) -> Result<Row> {
        self.inspect(sql, params).await?.pop().ok_or_else(|| anyhow!("PostgreSQL gave no row"))
    }

    /// As [`inspect`](Self::inspect), for several statements. Their answers come as text.
    pub(super) async fn script(&self, sql: &str) -> Result<Vec<SimpleQueryMessage>> {
        self.set_up(async |db| db.simple_query(sql).await).await
    }

    async fn set_up<T>(&self, job: impl AsyncFnOnce(&Client) -> Result<T, Error>) -> Result<T> {
        // Boxed, since its callers nest deeply and each would otherwise hold room for it.
        let done = Box::pin(timeout(PATIENCE, async {
            let session = self.take(&self.setup).await.map_err(|it| unreachable(it.to_string()))?;
            session.transact(job).await.map_err(|error| anyhow!(describe(&error)))
        }));
        done.await
            .map_err(|_| unreachable(format!("PostgreSQL did not answer within {PATIENCE:?}")))?
    }

    pub(super) async fn session(&self) -> Result<Session<'_>, OriginError> {
        self.take(&self.queries).await
    }

    pub(super) async fn long_session(&self) -> Result<Session<'_>, OriginError> {
        self.take(&self.scans).await
    }

    /// Has every connection that is open now replaced, since it may lead to the wrong server.
    pub(super) fn reconnect(&self) {
        self.dialer.generation.fetch_add(1, SeqCst);
    }

    async fn take<'a>(&'a self, lane: &'a Lane) -> Result<Session<'a>, OriginError> {
        let link = lane.connections.get().await.map_err(|error| {
            let cause = match error {
                PoolError::Backend(error) => describe(&error),
                other => other.to_string(),
            };
            OriginError::unreachable(format!("cannot connect to PostgreSQL: {cause}"))
        })?;
        Ok(Session { link: Some(link), dialer: &self.dialer, begin: &lane.begin })
    }
}

impl Dialer {
    fn keeps(&self, link: &Link) -> bool {
        !link.client.is_closed()
            && link.generation == self.generation.load(SeqCst)
            && Instant::now() < link.deadline
    }

    /// Under `sslmode=prefer`, libpq also tries in the clear when the server takes no TLS from this
    /// user, or the handshake fails.
    async fn dial(&self, config: &Config) -> Result<Client, Error> {
        let mut config = config.clone();
        if let Some(password) = self.address.password.current() {
            config.password(password);
        }
        let (client, connection) = match config.connect(self.tls.clone()).await {
            Err(error) if config.get_ssl_mode() == SslMode::Prefer && is_about_tls(&error) => {
                config.ssl_mode(SslMode::Disable).connect(self.tls.clone()).await.or(Err(error))?
            }
            connected => connected?,
        };
        tokio::spawn(connection);
        Ok(client)
    }
}

fn is_about_tls(error: &Error) -> bool {
    error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION)
        || error.to_string().contains("TLS handshake")
}

impl managed::Manager for Connections {
    type Type = Link;
    type Error = Error;

    async fn create(&self) -> Result<Link, Error> {
        let (dialer, generation) = (&self.0, self.0.generation.load(SeqCst));
        // Boxed, or every query's future would hold room for a handshake.
        let dial = |config| Box::pin(dialer.dial(config));
        let client = match (dial(&dialer.address.config).await, &dialer.address.any_host) {
            (Err(_), Some(any_host)) => dial(any_host).await?,
            (client, _) => client?,
        };
        Ok(Link { client, generation, deadline: connection_deadline() })
    }

    async fn recycle(&self, link: &mut Link, _: &Metrics) -> RecycleResult<Error> {
        if self.0.keeps(link) { Ok(()) } else { Err(RecycleError::message("it is replaced")) }
    }
}

impl Session<'_> {
    /// Runs `job` in a transaction of its own. The job must send its one request when it is first
    /// polled, since the `COMMIT` follows at once.
    async fn transact<T>(
        self,
        job: impl AsyncFnOnce(&Client) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let (begin, commit) = (self.batch_execute(self.begin), self.batch_execute("COMMIT"));
        let (begun, outcome, committed) = join3(begin, job(&self), commit).await;
        if committed.is_ok() {
            self.done();
        }
        begun.and(outcome).and_then(|outcome| committed.map(|()| outcome))
    }

    /// Ends the transaction by `COMMIT` or `ROLLBACK`.
    pub(super) async fn end(self, statement: &str) -> Result<(), Error> {
        let ended = self.batch_execute(statement).await;
        // A commit that the server refuses has ended the transaction too.
        if ended.as_ref().err().is_none_or(|error| error.as_db_error().is_some()) {
            self.done();
        }
        ended
    }

    fn done(mut self) {
        self.link = None;
    }
}

impl Deref for Session<'_> {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.link.as_ref().expect("it is taken only when the session ends").client
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        // The connection leaves the pool: a late cancel must not hit someone else's query.
        if let Some(Link { client, .. }) = self.link.take().map(Object::take) {
            let (token, tls) = (client.cancel_token(), self.dialer.tls.clone());
            tokio::spawn(async move {
                let _ = timeout(PATIENCE, token.cancel_query(tls)).await;
                drop(client);
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::origin::MAX_CONNECTION_AGE;

    #[tokio::test]
    async fn a_connection_is_used_until_its_greatest_age() {
        let db = seawall_testkit::Postgres::start().await;
        let login = Login { url: &db.url(), password: &Default::default() };
        let pool = Pool::open(login, &Budget::builder("db").build().unwrap()).await.unwrap();
        let backend = async || {
            pool.read("SELECT pg_backend_pid()", &[], failure).await.unwrap()[0].get::<_, i32>(0)
        };
        let first = backend().await;
        assert_eq!(backend().await, first);
        tokio::time::pause();
        tokio::time::advance(MAX_CONNECTION_AGE).await;
        tokio::time::resume();
        assert_ne!(backend().await, first);
    }
}
