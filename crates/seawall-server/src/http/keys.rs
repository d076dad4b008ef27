//! Reading and writing one key.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header::{
    ALLOW, CACHE_STATUS, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::{HeaderValue, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use seawall::{ErrorKind, Lookup, Source};

use super::access::{MayRead, MayWrite};
use super::problem::Problem;
use super::{App, request};
use crate::row::Row;

pub(super) async fn read(
    MayRead(who): MayRead,
    State(app): State<Arc<App>>,
    uri: Uri,
) -> Result<Response, Problem> {
    let served = app.cache(&uri)?;
    let cache = served.cache.client(who);
    let (mut response, status) = match cache.lookup(&*request::key(&uri, served)?).await {
        Ok(found) => (found.value().map_or_else(absent, |row| value(row)), cache_status(&found)),
        Err(error) => {
            let forwarded = matches!(error.kind(), ErrorKind::Origin | ErrorKind::Timeout);
            let status = if forwarded { "seawall; fwd=miss; detail=origin" } else { "seawall" };
            (Problem::from(error).into_response(), status.into())
        }
    };
    response
        .headers_mut()
        .extend(HeaderValue::try_from(status).map(|status| (CACHE_STATUS, status)));
    Ok(response)
}

pub(super) async fn put(
    _: MayWrite,
    State(app): State<Arc<App>>,
    request: Request,
) -> Result<Response, Problem> {
    let (head, body) = request.into_parts();
    let served = app.cache(&head.uri)?;
    if !served.writable {
        return Ok(read_only());
    }
    let key = request::key(&head.uri, served)?.into_owned();
    let content_type = head.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let row = Row::opaque(&app.body(body, served.max_value).await?, content_type);
    let row = row.spelled(&request::spelling(&head.uri)?);
    Ok(value(&*served.cache.put(&key, row).await?))
}

pub(super) async fn delete(
    _: MayWrite,
    State(app): State<Arc<App>>,
    uri: Uri,
) -> Result<Response, Problem> {
    let served = app.cache(&uri)?;
    if !served.writable {
        return Ok(read_only());
    }
    served.cache.delete(&request::key(&uri, served)?.into_owned()).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

fn value(row: &Row) -> Response {
    let mut response = Response::new(Body::from(row.body().clone()));
    let headers = response.headers_mut();
    if row.is_opaque() {
        headers.extend(HeaderValue::from_str(row.content_type()).map(|kind| (CONTENT_TYPE, kind)));
        // An origin's page must not run as this server's own, which would let it write here.
        headers.insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static("sandbox"));
        headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    } else {
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    }
    response
}

fn absent() -> Response {
    Problem::new(StatusCode::NOT_FOUND, "absent", "the origin has no such key").into_response()
}

fn read_only() -> Response {
    let detail = "this cache is read-only; set writable = true, or pass --writable";
    ([(ALLOW, "GET, HEAD")], Problem::new(StatusCode::METHOD_NOT_ALLOWED, "read_only", detail))
        .into_response()
}

/// The `Cache-Status` of RFC 9211.
fn cache_status(found: &Lookup<Row>) -> String {
    let ttl = match found.is_stale() {
        true => -(found.stale_for().as_secs() as i64) - 1,
        false => found.fresh_for().as_secs() as i64,
    };
    match found.source() {
        Source::Filter => "seawall; hit; detail=filter".into(),
        Source::Local => format!("seawall; hit; ttl={ttl}; detail=local"),
        Source::Store => format!("seawall; hit; ttl={ttl}; detail=store"),
        _ => format!("seawall; fwd=miss; ttl={ttl}; detail=origin"),
    }
}
