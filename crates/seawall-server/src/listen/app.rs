//! What the listeners share.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use seawall::RequestMemory;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::Tls;
use crate::node::{Lender, Live, Reloaded};
use crate::observe::losses::RecentLosses;

pub(crate) struct App {
    pub(crate) live: Arc<Live>,
    /// What the other nodes know this one by.
    pub(crate) name: String,
    /// These two are the node's, and the same after every reload.
    pub(crate) memory: RequestMemory,
    pub(crate) lender: Lender,
    pub(crate) losses: RecentLosses,
    pub(crate) tls: Option<Tls>,
    /// Those of both listeners.
    pub(crate) connections: TaskTracker,
    pub(crate) max_connections: u32,
    /// How long a client may take over a request's head, over its body, or to accept a reply.
    pub(crate) client_timeout: Duration,
    pub(crate) started: Instant,
    pub(crate) draining: CancellationToken,
}

impl App {
    /// The certificate is renewed even if the config has a fault, since it expires regardless.
    pub(crate) async fn reload(&self) -> Result<Reloaded> {
        self.tls.iter().for_each(Tls::reload);
        self.live.reload().await
    }
}
