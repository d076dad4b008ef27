//! A fleet of real caches on paused time, under faults drawn from a seed.
//!
//! ```text
//! scenario   the settings and the odds of each fault, for one seed
//! world      the origin's rows and the nodes
//! store      Redis: shards, their primaries, and what the scripts do on them
//! link       one node's faulty way to the store
//! origin     one node's faulty way to the rows, and `row` for what a value means
//! client     what callers do, and `follower` for the node that reads the origin's log
//! computing  callers who compute values themselves, in every fourth seed
//! faults     what befalls the fleet meanwhile
//! workload   one run of all that
//! history    all that was seen from outside the caches
//! check      holds a history against the promises, and counts what each event cost
//! removals   shows that the checker misses each rule and safeguard
//! races      narrow cases staged by hand, `events` for the store's, and `rollbacks` for a repair's
//! filter     a workload and a check of its own, for the filter
//! ```
//!
//! `SEAWALL_SEED=n` replays one seed. `SEAWALL_SEEDS=n` sets how many are run, from that one or from
//! 0. Everything random, here and in the caches, comes from `fastrand`'s generator for the thread.

mod check;
mod client;
mod computing;
mod events;
mod faults;
mod filter;
mod follower;
mod history;
mod link;
mod origin;
mod races;
mod removals;
mod rollbacks;
mod row;
mod scenario;
mod store;
mod workload;
mod world;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use parking_lot::Mutex;

use self::check::{Costs, Promise, Violation};
use self::history::History;
use self::scenario::Scenario;
use self::world::World;
use crate::backend::Backend;

pub(crate) fn on_paused_time<T>(run: impl Future<Output = T>) -> T {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().start_paused(true).build().unwrap().block_on(run)
}

fn run(seed: u64) -> (Scenario, History) {
    run_tuned(seed, |scenario| {
        if seed % 4 == 3 {
            scenario.let_callers_compute()
        }
    })
}

fn run_tuned(seed: u64, tune: impl FnOnce(&mut Scenario)) -> (Scenario, History) {
    fastrand::seed(seed);
    let mut scenario = Scenario::draw();
    tune(&mut scenario);
    (scenario.clone(), on_paused_time(workload::run(scenario)))
}

/// A world in which nothing goes wrong but what a test stages.
fn calm_world(tune: impl FnOnce(&mut Scenario)) -> Arc<World> {
    fastrand::seed(1);
    let mut scenario = Scenario::plain();
    tune(&mut scenario);
    let world = World::new(scenario);
    world.calm.store(true, SeqCst);
    world
}

/// A simulated store of its own with no faults, for the contract suite.
pub(crate) fn calm_store() -> Backend {
    link::Link::backend(&calm_world(|_| ()).add_node())
}

fn seeds_up_to(default: u64) -> Range<u64> {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    match (number("SEAWALL_SEED"), number("SEAWALL_SEEDS")) {
        (Some(first), count) => first..first + count.unwrap_or(1),
        (None, count) => 0..count.unwrap_or(default),
    }
}

#[test]
fn every_seed_keeps_the_promises() {
    let seeds = seeds_up_to(300);
    let next = AtomicU64::new(seeds.start);
    let costs = Mutex::new(Costs::default());
    let verdict = |seed| -> Result<(), Violation> {
        let (scenario, history) = run(seed);
        let cost = check::costs(&scenario, &history);
        costs.lock().add(cost);
        check::all(&scenario, &history)
    };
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
    println!("{}", costs.lock());
    failures.sort_by_key(|(seed, _)| *seed);
    let Some((seed, violation)) = failures.first() else { return };
    let (scenario, history) = run(*seed);
    let story = match violation.promise {
        Promise::Budget => history.story_of_budget(),
        _ => history.story(violation.key),
    };
    println!("{scenario:?}\n{story}");
    failures.iter().for_each(|(seed, violation)| println!("SEAWALL_SEED={seed}: {violation}"));
    panic!("SEAWALL_SEED={seed} replays this: {violation}");
}

/// A lapsed loader beside its successor, slots kept from a silence, halves of failed batches, a waiter that
/// was passed over by a load or a write, an old absence with no barrier, a list's fence, a tail behind its
/// filter, a long roll call, a lease that waited for a copy, and a write's mark that a restart brought back.
#[test]
fn rare_cases_keep_the_promises() {
    for seed in [
        891, 4595, 445, 50510, 5734, 8841, 2728, 21886, 34940, 106172, 162114, 198908, 4555,
        239553, 338934, 373700, 414346,
    ] {
        let (scenario, history) = run(seed);
        check::all(&scenario, &history).unwrap_or_else(|it| panic!("seed {seed}: {it}"));
    }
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
