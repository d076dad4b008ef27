//! The server's settings that decide whether its binlog shows every change.

use std::collections::HashMap;

use anyhow::Result;

use crate::origin::mysql::Pool;
use crate::origin::mysql::json::text;

const QUERY: &str = "
    SHOW GLOBAL VARIABLES WHERE Variable_name IN (
        'server_id', 'server_uuid', 'hostname', 'log_bin', 'log_bin_compress', 'binlog_format',
        'binlog_row_image', 'gtid_mode', 'read_only', 'log_slave_updates', 'log_replica_updates',
        'wsrep_on')";

/// Managed services have neither `SET GLOBAL` nor a file of settings.
pub(super) const MANAGED: &str =
    "on a managed service, set it in the parameter group or the database's flags";

pub(super) struct Settings<'a> {
    pool: &'a Pool,
    values: HashMap<String, String>,
}

/// How to give a setting this value.
pub(super) fn set(name: &str, value: &str) -> String {
    format!(
        "run SET GLOBAL {name} = {value}, and put {name} = {value} in the server's config; {MANAGED}"
    )
}

impl<'a> Settings<'a> {
    pub(super) async fn read(pool: &'a Pool) -> Result<Self> {
        Ok(Self::of(pool, &pool.inspect(QUERY).await?))
    }

    /// As [`read`](Self::read), on the connection that a query would take.
    pub(super) async fn read_beside_queries(pool: &'a Pool) -> Result<Self, seawall::OriginError> {
        Ok(Self::of(pool, &pool.select(QUERY).await?))
    }

    fn of(pool: &'a Pool, rows: &[mysql_async::Row]) -> Self {
        let values = rows.iter().map(|row| (text(row, 0).into(), text(row, 1).into())).collect();
        Self { pool, values }
    }

    /// Empty if this server has no such setting.
    pub(super) fn get(&self, name: &str) -> &str {
        self.values.get(name).map_or("", String::as_str)
    }

    /// Tells one server from another. It is part of a stored position.
    pub(super) fn server(&self) -> String {
        let name = if self.pool.mariadb { "hostname" } else { "server_uuid" };
        format!("{}/{}", self.get("server_id"), self.get(name))
    }

    /// Each reason why rows could change unseen, with its cure.
    pub(super) async fn blind_spots(&self) -> Result<Vec<String>> {
        let mut causes = Vec::new();
        if self.get("binlog_format") != "ROW" {
            causes.push(format!("the binlog has statements; {}", set("binlog_format", "ROW")));
        }
        let renamed = self.values.contains_key("log_replica_updates");
        let updates = if renamed { "log_replica_updates" } else { "log_slave_updates" };
        if self.get(updates) == "OFF" && self.is_replica().await? {
            causes.push(format!(
                "it is a replica that logs nothing; put {updates} in its config and restart it, or \
                 give the primary's URL as `follow_url` and set `replica_lag`"
            ));
        }
        Ok(causes)
    }

    /// Whether it applies the changes of another server.
    async fn is_replica(&self) -> Result<bool> {
        if self.get("read_only") == "ON" || self.get("wsrep_on") == "ON" {
            return Ok(true);
        }
        if self.pool.mariadb {
            // Unlike SHOW SLAVE STATUS, this needs no privilege.
            let rows = self.pool.inspect("SHOW GLOBAL STATUS LIKE 'Slaves_running'").await?;
            return Ok(rows.iter().any(|row| text(row, 1) != "0"));
        }
        let (sql, running) = match self.values.contains_key("log_replica_updates") {
            true => ("SHOW REPLICA STATUS", "Replica_SQL_Running"),
            false => ("SHOW SLAVE STATUS", "Slave_SQL_Running"),
        };
        let channels = self.pool.inspect(sql).await?;
        Ok(channels.iter().any(|row| row.get::<String, _>(running).is_some_and(|it| it == "Yes")))
    }
}
