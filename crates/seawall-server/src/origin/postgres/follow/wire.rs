//! A replication connection, which `tokio-postgres` does not offer.
//!
//! Peeking at a slot over an ordinary connection would decode the WAL from the slot's restart point
//! at every look, and write to the server's log each time.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::{Buf, BufMut, Bytes, BytesMut};
use futures_util::StreamExt;
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::frontend;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::timeout;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::tls::{MakeTlsConnect, TlsConnect};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};

use super::message::{take, take_text};

/// The server drops a follower that has hung, so that another can have the slot, and gives up on a
/// new slot that old transactions hold up. Keys are spelled as the key scan spells them.
const SETTINGS: [(&str, &str); 7] = [
    ("replication", "database"),
    ("client_encoding", "UTF8"),
    ("wal_sender_timeout", "10s"),
    ("lock_timeout", "30s"),
    ("TimeZone", "UTC"),
    ("DateStyle", "ISO"),
    ("extra_float_digits", "3"),
];

const CONNECTING: Duration = Duration::from_secs(10);
const ANSWERING: Duration = Duration::from_secs(120);

trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send> Socket for S {}

pub(super) struct Wire(FramedRead<Box<dyn Socket>, LengthDelimitedCodec>);

impl Wire {
    /// Connects to the first of the URL's hosts that is a primary.
    pub(super) async fn connect(
        config: &Config,
        tls: &MakeRustlsConnect,
        user: &str,
    ) -> Result<Self> {
        let mut outcome = Err(anyhow!("the URL names no host"));
        for index in 0..config.get_hosts().len().max(config.get_hostaddrs().len()) {
            let attempt = async {
                // A message is a tag and a length that counts itself. The longest is a row of 1 GB.
                let mut frames = LengthDelimitedCodec::builder();
                frames.length_field_offset(1).length_adjustment(1).num_skip(0);
                frames.max_frame_length(1 << 30);
                let mut wire = Self(frames.new_read(dial(config, index, tls.clone()).await?));
                wire.log_in(config, user).await.map(|()| wire)
            };
            outcome = timeout(CONNECTING, attempt).await.unwrap_or(Err(anyhow!("no answer")));
            if outcome.is_ok() {
                break;
            }
        }
        outcome.context("cannot open a replication connection")
    }

    async fn log_in(&mut self, config: &Config, user: &str) -> Result<()> {
        let named = [
            ("user", Some(user)),
            ("database", config.get_dbname()),
            ("options", config.get_options()),
            ("application_name", config.get_application_name()),
        ];
        let named = named.into_iter().filter_map(|(name, value)| Some((name, value?)));
        self.send(|out| frontend::startup_message(named.chain(SETTINGS), out)).await?;
        let password = || config.get_password().context("the server wants a password");
        let mut scram = None;
        loop {
            let (tag, mut body) = self.receive().await?;
            match (tag, if tag == b'R' { body.try_get_u32()? } else { 0 }) {
                (b'Z', _) => return Ok(()),
                (b'S', _) => ensure!(body != b"in_hot_standby\0on\0"[..], "it is a standby"),
                (b'R', 3) => {
                    let password = password()?;
                    self.send(|out| frontend::password_message(password, out)).await?;
                }
                (b'R', 5) => {
                    let hash =
                        md5_hash(user.as_bytes(), password()?, body.try_get_u32()?.to_be_bytes());
                    self.send(|out| frontend::password_message(hash.as_bytes(), out)).await?;
                }
                (b'R', 10) => {
                    let begun = ScramSha256::new(password()?, ChannelBinding::unsupported());
                    let first = scram.insert(begun).message();
                    self.send(|out| frontend::sasl_initial_response(SCRAM_SHA_256, first, out))
                        .await?;
                }
                (b'R', 11) => {
                    let scram = scram.as_mut().context("SCRAM was not begun")?;
                    scram.update(&body)?;
                    self.send(|out| frontend::sasl_response(scram.message(), out)).await?;
                }
                (b'R', 12) => scram.take().context("SCRAM was not begun")?.finish(&body)?,
                (b'R', 0) => ensure!(scram.is_none(), "the server did not finish SCRAM"),
                (b'R', other) => bail!("the server wants authentication of kind {other}"),
                _ => {}
            }
        }
    }

