//! A flight's first leg: find the entry somewhere, or win the right to load it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::time::{Instant, sleep_until};
use tracing::{Instrument, debug_span};

use super::hot::Spread;
use super::load::Load;
use super::{CALLS_AT_ONCE, Engine};
use crate::clock::Moment;
use crate::defence::flight::Pilot;
use crate::defence::gate::Evidence;
use crate::defence::layers::Payer;
use crate::defence::lease::Lease;
use crate::defence::limit::Priority;
use crate::entry::Entry;
use crate::key::Named;
use crate::policy::jitter::backoff;
use crate::store::{Ask, Fetched, Record, Slot};
use crate::{Error, ErrorKind, Key, Source, Value};

pub(super) const FIRST_POLL: Duration = Duration::from_millis(2);
pub(super) const LONGEST_POLL: Duration = Duration::from_millis(25);

/// One key's flight, in the hands of the task that flies it.
pub(super) struct Errand<K, V> {
    pub(super) key: Named<K>,
    pub(super) pilot: Pilot<V>,
    pub(super) priority: Priority,
    /// The client whose miss this is.
    pub(super) payer: Payer,
    /// The version that will not do as an answer, fresh or not.
    pub(super) replace: Option<u64>,
}

enum Next<K, V> {
    Done,
    Load(Load<K, V>),
    AskAgain(Errand<K, V>),
}

impl<K: Key, V: Value> Engine<K, V> {
    pub(super) async fn fetch(self: Arc<Self>, errands: Vec<Errand<K, V>>) {
        // Long enough for the holder to load, or for its lease to lapse if it has died.
        let give_up = self.clock.now() + self.budget.load_deadline() + 2 * self.settings.lease;
        let mut waiting: Vec<_> = errands.into_iter().filter_map(|e| self.look_again(e)).collect();
        for attempt in 0.. {
            let span = debug_span!("fetch", cache = self.name, keys = waiting.len(), attempt);
            let loads = self.ask_all(&mut waiting).instrument(span).await;
            if waiting.is_empty() {
                return self.load(loads).await;
            }
            self.spawn(self.clone().load(loads));
            if self.clock.now() >= give_up {
                break;
            }
            tokio::time::sleep(backoff(FIRST_POLL, LONGEST_POLL, attempt, fastrand::f64())).await;
        }
        let error = Error::new(ErrorKind::Timeout, "another node's load of this key took too long");
        waiting.into_iter().for_each(|errand| errand.pilot.fail(error.clone()));
    }

    /// A reader can miss, lose the processor while a whole flight lands, and then start another.
    /// Without this second look, that would be a second query.
    fn look_again(&self, mut errand: Errand<K, V>) -> Option<Errand<K, V>> {
        let Some(entry) = self.local.get(&errand.key.key) else { return Some(errand) };
        let now = self.clock.now();
        let usable = !self.must_be_current(entry.is_absence()) || self.contact.epoch(now).is_some();
        if usable && now < self.life(&entry).fresh_until && Some(entry.version) != errand.replace {
            errand.pilot.land(entry, Source::Local, |_| ());
            return None;
        }
        if !entry.is_absence() {
            errand.pilot.offer(entry, Source::Local);
        }
        Some(errand)
    }

    /// Gives the loads to make, and leaves in `waiting` the errands that must ask again. Leases
    /// that come early are renewed, for another key's shard may hang.
    async fn ask_all(self: &Arc<Self>, waiting: &mut Vec<Errand<K, V>>) -> Vec<Load<K, V>> {
        let asks: Vec<_> = waiting.drain(..).map(|errand| self.ask(errand)).collect();
        let mut asks = stream::iter(asks).buffer_unordered(CALLS_AT_ONCE);
        let mut renewal = Instant::now() + self.renewal_period();
        let mut loads = Vec::new();
        loop {
            tokio::select! {
                biased;
                next = asks.next() => match next {
                    Some(Next::Done) => {}
                    Some(Next::Load(load)) => loads.push(load),
                    Some(Next::AskAgain(errand)) => waiting.push(errand),
                    None => return loads,
                },
                () = sleep_until(renewal), if !loads.is_empty() => {
                    self.spawn(self.renew(&loads));
                    renewal = Instant::now() + self.renewal_period();
                }
            }
        }
    }

