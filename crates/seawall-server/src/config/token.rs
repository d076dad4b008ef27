//! A `[tokens.NAME]` section.

use std::path::PathBuf;

use serde::Deserialize;

use super::one_or_more;

#[derive(Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct TokenConfig {
    /// Several hold side by side, while clients move from one to the next.
    #[serde(default, deserialize_with = "one_or_more")]
    pub(crate) secret: Vec<String>,
    pub(crate) secret_file: Option<PathBuf>,
    pub(crate) caches: Option<Vec<String>>,
    #[serde(default = "only_read", deserialize_with = "one_or_more")]
    pub(crate) may: Vec<Right>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Right {
    Read,
    /// To compute and set the values of a computed cache.
    Fill,
    Invalidate,
    /// To change rows in the origin.
    Write,
    /// All the others, and to warm a cache, rebuild its filter and reload the config.
    Admin,
}

fn only_read() -> Vec<Right> {
    vec![Right::Read]
}