    /// Runs a command up to its end or the start of its stream, and gives the row that it gave.
    pub(super) async fn command(&mut self, text: &str) -> Result<Vec<String>> {
        self.send(|out| frontend::query(text, out)).await?;
        let mut row = Vec::new();
        loop {
            match timeout(ANSWERING, self.receive()).await.context("no answer")?? {
                (b'Z' | b'W', _) => return Ok(row),
                (b'D', mut body) => {
                    for _ in 0..body.try_get_u16()? {
                        let length = body.try_get_i32()?.max(0) as usize;
                        row.push(String::from_utf8_lossy(&take(&mut body, length)?).into());
                    }
                }
                _ => {}
            }
        }
    }

    /// The stream's next message. Nothing is lost if the future is dropped.
    pub(super) async fn streamed(&mut self) -> Result<Bytes> {
        loop {
            match self.receive().await? {
                (b'd', body) => return Ok(body),
                (b'c' | b'C', _) => bail!("the server ended the stream"),
                _ => {}
            }
        }
    }

    /// Says that the slot need keep nothing before `applied`, and may ask how far the server is.
    pub(super) async fn report(&mut self, applied: u64, ask: bool) -> Result<()> {
        let mut status = BytesMut::new();
        status.put_u8(b'r');
        // Written, flushed, applied, and a time that is only shown.
        [applied, applied, applied, 0].into_iter().for_each(|field| status.put_u64(field));
        status.put_u8(ask.into());
        self.send(|out| frontend::CopyData::new(status).map(|data| data.write(out))).await
    }

    async fn send(
        &mut self,
        write: impl FnOnce(&mut BytesMut) -> std::io::Result<()>,
    ) -> Result<()> {
        let (mut out, socket) = (BytesMut::new(), self.0.get_mut());
        write(&mut out)?;
        let sent = async {
            socket.write_all(&out).await?;
            socket.flush().await
        };
        Ok(timeout(CONNECTING, sent).await.context("the server takes no messages")??)
    }

    async fn receive(&mut self) -> Result<(u8, Bytes)> {
        let mut body = self.0.next().await.context("the server closed the connection")??.freeze();
        let tag = take(&mut body, 5)?[0];
        if tag != b'E' {
            return Ok((tag, body));
        }
        loop {
            let (field, text) = (body.try_get_u8()?, take_text(&mut body)?);
            ensure!(field != b'M', "{text}");
        }
    }
}

async fn dial(
    config: &Config,
    index: usize,
    mut tls: MakeRustlsConnect,
) -> Result<Box<dyn Socket>> {
    let ports = config.get_ports();
    let port = *ports.get(index).or(ports.first()).unwrap_or(&5432);
    let address = config.get_hostaddrs().get(index).map(ToString::to_string);
    let name = match config.get_hosts().get(index) {
        Some(Host::Unix(folder)) => {
            return Ok(Box::new(
                UnixStream::connect(folder.join(format!(".s.PGSQL.{port}"))).await?,
            ));
        }
        Some(Host::Tcp(name)) => name.clone(),
        None => address.clone().unwrap_or_default(),
    };
    let mut socket = TcpStream::connect((address.as_deref().unwrap_or(&name), port)).await?;
    socket.set_nodelay(true)?;
    if config.get_ssl_mode() != SslMode::Disable {
        let mut request = BytesMut::new();
        frontend::ssl_request(&mut request);
        socket.write_all(&request).await?;
        if socket.read_u8().await? == b'S' {
            let secure = MakeTlsConnect::<TcpStream>::make_tls_connect(&mut tls, &name)?;
            return Ok(Box::new(secure.connect(socket).await?));
        }
        ensure!(config.get_ssl_mode() == SslMode::Prefer, "the server offers no TLS");
    }
    Ok(Box::new(socket))
}
