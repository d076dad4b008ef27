//! Opens a replication connection, by the same rules for TLS and passwords as the pool's.

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::{Buf, Bytes, BytesMut};
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{
    ChannelBinding, SCRAM_SHA_256, SCRAM_SHA_256_PLUS, ScramSha256,
};
use postgres_protocol::message::frontend;
use ring::digest::{SHA256, SHA384, SHA512, digest};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::timeout;
use tokio_postgres::Config;
use tokio_postgres::config::{self, Host, SslMode, SslNegotiation};
use tokio_rustls::TlsConnector;
use x509_parser::oid_registry::{
    OID_PKCS1_RSASSAPSS, OID_PKCS1_SHA384WITHRSA, OID_PKCS1_SHA512WITHRSA,
    OID_SIG_ECDSA_WITH_SHA384, OID_SIG_ECDSA_WITH_SHA512, OID_SIG_ED25519,
};

use super::wire::{SENDER_TIMEOUT, Wire};
use crate::origin::PATIENCE;
use crate::origin::postgres::url::Address;

/// The server gives up on a new slot that old transactions hold up, and sets no other limit that
/// the role may have. Keys are spelled as the key scan spells them.
const SETTINGS: [(&str, &str); 7] = [
    ("replication", "database"),
    ("client_encoding", "UTF8"),
    ("lock_timeout", "30s"),
    ("statement_timeout", "0"),
    ("TimeZone", "UTC"),
    ("DateStyle", "ISO"),
    ("extra_float_digits", "3"),
];

const UNBOUND: &str = "channel_binding=require, and the server does not bind the log-in to TLS";

/// The numbers of the server's requests during a log-in.
mod request {
    pub(super) const DONE: u32 = 0;
    pub(super) const CLEAR_PASSWORD: u32 = 3;
    pub(super) const MD5_PASSWORD: u32 = 5;
    pub(super) const SASL: u32 = 10;
    pub(super) const SASL_CONTINUE: u32 = 11;
    pub(super) const SASL_FINAL: u32 = 12;
}

struct Login<'a> {
    wire: Wire,
    config: &'a Config,
    user: &'a str,
    password: Option<Vec<u8>>,
    /// The hash of the server's certificate, which binds SCRAM to this TLS connection.
    end_point: Option<Vec<u8>>,
}

/// Connects to the first of the URL's hosts that is a primary.
pub(super) async fn connect(address: &Address, user: &str) -> Result<Wire> {
    let config = &address.config;
    let modes = match config.get_ssl_mode() {
        SslMode::Prefer => vec![SslMode::Prefer, SslMode::Disable],
        only => vec![only],
    };
    let mut fault = anyhow!("the URL names no host");
    for host in 0..config.get_hosts().len().max(config.get_hostaddrs().len()) {
        for (nth, mode) in modes.iter().enumerate() {
            let attempt = async { dial(address, host, *mode, user).await?.run().await };
            match timeout(PATIENCE, attempt).await.unwrap_or(Err(anyhow!("no answer"))) {
                Ok(wire) => return Ok(wire),
                Err(error) if nth == 0 => fault = error,
                Err(_) => {}
            }
            // As in the pool, only a refusal of TLS leads to an attempt in the clear.
            if !["pg_hba.conf", "TLS handshake"].iter().any(|it| fault.to_string().contains(it)) {
                break;
            }
        }
    }
    Err(fault.context("cannot open a replication connection"))
}

async fn dial<'a>(
    address: &'a Address,
    host: usize,
    mode: SslMode,
    user: &'a str,
) -> Result<Login<'a>> {
    let config = &address.config;
    let password =
        address.password.current().map(Vec::from).or(config.get_password().map(Vec::from));
    let login = |wire, end_point| Login { wire, config, user, password, end_point };
    let port = *config.get_ports().get(host).or(config.get_ports().first()).unwrap_or(&5432);
    let number = config.get_hostaddrs().get(host).map(ToString::to_string);
    let name = match config.get_hosts().get(host) {
        Some(Host::Unix(folder)) => {
            let socket = UnixStream::connect(folder.join(format!(".s.PGSQL.{port}"))).await?;
            return Ok(login(Wire::new(Box::new(socket)), None));
        }
        Some(Host::Tcp(name)) => name.clone(),
        None => number.clone().unwrap_or_default(),
    };
    let mut socket = TcpStream::connect((number.as_deref().unwrap_or(&name), port)).await?;
    socket.set_nodelay(true)?;
    let secure = match mode {
        SslMode::Disable => false,
        _ if config.get_ssl_negotiation() == SslNegotiation::Direct => true,
        _ => {
            let mut request = BytesMut::new();
            frontend::ssl_request(&mut request);
            socket.write_all(&request).await?;
            socket.read_u8().await? == b'S'
        }
    };
    if !secure {
        ensure!(matches!(mode, SslMode::Disable | SslMode::Prefer), "the server offers no TLS");
        return Ok(login(Wire::new(Box::new(socket)), None));
    }
    let handshake =
        TlsConnector::from(address.tls.clone()).connect(ServerName::try_from(name)?, socket);
    let socket = handshake.await.context("the TLS handshake failed")?;
    let end_point =
        socket.get_ref().1.peer_certificates().and_then(|chain| end_point(chain.first()?));
    Ok(login(Wire::new(Box::new(socket)), end_point))
}

