//! A `[[caches.NAME.depends]]` section.

use serde::{Deserialize, Serialize};

use super::one_or_more;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct DependsConfig {
    pub(crate) table: String,
    pub(crate) column: String,
    /// A computed cache may leave it to its callers' tags.
    pub(crate) field: Option<String>,
    #[serde(default, deserialize_with = "one_or_more")]
    pub(crate) columns: Vec<String>,
    pub(crate) origin: Option<String>,
}
