//! Who may read and who may write.
//!
//! With no token the server listens on loopback only, where the one stranger who can reach it is
//! a web page in a browser on the same machine. Browsers say where a request comes from, and a
//! name that was rebound to 127.0.0.1 shows in `Host`.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Result, ensure};
use axum::extract::FromRequestParts;
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode};
use subtle::ConstantTimeEq;

use super::App;
use super::problem::Problem;
use crate::config::ServerConfig;

pub(crate) struct Tokens {
    read: Option<String>,
    admin: Option<String>,
}

impl Tokens {
    /// The config's tokens, or else the environment's.
    pub(crate) fn of(config: &ServerConfig) -> Result<Self> {
        let token = |field, stated: &Option<String>, variable| {
            let token = stated.clone().or_else(|| std::env::var(variable).ok());
            let token = token.map(|token| token.trim().to_owned());
            let sendable =
                |token: &String| !token.is_empty() && token.bytes().all(|b| b.is_ascii_graphic());
            ensure!(
                token.as_ref().is_none_or(sendable),
                "{field} ({variable}) must be ASCII with no spaces, and not empty"
            );
            Ok(token)
        };
        Ok(Self {
            read: token("read_token", &config.read_token, "SEAWALL_READ_TOKEN")?,
            admin: token("admin_token", &config.admin_token, "SEAWALL_ADMIN_TOKEN")?,
        })
    }

    pub(crate) fn any(&self) -> bool {
        self.read.is_some() || self.admin.is_some()
    }

    /// Whether the request may do everything, or only read.
    fn is_admin(&self, headers: &HeaderMap) -> Result<bool, Problem> {
        if !self.any() {
            let detail =
                "with no token set, only programs on this machine are served, as localhost";
            let refusal = || Problem::new(StatusCode::FORBIDDEN, "cross_site", detail);
            return is_local_program(headers).then_some(true).ok_or_else(refusal);
        }
        let given =
            headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let given = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let is = |token: &Option<String>| {
            let both = token.as_ref().zip(given);
            both.is_some_and(|(token, (_, given))| {
                token.as_bytes().ct_eq(given.trim().as_bytes()).into()
            })
        };
        match (is(&self.admin), is(&self.read)) {
            (false, false) => {
                let detail = "send a valid token, as Authorization: Bearer TOKEN";
                Err(Problem::new(StatusCode::UNAUTHORIZED, "unauthorized", detail))
            }
            (admin, _) => Ok(admin),
        }
    }
}

fn is_local_program(headers: &HeaderMap) -> bool {
    let host = headers.get(HOST).map(|host| host.as_bytes());
    let own_page = |origin: &[u8]| host.is_some() && origin.strip_prefix(b"http://") == host;
    host.is_none_or(names_loopback)
        && headers.get(ORIGIN).is_none_or(|origin| own_page(origin.as_bytes()))
        && headers.get("sec-fetch-site").is_none_or(|site| site == "same-origin" || site == "none")
}

fn names_loopback(host: &[u8]) -> bool {
    let Ok(authority) = Authority::try_from(host) else { return false };
    let name = authority.host().trim_matches(['[', ']']);
    name.eq_ignore_ascii_case("localhost")
        || name.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

/// Proof that the request may read.
pub(super) struct MayRead;

/// Proof that the request may write and invalidate.
pub(super) struct MayWrite;

impl FromRequestParts<Arc<App>> for MayRead {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Problem> {
        app.tokens.is_admin(&parts.headers).map(|_| Self)
    }
}

impl FromRequestParts<Arc<App>> for MayWrite {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Problem> {
        let refusal =
            || Problem::new(StatusCode::FORBIDDEN, "forbidden", "this needs the admin token");
        app.tokens.is_admin(&parts.headers)?.then_some(Self).ok_or_else(refusal)
    }
}
