//! What every shared store must do, run against each of them. This keeps the scripts, the embedded
//! store and the simulation's store the same.

mod feed;
mod keys;
#[cfg(feature = "redis")]
mod removals;
mod setbacks;
mod swaps;

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, join_all};

use super::Embedded;
use crate::backend::Backend;
use crate::filter::store::contract as filter;
use crate::lists::store::contract as lists;
use crate::write::rules::{REMOVED, Rule};

/// A case's name, and how to run it on the store of a new cache.
type Case = (&'static str, fn(Backend) -> LocalBoxFuture<'static, ()>);

macro_rules! cases {
    ($($module:ident::$case:ident,)*) => {
        &[$((stringify!($case), |store| $module::$case(store).boxed_local())),*]
    };
}

const KEYS_AND_FEED: &[Case] = cases![
    keys::one_lease_then_one_entry,
    keys::a_peek_sees_everything_and_changes_nothing,
    keys::records_come_back_as_they_went_in,
    keys::only_the_holder_fills_renews_or_releases,
    keys::a_lease_lapses_unless_renewed,
    keys::an_entry_goes_stale_and_then_goes,
    keys::a_named_version_is_replaced,
    keys::begin_and_end_revoke_the_lease,
    keys::begin_cuts_the_entrys_life,
    keys::a_fill_during_a_write_inherits_its_deadline,
    keys::only_a_clean_mark_stores,
    keys::an_end_overlaps_open_writes,
    keys::many_keys_are_invalidated_as_each_would_be,
    keys::another_epoch_starts_afresh,
    keys::a_lease_from_an_old_epoch_changes_nothing,
    keys::every_call_is_safe_twice,
    keys::any_text_is_a_key_of_its_own,
    setbacks::a_failure_stands_in_for_the_lease_until_its_pause_ends,
    setbacks::a_write_ends_a_failure_and_keeps_out_one_that_it_overtook,
    setbacks::a_value_is_held_back_until_there_is_room,
    setbacks::an_abort_gives_back_the_life_that_no_other_write_has_cut,
    setbacks::an_abort_lends_no_life_to_a_later_entry,
    setbacks::marks_past_the_cap_become_one_that_lasts_as_long_as_any,
    swaps::a_look_takes_no_lease_and_drops_nothing,
    swaps::a_swap_needs_the_entry_that_it_expects,
    swaps::a_swap_revokes_the_lease_and_yields_to_an_open_write,
    swaps::a_swap_can_keep_the_deadlines,
    swaps::a_swap_must_name_an_entry_of_another_epoch,
    feed::events_come_in_order_and_in_pages,
    feed::a_clear_is_a_gap,
    feed::an_epochs_latest_soft_clears_are_remembered,
    feed::open_writes_are_listed_until_their_deadline,
    feed::a_wait_ends_with_an_event_or_its_time,
];

/// What only a fleet's store has to do.
const FLEET: &[Case] = cases![
    filter::only_the_keeper_saves_and_only_over_what_it_saw,
    filter::a_patch_needs_the_seal_that_it_saw_and_never_makes_a_split,
    lists::a_list_follows_the_feed,
    lists::a_fill_takes_the_checkpoint_back,
    lists::an_open_write_is_placed_at_its_deadline,
    lists::a_tag_or_a_clear_starts_a_list_afresh,
];

/// `open` gives the store of a new cache. Cases run together, since several wait out a deadline.
async fn holds(cases: &[&[Case]], open: impl Fn(&str) -> Backend) {
    join_all(cases.concat().into_iter().map(|(name, case)| case(open(name)))).await;
    feed::falling_too_far_behind_is_a_gap(open("behind")).await;
}

#[tokio::test(start_paused = true)]
async fn embedded() {
    holds(&[KEYS_AND_FEED], |_| Backend::embedded(Arc::new(Embedded::shared()))).await;
}

#[tokio::test(start_paused = true)]
#[should_panic(expected = "keep_ms")]
async fn rule_9_is_missed_in_the_embedded_store() {
    REMOVED.set(Some(Rule::AbortKeepsOtherCuts));
    let store = Backend::embedded(Arc::new(Embedded::shared()));
    setbacks::an_abort_gives_back_the_life_that_no_other_write_has_cut(store).await;
}

#[tokio::test(start_paused = true)]
async fn simulated() {
    holds(&[KEYS_AND_FEED, FLEET], |_| crate::simulation::calm_store()).await;
}

#[cfg(feature = "redis")]
mod servers {
    use std::time::Duration;

    use seawall_testkit::{Cluster, Redis};

    use super::{FLEET, KEYS_AND_FEED};
    use crate::Store;
    use crate::backend::Backend;

    async fn holds(url: String) {
        let store = Store::builder(url).timeout(Duration::from_secs(20)).connect().await.unwrap();
        super::holds(&[KEYS_AND_FEED, FLEET], |cache| {
            Backend::redis(
                &store,
                cache,
                crate::store::redis::revision::Revision::new("text", "", None),
                &Default::default(),
            )
        })
        .await;
    }

    #[tokio::test]
    async fn redis() {
        let redis = Redis::start().await;
        holds(redis.url()).await;
    }

    #[tokio::test]
    async fn valkey() {
        let valkey = Redis::options().valkey().start().await;
        assert!(valkey.says("INFO", "valkey_version").await);
        holds(valkey.url()).await;
    }

    #[tokio::test]
    async fn cluster() {
        let cluster = Cluster::start(3).await;
        holds(cluster.url()).await;
        for server in &cluster.servers {
            assert!(server.query::<u64>("DBSIZE").await > 0);
            assert!(!server.says("INFO errorstats", "MOVED").await, "our slots are the server's");
        }
    }
}
