//! Where the binlog ends, for a reader who must see every commit. A commit is in the binlog before any
//! query sees it.

use std::sync::Arc;

use parking_lot::Mutex;
use seawall::OriginError;
use tokio::time::{Duration, Instant};

use super::stream::{Position, number};
use super::{Binlog, Settings, status_query};
use crate::origin::follow::{IsReached, LogEnd};
use crate::origin::mysql::Pool;
use crate::origin::mysql::json::text;

/// How often to ask which server it is, so that a barrier is one query.
const IDENTIFY_EVERY: Duration = Duration::from_secs(1);

pub(in crate::origin) struct BinlogEnd {
    pool: Arc<Pool>,
    server: Mutex<Option<(String, Instant)>>,
}

impl Binlog {
    pub(in crate::origin) fn log_end(&self) -> BinlogEnd {
        BinlogEnd { pool: self.pool.clone(), server: Mutex::default() }
    }
}

impl BinlogEnd {
    async fn server(&self) -> Result<String, OriginError> {
        let known = self.server.lock().clone().filter(|(_, at)| at.elapsed() < IDENTIFY_EVERY);
        if let Some((server, _)) = known {
            return Ok(server);
        }
        let server = Settings::read_beside_queries(&self.pool).await?.server();
        *self.server.lock() = Some((server.clone(), Instant::now()));
        Ok(server)
    }
}

impl LogEnd for BinlogEnd {
    async fn ask(&self) -> Result<IsReached, OriginError> {
        let (server, pool) = (self.server().await?, self.pool.clone());
        let status = pool.select(status_query(&pool)).await?.pop().ok_or("there is no binlog")?;
        let end = number(&text(&status, 0), text(&status, 1).parse()?);
        Ok(Box::new(move |position| {
            let Ok(at) = serde_json::from_str::<Position>(position) else { return false };
            // This connection may have stayed with a primary that was replaced.
            if at.server != server {
                pool.reconnect();
            }
            at.server == server && number(&at.file, at.offset) >= end
        }))
    }
}
