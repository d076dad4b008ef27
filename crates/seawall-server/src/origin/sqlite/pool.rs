//! Connections to one file. Each query runs on a blocking thread, and stops if its caller leaves.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode, OpenFlags};
use seawall::{Budget, OriginError, WriteOutcome};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

pub(crate) struct Pool {
    pub(crate) path: PathBuf,
    timeout: Duration,
    idle: Mutex<Vec<Connection>>,
    /// Held until a query has really stopped, which may be after its permit was given back.
    slots: Arc<Semaphore>,
}

impl Pool {
    pub(crate) async fn open(path: &Path, budget: &Budget) -> Result<Arc<Self>> {
        let shown = path.display();
        ensure!(
            path.is_file(),
            "there is no SQLite file at {shown}; check the path, or use a postgres:// URL"
        );
        let pool = Arc::new(Self {
            path: path.canonicalize()?,
            timeout: budget.timeout(),
            idle: Mutex::default(),
            slots: Arc::new(Semaphore::new(budget.concurrency() as usize)),
        });
        let read = pool.inspect(|db| Ok(db.execute_batch("SELECT count(*) FROM sqlite_schema")?));
        read.await.with_context(|| format!("cannot read {shown} as a SQLite database"))?;
        Ok(pool)
    }

    /// Runs `job`, which is told if its caller has left.
    pub(super) async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        job: impl FnOnce(&mut Connection, &CancellationToken) -> Result<T, OriginError> + Send + 'static,
    ) -> Result<T, OriginError> {
        let (pool, slot) = (self.clone(), self.slots.clone().acquire_owned().await?);
        let left = CancellationToken::new();
        let _cancel_on_drop = left.clone().drop_guard();
        let task = tokio::task::spawn_blocking(move || {
            let _slot = slot;
            let idle = pool.idle.lock().pop();
            let mut db = idle.map_or_else(|| pool.connect(), Ok).map_err(failure)?;
            let watched = left.clone();
            db.progress_handler(1000, Some(move || watched.is_cancelled())).map_err(failure)?;
            let result = job(&mut db, &left);
            // Closing a connection is the one rollback that cannot fail.
            if db.is_autocommit() {
                pool.idle.lock().push(db);
            }
            result
        });
        task.await?
    }

    /// Runs a job of start-up, whose errors are for people.
    pub(super) async fn inspect<T: Send + 'static>(
        self: &Arc<Self>,
        job: impl FnOnce(&mut Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let outcome = self.run(|db, _| Ok(job(db))).await.map_err(|error| anyhow!("{error}"))?;
        // rusqlite's causes only repeat its message as a code.
        outcome.map_err(|error| anyhow!("{error}"))
    }

    fn connect(&self) -> rusqlite::Result<Connection> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let db = Connection::open_with_flags(&self.path, flags)?;
        db.busy_timeout(self.timeout)?;
        db.set_prepared_statement_cache_capacity(256);
        db.pragma_update(None, "foreign_keys", true)?;
        Ok(db)
    }
}

/// Writes run in a transaction, so one that fails has changed nothing, unless the disk failed.
pub(super) fn failure(error: rusqlite::Error) -> OriginError {
    let message = format!("SQLite: {error}");
    match error.sqlite_error_code() {
        Some(ErrorCode::ConstraintViolation) => OriginError::conflict(message),
        Some(ErrorCode::TypeMismatch | ErrorCode::TooBig) => OriginError::bad_value(message),
        Some(ErrorCode::SystemIoFailure) => message.into(),
        _ => OriginError::from(message).with_outcome(WriteOutcome::NotCommitted),
    }
}
