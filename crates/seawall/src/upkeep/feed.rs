//! Tails the feed: on a heartbeat, when the store rings, and for readers who must be current.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::{Duration, Instant, sleep, sleep_until, timeout};

use crate::clock::Moment;
use crate::flow::Engine;
use crate::store::{PAGE_LENGTH, Page, Position};
use crate::{Error, ErrorKind, Key, Value};

/// Under load, reads of the feed start at least this far apart, so that each serves many readers.
const PACE: Duration = Duration::from_millis(1);

pub(super) struct Tail<K, V> {
    engine: Arc<Engine<K, V>>,
    position: Mutex<Option<Position>>,
}

impl<K: Key, V: Value> Tail<K, V> {
    /// A store that is down is no reason not to start. One that refuses this cache is.
    pub(super) async fn open(engine: Arc<Engine<K, V>>) -> Result<Self, Error> {
        let tail = Self { engine, position: Mutex::default() };
        match tail.round().await {
            Err(error) if error.kind() == ErrorKind::Config => Err(error),
            _ => Ok(tail),
        }
    }

    pub(super) async fn follow(self) {
        tokio::join!(biased; self.read_on_demand(), self.listen());
    }

    async fn read_on_demand(&self) {
        let mut failing = false;
        loop {
            let _ = timeout(self.heartbeat(), self.engine.contact.wanted()).await;
            let started = Instant::now();
            let outcome = self.round().await;
            let cache = &self.engine.name;
            match (&outcome, failing) {
                (Err(error), false) => {
                    tracing::warn!(%cache, "out of touch with the store: {error}")
                }
                (Ok(_), true) => tracing::info!(%cache, "in touch with the store again"),
                _ => {}
            }
            failing = outcome.is_err();
            if outcome.is_ok_and(|readers| readers > 1) {
                sleep_until(started + PACE).await;
            }
        }
    }

    /// Makes another node's write show in a round trip, not at the next heartbeat.
    async fn listen(&self) {
        loop {
            let position = self.position.lock().clone();
            let rang = match &position {
                Some(position) => self.engine.store.wait(position, self.heartbeat()).await.is_ok(),
                None => false,
            };
            let pause =
                if rang && self.engine.contact.catch_up().await { PACE } else { self.heartbeat() };
            sleep(pause).await;
        }
    }

    /// Reads the feed to its end. Gives the number of readers who were waiting for that.
    async fn round(&self) -> Result<u64, Error> {
        let round = self.engine.contact.start_round();
        let (readers, outcome) = (round.readers, self.drain().await);
        let trusted_until = outcome.as_ref().ok().map(|sent| *sent + self.engine.settings.max_lag);
        *self.engine.contact.failure.lock() = outcome.as_ref().err().map(Error::to_string);
        self.engine.contact.end_round(round, trusted_until);
        outcome.map(|_| readers)
    }

    /// Gives the time up to which every acknowledged change has been applied.
    async fn drain(&self) -> Result<Moment, Error> {
        let engine = &self.engine;
        loop {
            let sent = engine.clock.now();
            let Some(mut position) = self.position.lock().clone() else { break };
            let Page::Events(events) = engine.store.read(&position).await? else { break };
            engine.copies.follow(&events);
            engine.tags.hear(&events);
            // This node applied its own changes as it made them.
            let theirs = events.iter().filter(|event| event.node != engine.node);
            theirs.clone().for_each(|event| engine.apply(&event.change));
            if theirs.into_iter().any(|event| event.change.is_of_rows()) {
                engine.revision.heard();
            }
            engine.gate.follow(&events);
            position.number += events.len() as u64;
            *self.position.lock() = Some(position);
            if events.len() < PAGE_LENGTH {
                return Ok(sent);
            }
        }
        let sent = engine.clock.now();
        let position = engine.store.join().await?;
        engine.recall_tags(&position).await?;
        engine.contact.enter(position.epoch);
        engine.copies.restart(&position);
        engine.reset();
        engine.gate.join(&position);
        if self.position.lock().replace(position).is_some() {
            tracing::warn!(cache = %engine.name, "the feed was cleared or lost; starting afresh");
        }
        Ok(sent)
    }

    fn heartbeat(&self) -> Duration {
        self.engine.settings.max_lag / 4
    }
}

impl<K, V> Drop for Tail<K, V> {
    fn drop(&mut self) {
        self.engine.contact.close();
    }
}
