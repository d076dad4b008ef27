//! What a connection remembers between commands, and the checks that every command passes.

use std::sync::Arc;

use bytes::BytesMut;
use tokio_util::sync::CancellationToken;

use super::allowance::Allowance;
use super::command::{self, Command, Effect, Outcome, Run};
use super::frame::Words;
use super::queue::Answer;
use super::reply::{OK, Protocol, Reply};
use crate::access::{Grant, Right, Tokens};
use crate::client::Who;
use crate::listen::App;
use crate::node::{Failure, Node, Served, memory_for};

/// Room for a full batch of the longest keys. It is raised to fit a larger `max_value`.
const MAX_COMMAND: usize = 16 << 20;

/// The limit before a client has logged in.
const MAX_GREETING: usize = 16 << 10;

/// A command that takes no more memory than this counts as part of its connection.
const SMALL_COMMAND: u64 = 4 << 10;

pub(super) struct Session<'a> {
    pub(super) app: &'a App,
    pub(super) id: i64,
    address: Who,
    pub(super) protocol: Protocol,
    /// What the client last logged in with.
    secret: Vec<u8>,
    /// The tokens that `grant` is by. After a reload, the secret is looked up again.
    tokens: Arc<Tokens>,
    /// `None` unless the client has shown a token that is still good.
    pub(super) grant: Option<Arc<Grant>>,
    pub(super) name: Option<Vec<u8>>,
    pub(super) has_quit: bool,
    /// Cancelled at the end of the client's input.
    pub(super) hung_up: CancellationToken,
    /// The commands that an `EXEC` has just let go, for the connection to run next.
    pub(super) released: Option<Commands>,
    group: Option<Group>,
    max_command: usize,
}

/// What a command that reaches a cache is run with. Whatever it keeps for later it must clone, since the
/// node may have been replaced by then.
pub(super) struct Caller<'a, 'n> {
    pub(super) app: &'a App,
    pub(super) node: &'n Arc<Node>,
    pub(super) grant: &'n Grant,
    pub(super) who: Who,
    pub(super) protocol: Protocol,
    pub(super) hung_up: &'n CancellationToken,
}

impl<'n> Caller<'_, 'n> {
    #[inline]
    pub(super) fn served(&self, name: &str) -> Outcome<&'n Arc<Served>> {
        Ok(self.node.served(self.grant, name)?)
    }
}

/// The commands since `MULTI`. They are run as a pipeline, with no isolation: some clients wrap
/// every pipeline so. A write is refused, since its sender might count on all or nothing.
struct Group {
    commands: Commands,
    count: usize,
    spoiled: bool,
}

/// Commands as a client would send them, with the memory that they hold.
pub(super) struct Commands {
    pub(super) bytes: BytesMut,
    memory: Allowance,
}

impl Group {
    fn new(app: &App, spoiled: bool) -> Self {
        let memory = Allowance::new(&app.memory, SMALL_COMMAND as usize);
        Self { commands: Commands { bytes: BytesMut::new(), memory }, count: 0, spoiled }
    }
}

impl<'a> Session<'a> {
    pub(super) fn new(app: &'a App, id: i64, who: Who) -> Self {
        let tokens = app.live.glance().tokens.clone();
        Self {
            app,
            id,
            address: who,
            protocol: Protocol::Resp2,
            secret: Vec::new(),
            grant: tokens.grant(b"").cloned(),
            tokens,
            name: None,
            has_quit: false,
            hung_up: CancellationToken::new(),
            released: None,
            group: None,
            max_command: MAX_GREETING,
        }
    }

    /// Call it before running commands on this node.
    #[inline]
    pub(super) fn keep_up_with(&mut self, node: &Node) {
        if !Arc::ptr_eq(&self.tokens, &node.tokens) {
            self.tokens = node.tokens.clone();
            self.grant = self.tokens.grant(&self.secret).cloned();
        }
        self.max_command = MAX_COMMAND.max(node.largest_value as usize + MAX_GREETING);
    }

    /// Changes nothing unless the secret is one of a token.
    pub(super) fn log_in(&mut self, secret: &[u8]) -> Outcome<()> {
        let refusal =
            || Reply::error("WRONGPASS", "the password is not one of the server's tokens");
        self.grant = Some(self.tokens.grant(secret).ok_or_else(refusal)?.clone());
        self.secret = if self.tokens.any() || secret.len() <= MAX_GREETING {
            secret.into()
        } else {
            Vec::new()
        };
        Ok(())
    }

    /// Whether it has queued more since `MULTI` than a connection may keep for as long as it likes.
    pub(super) fn has_large_group(&self) -> bool {
        self.group.as_ref().is_some_and(|it| it.commands.bytes.len() as u64 > SMALL_COMMAND)
    }

    pub(super) fn max_command(&self) -> usize {
        if self.grant.is_some() { self.max_command } else { MAX_GREETING }
    }

