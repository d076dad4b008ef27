//! The source of a computed cache: nothing at all, or a query that only lists its keys.

use anyhow::{Result, ensure};
use seawall::{KeyScan, Origin, OriginError};

use super::{Findings, Rows};
use crate::config::CacheConfig;
use crate::key::{KeySpec, KeyType};
use crate::row::Row;

const SOURCE: &str = "computed by the application";

/// A database's way to scan, with all that the scan borrows.
struct KeyList<S> {
    state: S,
    scan: fn(&S) -> KeyScan<'_, String>,
}

/// Refuses the fields that would say where values come from, and gives the type of the keys.
pub(crate) fn key_spec(config: &CacheConfig) -> Result<KeySpec> {
    let unfit = [
        ("table", config.table.is_some()),
        ("load", config.load.is_some()),
        ("path", config.path.is_some()),
        ("keys_path", config.keys_path.is_some()),
        ("key", !config.key.is_empty()),
        ("writable", config.writable),
        ("tags", !config.tags.is_empty()),
    ];
    for (field, is_set) in unfit {
        ensure!(
            !is_set,
            "a computed cache gets its values and tags from its callers; remove `{field}`"
        );
    }
    let types = Some(config.key_type.clone()).filter(|types| !types.is_empty());
    Ok(KeySpec(types.unwrap_or(vec![KeyType::Text])))
}

impl Rows {
    pub(crate) fn computed(config: &CacheConfig) -> Result<Self> {
        let (key, findings) = (key_spec(config)?, Findings::default());
        Ok(Self { origin: None, key, source: SOURCE.into(), columns: Vec::new(), findings })
    }

    pub(super) fn computed_with_keys<S: Send + Sync + 'static>(
        key: KeySpec,
        state: S,
        scan: fn(&S) -> KeyScan<'_, String>,
    ) -> Self {
        Self::new(KeyList { state, scan }, key, SOURCE.into())
    }
}

impl<S: Send + Sync + 'static> Origin<String, Row> for KeyList<S> {
    async fn load(&self, _: &String) -> Result<Option<Row>, OriginError> {
        Err(OriginError::declined("a computed cache loads nothing"))
    }

    fn keys(&self) -> Option<KeyScan<'_, String>> {
        Some((self.scan)(&self.state))
    }
}
