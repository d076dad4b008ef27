//! Following MySQL and MariaDB by the binlog: what it needs of the database. It leaves nothing there.

mod barrier;
mod cell;
mod layout;
mod migration;
mod settings;
mod stream;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use mysql_async::{BinlogStreamRequest, Row};
use parking_lot::Mutex;
use seawall::Budget;

use self::settings::{MANAGED, Settings, set};
use super::json::text;
use super::{Pool, access, literal, schema};
use crate::origin::follow::ensure_same_rows;
use crate::origin::table::Table;
use crate::origin::watch::Watch;
use crate::origin::{Findings, Login};

pub(in crate::origin) struct Binlog {
    pool: Arc<Pool>,
    /// The caches' connections, unless those may lead to a replica.
    reads: Mutex<Option<Arc<Pool>>>,
    /// MySQL numbers its transactions, and says which of them have committed.
    gtids: bool,
}

impl Binlog {
    pub(in crate::origin) async fn connect(login: Login<'_>, budget: &Budget) -> Result<Self> {
        let pool = Pool::open(login, budget).await?;
        let gtids = Settings::read(&pool).await?.get("gtid_mode") == "ON";
        Ok(Self { pool, reads: Mutex::default(), gtids })
    }

    /// Says which connections the caches read by. `lagging` allows those to lead to a replica.
    pub(in crate::origin) async fn for_reads_of(
        self,
        reads: &Arc<Pool>,
        lagging: bool,
    ) -> Result<Self> {
        let in_step = lagging || self.is_server_of(reads).await?;
        ensure_same_rows([&self.pool.database, &reads.database], in_step)?;
        Ok(Self { reads: (!lagging).then(|| reads.clone()).into(), ..self })
    }

    /// The caches have new connections to the same server.
    pub(in crate::origin) fn read_by(&self, reads: &Arc<Pool>) {
        self.reads.lock().iter_mut().for_each(|old| *old = reads.clone());
    }

    async fn is_server_of(&self, reads: &Pool) -> Result<bool> {
        Ok(Settings::read(&self.pool).await?.server() == Settings::read(reads).await?.server())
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
        let settings = Settings::read(&self.pool).await?;
        let (mut faults, mut notes) = (Vec::new(), Vec::new());
        if settings.get("log_bin") == "ON" {
            faults.extend(self.access(watches).await.err().map(|fault| format!("{fault:#}")));
        } else {
            faults.push(
                "there is no binlog; put log_bin in the server's config, and restart it; on RDS, \
                 turn automated backups on; on Aurora, set binlog_format in the parameter group"
                    .into(),
            );
        }
        faults.extend(settings.blind_spots().await.unwrap_or_else(|it| vec![format!("{it:#}")]));
        if settings.get("log_bin_compress") == "ON" {
            faults.push(format!("the binlog is compressed; {}", set("log_bin_compress", "OFF")));
        }
        let minimal = settings.get("binlog_row_image") != "FULL";
        for Watch { table, key, .. } in watches {
            if minimal && key.iter().any(|column| !table.primary_key.contains(&column.name)) {
                let cure = set("binlog_row_image", "FULL");
                faults.push(format!("the binlog leaves out the key of {}; {cure}", table.name));
            }
            notes.extend(self.cascade_note(table).await.filter(|note| !notes.contains(note)));
        }
        faults.dedup();
        if !self.least_lag().is_zero() {
            notes.push(
                "without gtid_mode = ON, nothing says when a logged commit is visible, so each change \
                 is applied again a second later"
                    .into(),
            );
        }
        Ok(Findings { faults, notes })
    }

    /// A warning, if a foreign key deletes or changes the table's rows.
    async fn cascade_note(&self, table: &Table) -> Option<String> {
        let definition = schema::definition(&self.pool, &table.quoted).await;
        let actions = ["DELETE CASCADE", "DELETE SET", "UPDATE CASCADE", "UPDATE SET"];
        actions.iter().any(|action| definition.contains(&format!(" ON {action}"))).then(|| {
            format!(
                "rows of {0} that a foreign key deletes or changes are not in the binlog, and stay \
                 cached until their TTL; name the parent table beside {0} in `tables`",
                table.name
            )
        })
    }

    /// Tries the privileges, and sees that no watched database is left out of the binlog.
    async fn access(&self, watches: &[Watch]) -> Result<()> {
        let user = access::grantee(&self.pool).await?;
        let cure = format!("run GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {user}");
        let status = self.status().await.with_context(|| cure.clone())?;
        // Registering as a replica is what takes the privilege. This stream ends at once.
        let (file, offset) = (text(&status, 0), text(&status, 1).parse()?);
        let request = request(&file, offset).with_non_blocking();
        self.pool.binlog(request).await.context(cure)?.close().await?;
        for watch in watches {
            let (database, _) = schema::locate(&self.pool, &watch.table.name).await?;
            let names = |index| text(&status, index).split(',').any(|name| name == database);
            ensure!(
                (text(&status, 2).is_empty() || names(2)) && !names(3),
                "the binlog leaves out {database}; mend binlog_do_db or binlog_ignore_db in the server's config; {MANAGED}"
            );
        }
        Ok(())
    }

    /// The binlog's last file and its length, and the databases that are logged and left out.
    async fn status(&self) -> Result<Row> {
        self.pool.inspect(status_query(&self.pool)).await?.pop().context("there is no binlog")
    }

    /// The first column of the first row.
    async fn value(&self, sql: &str) -> Result<String> {
        Ok(self.pool.inspect(sql).await?.first().map(|row| text(row, 0).into()).unwrap_or_default())
    }
}

fn status_query(pool: &Pool) -> &'static str {
    let renamed = !pool.mariadb && pool.version >= (8, 2);
    if renamed { "SHOW BINARY LOG STATUS" } else { "SHOW MASTER STATUS" }
}

/// The server drops a replica when another connects with its number, so ours is far from the usual.
fn request(file: &str, offset: u64) -> BinlogStreamRequest<'_> {
    BinlogStreamRequest::new(fastrand::u32(1 << 31..))
        .with_filename(file.as_bytes())
        .with_pos(offset)
}
