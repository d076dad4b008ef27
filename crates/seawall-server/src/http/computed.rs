//! A computed cache's routes: tokens, and the changes that Redis's plain commands make.

use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::http::{HeaderName, HeaderValue, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::access::Access;
use super::problem::Problem;
use super::shapes::{self, KeyPath};
use super::{App, keys, request};
use crate::access::Right;
use crate::node::computed::{Computed, Fetched, OnlyIf, wait_of};
use crate::row::Row;

const STATE: HeaderName = HeaderName::from_static("seawall-state");
const TOKEN: HeaderName = HeaderName::from_static("seawall-token");
const MILLIS: HeaderName = HeaderName::from_static("seawall-ms");

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Fetching {
    /// The longest to wait for another caller's computation, or for a permit.
    #[param(maximum = 60_000)]
    wait_ms: Option<u64>,
    /// The token of the computation that this one is made inside.
    parent: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Filling {
    token: String,
    #[param(value_type = Option<u64>, minimum = 1)]
    ttl_ms: Option<NonZeroU64>,
    /// It may be given several times.
    #[serde(default)]
    #[param(required = false)]
    tag: Vec<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Absence {
    token: String,
    #[param(value_type = Option<u64>, minimum = 1)]
    ttl_ms: Option<NonZeroU64>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Renewal {
    token: String,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Release {
    token: String,
    /// Nothing failed, so the key is not backed off.
    unused: Option<bool>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Setting {
    /// Without it, the value does not expire.
    #[param(value_type = Option<u64>, minimum = 1)]
    ttl_ms: Option<NonZeroU64>,
    #[param(inline)]
    only_if: Option<OnlyIf>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Increment {
    #[param(default = 1)]
    by: Option<i64>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Expiry {
    /// With 0 the value is removed, and with none it no longer expires.
    ttl_ms: Option<u64>,
}

/// Whether the request had its effect.
#[derive(Serialize, ToSchema)]
pub(super) struct Done {
    done: bool,
}

type Outcome = Result<Json<Done>, Problem>;

fn done(done: bool) -> Outcome {
    Ok(Json(Done { done }))
}

/// Read a computed key, or get the token to compute it
#[utoipa::path(
    post,
    path = "/v1/caches/{cache}/fetch/{*key}",
    params(KeyPath, Fetching),
    responses(
        (status = 200, description = "`hit` or `stale`, with a token for one caller", body = shapes::Row),
        (status = 202, description = "`busy`: ask again after Seawall-Ms"),
        (status = 204, description = "`miss`: Seawall-Token lasts for Seawall-Ms"),
    ),
)]
pub(super) async fn fetch(
    access: Access,
    State(app): State<Arc<App>>,
    uri: Uri,
) -> Result<Response, Problem> {
    let (computed, key, Fetching { wait_ms, parent }) = target(&access, &uri)?;
    access.grant.require(Right::Read)?;
    let parent =
        parent.map(|text| access.node.parent(&access.grant, text.as_bytes())).transpose()?;
    let wait = wait_of(wait_ms.unwrap_or(0))?;
    let Fetched { state, found, token, span } =
        computed.fetch(&app.draining, access.who, &key, wait, parent.flatten()).await?;
    let mut response = match (found, &token) {
        (Some(found), _) => keys::answer(&app, found),
        (None, Some(_)) => StatusCode::NO_CONTENT.into_response(),
        (None, None) => StatusCode::ACCEPTED.into_response(),
    };
    if response.status().is_server_error() {
        if let Some(token) = token {
            computed.release(&token, true).await?;
        }
        return Ok(response);
    }
    let headers = response.headers_mut();
    headers.insert(STATE, HeaderValue::from_static(state));
    headers.insert(MILLIS, (span.as_micros().div_ceil(1000) as u64).into());
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.extend(token.and_then(|token| Some((TOKEN, token.to_string().try_into().ok()?))));
    Ok(response)
}

/// Store what was computed under a token
#[utoipa::path(
    post,
    path = "/v1/caches/{cache}/fill/{*key}",
    params(KeyPath, Filling),
    request_body(content = String, content_type = "application/octet-stream"),
    responses((status = 200, description = "Not done if the token was no longer good", body = Done)),
)]
pub(super) async fn fill(access: Access, State(app): State<Arc<App>>, request: Request) -> Outcome {
    let (computed, key, Filling { token, ttl_ms, tag }) = target(&access, request.uri())?;
    let token = computed.token(&key, token.as_bytes())?;
    let (row, _memory) = value(&app, computed, request, tag).await?;
    done(computed.0.cache.fill(&token, Some(row), ttl_ms.map(span)).await?)
}

/// Say under a token that there is no such thing
#[utoipa::path(
    post,
    path = "/v1/caches/{cache}/absent/{*key}",
    params(KeyPath, Absence),
    responses((status = 200, description = "Not done if the token was no longer good", body = Done)),
)]
pub(super) async fn absent(access: Access, uri: Uri) -> Outcome {
    let (computed, key, Absence { token, ttl_ms }) = target(&access, &uri)?;
    let token = computed.token(&key, token.as_bytes())?;
    done(computed.0.cache.fill(&token, None, ttl_ms.map(span)).await?)
}

/// Make a token last longer
#[utoipa::path(
    post,
    path = "/v1/caches/{cache}/renew/{*key}",
    params(KeyPath, Renewal),
    responses((status = 200, description = "Not done if the token was no longer good", body = Done)),
)]
pub(super) async fn renew(access: Access, uri: Uri) -> Outcome {
    let (computed, key, Renewal { token }) = target(&access, &uri)?;
    done(computed.0.cache.renew(&computed.token(&key, token.as_bytes())?).await?)
}

