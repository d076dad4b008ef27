//! The Redis protocol's face, in RESP2 and RESP3. It only translates: every decision is the
//! library's.
//!
//! ```text
//! connection  moves bytes, and decides when the next command may start
//! frame       cuts the bytes into commands
//! session     checks a command against the table in `command`, and hands it to its handler
//! queue       puts the replies back in order
//! ```

mod allowance;
mod command;
mod computed;
mod connection;
mod data;
mod frame;
mod greeting;
mod hits;
mod plain;
mod queue;
mod ranges;
mod reply;
mod session;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use self::connection::Connection;
use self::session::Session;
use crate::client::Who;
use crate::listen::{App, Face, Stream};

pub(crate) struct Resp {
    app: Arc<App>,
    next_id: AtomicI64,
}

impl Resp {
    pub(crate) fn new(app: Arc<App>) -> Self {
        Self { app, next_id: AtomicI64::new(1) }
    }
}

impl Face for Resp {
    /// In Redis's own words, which clients know.
    fn full(&self) -> String {
        "-ERR max number of clients reached\r\n".into()
    }

    async fn converse(&self, stream: Stream, peer: SocketAddr) {
        let session =
            Session::new(&self.app, self.next_id.fetch_add(1, Relaxed), Who::at(peer.ip()));
        if let Err(error) = Connection::new(stream, session).serve().await {
            tracing::debug!("the RESP connection from {peer} ended: {error}");
        }
    }
}