    async fn ask(self: &Arc<Self>, mut errand: Errand<K, V>) -> Next<K, V> {
        let name = errand.key.name.clone();
        let epoch_at = |now| self.contact.epoch(now).filter(|_| !self.backlog.covers(&name));
        let mut sent = self.clock.now();
        let mut epoch = epoch_at(sent);
        // Going on to load without a lease would turn a refusal into a stampede.
        if let Err(refusal) = self.pay_for_fetch(&errand, epoch.is_some()) {
            errand.pilot.fail(refusal);
            return Next::Done;
        }
        let spread = if epoch.is_some() { self.read_copy(&errand).await } else { Spread::Home };
        let place = match spread {
            Spread::Found(record) => return self.take(errand, &record, sent, Self::land_copy),
            Spread::Missing(place) => {
                // An epoch may have ended meanwhile, and a fetch in it would drop the next one's entry.
                sent = self.clock.now();
                epoch = epoch_at(sent);
                Some(place)
            }
            Spread::Home => None,
        };
        let Some(epoch) = epoch else {
            return Next::Load(Load { errand, lease: None });
        };
        let slot = Slot { name, epoch };
        let token = fastrand::u64(..);
        let ask = Ask { token, lease: self.settings.lease, replace: errand.replace };
        match self.store.fetch(&slot, ask).await {
            Ok(Fetched::Fresh(record)) => {
                place.inspect(|place| self.make_copies(&slot, *place, &record, sent));
                self.take(errand, &record, sent, Self::land)
            }
            Ok(Fetched::Busy(old)) => {
                self.offer(&mut errand, old, sent);
                Next::AskAgain(errand)
            }
            Ok(Fetched::Leased(old)) => {
                self.offer(&mut errand, old, sent);
                // For the fill or the release.
                self.layers.owe_store(1);
                let lease = Lease::granted(self.store.clone(), slot, token);
                Next::Load(Load { errand, lease: Some(lease) })
            }
            Err(_) => Next::Load(Load { errand, lease: None }),
        }
    }

    /// Lands with the store's entry, unless it cannot be read, is void or is due for an early refresh.
    fn take(
        self: &Arc<Self>,
        mut errand: Errand<K, V>,
        record: &Record,
        at: Moment,
        land: impl FnOnce(&Arc<Self>, Errand<K, V>, Entry<V>, Source),
    ) -> Next<K, V> {
        match self.decode(&errand.key.key, record, at).filter(|entry| !self.is_void(entry)) {
            Some(entry) if errand.replace.is_none() && self.refresh_is_due(&entry, at) => {
                errand.pilot.offer(entry, Source::Store);
                (errand.priority, errand.payer) = (Priority::Background, Payer::NOBODY);
            }
            Some(entry) => {
                land(self, errand, entry, Source::Store);
                return Next::Done;
            }
            None => {}
        }
        Next::AskAgain(Errand { replace: Some(record.version), ..errand })
    }

    fn offer(&self, errand: &mut Errand<K, V>, old: Option<Record>, at: Moment) {
        let old = old.and_then(|record| self.decode(&errand.key.key, &record, at));
        if let Some(entry) = old.filter(|entry| !entry.is_absence()) {
            errand.pilot.offer(entry, Source::Store);
        }
    }

    /// Answers the flight's readers, and keeps the entry unless the flight was fenced.
    pub(super) fn land(self: &Arc<Self>, errand: Errand<K, V>, entry: Entry<V>, source: Source) {
        if !entry.is_absence() {
            self.note_found(&errand.key.name, &Evidence::NONE);
        }
        errand.pilot.land(entry, source, |entry| self.local.keep(&errand.key.key, entry.clone()));
    }
}
