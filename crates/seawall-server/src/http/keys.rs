//! Reading and writing one key.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header::{
    CACHE_STATUS, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use seawall::{Error, ErrorKind, Lookup};

use super::access::Access;
use super::cache_status::status_of;
use super::problem::Problem;
use super::shapes::{self, KeyPath};
use super::{App, request};
use crate::access::Right;
use crate::client::Who;
use crate::node::{Lent, Node};
use crate::row::Row;

/// Answers a read of a value in local memory, which is most requests, without the router's work.
/// Anything else, errors included, is left to the routes.
pub(super) fn hit<B>(app: &App, node: &Node, who: Who, request: &Request<B>) -> Option<Response> {
    let uri = request.uri();
    let (name, rest) = uri.path().strip_prefix("/v1/caches/")?.split_once('/')?;
    let served = node.caches.get(name).filter(|_| rest.starts_with("keys/"))?;
    let grant = node.tokens.grant_to(request.headers()).ok()?;
    if request.method() != Method::GET || !grant.sees(name) || grant.require(Right::Read).is_err() {
        return None;
    }
    let who = grant.client().unwrap_or(who);
    Some(answer(app, served.lookup_local(who, &request::key(uri, served).ok()?)?))
}

/// Read a key
#[utoipa::path(
    get,
    path = "/v1/caches/{cache}/keys/{*key}",
    operation_id = "get",
    params(KeyPath),
    responses((
        status = 200,
        description = "The row",
        body = shapes::Row,
        headers(("Cache-Status" = String, description = "Who answered, by RFC 9211")),
    )),
)]
pub(super) async fn read(
    access: Access,
    State(app): State<Arc<App>>,
    uri: Uri,
) -> Result<Response, Problem> {
    let served = access.cache(&uri, Right::Read)?;
    Ok(served
        .lookup(access.who, &request::key(&uri, served)?)
        .await
        .map_or_else(failure, |found| answer(&app, found)))
}

pub(super) fn answer(app: &App, found: Lookup<Row>) -> Response {
    let status = HeaderValue::try_from(cache_status(&found));
    let mut response = match found.into_value().map(|row| app.lender.lend(row)) {
        Some(Ok(row)) => value(row),
        Some(Err(refusal)) => return failure(refusal),
        None => absent(),
    };
    response.headers_mut().extend(status.map(|status| (CACHE_STATUS, status)));
    response
}

fn failure(error: Error) -> Response {
    let forwarded = matches!(error.kind(), ErrorKind::Origin | ErrorKind::Timeout);
    let status = if forwarded { "seawall; fwd=miss; detail=origin" } else { "seawall" };
    ([(CACHE_STATUS, status)], Problem::from(error)).into_response()
}

/// Insert a row, or update the columns given
#[utoipa::path(
    put,
    path = "/v1/caches/{cache}/keys/{*key}",
    params(KeyPath),
    request_body(content = shapes::Row, example = json!({"price": 9.95})),
    responses(
        (status = 200, description = "What the origin now holds", body = shapes::Row),
        (status = 204, description = "The row is written, and the cache's `where` now leaves it out"),
    ),
)]
pub(super) async fn put(
    access: Access,
    State(app): State<Arc<App>>,
    request: Request,
) -> Result<Response, Problem> {
    let (head, body) = request.into_parts();
    let served = access.cache(&head.uri, Right::Write)?;
    served.ensure_writable()?;
    request::ensure_unconditional(&head.headers)?;
    let key = request::key(&head.uri, served)?.into_owned();
    let content_type = head.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let read = app.body(&head.headers, body, (served.max_value, 3)).await;
    let (body, memory) = read.map_err(Problem::not_committed)?;
    let row = Row::opaque(body, content_type);
    let row = row.spelled(&request::spelling(&head.uri)?);
    Ok(match served.cache.write(&key, row).await? {
        Some(stored) => value(Lent::written(stored, memory)),
        None => StatusCode::NO_CONTENT.into_response(),
    })
}

/// Delete a row
#[utoipa::path(
    delete,
    path = "/v1/caches/{cache}/keys/{*key}",
    params(KeyPath),
    responses((status = 204, description = "The row is gone, or was never there")),
)]
pub(super) async fn delete(
    access: Access,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let served = access.cache(&uri, Right::Write)?;
    served.ensure_writable()?;
    request::ensure_unconditional(&headers)?;
    served.cache.delete(&request::key(&uri, served)?.into_owned()).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

fn value(lent: Lent) -> Response {
    let (mut response, row) = (Response::default(), lent.row());
    let headers = response.headers_mut();
    if row.is_opaque() {
        headers.extend(HeaderValue::from_str(row.content_type()).map(|kind| (CONTENT_TYPE, kind)));
        // An origin's page must not run as this server's own, which would let it write here.
        headers.insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static("sandbox"));
        headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    } else {
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    }
    *response.body_mut() = Body::from(Bytes::from_owner(lent));
    response
}

fn absent() -> Response {
    Problem::new(StatusCode::NOT_FOUND, "absent", "there is no such key").into_response()
}

fn cache_status(found: &Lookup<Row>) -> String {
    status_of(found.source(), found.fresh_for(), found.is_stale().then(|| found.stale_for()))
}
