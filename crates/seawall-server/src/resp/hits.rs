//! Answers runs of `GET`, and `MGET`, straight from the local tier into the bytes to send.
//!
//! The keys of a run are looked up side by side, so that the processor waits for all their memory at
//! once. Whatever is not a plain hit is left to the table of commands, errors included.

use std::borrow::Cow;
use std::sync::Arc;

use smallvec::SmallVec;

use super::frame::{Words, plain_get};
use super::reply::{encode_array_heading, encode_value};
use super::session::Caller;
use crate::node::Served;

/// The most `GET`s in one run.
const RUN: usize = 32;

/// A longer `MGET` is read a part at a time, by the table's command.
const LONGEST_MGET: usize = 1024;

/// The keys of some words that name one cache.
struct Keys<'n, 'w> {
    served: &'n Arc<Served>,
    /// The cache's name and the colon.
    prefix: &'w [u8],
    keys: SmallVec<[Cow<'w, str>; 2 * RUN]>,
}

/// What a run of `GET`s came to.
#[derive(Default)]
pub(super) struct Run {
    /// The bytes of the commands that were answered.
    pub(super) length: usize,
    /// It stopped at a command that is no plain hit.
    pub(super) fell_short: bool,
}

impl<'n, 'w> Keys<'n, 'w> {
    /// None yet, for the cache that this word names.
    #[inline]
    fn for_cache_of(caller: &Caller<'_, 'n>, word: &'w [u8]) -> Option<Self> {
        let colon = word.iter().position(|byte| *byte == b':')?;
        let served = caller.served(str::from_utf8(&word[..colon]).ok()?).ok()?;
        Some(Self { served, prefix: &word[..=colon], keys: SmallVec::new() })
    }

    /// `None` if the word names another cache, or is no key.
    #[inline(always)]
    fn push(&mut self, word: &'w [u8]) -> Option<()> {
        let key = str::from_utf8(word.strip_prefix(self.prefix)?).ok()?;
        self.keys.push(self.served.key.canonical(key).ok()?);
        Some(())
    }
}

/// Answers the `GET`s at the start of `input`, with about `room` bytes of replies at most.
pub(super) fn answer_gets(
    caller: &Caller<'_, '_>,
    input: &[u8],
    out: &mut Vec<u8>,
    room: usize,
) -> Run {
    let first = plain_get(input).and_then(|(word, _)| Keys::for_cache_of(caller, word));
    let Some(mut run) = first else { return Run::default() };
    let mut ends = [0; RUN + 1];
    while run.keys.len() < RUN
        && let start = ends[run.keys.len()]
        && let Some((word, length)) = plain_get(&input[start..])
        && run.push(word).is_some()
    {
        ends[run.keys.len()] = start + length;
    }
    let take = |value: Option<&[u8]>| encode_value(caller.protocol, value, out);
    let answered = run.served.lend_each(caller.who, &run.keys, room, take);
    Run { length: ends[answered], fell_short: answered < run.keys.len() }
}

/// Answers an `MGET` of these keys if all are hits of one cache, and fit in `room`.
pub(super) fn answer_mget(
    caller: &Caller<'_, '_>,
    words: Words<'_>,
    out: &mut Vec<u8>,
    room: usize,
) -> bool {
    let first = words.get(0).filter(|_| words.len() <= LONGEST_MGET);
    let Some(mut all) = first.and_then(|word| Keys::for_cache_of(caller, word)) else {
        return false;
    };
    if !words.iter().all(|word| all.push(word).is_some()) {
        return false;
    }
    let (before, count) = (out.len(), all.keys.len());
    encode_array_heading(count, out);
    let take = |value: Option<&[u8]>| encode_value(caller.protocol, value, out);
    let is_answered =
        all.served.cache.client(caller.who).lend_bodies(&all.keys, (count, room), take) > 0;
    if !is_answered {
        out.truncate(before);
    }
    is_answered
}
