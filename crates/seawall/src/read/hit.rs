//! The hit path. It takes no lock, allocates nothing, reads no precise clock and writes nothing that
//! threads share, except for the few reads that are sampled.

use std::borrow::Borrow;
use std::hash::Hash;

use super::Reader;
use super::decide::{Decision, HIGHEST, Occasion, RANDOM, ServePolicy, Situation, decide};
use crate::clock::Moment;
use crate::computed::Asker;
use crate::entry::Kind;
use crate::limits::Payer;
use crate::local::Resident;
use crate::request_memory::Tab;
use crate::safeguard::Safeguard;
use crate::stats::Count;
use crate::{Error, Key, Lookup, MAX_KEY_BYTES, Source, Value};

/// A batch stays in the tier, and goes by one reading of the clock, for this many keys at a time.
const KEYS_PER_VISIT: usize = 32;

/// An entry that may be served with no word from the store.
pub(crate) struct Hit<'a, K, V> {
    pub(crate) entry: Resident<'a, K, V>,
    decision: Decision,
    now: Moment,
}

impl<K: Key, V> Hit<'_, K, V> {
    #[inline(always)]
    pub(crate) fn lookup(hit: Hit<'_, K, V>) -> Lookup<V> {
        Lookup::of(hit.entry.value(), hit.entry.facts().life, Source::Local, hit.now)
    }
}

