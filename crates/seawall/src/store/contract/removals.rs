//! Takes each write rule out of the Lua, and expects the contract to object on a real Redis.
//!
//! The scripts have no switches: their text is rewritten on its way to the server. If a piece that
//! is named here is edited, nothing is removed any more, and the test fails. Rule 8 has no Lua.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use seawall_testkit::Redis;

use super::{FLEET, KEYS_AND_FEED};
use crate::Store;
use crate::backend::Backend;

/// Runs the case with the scripts as they are, and then with `to` in place of `from`.
async fn is_missed(case: &str, from: &'static str, to: &'static str) {
    let (_, run) = KEYS_AND_FEED.iter().chain(FLEET).find(|(name, _)| *name == case).unwrap();
    let redis = Redis::start().await;
    let store = Store::builder(redis.url()).timeout(Duration::from_secs(20));
    let store = store.connect().await.unwrap();
    run(Backend::redis(
        &store,
        "whole",
        crate::store::redis::revision::Revision::new("text", "", None),
        &Default::default(),
    ))
    .await;

    store.router.rewrite.set((from, to)).unwrap();
    let outcome = AssertUnwindSafe(run(Backend::redis(
        &store,
        "cut",
        crate::store::redis::revision::Revision::new("text", "", None),
        &Default::default(),
    )))
    .catch_unwind();
    outcome.await.expect_err("the contract holds without the rule");
    let broken = redis.says("INFO errorstats", "errorstat_ERR").await;
    assert!(!broken, "the rewritten script does not run, so its failure shows nothing");
}

macro_rules! removals {
    ($($test:ident: $from:literal => $to:literal, by $case:ident;)*) => {$(
        #[tokio::test]
        async fn $test() {
            is_missed(stringify!($case), $from, $to).await;
        }
    )*};
}

removals! {
    a_swaps_comparison_is_missed:
        "expects == 'version' and version ~= ARGV[2]" => "false",
        by a_swap_needs_the_entry_that_it_expects;
    a_swaps_revocation_is_missed:
        "lease, failure, entry = nil, nil, offered(cap)" => "entry = offered(cap)",
        by a_swap_revokes_the_lease_and_yields_to_an_open_write;
    rule_1_is_missed:
        "if not holds_lease(ARGV[2]) then\n  return false\nend" => "lease = lease or {}",
        by only_the_holder_fills_renews_or_releases;
    rule_2_is_missed_in_begin:
        "now + ARGV[3]\nlease = nil" => "now + ARGV[3]",
        by begin_and_end_revoke_the_lease;
    rule_2_is_missed_in_end:
        "overlap_all()\nlease = nil" => "overlap_all()",
        by begin_and_end_revoke_the_lease;
    rule_3_is_missed:
        "entry.keep = math.min(entry.keep, deadline)" => "",
        by begin_cuts_the_entrys_life;
    rule_4_is_missed:
        "offered(lease.cap)" => "offered()",
        by a_fill_during_a_write_inherits_its_deadline;
    rule_5_is_missed_for_a_mark_that_is_gone:
        "local clean = false" => "local clean = true",
        by only_a_clean_mark_stores;
    rule_5_is_missed_for_a_write_that_overlapped:
        "if #marks > 1 then" => "if false then",
        by only_a_clean_mark_stores;
    rule_6_is_missed:
        "overlap_all()\nlease = nil" => "lease = nil",
        by an_end_overlaps_open_writes;
    rule_7_is_missed:
        "  id = redis.call(" => "  head = head - (begins and 1 or 0)\n  id = begins and id or redis.call(",
        by an_open_write_is_placed_at_its_deadline;
    rule_9_is_missed:
        "math.min(entry.uncut, earliest)" => "entry.uncut",
        by an_abort_gives_back_the_life_that_no_other_write_has_cut;
    the_end_of_a_failure_is_missed:
        "lease = nil\nfailure = nil" => "lease = nil",
        by a_write_ends_a_failure_and_keeps_out_one_that_it_overtook;
    the_list_of_open_writes_is_missed:
        "redis.call('ZADD', KEYS[3], 'GT', deadline, ARGV[i + 1])" => "",
        by open_writes_are_listed_until_their_deadline;
}
