//! What a cache holds for one key.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::Uri;
use seawall::Explanation;

use super::access::MayRead;
use super::problem::Problem;
use super::shapes::{self, KeyPath};
use super::{App, request};

/// Explain a key
///
/// What each tier, the lease and the gate hold for it. Nothing is loaded.
#[utoipa::path(
    get,
    path = "/v1/caches/{cache}/explain/{*key}",
    params(KeyPath),
    responses((status = 200, description = "How the key stands", body = shapes::Explanation)),
)]
pub(super) async fn explain(
    MayRead(who): MayRead,
    State(app): State<Arc<App>>,
    uri: Uri,
) -> Result<Json<Explanation>, Problem> {
    let served = app.cache(&uri)?;
    let key = request::key(&uri, served)?.into_owned();
    Ok(Json(served.cache.client(who).explain(&key).await?))
}
