//! The embedded store's feed and its list of open writes.

use std::collections::VecDeque;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Duration, Instant};

use crate::key::Name;
use crate::store::{Change, Epoch, Event, FEED_LENGTH, PAGE_LENGTH, Page, Position};

pub(super) struct Feed {
    log: Mutex<Log>,
    moved: Notify,
    open: Mutex<VecDeque<(Name, Instant)>>,
}

struct Log {
    epoch: Epoch,
    /// The number of the newest event.
    last: u64,
    events: VecDeque<Event>,
}

impl Log {
    fn new() -> Self {
        Self { epoch: Epoch::random(), last: 0, events: VecDeque::new() }
    }
}

impl Feed {
    pub(super) fn new() -> Self {
        Self { log: Mutex::new(Log::new()), moved: Notify::new(), open: Mutex::default() }
    }

    pub(super) fn restart(&self) {
        *self.log.lock() = Log::new();
        self.moved.notify_waiters();
    }

    pub(super) fn append(&self, events: impl Iterator<Item = Event>) {
        let mut log = self.log.lock();
        for event in events {
            log.last += 1;
            log.events.push_back(event);
        }
        let excess = log.events.len().saturating_sub(FEED_LENGTH);
        log.events.drain(..excess);
        self.moved.notify_waiters();
    }

    pub(super) fn end(&self) -> Position {
        let log = self.log.lock();
        Position { epoch: log.epoch, number: log.last, server: String::new() }
    }

    pub(super) fn read(&self, after: &Position) -> Page {
        let log = self.log.lock();
        let oldest = log.last - log.events.len() as u64;
        if after.epoch != log.epoch || after.number < oldest {
            return Page::Gap;
        }
        let unread = log.events.iter().skip((after.number - oldest) as usize);
        Page::Events(unread.take(PAGE_LENGTH).cloned().collect())
    }

    pub(super) async fn moved_from(&self, position: &Position) {
        let moved = self.moved.notified();
        if self.end() == *position {
            moved.await;
        }
    }

    pub(super) fn open(&self, changes: &[Change], span: Duration) {
        let now = Instant::now();
        let mut open = self.open.lock();
        while open.pop_front_if(|(_, deadline)| *deadline <= now).is_some() {}
        for change in changes {
            if let Change::Written(name) = change {
                open.push_back((name.clone(), now + span));
            }
        }
    }

    #[cfg(test)]
    pub(super) fn forget_open_writes(&self) {
        self.open.lock().clear();
    }

    pub(super) fn open_writes(&self) -> Vec<Name> {
        let now = Instant::now();
        let open = self.open.lock();
        open.iter().filter(|(_, deadline)| *deadline > now).map(|(name, _)| name.clone()).collect()
    }
}
