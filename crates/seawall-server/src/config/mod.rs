//! The config file's shape. A field that is left out takes the library's default.

mod depends;
mod file;
mod hot_keys;
mod list;
mod restart;
mod token;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytesize::ByteSize;
use humantime_serde::Serde;
use serde::{Deserialize, Deserializer};

pub(crate) use self::depends::DependsConfig;
pub(crate) use self::list::{ListConfig, Order};
pub(crate) use self::token::{Right, TokenConfig};
use crate::client::TrustedProxies;
use crate::key::KeyType;
use crate::secret::Password;

type Span = Option<Serde<Duration>>;

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Config {
    pub(crate) server: ServerConfig,
    pub(crate) tokens: BTreeMap<String, TokenConfig>,
    pub(crate) store: Option<StoreConfig>,
    pub(crate) limits: LimitsConfig,
    pub(crate) origins: BTreeMap<String, OriginConfig>,
    pub(crate) caches: BTreeMap<String, CacheConfig>,
    pub(crate) lists: BTreeMap<String, ListConfig>,
    /// What a relative path starts from.
    #[serde(skip)]
    pub(crate) folder: PathBuf,
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ServerConfig {
    pub(crate) http: String,
    pub(crate) resp: Option<String>,
    pub(crate) tls_cert: Option<PathBuf>,
    pub(crate) tls_key: Option<PathBuf>,
    pub(crate) threads: Option<std::num::NonZeroU8>,
    pub(crate) read_token: Option<String>,
    pub(crate) admin_token: Option<String>,
    pub(crate) trusted_proxies: TrustedProxies,
    pub(crate) max_connections: std::num::NonZeroU32,
    #[serde(with = "humantime_serde")]
    pub(crate) client_timeout: Duration,
    pub(crate) request_memory: Option<ByteSize>,
    pub(crate) snapshot: Option<PathBuf>,
}

impl Default for ServerConfig {
    fn default() -> Self {
        Self {
            http: "127.0.0.1:7480".into(),
            resp: None,
            tls_cert: None,
            tls_key: None,
            threads: None,
            read_token: None,
            admin_token: None,
            trusted_proxies: TrustedProxies::default(),
            max_connections: const { std::num::NonZeroU32::new(16_384).expect("not zero") },
            client_timeout: Duration::from_secs(30),
            request_memory: None,
            snapshot: None,
        }
    }
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct StoreConfig {
    pub(crate) url: String,
    pub(crate) password: Option<String>,
    pub(crate) password_file: Option<PathBuf>,
    pub(crate) prefix: Option<String>,
    pub(crate) timeout: Span,
    pub(crate) nodes: Option<u32>,
    pub(crate) after_failover: Option<AfterFailover>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum AfterFailover {
    Repair,
    Clear,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct LimitsConfig {
    pub(crate) client: Option<u32>,
    pub(crate) client_misses: Option<u32>,
    pub(crate) node: Option<u32>,
    pub(crate) store: Option<u32>,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct OriginConfig {
    pub(crate) url: String,
    pub(crate) password: Option<String>,
    pub(crate) password_file: Option<PathBuf>,
    pub(crate) timeout: Span,
    pub(crate) concurrency: Option<u32>,
    pub(crate) adaptive: Option<bool>,
    pub(crate) rate: Option<u32>,
    pub(crate) wait: Span,
    #[serde(default)]
    pub(crate) follow: bool,
    pub(crate) follow_url: Option<String>,
    pub(crate) replica_lag: Span,
    #[serde(default)]
    pub(crate) headers: BTreeMap<String, String>,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct CacheConfig {
    pub(crate) origin: Option<String>,
    pub(crate) computed: bool,
    pub(crate) compute_timeout: Span,
    pub(crate) table: Option<String>,
    pub(crate) columns: Option<Vec<String>>,
    #[serde(rename = "where")]
    pub(crate) condition: Option<String>,
    pub(crate) many: bool,
    pub(crate) order_by: Option<String>,
    pub(crate) max_rows: Option<std::num::NonZeroU32>,
    pub(crate) load: Option<String>,
    pub(crate) keys: Option<String>,
    #[serde(deserialize_with = "one_or_more")]
    pub(crate) tables: Vec<String>,
    pub(crate) depends: Vec<DependsConfig>,
    pub(crate) path: Option<String>,
    pub(crate) keys_path: Option<String>,
    #[serde(deserialize_with = "one_or_more")]
    pub(crate) key: Vec<String>,
    #[serde(deserialize_with = "key_types")]
    pub(crate) key_type: Vec<KeyType>,
    pub(crate) writable: bool,
    #[serde(deserialize_with = "one_or_more")]
    pub(crate) tags: Vec<String>,
    pub(crate) ttl: Span,
    pub(crate) jitter: Option<f64>,
    pub(crate) absent_ttl: Span,
    pub(crate) stale_while_revalidate: Span,
    pub(crate) stale_if_error: Span,
    pub(crate) early_refresh: Option<f64>,
    pub(crate) lease: Span,
    pub(crate) consistency: Option<Consistency>,
    pub(crate) max_lag: Span,
    pub(crate) local_memory: Option<ByteSize>,
    pub(crate) max_value: Option<ByteSize>,
    pub(crate) rate: Option<u32>,
    pub(crate) cost: Option<u32>,
    pub(crate) concurrency: Option<u32>,
    pub(crate) audit_rate: Option<f64>,
    pub(crate) filter: FilterConfig,
    pub(crate) hot_keys: hot_keys::HotKeysConfig,
}

impl OriginConfig {
    pub(crate) fn password(&self, folder: &Path) -> anyhow::Result<Password> {
        Password::of(self.password.as_ref(), self.password_file.as_ref(), folder)
    }

    /// Whether the two read one log in the same way, whatever their budgets.
    pub(crate) fn follows_like(&self, other: &Self) -> bool {
        let Self { timeout, concurrency, adaptive, rate, wait, .. } = *self;
        *self == Self { timeout, concurrency, adaptive, rate, wait, ..other.clone() }
    }
}

impl CacheConfig {
    /// The fields that the database is asked about when the cache is opened, as text to compare.
    pub(crate) fn source(&self) -> String {
        let rows = (&self.table, &self.columns, &self.condition, self.load(), &self.path);
        let many = (self.many, &self.order_by, self.max_rows);
        let keys = (&self.key, &self.key_type, self.keys(), &self.keys_path);
        let changes = (&self.tables, &self.depends, &self.tags, self.writable);
        serde_json::json!([self.computed, rows, many, keys, changes, self.max_value()]).to_string()
    }

    pub(crate) fn computed() -> Self {
        Self { computed: true, ..Self::default() }
    }

    /// The most rows of one key, if a key may have several.
    pub(crate) fn max_rows(&self) -> Option<usize> {
        self.many.then(|| self.max_rows.map_or(1000, |rows| rows.get() as usize))
    }

    /// The user's own query, without what would keep it from being a subquery.
    pub(crate) fn load(&self) -> Option<&str> {
        self.load.as_deref().map(bare)
    }

    pub(crate) fn keys(&self) -> Option<&str> {
        self.keys.as_deref().map(bare)
    }

    /// Refuses the fields of a shape that do not go together, whatever the origin.
    pub(crate) fn check_shape(&self) -> anyhow::Result<()> {
        let is_table = self.table.is_some();
        let misfits = [
            (self.columns.is_some() && !is_table, "`columns` goes with `table`"),
            (self.condition.is_some() && !is_table, "`where` goes with `table`"),
            (self.many && !is_table && self.load.is_none(), "`many` goes with `table` or `load`"),
            (self.order_by.is_some() && !self.many, "`order_by` goes with `many = true`"),
            (self.max_rows.is_some() && !self.many, "`max_rows` goes with `many = true`"),
            (
                self.many && is_table && self.key.is_empty(),
                "`many` needs a `key`: the columns that its rows have in common",
            ),
            (
                self.many && self.writable,
                "a cache of `many` rows cannot be writable; write each row through a cache by its \
                 primary key, and this one hears of it",
            ),
            (
                self.many && (self.keys.is_some() || self.filter.is_wanted()),
                "with `many`, a key that has no rows is an empty array, so there is no filter; \
                 remove `keys` and `filter`",
            ),
        ];
        let misfit = misfits.into_iter().find(|(is_wrong, _)| *is_wrong);
        misfit.map_or(Ok(()), |(_, rule)| Err(anyhow::Error::msg(rule)))
    }

    pub(crate) fn max_value(&self) -> u64 {
        self.max_value.map_or(4 << 20, |size| size.0)
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Consistency {
    Local,
    Safe,
    Strict,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct FilterConfig {
    pub(crate) enabled: Option<bool>,
    pub(crate) trust: bool,
    pub(crate) fp_rate: Option<f64>,
    pub(crate) capacity: Option<u64>,
    pub(crate) kind: Option<seawall::FilterKind>,
    pub(crate) mirror: Option<bool>,
    pub(crate) build_memory: Option<ByteSize>,
    pub(crate) max_sub_filters: Option<u32>,
    pub(crate) verify_rate: Option<f64>,
    pub(crate) rebuild_every: Span,
}

impl FilterConfig {
    /// Whether the config asks for a filter outright.
    pub(crate) fn is_wanted(&self) -> bool {
        self.trust || self.enabled == Some(true)
    }
}

/// A name as the key of a TOML table.
pub(crate) fn toml_key(name: &str) -> String {
    match name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c)) {
        true => name.into(),
        false => toml::Value::from(name).to_string(),
    }
}

fn bare(sql: &str) -> &str {
    sql.trim().trim_end_matches(';')
}

/// The key types that a config can name. The others come only from a column.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum StatedKeyType {
    Int,
    Uuid,
    Text,
    TextNocase,
}

fn key_types<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<KeyType>, D::Error> {
    let kind = |stated| match stated {
        StatedKeyType::Int => KeyType::Int,
        StatedKeyType::Uuid => KeyType::Uuid,
        StatedKeyType::Text => KeyType::Text,
        StatedKeyType::TextNocase => KeyType::TextNocase,
    };
    Ok(one_or_more(deserializer)?.into_iter().map(kind).collect())
}

/// Takes `"a"` as `["a"]`.
fn one_or_more<'de, D, T>(deserializer: D) -> Result<Vec<T>, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de>,
{
    let list = match toml::Value::deserialize(deserializer)? {
        toml::Value::Array(list) => list,
        one => vec![one],
    };
    let invalid = |error: toml::de::Error| serde::de::Error::custom(error.message());
    list.into_iter().map(|item| item.try_into().map_err(invalid)).collect()
}
