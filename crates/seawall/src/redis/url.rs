//! A store's URL. No error quotes any part of it: a misplaced character can make a password look
//! like a host.

use std::fmt;
use std::net::IpAddr;

use percent_encoding::percent_decode_str;
use redis::{ClientTlsConfig, TlsCertificates};

use crate::Error;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Address {
    pub(crate) host: String,
    pub(crate) port: u16,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Topology {
    Single,
    /// With the name that the sentinels know the primary by.
    Sentinel(String),
    Cluster,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Login {
    pub(crate) user: Option<String>,
    pub(crate) password: Option<String>,
}

pub(crate) type Password = Box<dyn Fn() -> String + Send + Sync>;

pub(crate) struct Url {
    pub(crate) topology: Topology,
    pub(crate) seeds: Vec<Address>,
    pub(crate) login: Login,
    /// It comes before the one in `login`.
    pub(crate) password: Option<Password>,
    pub(crate) sentinel_login: Login,
    pub(crate) database: u16,
    pub(crate) tls: Option<TlsCertificates>,
    /// A server's certificate must name the host that it is reached by.
    pub(crate) check_hostname: bool,
}

impl Url {
    pub(crate) fn parse(text: &str, given: Option<Password>) -> Result<Self, Error> {
        let (scheme, rest) = text.trim().split_once("://").unwrap_or_default();
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (login, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));
        let (transport, kind) = scheme.split_once('+').unwrap_or((scheme, "single"));
        let (topology, database, port) = match (transport, kind) {
            ("redis" | "rediss", "single") => (Topology::Single, path, 6379),
            ("redis" | "rediss", "cluster") => (Topology::Cluster, path, 6379),
            ("redis" | "rediss", "sentinel") => {
                let (name, database) = path.split_once('/').unwrap_or((path, ""));
                let name = decode(name)?
                    .ok_or_else(|| bad("must name the primary: redis+sentinel://host:port/NAME"))?;
                (Topology::Sentinel(name), database, 26379)
            }
            _ => {
                return Err(bad(
                    "must start with redis://, redis+cluster:// or redis+sentinel://, or with \
                     rediss in place of redis for TLS",
                ));
            }
        };
        let seeds: Option<Vec<_>> = hosts.split(',').map(|host| address(host, port)).collect();
        let seeds = seeds.ok_or_else(|| {
            bad("must give each server as host or host:port, with any ? in a password as %3F")
        })?;
        if topology == Topology::Single && seeds.len() > 1 {
            return Err(bad("has several servers: use redis+cluster:// or redis+sentinel://"));
        }
        let database = if database.is_empty() { Ok(0) } else { database.parse() };
        let database = database.map_err(|_| bad("must give the database as a number, like /0"))?;
        if topology == Topology::Cluster && database != 0 {
            return Err(bad("names a database, but a Cluster has only one: leave it out"));
        }
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let login = Login { user: decode(user)?, password: decode(password)? };
        if login.user.is_some() && login.password.is_none() && given.is_none() {
            return Err(bad("has a user and no password: write user:password@ or :password@"));
        }
        let tls = (transport == "rediss")
            .then_some(TlsCertificates { client_tls: None, root_cert: None });
        let (sentinel_login, check_hostname) = (Login::default(), true);
        Self {
            topology,
            seeds,
            login,
            password: given,
            sentinel_login,
            database,
            tls,
            check_hostname,
        }
        .with_parameters(query)
    }

    /// Whether a Cluster's members may have certificates for host names and for no address.
    pub(crate) fn may_need_hostnames(&self) -> bool {
        let is_named = |seed: &Address| seed.host.parse::<IpAddr>().is_err();
        self.tls.is_some() && self.check_hostname && self.seeds.iter().any(is_named)
    }

    fn with_parameters(mut self, query: &str) -> Result<Self, Error> {
        let (mut certificate, mut key) = (None, None);
        let sentinel = matches!(self.topology, Topology::Sentinel(_));
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            let value = decode(value)?;
            let file = || {
                std::fs::read(value.as_deref().unwrap_or_default()).map_err(|error| {
                    bad(format!("must give `{name}` a PEM file that can be read: {error}"))
                })
            };
            match (name, &mut self.tls) {
                ("ca", Some(tls)) => tls.root_cert = Some(file()?),
                ("cert", Some(_)) => certificate = Some(file()?),
                ("key", Some(_)) => key = Some(file()?),
                ("check_hostname", Some(_)) => {
                    let given = value.unwrap_or_default().to_ascii_lowercase().parse();
                    self.check_hostname =
                        given.map_err(|_| bad("must give `check_hostname` as true or false"))?;
                }
                ("sentinel_user", _) if sentinel => self.sentinel_login.user = value,
                ("sentinel_password", _) if sentinel => self.sentinel_login.password = value,
                _ => {
                    return Err(bad(
                        "has a parameter that does not apply: rediss takes ca, cert, key and \
                         check_hostname, and +sentinel takes sentinel_user and sentinel_password",
                    ));
                }
            }
        }
        match (&mut self.tls, certificate, key) {
            (Some(tls), Some(client_cert), Some(client_key)) => {
                tls.client_tls = Some(ClientTlsConfig { client_cert, client_key });
            }
            (_, None, None) => {}
            _ => return Err(bad("must give `cert` and `key` together")),
        }
        Ok(self)
    }
}

