//! Watches and reads the feeds of a node's quiet caches together, so that each costs Redis next to nothing.
//!
//! A feed that has not moved for a while gets a [`Seat`]. One blocking `XREAD` then waits for news of all
//! the seats, and one plain `XREAD` makes the reads that fall due together. A feed that moves goes back to
//! a connection and reads of its own, since renewing a wait for hundreds of streams at each event would
//! cost more than it saves.
//!
//! In a Cluster one command cannot name several feeds, so no feed gets a seat there.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use tokio::sync::oneshot;
use tokio::time::{Duration, Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::events::{Entries, id};
use crate::feed::FeedPosition;
use crate::redis::fault::Fault;
use crate::redis::millis;
use crate::redis::router::Router;
use crate::redis::url::{Address, Topology};
use crate::store::PAGE_LENGTH;

/// How long each wait lasts. A new seat is covered from the next one on.
const WATCH: Duration = Duration::from_secs(1);

/// The most feeds in one read.
const READ_AT_ONCE: usize = 128;

/// How long feeds stay apart once a server that is up has refused to take them together. A proxy may, or
/// an ACL.
const APART_FOR: Duration = Duration::from_secs(60);

/// A task that has not sent its reads by then may be on a runtime that has stopped, so another is spawned.
const LATE_SENDER: Duration = Duration::from_millis(20);

type Streams = Option<Vec<(String, Entries)>>;

/// What the server said of its replication, and the feed's entries from the one that was asked for.
pub(super) type Reading = (Arc<str>, Entries);

pub(crate) struct Lookout {
    began: Instant,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    seats: Vec<Weak<Seat>>,
    is_watching: bool,
    /// The reads that have yet to be sent, by their feed.
    reads: HashMap<String, (FeedPosition, oneshot::Sender<Result<Reading, Fault>>)>,
    /// When the task that is to send them was spawned.
    sender_spawned: Option<Instant>,
    /// The server has taken a wait for several feeds. That has a connection of its own, so it harms nothing
    /// if a proxy hangs up on it.
    takes_several: bool,
    refused_at: Option<Instant>,
}

/// A quiet feed's place in the shared wait.
pub(super) struct Seat {
    feed: String,
    pub(super) after: FeedPosition,
    is_covered: AtomicBool,
    /// There may be news, or the wait has failed.
    pub(super) ended: CancellationToken,
}

impl Seat {
    pub(super) fn is_covered(&self) -> bool {
        self.is_covered.load(SeqCst)
    }
}

impl Lookout {
    pub(crate) fn new() -> Self {
        Self { began: Instant::now(), state: Mutex::default() }
    }

    /// The time until the next multiple of `period`, at which all quiet feeds are read.
    pub(super) fn until_next(&self, period: Duration) -> Duration {
        period
            - Duration::from_nanos(
                (self.began.elapsed().as_nanos() % period.as_nanos().max(1)) as u64,
            )
    }

    /// `None` if feeds cannot be taken together here.
    pub(super) fn seat(router: &Arc<Router>, feed: &str, after: FeedPosition) -> Option<Arc<Seat>> {
        let mut state = router.lookout.state.lock();
        if router.url.topology == Topology::Cluster || state.keeps_apart() {
            return None;
        }
        let (is_covered, ended) = Default::default();
        let seat = Arc::new(Seat { feed: feed.into(), after, is_covered, ended });
        state.seats.push(Arc::downgrade(&seat));
        let is_watched = std::mem::replace(&mut state.is_watching, true);
        // A runtime that is closing drops the watcher at once, and that takes the lock.
        drop(state);
        if !is_watched {
            tokio::spawn(Watcher(router.clone()).run());
        }
        Some(seat)
    }

    /// Reads the feed along with the others that are asked for at this moment. `None` leaves the read to
    /// the caller.
    pub(super) async fn read(
        router: &Arc<Router>,
        feed: &str,
        from: FeedPosition,
    ) -> Option<Result<Reading, Fault>> {
        let (answer, answered) = oneshot::channel();
        let is_first = {
            let mut state = router.lookout.state.lock();
            if !state.takes_several
                || state.keeps_apart()
                || state.reads.get(feed).is_some_and(|(_, it)| !it.is_closed())
            {
                return None;
            }
            state.reads.insert(feed.into(), (from, answer));
            state.sender_spawned.take_if(|at| at.elapsed() > LATE_SENDER);
            state.sender_spawned.is_none() && state.sender_spawned.replace(Instant::now()).is_none()
        };
        if is_first {
            tokio::spawn(send_reads(router.clone()));
        }
        timeout(2 * router.timeout, answered).await.ok()?.ok()
    }

    fn keep_apart(&self) {
        self.state.lock().refused_at = Some(Instant::now());
    }
}

impl State {
    fn keeps_apart(&self) -> bool {
        self.refused_at.is_some_and(|at| at.elapsed() < APART_FOR)
    }
}

async fn send_reads(router: Arc<Router>) {
    // The caches whose timers have just fired get their turn first.
    tokio::task::yield_now().await;
    let mut reads = {
        let mut state = router.lookout.state.lock();
        state.sender_spawned = None;
        Vec::from_iter(state.reads.drain())
    };
    let parts = std::iter::from_fn(|| {
        Some(reads.split_off(reads.len().saturating_sub(READ_AT_ONCE))).filter(|it| !it.is_empty())
    });
    let router = &router;
    let send = |part: Vec<(String, (FeedPosition, oneshot::Sender<_>))>| async move {
        let mut read = redis::pipe();
        read.cmd("INFO").arg("replication");
        read.cmd("XREAD").arg("COUNT").arg(PAGE_LENGTH + 1).arg("STREAMS");
        part.iter().for_each(|(feed, _)| _ = read.arg(feed));
        part.iter().for_each(|(_, (from, _))| _ = read.arg(id_before(*from)));
        match router.pipeline::<(String, Streams)>(&part[0].0, &read).await {
            Ok((info, streams)) => {
                let (info, mut streams) =
                    (Arc::from(info), HashMap::<_, _>::from_iter(streams.unwrap_or_default()));
                for (feed, (_, answer)) in part {
                    match streams.remove(&feed) {
                        Some(entries) => _ = answer.send(Ok((Arc::clone(&info), entries))),
                        // Either it is gone, or a proxy has asked only the first feed's shard.
                        None => router.lookout.keep_apart(),
                    }
                }
            }
            Err(fault) if router.primary(&part[0].0).is_ok_and(|it| it.check_up().is_ok()) => {
                tracing::debug!("quiet feeds are read one by one for now: {}", fault.message);
                router.lookout.keep_apart();
            }
            Err(fault) => {
                part.into_iter().for_each(|(_, (_, answer))| _ = answer.send(Err(fault.clone())))
            }
        }
    };
    futures_util::future::join_all(parts.map(send)).await;
}

/// `XREAD` gives what comes after an id.
fn id_before(FeedPosition { epoch, number }: FeedPosition) -> String {
    match number.checked_sub(1) {
        Some(number) => format!("{}-{number}", epoch.0),
        None => format!("{}-{}", epoch.0.saturating_sub(1), u64::MAX),
    }
}

/// The task that waits, for as long as there is a seat. However it ends, no seat is left unwatched.
struct Watcher(Arc<Router>);

impl Watcher {
    async fn run(self) {
        let mut connection = None;
        loop {
            let seats = {
                let seats = &mut self.0.lookout.state.lock().seats;
                seats.retain(|seat| seat.upgrade().is_some_and(|it| !it.ended.is_cancelled()));
                seats.clone()
            };
            if self.watch(&seats, &mut connection).await.is_none() {
                return;
            }
        }
    }

    async fn watch(
        &self,
        seats: &[Weak<Seat>],
        kept: &mut Option<(Address, MultiplexedConnection)>,
    ) -> Option<()> {
        let seats = || seats.iter().filter_map(Weak::upgrade);
        if self.0.lookout.state.lock().keeps_apart() {
            return None;
        }
        let server = self.0.primary(&seats().next()?.feed).ok()?;
        let kept_connection = kept.take().filter(|(address, _)| *address == server.address);
        let block = async {
            let mut connection = match kept_connection {
                Some((_, connection)) => connection,
                None => server.dial().await.ok()?,
            };
            // Two caches of one name share a feed, and may be at different places in it.
            let mut earliest = BTreeMap::new();
            for seat in seats() {
                let place = earliest.entry(seat.feed.clone()).or_insert(seat.after);
                *place = std::cmp::min_by_key(*place, seat.after, |it| (it.epoch.0, it.number));
                seat.is_covered.store(true, SeqCst);
            }
            let mut read = redis::cmd("XREAD");
            read.arg("COUNT").arg(1).arg("BLOCK").arg(millis(WATCH)).arg("STREAMS");
            read.arg(Vec::from_iter(earliest.keys()));
            read.arg(Vec::from_iter(earliest.values().map(|after| id(*after, 0))));
            let moved: Result<Streams, _> = read.query_async(&mut connection).await;
            if moved.as_ref().is_err_and(|error| error.code().is_some()) && !earliest.is_empty() {
                self.0.lookout.keep_apart();
            }
            self.0.lookout.state.lock().takes_several |= moved.is_ok() && earliest.len() > 1;
            Some((moved.ok()?.unwrap_or_default(), connection))
        };
        let (moved, connection) = timeout(WATCH + server.patience(), block).await.ok()??;
        let has_moved = |seat: &Arc<Seat>| moved.iter().any(|(feed, _)| *feed == seat.feed);
        seats().filter(has_moved).for_each(|seat| seat.ended.cancel());
        *kept = Some((server.address.clone(), connection));
        Some(())
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        let mut state = self.0.lookout.state.lock();
        state.is_watching = false;
        state
            .seats
            .drain(..)
            .filter_map(|seat| seat.upgrade())
            .for_each(|seat| seat.ended.cancel());
    }
}
