//! A fleet of real caches on paused time, under faults drawn from a seed.
//!
//! ```text
//! scenario   the settings and the odds of each fault, for one seed
//! world      the store, the origin's rows and the nodes
//! link       one node's faulty way to the store
//! copies     hot keys' copies, on primaries and lagging replicas
//! origin     one node's faulty way to the rows
//! workload   what callers do, and what befalls the fleet meanwhile
//! history    all that was seen from outside the caches
//! check      holds a history against the five promises
//! filter     a workload and a check of its own, for the filter
//! ```
//!
//! `SEAWALL_SEED=n` replays one seed, and `SEAWALL_SEEDS=n` sets how many are run. Everything
//! random, here and in the caches, comes from `fastrand`'s generator for the thread.

mod check;
mod copies;
mod filter;
mod history;
mod link;
mod link_shelf;
mod origin;
mod races;
mod scenario;
mod workload;
mod world;

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use self::check::{Promise, Violation};
use self::history::History;
use self::scenario::Scenario;
use crate::policy::rules::{REMOVED, Rule};

fn run(seed: u64) -> (Scenario, History) {
    fastrand::seed(seed);
    let scenario = Scenario::draw();
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    let history = runtime.block_on(workload::run(scenario.clone()));
    (scenario, history)
}

fn verdict(seed: u64) -> Result<(), Violation> {
    let (scenario, history) = run(seed);
    check::all(&scenario, &history)
}

fn seeds_up_to(default: u64) -> Range<u64> {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    match number("SEAWALL_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..number("SEAWALL_SEEDS").unwrap_or(default),
    }
}

#[test]
fn every_seed_keeps_the_promises() {
    let seeds = seeds_up_to(1000);
    let next = AtomicU64::new(seeds.start);
    let work = || {
        let ours = std::iter::repeat_with(|| next.fetch_add(1, SeqCst));
        let ours = ours.take_while(|seed| seeds.contains(seed));
        ours.filter_map(|seed| Some((seed, verdict(seed).err()?))).take(10).collect::<Vec<_>>()
    };
    let mut failures: Vec<_> = std::thread::scope(|scope| {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let threads: Vec<_> = (0..cores).map(|_| scope.spawn(work)).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    failures.sort_by_key(|(seed, _)| *seed);
    let Some((seed, violation)) = failures.first() else { return };
    let (scenario, history) = run(*seed);
    println!("{scenario:?}\n{}", history.story(violation.key));
    failures.iter().for_each(|(seed, violation)| println!("SEAWALL_SEED={seed}: {violation}"));
    panic!("SEAWALL_SEED={seed} replays this: {violation}");
}

#[test]
fn a_seed_gives_the_same_history_twice() {
    for seed in 0..20 {
        let elsewhere = std::thread::spawn(move || run(seed).1);
        assert!(run(seed).1 == elsewhere.join().unwrap(), "seed {seed} does not replay");
    }
    assert!(run(0).1 != run(1).1);
}

#[test]
fn copies_are_read() {
    assert!((0..100).any(|seed| run(seed).1.copies_read >= 10));
}

macro_rules! removals {
    ($($test:ident: $rule:ident,)*) => {$(
        #[test]
        fn $test() {
            an_old_answer_survives_without(Rule::$rule);
        }
    )*};
}

removals! {
    rule_1_is_missed: FillNeedsLease,
    rule_2_is_missed: WritesRevokeLease,
    rule_3_is_missed: BeginCutsLife,
    rule_4_is_missed: LeaseInheritsDeadline,
    rule_5_is_missed: EndNeedsCleanMark,
    rule_6_is_missed: EndMarksOthers,
    rule_7_is_missed: BeginIsAnnounced,
    rule_8_is_missed: EventFencesFlight,
}

fn an_old_answer_survives_without(rule: Rule) {
    let old = |it: Violation| matches!(it.promise, Promise::NoOldValue | Promise::AbsentIsAbsent);
    REMOVED.set(Some(rule));
    let caught = (0..5000).find(|seed| verdict(*seed).is_err_and(old));
    REMOVED.set(None);
    let seed = caught.expect("no seed noticed");
    println!("{rule:?} is missed at seed {seed}");
    assert!(verdict(seed).is_ok(), "seed {seed} fails with the rule too");
}

/// The rules above try promises 2 and 3. For the others, a sound history is falsified.
#[test]
fn the_checker_notices_a_second_load_a_broken_budget_and_an_endless_wait() {
    let noticed = |promise, falsify: fn(&mut History)| {
        (0..50).map(run).any(|(scenario, mut history)| {
            falsify(&mut history);
            check::all(&scenario, &history).is_err_and(|it| it.promise == promise)
        })
    };
    assert!(noticed(Promise::OneLoad, |history| {
        let last = history.calls.iter().rfind(|call| !call.loads.is_empty()).unwrap();
        history.calls.push(history::Call { node: 99, ..last.clone() });
    }));
    assert!(noticed(Promise::Budget, |history| {
        let call = history::Call { loads: Vec::new(), ..history.calls[0].clone() };
        history.calls.extend(vec![call; 40]);
    }));
    assert!(noticed(Promise::Bounded, |history| history.reads[0].span.end.ms += 60_000));
}