    #[inline]
    pub(super) fn run(
        &mut self,
        node: &Arc<Node>,
        command: Option<&Command>,
        words: Words<'_>,
    ) -> Answer<'a> {
        let outcome =
            match self.check(command, words) {
                Ok(Run::Bracket(run)) => run(self, words.skip(1)).map(Answer::Now),
                checked if self.group.is_some() && !words.is(0, "quit") => {
                    self.defer(checked, words).map(Answer::Now)
                }
                Ok(Run::Data(effect, _, run)) => self.caller(node).and_then(|caller| {
                    match memory_for(words.len(), words.iter().map(<[u8]>::len).sum()) {
                        ..=SMALL_COMMAND => run(&caller, words.skip(1)),
                        bytes => self.run_large(bytes, effect, || run(&caller, words.skip(1))),
                    }
                }),
                Ok(Run::Door(run) | Run::Plain(run)) => run(self, words.skip(1)).map(Answer::Now),
                Err(refusal) => Err(refusal),
            };
        outcome.unwrap_or_else(Answer::Now)
    }

    /// The caller of a read, if one would be run now and not be refused or queued.
    #[inline]
    pub(super) fn reader<'n>(&'n self, node: &'n Arc<Node>) -> Option<Caller<'a, 'n>> {
        let may_read = self.group.is_none() && self.grant.as_ref()?.require(Right::Read).is_ok();
        may_read.then(|| self.caller(node).ok())?
    }

    #[inline]
    fn caller<'n>(&'n self, node: &'n Arc<Node>) -> Outcome<Caller<'a, 'n>> {
        let grant = self.grant.as_deref().ok_or_else(unauthenticated)?;
        let (app, who) = (self.app, grant.client().unwrap_or(self.address));
        Ok(Caller { app, node, grant, who, protocol: self.protocol, hung_up: &self.hung_up })
    }

    /// Starts a command once its memory is reserved, and keeps that until it ends.
    #[cold]
    fn run_large(
        &self,
        bytes: u64,
        effect: Effect,
        start: impl FnOnce() -> Outcome<Answer<'a>>,
    ) -> Outcome<Answer<'a>> {
        let memory = self.app.memory.reserve();
        match memory.try_grow(bytes).map_err(Failure::from) {
            Err(refusal) if effect == Effect::Write => Err(refusal.not_committed().into()),
            Err(refusal) => Err(refusal.into()),
            Ok(()) => Ok(start()?.holding(memory)),
        }
    }

    #[inline]
    fn check(&self, command: Option<&Command>, words: Words<'_>) -> Outcome<Run> {
        let command = command.ok_or_else(|| command::unknown(&words[0]))?;
        match (command.run, &self.grant) {
            _ if !command.takes(words.len()) => Err(command::wrong_count(command.name)),
            (Run::Door(_), _) => Ok(command.run),
            (_, None) => Err(unauthenticated()),
            (Run::Data(_, right, _), Some(grant)) => {
                Ok(grant.require(right).map(|()| command.run)?)
            }
            _ => Ok(command.run),
        }
    }

    /// Adds a command to the group, or spoils the group.
    fn defer(&mut self, checked: Outcome<Run>, words: Words<'_>) -> Outcome<Reply> {
        let (limit, app) = (self.max_command, self.app);
        let group = self.group.get_or_insert_with(|| Group::new(app, false));
        let refusal = match checked {
            Err(refusal) => refusal,
            Ok(Run::Door(_)) => Reply::error("ERR", "this command is not allowed after MULTI"),
            Ok(Run::Data(Effect::Write, ..)) => {
                Reply::error("ERR", "MULTI is not atomic here, so send writes outside it")
            }
            Ok(_) if group.spoiled => return Ok(Reply::Status("QUEUED")),
            Ok(_) => {
                let Commands { bytes, memory } = &mut group.commands;
                words.encode(bytes);
                group.count += 1;
                match memory.cover(bytes.capacity()) {
                    _ if bytes.len() > limit => Reply::error(
                        "TOO_LARGE",
                        format_args!("the commands come to over {limit} bytes"),
                    ),
                    Err(refusal) => refusal.into(),
                    Ok(()) => return Ok(Reply::Status("QUEUED")),
                }
            }
        };
        *group = Group::new(app, true);
        Err(refusal)
    }

    pub(super) fn multi(&mut self) -> Outcome<Reply> {
        if self.group.is_some() {
            return Err(Reply::error("ERR", "MULTI calls can not be nested"));
        }
        self.group = Some(Group::new(self.app, false));
        Ok(OK)
    }

    pub(super) fn exec(&mut self) -> Outcome<Reply> {
        let group = self.group.take().ok_or_else(|| Reply::error("ERR", "EXEC without MULTI"))?;
        if group.spoiled {
            let why = "Transaction discarded because of previous errors.";
            return Err(Reply::error("EXECABORT", why));
        }
        self.released = Some(group.commands);
        Ok(Reply::Heading(group.count))
    }

    pub(super) fn discard(&mut self) -> Outcome<Reply> {
        self.group.take().map(|_| OK).ok_or_else(|| Reply::error("ERR", "DISCARD without MULTI"))
    }
}

pub(super) fn unauthenticated() -> Reply {
    Reply::error("NOAUTH", "Authentication required. Send a token as the password.")
}
