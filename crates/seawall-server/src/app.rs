//! What the listeners share.

use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::http::Problem;
use crate::node::{Node, Served};
use crate::suggest::nearest;
use crate::tls::Tls;
use crate::tokens::Tokens;

/// The most bytes of values in one reply.
pub(crate) const MAX_REPLY: usize = 64 << 20;

pub(crate) struct App {
    pub(crate) node: Node,
    pub(crate) tokens: Tokens,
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
    #[inline]
    pub(crate) fn served(&self, name: &str) -> Result<&Served, Problem> {
        self.node.caches.get(name).ok_or_else(|| {
            let cure = nearest(name, self.node.caches.keys().map(String::as_str));
            let name = &name[..name.floor_char_boundary(256)];
            Problem::unknown_cache(format!("there is no cache {name:?}; {cure}"))
        })
    }
}
