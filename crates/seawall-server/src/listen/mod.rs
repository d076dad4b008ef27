//! The accept loop of both listeners: one cap on connections, TLS, and draining.

mod app;
mod tls;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;
use tokio_util::task::TaskTracker;

pub(crate) use self::app::App;
pub(crate) use self::tls::Tls;

/// How long requests under way get once the node is told to stop.
const DRAIN: Duration = Duration::from_secs(15);

/// How long a client that is being sent away gets to hear why.
const FAREWELL: Duration = Duration::from_secs(1);

pub(crate) type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

/// A protocol that clients speak.
pub(crate) trait Face: Send + Sync + 'static {
    /// What to tell a client when the node is at `max_connections`.
    fn full(&self) -> String;

    /// Serves one client. Once the node is draining, it answers what was asked and returns.
    fn converse(&self, stream: Stream, peer: SocketAddr) -> impl Future<Output = ()> + Send;
}

/// With a deep backlog, so that a fleet of clients reconnecting at once is not made to retry.
pub(crate) fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    // Connections inherit it, so that an idle one whose host has died does not stay for ever.
    socket.set_keepalive(true)?;
    socket.bind(address)?;
    socket.listen(4096)
}

/// Serves until `app.draining` is cancelled and the requests under way have been answered.
pub(crate) async fn serve(listener: TcpListener, face: impl Face, app: Arc<App>) {
    let (face, refusals) = (Arc::new(face), TaskTracker::new());
    while let Some(accepted) = app.draining.run_until_cancelled(listener.accept()).await {
        let (face, shared) = (face.clone(), app.clone());
        match accepted {
            Ok((stream, peer)) if app.connections.len() < app.max_connections as usize => {
                app.connections.spawn(async move {
                    match open(stream, &shared).await {
                        Ok(stream) => face.converse(stream, peer).await,
                        Err(error) => tracing::debug!("no TLS handshake with {peer}: {error}"),
                    }
                });
            }
            Ok((stream, _)) if refusals.len() < 256 => {
                refusals.spawn(timeout(FAREWELL, async move {
                    let mut stream = open(stream, &shared).await?;
                    // HTTP clients take a reply that comes before their request for a fault.
                    let _ = timeout(FAREWELL / 2, stream.read_u8()).await;
                    stream.write_all(face.full().as_bytes()).await?;
                    stream.shutdown().await?;
                    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
                }));
            }
            Ok(_) => {}
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
    drop(listener);
    app.connections.close();
    let _ = timeout(DRAIN, app.connections.wait()).await;
}

async fn open(stream: TcpStream, app: &App) -> io::Result<Stream> {
    let _ = stream.set_nodelay(true);
    let Some(tls) = &app.tls else { return Ok(Either::Left(stream)) };
    let handshake = Box::pin(timeout(app.client_timeout, tls.acceptor.accept(stream)));
    let shaken = app.draining.run_until_cancelled(handshake).await;
    Ok(Either::Right(Box::new(shaken.ok_or(io::ErrorKind::ConnectionAborted)???)))
}

/// Closing with a request unread would reset the connection, and could lose the last replies. So
/// this says that we are done, and discards what comes until the client falls quiet.
pub(crate) async fn hang_up(mut stream: Stream) -> io::Result<()> {
    let (deadline, mut unread) = (Instant::now() + FAREWELL, vec![0; 16 << 10]);
    timeout(FAREWELL, stream.shutdown()).await??;
    while Instant::now() < deadline
        && let Ok(Ok(1..)) = timeout(FAREWELL / 4, stream.read(&mut unread)).await
    {}
    Ok(())
}
