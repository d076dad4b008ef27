//! Reading a page of a list.

use std::sync::Arc;

use axum::extract::{Query, State};
use axum::http::Uri;
use axum::http::header::CACHE_STATUS;
use axum::response::{IntoResponse, Response};
use percent_encoding::percent_decode_str;
use seawall::Score;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;
use utoipa::{IntoParams, ToSchema};

use super::App;
use super::access::Access;
use super::cache_status::status_of;
use super::problem::Problem;
use super::shapes;
use crate::access::Right;
use crate::node::ensure_reply_fits;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Wanted {
    /// Needed if the list has groups.
    #[param(example = "3")]
    group: Option<String>,
    #[param(value_type = Option<u64>)]
    offset: Option<String>,
    #[param(value_type = Option<u64>, minimum = 1, default = 20)]
    limit: Option<String>,
    /// The `next` of the page before, in place of `offset`.
    cursor: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Page<'a> {
    items: Vec<Item<'a>>,
    next: Option<&'a str>,
}

#[derive(Serialize, ToSchema)]
struct Item<'a> {
    key: &'a str,
    #[serde(serialize_with = "score")]
    #[schema(value_type = Value)]
    score: &'a Score,
    #[schema(value_type = shapes::Row)]
    value: Option<&'a RawValue>,
}

/// Read a page of a ranked list
#[utoipa::path(
    get,
    path = "/v1/lists/{list}",
    params(("list" = String, Path, example = "best_sellers"), Wanted),
    responses((status = 200, description = "The rows, best first", body = Page)),
)]
pub(super) async fn page(
    access: Access,
    State(app): State<Arc<App>>,
    uri: Uri,
) -> Result<Response, Problem> {
    let name = uri.path().split('/').nth(3).unwrap_or_default();
    access.grant.require(Right::Read)?;
    let listed =
        access.node.listed(&access.grant, &percent_decode_str(name).decode_utf8_lossy())?;
    let Query(Wanted { group, offset, limit, cursor }) =
        Query::try_from_uri(&uri).map_err(|refusal| Problem::bad_request(refusal.body_text()))?;
    // A form sends a field that was left blank. A group may really be the empty text.
    let [offset, limit, cursor] = [offset, limit, cursor].map(|it| it.filter(|it| !it.is_empty()));
    let group =
        listed.group(group.as_deref().filter(|it| listed.is_grouped() || !it.is_empty()))?;
    let request = listed.list.page(&group, count("limit", limit, 1)?.unwrap_or(20));
    let request = match (count("offset", offset, 0)?, &cursor) {
        (Some(1..), Some(_)) => {
            return Err(Problem::bad_request("send offset or cursor, not both"));
        }
        (_, Some(cursor)) => request.after(cursor),
        (offset, None) => request.offset(offset.unwrap_or(0)),
    };
    let page = request.client(access.who).await?;
    ensure_reply_fits(page.items.iter().map(|item| &*item.value), "lower the limit")?;
    let items = page.items.iter().map(|item| Item {
        key: &item.key,
        score: &item.score,
        value: serde_json::from_slice(item.value.body()).ok(),
    });
    let status = status_of(page.source, page.fresh_for, page.stale_for);
    let body = Page { items: items.collect(), next: page.next.as_deref() };
    Ok(([(CACHE_STATUS, status)], app.json(&body)?).into_response())
}

fn count(name: &str, text: Option<String>, least: usize) -> Result<Option<usize>, Problem> {
    let wrong = || Problem::bad_request(format!("{name} must be a whole number, {least} or more"));
    text.map(|text| text.parse().ok().filter(|count| *count >= least).ok_or_else(wrong)).transpose()
}

/// A number keeps every digit. One that JSON lacks is a string, as in PostgreSQL's rows.
fn score<S: Serializer>(score: &Score, out: S) -> Result<S::Ok, S::Error> {
    match score.as_number().map(|number| (number, serde_json::from_str::<&RawValue>(number))) {
        Some((_, Ok(number))) => number.serialize(out),
        Some((word, Err(_))) => word.serialize(out),
        None => score.as_text().serialize(out),
    }
}
