//! The origins that a URL can name.

mod batch;
mod computed;
mod custom;
pub(crate) mod follow;
pub(crate) mod http;
mod mysql;
mod postgres;
mod put;
mod ranks;
mod secrets;
mod shape;
mod shared;
mod sqlite;
mod table;
mod tls;
pub(crate) mod watch;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use seawall::{Budget, Origin, OriginError, RequestMemory};

use self::batch::Bounds;
pub(crate) use self::ranks::Ranks;
pub(crate) use self::shared::SharedOrigin;
pub(crate) use self::table::{Constraints, Table};
use self::watch::Neighbours;
use crate::config::{CacheConfig, ListConfig, OriginConfig};
use crate::key::KeySpec;
use crate::row::Row;
use crate::secret::Password;

/// How long start-up waits for an origin, however short the origin's timeout.
const PATIENCE: Duration = Duration::from_secs(10);

/// The idle time before a TCP keep-alive. NAT gateways forget a connection after a few minutes.
const KEEPALIVE: Duration = Duration::from_secs(30);

/// The greatest age of a connection to a database. After a failover its name leads to another
/// server, which only a new connection finds.
const MAX_CONNECTION_AGE: Duration = Duration::from_secs(300);

/// Marks a fault that waiting may mend: the database is down, starting, full or slow.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Unreachable(String);

fn unreachable(why: String) -> anyhow::Error {
    Unreachable(why).into()
}

/// A database's URL, and the password that takes the place of any in it.
#[derive(Clone, Copy)]
struct Login<'a> {
    url: &'a str,
    password: &'a Password,
}

pub(crate) enum Connection {
    Sqlite(Arc<sqlite::Pool>),
    Postgres(Arc<postgres::Pool>),
    Mysql(Arc<mysql::Pool>),
    Http(Arc<http::Service>),
}

/// A cache's source, found and tried.
pub(crate) struct Rows {
    /// A computed cache has one only to list its keys.
    pub(crate) origin: Option<SharedOrigin>,
    pub(crate) key: KeySpec,
    /// Where the rows come from, for people.
    pub(crate) source: String,
    /// The columns of its table, which are all that a write may name.
    pub(crate) columns: Vec<String>,
    /// What will fail when it is tried. The rest of the cache works, so these faults fail `check`
    /// and do not keep `serve` from starting.
    pub(crate) findings: Findings,
}

/// What a look at an origin found, in sentences for people.
#[derive(Clone, Default)]
pub(crate) struct Findings {
    pub(crate) faults: Vec<String>,
    pub(crate) notes: Vec<String>,
}

impl Findings {
    pub(crate) fn extend(&mut self, other: Self) {
        self.faults.extend(other.faults);
        self.notes.extend(other.notes);
    }
}

/// What a cache of a table is opened with, beside the table.
struct Serving {
    writable: bool,
    bounds: Bounds,
    neighbours: Neighbours,
}

impl Rows {
    fn new(origin: impl Origin<String, Row>, key: KeySpec, source: String) -> Self {
        let origin = Some(SharedOrigin::new(origin));
        Self { origin, key, source, columns: Vec::new(), findings: Findings::default() }
    }
}

