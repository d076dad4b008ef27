//! Reading and invalidating many keys.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::Response;
use base64::display::Base64Display;
use base64::prelude::BASE64_STANDARD;
use seawall::{Error, Lookup, MAX_BATCH_KEYS, Reservation};
use serde::de::{IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::App;
use super::access::Access;
use super::problem::Problem;
use super::shapes::{self, CachePath};
use crate::access::Right;
use crate::key::KeySpec;
use crate::node::{ensure_batch_fits, ensure_reply_fits, memory_for};
use crate::row::{Row, is_json};

/// Room for a full batch of the longest keys.
pub(super) const MAX_BODY: u64 = 16 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Keys<'a> {
    #[serde(borrow)]
    keys: Option<Capped<&'a RawValue>>,
    tags: Option<Capped<String>>,
    #[serde(default)]
    all: bool,
    #[serde(default)]
    soft: bool,
}

/// An array, of which one more than a full batch is kept. A body of `1,1,1` would otherwise take
/// many times its own size before it was found to be too long.
pub(super) struct Capped<T>(Vec<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Capped<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self(Vec::new()))
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for Capped<T> {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a sequence")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element()? {
            self.0.push(item);
            if self.0.len() > MAX_BATCH_KEYS {
                while items.next_element::<IgnoredAny>()?.is_some() {}
                break;
            }
        }
        Ok(self)
    }
}

/// What a request's body names.
enum Named {
    /// As they were spelled.
    Keys(Vec<String>),
    Tags(Vec<String>),
    AllSoftly,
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
    Text(&'a str),
    #[serde(serialize_with = "base64")]
    Bytes(&'a [u8]),
}

fn base64<S: Serializer>(bytes: &[u8], out: S) -> Result<S::Ok, S::Error> {
    out.collect_str(&Base64Display::new(bytes, &BASE64_STANDARD))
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
    access: Access,
    State(app): State<Arc<App>>,
    uri: Uri,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Problem> {
    let served = access.cache(&uri, Right::Read)?;
    let usage = r#"send {"keys": [...]}"#;
    let (Named::Keys(asked), _memory) = named(&app, &headers, body, usage).await? else {
        return Err(Problem::bad_request(usage));
    };
    let keys: Vec<_> = asked.iter().map(|text| canonical(&served.key, text)).collect();
    let valid: Vec<String> = keys.iter().flatten().cloned().collect();
    let mut found = served.cache.client(access.who).lookup_many(&valid).await?.into_iter();
    let answers: Vec<_> = keys
        .into_iter()
        .filter_map(|key| key.map_or_else(|e| Some(Err(e)), |_| found.next()))
        .collect();
    let rows = answers.iter().flatten().filter_map(Lookup::value);
    ensure_reply_fits(rows.map(AsRef::as_ref), "ask for fewer keys")?;
    let results = asked.iter().zip(&answers).map(|(key, answer)| item(key, answer)).collect();
    app.json(&Results { results })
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
    access: Access,
    State(app): State<Arc<App>>,
    uri: Uri,
    headers: HeaderMap,
    body: Body,
) -> Result<StatusCode, Problem> {
    let served = access.cache(&uri, Right::Invalidate)?;
    let usage = r#"send {"keys": [...]}, {"tags": [...]} or {"all": true}"#;
    let (named, _memory) = named(&app, &headers, body, usage).await?;
    match named {
        Named::Keys(asked) => {
            let keys = asked.iter().map(|text| canonical(&served.key, text));
            served.invalidate(&keys.collect::<Result<Vec<_>, _>>()?).await?;
        }
        Named::Tags(tags) if tags.is_empty() => {}
        Named::Tags(tags) => served.invalidate_tags(&tags).await?,
        Named::AllSoftly => served.cache.soft_clear().await?,
        Named::All => served.cache.clear().await?,
    }
    Ok(StatusCode::NO_CONTENT)
}

/// What the body names, and the memory for working on that.
async fn named(
    app: &App,
    headers: &HeaderMap,
    body: Body,
    usage: &str,
) -> Result<(Named, Reservation), Problem> {
    let (body, memory) = app.body(headers, body, (MAX_BODY, 2)).await?;
    let named = parse(&body, usage)?;
    drop(body);
    let needed = match &named {
        Named::Keys(names) | Named::Tags(names) => {
            memory_for(names.len(), names.iter().map(String::len).sum())
        }
        Named::AllSoftly | Named::All => 0,
    };
    memory.shrink(memory.bytes().saturating_sub(needed));
    memory.grow(needed - memory.bytes()).await?;
    Ok((named, memory))
}

fn parse(body: &[u8], usage: &str) -> Result<Named, Problem> {
    let wrong = |why: &dyn std::fmt::Display| Problem::bad_request(format!("{usage}: {why}"));
    let keys = match object(body).map_err(|error| wrong(&error))? {
        Keys { all: false, soft: true, .. } => return Err(wrong(&"`soft` goes only with `all`")),
        Keys { keys: Some(keys), tags: None, all: false, .. } => keys,
        Keys { keys: None, tags: Some(Capped(tags)), all: false, .. } => {
            return Ok(Named::Tags(tags));
        }
        Keys { keys: None, tags: None, all: true, soft } => {
            return Ok(if soft { Named::AllSoftly } else { Named::All });
        }
        _ => return Err(wrong(&"the body needs one of `keys`, `tags` and `all`")),
    };
    spellings(keys).map(Named::Keys)
}

/// Serde would also take an array for a struct.
pub(super) fn object<'a, T: Deserialize<'a>>(body: &'a [u8]) -> serde_json::Result<T> {
    match body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body).trim_ascii_start() {
        [b'[', ..] => Err(serde::de::Error::custom("the body must be an object")),
        body => serde_json::from_slice(body),
    }
}

/// A key that is a number is taken digit for digit.
pub(super) fn spellings(Capped(keys): Capped<&RawValue>) -> Result<Vec<String>, Problem> {
    ensure_batch_fits(keys.len())?;
    let spell = |key: &RawValue| match key.get().as_bytes()[0] {
        b'-' | b'0'..=b'9' => Ok(key.get().to_owned()),
        _ => serde_json::from_str(key.get())
            .map_err(|_| Problem::bad_request("each key is a string or a number")),
    };
    keys.into_iter().map(spell).collect()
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
        (None, Ok(text)) => (Value::Text(text), Some("text")),
        (None, Err(_)) => (Value::Bytes(row.body()), Some("base64")),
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
