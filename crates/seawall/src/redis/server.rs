//! One server's connections, and the breaker that spares each request a timeout while it is down.
//!
//! The breaker opens when the server cannot be connected to, or when a call times out and nothing
//! at all was answered for half the timeout, which a merely busy server never causes. While it is
//! open calls fail at once, and a probe in the background closes it on a new connection.

use std::pin::pin;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{Pipeline, Value};
use tokio::time::{Duration, Instant, sleep, timeout, timeout_at};

use super::ShardStatus;
use super::dial::{ServerRole, dial};
use super::fault::Fault;
use super::link::Link;
use super::traffic::{Traffic, Windows};
use super::url::{Address, Url};
use crate::jitter::backoff;
use crate::repair::store::Identity;

const FIRST_PROBE: Duration = Duration::from_millis(10);
const LONGEST_PROBE: Duration = Duration::from_millis(250);

/// No caller waits for a probe, so it has time for a handshake that would not fit a call.
const LEAST_PATIENCE: Duration = Duration::from_secs(1);

/// How long a server counts as full after it last refused a value, if none is offered meanwhile.
const FULL_FOR: Duration = Duration::from_secs(60);

/// What to send to a server.
#[derive(Clone, Copy)]
pub(crate) enum Request<'a> {
    Plain(&'a Pipeline),
    /// Commands that depend on who the server is, which it is first asked again if `anew`.
    For {
        commands: &'a (dyn Fn(&Identity) -> Result<Pipeline, Fault> + Sync),
        anew: bool,
        /// They are not sent again after a hang-up.
        once: bool,
    },
}

pub(crate) struct Server {
    pub(crate) address: Address,
    role: ServerRole,
    url: Arc<Url>,
    timeout: Duration,
    state: Mutex<State>,
    pub(super) windows: Windows,
    /// One for each of `links`.
    dialling: [tokio::sync::Mutex<()>; 2],
}

struct State {
    /// The second is for large values, and is opened when one comes. If either is dropped both are,
    /// since the server's name may lead elsewhere by then.
    links: [Option<Arc<Link>>; 2],
    /// Why the breaker is open.
    down: Option<Fault>,
    last_error: Option<String>,
    last_reply: Instant,
    full_at: Option<Instant>,
    calls: u64,
}

impl Server {
    pub(crate) fn new(
        address: Address,
        role: ServerRole,
        url: Arc<Url>,
        timeout: Duration,
    ) -> Arc<Self> {
        let last_reply = Instant::now();
        let state = State {
            links: [None, None],
            down: None,
            last_error: None,
            last_reply,
            full_at: None,
            calls: 0,
        };
        let (state, dialling) = (Mutex::new(state), Default::default());
        Arc::new(Self { address, role, url, timeout, state, windows: Windows::new(), dialling })
    }

    /// Connects now, to learn at the start whether the server fits the URL.
    pub(crate) async fn connect(self: &Arc<Self>) -> Result<(), Fault> {
        let link = self.dial_patiently().await.inspect_err(|fault| self.trip(fault))?;
        self.state.lock().links = [Some(Arc::new(Link::new(link))), None];
        Ok(())
    }

    /// One reply for each command. A server's error is a reply like any other.
    pub(crate) async fn send(
        self: &Arc<Self>,
        commands: &Pipeline,
        deadline: Instant,
    ) -> Result<Vec<Value>, Fault> {
        self.request(Request::Plain(commands), Traffic::Control, false, deadline).await
    }

    /// With `asking`, the commands are for keys that are on their way to this server.
    pub(crate) async fn request(
        self: &Arc<Self>,
        request: Request<'_>,
        traffic: Traffic,
        asking: bool,
        deadline: Instant,
    ) -> Result<Vec<Value>, Fault> {
        self.check_up()?;
        let sent = Instant::now();
        let mut exchange = pin!(self.exchange(request, traffic, asking));
        let mut outcome = timeout_at(deadline, &mut exchange).await;
        // If the timer itself was late, this node was too busy to read the reply.
        if outcome.is_err() && deadline.elapsed() > self.timeout / 10 {
            outcome = timeout(self.timeout / 2, exchange).await;
        }
        if let Ok(outcome) = outcome {
            // A server at `maxclients` refuses the second connection, and still serves the first.
            let blame =
                |fault: &Fault| if traffic.is_bulk() { self.note(fault) } else { self.trip(fault) };
            return outcome.inspect_err(blame).map_err(|fault| self.outage_or(fault))?;
        }
        let fault = self.late(self.timeout + traffic.extra_time());
        if traffic.is_bulk() {
            self.state.lock().links[1] = None;
        } else if self.state.lock().last_reply.max(sent).elapsed() >= self.timeout / 2 {
            self.trip(&fault);
        }
        self.note(&fault);
        Err(self.outage_or(fault))
    }

    fn outage_or(&self, fault: Fault) -> Fault {
        self.check_up().err().unwrap_or(fault)
    }

