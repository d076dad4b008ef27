//! The table of commands.

use super::frame::Words;
use super::queue::Answer;
use super::reply::{Reply, shown};
use super::session::{Caller, Session};
use super::{computed, data, greeting, plain, ranges};
use crate::access::Right;

/// What a command does to the caches, which decides what may run beside it on its connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Effect {
    None,
    Read,
    /// It changes nothing, but the reads after it must wait for it.
    Sync,
    /// A read that may take a lease.
    Fetch,
    /// It renews or ends a lease.
    Settle,
    Invalidate,
    Write,
}

impl Effect {
    pub(super) fn may_overlap(self, running: Self) -> bool {
        match (self, running) {
            (Self::None, _) | (Self::Read | Self::Fetch, Self::Read | Self::Fetch) => true,
            // Two words about one token must keep their order, as two writes must.
            _ => self == running && !matches!(self, Self::Write | Self::Settle),
        }
    }
}

/// An error is a reply like any other, apart only so that `?` can return it.
pub(super) type Outcome<T> = Result<T, Reply>;

/// Each takes the words after the name, already counted.
#[derive(Clone, Copy)]
pub(super) enum Run {
    /// Needs no token.
    Door(fn(&mut Session<'_>, Words<'_>) -> Outcome<Reply>),
    /// Starts or ends a transaction.
    Bracket(fn(&mut Session<'_>, Words<'_>) -> Outcome<Reply>),
    Plain(fn(&mut Session<'_>, Words<'_>) -> Outcome<Reply>),
    Data(Effect, Right, for<'a> fn(&Caller<'a, '_>, Words<'_>) -> Outcome<Answer<'a>>),
}

pub(super) struct Command {
    pub(super) name: &'static str,
    /// As Redis counts: the number of words with the name or, if negative, the least number.
    pub(super) arity: isize,
    pub(super) run: Run,
    pub(super) summary: &'static str,
}

const fn command(name: &'static str, arity: isize, run: Run, summary: &'static str) -> Command {
    Command { name, arity, run, summary }
}

