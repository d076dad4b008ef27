//! `seawall serve`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use futures_util::future::{OptionFuture, join};
use gethostname::gethostname;
use tokio::net::TcpListener;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::listeners::{Addresses, Listeners, TlsFiles, bind};
use crate::config::{CacheConfig, Config, FilterConfig, OriginConfig, StoreConfig};
use crate::fleet::nodes;
use crate::fleet::watchers::Exchange;
use crate::http::Http;
use crate::listen::{self, App};
use crate::node::{Live, Node, Purpose};
use crate::observe::losses::RecentLosses;
use crate::observe::watch::watch;
use crate::resp::Resp;

#[derive(Clone, clap::Args)]
#[command(group = clap::ArgGroup::new("source").required(true).multiple(true).args(["db", "config", "computed"]))]
pub(super) struct Args {
    /// postgres://user@host/database, mysql://user@host/database, sqlite:PATH or a plain path
    #[arg(long, value_name = "URL", requires = "table", conflicts_with = "config")]
    db: Option<String>,
    /// A table to serve, as a cache of the same name
    #[arg(long, value_name = "NAME", num_args = 1.., requires = "db", conflicts_with = "config")]
    table: Vec<String>,
    /// A cache whose values the application computes; it needs no --db
    #[arg(long, value_name = "NAME", num_args = 1.., conflicts_with = "config")]
    computed: Vec<String>,
    /// The Redis or Valkey that nodes share: redis://, redis+cluster:// or redis+sentinel://
    #[arg(long, value_name = "URL", conflicts_with = "config")]
    redis: Option<String>,
    /// Let PUT and DELETE write to the tables
    #[arg(long, conflicts_with = "config")]
    writable: bool,
    /// Follow the changes that other programs make to the database
    #[arg(long, conflicts_with = "config")]
    follow: bool,
    /// Reject unknown keys: every insert goes through Seawall or is announced to it
    #[arg(long, conflicts_with = "config")]
    trust_filter: bool,
    /// A config file, in place of the options above; `seawall init` writes one
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    addresses: Addresses,
    #[command(flatten)]
    tls: TlsFiles,
}

impl Args {
    pub(super) fn run(self) -> Result<()> {
        run(move || self.clone().into_config(), |_, _, _| ())
    }

    fn into_config(self) -> Result<Config> {
        let mut config = match (self.config, self.db) {
            (Some(file), _) => Config::read(&file)?,
            (None, Some(db)) => of_tables(db, &self.table, self.writable, self.trust_filter),
            (None, None) => Config::default(),
        };
        if let Some(url) = self.redis {
            config.store = Some(StoreConfig { url, ..StoreConfig::default() });
        }
        for name in self.computed {
            let other = config.caches.insert(name.clone(), CacheConfig::computed());
            ensure!(other.is_none_or(|it| it.computed), "{name:?} is named as a table too");
        }
        config.origins.values_mut().for_each(|origin| origin.follow |= self.follow);
        self.tls.apply(self.addresses.apply(config))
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

/// Serves until SIGTERM or Ctrl-C. The config is read again at each reload, and `ready` is told the
/// addresses once requests are taken.
pub(super) fn run(
    read_config: impl Fn() -> Result<Config> + Send + Sync + 'static,
    ready: impl FnOnce(&Arc<App>, SocketAddr, Option<SocketAddr>),
) -> Result<()> {
    let config = read_config()?;
    super::block_on(config.server.threads, async {
        // From here on, a SIGHUP that comes early waits for its reload.
        let hangup = signal(SignalKind::hangup())?;
        let listeners = Listeners::of(&config).await?;
        let (is_public, Listeners { http, resp, tls }) = (listeners.are_public(), listeners);
        let (mut node, faults) = Node::open(config.clone(), Purpose::Serve).await;
        faults.into_iter().try_for_each(Err)?;
        let bound = bind(http, "--http")
            .and_then(|http| Ok((http, resp.map(|resp| bind(resp, "--resp")).transpose()?)))
            .and_then(|bound| node.claim_snapshot().map(|()| bound));
        if bound.is_err() {
            // Following has begun, and may have something to remove from the database.
            node.shutdown().await;
        }
        let (http, resp) = bound?;
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        node.log_news(None);
        let app = Arc::new(App {
            name: format!("{} ({})", gethostname().display(), http.local_addr()?),
            memory: node.memory.clone(),
            lender: node.lender.clone(),
            live: Live::new(node, Box::new(read_config), is_public),
            losses: RecentLosses::default(),
            tls,
            connections: TaskTracker::new(),
            max_connections: connection_limit(config.server.max_connections.get()),
            client_timeout: config.server.client_timeout,
            started: Instant::now(),
            draining: CancellationToken::new(),
        });
        let posting = start_upkeep(&app, hangup).await;
        let secure = if app.tls.is_some() { "s" } else { "" };
        let resp_address = resp.as_ref().map(TcpListener::local_addr).transpose()?;
        if let Some(address) = resp_address {
            tracing::info!("taking Redis clients at redis{secure}://{address}");
        }
        tracing::info!("listening on http{secure}://{}", http.local_addr()?);
        ready(&app, http.local_addr()?, resp_address);
        let http = listen::serve(http, Http::new(app.clone()), app.clone());
        let resp = resp.map(|resp| listen::serve(resp, Resp::new(app.clone()), app.clone()));
        let serving = tokio::spawn(join(http, OptionFuture::from(resp)));
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("stopping: draining the requests that are under way");
        app.draining.cancel();
        serving.await?;
        app.live.shutdown().await;
        app.live.node().save_snapshot();
        Ok(posting.await?)
    })
}

/// Gives the one task that has something left to do once the node drains.
async fn start_upkeep(app: &Arc<App>, hangup: Signal) -> JoinHandle<()> {
    tokio::spawn(reload_on(hangup, app.clone()));
    tokio::spawn(watch(app.clone()));
    tokio::spawn(app.live.clone().mend());
    if let Some(store) = app.live.node().store.clone() {
        let mut exchange = Exchange::new(app.live.clone(), store);
        let _ = exchange.announce().await;
        tokio::spawn(app.draining.clone().run_until_cancelled_owned(exchange.run()));
    }
    tokio::spawn(nodes::keep_posting(app.clone()))
}

async fn reload_on(mut hangup: Signal, app: Arc<App>) {
    while hangup.recv().await.is_some() {
        // It logs its own outcome.
        let _ = app.reload().await;
    }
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
