//! Following MySQL and MariaDB by the binlog: what it needs of the database. It leaves nothing there.

mod cell;
mod stream;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use mysql_async::{BinlogStreamRequest, Row};
use seawall::Budget;

use super::json::text;
use super::{Pool, literal, schema};
use crate::origin::follow::{Findings, Watch};
use crate::origin::table::Table;

pub(in crate::origin) struct Binlog {
    pool: Arc<Pool>,
    /// MySQL numbers its transactions, and says which of them have committed.
    gtids: bool,
}

impl Binlog {
    pub(in crate::origin) async fn connect(url: &str, budget: &Budget) -> Result<Self> {
        let mut binlog = Self { pool: Pool::open(url, budget).await?, gtids: false };
        binlog.gtids = binlog.setting("gtid_mode").await? == "ON";
        Ok(binlog)
    }

    pub(in crate::origin) async fn table(&self, name: &str) -> Result<Table> {
        schema::table(&self.pool, name).await
    }

    pub(in crate::origin) async fn logs(&self, watch: &Watch) -> Result<bool> {
        let (database, name) = schema::locate(&self.pool, &watch.table.name).await?;
        let sql = format!(
            "SELECT 1 FROM information_schema.tables \
             WHERE table_schema = {} AND table_name = {} AND table_type LIKE '%VIEW'",
            literal::text(&database),
            literal::text(&name)
        );
        Ok(self.pool.inspect(&sql).await?.is_empty())
    }

    /// Where nothing says when a logged commit becomes visible, it is allowed this long.
    pub(in crate::origin) fn least_lag(&self) -> Duration {
        Duration::from_secs(if self.pool.mariadb || self.gtids { 0 } else { 1 })
    }

    pub(in crate::origin) async fn examine(&self, watches: &[Watch]) -> Result<Findings> {
        let Findings { mut faults, mut notes } = Findings::default();
        let set = |name: &str, value: &str| {
            format!(
                "run SET GLOBAL {name} = {value}, and put {name} = {value} in the server's config"
            )
        };
        if self.setting("binlog_format").await? != "ROW" {
            faults.push(format!("the binlog has statements; {}", set("binlog_format", "ROW")));
        }
        if self.setting("log_bin_compress").await? == "ON" {
            faults.push(format!("the binlog is compressed; {}", set("log_bin_compress", "OFF")));
        }
        let minimal = self.setting("binlog_row_image").await? != "FULL";
        for Watch { table, key, .. } in watches {
            if minimal && key.iter().any(|column| !table.primary_key.contains(&column.name)) {
                let cure = set("binlog_row_image", "FULL");
                faults.push(format!("the binlog leaves out the key of {}; {cure}", table.name));
            }
            let definition = schema::definition(&self.pool, &table.quoted).await;
            let actions = ["DELETE CASCADE", "DELETE SET", "UPDATE CASCADE", "UPDATE SET"];
            if actions.iter().any(|action| definition.contains(&format!(" ON {action}"))) {
                notes.push(format!(
                    "rows of {0} that a foreign key deletes or changes are not in the binlog, and stay \
                     cached until their TTL; name the parent table beside {0} in `tables`",
                    table.name
                ));
            }
        }
        if self.setting("log_bin").await? == "ON" {
            faults.extend(self.access(watches).await.err().map(|fault| format!("{fault:#}")));
        } else {
            faults.push(
                "there is no binlog; put log_bin in the server's config, and restart it".into(),
            );
        }
        let updates = if self.pool.mariadb { "log_slave_updates" } else { "log_replica_updates" };
        if self.setting("read_only").await? == "ON" && self.setting(updates).await? == "OFF" {
            faults.push(format!(
                "it is a replica that logs nothing; put {updates} in its config, and restart it"
            ));
        }
        if !self.least_lag().is_zero() {
            notes.push(
                "without gtid_mode = ON, nothing says when a logged commit is visible, so each change \
                 is applied again a second later"
                    .into(),
            );
        }
        Ok(Findings { faults, notes })
    }

    /// Tries the privileges, and sees that no watched database is left out of the binlog.
    async fn access(&self, watches: &[Watch]) -> Result<()> {
        let user = self.value("SELECT CURRENT_USER()", 0).await?;
        let (name, host) = user.rsplit_once('@').unwrap_or((&user, "%"));
        let cure =
            format!("run GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO '{name}'@'{host}'");
        let status = self.status().await.with_context(|| cure.clone())?;
        // Registering as a replica is what takes the privilege. This stream ends at once.
        let (file, offset) = (text(&status, 0), text(&status, 1).parse()?);
        let request = request(&file, offset).with_non_blocking();
        self.pool.binlog(request).await.context(cure)?.close().await?;
        for watch in watches {
            let (database, _) = schema::locate(&self.pool, &watch.table.name).await?;
            let names = |index| text(&status, index).split(',').any(|name| name == database);
            anyhow::ensure!(
                (text(&status, 2).is_empty() || names(2)) && !names(3),
                "the binlog leaves out {database}; mend binlog_do_db or binlog_ignore_db in the server's config"
            );
        }
        Ok(())
    }

    /// The binlog's last file and its length, and the databases that are logged and left out.
    async fn status(&self) -> Result<Row> {
        let renamed = !self.pool.mariadb && self.pool.version >= (8, 2);
        let sql = if renamed { "SHOW BINARY LOG STATUS" } else { "SHOW MASTER STATUS" };
        self.pool.inspect(sql).await?.pop().context("there is no binlog")
    }

    /// Empty if this server has no such setting.
    async fn setting(&self, name: &str) -> Result<String> {
        self.value(&format!("SHOW GLOBAL VARIABLES LIKE '{name}'"), 1).await
    }

    async fn value(&self, sql: &str, column: usize) -> Result<String> {
        Ok(self
            .pool
            .inspect(sql)
            .await?
            .first()
            .map(|row| text(row, column).into())
            .unwrap_or_default())
    }
}

/// The server drops a replica when another connects with its number, so ours is far from the usual.
fn request(file: &str, offset: u64) -> BinlogStreamRequest<'_> {
    BinlogStreamRequest::new(fastrand::u32(1 << 31..))
        .with_filename(file.as_bytes())
        .with_pos(offset)
}
