//! SQLite as an origin.

mod catalog;
mod custom;
mod follow;
mod json;
mod pool;
mod ranks;
mod scan;
mod schema;
mod table;
mod write;

use std::sync::Arc;

use anyhow::Result;

pub(super) use self::catalog::{constraints, fields, tables_read};
pub(super) use self::follow::Commits;
pub(crate) use self::pool::Pool;
pub(super) use self::ranks::ranks;
pub(super) use self::scan::keys_by;
use super::{Rows, Serving, Sql, Table};
use crate::config::CacheConfig;

pub(super) async fn rows(
    pool: &Arc<Pool>,
    sql: Sql<'_>,
    config: &CacheConfig,
    serving: Serving,
) -> Result<Rows> {
    match sql {
        Sql::Table(wanted) => {
            let found = table(pool, wanted).await?;
            table::rows(pool, found.keyed(config)?, serving).await
        }
        Sql::Custom { load, keys } => custom::rows(pool, &load, keys, config, serving).await,
        Sql::Keys(keys) => custom::keys_only(pool, keys, config).await,
    }
}

pub(super) async fn table(pool: &Arc<Pool>, wanted: &str) -> Result<Table> {
    let wanted = wanted.to_owned();
    pool.inspect(move |db| schema::table(db, &wanted)).await
}

pub(super) async fn tables(pool: &Arc<Pool>) -> Result<Vec<Table>> {
    // A view or a virtual table may be unreadable, which is no reason to leave out the rest.
    pool.inspect(|db| {
        Ok(schema::names(db)?.iter().flat_map(|name| schema::table(db, name)).collect())
    })
    .await
}
