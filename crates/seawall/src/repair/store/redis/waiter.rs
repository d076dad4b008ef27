//! Waits for news of one feed: on a connection of its own while the feed moves, and through the
//! [`Lookout`] once it is quiet.

use std::sync::Arc;

use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use tokio::time::{Duration, Instant, timeout};

use super::events::id;
use super::lookout::{Lookout, Seat};
use crate::feed::FeedPosition;
use crate::redis::fault::Fault;
use crate::redis::millis;
use crate::redis::router::Router;
use crate::redis::url::Address;

/// A blocked connection that has gone dead is found out only when its wait should have ended.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

/// A feed is quiet after so many waits with no news, or this long if that is less.
const QUIET_WAITS: u32 = 40;
const QUIET_AFTER: Duration = Duration::from_secs(10);

pub(super) struct Waiter {
    router: Arc<Router>,
    feed: String,
    state: Mutex<State>,
}

struct State {
    /// Where the feed last was, and since when.
    still: (FeedPosition, Instant),
    seat: Option<Arc<Seat>>,
    connection: Option<(Address, MultiplexedConnection)>,
}

impl Waiter {
    pub(super) fn new(router: Arc<Router>, feed: &str) -> Self {
        let state = State {
            still: (FeedPosition::default(), Instant::now()),
            seat: None,
            connection: None,
        };
        Self { router, feed: feed.into(), state: Mutex::new(state) }
    }

    pub(super) fn is_seated_at(&self, position: FeedPosition) -> bool {
        let is_there = |seat: &Arc<Seat>| seat.after == position && !seat.ended.is_cancelled();
        self.state.lock().seat.as_ref().is_some_and(is_there)
    }

    /// A failure here opens no breaker: reads of the feed go on at each heartbeat.
    pub(super) async fn wait(&self, after: FeedPosition, longest: Duration) -> Result<(), Fault> {
        let Some(seat) = self.covered_seat(after, longest) else {
            return self.wait_alone(after, longest.min(LONGEST_WAIT)).await;
        };
        // The read that follows then falls due together with those of the other quiet feeds.
        let _ = timeout(self.router.lookout.until_next(longest), seat.ended.cancelled()).await;
        Ok(())
    }

    /// Takes or gives up a seat. The feed keeps its own connection until the lookout has taken over.
    fn covered_seat(&self, after: FeedPosition, longest: Duration) -> Option<Arc<Seat>> {
        let state = &mut *self.state.lock();
        if state.still.0 != after || state.seat.as_ref().is_some_and(|it| it.ended.is_cancelled()) {
            (state.still, state.seat) = ((after, Instant::now()), None);
        }
        if state.seat.is_none() && state.still.1.elapsed() >= QUIET_AFTER.min(longest * QUIET_WAITS)
        {
            state.seat = Lookout::seat(&self.router, &self.feed, after);
        }
        state.seat.clone().filter(|seat| seat.is_covered()).inspect(|_| state.connection = None)
    }

    async fn wait_alone(&self, after: FeedPosition, longest: Duration) -> Result<(), Fault> {
        let server = self.router.primary(&self.feed)?;
        let kept =
            self.state.lock().connection.take().filter(|(address, _)| *address == server.address);
        server.check_up()?;
        let block = async {
            let mut connection = match kept {
                Some((_, connection)) => connection,
                None => server.dial().await?,
            };
            let mut read = redis::cmd("XREAD");
            read.arg("COUNT").arg(1).arg("BLOCK").arg(millis(longest).max(1));
            read.arg("STREAMS").arg(&self.feed).arg(id(after, 0));
            read.exec_async(&mut connection).await.map_err(Fault::unavailable)?;
            Ok::<_, Fault>(connection)
        };
        let limit = longest + server.patience();
        let connection = timeout(limit, block).await.map_err(|_| server.late(limit))??;
        self.state.lock().connection = Some((server.address.clone(), connection));
        Ok(())
    }
}
