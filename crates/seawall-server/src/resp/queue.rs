//! One connection's replies: made in any order, sent in the order of their commands.
//!
//! It has room for another command only while little is waiting, so a client that stops reading
//! stops being served. A reply with nothing ahead of it goes straight into the bytes to send.

use std::collections::VecDeque;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use seawall::{RequestMemory, Reservation};

use super::allowance::Allowance;
use super::command::Effect;
use super::reply::{Protocol, Reply, Size};
use crate::node::Lent;

/// No more is encoded until this much has been sent.
const MAX_ENCODED: usize = 64 << 10;

/// The bytes of finished replies, and the number of all replies, that may wait for an earlier one.
const MAX_HELD: usize = 1 << 20;
const MAX_WAITING: usize = 1024;

/// The bytes of those that a connection may hold without paying for them.
const FREE_HELD: usize = 32 << 10;

/// No command starts while this many keys are being read or invalidated.
const MAX_KEYS: usize = 128;

/// About what a running command allocates. Without memory for that, it waits for those before it.
const COMMAND_BYTES: usize = 8 << 10;
const FREE_COMMANDS: usize = 4;

/// What a command comes to.
pub(super) enum Answer<'a> {
    Now(Reply),
    Later(Work<'a>),
}

pub(super) struct Work<'a> {
    effect: Effect,
    keys: usize,
    reply: BoxFuture<'a, Result<Reply, Reply>>,
}

impl<'a> Answer<'a> {
    pub(super) fn later(
        effect: Effect,
        keys: usize,
        reply: impl Future<Output = Result<Reply, Reply>> + Send + 'a,
    ) -> Self {
        Self::Later(Work { effect, keys, reply: reply.boxed() })
    }

    /// Keeps the memory until the command has ended.
    pub(super) fn holding(self, memory: Reservation) -> Self {
        let Self::Later(work) = self else { return self };
        let reply = work.reply.inspect(move |_| drop(memory)).boxed();
        Self::Later(Work { reply, ..work })
    }
}

struct Finished {
    number: usize,
    keys: usize,
    reply: Reply,
}

pub(super) struct Queue<'a> {
    encoded: Vec<u8>,
    sent: usize,
    /// What is left of the array being encoded, last item first, and its protocol.
    rest: Vec<Reply>,
    protocol: Protocol,
    /// The replies after that. `None` is still being made.
    waiting: VecDeque<(Protocol, Option<Reply>)>,
    /// How many have left `waiting`.
    passed: usize,
    /// The bytes of the replies in `waiting`, and of the one that `rest` is from.
    held: Size,
    encoding: Size,
    memory: Allowance,
    running: FuturesUnordered<BoxFuture<'a, Finished>>,
    running_memory: Allowance,
    keys: usize,
    /// That of all the commands that are running.
    effect: Effect,
}

impl<'a> Queue<'a> {
    pub(super) fn new(memory: &RequestMemory) -> Self {
        Self {
            encoded: Vec::new(),
            sent: 0,
            rest: Vec::new(),
            protocol: Protocol::Resp2,
            waiting: VecDeque::new(),
            passed: 0,
            held: Size::default(),
            encoding: Size::default(),
            memory: Allowance::new(memory, FREE_HELD),
            running: FuturesUnordered::new(),
            running_memory: Allowance::new(memory, FREE_COMMANDS * COMMAND_BYTES),
            keys: 0,
            effect: Effect::None,
        }
    }

    #[inline]
    pub(super) fn has_room(&self) -> bool {
        self.encoded.len() < MAX_ENCODED
            && self.held.all < MAX_HELD
            && self.waiting.len() < MAX_WAITING
            && self.keys < MAX_KEYS
    }

    /// The bytes to send and the room in them, if a reply would have nothing ahead of it.
    #[inline]
    pub(super) fn outlet(&mut self) -> Option<(&mut Vec<u8>, usize)> {
        let room = MAX_ENCODED.saturating_sub(self.encoded.len());
        (self.waiting.is_empty() && self.rest.is_empty()).then_some((&mut self.encoded, room))
    }

    /// Whether a command with this effect would act as if the running ones had ended, and there is
    /// memory to run it beside them.
    #[inline]
    pub(super) fn admits(&mut self, effect: Effect) -> bool {
        self.running.is_empty()
            || (effect.may_overlap(self.effect)
                && self.running_memory.cover((self.running.len() + 1) * COMMAND_BYTES).is_ok())
    }

    #[inline]
    pub(super) fn push(&mut self, protocol: Protocol, answer: Answer<'a>) {
        match answer {
            Answer::Now(reply) if self.waiting.is_empty() && self.rest.is_empty() => {
                self.protocol = protocol;
                reply.encode(protocol, &mut self.encoded, &mut self.rest);
            }
            Answer::Now(reply) => {
                let reply = self.hold(reply);
                self.waiting.push_back((protocol, Some(reply)));
            }
            Answer::Later(Work { effect, keys, reply }) => {
                let number = self.passed + self.waiting.len();
                self.waiting.push_back((protocol, None));
                (self.keys, self.effect) = (self.keys + keys, effect);
                let finish = move |(Ok(reply) | Err(reply))| Finished { number, keys, reply };
                self.running.push(reply.map(finish).boxed());
            }
        }
    }

    /// Drives the running commands and encodes what is next in order. True if anything moved.
    pub(super) fn advance(&mut self, cx: &mut Context<'_>) -> bool {
        let mut moved = false;
        while !self.running.is_empty()
            && let Poll::Ready(Some(finished)) = self.running.poll_next_unpin(cx)
        {
            self.keys -= finished.keys;
            self.running_memory.trim(self.running.len() * COMMAND_BYTES);
            self.waiting[finished.number - self.passed].1 = Some(self.hold(finished.reply));
            moved = true;
        }
        while self.encoded.len() < MAX_ENCODED
            && let Some(reply) = self.rest.pop().or_else(|| self.next_in_order())
        {
            reply.encode(self.protocol, &mut self.encoded, &mut self.rest);
            moved = true;
        }
        moved
    }

    /// The reply, or a refusal if it holds data that there is no memory to keep.
    fn hold(&mut self, reply: Reply) -> Reply {
        let has_data =
            matches!(reply, Reply::Row(Lent::Small(_)) | Reply::Text(_) | Reply::Array(_));
        let reply = match self.memory.cover(self.held.plus(self.encoding).plus(reply.size()).unpaid)
        {
            Err(refusal) if has_data => refusal.into(),
            _ => reply,
        };
        self.held = self.held.plus(reply.size());
        reply
    }

    /// Call it only when `rest` is empty.
    fn next_in_order(&mut self) -> Option<Reply> {
        self.encoding = Size::default();
        self.memory.trim(self.held.unpaid);
        let (protocol, reply) = self.waiting.pop_front_if(|(_, reply)| reply.is_some())?;
        (self.protocol, self.passed) = (protocol, self.passed + 1);
        self.encoding = reply.as_ref().map(Reply::size).unwrap_or_default();
        self.held = self.held.minus(self.encoding);
        reply
    }

    pub(super) fn unsent(&self) -> &[u8] {
        &self.encoded[self.sent..]
    }

    pub(super) fn mark_sent(&mut self, count: usize) {
        self.sent += count;
        if self.sent == self.encoded.len() {
            self.sent = 0;
            self.encoded.clear();
            self.encoded.shrink_to(2 * MAX_ENCODED);
            self.rest.shrink_to(self.rest.len().max(128) * 2);
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.encoded.is_empty() && self.rest.is_empty() && self.waiting.is_empty()
    }
}
