//! `[caches.NAME.hot_keys]`.

use anyhow::{Context, Result};
use seawall::HotKeyOptions;
use serde::Deserialize;

use crate::key::KeySpec;

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct HotKeysConfig {
    detect: Option<bool>,
    threshold: Option<u32>,
    copies: Option<bool>,
    keys: Vec<Spelling>,
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(untagged, expecting = "write each key as a whole number or in quotes")]
enum Spelling {
    Number(i64),
    Text(String),
}

impl HotKeysConfig {
    pub(crate) fn options(&self) -> HotKeyOptions {
        let mut options = HotKeyOptions::default();
        if let Some(detect) = self.detect {
            options = options.detect(detect);
        }
        if let Some(threshold) = self.threshold {
            options = options.threshold(threshold);
        }
        if let Some(copies) = self.copies {
            options = options.copies(copies);
        }
        options
    }

    /// The declared keys, as the cache spells them.
    pub(crate) fn keys(&self, spec: &KeySpec) -> Result<Vec<String>> {
        let canonical = |key: &Spelling| match key {
            Spelling::Number(number) => spec.canonical(&number.to_string()).map(Into::into),
            Spelling::Text(text) => spec.canonical(text).map(Into::into),
        };
        self.keys.iter().map(canonical).collect::<Result<_, _>>().context("hot_keys.keys")
    }
}
