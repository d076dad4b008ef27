//! Changes that are to be made once more: against an origin that shows a write late.
//!
//! A load just after a write can read the old row from a replica. So each change is repeated when
//! the allowed lag has passed, which drops that row and fences any load of it. It costs each change
//! a second invalidation. A queue that overflows is repeated as one clear.

use std::collections::VecDeque;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Duration, Instant, sleep_until};

use crate::key::Name;

const MAX_WAITING: usize = 100_000;

/// A clear that stands for an overflow is repeated this often, for as long as the overflow lasts.
const CLEARS_APART: Duration = Duration::from_millis(100);

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Echo {
    Key(Name),
    Tag(Name),
    Clear,
}

pub(crate) struct Echoes {
    lag: Duration,
    /// In the order of their times.
    waiting: Mutex<VecDeque<(Instant, Echo)>>,
    added: Notify,
}

impl Echoes {
    pub(crate) fn new(lag: Duration) -> Self {
        Self { lag, waiting: Mutex::default(), added: Notify::new() }
    }

    pub(crate) fn are_needed(&self) -> bool {
        !self.lag.is_zero()
    }

    pub(crate) fn add(&self, echo: Echo) {
        if !self.are_needed() {
            return;
        }
        let mut waiting = self.waiting.lock();
        let due = Instant::now() + self.lag;
        match waiting.back() {
            Some((later, Echo::Clear)) if *later >= due => {}
            _ if waiting.len() >= MAX_WAITING => {
                waiting.push_back((due + CLEARS_APART, Echo::Clear))
            }
            _ => waiting.push_back((due, echo)),
        }
        self.added.notify_one();
    }

    /// Waits until some are due. They stay in the queue until they are [`done`](Self::done).
    pub(crate) async fn due(&self) -> Vec<Echo> {
        loop {
            let first = self.waiting.lock().front().map(|(due, _)| *due);
            let Some(first) = first else {
                self.added.notified().await;
                continue;
            };
            sleep_until(first).await;
            let (waiting, now) = (self.waiting.lock(), Instant::now());
            let due = waiting.iter().take_while(|(due, _)| *due <= now);
            return due.map(|(_, echo)| echo.clone()).collect();
        }
    }

    pub(crate) fn done(&self, count: usize) {
        self.waiting.lock().drain(..count);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.waiting.lock().is_empty()
    }
}