/// The most used come first.
#[rustfmt::skip]
pub(super) static COMMANDS: &[Command] = {
    use {Effect::{Fetch, Invalidate, Read, Settle, Sync, Write}, Run::*};
    &[
        command("get", 2, Data(Read, Right::Read, data::get), "Reads cache:key, loading it on a miss"),
        command("seawall.fetch", -2, Data(Fetch, Right::Fill, computed::fetch), "Reads a computed key, or leases it"),
        command("mget", -2, Data(Read, Right::Read, data::get_many), "Reads several keys"),
        command("exists", -2, Data(Read, Right::Read, data::exists), "Counts the keys that have a row"),
        command("del", -2, Data(Invalidate, Right::Invalidate, data::invalidate), "Invalidates keys; the rows stay"),
        command("unlink", -2, Data(Invalidate, Right::Invalidate, data::invalidate), "The same as DEL"),
        command("seawall.fill", -4, Data(Settle, Right::Fill, computed::fill), "Stores a value under a token"),
        command("seawall.absent", -3, Data(Settle, Right::Fill, computed::absent), "Stores an absence under a token"),
        command("seawall.renew", 3, Data(Settle, Right::Fill, computed::renew), "Makes a token last longer"),
        command("seawall.release", -3, Data(Settle, Right::Fill, computed::release), "Hands a token back"),
        command("set", -3, Data(Write, Right::Fill, plain::set), "Sets a computed cache's key"),
        command("incrby", 3, Data(Write, Right::Fill, plain::increment::<1>), "Adds to a counter"),
        command("incr", 2, Data(Write, Right::Fill, plain::increment::<1>), "Adds one to it"),
        command("decrby", 3, Data(Write, Right::Fill, plain::increment::<-1>), "Takes from it"),
        command("decr", 2, Data(Write, Right::Fill, plain::increment::<-1>), "Takes one from it"),
        command("pexpire", 3, Data(Write, Right::Fill, plain::expire::<1>), "Sets a key's life in milliseconds"),
        command("expire", 3, Data(Write, Right::Fill, plain::expire::<1000>), "Sets it in seconds"),
        command("persist", 2, Data(Write, Right::Fill, plain::expire::<1>), "Makes a key last"),
        command("seawall.put", 3, Data(Write, Right::Write, data::put), "Writes a row, given as JSON"),
        command("seawall.delete", 2, Data(Write, Right::Write, data::delete), "Deletes a row from the origin"),
        command("seawall.clear", -2, Data(Invalidate, Right::Invalidate, data::clear), "Clears a cache; takes SOFT"),
        command("seawall.invalidate", -3, Data(Invalidate, Right::Invalidate, data::invalidate_tags), "Invalidates tags"),
        command("seawall.sync", -1, Data(Sync, Right::Read, data::sync), "Waits until every commit shows"),
        command("bf.exists", 3, Data(Read, Right::Read, data::may_exist), "Asks a cache's gate about a key"),
        command("bf.mexists", -3, Data(Read, Right::Read, data::may_exist_many), "Asks it about several"),
        command("zrange", -4, Data(Read, Right::Read, ranges::range), "Reads list or list:group, lowest first"),
        command("zrevrange", -4, Data(Read, Right::Read, ranges::reverse_range), "Reads it highest first"),
        command("multi", 1, Bracket(|session, _| session.multi()), "Starts a group of commands"),
        command("exec", 1, Bracket(|session, _| session.exec()), "Runs the group, not atomically"),
        command("discard", 1, Bracket(|session, _| session.discard()), "Drops the group"),
        command("ping", -1, Plain(greeting::ping), "Answers PONG"),
        command("echo", 2, Plain(greeting::ping), "Answers with its argument"),
        command("hello", -1, Door(greeting::hello), "Chooses the protocol, and may log in"),
        command("auth", -2, Door(greeting::auth), "Logs in with a token"),
        command("quit", -1, Door(greeting::quit), "Closes the connection"),
        command("select", 2, Plain(greeting::select), "Accepts database 0"),
        command("client", -2, Plain(greeting::client), "Names the connection"),
        command("info", -1, Plain(greeting::info), "Describes the server"),
        command("config", -2, Plain(greeting::config), "Gives the settings that tools ask for"),
        command("command", -1, Plain(greeting::commands), "Lists the commands"),
    ]
};

/// What else cache-aside code fills a cache with.
const FILLS: [&str; 6] = ["setex", "psetex", "setnx", "mset", "msetnx", "getset"];

impl Command {
    #[inline]
    pub(super) fn named(name: &[u8]) -> Option<&'static Self> {
        COMMANDS.iter().find(|command| name.eq_ignore_ascii_case(command.name.as_bytes()))
    }

    pub(super) fn effect(&self) -> Effect {
        match self.run {
            Run::Data(effect, ..) => effect,
            _ => Effect::None,
        }
    }

    pub(super) fn takes(&self, words: usize) -> bool {
        words == self.arity.unsigned_abs() || (self.arity < 0 && words > self.arity.unsigned_abs())
    }
}

/// The error for a command that is not in the table.
pub(super) fn unknown(name: &[u8]) -> Reply {
    let name = shown(name);
    if FILLS.iter().any(|fill| name.eq_ignore_ascii_case(fill)) {
        return no_fill(&name);
    }
    Reply::error("ERR", format_args!("unknown command '{name}'; COMMAND DOCS lists Seawall's"))
}

/// The error for an attempt to store a row as cache-aside code would.
pub(super) fn no_fill(name: &str) -> Reply {
    let cure = "GET loads and keeps rows by itself. To change a row, use SEAWALL.PUT cache:key json \
                or SEAWALL.DELETE cache:key, or write to the database and DEL the key. A computed \
                cache takes SET, with EX, PX, NX or XX";
    Reply::error("ERR", format_args!("Seawall has no {} here: {cure}", name.to_uppercase()))
}

pub(super) fn wrong_count(name: &str) -> Reply {
    Reply::error("ERR", format_args!("wrong number of arguments for '{name}' command"))
}
