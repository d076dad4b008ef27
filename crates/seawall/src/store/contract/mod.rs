//! What every shared store must do, run against each of them. This keeps the scripts and the
//! embedded store, on which the simulation runs, the same.

mod feed;
mod keys;
mod shelf;

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::join_all;

use super::{Backend, Embedded};

type Shared = Arc<dyn Backend>;

/// `open` gives the store of a new cache. Cases run together, since several wait out a deadline.
async fn holds(open: impl Fn(&str) -> Shared) {
    macro_rules! cases {
        ($($module:ident::$case:ident,)*) => {
            [$($module::$case(open(stringify!($case))).boxed_local()),*]
        };
    }
    join_all(cases![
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
        keys::another_epoch_starts_afresh,
        keys::a_lease_from_an_old_epoch_changes_nothing,
        keys::every_call_is_safe_twice,
        keys::any_text_is_a_key_of_its_own,
        feed::events_come_in_order_and_in_pages,
        feed::a_clear_is_a_gap,
        feed::open_writes_are_listed_until_their_deadline,
        feed::a_wait_ends_with_an_event_or_its_time,
        shelf::only_the_keeper_saves_and_only_over_what_it_saw,
        shelf::a_patch_needs_the_seal_that_it_saw_and_never_makes_a_split,
    ])
    .await;
    feed::falling_too_far_behind_is_a_gap(open("behind")).await;
}

#[tokio::test(start_paused = true)]
async fn embedded() {
    holds(|_| Arc::new(Embedded::shared())).await;
}

#[cfg(feature = "redis")]
mod servers {
    use std::time::Duration;

    use seawall_testkit::{Cluster, Redis};

    use crate::Store;

    async fn holds(url: String) {
        let store = Store::builder(url).timeout(Duration::from_secs(20)).connect().await.unwrap();
        super::holds(|cache| store.backend(cache, "text", "")).await;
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
