//! The store of a fleet: Redis or Valkey, as one server, under Sentinel or as a Cluster.
//!
//! This folder knows nothing of caches. Each feature's own calls are in its `store/redis`.
//!
//! ```text
//! router           finds the key's shard and follows redirections, within one deadline
//! discovery        keeps the router's layout current
//! server, dial     one server's connections and breaker
//! traffic          which connection a call takes, and how many are on their way
//! link             who the server at the end of a connection is
//! script           puts a Lua script together from its files
//! ```

mod dial;
mod discovery;
pub(crate) mod fault;
pub(crate) mod layout;
pub(crate) mod link;
mod missing;
mod purge;
mod replicas;
pub(crate) mod router;
pub(crate) mod script;
pub(crate) mod server;
mod status;
pub(crate) mod traffic;
pub(crate) mod url;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use self::router::Router;
pub use self::status::{ShardStatus, StoreKind, StoreStatus};
use self::url::{Password, Topology, Url};
use crate::Error;
use crate::settings::{DAY, MILLISECOND, within};

/// Redis 7 or later, or Valkey, as the tier that nodes share. Clones share its connections, and
/// one store serves any number of caches.
///
/// ```no_run
/// # use seawall::{Cache, OriginError, Store};
/// # async fn load(id: u64) -> Result<Option<String>, OriginError> { Ok(None) }
/// # async fn example() -> Result<(), seawall::Error> {
/// let store = Store::connect("redis://127.0.0.1").await?;
/// let names = Cache::builder("names", load).store(store.clone()).build().await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Store {
    pub(crate) router: Arc<Router>,
    pub(crate) prefix: Arc<str>,
    pub(crate) nodes: u32,
    pub(crate) after_failover: AfterFailover,
}

/// What a cache does when Redis has restarted or failed over, and so may have lost writes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum AfterFailover {
    /// The nodes find out which writes were lost, and only those keys are loaded again.
    #[default]
    Repair,
    /// Every entry on that server is dropped, and every entry of the cache if it held the feed.
    Clear,
}

/// Sets up a [`Store`].
#[must_use]
pub struct StoreBuilder {
    url: String,
    password: Option<Password>,
    prefix: String,
    timeout: Duration,
    nodes: u32,
    after_failover: AfterFailover,
}

impl Store {
    /// Connects with the default settings. See [`StoreBuilder::connect`].
    pub async fn connect(url: impl Into<String>) -> Result<Self, Error> {
        Self::builder(url).connect().await
    }

    /// Starts setting up the store at `url`, which is one of:
    ///
    /// ```text
    /// redis://[user:password@]host[:port][/database]
    /// redis+cluster://[user:password@]host:port,host:port
    /// redis+sentinel://[user:password@]host:port,host:port/name[/database]
    /// ```
    ///
    /// `rediss` in place of `redis` turns on TLS, and takes the PEM files `?ca=`, `cert=` and
    /// `key=`. The sentinels' own credentials are `?sentinel_user=` and `sentinel_password=`.
    pub fn builder(url: impl Into<String>) -> StoreBuilder {
        let timeout = Duration::from_millis(250);
        StoreBuilder {
            url: url.into(),
            password: None,
            prefix: "seawall".into(),
            timeout,
            nodes: 1,
            after_failover: AfterFailover::default(),
        }
    }

    /// The health of each shard. This sends nothing.
    pub fn status(&self) -> StoreStatus {
        let layout = self.router.layout();
        let shards = layout.shards.iter().map(|shard| {
            let slots = shard.slots.iter().map(|range| range.len() as u32).sum();
            let replicas = shard.replicas.iter().map(ToString::to_string).collect();
            let mut status = shard.primary.status(slots, replicas);
            if layout.term.is_resting(&shard.primary.address) {
                status.up = false;
                status.last_error = Some(router::taking_over(&shard.primary.address));
            }
            status
        });
        let kind = match self.router.url.topology {
            Topology::Single => StoreKind::Single,
            Topology::Sentinel(_) => StoreKind::Sentinel,
            Topology::Cluster => StoreKind::Cluster,
        };
        StoreStatus { kind, shards: shards.collect(), error: self.router.lost.lock().clone() }
    }

    /// Removes every key that starts with this store's prefix and a colon, and says how many there
    /// were. It is for retiring a prefix, once its caches have been shut down on every node. It
    /// scans each primary's keys, a thousand at a time.
    pub async fn purge(&self) -> Result<u64, Error> {
        Ok(purge::purge(&self.router, &self.prefix).await?)
    }
}

impl StoreBuilder {
    /// What every key starts with, before a colon. Default: `seawall`.
    pub fn prefix(mut self, prefix: impl Into<String>) -> Self {
        self.prefix = prefix.into();
        self
    }

    /// Gives the password for each new connection, in place of the URL's, so that it can be rotated.
    /// It is not sent to sentinels.
    pub fn password_with(mut self, password: impl Fn() -> String + Send + Sync + 'static) -> Self {
        self.password = Some(Box::new(password));
        self
    }

    /// The longest that one call may take, connecting and retries included. Default: 250 ms.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// The number of nodes in the fleet, assumed until the store has told it. A node that starts
    /// while the store is down takes this part of each [`Budget`](crate::Budget). Default: 1.
    pub fn nodes(mut self, nodes: u32) -> Self {
        self.nodes = nodes;
        self
    }

    /// What its caches do when Redis may have lost writes. Default: [`AfterFailover::Repair`].
    pub fn after_failover(mut self, choice: AfterFailover) -> Self {
        self.after_failover = choice;
        self
    }

    /// Fails with [`ErrorKind::Config`](crate::ErrorKind::Config) for what waiting would not fix:
    /// a bad URL, refused credentials, or a server of the wrong kind or version. A server that
    /// cannot be reached is only a warning in the log, and is connected to when it can be.
    pub async fn connect(self) -> Result<Store, Error> {
        let Self { url, password, prefix, timeout, nodes, after_failover } = self;
        within("nodes", nodes, 1..=1024)?;
        within("timeout", timeout, MILLISECOND..=DAY)?;
        let plain = |c: char| c.is_alphanumeric() || matches!(c, '_' | '-' | '.' | ':');
        if !(1..=128).contains(&prefix.len()) || !prefix.chars().all(plain) {
            return Err(Error::config(format!(
                "{prefix:?} cannot be a prefix: use up to 128 letters, digits and _ - . :"
            )));
        }
        let router = Router::connect(Url::parse(&url, password)?, timeout).await;
        let router = router.map_err(|fault| Error::config(fault.message))?;
        Ok(Store { router, prefix: prefix.into(), nodes, after_failover })
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").field("prefix", &self.prefix).finish_non_exhaustive()
    }
}

/// Stands for no arguments at all in a call of a script.
pub(crate) const NOTHING: Option<u64> = None;

/// A span in the whole milliseconds that Redis takes, rounded up.
pub(crate) fn millis(span: Duration) -> u64 {
    span.as_nanos().div_ceil(1_000_000) as u64
}
