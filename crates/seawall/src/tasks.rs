//! The owner of a cache's tasks.
//!
//! A task that nobody owns outlives its cache, or is cut off in the middle of a write. So the parts
//! of a cache spawn through this handle, which knows what a shutdown must do with each task.
//! One that runs for as long as the cache does is started again if it panics.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;
use tracing::Instrument;

use crate::health::Health;
use crate::key::Name;
use crate::{Error, ErrorKind};

/// The pause after a panic, so that one which comes again at once does not take a whole core.
const AFTER_PANIC: Duration = Duration::from_millis(250);

/// Runs one round of a task that must go on. After a panic it logs, pauses and gives `None`.
pub(crate) async fn survive<T>(what: &str, round: impl Future<Output = T>) -> Option<T> {
    let outcome = AssertUnwindSafe(round).catch_unwind().await.ok();
    if outcome.is_none() {
        tracing::error!("{what} panicked, and is started again");
        tokio::time::sleep(AFTER_PANIC).await;
    }
    outcome
}

/// Clones share the tasks.
#[derive(Clone)]
pub(crate) struct Tasks {
    cache: Name,
    health: Arc<Health>,
    runtime: Handle,
    /// Cancelled when a shutdown begins.
    closing: CancellationToken,
    /// Cancelled when the cache is shut down or its last handle is dropped.
    stopped: CancellationToken,
    /// Loads and writes, which a shutdown lets finish.
    work: TaskTracker,
    /// Writes of unknown outcome, until their deadlines.
    unsettled: TaskTracker,
    /// Tasks that still have something to tell the store after they are stopped.
    shutdown_tasks: TaskTracker,
}

impl Tasks {
    /// Every task will run on the runtime that this is called in.
    pub(crate) fn new(cache: Name, health: Arc<Health>) -> Self {
        Self {
            cache,
            health,
            runtime: Handle::current(),
            closing: CancellationToken::new(),
            stopped: CancellationToken::new(),
            work: TaskTracker::new(),
            unsettled: TaskTracker::new(),
            shutdown_tasks: TaskTracker::new(),
        }
    }

    /// Fails once a shutdown has begun. Call it before starting a load or a write.
    pub(crate) fn check_open(&self) -> Result<(), Error> {
        if self.work.is_closed() { Err(self.closed()) } else { Ok(()) }
    }

    pub(crate) fn closed(&self) -> Error {
        Error::new(ErrorKind::Closed, format!("cache {:?} is shut down", self.cache))
    }

    /// Returns once a shutdown has begun.
    pub(crate) async fn closing(&self) {
        self.closing.cancelled().await;
    }

    /// Runs a load or a write to its end, whatever becomes of the caller.
    pub(crate) fn spawn_work<T>(&self, task: T) -> JoinHandle<T::Output>
    where
        T: Future<Output: Send> + Send + 'static,
    {
        self.work.spawn_on(task.in_current_span(), &self.runtime)
    }

    /// Makes a shutdown wait for work on the caller's own task, until the token is dropped.
    pub(crate) fn track_work(&self) -> TaskTrackerToken {
        self.work.token()
    }

    /// Counts a write whose outcome is unknown, until the token is dropped.
    pub(crate) fn track_unsettled(&self) -> TaskTrackerToken {
        self.unsettled.token()
    }

    /// Whether no load, computation or write is under way or may still commit.
    pub(crate) fn is_idle(&self) -> bool {
        self.work.is_empty() && self.unsettled.is_empty()
    }

    /// Runs a task until it ends or the cache stops.
    pub(crate) fn spawn_background(&self, task: impl Future<Output: Send> + Send + 'static) {
        self.runtime.spawn(self.stopped.clone().run_until_cancelled_owned(task));
    }

    /// Runs `part` until the cache stops. `what` names it if it panics.
    pub(crate) fn keep_running<P, T>(&self, what: &'static str, part: Arc<P>, run: fn(Arc<P>) -> T)
    where
        P: Send + Sync + 'static,
        T: Future<Output = ()> + Send + 'static,
    {
        self.spawn_background(self.watched(what, part, run));
    }

    /// As [`keep_running`](Self::keep_running), and dropping the guard also stops it.
    pub(crate) fn keep_running_guarded<P, T>(
        &self,
        what: &'static str,
        part: Arc<P>,
        run: fn(Arc<P>) -> T,
    ) -> DropGuard
    where
        P: Send + Sync + 'static,
        T: Future<Output = ()> + Send + 'static,
    {
        let stopped = self.stopped.child_token();
        self.runtime
            .spawn(stopped.clone().run_until_cancelled_owned(self.watched(what, part, run)));
        stopped.drop_guard()
    }

    /// As [`keep_running`](Self::keep_running), and then runs `clean_up`, which a shutdown waits for.
    pub(crate) fn keep_running_then<P, T, C>(
        &self,
        what: &'static str,
        part: Arc<P>,
        run: fn(Arc<P>) -> T,
        clean_up: fn(Arc<P>) -> C,
    ) where
        P: Send + Sync + 'static,
        T: Future<Output = ()> + Send + 'static,
        C: Future<Output = ()> + Send + 'static,
    {
        let (stopped, watched) = (self.stopped.clone(), self.watched(what, part.clone(), run));
        let both = async move {
            stopped.run_until_cancelled(watched).await;
            clean_up(part).await;
        };
        self.shutdown_tasks.spawn_on(both, &self.runtime);
    }

    fn watched<P, T: Future<Output = ()>>(
        &self,
        what: &'static str,
        part: Arc<P>,
        run: fn(Arc<P>) -> T,
    ) -> impl Future<Output = ()> + use<P, T> {
        let (title, health) = (format!("{what} of cache {:?}", self.cache), self.health.clone());
        async move {
            while survive(&title, run(part.clone())).await.is_none() {
                health.note_panic(what);
            }
        }
    }

    /// Runs a job that would hold up the runtime's own threads.
    pub(crate) fn spawn_blocking(&self, job: impl FnOnce() + Send + 'static) {
        self.runtime.spawn_blocking(job);
    }

    /// Stops the background tasks when the guard is dropped.
    pub(crate) fn stop_on_drop(&self) -> DropGuard {
        self.stopped.clone().drop_guard()
    }

    /// Refuses new loads and writes, and waits up to `longest` for those that are under way.
    pub(crate) async fn finish_work(&self, longest: Duration) {
        self.work.close();
        self.closing.cancel();
        let _ = tokio::time::timeout(longest, self.work.wait()).await;
    }

    /// Stops the background tasks, and waits for those that clean up.
    pub(crate) async fn stop(&self) {
        self.stopped.cancel();
        self.shutdown_tasks.close();
        self.shutdown_tasks.wait().await;
    }
}
