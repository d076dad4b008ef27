//! Connections to one file. Each query runs on a blocking thread, and stops if its caller leaves.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode, OpenFlags};
use seawall::{Budget, OriginError, WriteOutcome};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

pub(crate) struct Pool {
    pub(crate) path: PathBuf,
    pub(super) timeout: Duration,
    idle: Mutex<Vec<Open>>,
    /// Held until a query has really stopped, which may be after its permit was given back.
    slots: Arc<Semaphore>,
    /// The one connection that writes, so that its commits can be told from all others.
    writer: Arc<tokio::sync::Mutex<Option<Open>>>,
    /// Counts its writes that changed more than one row, and the times that it or the file was
    /// replaced.
    pub(super) surprises: AtomicU64,
}

/// A connection, and the device and inode that the path had. It would go on reading that file after
/// another was moved into its place.
struct Open(Connection, Option<(u64, u64)>);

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
            writer: Arc::default(),
            surprises: AtomicU64::new(0),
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
        blocking(move |left| {
            let _slot = slot;
            let mut db = pool.idle.lock().pop();
            let result = pool.run_on(&mut db, left, job);
            pool.idle.lock().extend(db);
            result
        })
        .await
    }

    /// As [`run`](Self::run), on the connection that writes.
    pub(super) async fn write<T: Send + 'static>(
        self: &Arc<Self>,
        job: impl FnOnce(&mut Connection, &CancellationToken) -> Result<T, OriginError> + Send + 'static,
    ) -> Result<T, OriginError> {
        let (pool, mut db) = (self.clone(), self.writer.clone().lock_owned().await);
        blocking(move |left| {
            let before = db.as_ref().map_or(0, |db| db.0.total_changes());
            let result = pool.run_on(&mut db, left, job);
            if db.as_ref().is_none_or(|db| db.0.total_changes() > before + 1) {
                pool.surprises.fetch_add(1, SeqCst);
            }
            result
        })
        .await
    }

    /// Connects if `place` is empty, and leaves it empty unless the connection can be used again.
    fn run_on<T>(
        &self,
        place: &mut Option<Open>,
        left: CancellationToken,
        job: impl FnOnce(&mut Connection, &CancellationToken) -> Result<T, OriginError>,
    ) -> Result<T, OriginError> {
        let file = self.path.metadata().ok().map(|it| (it.dev(), it.ino()));
        if place.take_if(|open| open.1 != file).is_some() {
            self.surprises.fetch_add(1, SeqCst);
        }
        let db = place.take().map_or_else(|| self.connect(), |open| Ok(open.0));
        let mut db = db.map_err(failure)?;
        let watched = left.clone();
        db.progress_handler(1000, Some(move || watched.is_cancelled())).map_err(failure)?;
        let result = job(&mut db, &left);
        // Closing a connection is the one rollback that cannot fail.
        *place = db.is_autocommit().then_some(Open(db, file));
        result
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

/// Runs `job` on a blocking thread, with a token that is cancelled if the caller leaves.
async fn blocking<T: Send + 'static>(
    job: impl FnOnce(CancellationToken) -> Result<T, OriginError> + Send + 'static,
) -> Result<T, OriginError> {
    let left = CancellationToken::new();
    let _cancel_on_drop = left.clone().drop_guard();
    tokio::task::spawn_blocking(move || job(left)).await?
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
