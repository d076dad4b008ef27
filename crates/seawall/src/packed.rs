//! For the `seawall` binary: values that are little more than bytes, which the local tier keeps in one
//! allocation with their key and lends out in runs.
//!
//! None of this is part of the library's promised API.

use smallvec::SmallVec;

use crate::entry::Kind;
use crate::local::prefetch;
use crate::read::hit::Hit;
use crate::{Client, Lookup, Value};

/// So many keys are read with no allocation.
const RUN: usize = 64;

/// The cache lines of a body that are asked for ahead. The processor finds the rest by itself.
const LINES_AHEAD: usize = 8;

#[doc(hidden)]
pub trait Packed: Value {
    fn body(&self) -> &[u8];

    /// Whether [`from_body`](Self::from_body) would give this very value.
    fn is_only_body(&self) -> bool;

    fn from_body(body: &[u8]) -> Self;
}

pub(crate) struct Packing<V> {
    pub(crate) pack: fn(&V) -> Option<&[u8]>,
    pub(crate) unpack: fn(&[u8]) -> V,
}

impl<V: Packed> Packing<V> {
    pub(crate) fn new() -> Self {
        Self { pack: |value| value.is_only_body().then(|| value.body()), unpack: V::from_body }
    }
}

impl<V: Packed> Client<'_, String, V> {
    /// As [`lookup_local`](Self::lookup_local), and the gate may answer too.
    #[doc(hidden)]
    #[inline]
    pub fn lookup_at_once(self, key: &str) -> Option<Lookup<V>> {
        let hit = self.reader.hit_with::<str, _, false>(self.payer, key, Some(key), Hit::lookup);
        hit.or_else(|| self.reader.reject(self.payer, key, key).then(Lookup::rejected))
    }

    /// Reads the first of `keys` for as long as they are hits whose bodies fit in `room` bytes, and gives
    /// their number. If those are fewer than `least`, it reads none. An absence is lent as `None`.
    #[doc(hidden)]
    pub fn lend_bodies(
        self,
        keys: &[impl AsRef<str>],
        (least, mut room): (usize, usize),
        mut take: impl FnMut(Option<&[u8]>),
    ) -> usize {
        let (reader, payer) = (self.reader, self.payer);
        let (situation, tier) = (reader.situation(), &reader.memory.entries);
        let hashes: SmallVec<[u32; RUN]> = keys.iter().map(|key| tier.hash(key.as_ref())).collect();
        let pays_for_absences = reader.admission.meter.limits_misses(payer);
        tier.visit(|tier| {
            tier.expect(&hashes);
            let mut hits = SmallVec::<[_; RUN]>::new();
            for (key, hash) in keys.iter().map(AsRef::as_ref).zip(&hashes) {
                let found = tier.get(*hash, key, Some(key));
                let Some(hit) = found.and_then(|it| reader.judge::<false>(it, situation)) else {
                    break;
                };
                let body = hit.entry.body(V::body);
                let bytes = body.unwrap_or_default();
                if bytes.len() > room || (pays_for_absences && hit.entry.kind() == Kind::Absence) {
                    break;
                }
                prefetch(
                    bytes.as_ptr().wrapping_add(64),
                    bytes.len().div_ceil(64).min(LINES_AHEAD),
                );
                room -= bytes.len();
                hits.push((hit, body));
            }
            if hits.len() < least.max(1) || !reader.admission.admit_hits(payer, hits.len() as u32) {
                return 0;
            }
            let first_turn = reader.count_hits(hits.len() as u64);
            for ((turn, key), (hit, body)) in (first_turn..).zip(keys).zip(&hits) {
                reader.follow_up(key.as_ref(), hit, turn);
                take(*body);
            }
            hits.len()
        })
    }
}
