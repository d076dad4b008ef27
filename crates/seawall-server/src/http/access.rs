//! Who a request is from, and what it may do.
//!
//! With no token the server listens on loopback only, where the one stranger who can reach it is
//! a web page in a browser on the same machine. Browsers say where a request comes from, and a
//! name that was rebound to 127.0.0.1 shows in `Host`.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, Uri};
use percent_encoding::percent_decode_str;

use super::App;
use super::problem::Problem;
use crate::access::{Grant, Right, Tokens};
use crate::client::Who;
use crate::node::{Node, Served};

impl Tokens {
    pub(super) fn grant_to(&self, headers: &HeaderMap) -> Result<&Arc<Grant>, Problem> {
        if !self.any() && !is_local_program(headers) {
            let detail =
                "with no token set, only programs on this machine are served, as localhost";
            return Err(Problem::new(StatusCode::FORBIDDEN, "cross_site", detail));
        }
        let given =
            headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let given = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        self.grant(given.map_or(b"", |(_, token)| token.trim().as_bytes())).ok_or_else(|| {
            let detail = "send a valid token, as Authorization: Bearer TOKEN";
            Problem::new(StatusCode::UNAUTHORIZED, "unauthorized", detail)
        })
    }
}

fn is_local_program(headers: &HeaderMap) -> bool {
    let host = headers.get(HOST).map(|host| host.as_bytes());
    let own_page = |origin: &[u8]| {
        host.is_some()
            && origin.strip_prefix(b"http://").or(origin.strip_prefix(b"https://")) == host
    };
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

/// A request whose token is good. It is the only way to a cache.
pub(super) struct Access {
    /// The node that was in use when the request came.
    pub(super) node: Arc<Node>,
    pub(super) grant: Arc<Grant>,
    /// Whose limits it counts against.
    pub(super) who: Who,
}

impl Access {
    /// The cache in `/v1/caches/{cache}/...`.
    pub(super) fn cache(&self, uri: &Uri, right: Right) -> Result<&Arc<Served>, Problem> {
        self.grant.require(right)?;
        let name = percent_decode_str(uri.path().split('/').nth(3).unwrap_or_default());
        Ok(self.node.served(&self.grant, &name.decode_utf8_lossy())?)
    }

    /// As much of the node as the request may read.
    pub(super) fn view(&self) -> Result<Arc<Node>, Problem> {
        self.grant.require(Right::Read)?;
        Ok(self.node.seen_by(&self.grant))
    }
}

impl FromRequestParts<Arc<App>> for Access {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Problem> {
        let node = app.live.node();
        let grant = node.tokens.grant_to(&parts.headers)?.clone();
        let who = grant.client().or(parts.extensions.get().copied()).unwrap_or(Who::ANYONE);
        Ok(Self { node, grant, who })
    }
}
