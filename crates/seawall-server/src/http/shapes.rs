//! For the OpenAPI spec: the shapes that no type of the server's own has. The tests hold real
//! replies against them.
#![expect(dead_code, reason = "these are only described")]

use serde::Deserialize;
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

#[derive(IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct CachePath {
    /// The cache's name.
    #[param(example = "products")]
    cache: String,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct KeyPath {
    /// The cache's name.
    #[param(example = "products")]
    cache: String,
    /// A key of the cache's type. One of several columns is its parts joined by commas.
    #[param(example = "42")]
    key: String,
}

#[derive(Deserialize, ToSchema)]
#[serde(untagged)]
pub(super) enum Key {
    Text(String),
    Number(f64),
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Keys {
    #[schema(inline, max_items = 10_000, example = json!(["42", 43]))]
    keys: Vec<Key>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Tags {
    /// Each is `column=value`, for one of the cache's `tags`.
    tags: Vec<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct All {
    /// It must be true.
    all: bool,
    /// Keeps the old values, to serve as stale while the origin has no permit free.
    #[serde(default)]
    soft: bool,
}

#[derive(Deserialize, ToSchema)]
#[serde(untagged)]
pub(super) enum Invalidation {
    Keys(Keys),
    Tags(Tags),
    All(All),
}

/// A row, by column. From an HTTP origin it is whatever that sent, under its own content type.
#[derive(ToSchema)]
pub(super) struct Row(Value);

#[derive(ToSchema)]
pub(super) struct Explanation {
    /// The key's canonical spelling.
    key: String,
    #[schema(inline)]
    gate: Gate,
    /// Whether it is hot on this node.
    hot: bool,
    /// Whether this node is loading it.
    flight: bool,
    #[schema(required)]
    local: Option<Entry>,
    #[schema(required)]
    store: Option<Entry>,
    /// The time left on its lease, while some node holds that.
    #[schema(required)]
    lease_seconds: Option<f64>,
    open_writes: u32,
    /// Why the store could not be asked.
    #[schema(required)]
    store_error: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Gate {
    Off,
    NotReady,
    Maybe,
    Doubted,
    Absent,
}

#[derive(ToSchema)]
pub(super) struct Entry {
    #[schema(inline)]
    state: State,
    /// Whether it says that the origin has no such key.
    absence: bool,
    bytes: u64,
    age_seconds: f64,
    /// Negative once it is stale.
    fresh_seconds: f64,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum State {
    Fresh,
    Stale,
    Void,
}
