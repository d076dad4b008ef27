//! A change races a reader of the entry, and a flight of its key.

use std::sync::Arc;

use super::Local;
use super::memory::Memory;
use crate::Source;
use crate::entry::Entry;
use crate::read::flight::{FlightGuard, Progress};
use crate::safeguard::Safeguard;
use crate::schedules::{Waiter, always, entry, needs, needs_in_a_sample, race, switch};
use crate::settings::Settings;
use crate::tasks::Tasks;

const KEY: u64 = 7;
const NAME: &str = "7";
const OLD: u64 = 1;
const NEW: u64 = 2;

type Rows = Arc<Memory<u64, u64>>;

fn holding_the_old_value() -> Rows {
    let settings = Settings { local_memory: 1 << 12, ..Settings::default() };
    let memory = Memory::new(&settings, Arc::default(), None);
    memory.entries.keep(&KEY, entry(OLD));
    Arc::new(memory)
}

fn hit(memory: &Rows) -> Option<u64> {
    memory.entries.get(&KEY)?.value.as_deref().copied()
}

fn start_flight(memory: &Rows) -> FlightGuard<u64> {
    memory.flights.join(&NAME.into()).unwrap().guard.unwrap()
}

fn forget(memory: &Rows) {
    memory.forget(NAME);
}

fn forget_all(memory: &Rows) {
    memory.forget_all(&Tasks::new("rows".into(), Default::default()));
}

/// So heavy that it is freed as soon as it may be.
fn heavy(value: u64) -> Entry<u64> {
    Entry { size: 1 << 16, ..entry(value) }
}

/// The reader looks at the value only through a weak pointer, so that this is sound with no safeguard too.
fn what_a_reader_holds_outlasts(change: fn(&Local<u64, u64>)) -> bool {
    let (local, old) = (Local::new(1 << 20, Arc::default(), None), heavy(OLD));
    let value = Arc::downgrade(old.value.as_ref().unwrap());
    local.keep(&KEY, old);
    let read = || {
        local.visit(|tier| {
            let found = tier.get(local.hash(&KEY), &KEY, None);
            let holds_it = found.is_some_and(|it| it.with_value(|it| it == Some(&OLD)));
            // A nested visit must not end this one.
            local.visit(|_| ());
            switch();
            !holds_it || value.strong_count() == 1
        })
    };
    let (_, was_safe) = race(|| change(&local), read);
    local.size();
    was_safe && value.strong_count() == 0
}

#[test]
fn an_entry_is_freed_only_after_its_reader_has_left() {
    let safeguard = Safeguard::FreeingAwaitsReaders;
    needs(safeguard, || what_a_reader_holds_outlasts(|local| local.remove(&KEY)));
    needs_in_a_sample(safeguard, || {
        what_a_reader_holds_outlasts(|local| local.keep(&KEY, entry(NEW)))
    });
    needs(safeguard, || what_a_reader_holds_outlasts(|local| _ = local.clear()));
}

#[test]
fn a_key_is_found_while_it_is_replaced_and_while_its_table_grows() {
    always(|| {
        let local = Local::new(1 << 20, Arc::default(), None);
        let table = |key: &u64| local.hash(key) >> 26;
        let neighbours = Vec::from_iter((KEY + 1..).filter(|it| table(it) == table(&KEY)).take(5));
        local.keep(&KEY, entry(OLD));
        neighbours[1..].iter().for_each(|key| local.keep(key, entry(OLD)));
        let change = || {
            local.keep(&neighbours[0], entry(OLD));
            local.keep(&KEY, entry(NEW));
        };
        let value = || local.get(&KEY)?.value.as_deref().copied();
        let ((), seen) = race(change, || [value(), value()]);
        seen[0].is_some() && seen[0] <= seen[1] && value() == Some(NEW)
    });
}

fn no_flight_keeps_its_result_past(change: fn(&Rows)) -> bool {
    let memory = holding_the_old_value();
    let flight = start_flight(&memory);
    let keep = |entry: &Entry<u64>| memory.entries.keep(&KEY, entry.clone());
    race(|| change(&memory), || flight.complete(entry(OLD), Source::Origin, keep));
    hit(&memory).is_none()
}

#[test]
fn a_flight_that_ends_during_a_change_keeps_nothing() {
    needs_in_a_sample(Safeguard::FencePrecedesRemoval, || no_flight_keeps_its_result_past(forget));
    needs_in_a_sample(Safeguard::FencePrecedesRemoval, || {
        no_flight_keeps_its_result_past(forget_all)
    });
}

fn no_flight_shows_the_old_value_past(change: fn(&Rows)) -> bool {
    let memory = holding_the_old_value();
    let take_along = || {
        let mut flight = start_flight(&memory);
        if let Some(old) = memory.entries.get(&KEY) {
            flight.offer(old, Source::Local);
        }
        flight
    };
    let _under_way = race(|| change(&memory), take_along);
    let joined = memory.flights.join(&NAME.into()).unwrap();
    let offered = |it: &Progress<u64>| matches!(it, Progress::Pending(Some(_))).then_some(());
    Waiter::start(joined.flight.progress.until(offered)).outcome().is_none()
}

#[test]
fn a_flight_that_starts_during_a_change_shows_later_readers_nothing() {
    needs_in_a_sample(Safeguard::FenceFollowsRemoval, || {
        no_flight_shows_the_old_value_past(forget)
    });
    needs_in_a_sample(Safeguard::FenceFollowsRemoval, || {
        no_flight_shows_the_old_value_past(forget_all)
    });
}
