//! Flights: against a stampede within one node, and against a slow load that outlives a write.
//!
//! A key has at most one flight that readers can join. Fencing takes it off the board, so that
//! later readers start their own and its result is not kept. Keeping a result and fencing happen
//! under one lock, which is why no old value can slip in between. Hits never come here.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};

use parking_lot::{Mutex, MutexGuard};

use crate::entry::Entry;
use crate::key::Name;
use crate::signal::Signal;
use crate::{Error, ErrorKind, Source};

/// The most flights of one cache at a time, fenced ones included.
const MAX_FLIGHTS: usize = 200_000;

type Board<V> = HashMap<Name, Arc<Flight<V>>>;

pub(crate) struct Flights<V> {
    boards: [Mutex<Board<V>>; 32],
    hasher: RandomState,
    started: AtomicU64,
    aloft: AtomicUsize,
}

pub(crate) struct Flight<V> {
    /// Its place in the order in which flights started.
    pub(crate) number: u64,
    pub(crate) progress: Signal<Progress<V>>,
}

pub(crate) enum Progress<V> {
    /// Under way, with the value that is being replaced, if there is one.
    Aloft(Option<(Entry<V>, Source)>),
    Landed(Entry<V>, Source),
    /// With the old value to fall back on, unless the flight was fenced.
    Failed(Error, Option<(Entry<V>, Source)>),
    /// It was a writer's hold on the key, and has no answer: look again.
    Withdrawn,
}

/// The duty to end a flight. Dropping it ends the flight with an error.
pub(crate) struct Pilot<V> {
    flights: Arc<Flights<V>>,
    name: Name,
    flight: Arc<Flight<V>>,
    meanwhile: Option<(Entry<V>, Source)>,
    ended: bool,
}

/// The flight to wait on and, for the reader who started it, the duty to fly it.
pub(crate) type Seat<V> = (Arc<Flight<V>>, Option<Pilot<V>>);

impl<V> Flights<V> {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self {
            boards: Default::default(),
            hasher: RandomState::new(),
            started: AtomicU64::new(0),
            aloft: AtomicUsize::new(0),
        })
    }

    /// The number of the latest flight. One with a higher number starts after this call.
    pub(crate) fn latest(&self) -> u64 {
        self.started.load(SeqCst)
    }

    /// Joins the key's flight or starts it. `None` if there are too many.
    pub(crate) fn join(self: &Arc<Self>, name: &Name) -> Option<Seat<V>> {
        let mut board = self.board(name);
        if let Some(flight) = board.get(name) {
            return Some((flight.clone(), None));
        }
        let pilot =
            (self.aloft.load(SeqCst) < MAX_FLIGHTS).then(|| self.start(&mut board, name))?;
        Some((pilot.flight.clone(), Some(pilot)))
    }

    pub(crate) fn is_aloft(&self, name: &str) -> bool {
        self.board(name).contains_key(name)
    }

    /// Fences the key's flight, and puts the caller's in its place.
    pub(crate) fn take_over(self: &Arc<Self>, name: &Name) -> Pilot<V> {
        self.start(&mut self.board(name), name)
    }

    /// Fences the key's flight. Drop the local copy after this, not before.
    pub(crate) fn fence(&self, name: &str) {
        self.board(name).remove(name);
    }

    pub(crate) fn fence_all(&self) {
        self.boards.iter().for_each(|board| board.lock().clear());
    }

    fn start(self: &Arc<Self>, board: &mut Board<V>, name: &Name) -> Pilot<V> {
        let number = self.started.fetch_add(1, SeqCst) + 1;
        let flight = Arc::new(Flight { number, progress: Signal::new(Progress::Aloft(None)) });
        board.insert(name.clone(), flight.clone());
        self.aloft.fetch_add(1, SeqCst);
        Pilot { flights: self.clone(), name: name.clone(), flight, meanwhile: None, ended: false }
    }

    fn board(&self, name: &str) -> MutexGuard<'_, Board<V>> {
        self.boards[self.hasher.hash_one(name) as usize % self.boards.len()].lock()
    }
}

impl<V> Pilot<V> {
    /// Shows waiting readers the value that this flight is replacing.
    pub(crate) fn offer(&mut self, entry: Entry<V>, source: Source) {
        self.meanwhile = Some((entry, source));
        self.flight.progress.set(Progress::Aloft(self.meanwhile.clone()));
    }

    /// Gives the readers their answer. `keep` runs first, unless the flight was fenced.
    pub(crate) fn land(mut self, entry: Entry<V>, source: Source, keep: impl FnOnce(&Entry<V>)) {
        self.leave(|| keep(&entry));
        self.flight.progress.set(Progress::Landed(entry, source));
    }

    pub(crate) fn fail(mut self, error: Error) {
        self.report(error);
    }

    /// Ends a writer's hold. `keep` runs unless the hold was fenced; says whether it ran.
    pub(crate) fn withdraw(mut self, keep: impl FnOnce()) -> bool {
        let unfenced = self.leave(keep);
        self.flight.progress.set(Progress::Withdrawn);
        unfenced
    }

    fn report(&mut self, error: Error) {
        let unfenced = self.leave(|| ());
        let fallback = self.meanwhile.take().filter(|_| unfenced);
        self.flight.progress.set(Progress::Failed(error, fallback));
    }

    fn leave(&mut self, keep: impl FnOnce()) -> bool {
        let mut board = self.flights.board(&self.name);
        let unfenced = board.get(&self.name).is_some_and(|on| Arc::ptr_eq(on, &self.flight));
        if unfenced {
            keep();
            board.remove(&self.name);
        }
        self.ended = true;
        unfenced
    }
}

impl<V> Drop for Pilot<V> {
    fn drop(&mut self) {
        if !self.ended {
            self.report(Error::new(ErrorKind::Origin, "the load panicked or was cancelled"));
        }
        self.flights.aloft.fetch_sub(1, SeqCst);
    }
}
