//! A `[lists.NAME]` section.

use serde::{Deserialize, Serialize};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ListConfig {
    pub(crate) cache: String,
    pub(crate) score: String,
    #[serde(default)]
    pub(crate) order: Order,
    pub(crate) group: Option<String>,
    #[serde(default = "keep")]
    pub(crate) keep: usize,
    pub(crate) max_rows: Option<usize>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Order {
    Asc,
    #[default]
    Desc,
}

fn keep() -> usize {
    1000
}