impl<K: Key, V: Value> Reader<K, V> {
    /// Answers from a fresh local entry. Everything else is left to [`read`](Self::read).
    #[inline(always)]
    pub(crate) fn hit<Q>(&self, payer: Payer, key: &Q) -> Option<Lookup<V>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        self.hit_with::<Q, _, false>(payer, key, None, Hit::lookup)
    }

    /// As [`hit`](Self::hit), for a caller who computes values. It leaves out every entry that might be
    /// due for a refresh, since that would be the caller's to make.
    #[inline(always)]
    pub(crate) fn settled_hit<Q>(&self, payer: Payer, key: &Q) -> Option<Lookup<V>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        self.hit_with::<Q, _, true>(payer, key, None, Hit::lookup)
    }

    /// Either of those, by whether the caller `COMPUTES`, with the entry lent to `read`.
    #[inline(always)]
    pub(crate) fn hit_with<Q, T, const COMPUTES: bool>(
        &self,
        payer: Payer,
        key: &Q,
        spelling: Option<&str>,
        read: impl FnOnce(Hit<'_, K, V>) -> T,
    ) -> Option<T>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        let (situation, tier) = (self.situation(), &self.memory.entries);
        let hash = tier.hash(key);
        tier.visit(
            #[inline(always)]
            |tier| {
                let hit = self.judge::<COMPUTES>(tier.get(hash, key, spelling)?, situation)?;
                if self.admission.applies_to(payer)
                    && !self.admission.admit_hit(payer, hit.entry.kind())
                {
                    return None;
                }
                self.follow_up(key, &hit, self.count_hits(1));
                Some(read(hit))
            },
        )
    }

    /// The answer to each key that is a hit, or that the gate rejects at once. A batch pays its limits
    /// whole, so under any limit it has none. `tab` pays for the values that have to be copied.
    pub(crate) fn hits(
        &self,
        payer: Payer,
        keys: &[K],
        tab: &Tab,
    ) -> Result<Vec<Option<Lookup<V>>>, Error> {
        if self.admission.applies_to(payer) {
            return Ok(vec![None; keys.len()]);
        }
        let (mut answers, local) = (Vec::with_capacity(keys.len()), &self.memory.entries);
        for keys in keys.chunks(KEYS_PER_VISIT) {
            let hashes: [_; KEYS_PER_VISIT] =
                std::array::from_fn(|at| keys.get(at).map_or(0, |key| local.hash(key)));
            let (situation, mut copied) = (self.situation(), 0);
            local.visit(|tier| {
                tier.expect(&hashes[..keys.len()]);
                answers.extend(keys.iter().zip(hashes).map(|(key, hash)| {
                    let Some(entry) = tier.get(hash, key, local.spelling(key).as_deref()) else {
                        return self
                            .reject::<K>(payer, key, &key.canonical())
                            .then(Lookup::rejected);
                    };
                    let hit = self.judge::<false>(entry, situation)?;
                    self.follow_up::<K>(key, &hit, self.count_hits(1));
                    copied += entry.copy_bytes();
                    Some(Hit::lookup(hit))
                }));
            });
            tab.charge(copied)?;
        }
        Ok(answers)
    }

    /// Whether the gate rejects the key, with no word from the store or the origin. That counts as its read.
    pub(crate) fn reject<Q>(&self, payer: Payer, key: &Q, spelling: &str) -> bool
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        if !self.filter.may_reject_at_once || spelling.len() > MAX_KEY_BYTES {
            return false;
        }
        let (now, tier) = (self.clock.ceiling(), &self.memory.entries);
        let hash = tier.hash(key);
        // A value that this node holds counts for more than the filter, even once it is stale.
        let is_unknown = || tier.visit(|tier| !tier.has(hash));
        let admit =
            || !self.admission.applies_to(payer) || self.admission.admit_hit(payer, Kind::Absence);
        let is_rejected = self.filter.rejects_at_once(spelling, now, || is_unknown() && admit());
        if is_rejected {
            self.detector.note(key, self.counters.raise(Count::Rejected, 1), now);
        }
        is_rejected
    }

    /// Take it before the entry, since the very read of the feed that drops that may renew the trust.
    #[inline(always)]
    pub(crate) fn situation(&self) -> Situation {
        let (now, trusted_until) = (self.clock.ceiling(), self.feed.health.trusted_until());
        Situation { now, trusted_until, caught_up: false }
    }

    #[inline(always)]
    pub(crate) fn judge<'a, const COMPUTES: bool>(
        &self,
        entry: Resident<'a, K, V>,
        mut situation: Situation,
    ) -> Option<Hit<'a, K, V>> {
        let policy = if COMPUTES { &self.policy } else { &self.hit_policy };
        if !Safeguard::TrustPrecedesLookup.holds() {
            situation.trusted_until = self.feed.health.trusted_until();
        }
        let decision = match policy.plainly_serves(&self.memory.resident(entry), situation) {
            true => Decision::Serve,
            false => self.judge_in_full(policy, entry, situation, COMPUTES)?,
        };
        Some(Hit { entry, decision, now: situation.now })
    }

    #[cold]
    #[inline(never)]
    fn judge_in_full(
        &self,
        policy: &ServePolicy,
        entry: Resident<'_, K, V>,
        situation: Situation,
        computes: bool,
    ) -> Option<Decision> {
        let occasion = Occasion::Cached(if computes { HIGHEST } else { RANDOM });
        let decision = decide(policy, self.memory.resident(entry), occasion, situation);
        let wants_refresh = matches!(decision, Decision::ServeAndRefresh | Decision::ServeOutdated);
        (decision == Decision::Serve || (wants_refresh && !computes)).then_some(decision)
    }

    /// Gives the first one's turn among this thread's hits.
    #[inline(always)]
    pub(crate) fn count_hits(&self, hits: u64) -> u64 {
        self.counters.raise(Count::Local, hits) - hits + 1
    }

    /// Does what is due for a hit that is being served.
    #[inline(always)]
    pub(crate) fn follow_up<Q>(&self, key: &Q, hit: &Hit<'_, K, V>, turn: u64)
    where
        Q: ToOwned<Owned = K> + ?Sized,
    {
        if !matches!(hit.decision, Decision::Serve) {
            self.refresh(|| key.to_owned(), hit.entry.facts().version, hit.decision, None);
        }
        self.sampler.offer(|| key.to_owned());
        self.detector.hits.note(hit.entry.hash(), turn);
    }

    /// Starts the refresh of this version that the decision calls for, if any.
    #[cold]
    pub(super) fn refresh(
        &self,
        key: impl FnOnce() -> K,
        version: u64,
        decision: Decision,
        asker: Option<&Asker<V>>,
    ) {
        if let Some(priority) = self.fetcher.pacer.refresh(decision, self.clock.now()) {
            self.fetcher.start_refresh(key(), version, priority, asker.cloned());
        }
    }
}
