//! Reads a `postgres://` URL as libpq would, TLS settings included.

use std::path::PathBuf;

use anyhow::{Result, anyhow, bail, ensure};
use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::origin::tls::{self, Verify};

pub(super) fn parse(url: &str) -> Result<(Config, MakeRustlsConnect)> {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    let (place, query) = rest.rsplit_once('?').unwrap_or((rest, ""));
    // Otherwise part of the password would be taken for the host, and shown.
    ensure!(place.matches('@').count() <= 1, "the URL has two @; in a password, write it as %40");
    let (mut mode, mut authorities, mut others) = (None, None, Vec::new());
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        match pair.split_once('=') {
            Some(("sslmode", value)) => mode = Some(value),
            Some(("sslrootcert", path)) => {
                authorities = Some(percent_decode_str(path).decode_utf8()?)
            }
            _ => others.push(pair),
        }
    }
    let system = authorities.take_if(|path| path == "system").is_some();
    let (ssl, verify) = match mode.unwrap_or(if system { "verify-full" } else { "prefer" }) {
        "disable" => (SslMode::Disable, Verify::Nothing),
        "allow" | "prefer" => (SslMode::Prefer, Verify::Nothing),
        "require" if authorities.is_none() && !system => (SslMode::Require, Verify::Nothing),
        "require" | "verify-ca" => (SslMode::Require, Verify::Issuer),
        "verify-full" => (SslMode::Require, Verify::IssuerAndName),
        other => bail!(
            "sslmode={other} is unknown; use disable, prefer, require, verify-ca or verify-full"
        ),
    };
    let mut config: Config =
        format!("postgres://{place}?{}", others.join("&")).parse().map_err(|error| {
            let cause = std::error::Error::source(&error).filter(|_| !query.contains('@'));
            let cause = cause.map(|cause| format!(" ({cause})")).unwrap_or_default();
            anyhow!(
                "the URL is malformed{cause}; write postgres://user:password@host:port/database"
            )
        })?;
    config.ssl_mode(ssl);
    if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
        config.host("localhost");
    }
    if config.get_application_name().is_none() {
        config.application_name("seawall");
    }
    if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
        config.password(password);
    }
    let authorities = authorities.map(|path| PathBuf::from(&*path));
    Ok((config, MakeRustlsConnect::new(tls::client(verify, authorities.as_deref())?)))
}
