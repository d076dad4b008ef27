//! Shows that the checker can fail: it must miss each write rule and each safeguard.

use super::check::{self, Promise, Violation};
use super::history::{self, History};
use super::scenario::{KEYS, Scenario, Topology};
use super::{run, run_tuned};
use crate::Consistency;
use crate::safeguard::Safeguard;
use crate::write::rules::{REMOVED, Rule};

const OLD_ANSWER: &[Promise] = &[Promise::NoOldValue, Promise::AbsentIsAbsent];
const PAGE: &[Promise] = &[Promise::WholePage];
const ANY_ANSWER: &[Promise] = &[Promise::NoOldValue, Promise::AbsentIsAbsent, Promise::WholePage];
const BOUNDED: &[Promise] = &[Promise::Bounded];
const BUDGET: &[Promise] = &[Promise::Budget];

/// Finds a seed that breaks one of the promises when it is run through `without`, and only then.
/// `tune` turns on what the safeguard is for, so that few seeds are needed.
fn is_missed(
    promises: &[Promise],
    tune: fn(&mut Scenario),
    without: impl Fn(&dyn Fn() -> Result<(), Violation>) -> Result<(), Violation>,
) {
    let verdict = |seed| {
        let (scenario, history) = run_tuned(seed, tune);
        check::all(&scenario, &history)
    };
    let breaks =
        |seed: &u64| without(&|| verdict(*seed)).is_err_and(|it| promises.contains(&it.promise));
    let seed = (0..5000).find(breaks).expect("no seed noticed");
    println!("it is missed at seed {seed}");
    verdict(seed).expect("the seed fails with nothing removed too");
}

macro_rules! rules {
    ($($test:ident: $rule:ident, $tune:ident;)*) => {$(
        #[test]
        fn $test() {
            is_missed(OLD_ANSWER, $tune, |verdict| {
                REMOVED.set(Some(Rule::$rule));
                let outcome = verdict();
                REMOVED.set(None);
                outcome
            });
        }
    )*};
}

rules! {
    rule_1_is_missed: FillNeedsLease, rows_alone;
    rule_2_is_missed: WritesRevokeLease, rows_alone;
    rule_3_is_missed: BeginCutsLife, dying_writers;
    rule_4_is_missed: LeaseInheritsDeadline, dying_writers;
    rule_5_is_missed: EndNeedsCleanMark, rows_alone;
    rule_6_is_missed: EndMarksOthers, rows_alone;
    rule_7_is_missed: BeginIsAnnounced, dying_writers;
    rule_8_is_missed: EventFencesFlight, rows_alone;
}

macro_rules! safeguards {
    ($($test:ident: $safeguard:ident, $promises:ident, $tune:ident;)*) => {$(
        #[test]
        fn $test() {
            is_missed($promises, $tune, |verdict| Safeguard::$safeguard.removed(verdict));
        }
    )*};
}