fn address(text: &str, default_port: u16) -> Option<Address> {
    let (host, port) = match text.strip_prefix('[') {
        Some(bracketed) => bracketed.split_once(']')?,
        None => text.split_at(text.find(':').unwrap_or(text.len())),
    };
    let port = if port.is_empty() { default_port } else { port.strip_prefix(':')?.parse().ok()? };
    let plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_' | ':');
    (!host.is_empty() && host.chars().all(plain) && port != 0)
        .then(|| Address { host: host.into(), port })
}

fn decode(text: &str) -> Result<Option<String>, Error> {
    let decoded = percent_decode_str(text).decode_utf8();
    let decoded = decoded.map_err(|_| bad("has an escape that is not UTF-8: write % as %25"))?;
    Ok((!decoded.is_empty()).then(|| decoded.into()))
}

fn bad(what: impl fmt::Display) -> Error {
    Error::config(format!("the store's URL {what}"))
}

impl Address {
    /// An address that this server gave. One that does not know its own host leaves it out.
    pub(crate) fn neighbour(&self, host: &str, port: u16) -> Self {
        let host = if matches!(host, "" | "?") { &self.host } else { host };
        Self { host: host.into(), port }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seeds(url: &Url) -> Vec<String> {
        url.seeds.iter().map(Address::to_string).collect()
    }

    #[test]
    fn every_form_is_read() {
        let url = Url::parse("redis://:p%3Fa@s/s@[::1]/3", None).unwrap();
        assert_eq!((seeds(&url), url.database), (vec!["[::1]:6379".into()], 3));
        assert_eq!((url.login.user, url.login.password), (None, Some("p?a@s/s".into())));

        let url = Url::parse("rediss+cluster://app:pw@a:1,b", None).unwrap();
        assert_eq!(seeds(&url), ["a:1", "b:6379"]);
        assert!(url.tls.is_some() && url.topology == Topology::Cluster);

        let url = Url::parse("redis+sentinel://a,b:2/main/1?sentinel_password=s@t", None).unwrap();
        assert_eq!(seeds(&url), ["a:26379", "b:2"]);
        assert_eq!((url.topology, url.database), (Topology::Sentinel("main".into()), 1));
        assert_eq!(url.sentinel_login.password.as_deref(), Some("s@t"));
    }

    #[test]
    fn a_bad_one_is_refused_with_its_cure_and_without_its_password() {
        for (url, cure) in [
            ("secret", "redis://"),
            ("http://:secret@a", "redis://"),
            ("redis://", "host:port"),
            ("redis://:secret@a:99999", "host:port"),
            ("redis://app:secret?x@a", "%3F"),
            ("redis://app:1?secret@a", "parameter"),
            ("redis://secret@a", ":password@"),
            ("redis://:secret%ff@a", "%25"),
            ("redis://a,b", "redis+cluster://"),
            ("redis://a/secret", "number"),
            ("redis+cluster://a/1", "leave it out"),
            ("redis+sentinel://a", "/NAME"),
            ("redis://a?ca=secret", "rediss"),
            ("rediss://a?check_hostname=secret", "true or false"),
            ("rediss://a?ca=/no/secret", "`ca`"),
        ] {
            let message = Url::parse(url, None).err().unwrap().to_string();
            assert!(message.contains(cure) && !message.contains("secret"), "{url}: {message}");
        }
    }
}
