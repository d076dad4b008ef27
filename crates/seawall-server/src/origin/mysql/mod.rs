//! MySQL and MariaDB as an origin.
//!
//! Queries use the text protocol: one round trip, values as SQL prints them, and none of the
//! server's few prepared statements. Users' text reaches SQL only as hexadecimal literals.

mod access;
mod catalog;
mod collation;
mod custom;
mod error;
mod follow;
mod json;
mod literal;
mod pool;
mod ranks;
mod scan;
mod schema;
mod table;
mod url;
mod write;

use std::sync::Arc;

use anyhow::Result;

pub(super) use self::catalog::{constraints, fields, tables_read};
pub(super) use self::follow::Binlog;
pub(crate) use self::pool::Pool;
pub(super) use self::ranks::ranks;
pub(super) use self::scan::keys_by;
pub(super) use self::schema::{table, tables};
use super::{Rows, Serving, Sql};
use crate::config::CacheConfig;

pub(super) async fn rows(
    pool: &Arc<Pool>,
    sql: Sql<'_>,
    config: &CacheConfig,
    serving: Serving,
) -> Result<Rows> {
    match sql {
        Sql::Table(wanted) => {
            let keyed = schema::table(pool, wanted).await?.keyed(config)?;
            table::rows(pool, keyed, serving).await
        }
        Sql::Custom { load, keys } => custom::rows(pool, &load, keys, config, serving).await,
        Sql::Keys(keys) => custom::keys_only(pool, keys, config).await,
    }
}