safeguards! {
    the_wait_for_a_repair_is_missed: ShardAwaitsRepair, OLD_ANSWER, cluster_without_local_tiers;
    the_server_of_an_epoch_is_missed: FeedNamesServer, OLD_ANSWER, single;
    the_handover_of_sentinels_is_missed: NewPrimaryRests, OLD_ANSWER, sentinel;
    the_handover_of_a_cluster_is_missed: NewPrimaryRests, OLD_ANSWER, cluster;
    a_starting_nodes_wait_is_missed: StarterAwaitsHandover, OLD_ANSWER, restless_cluster;
    the_new_epoch_of_a_former_primary_is_missed: EpochFollowsNaming, OLD_ANSWER, blackout;
    the_lost_changes_are_missed: LostChangesAreRestored, OLD_ANSWER, rollbacks;
    the_members_of_the_roll_are_missed: CallAwaitsMembers, OLD_ANSWER, rollbacks_and_crashes;
    a_shards_named_keys_are_missed: NamedKeysAreDropped, OLD_ANSWER, cluster_without_local_tiers;
    a_named_tag_is_missed: NamedTagVoids, OLD_ANSWER, tags;
    an_unheard_tag_is_missed: UnheardTagVoids, OLD_ANSWER, tags;
    a_suspect_value_in_the_store_is_missed: StoredValuesTurnSuspect, OLD_ANSWER, soft_clears;
    a_suspect_absence_in_the_store_is_missed: StoredAbsencesTurnSuspect, OLD_ANSWER, soft_clears;
    a_joiners_soft_clears_are_missed: JoinerAsksForSoftClears, OLD_ANSWER, soft_clears;
    a_soft_clear_is_missed_by_the_gate: SuspicionOpensGate, OLD_ANSWER, soft_clears_at_the_gate;
    a_fills_checkpoint_is_missed: FillTakesCheckpointBack, PAGE, lists;
    a_lists_deadlines_are_missed: ListAwaitsDeadlines, PAGE, lists_with_dying_writers;
    the_feed_is_missed_by_pages: PagesFollowFeed, PAGE, kept_pages;
    a_readers_catching_up_is_missed_by_pages: KeptPageNeedsCatchUp, ANY_ANSWER, cut_off_lists;
    the_follower_is_missed_by_the_gate: GateNeedsFollower, OLD_ANSWER, followed;
    the_follower_is_missed_by_a_barrier: BarrierAwaitsFollower, OLD_ANSWER, barriers;
    the_feed_is_missed_after_a_barrier: FeedFollowsBarrier, OLD_ANSWER, barriers;
    the_query_after_a_failed_barrier_is_missed: FailedBarrierNeedsQuery, BOUNDED, failing_barriers;
    a_tag_is_missed_by_an_absence: TagsVoidAbsences, OLD_ANSWER, dependencies;
    a_repeat_is_missed: ChangesAreRepeated, OLD_ANSWER, replica;
    the_handing_over_of_slots_is_missed: SlotsMustBeFree, BUDGET, slots;
    the_division_of_the_rate_is_missed: RateIsDivided, BUDGET, tokens;
}

fn rows_alone(it: &mut Scenario) {
    (it.tags, it.lists, it.followed, it.replica_lag) = (false, false, false, 0);
    (it.fleet_budget, it.rate, it.failovers, it.soft_clears) = (false, None, 0.0, 0.0);
}

/// Many changes, and no fault or expiry that could mend what a missing safeguard lets through.
fn undisturbed(it: &mut Scenario) {
    *it = Scenario { change_share: 0.4, busy_keys: KEYS - 2, pace: 20, ..Scenario::plain() };
    (it.link_faults, it.origin_faults, it.writer_crashes, it.crashes) = (0.0, 0.0, 0.0, 0.0);
    (it.partitions, it.evictions, it.gaps, it.clears, it.failovers) = (0.0, 0.0, 0.0, 0.0, 0.0);
    (it.nodes, it.consistency, it.soft_clears) = (3, Consistency::Strict, 0.0);
}

fn dying_writers(it: &mut Scenario) {
    undisturbed(it);
    (it.writer_crashes, it.change_share) = (0.9, 0.2);
}

fn failing(it: &mut Scenario, topology: Topology) {
    undisturbed(it);
    (it.topology, it.failovers) = (topology, 0.06);
}

fn single(it: &mut Scenario) {
    failing(it, Topology::Single);
}

fn rollbacks(it: &mut Scenario) {
    single(it);
    it.consistency = Consistency::Safe;
}

fn rollbacks_and_crashes(it: &mut Scenario) {
    rollbacks(it);
    it.crashes = 0.1;
}

fn sentinel(it: &mut Scenario) {
    failing(it, Topology::Sentinel);
    (it.pace, it.steps, it.busy_keys, it.timeout) = (3, 150, 1, 16);
}

fn blackout(it: &mut Scenario) {
    failing(it, Topology::Sentinel);
    it.blackouts = 1.0;
}

