//! Reads a `postgres://` URL as libpq would, with the options that ORMs and providers add.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode, SslNegotiation, TargetSessionAttrs};

use crate::origin::KEEPALIVE;
use crate::origin::tls::{Identity, Settings, Verify};
use crate::secret::Password;

/// These tune another client's pool or driver, and say nothing of where or how to connect.
const IGNORED: [&str; 20] = [
    "client_encoding",
    "connection_limit",
    "encoding",
    "fallback_application_name",
    "max_connection_lifetime",
    "max_idle_connection_lifetime",
    "pgbouncer",
    "pool",
    "pool_max_conns",
    "pool_min_conns",
    "pool_timeout",
    "prepared_statement_cache_size",
    "prepared_statements",
    "preparethreshold",
    "socket_timeout",
    "sslcompression",
    "sslsni",
    "statement_cache_size",
    "supa",
    "uselibpqcompat",
];

pub(super) struct Address {
    pub(super) config: Config,
    /// What to try when no host is a standby, under `target_session_attrs=prefer-standby`.
    pub(super) any_host: Option<Config>,
    pub(super) tls: Arc<rustls::ClientConfig>,
    /// The search path that the URL asks for.
    pub(super) schemas: Vec<String>,
    /// It comes before the one in `config`.
    pub(super) password: Password,
}

/// The options that `tokio-postgres` does not read, or reads only in part.
#[derive(Default)]
struct Options {
    mode: Option<String>,
    /// What another client's way to ask for TLS comes to. `sslmode` overrides it.
    implied_mode: Option<&'static str>,
    authorities: Option<String>,
    certificate: Option<String>,
    key: Option<String>,
    schemas: Vec<String>,
    prefer_standby: bool,
    /// The rest, still percent-encoded.
    passed_on: Vec<String>,
}

pub(super) fn parse(url: &str) -> Result<Address> {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    let (place, query) = rest.rsplit_once('?').unwrap_or((rest, ""));
    // Otherwise part of the password would be taken for the host, and shown.
    ensure!(place.matches('@').count() <= 1, "the URL has two @; in a password, write it as %40");
    let mut options = Options::default();
    query.split('&').filter(|pair| !pair.is_empty()).try_for_each(|pair| options.take(pair))?;
    let rest = format!("postgres://{place}?{}", options.passed_on.join("&"));
    let mut config: Config = rest.parse().map_err(|error| {
        let cause = std::error::Error::source(&error).filter(|_| !query.contains('@'));
        let cause = cause.map(|cause| format!(" ({cause})")).unwrap_or_default();
        anyhow!("the URL is malformed{cause}; write postgres://user:password@host:port/database")
    })?;
    fill_in_defaults(&mut config, query);
    let (mode, tls) = options.tls()?;
    config.ssl_mode(mode);
    let mut tls = tls.client()?;
    if config.get_ssl_negotiation() == SslNegotiation::Direct {
        tls.alpn_protocols = vec![b"postgresql".into()];
    }
    let any_host = options.prefer_standby.then(|| config.clone());
    if options.prefer_standby {
        config.target_session_attrs(TargetSessionAttrs::ReadOnly);
    }
    Ok(Address {
        config,
        any_host,
        tls: tls.into(),
        schemas: options.schemas,
        password: Password::default(),
    })
}

fn fill_in_defaults(config: &mut Config, query: &str) {
    if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
        config.host("localhost");
    }
    if config.get_application_name().is_none() {
        config.application_name("seawall");
    }
    if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
        config.password(password);
    }
    if !query.contains("keepalives_idle=") {
        config.keepalives_idle(KEEPALIVE);
    }
    config.keepalives_interval(config.get_keepalives_interval().unwrap_or(Duration::from_secs(10)));
    config.keepalives_retries(config.get_keepalives_retries().unwrap_or(3));
}

