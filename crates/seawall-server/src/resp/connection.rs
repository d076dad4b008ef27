//! One client's connection: a single task that reads, runs commands and writes.
//!
//! All the commands of one read are run before anything is written, so a pipeline of hits costs one
//! read and one write. No clock is read and no timer set unless the client is keeping us waiting.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use tokio::io::AsyncWrite;
use tokio::time::{Instant, Sleep, sleep_until};
use tokio_util::io::poll_read_buf;

use super::allowance::Allowance;
use super::command::{Command, Effect};
use super::frame::{Fault, Parser};
use super::hits::{answer_gets, answer_mget};
use super::queue::{Answer, Queue};
use super::reply::Reply;
use super::session::{Commands, Session};
use crate::listen::{Stream, hang_up};

const READ_SIZE: usize = 16 << 10;

/// The input that a connection may hold without paying for it.
const FREE_INPUT: usize = 4 * READ_SIZE;

/// Some clients send a whole pipeline before they read a reply. While our writes are blocked we
/// take this much of it, unrun, or each side would wait for the other.
const READ_AHEAD: usize = 8 << 20;

pub(super) struct Connection<'a> {
    stream: Stream,
    session: Session<'a>,
    parser: Parser,
    input: BytesMut,
    input_memory: Allowance,
    /// The commands of an `EXEC`, which come before those in `input`.
    replay: Option<Commands>,
    queue: Queue<'a>,
    /// No more will be read. The commands that have arrived whole are still answered.
    closing: bool,
    /// Every whole command has been started.
    hungry: bool,
    /// The client has yet to take what we tried to write.
    blocked: bool,
    /// `input` has been large, and is to be given back.
    swollen: bool,
    opened: Instant,
    /// Since when the client has neither completed a command nor taken a byte.
    stalled: Option<Instant>,
    timer: Option<Pin<Box<Sleep>>>,
}

impl<'a> Connection<'a> {
    pub(super) fn new(stream: Stream, session: Session<'a>) -> Self {
        let memory = &session.app.memory;
        Self {
            input_memory: Allowance::new(memory, FREE_INPUT),
            queue: Queue::new(memory),
            stream,
            session,
            parser: Parser::default(),
            input: BytesMut::new(),
            replay: None,
            closing: false,
            hungry: true,
            blocked: false,
            swollen: false,
            opened: Instant::now(),
            stalled: None,
            timer: None,
        }
    }

    pub(super) async fn serve(mut self) -> io::Result<()> {
        let mut draining = pin!(self.session.app.draining.child_token().cancelled_owned());
        poll_fn(|cx| {
            self.closing = self.closing || draining.as_mut().poll(cx).is_ready();
            self.poll_serve(cx)
        })
        .await?;
        hang_up(self.stream).await
    }

    fn poll_serve(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        loop {
            let moved = self.start_commands() | self.queue.advance(cx) | self.write(cx)?;
            if self.closing && self.hungry && !self.blocked && self.queue.is_empty() {
                return Poll::Ready(Ok(()));
            }
            if !(self.read(cx)? | moved) {
                return self.poll_patience(cx).map(Err);
            }
        }
    }

    /// Starts commands until one must wait. True if any was started.
    fn start_commands(&mut self) -> bool {
        if self.hungry {
            return false;
        }
        let (mut started, node) = (false, self.session.app.live.glance());
        self.session.keep_up_with(&node);
        // After a run that fell short, a look ahead at each command would mostly be wasted.
        let mut looks_ahead = true;
        while !self.hungry && self.queue.has_room() {
            self.replay.take_if(|commands| commands.bytes.is_empty());
            let source = self.replay.as_mut().map_or(&mut self.input, |it| &mut it.bytes);
            if looks_ahead
                && self.parser.is_between_commands()
                && let Some((out, room)) = self.queue.outlet()
                && let Some(caller) = self.session.reader(&node)
            {
                let run = answer_gets(&caller, source, out, room);
                looks_ahead = !run.fell_short;
                if run.length > 0 {
                    source.advance(run.length);
                    (started, self.stalled) = (true, None);
                    continue;
                }
            }
            match self.parser.parse(source, self.session.max_command()) {
                Ok(Some(words)) => {
                    let is_answered = words.is(0, "mget")
                        && self.queue.outlet().zip(self.session.reader(&node)).is_some_and(
                            |((out, room), caller)| answer_mget(&caller, words.skip(1), out, room),
                        );
                    if let Some(name) = words.get(0).filter(|_| !is_answered) {
                        let command = Command::named(name);
                        if !self.queue.admits(command.map_or(Effect::None, Command::effect)) {
                            break;
                        }
                        let answer = self.session.run(&node, command, words);
                        self.queue.push(self.session.protocol, answer);
                    }
                    source.advance(self.parser.finish());
                }
                Ok(None) => {
                    self.hungry = true;
                    break;
                }
                Err(fault) => self.refuse(fault),
            }
            if let Some(commands) = self.session.released.take() {
                self.replay = Some(commands);
            }
            if self.session.has_quit {
                (self.closing, self.hungry, self.input) = (true, true, BytesMut::new());
            }
            (started, self.stalled) = (true, None);
        }
        started
    }