fn cluster(it: &mut Scenario) {
    failing(it, Topology::Cluster { shards: 2 });
    (it.pace, it.steps, it.busy_keys, it.timeout) = (6, 100, 1, 16);
}

fn cluster_without_local_tiers(it: &mut Scenario) {
    failing(it, Topology::Cluster { shards: 2 });
    it.local_memory = 0;
}

fn restless_cluster(it: &mut Scenario) {
    cluster(it);
    it.crashes = 0.15;
}

fn tags(it: &mut Scenario) {
    undisturbed(it);
    (it.tags, it.link_faults, it.consistency) = (true, 0.2, Consistency::Local);
}

fn soft_clears(it: &mut Scenario) {
    undisturbed(it);
    (it.soft_clears, it.gaps, it.consistency) = (1.0, 0.1, Consistency::Safe);
    (it.stale_if_error, it.max_lag) = (it.ttl, 80);
}

fn soft_clears_at_the_gate(it: &mut Scenario) {
    soft_clears(it);
    (it.filter, it.trust, it.verify_rate, it.gaps, it.pace) = (true, true, 0.0, 0.0, 40);
}

fn lists(it: &mut Scenario) {
    undisturbed(it);
    (it.lists, it.keep, it.timeout) = (true, 8, 150);
}

fn lists_with_dying_writers(it: &mut Scenario) {
    dying_writers(it);
    it.lists = true;
}

fn kept_pages(it: &mut Scenario) {
    lists(it);
    (it.consistency, it.max_lag, it.change_share) = (Consistency::Local, 80, 0.08);
    (it.pace, it.steps) = (40, 150);
}

fn cut_off_lists(it: &mut Scenario) {
    lists(it);
    (it.partitions, it.max_lag, it.store_timeout) = (0.2, 400, 30);
}

fn followed(it: &mut Scenario) {
    undisturbed(it);
    (it.followed, it.filter, it.trust, it.verify_rate) = (true, true, true, 0.0);
    (it.crashes, it.pace, it.max_lag, it.consistency) = (0.04, 40, 80, Consistency::Local);
}

fn barriers(it: &mut Scenario) {
    followed(it);
    (it.crashes, it.consistency) = (0.0, Consistency::Safe);
}

fn failing_barriers(it: &mut Scenario) {
    followed(it);
    it.consistency = Consistency::Safe;
}

fn dependencies(it: &mut Scenario) {
    barriers(it);
    it.tags = true;
}

fn replica(it: &mut Scenario) {
    undisturbed(it);
    it.replica_lag = 150;
}

fn slots(it: &mut Scenario) {
    undisturbed(it);
    (it.fleet_budget, it.concurrency) = (true, 2);
}

fn tokens(it: &mut Scenario) {
    undisturbed(it);
    (it.fleet_budget, it.rate, it.pace) = (true, Some(10), 40);
}

/// For what no safeguard stands behind alone, a sound history is falsified.
#[test]
fn the_checker_notices_a_second_load_a_broken_budget_and_an_endless_wait() {
    let noticed = |promise, falsify: fn(&mut History)| {
        (0..50).map(run).any(|(scenario, mut history)| {
            falsify(&mut history);
            check::all(&scenario, &history).is_err_and(|it| it.promise == promise)
        })
    };
    assert!(noticed(Promise::OneLoad, |history| {
        let at = history.calls.iter().rposition(|call| !call.loads.is_empty()).unwrap();
        let last = history.calls[at].clone();
        history.calls.insert(at, history::Call { node: (last.node + 1) % 3, ..last });
    }));
    assert!(noticed(Promise::Budget, |history| {
        let call = history::Call { loads: Vec::new(), ..history.calls[0].clone() };
        history.calls.splice(..0, vec![call; 40]);
    }));
    assert!(noticed(Promise::Bounded, |history| history.reads[0].span.end.ms += 60_000));
}
