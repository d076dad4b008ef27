//! One HTTP connection: timeouts for a slow client, and draining.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;

use axum::Router;
use axum::http::HeaderValue;
use futures_util::future::{Either, ready};
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio_io_timeout::TimeoutStream;

use super::{App, keys, router};
use crate::client::Who;
use crate::listen::{Face, Stream};

/// The most bytes in a request's line and headers.
const MAX_HEAD: usize = 64 << 10;

const FULL: &str = r#"{"status":503,"title":"Service Unavailable","code":"too_many_connections","detail":"the node is at max_connections"}"#;

pub(crate) struct Http {
    app: Arc<App>,
    settings: http1::Builder,
    service: TowerToHyperService<Router>,
}

impl Http {
    pub(crate) fn new(app: Arc<App>) -> Self {
        let mut settings = http1::Builder::new();
        settings.timer(TokioTimer::new()).header_read_timeout(app.client_timeout);
        settings.max_buf_size(MAX_HEAD);
        Self { settings, service: TowerToHyperService::new(router(app.clone())), app }
    }
}

impl Face for Http {
    fn full(&self) -> String {
        format!(
            "HTTP/1.1 503 Service Unavailable\r\ncontent-type: application/problem+json\r\n\
             retry-after: 1\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{FULL}",
            FULL.len()
        )
    }

    async fn converse(&self, stream: Stream, peer: SocketAddr) {
        let service = service_fn(|mut request: Request<Incoming>| {
            let node = self.app.live.glance();
            let who = node.proxies.as_ref().map_or(Who::ANYONE, |proxies| {
                let lines = request.headers().get_all("x-forwarded-for").iter();
                proxies.client(peer.ip(), lines.map(HeaderValue::as_bytes))
            });
            if let Some(response) = keys::hit(&self.app, &node, who, &request) {
                return Either::Left(ready(Ok(response)));
            }
            request.extensions_mut().insert(who);
            Either::Right(Box::pin(self.service.call(request)))
        });
        let mut stream = TimeoutStream::new(stream);
        stream.set_write_timeout(Some(self.app.client_timeout));
        let stream = TokioIo::new(Box::pin(stream));
        let mut connection = pin!(self.settings.serve_connection(stream, service));
        let draining = self.app.draining.child_token();
        if draining.run_until_cancelled(connection.as_mut()).await.is_none() {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }
}
