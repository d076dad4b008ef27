//! Where and how `serve` and `demo` listen.

use std::net::SocketAddr;
use std::path::{PathBuf, absolute};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::net::{TcpListener, lookup_host};

use crate::access::Tokens;
use crate::config::Config;
use crate::listen::{self, Tls};

#[derive(Clone, clap::Args)]
pub(super) struct Addresses {
    /// Where to listen for HTTP [default: 127.0.0.1:7480]
    #[arg(long, value_name = "ADDR")]
    http: Option<String>,
    /// Where to listen for the Redis protocol, such as 127.0.0.1:7479
    #[arg(long, value_name = "ADDR")]
    resp: Option<String>,
}

#[derive(Clone, clap::Args)]
pub(super) struct TlsFiles {
    /// A certificate chain in PEM form; both listeners then speak only TLS
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

impl Addresses {
    pub(super) fn apply(self, mut config: Config) -> Config {
        config.server.http = self.http.unwrap_or(config.server.http);
        config.server.resp = self.resp.or(config.server.resp);
        config
    }
}

impl TlsFiles {
    pub(super) fn apply(self, mut config: Config) -> Result<Config> {
        if let Some((chain, key)) = self.tls_cert.zip(self.tls_key) {
            config.server.tls_cert = Some(absolute(chain)?);
            config.server.tls_key = Some(absolute(key)?);
        }
        Ok(config)
    }
}

/// The server's settings, once they have been found to be safe.
pub(super) struct Listeners {
    pub(super) http: SocketAddr,
    pub(super) resp: Option<SocketAddr>,
    pub(super) tls: Option<Tls>,
}

impl Listeners {
    pub(super) async fn of(config: &Config) -> Result<Self> {
        let (server, tokens) = (&config.server, Tokens::of(config)?);
        let timeouts = Duration::from_millis(1)..=Duration::from_secs(86_400);
        ensure!(
            timeouts.contains(&server.client_timeout),
            "client_timeout must be between 1ms and 24h"
        );
        let http = resolve(&server.http, "127.0.0.1:7480", &tokens).await?;
        let resp = match &server.resp {
            Some(text) => Some(resolve(text, "127.0.0.1:7479", &tokens).await?),
            None => None,
        };
        ensure!(http.port() == 0 || resp != Some(http), "http and resp need a port each");
        Ok(Self { http, resp, tls: Tls::of(config)? })
    }

    pub(super) fn are_public(&self) -> bool {
        self.resp.iter().chain([&self.http]).any(|address| !address.ip().is_loopback())
    }
}

async fn resolve(text: &str, example: &str, tokens: &Tokens) -> Result<SocketAddr> {
    let resolved = lookup_host(text).await.ok().and_then(|all| all.min());
    let address = resolved.with_context(|| {
        format!("{text:?} is not an address to listen on; write it as {example}")
    })?;
    ensure!(
        address.ip().is_loopback() || tokens.any(),
        "listening on {address} needs a token; set SEAWALL_READ_TOKEN or SEAWALL_ADMIN_TOKEN, or add a \
         [tokens.NAME] section"
    );
    Ok(address)
}

pub(super) fn bind(address: SocketAddr, flag: &str) -> Result<TcpListener> {
    listen::bind(address)
        .with_context(|| format!("cannot listen on {address}; choose another address with {flag}"))
}