impl Options {
    fn take(&mut self, pair: &str) -> Result<()> {
        let (name, encoded) = pair.split_once('=').unwrap_or((pair, ""));
        let value = percent_decode_str(encoded).decode_utf8_lossy().into_owned();
        let mut pass_on = |name: &str, value: &str| self.passed_on.push(format!("{name}={value}"));
        match (&*name.to_ascii_lowercase(), &*value) {
            ("sslmode", _) => self.mode = Some(value),
            ("ssl", "true" | "1" | "require") => self.implied_mode = Some("require"),
            ("ssl", "false" | "0") => self.implied_mode = Some("disable"),
            ("ssl", _) => self.mode = Some(value),
            ("sslaccept", "strict") => self.implied_mode = Some("verify-full"),
            ("sslaccept", "accept_invalid_certs") | ("gssencmode", "disable" | "prefer") => {}
            ("sslrootcert", _) => self.authorities = Some(value),
            ("sslcert", _) => self.certificate = Some(value),
            ("sslkey", _) => self.key = Some(value),
            ("sslidentity" | "sslpassword", _) => bail!(
                "the URL has {name}; give the client's certificate and key as PEM files with no \
                 password, in sslcert and sslkey (`openssl pkcs12 -nodes` writes them)"
            ),
            ("schema", _) => self.schemas = vec![value],
            ("currentschema" | "search_path", _) => {
                self.schemas = value.split(',').map(|schema| schema.trim().into()).collect();
            }
            ("target_session_attrs", "primary") => pass_on(name, "read-write"),
            ("target_session_attrs", "standby") => pass_on(name, "read-only"),
            ("target_session_attrs", "prefer-standby") => self.prefer_standby = true,
            ("keepalives_count", _) => pass_on("keepalives_retries", encoded),
            ("applicationname", _) => pass_on("application_name", encoded),
            (name, _) if IGNORED.contains(&name) => {}
            _ => self.passed_on.push(pair.into()),
        }
        Ok(())
    }

    fn tls(&mut self) -> Result<(SslMode, Settings)> {
        let identity = match (self.certificate.take(), self.key.take()) {
            (Some(certificate), Some(key)) => {
                Some(Identity { certificate: certificate.into(), key: key.into() })
            }
            // Prisma gives this name to the server's authority.
            (Some(authority), None) if self.authorities.is_none() => {
                self.authorities = Some(authority);
                None
            }
            (None, None) => None,
            _ => bail!("a client certificate needs both sslcert and sslkey in the URL"),
        };
        let system = self.authorities.take_if(|path| path == "system").is_some();
        let strict = self.implied_mode == Some("verify-full");
        let usual = if system { "verify-full" } else { self.implied_mode.unwrap_or("prefer") };
        let (mode, verify) = match self.mode.as_deref().unwrap_or(usual) {
            "disable" => (SslMode::Disable, Verify::Nothing),
            "allow" | "prefer" | "require" if strict => (SslMode::Require, Verify::IssuerAndName),
            "allow" | "prefer" => (SslMode::Prefer, Verify::Nothing),
            "no-verify" => (SslMode::Require, Verify::Nothing),
            "require" if self.authorities.is_none() && !system => {
                (SslMode::Require, Verify::Nothing)
            }
            "require" | "verify-ca" => (SslMode::Require, Verify::Issuer),
            "verify-full" => (SslMode::Require, Verify::IssuerAndName),
            other => bail!(
                "sslmode={other} is unknown; use disable, prefer, require, verify-ca or verify-full"
            ),
        };
        let authorities = self.authorities.take().map(PathBuf::from);
        Ok((mode, Settings { verify, authorities, identity }))
    }
}

impl Address {
    /// The first host and its port, for people.
    pub(super) fn place(&self) -> String {
        let port = self.config.get_ports().first().unwrap_or(&5432);
        match self.config.get_hosts().first() {
            Some(Host::Tcp(host)) => format!("{host}:{port}"),
            _ => format!("port {port}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keep_alives_are_short_unless_the_url_says_otherwise() {
        let of = |query| {
            let config = parse(&format!("postgres://db.test/shop?{query}")).unwrap().config;
            (config.get_keepalives_idle().as_secs(), config.get_keepalives_retries())
        };
        assert_eq!(of(""), (30, Some(3)));
        assert_eq!(of("keepalives_idle=90&keepalives_count=7"), (90, Some(7)));
    }
}