    #[cold]
    fn refuse(&mut self, fault: Fault) {
        if fault != Fault::Http {
            let reply = Reply::error("ERR", format_args!("Protocol error: {fault}"));
            self.queue.push(self.session.protocol, Answer::Now(reply));
        }
        self.session.has_quit = true;
    }

    /// True if the client took anything.
    fn write(&mut self, cx: &mut Context<'_>) -> io::Result<bool> {
        let mut moved = false;
        if !self.queue.unsent().is_empty() {
            self.blocked = true;
            match Pin::new(&mut self.stream).poll_write(cx, self.queue.unsent())? {
                Poll::Ready(0) => return Err(io::ErrorKind::WriteZero.into()),
                Poll::Ready(count) => self.queue.mark_sent(count),
                Poll::Pending => return Ok(false),
            }
            (moved, self.stalled) = (true, None);
        }
        if self.blocked {
            // TLS keeps what the socket would not take.
            self.blocked = Pin::new(&mut self.stream).poll_flush(cx)?.is_pending();
        }
        Ok(moved)
    }

    /// True if there is anything new, the end included. With no memory for the rest of a command, the
    /// client is told so and the connection ends.
    fn read(&mut self, cx: &mut Context<'_>) -> io::Result<bool> {
        let ahead = self.blocked && self.input.len() < READ_AHEAD.min(self.session.max_command());
        if self.closing || !(self.hungry || ahead) {
            return Ok(false);
        }
        if self.swollen && self.input.len() < READ_SIZE {
            (self.input, self.swollen) = (self.input[..].into(), false);
            self.input_memory.trim(0);
        }
        if self.input.capacity() - self.input.len() < READ_SIZE {
            // The buffer may double.
            match self.input_memory.cover(2 * (self.input.len() + READ_SIZE)) {
                Ok(()) => self.input.reserve(READ_SIZE),
                Err(_) if !self.hungry => return Ok(false),
                Err(refusal) => {
                    self.queue.push(self.session.protocol, Answer::Now(refusal.into()));
                    (self.closing, self.input) = (true, BytesMut::new());
                    self.input_memory.trim(0);
                    return Ok(true);
                }
            }
        }
        let Poll::Ready(count) = poll_read_buf(Pin::new(&mut self.stream), cx, &mut self.input)?
        else {
            return Ok(false);
        };
        self.swollen |= self.input.len() > READ_SIZE;
        (self.closing, self.hungry) = (count == 0, false);
        if self.closing {
            self.session.hung_up.cancel();
        }
        Ok(true)
    }

    /// Ends the connection of a client that is slow to log in, to finish a command or a `MULTI`, or to read.
    /// One that is merely idle stays, since pools keep connections for hours.
    fn poll_patience(&mut self, cx: &mut Context<'_>) -> Poll<io::Error> {
        let is_unfinished = !self.input.is_empty() || self.session.has_large_group();
        let since = if self.session.grant.is_none() {
            self.opened
        } else if self.blocked || (self.hungry && !self.closing && is_unfinished) {
            *self.stalled.get_or_insert_with(Instant::now)
        } else {
            self.stalled = None;
            return Poll::Pending;
        };
        let deadline = since + self.session.app.client_timeout;
        let timer = self.timer.get_or_insert_with(|| Box::pin(sleep_until(deadline)));
        if timer.deadline() != deadline {
            timer.as_mut().reset(deadline);
        }
        ready!(timer.as_mut().poll(cx));
        Poll::Ready(io::Error::new(io::ErrorKind::TimedOut, "client_timeout passed"))
    }
}
