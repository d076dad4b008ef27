//! `seawall serve`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tokio::net::{TcpListener, TcpSocket, lookup_host};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::config::{CacheConfig, Config, FilterConfig, OriginConfig, ServerConfig, StoreConfig};
use crate::http::{self, App, Tokens};
use crate::node::{Node, Purpose};

#[derive(clap::Args)]
pub(super) struct Addresses {
    /// Where to listen for HTTP [default: 127.0.0.1:7480]
    #[arg(long, value_name = "ADDR")]
    http: Option<String>,
}

impl Addresses {
    pub(super) fn apply(self, mut config: Config) -> Config {
        config.server.http = self.http.unwrap_or(config.server.http);
        config
    }
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("source").required(true).args(["db", "config"]))]
pub(super) struct Args {
    /// postgres://user@host/database, sqlite:PATH or a plain path
    #[arg(long, value_name = "URL", requires = "table")]
    db: Option<String>,
    /// A table to serve, as a cache of the same name
    #[arg(long, value_name = "NAME", num_args = 1.., conflicts_with = "config")]
    table: Vec<String>,
    /// The Redis or Valkey that nodes share: redis://, redis+cluster:// or redis+sentinel://
    #[arg(long, value_name = "URL", conflicts_with = "config")]
    redis: Option<String>,
    /// Let PUT and DELETE write to the tables
    #[arg(long, conflicts_with = "config")]
    writable: bool,
    /// Reject unknown keys: every insert goes through Seawall or is announced to it
    #[arg(long, conflicts_with = "config")]
    trust_filter: bool,
    /// A config file, in place of the options above; `seawall init` writes one
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    addresses: Addresses,
}

impl Args {
    pub(super) fn into_config(self) -> Result<Config> {
        let config = match (self.config, self.db) {
            (Some(file), _) => Config::read(&file)?,
            (None, db) => Config {
                store: self.redis.map(|url| StoreConfig { url, ..StoreConfig::default() }),
                ..of_tables(db.unwrap_or_default(), &self.table, self.writable, self.trust_filter)
            },
        };
        Ok(self.addresses.apply(config))
    }
}

/// The config with one cache for each table.
pub(super) fn of_tables(url: String, tables: &[String], writable: bool, trust: bool) -> Config {
    let cache = |table: &String| {
        let filter = FilterConfig { trust, ..FilterConfig::default() };
        let cache =
            CacheConfig { table: Some(table.clone()), writable, filter, ..CacheConfig::default() };
        (cache_name(table), cache)
    };
    Config {
        origins: [("db".into(), OriginConfig { url, ..OriginConfig::default() })].into(),
        caches: tables.iter().map(cache).collect(),
        ..Config::default()
    }
}

pub(super) fn cache_name(table: &str) -> String {
    table.replace(|c: char| !c.is_alphanumeric() && !"_-. $".contains(c), "_")
}

/// The address to listen on, once the server's settings have been found to be safe.
pub(super) async fn address(server: &ServerConfig, tokens: &Tokens) -> Result<SocketAddr> {
    let timeouts = Duration::from_millis(1)..=Duration::from_secs(86_400);
    ensure!(
        timeouts.contains(&server.client_timeout),
        "client_timeout must be between 1ms and 24h"
    );
    let resolved = lookup_host(&server.http).await.ok().and_then(|all| all.min());
    let address = resolved.with_context(|| {
        format!("{:?} is not an address to listen on; write it as 127.0.0.1:7480", server.http)
    })?;
    ensure!(
        address.ip().is_loopback() || tokens.any(),
        "listening on {address} needs a token; set SEAWALL_READ_TOKEN or SEAWALL_ADMIN_TOKEN"
    );
    Ok(address)
}

/// Serves until SIGTERM or Ctrl-C. `ready` is told the address once requests are taken.
pub(super) fn run(config: Config, ready: impl FnOnce(SocketAddr)) -> Result<()> {
    super::block_on(config.server.threads, async {
        let tokens = Tokens::of(&config.server)?;
        let address = address(&config.server, &tokens).await?;
        let (node, faults) = Node::open(&config, Purpose::Serve).await;
        faults.into_iter().try_for_each(Err)?;
        let listener = listen(address).with_context(|| {
            format!("cannot listen on {address}; choose another address with --http")
        })?;
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        for (name, served) in &node.caches {
            tracing::info!("cache {name}: {}", served.summary);
        }
        let app = Arc::new(App {
            node,
            tokens,
            max_connections: connection_limit(config.server.max_connections.get()),
            client_timeout: config.server.client_timeout,
            started: Instant::now(),
            draining: CancellationToken::new(),
        });
        tracing::info!("listening on http://{}", listener.local_addr()?);
        ready(listener.local_addr()?);
        let serving = tokio::spawn(http::serve(listener, app.clone()));
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("draining");
        app.draining.cancel();
        serving.await?;
        app.node.shutdown().await;
        Ok(())
    })
}

/// With a deep backlog, so that a fleet of clients reconnecting at once is not made to retry.
fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(4096)
}

/// Clients must never use up the file handles that origins and the store need.
fn connection_limit(wanted: u32) -> u32 {
    let handles = rlimit::increase_nofile_limit(u64::from(wanted) * 2 + 1024).unwrap_or(u64::MAX);
    let possible = handles - (handles / 2).min(1024);
    if possible < u64::from(wanted) {
        tracing::warn!("`ulimit -n` is {handles}, so max_connections is {possible}");
    }
    possible.min(wanted.into()) as u32
}