/// Hand a token back
#[utoipa::path(
    post,
    path = "/v1/caches/{cache}/release/{*key}",
    params(KeyPath, Release),
    responses((status = 200, description = "Not done if the token was no longer good", body = Done)),
)]
pub(super) async fn release(access: Access, uri: Uri) -> Outcome {
    let (computed, key, Release { token, unused }) = target(&access, &uri)?;
    let token = computed.token(&key, token.as_bytes())?;
    done(computed.release(&token, unused.unwrap_or_default()).await?)
}

/// Set a computed cache's key, with no token
#[utoipa::path(
    post,
    path = "/v1/caches/{cache}/set/{*key}",
    params(KeyPath, Setting),
    request_body(content = String, content_type = "application/octet-stream"),
    responses((status = 200, description = "Not done if `only_if` did not hold", body = Done)),
)]
pub(super) async fn set(access: Access, State(app): State<Arc<App>>, request: Request) -> Outcome {
    let (computed, key, Setting { ttl_ms, only_if }) = target(&access, request.uri())?;
    request::ensure_unconditional(request.headers())?;
    let (row, _memory) = value(&app, computed, request, Vec::new()).await?;
    done(computed.set(&key, row, ttl_ms.map(span), only_if).await?)
}

/// Add to a counter
#[utoipa::path(
    post,
    path = "/v1/caches/{cache}/increment/{*key}",
    params(KeyPath, Increment),
    responses((status = 200, description = "The new number", body = i64, content_type = "application/json")),
)]
pub(super) async fn increment(access: Access, uri: Uri) -> Result<Json<i64>, Problem> {
    let (computed, key, Increment { by }) = target(&access, &uri)?;
    Ok(Json(computed.increment(&key, by.unwrap_or(1)).await?))
}

/// Change when a value expires
#[utoipa::path(
    post,
    path = "/v1/caches/{cache}/expire/{*key}",
    params(KeyPath, Expiry),
    responses((status = 200, description = "Not done if there was nothing to change", body = Done)),
)]
pub(super) async fn expire(access: Access, uri: Uri) -> Outcome {
    let (computed, key, Expiry { ttl_ms }) = target(&access, &uri)?;
    done(computed.expire(&key, ttl_ms.map(Duration::from_millis)).await?)
}

/// The cache, the key and the parameters that a request names.
fn target<'a, P: DeserializeOwned>(
    access: &'a Access,
    uri: &Uri,
) -> Result<(Computed<'a>, String, P), Problem> {
    let served = access.cache(uri, Right::Fill)?;
    let (computed, key) = (served.computed()?, request::key(uri, served)?.into_owned());
    let parameters = serde_html_form::from_str(uri.query().unwrap_or_default());
    Ok((computed, key, parameters.map_err(Problem::bad_request)?))
}

async fn value(
    app: &App,
    computed: Computed<'_>,
    request: Request,
    tags: Vec<String>,
) -> Result<(Row, seawall::Reservation), Problem> {
    let (head, body) = request.into_parts();
    let (body, memory) = app.body(&head.headers, body, (computed.0.max_value, 3)).await?;
    let content_type = head.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    Ok((computed.value(body, content_type, tags)?, memory))
}

fn span(millis: NonZeroU64) -> Duration {
    Duration::from_millis(millis.get())
}
