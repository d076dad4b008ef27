//! Reads a `mysql://` URL, with the TLS settings of the `mysql` client.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use mysql_async::{OptsBuilder, SslOpts};
use percent_encoding::percent_decode_str;
use url::Url;

use crate::suggest::nearest;

const FORM: &str = "write mysql://user:password@host:port/database";
const OPTIONS: [&str; 3] = ["ssl-mode", "ssl-ca", "socket"];

pub(super) struct Address {
    pub(super) options: OptsBuilder,
    /// Whether to go on in the clear with a server that offers no TLS.
    pub(super) tls_is_optional: bool,
    /// For people, with no password.
    pub(super) place: String,
}

pub(super) fn parse(url: &str) -> Result<Address> {
    let url = Url::parse(url).ok().with_context(|| format!("the URL is malformed; {FORM}"))?;
    // Otherwise part of the password would be taken for the host or an option, and shown.
    ensure!(
        !url[url::Position::BeforePath..].contains('@'),
        "the URL is malformed; in a password, write / as %2F, ? as %3F and # as %23"
    );
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let database = decode(url.path().trim_start_matches('/'));
    ensure!(!database.is_empty(), "the URL names no database; {FORM}");
    let (mut mode, mut authorities, mut socket) = (None, None, None);
    for (name, value) in url.query_pairs() {
        match &*name.to_ascii_lowercase().replace(['-', '_'], "") {
            "sslmode" => mode = Some(value.to_ascii_uppercase().replace('-', "_")),
            "sslca" => authorities = Some(PathBuf::from(&*value)),
            "socket" => socket = Some(value.into_owned()),
            _ => bail!(
                "the URL has the unknown option {name:?}; {}",
                nearest(&name, OPTIONS.into_iter())
            ),
        }
    }
    let usual = match (&authorities, &socket) {
        (Some(_), _) => "VERIFY_IDENTITY",
        (None, Some(_)) => "DISABLED",
        (None, None) => "PREFERRED",
    };
    let mode = mode.as_deref().unwrap_or(usual);
    let tls = match mode {
        "DISABLED" => None,
        "PREFERRED" | "REQUIRED" if authorities.is_none() => {
            Some(SslOpts::default().with_danger_accept_invalid_certs(true))
        }
        // The client cannot check the issuer alone, so VERIFY_CA checks the name as well.
        "PREFERRED" | "REQUIRED" | "VERIFY_CA" | "VERIFY_IDENTITY" => Some(trusting(authorities)?),
        other => bail!(
            "ssl-mode={other} is unknown; use DISABLED, PREFERRED, REQUIRED or VERIFY_IDENTITY"
        ),
    };
    // The client takes the process's provider, and panics if it cannot tell which that is.
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds anywhere")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let host = url.host_str().unwrap_or("localhost");
    let port = url.port().unwrap_or(3306);
    let options = OptsBuilder::default()
        .ip_or_hostname(host.trim_matches(['[', ']']))
        .tcp_port(port)
        .socket(socket.clone())
        .user(Some(decode(url.username())))
        .pass(url.password().map(decode).or_else(|| std::env::var("MYSQL_PWD").ok()))
        .db_name(Some(database))
        .ssl_opts(tls)
        // Otherwise the client may move to the socket of another server on this machine.
        .prefer_socket(false)
        .tcp_keepalive(Some(Duration::from_secs(30)))
        .connect_attribute("program_name", "seawall");
    Ok(Address {
        options,
        tls_is_optional: mode == "PREFERRED",
        place: socket.unwrap_or(format!("{host}:{port}")),
    })
}

fn trusting(file: Option<PathBuf>) -> Result<SslOpts> {
    let roots = match file {
        Some(file) => vec![
            std::fs::read(&file)
                .with_context(|| format!("cannot read the certificates in {}", file.display()))?
                .into(),
        ],
        None => {
            let system = rustls_native_certs::load_native_certs().certs.into_iter();
            let usable =
                system.filter(|root| rustls::RootCertStore::empty().add(root.clone()).is_ok());
            usable.map(|root| root.to_vec().into()).collect()
        }
    };
    Ok(SslOpts::default().with_disable_built_in_roots(true).with_root_certs(roots))
}
