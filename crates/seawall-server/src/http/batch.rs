//! Reading and invalidating many keys.

use std::borrow::Cow;
use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use seawall::{Error, Lookup, MAX_BATCH_KEYS};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::App;
use super::access::{MayRead, MayWrite};
use super::problem::Problem;
use super::shapes::{self, CachePath};
use crate::app::MAX_REPLY;
use crate::key::KeySpec;
use crate::row::{Row, is_json};

/// Room for a full batch of the longest keys.
const MAX_BODY: u64 = 16 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Keys<'a> {
    #[serde(borrow)]
    keys: Option<Vec<&'a RawValue>>,
    tags: Option<Vec<String>>,
    #[serde(default)]
    all: bool,
}

/// What a request's body names.
enum Named {
    /// As they were spelled.
    Keys(Vec<String>),
    Tags(Vec<String>),
    All,
}

#[derive(Serialize, ToSchema)]
struct Results<'a> {
    results: Vec<Item<'a>>,
}

#[derive(Default, Serialize, ToSchema)]
#[schema(as = Result)]
struct Item<'a> {
    key: &'a str,
    /// The status that its own GET would have had.
    status: u16,
    #[schema(value_type = shapes::Row)]
    value: Option<Value<'a>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[schema(required = false)]
    stale: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    content_type: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    encoding: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    code: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    detail: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    retry_after_ms: Option<u64>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Value<'a> {
    Json(&'a RawValue),
    Text(Cow<'a, str>),
}

/// Read many keys
#[utoipa::path(
    post,
    path = "/v1/caches/{cache}/get",
    operation_id = "get_many",
    params(CachePath),
    request_body = shapes::Keys,
    responses((status = 200, description = "A result for each key, in order", body = Results)),
)]
pub(super) async fn read(
    MayRead(who): MayRead,
    State(app): State<Arc<App>>,
    uri: Uri,
    body: Body,
) -> Result<Response, Problem> {
    let served = app.cache(&uri)?;
    let Named::Keys(asked) = parse(&app.body(body, MAX_BODY).await?)? else {
        return Err(Problem::bad_request(r#"send {"keys": [...]}"#));
    };
    let keys: Vec<_> = asked.iter().map(|text| canonical(&served.key, text)).collect();
    let valid: Vec<String> = keys.iter().flatten().cloned().collect();
    let mut found = served.cache.client(who).lookup_many(&valid).await?.into_iter();
    let answers: Vec<_> = keys
        .into_iter()
        .filter_map(|key| key.map_or_else(|e| Some(Err(e)), |_| found.next()))
        .collect();
    let rows = answers.iter().flatten().filter_map(Lookup::value);
    if rows.map(|row| row.body().len()).sum::<usize>() > MAX_REPLY {
        return Err(Problem::too_large("the values come to over 64 MiB; ask for fewer keys"));
    }
    let results = asked.iter().zip(&answers).map(|(key, answer)| item(key, answer)).collect();
    Ok(Json(Results { results }).into_response())
}

/// Invalidate keys, tags or a whole cache
///
/// Call it after your own write has committed.
#[utoipa::path(
    post,
    path = "/v1/caches/{cache}/invalidate",
    params(CachePath),
    request_body = shapes::Invalidation,
    responses((status = 204, description = "They are invalidated")),
)]
pub(super) async fn invalidate(
    _: MayWrite,
    State(app): State<Arc<App>>,
    uri: Uri,
    body: Body,
) -> Result<StatusCode, Problem> {
    let served = app.cache(&uri)?;
    match parse(&app.body(body, MAX_BODY).await?)? {
        Named::Keys(asked) => {
            let keys = asked.iter().map(|text| canonical(&served.key, text));
            served.cache.invalidate_many(&keys.collect::<Result<Vec<_>, _>>()?).await?;
        }
        Named::Tags(tags) if tags.is_empty() => {}
        Named::Tags(tags) => {
            let known = tags.iter().try_for_each(|tag| crate::tags::check(&served.tags, tag));
            known.map_err(Problem::bad_request)?;
            served.cache.invalidate_tags(&tags).await?;
        }
        Named::All => served.cache.clear().await?,
    }
    Ok(StatusCode::NO_CONTENT)
}

/// A key that is a number is taken digit for digit.
fn parse(body: &[u8]) -> Result<Named, Problem> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let wrong = |why: &dyn std::fmt::Display| {
        Problem::bad_request(format!(r#"send {{"keys": [...]}}: {why}"#))
    };
    let keys = match serde_json::from_slice(body).map_err(|error| wrong(&error))? {
        Keys { keys: Some(keys), tags: None, all: false } => keys,
        Keys { keys: None, tags: Some(tags), all: false } => return Ok(Named::Tags(tags)),
        Keys { keys: None, tags: None, all: true } => return Ok(Named::All),
        _ => return Err(wrong(&"the body needs one of `keys`, `tags` and `all`")),
    };
    if keys.len() > MAX_BATCH_KEYS {
        return Err(Problem::too_large(format!("a batch has at most {MAX_BATCH_KEYS} keys")));
    }
    let spell = |key: &RawValue| match key.get().as_bytes()[0] {
        b'-' | b'0'..=b'9' => Ok(key.get().to_owned()),
        _ => {
            serde_json::from_str(key.get()).map_err(|_| wrong(&"each key is a string or a number"))
        }
    };
    keys.into_iter().map(spell).collect::<Result<_, _>>().map(Named::Keys)
}

fn canonical(spec: &KeySpec, text: &str) -> Result<String, Error> {
    spec.canonical(text).map(Cow::into_owned)
}

fn item<'a>(key: &'a str, answer: &'a Result<Lookup<Row>, Error>) -> Item<'a> {
    let item = Item { key, status: 404, ..Item::default() };
    let found = match answer {
        Ok(found) => found,
        Err(error) => {
            let Problem { status, code, detail, retry_after_ms, .. } = error.clone().into();
            return Item { status, code: Some(code), detail: Some(detail), retry_after_ms, ..item };
        }
    };
    let Some(row) = found.value() else { return item };
    let json = is_json(row.content_type()).then(|| serde_json::from_slice(row.body()).ok());
    let (value, encoding) = match (json.flatten(), str::from_utf8(row.body())) {
        (Some(json), _) => (Value::Json(json), None),
        (None, Ok(text)) => (Value::Text(text.into()), Some("text")),
        (None, Err(_)) => (Value::Text(BASE64_STANDARD.encode(row.body()).into()), Some("base64")),
    };
    let content_type = row.is_opaque().then(|| row.content_type());
    Item {
        status: 200,
        value: Some(value),
        stale: found.is_stale(),
        content_type,
        encoding,
        ..item
    }
}