    /// A connection that was dropped while idle shows only when it is used, so there are two tries.
    /// A request that may be sent only once first tries an idle connection with a `PING`.
    ///
    /// The inner error is the request's own, and says nothing of the server's health.
    async fn exchange(
        &self,
        request: Request<'_>,
        traffic: Traffic,
        asking: bool,
    ) -> Result<Result<Vec<Value>, Fault>, Fault> {
        let mut is_last_try = false;
        loop {
            let link = self.link(traffic.is_bulk().into()).await?;
            let outcome = match request {
                Request::Plain(commands) => link.send(commands, asking).await,
                Request::For { commands, anew, once } => {
                    if anew {
                        self.state.lock().links[1].iter().for_each(|it| it.forget_identity());
                    }
                    let identity = async {
                        if once && self.may_be_idle(traffic) {
                            link.send(redis::pipe().cmd("PING"), false).await?;
                        }
                        link.identity(anew).await
                    };
                    match identity.await.map(|it| commands(&it)) {
                        Ok(Ok(commands)) => {
                            is_last_try |= once;
                            link.send(&commands, asking).await
                        }
                        Ok(Err(fault)) => return Ok(Err(fault)),
                        Err(error) => Err(error),
                    }
                }
            };
            let mut state = self.state.lock();
            let error = match outcome {
                Ok(replies) => {
                    state.calls += 1;
                    if !traffic.is_bulk() {
                        state.last_reply = Instant::now();
                    }
                    return Ok(Ok(replies));
                }
                Err(error) => error,
            };
            if state.links.iter().flatten().any(|current| Arc::ptr_eq(current, &link)) {
                state.links = [None, None];
            }
            if std::mem::replace(&mut is_last_try, true) {
                let address = &self.address;
                return Err(Fault::unavailable(format!("Redis at {address} hung up: {error}")));
            }
        }
    }

    /// Redis drops a connection after a whole number of idle seconds.
    fn may_be_idle(&self, traffic: Traffic) -> bool {
        traffic.is_bulk() || self.state.lock().last_reply.elapsed() >= Duration::from_millis(500)
    }

    async fn link(&self, which: usize) -> Result<Arc<Link>, Fault> {
        if let Some(link) = self.state.lock().links[which].clone() {
            return Ok(link);
        }
        let _alone = self.dialling[which].lock().await;
        if let Some(link) = self.state.lock().links[which].clone() {
            return Ok(link);
        }
        // Boxed, or every call would have to be as large as a handshake.
        let link = Arc::new(Link::new(Box::pin(self.dial()).await?));
        Ok(self.state.lock().links[which].insert(link).clone())
    }

    /// A connection of the caller's own, for a command that blocks.
    pub(crate) async fn dial(&self) -> Result<MultiplexedConnection, Fault> {
        self.check_up()?;
        dial(&self.url, &self.address, self.role).await
    }

    /// It may have been a replica since it last said who it is.
    pub(crate) fn forget_identity(&self) {
        self.state.lock().links.iter().flatten().for_each(|link| link.forget_identity());
    }

    pub(crate) fn patience(&self) -> Duration {
        self.timeout.max(LEAST_PATIENCE)
    }

    async fn dial_patiently(&self) -> Result<MultiplexedConnection, Fault> {
        let dialled = timeout(self.patience(), dial(&self.url, &self.address, self.role)).await;
        dialled.unwrap_or_else(|_| Err(self.late(self.patience())))
    }

    pub(crate) fn late(&self, span: Duration) -> Fault {
        Fault::unavailable(format!("Redis at {} did not answer within {span:?}", self.address))
    }

    pub(crate) fn check_up(&self) -> Result<(), Fault> {
        self.state.lock().down.clone().map_or(Ok(()), Err)
    }

    /// Opens the breaker.
    pub(crate) fn trip(self: &Arc<Self>, fault: &Fault) {
        let mut state = self.state.lock();
        state.links = [None, None];
        state.last_error = Some(fault.message.clone());
        if state.down.replace(Fault { is_outage: true, ..fault.clone() }).is_none() {
            drop(state);
            tracing::warn!(server = %self.address, "a store server is down: {}", fault.message);
            tokio::spawn(Self::probe(Arc::downgrade(self)));
        }
    }

    async fn probe(server: Weak<Self>) {
        let mut pause = Duration::ZERO;
        for attempt in (0..).map(|attempt: u64| attempt.min(16) as u32) {
            sleep(pause).await;
            let Some(server) = server.upgrade() else { return };
            match server.dial_patiently().await {
                Ok(link) => {
                    tracing::info!(server = %server.address, "a Redis server answers again");
                    let mut state = server.state.lock();
                    (state.links, state.down) = ([Some(Arc::new(Link::new(link))), None], None);
                    state.last_reply = Instant::now();
                    return;
                }
                Err(fault) => server.trip(&fault),
            }
            pause = backoff(FIRST_PROBE, LONGEST_PROBE, attempt, fastrand::f64());
        }
    }

    pub(crate) fn note(&self, fault: &Fault) {
        self.state.lock().last_error = Some(fault.message.clone());
    }

    /// The server has just refused a value for want of memory, or taken one.
    pub(crate) fn set_full(&self, full: bool) {
        let was = std::mem::replace(&mut self.state.lock().full_at, full.then(Instant::now));
        let server = &self.address;
        match (was, full) {
            (None, true) => tracing::warn!(%server, "a Redis server is full, and takes no values"),
            (Some(_), false) => tracing::info!(%server, "a Redis server has room again"),
            _ => {}
        }
    }

    pub(crate) fn status(&self, slots: u32, replicas: Vec<String>) -> ShardStatus {
        let state = self.state.lock();
        ShardStatus {
            address: self.address.to_string(),
            up: state.down.is_none(),
            full: state.full_at.is_some_and(|at| at.elapsed() < FULL_FOR),
            last_error: state.last_error.clone(),
            calls: state.calls,
            slots,
            replicas,
        }
    }
}
