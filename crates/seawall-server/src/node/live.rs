//! The node that is in use, and how another takes its place with no request lost.
//!
//! A request holds the node, or the cache, that it began with. A cache that has been replaced is shut
//! down only when the last of those has let go.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use arc_swap::{ArcSwap, Guard};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use utoipa::ToSchema;

use super::guests::Guest;
use super::{Node, Purpose, Reloaded, Served};
use crate::access::Tokens;
use crate::config::Config;

/// The time between tries at what could not be opened.
const MEND_EVERY: Duration = Duration::from_secs(2);

/// The longest that a replaced cache waits for its tokens, or for a store that is away.
const LONGEST_RETIREMENT: Duration = Duration::from_secs(600);

type ReadConfig = Box<dyn Fn() -> Result<Config> + Send + Sync>;

pub(crate) struct Live {
    current: ArcSwap<Node>,
    read_config: ReadConfig,
    /// It listens beyond loopback, and so must have a token.
    is_public: bool,
    /// Held by whatever is making the next node.
    changing: tokio::sync::Mutex<()>,
    /// Has the work of the background, which may be waiting for a database, make way.
    reload_is_wanted: Notify,
    status: Mutex<ConfigStatus>,
    retiring: TaskTracker,
    stopping: CancellationToken,
}

/// How the running config stands to its file.
#[derive(Clone, Default, Serialize, ToSchema)]
pub(crate) struct ConfigStatus {
    /// Those that succeeded.
    pub(crate) reloads: u64,
    /// Why the latest reload changed nothing, if it failed.
    pub(crate) error: Option<String>,
    /// Fields that differ from what the node started with, and are not in force.
    pub(crate) needs_restart: Vec<&'static str>,
}

impl Live {
    pub(crate) fn new(node: Node, read_config: ReadConfig, is_public: bool) -> Arc<Self> {
        Arc::new(Self {
            current: ArcSwap::from_pointee(node),
            read_config,
            is_public,
            changing: tokio::sync::Mutex::default(),
            reload_is_wanted: Notify::new(),
            status: Mutex::default(),
            retiring: TaskTracker::new(),
            stopping: CancellationToken::new(),
        })
    }

    /// It writes nothing that threads share. Do not hold it while waiting.
    #[inline]
    pub(crate) fn glance(&self) -> Guard<Arc<Node>> {
        self.current.load()
    }

    pub(crate) fn node(&self) -> Arc<Node> {
        self.current.load_full()
    }

    pub(crate) fn status(&self) -> ConfigStatus {
        self.status.lock().clone()
    }

    /// Reads the config again, and logs what came of that. It goes on if its caller leaves.
    pub(crate) async fn reload(self: &Arc<Self>) -> Result<Reloaded> {
        let live = self.clone();
        let reload = async move {
            live.reload_is_wanted.notify_waiters();
            let _turn = live.changing.lock().await;
            let outcome = Box::pin(live.read_and_apply()).await;
            let mut status = live.status.lock();
            status.error = outcome.as_ref().err().map(|fault| format!("{fault:#}"));
            match &outcome {
                Ok(reloaded) => {
                    reloaded.log();
                    status.reloads += 1;
                    status.needs_restart.clone_from(&reloaded.needs_restart);
                }
                Err(fault) => {
                    tracing::error!("the reload failed, and the old config stays in use: {fault:#}")
                }
            }
            outcome
        };
        tokio::spawn(reload).await?
    }

    async fn read_and_apply(&self) -> Result<Reloaded> {
        let (old, mut config) = (self.node(), (self.read_config)()?);
        let needs_restart = config.keep_fixed_fields_of(&old.config);
        ensure!(
            !self.is_public || Tokens::of(&config)?.any(),
            "the node listens beyond loopback, so it must keep a token"
        );
        let new = self.next(&old, config, Purpose::Reload).await?;
        let new = self.install(&old, new).await;
        Ok(Reloaded::between(&old, &new, needs_restart))
    }

    async fn next(&self, old: &Node, config: Config, purpose: Purpose) -> Result<Node> {
        let made = self.stopping.run_until_cancelled(Box::pin(old.with_config(
            config,
            purpose,
            Vec::new(),
        )));
        let Some((new, faults)) = made.await else { bail!("the node is shutting down") };
        if !faults.is_empty() {
            bail!(Vec::from_iter(faults.iter().map(|fault| format!("{fault:#}"))).join("; "));
        }
        new.log_news(Some(old));
        Ok(new)
    }

    async fn install(&self, old: &Node, new: Node) -> Arc<Node> {
        let new = Arc::new(new);
        new.take_over_from(old).await;
        self.current.store(new.clone());
        for (name, was) in &old.caches {
            match new.caches.get(name) {
                Some(kept) if Arc::ptr_eq(kept, was) => continue,
                Some(heir) => {
                    let _ = was.heir.set(heir.clone());
                    if was.config.keys != heir.config.keys
                        || was.config.keys_path != heir.config.keys_path
                    {
                        heir.cache.rebuild_filter();
                    }
                }
                None => {}
            }
            self.retire(was.clone());
        }
        for (id, Guest { served, .. }) in &old.guests {
            if new.guests.get(id).is_none_or(|kept| !Arc::ptr_eq(&kept.served, served)) {
                self.retire(served.clone());
            }
        }
        new
    }

    fn retire(&self, served: Arc<Served>) {
        let stopping = self.stopping.clone();
        self.retiring.spawn(async move {
            let gently = async {
                while Arc::strong_count(&served) > 1 {
                    sleep(Duration::from_millis(20)).await;
                }
                timeout(LONGEST_RETIREMENT, served.cache.retire()).await
            };
            stopping.run_until_cancelled(gently).await;
            served.cache.shutdown().await;
        });
    }

    /// Opens what could not be opened, as soon as it can be. It returns once there is nothing left.
    pub(crate) async fn mend(self: Arc<Self>) {
        while self.stopping.run_until_cancelled(sleep(MEND_EVERY)).await.is_some() {
            if self.glance().is_open() {
                return;
            }
            self.change_in_background(async |old| {
                let mended = self.next(old, Config::clone(&old.config), Purpose::Mend).await;
                mended
                    .inspect_err(|fault| {
                        tracing::debug!("the node cannot be mended yet: {fault:#}")
                    })
                    .ok()
            })
            .await;
        }
    }

    /// Makes these the node's guests. Those that cannot be opened are left out.
    pub(crate) async fn host(&self, guests: &BTreeSet<(String, String)>) {
        self.change_in_background(async |old| {
            self.stopping.run_until_cancelled(Box::pin(old.with_guests(guests))).await
        })
        .await;
    }

    async fn change_in_background(&self, make: impl AsyncFnOnce(&Node) -> Option<Node>) {
        let reload_is_wanted = self.reload_is_wanted.notified();
        let _turn = self.changing.lock().await;
        let old = self.node();
        let new = tokio::select! {
            new = make(&old) => new,
            () = reload_is_wanted => None,
        };
        if let Some(new) = new {
            self.install(&old, new).await;
        }
    }

    pub(crate) async fn shutdown(&self) {
        self.stopping.cancel();
        let _turn = self.changing.lock().await;
        // They come first, since they may still pass changes on to their heirs.
        self.retiring.close();
        self.retiring.wait().await;
        self.node().shutdown().await;
    }
}
