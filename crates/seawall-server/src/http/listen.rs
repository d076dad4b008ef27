//! The accept loop: a cap on connections, timeouts for slow clients, and draining.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_io_timeout::TimeoutStream;
use tokio_util::task::TaskTracker;

use super::{App, router};

/// The most bytes in a request's line and headers.
const MAX_HEAD: usize = 64 << 10;

/// How long requests under way get once the node is told to stop.
const DRAIN: Duration = Duration::from_secs(15);

const FULL: &str = r#"{"status":503,"title":"Service Unavailable","code":"too_many_connections","detail":"the node is at max_connections"}"#;

/// Serves until `app.draining` is cancelled and the requests under way have been answered.
pub(crate) async fn serve(listener: TcpListener, app: Arc<App>) {
    let service = TowerToHyperService::new(router(app.clone()));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(app.client_timeout).max_buf_size(MAX_HEAD);
    let (connections, refusals) = (TaskTracker::new(), TaskTracker::new());
    while let Some(accepted) = app.draining.run_until_cancelled(listener.accept()).await {
        let stream = match accepted {
            Ok((stream, _)) if connections.len() < app.max_connections as usize => stream,
            Ok((stream, _)) => {
                if refusals.len() < 256 {
                    refusals.spawn(timeout(Duration::from_secs(1), refuse(stream)));
                }
                continue;
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        let _ = stream.set_nodelay(true);
        let mut stream = TimeoutStream::new(stream);
        stream.set_write_timeout(Some(app.client_timeout));
        let connection = http.serve_connection(TokioIo::new(Box::pin(stream)), service.clone());
        let draining = app.draining.child_token();
        connections.spawn(async move {
            let mut connection = pin!(connection);
            if draining.run_until_cancelled(connection.as_mut()).await.is_none() {
                connection.as_mut().graceful_shutdown();
                let _ = connection.await;
            }
        });
    }
    drop(listener);
    connections.close();
    let _ = timeout(DRAIN, connections.wait()).await;
}

async fn refuse(mut stream: TcpStream) -> std::io::Result<u64> {
    let reply = format!(
        "HTTP/1.1 503 Service Unavailable\r\ncontent-type: application/problem+json\r\n\
         retry-after: 1\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{FULL}",
        FULL.len()
    );
    stream.write_all(reply.as_bytes()).await?;
    stream.shutdown().await?;
    // Closing with the request unread would reset the connection, and could lose the reply.
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
}
