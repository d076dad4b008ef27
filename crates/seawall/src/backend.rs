//! The stores that one cache runs on, one for each feature.
//!
//! This is the only place that knows which implementations go together. Each feature declares its
//! own store trait, and is handed only that store.

use std::sync::Arc;

use crate::budget::store::BudgetStore;
use crate::filter::store::FilterStore;
use crate::hot_keys::store::CopyStore;
use crate::lists::store::ListStores;
use crate::losses::Losses;
use crate::repair::Repair;
use crate::store::{Embedded, FeedStore, KeyStore};
use crate::tags::store::TagStore;

#[derive(Clone)]
pub(crate) struct Backend {
    /// Whether other nodes can be using these stores. If not, there is no feed to follow.
    pub(crate) is_shared: bool,
    pub(crate) keys: Arc<dyn KeyStore>,
    pub(crate) feed: Arc<dyn FeedStore>,
    pub(crate) lists: Arc<dyn ListStores>,
    /// Without it, each node builds a filter of its own.
    pub(crate) filter: Option<Arc<dyn FilterStore>>,
    /// Without it, the reads of a hot key are not spread over copies.
    pub(crate) copies: Option<Arc<dyn CopyStore>>,
    /// Without it, a node that joins knows only the tags that are still in the feed.
    pub(crate) tags: Option<Arc<dyn TagStore>>,
    /// Without it, each node has the whole budget.
    pub(crate) budget: Option<Arc<dyn BudgetStore>>,
    /// Without it, the store never rolls back.
    pub(crate) repair: Option<Repair>,
    pub(crate) losses: Arc<Losses>,
}

impl Backend {
    pub(crate) fn embedded(store: Arc<Embedded>) -> Self {
        Self {
            is_shared: store.shared,
            keys: store.clone(),
            feed: store.clone(),
            lists: store,
            filter: None,
            copies: None,
            tags: None,
            budget: None,
            repair: None,
            losses: Arc::default(),
        }
    }

    #[cfg(feature = "redis")]
    pub(crate) fn redis(
        store: &crate::Store,
        cache: &str,
        revision: crate::store::redis::revision::Revision,
        settings: &crate::settings::Settings,
    ) -> Self {
        use crate::filter::store::redis::RedisFilterStore;
        use crate::hot_keys::store::redis::RedisCopies;
        use crate::lists::store::redis::RedisLists;
        use crate::repair::RepairOptions;
        use crate::repair::store::redis::{RedisFeed, RedisShards};
        use crate::store::redis::{Names, RedisKeys};
        use crate::store::succession::Timing;
        use crate::tags::store::redis::RedisTags;
        use crate::{AfterFailover, Consistency};

        let (names, losses) =
            (Arc::new(Names::new(&store.prefix, cache, revision)), Arc::<Losses>::default());
        let (router, names) = (|| store.router.clone(), || names.clone());
        let repairs = store.after_failover == AfterFailover::Repair;
        let options = RepairOptions {
            cache: cache.into(),
            max_lag: settings.max_lag,
            discovery: Timing::CLUSTER.ask_every + Timing::CLUSTER.handover,
            // No roll call proves that it has heard every writer.
            restores_feed: repairs && settings.consistency != Consistency::Strict,
            repairs_shards: repairs,
        };
        let feed = Arc::new(RedisFeed::new(router(), names()));
        let records = Arc::new(RedisShards { router: router(), names: names() });
        let repair = Repair::new(feed, records, options, losses.clone());
        let shards = || repair.shards.clone();
        Self {
            is_shared: true,
            keys: Arc::new(RedisKeys::new(router(), names(), shards())),
            feed: repair.witness.clone(),
            lists: Arc::new(RedisLists { router: router(), names: names(), shards: shards() }),
            filter: Some(Arc::new(RedisFilterStore { router: router(), names: names() })),
            copies: Some(Arc::new(RedisCopies {
                router: router(),
                names: names(),
                large: Default::default(),
            })),
            tags: Some(Arc::new(RedisTags { router: router(), names: names() })),
            budget: Some(Arc::new(store.clone())),
            repair: Some(repair),
            losses,
        }
    }
}
