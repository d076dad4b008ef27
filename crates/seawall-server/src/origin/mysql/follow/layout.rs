//! Where a watch's key lies in the binlog's rows, which have no column names.

use anyhow::Result;

use super::migration::{ColumnPlace, NewColumn, TableName};
use crate::origin::mysql::Pool;
use crate::origin::mysql::json::text;
use crate::origin::mysql::schema::{self, Place};
use crate::origin::table::Column;
use crate::origin::watch::Watch;

pub(super) struct Layout {
    pub(super) place: Place,
    columns: Vec<Column>,
    /// MariaDB keeps a hidden column, after all the others, for each unique index on a long text,
    /// and two for system versioning.
    hidden: usize,
    /// The user has grants on some columns alone, so there may be more after the last that it sees.
    is_partial: bool,
    /// The table may have changed since, in a way that this does not show.
    pub(super) outdated: bool,
    /// The table may have gained a foreign key since.
    pub(super) may_cascade: bool,
}

impl Layout {
    /// The layout as the catalog has it now, which may be ahead of the binlog.
    pub(super) async fn find(pool: &Pool, watch: &Watch) -> Result<Self> {
        let place = schema::locate(pool, &watch.table.name).await?;
        let table = schema::describe(pool, &place).await?;
        let hashed = "Non_unique = 0 AND Seq_in_index = 1 AND Index_type = 'HASH'";
        let is_partial =
            pool.attempt(&format!("SELECT * FROM {} WHERE FALSE", table.quoted)).await?.is_err();
        let indexes =
            match pool.inspect(&format!("SHOW INDEX FROM {} WHERE {hashed}", table.quoted)).await {
                Err(_) if is_partial && !table.columns.is_empty() => Vec::new(),
                shown => shown?,
            };
        let hidden = indexes.iter().filter(|index| text(index, 2) != "PRIMARY").count();
        let definition = schema::definition(pool, &table.quoted).await;
        let versioned = definition.contains(" WITH SYSTEM VERSIONING")
            && !definition.contains("PERIOD FOR SYSTEM_TIME");
        let hidden = hidden + if versioned { 2 } else { 0 };
        let mut columns = Vec::new();
        for (column, number) in table.columns.into_iter().zip(schema::ordinals(pool, &place).await?)
        {
            columns.resize(number - 1, Column::default());
            columns.push(column);
        }
        Ok(Self { place, columns, hidden, is_partial, outdated: false, may_cascade: false })
    }

    pub(super) fn is_of(&self, database: &str, table: &str) -> bool {
        self.place.0.eq_ignore_ascii_case(database) && self.place.1.eq_ignore_ascii_case(table)
    }

    /// For a statement that was run in the database `current`.
    pub(super) fn is_named(&self, (database, table): &TableName, current: &str) -> bool {
        self.is_of(database.as_deref().unwrap_or(current), table)
    }

    /// The key's columns in a row of this many, unless the row is of another layout. A `MEMORY`
    /// table's indexes are hashes too, and have no hidden columns.
    pub(super) fn key(&self, watch: &Watch, width: usize) -> Option<Vec<(usize, &Column)>> {
        let found = |key| self.place_of(key).map(|at| (at, &self.columns[at]));
        let fits = [0, self.hidden].map(|hidden| self.columns.len() + hidden).contains(&width)
            || (self.is_partial && self.columns.len() < width);
        (fits && !self.outdated).then(|| watch.key.iter().map(found).collect())?
    }

    pub(super) fn place_of(&self, column: &Column) -> Option<usize> {
        self.columns.iter().position(|it| it.name == column.name)
    }

    /// `None` if the layout is not the one that the column was added to.
    pub(super) fn add(&mut self, new: &NewColumn) -> Option<()> {
        let find = |name| self.columns.iter().position(|it| it.name.eq_ignore_ascii_case(name));
        let at = match &new.place {
            _ if find(&new.name).is_some() => return None,
            ColumnPlace::First => 0,
            ColumnPlace::After(other) => find(other)? + 1,
            ColumnPlace::Last => self.columns.len(),
        };
        self.columns.insert(at, Column { name: new.name.clone(), ..Column::default() });
        Some(())
    }
}