/// What a cache reads from a database.
enum Sql<'a> {
    Table(&'a str),
    Custom {
        load: String,
        keys: Option<&'a str>,
    },
    /// Only the keys of a computed cache.
    Keys(&'a str),
}

impl<'a> Sql<'a> {
    fn of(config: &'a CacheConfig) -> Result<Self> {
        ensure!(
            config.path.is_none() && config.keys_path.is_none(),
            "`path` and `keys_path` are for an HTTP origin; use `table`, or `load` and `keys`"
        );
        match (&config.table, config.load()) {
            _ if config.computed => Ok(Self::Keys(config.keys().unwrap_or_default())),
            (Some(_), None) if config.keys.is_some() => {
                bail!("`keys` goes with `load`; a table's keys are listed without it")
            }
            (Some(table), None) => Ok(Self::Table(table)),
            (None, Some(_)) if config.writable => {
                bail!("a cache of custom SQL cannot be writable; write the database and invalidate")
            }
            (None, Some(load)) => {
                Ok(Self::Custom { load: custom::ordered(load, config), keys: config.keys() })
            }
            _ => bail!("set either `table` or `load`"),
        }
    }
}

impl Connection {
    pub(crate) async fn open(
        config: &OriginConfig,
        folder: &Path,
        budget: &Budget,
    ) -> Result<Self> {
        let url = without_jdbc(&config.url);
        let scheme = scheme(url);
        let password = &config.password(folder)?;
        ensure!(
            password.current().is_none() || matches!(scheme.as_deref(), Some("postgres" | "mysql")),
            "`password` and `password_file` are for PostgreSQL and MySQL"
        );
        let login = Login { url, password };
        if let Some("http" | "https") = scheme.as_deref() {
            return Ok(Self::Http(Arc::new(http::Service::new(url, &config.headers)?)));
        }
        ensure!(config.headers.is_empty(), "`headers` is for an HTTP origin");
        match (scheme.as_deref(), sqlite_path(url)) {
            (Some("postgres"), _) => Ok(Self::Postgres(postgres::Pool::open(login, budget).await?)),
            (Some("mysql"), _) => Ok(Self::Mysql(mysql::Pool::open(login, budget).await?)),
            (_, Some(path)) => {
                Ok(Self::Sqlite(sqlite::Pool::open(&folder.join(path), budget).await?))
            }
            _ => bail!(
                "the URL{} is not one that Seawall reads; use postgres://user@host/database, \
                 mysql://, http://, https:// or sqlite:PATH",
                scheme.map(|scheme| format!(" {scheme}://...")).unwrap_or_default()
            ),
        }
    }

    pub(crate) async fn rows(
        &self,
        config: &CacheConfig,
        memory: &RequestMemory,
        neighbours: Neighbours,
    ) -> Result<Rows> {
        let bounds = Bounds::new(config, memory);
        let serving = Serving { writable: config.writable, bounds, neighbours };
        let mut rows = match self {
            _ if config.computed && config.keys.is_none() => Rows::computed(config),
            Self::Sqlite(pool) => sqlite::rows(pool, Sql::of(config)?, config, serving).await,
            Self::Postgres(pool) => postgres::rows(pool, Sql::of(config)?, config, serving).await,
            Self::Mysql(pool) => mysql::rows(pool, Sql::of(config)?, config, serving).await,
            Self::Http(service) => http::rows(service, config, serving.bounds),
        }?;
        if let (Some(table), None) = (&config.table, &config.columns) {
            rows.findings.notes.extend(self.table(table).await?.secrets_note());
        }
        Ok(rows)
    }

    /// Sends the requests that only `check` may send. A database has been tried by
    /// [`rows`](Self::rows).
    pub(crate) async fn probe(
        &self,
        config: &CacheConfig,
        memory: &RequestMemory,
    ) -> Result<Findings> {
        if let (Self::Http(service), false) = (self, config.computed) {
            http::probe(service, config, Bounds::new(config, memory)).await
        } else {
            Ok(Findings::default())
        }
    }

    /// Ranks the rows of `table`, as this cache reads them.
    pub(crate) async fn ranks(
        &self,
        table: (&str, &CacheConfig),
        config: &ListConfig,
    ) -> Result<Ranks> {
        match self {
            Self::Sqlite(pool) => sqlite::ranks(pool, table, config).await,
            Self::Postgres(pool) => postgres::ranks(pool, table, config).await,
            Self::Mysql(pool) => mysql::ranks(pool, table, config).await,
            Self::Http(_) => bail!("an HTTP origin cannot be ranked"),
        }
    }

    /// The first keys that an operator's query selects. It is one statement, and can change nothing.
    pub(crate) async fn keys_by(
        &self,
        sql: &str,
        key: &KeySpec,
        most: usize,
    ) -> Result<Vec<String>> {
        let sql = sql.trim().trim_end_matches(';');
        match self {
            Self::Sqlite(pool) => sqlite::keys_by(pool, sql, key, most).await,
            Self::Postgres(pool) => postgres::keys_by(pool, sql, key, most).await,
            Self::Mysql(pool) => mysql::keys_by(pool, sql, key, most).await,
            Self::Http(_) => bail!("an HTTP origin takes no SQL"),
        }
    }

    pub(crate) fn is_database(&self) -> bool {
        !matches!(self, Self::Http(_))
    }

    /// The name that every node knows the database by, whatever address each reaches it at.
    pub(crate) fn database(&self) -> String {
        match self {
            Self::Sqlite(pool) => pool.path.display().to_string(),
            Self::Postgres(pool) => pool.database.clone(),
            Self::Mysql(pool) => pool.database.clone(),
            Self::Http(service) => service.base.clone(),
        }
    }

    async fn table(&self, name: &str) -> Result<Table> {
        match self {
            Self::Sqlite(pool) => sqlite::table(pool, name).await,
            Self::Postgres(pool) => postgres::table(pool, name).await,
            Self::Mysql(pool) => mysql::table(pool, name).await,
            Self::Http(_) => bail!("an HTTP origin has no tables"),
        }
    }

    pub(crate) async fn constraints(&self, table: &Table) -> Result<Constraints> {
        let mut found = match self {
            Self::Sqlite(pool) => sqlite::constraints(pool, table).await?,
            Self::Postgres(pool) => postgres::constraints(pool, table).await?,
            Self::Mysql(pool) => mysql::constraints(pool, table).await?,
            Self::Http(_) => Constraints::default(),
        };
        found.unique.retain(|columns| *columns != table.primary_key);
        Ok(found)
    }

    /// The tables that a query reads, through any views. Those inside its functions are not seen.
    async fn tables_read(&self, sql: &str) -> Result<Vec<Table>> {
        let names = match self {
            Self::Sqlite(pool) => sqlite::tables_read(pool, sql).await?,
            Self::Postgres(pool) => postgres::tables_read(pool, sql).await?,
            Self::Mysql(pool) => mysql::tables_read(pool, sql).await?,
            Self::Http(_) => Vec::new(),
        };
        let mut tables = Vec::new();
        for name in names {
            tables.push(self.table(&name).await?);
        }
        Ok(tables)
    }

    /// The names of the columns that a query with so many parameters selects.
    async fn fields(&self, sql: &str, parameters: usize) -> Result<Vec<String>> {
        match self {
            Self::Sqlite(pool) => sqlite::fields(pool, sql).await,
            Self::Postgres(pool) => postgres::fields(pool, sql, parameters).await,
            Self::Mysql(pool) => mysql::fields(pool, sql).await,
            Self::Http(_) => bail!("an HTTP origin has no queries"),
        }
    }

    /// Every table and view.
    pub(crate) async fn tables(&self) -> Result<Vec<Table>> {
        match self {
            Self::Sqlite(pool) => sqlite::tables(pool).await,
            Self::Postgres(pool) => postgres::tables(pool).await,
            Self::Mysql(pool) => mysql::tables(pool).await,
            Self::Http(_) => bail!("an HTTP origin has no tables; write a config with `path`"),
        }
    }
}

/// The URL without the `jdbc:` that Java programs put before it.
pub(crate) fn without_jdbc(url: &str) -> &str {
    url.trim().trim_start_matches("jdbc:")
}

/// The URL's scheme, by one name for each kind of database. ORMs add their driver's name to it.
fn scheme(url: &str) -> Option<String> {
    let scheme = url.split_once("://")?.0.to_ascii_lowercase();
    Some(match scheme.split('+').next()? {
        "postgres" | "postgresql" | "postgis" => "postgres".into(),
        "mysql" | "mysql2" | "mariadb" | "trilogy" => "mysql".into(),
        _ => scheme,
    })
}

/// When a connection that is opened now is too old. They do not all end at once.
fn connection_deadline() -> tokio::time::Instant {
    tokio::time::Instant::now() + MAX_CONNECTION_AGE.mul_f64(1.0 - fastrand::f64() / 5.0)
}

fn hex(bytes: &[u8]) -> String {
    data_encoding::HEXLOWER.encode(bytes)
}

fn unhex(digits: &str) -> Option<Vec<u8>> {
    data_encoding::HEXLOWER_PERMISSIVE.decode(digits.as_bytes()).ok()
}

/// The file that `url` names, if it names one. Text that may hold a password is never taken for a
/// path, since paths are shown in errors.
pub(crate) fn sqlite_path(url: &str) -> Option<&str> {
    let credentials = url.contains("password=") || (url.contains(':') && url.contains('@'));
    let bare = (!url.contains("://") && !credentials).then_some(url);
    url.strip_prefix("sqlite://").or(url.strip_prefix("sqlite:")).or(bare)
}

/// An error with its causes, which some clients leave out of their own message.
pub(crate) fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// Stands for a key that matched several rows. Serving either would hide the other.
const NOT_UNIQUE: &str = "a key matches more than one row; key the cache by unique columns";

fn not_unique() -> OriginError {
    OriginError::declined(NOT_UNIQUE)
}
