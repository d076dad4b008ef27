//! What an operator asks of a node: a reload, a warm cache or a new filter.

use std::convert::Infallible;
use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use seawall::FilterState;
use serde::Deserialize;
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::App;
use super::access::Access;
use super::batch::{Capped, MAX_BODY, object, spellings};
use super::problem::Problem;
use super::shapes::{CachePath, Key};
use crate::access::Right;
use crate::node::{Reloaded, Wanted};

/// With neither `keys` nor `sql`, the keys are the origin's own.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Warming<'a> {
    #[serde(borrow)]
    #[schema(value_type = Option<Vec<Key>>, inline, max_items = 10_000)]
    keys: Option<Capped<&'a RawValue>>,
    /// A query that selects a column for each part of the key.
    sql: Option<String>,
    /// The most keys to load.
    #[schema(format = "uint64")]
    limit: Option<u64>,
}

/// Read the config again
///
/// A config with a fault changes nothing.
#[utoipa::path(
    post,
    path = "/v1/reload",
    responses((status = 200, description = "What has changed", body = Reloaded)),
)]
pub(super) async fn reload(
    access: Access,
    State(app): State<Arc<App>>,
) -> Result<Json<Reloaded>, Problem> {
    access.grant.require_whole_node()?;
    drop(access);
    let refusal =
        |fault| Problem::new(StatusCode::UNPROCESSABLE_ENTITY, "bad_config", format!("{fault:#}"));
    app.reload().await.map(Json).map_err(refusal)
}

/// Load keys ahead of their readers
///
/// It takes only permits that are spare, and stops if the client hangs up.
#[utoipa::path(
    post,
    path = "/v1/caches/{cache}/warm",
    params(CachePath),
    request_body = Option<Warming>,
    responses((
        status = 200,
        description = "A line of JSON now and then, with `warm`, `failed`, `total`, `error` and `done`",
        body = String,
        content_type = "application/x-ndjson",
    )),
)]
pub(super) async fn warm(
    access: Access,
    State(app): State<Arc<App>>,
    uri: Uri,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Problem> {
    let served = access.cache(&uri, Right::Admin)?;
    let (body, _memory) = app.body(&headers, body, (MAX_BODY, 2)).await?;
    let Warming { keys, sql, limit } = match body.trim_ascii() {
        [] => Warming { keys: None, sql: None, limit: None },
        body => object(body).map_err(Problem::bad_request)?,
    };
    let wanted = match (keys, sql) {
        (None, None) => Wanted::Origins,
        (None, Some(sql)) => access.grant.require_whole_node().map(|()| Wanted::Query(sql))?,
        (Some(keys), None) => {
            let keys = spellings(keys)?;
            let keys = keys.iter().map(|key| served.key.canonical(key).map(Into::into));
            Wanted::Keys(keys.collect::<Result<_, _>>()?)
        }
        (Some(_), Some(_)) => return Err(Problem::bad_request("send `keys` or `sql`, not both")),
    };
    let mut reports = access.node.warm(served.clone(), wanted, limit).await?;
    let reports = stream::poll_fn(move |context| reports.poll_recv(context));
    let lines =
        reports.map(|report| Ok::<_, Infallible>(format!("{}\n", serde_json::json!(report))));
    let body = Body::from_stream(lines.take_until(app.draining.clone().cancelled_owned()));
    Ok(([(CONTENT_TYPE, "application/x-ndjson")], body).into_response())
}

/// Rebuild a cache's filter
#[utoipa::path(
    post,
    path = "/v1/caches/{cache}/filter/rebuild",
    params(CachePath),
    responses((status = 202, description = "The rebuild has been asked for")),
)]
pub(super) async fn rebuild(access: Access, uri: Uri) -> Result<StatusCode, Problem> {
    let cache = &access.cache(&uri, Right::Admin)?.cache;
    if cache.stats().filter.state == FilterState::Off {
        return Err(Problem::new(StatusCode::CONFLICT, "no_filter", "this cache has no filter"));
    }
    cache.rebuild_filter();
    Ok(StatusCode::ACCEPTED)
}
