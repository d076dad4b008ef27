//! What a cache holds for one key.

use axum::Json;
use axum::http::Uri;
use seawall::Explanation;

use super::access::Access;
use super::problem::Problem;
use super::request;
use super::shapes::{self, KeyPath};
use crate::access::Right;

/// Explain a key
///
/// What each tier, the lease and the gate hold for it. Nothing is loaded.
#[utoipa::path(
    get,
    path = "/v1/caches/{cache}/explain/{*key}",
    params(KeyPath),
    responses((status = 200, description = "How the key stands", body = shapes::Explanation)),
)]
pub(super) async fn explain(access: Access, uri: Uri) -> Result<Json<Explanation>, Problem> {
    let served = access.cache(&uri, Right::Read)?;
    let key = request::key(&uri, served)?.into_owned();
    Ok(Json(served.cache.client(access.who).explain(&key).await?))
}