/// `tls-server-end-point` of RFC 5929: the certificate's hash by its own signature's function, and
/// at least SHA-256. Some signatures name none.
fn end_point(certificate: &[u8]) -> Option<Vec<u8>> {
    let signature =
        x509_parser::parse_x509_certificate(certificate).ok()?.1.signature_algorithm.algorithm;
    let function = match signature {
        it if it == OID_SIG_ED25519 || it == OID_PKCS1_RSASSAPSS => return None,
        it if it == OID_PKCS1_SHA384WITHRSA || it == OID_SIG_ECDSA_WITH_SHA384 => &SHA384,
        it if it == OID_PKCS1_SHA512WITHRSA || it == OID_SIG_ECDSA_WITH_SHA512 => &SHA512,
        _ => &SHA256,
    };
    Some(digest(function, certificate).as_ref().into())
}

impl<'a> Login<'a> {
    async fn run(mut self) -> Result<Wire> {
        let sender_timeout = SENDER_TIMEOUT.as_millis().to_string();
        let named = [
            ("user", Some(self.user)),
            ("database", self.config.get_dbname()),
            ("options", self.config.get_options()),
            ("application_name", self.config.get_application_name()),
            ("wal_sender_timeout", Some(&sender_timeout)),
        ];
        let named = named.into_iter().filter_map(|(name, value)| Some((name, value?)));
        self.wire
            .send(|out| frontend::startup_message(SETTINGS.into_iter().chain(named), out))
            .await?;
        self.authenticate().await?;
        loop {
            match self.wire.receive().await? {
                (b'Z', _) => return Ok(self.wire),
                (b'S', body) => ensure!(body != b"in_hot_standby\0on\0"[..], "it is a standby"),
                _ => {}
            }
        }
    }

    async fn authenticate(&mut self) -> Result<()> {
        let (kind, mut body) = self.request().await?;
        ensure!(kind == request::SASL || !self.must_bind(), UNBOUND);
        match kind {
            request::DONE => return Ok(()),
            request::CLEAR_PASSWORD => {
                let password = self.password()?;
                self.wire.send(|out| frontend::password_message(&password, out)).await?;
            }
            request::MD5_PASSWORD => {
                let salt = body.try_get_u32()?.to_be_bytes();
                let hash = md5_hash(self.user.as_bytes(), &self.password()?, salt);
                self.wire.send(|out| frontend::password_message(hash.as_bytes(), out)).await?;
            }
            request::SASL => self.scram(&body).await?,
            other => bail!("the server wants authentication of kind {other}"),
        }
        self.expect(request::DONE).await.map(drop)
    }

    /// `mechanisms` are those that the server offers.
    async fn scram(&mut self, mechanisms: &[u8]) -> Result<()> {
        let offered =
            mechanisms.split(|byte| *byte == 0).any(|it| it == SCRAM_SHA_256_PLUS.as_bytes());
        let may_bind = self.config.get_channel_binding() != config::ChannelBinding::Disable;
        let (mechanism, binding) = match self.end_point.take().filter(|_| may_bind) {
            Some(hash) if offered => {
                (SCRAM_SHA_256_PLUS, ChannelBinding::tls_server_end_point(hash))
            }
            _ if self.must_bind() => bail!(UNBOUND),
            Some(_) => (SCRAM_SHA_256, ChannelBinding::unrequested()),
            None => (SCRAM_SHA_256, ChannelBinding::unsupported()),
        };
        let mut scram = ScramSha256::new(&self.password()?, binding);
        self.wire
            .send(|out| frontend::sasl_initial_response(mechanism, scram.message(), out))
            .await?;
        scram.update(&self.expect(request::SASL_CONTINUE).await?)?;
        self.wire.send(|out| frontend::sasl_response(scram.message(), out)).await?;
        Ok(scram.finish(&self.expect(request::SASL_FINAL).await?)?)
    }

    fn must_bind(&self) -> bool {
        self.config.get_channel_binding() == config::ChannelBinding::Require
    }

    fn password(&self) -> Result<Vec<u8>> {
        self.password.clone().context("the server wants a password")
    }

    async fn request(&mut self) -> Result<(u32, Bytes)> {
        loop {
            if let (b'R', mut body) = self.wire.receive().await? {
                return Ok((body.try_get_u32()?, body));
            }
        }
    }

    async fn expect(&mut self, wanted: u32) -> Result<Bytes> {
        let (kind, body) = self.request().await?;
        ensure!(kind == wanted, "the server broke off the log-in");
        Ok(body)
    }
}
