//! What a read pays on its way in: its client's limit, the node's and the cache's.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use super::bucket::Bucket;
use super::meter::Meter;
use super::{Limit, Payer};
use crate::entry::Kind;
use crate::rate::MAX_RATE;
use crate::read::batch::Answer;
use crate::settings::within;
use crate::{Error, ErrorKind, Limits, Source};

/// The limits on one cache's reads.
pub(crate) struct Admission {
    /// Whether a read that names no client has anything to pay.
    limits_everyone: bool,
    cache: Option<Bucket>,
    pub(crate) meter: Meter,
}

impl Admission {
    /// `rate` is the cache's own limit.
    pub(crate) fn new(
        limits: Option<Limits>,
        rate: Option<u32>,
        store_is_shared: bool,
    ) -> Result<Self, Error> {
        within("rate", rate.unwrap_or(1), 1..=MAX_RATE)?;
        let node_wide = limits.map_or_else(|| Limits::builder().build(), Ok)?.0;
        Ok(Self {
            limits_everyone: node_wide.node.is_some() || rate.is_some(),
            cache: rate.map(Bucket::new),
            meter: Meter { node_wide, store_is_shared },
        })
    }

    #[inline]
    pub(crate) fn payer(&self, client: impl Hash) -> Payer {
        let node_wide = &self.meter.node_wide;
        Payer(node_wide.per_client.iter().any(Option::is_some).then(|| {
            let mut hasher = DefaultHasher::new();
            (node_wide.seed, client).hash(&mut hasher);
            hasher.finish()
        }))
    }

    #[inline]
    pub(crate) fn applies_to(&self, payer: Payer) -> bool {
        self.limits_everyone || payer.0.is_some()
    }

    /// Pays for a read of `keys` keys at all three limits, or at none of them.
    pub(crate) fn admit(&self, payer: Payer, keys: u32) -> Result<(), Error> {
        let settings = &self.meter.node_wide.settings;
        let rates = [
            (Limit::Client, payer.0.and(settings.client)),
            (Limit::Node, settings.node),
            (Limit::Cache, self.cache.as_ref().map(|bucket| bucket.per_second)),
        ];
        for (limit, rate) in rates {
            if let Some(rate) = rate.filter(|rate| keys > *rate) {
                let limit = limit.name();
                let message =
                    format!("{limit} is {rate} keys a second; split this batch of {keys}");
                return Err(Error::new(ErrorKind::TooLarge, message));
            }
        }
        self.pay(payer, keys).map_err(|(limit, wait)| self.meter.refusal(limit, keys, wait))
    }

    /// Pays for a hit. If this is false the read takes the slow path, which explains and counts a
    /// refusal. So does an absence for a client whose misses are limited, as it costs a miss too.
    #[inline(never)]
    pub(crate) fn admit_hit(&self, payer: Payer, kind: Kind) -> bool {
        !(kind == Kind::Absence && self.meter.limits_misses(payer)) && self.pay(payer, 1).is_ok()
    }

    /// Pays for so many hits, none of which costs a miss, or for none of them.
    #[inline]
    pub(crate) fn admit_hits(&self, payer: Payer, hits: u32) -> bool {
        !self.applies_to(payer) || self.pay(payer, hits).is_ok()
    }

    /// Corrects the charge for one admitted key, now that its answer is known. An absence costs a
    /// miss unless its load has paid for one, and a key that was refused later on is refunded.
    pub(crate) fn finish<V>(&self, payer: Payer, answer: Answer<V>) -> Answer<V> {
        if !self.applies_to(payer) {
            return answer;
        }
        let answer = match answer {
            Ok(found) if found.value().is_none() && found.source() != Source::Origin => {
                self.meter.charge_miss(payer).map(|()| found)
            }
            answer => answer,
        };
        answer.inspect_err(|error| self.refund_if_refused(payer, error))
    }

    /// Gives back what one key paid on its way in, if a later limit or the budget has refused it.
    pub(crate) fn refund_if_refused(&self, payer: Payer, error: &Error) {
        if self.applies_to(payer) && error.is_refusal() {
            self.meter.repay(payer, Limit::Client, 1);
            self.meter.node_wide.node.iter().chain(&self.cache).for_each(|it| it.give_back(1));
        }
    }

    /// On a refusal, gives the limit that was reached and how long to wait.
    fn pay(&self, payer: Payer, keys: u32) -> Result<(), (Limit, Duration)> {
        let meter = &self.meter;
        let now = meter.node_wide.clock.now();
        meter.charge(payer, Limit::Client, keys, now).map_err(|wait| (Limit::Client, wait))?;
        let shared = [(Limit::Node, &meter.node_wide.node), (Limit::Cache, &self.cache)];
        for (paid, (limit, bucket)) in shared.into_iter().enumerate() {
            if let Some(Err(wait)) = bucket.as_ref().map(|bucket| bucket.take(keys, now)) {
                meter.repay(payer, Limit::Client, keys);
                shared[..paid].iter().flat_map(|it| it.1).for_each(|it| it.give_back(keys));
                return Err((limit, wait));
            }
        }
        Ok(())
    }
}
