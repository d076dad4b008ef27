//! The hit path: no allocation, no precise clock and no counter that threads share, but for the
//! few reads that are sampled for hot keys.

use std::borrow::Borrow;
use std::hash::Hash;
use std::sync::Arc;

use super::Engine;
use super::fetch::Errand;
use crate::clock::Moment;
use crate::defence::layers::Payer;
use crate::defence::limit::Priority;
use crate::entry::Entry;
use crate::key::Named;
use crate::policy::early_refresh;
use crate::stats::Count;
use crate::{Key, Lookup, Source, Value};

impl<K: Key, V: Value> Engine<K, V> {
    /// A fresh local entry that needs no word from the store. All else is left to `read`.
    #[inline(always)]
    pub(crate) fn hit<Q>(self: &Arc<Self>, payer: Payer, key: &Q) -> Option<Lookup<V>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        let (now, trusted_until) = (self.clock.ceiling(), self.contact.trusted_until());
        let (value, life) = self.local.hit(
            key,
            #[inline(always)]
            |entry| {
                let served = now < self.life_within(trusted_until, entry).fresh_until
                    && !self.must_be_current(entry.is_absence())
                    && (!self.layers.apply_to(payer) || self.pay_for_hit(payer, entry));
                if served && self.refresh_is_due(entry, now) {
                    self.refresh(key.to_owned(), entry);
                }
                served
            },
        )?;
        self.sampler.offer(|| key.to_owned());
        self.heat.note(key, self.counters.raise(Count::Local, 1), now);
        Some(Lookup::of(value, life, Source::Local, now))
    }

    #[inline]
    pub(super) fn refresh_is_due(&self, entry: &Entry<V>, now: Moment) -> bool {
        let beta = self.settings.early_refresh;
        early_refresh::is_near(&entry.life, now)
            && !entry.is_absence()
            && early_refresh::is_due(&entry.life, now, entry.load_time(), beta, fastrand::f64())
    }

    /// Replaces `old` in the background, unless the key already has a flight.
    #[cold]
    pub(super) fn refresh(self: &Arc<Self>, key: K, old: &Entry<V>) {
        let (Ok(key), Ok(())) = (Named::new(key), self.check_open()) else { return };
        if let Some((_, Some(pilot))) = self.flights.join(&key.name) {
            self.counters.add(Count::Refreshes, 1);
            let errand = Errand {
                key,
                pilot,
                priority: Priority::Background,
                payer: Payer::NOBODY,
                replace: Some(old.version),
            };
            self.spawn(self.clone().fetch(vec![errand]));
        }
    }
}
