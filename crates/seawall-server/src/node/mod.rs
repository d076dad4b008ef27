//! The running caches and lists, and what both protocols need of them. It knows neither protocol.
//!
//! ```text
//! open, draft    from a config to a node, in steps of which only the last change anything
//! origins        connections, budgets and following
//! inspect        what the database says of one cache, which comes to its description
//! build, list    the caches and lists themselves
//! live           the node in use, and how another takes its place
//! ```

mod build;
pub(crate) mod computed;
mod description;
mod draft;
mod failure;
mod guests;
mod inspect;
mod latency;
mod lent;
mod list;
mod live;
mod open;
mod origins;
mod reloaded;
mod served;
mod snapshot;
mod warm;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use parking_lot::Mutex;
use seawall::{Budget, FollowerStatus, Limits, RequestMemory, Store};

pub(crate) use self::description::Description;
pub(crate) use self::failure::{
    Code, Failure, NOT_COMMITTED, ensure_batch_fits, ensure_reply_fits, memory_for,
};
pub(crate) use self::latency::Histogram;
pub(crate) use self::lent::{Lender, Lent};
pub(crate) use self::list::Listed;
pub(crate) use self::live::{ConfigStatus, Live};
pub(crate) use self::open::Purpose;
use self::origins::{Opened, Origins};
pub(crate) use self::reloaded::Reloaded;
pub(crate) use self::served::Served;
use self::snapshot::Snapshot;
pub(crate) use self::warm::{Progress, Wanted};
use crate::access::{Grant, Tokens};
use crate::client::TrustedProxies;
use crate::config::Config;
use crate::suggest::nearest;

/// How long a sync waits for following, unless its caller says.
pub(crate) const SYNC_WAIT: Duration = Duration::from_secs(10);

/// One config as it runs. A reload makes another, which shares all that has not changed.
#[derive(Clone)]
pub(crate) struct Node {
    pub(crate) config: Arc<Config>,
    pub(crate) caches: BTreeMap<String, Arc<Served>>,
    pub(crate) lists: BTreeMap<String, Arc<Listed>>,
    /// Why each cache that has an outage could not be opened. It may be served from the store meanwhile.
    pub(crate) unopened: BTreeMap<String, String>,
    /// The same for lists, which are then not served at all.
    pub(crate) unranked: BTreeMap<String, String>,
    /// Other nodes' caches that this one applies changes to, by their names and descriptions' ids.
    guests: BTreeMap<(String, String), guests::Guest>,
    origins: Origins,
    /// The origins', and those of the computed caches that have none.
    pub(crate) budgets: BTreeMap<String, Budget>,
    pub(crate) tokens: Arc<Tokens>,
    /// The greatest `max_value` of any cache.
    pub(crate) largest_value: u64,
    /// `None` only in a node that has faults.
    pub(crate) limits: Option<Limits>,
    /// `None` if no client has limits, so that nobody need be told apart.
    pub(crate) proxies: Option<TrustedProxies>,
    /// What opening it had to say, short of a fault.
    pub(crate) notes: Vec<String>,
    /// It is what one token sees of a node.
    is_partial: bool,
    /// `None` is the embedded store.
    pub(crate) store: Option<Store>,
    pub(crate) memory: RequestMemory,
    pub(crate) lender: Lender,
    snapshot: Option<Arc<Mutex<Snapshot>>>,
}

/// How the following of one origin stands.
pub(crate) struct Followed {
    pub(crate) status: FollowerStatus,
    pub(crate) keeps_slot: bool,
}

impl Node {
    fn empty(
        store: Option<Store>,
        lender: Lender,
        memory: RequestMemory,
        snapshot: Option<Arc<Mutex<Snapshot>>>,
    ) -> Self {
        let (config, caches, lists, unopened, unranked, guests) = Default::default();
        let (origins, budgets, tokens, limits, proxies, notes) = Default::default();
        let (largest_value, is_partial) = (0, false);
        Self {
            config,
            caches,
            lists,
            unopened,
            unranked,
            guests,
            origins,
            budgets,
            tokens,
            limits,
            proxies,
            notes,
            largest_value,
            is_partial,
            store,
            memory,
            lender,
            snapshot,
        }
    }

    /// Whether it has every cache and list of its config.
    fn is_open(&self) -> bool {
        self.unopened.is_empty() && self.unranked.is_empty()
    }

    fn has_origin(&self, name: &str, opened: &Arc<Opened>) -> bool {
        self.origins.get(name).is_some_and(|own| Arc::ptr_eq(own, opened))
    }

    /// A token that is limited to some caches gets the same answer for any other name.
    #[inline]
    pub(crate) fn served(&self, grant: &Grant, name: &str) -> Result<&Arc<Served>, Failure> {
        let served = self.caches.get(name).filter(|_| grant.sees(name));
        served.ok_or_else(|| match self.unopened.get(name) {
            _ if !grant.sees(name) => forbidden("cache", name),
            Some(why) => Failure::new(Code::OriginError, why),
            None => unknown(Code::UnknownCache, "cache", name, &self.config.caches),
        })
    }

    pub(crate) fn listed(&self, grant: &Grant, name: &str) -> Result<&Arc<Listed>, Failure> {
        match (self.config.lists.get(name), self.lists.get(name)) {
            (list, _) if !list.map_or(grant.sees_all(), |it| grant.sees(&it.cache)) => {
                Err(forbidden("list", name))
            }
            (_, Some(listed)) => Ok(listed),
            _ => Err(self.unranked.get(name).map_or_else(
                || unknown(Code::UnknownList, "list", name, &self.config.lists),
                |why| Failure::new(Code::OriginError, why),
            )),
        }
    }

    /// The node as a token sees it: its caches, with their lists and origins.
    pub(crate) fn seen_by(self: &Arc<Self>, grant: &Grant) -> Arc<Self> {
        if grant.sees_all() {
            return self.clone();
        }
        let mut node = Self { is_partial: true, ..Self::clone(self) };
        let has_list = |name: &String| grant.sees(&self.config.lists[name].cache);
        node.caches.retain(|name, _| grant.sees(name));
        node.unopened.retain(|name, _| grant.sees(name));
        node.lists.retain(|name, _| has_list(name));
        node.unranked.retain(|name, _| has_list(name));
        let watchers =
            Vec::from_iter(node.caches.values().map(|it| &it.inspected.description.watcher));
        let is_used = |name: &String| {
            watchers.iter().any(|it| it.origin == *name || it.followed.contains_key(name))
        };
        node.origins.retain(|name, _| is_used(name));
        node.budgets.retain(|name, _| is_used(name));
        Arc::new(node)
    }

    /// By the names of the origins. The cause of a fault may name any cache or table, so a token that
    /// is limited to some is not shown it.
    pub(crate) fn following(&self) -> BTreeMap<String, Followed> {
        let followed = self.origins.iter().filter_map(|(name, origin)| {
            let following = origin.following().filter(|it| it.is_running())?;
            let mut status = following.follower.status();
            if let Some(error) = status.error.as_mut().filter(|_| self.is_partial) {
                *error = "an admin token is shown the cause".into();
            }
            Some((name.clone(), Followed { status, keeps_slot: following.keeps_slot() }))
        });
        followed.collect()
    }

    /// Returns once this node shows all that the followed databases had committed.
    pub(crate) async fn sync(&self, wait: Duration) -> Result<(), Failure> {
        let followed =
            self.caches.values().filter(|it| !it.inspected.description.watcher.followed.is_empty());
        match try_join_all(followed.map(|served| served.cache.sync(wait)))
            .await
            .map_err(Failure::from)
        {
            Err(failure) if self.is_partial && failure.code == Code::OriginTimeout => {
                Err(Failure::new(failure.code, format!("following is behind after {wait:?}")))
            }
            outcome => outcome.map(drop),
        }
    }

    pub(crate) async fn shutdown(&self) {
        join_all(self.origins.values().filter_map(|it| it.following()).map(|it| it.stop())).await;
        join_all(self.caches_and_guests().map(|it| it.cache.shutdown())).await;
        self.origins.values().for_each(|origin| origin.neighbourhood.disband());
    }

    /// Call it before the first request, and do not serve if it fails.
    pub(crate) fn claim_snapshot(&mut self) -> anyhow::Result<()> {
        let Some(Err(fault)) = self.snapshot.as_ref().map(|it| it.lock().claim()) else {
            return Ok(());
        };
        self.notes.push(format!("{fault:#}"));
        self.snapshot.take().map_or(Ok(()), |it| it.lock().remove())
    }

    /// Call it after [`shutdown`](Self::shutdown).
    pub(crate) fn save_snapshot(&self) {
        match self.snapshot.as_ref().map(|snapshot| snapshot.lock().save(&self.caches)) {
            Some(Ok(values)) => tracing::info!(values, "the snapshot is saved"),
            Some(Err(fault)) => tracing::warn!("{fault:#}"),
            None => {}
        }
    }

    /// Says what each cache and list is that `old` does not have, and what opening them had to say.
    pub(crate) fn log_news(&self, old: Option<&Self>) {
        for (name, served) in self.caches.iter().filter(|it| !it.1.inspected.is_stand_in) {
            let old = old.and_then(|old| old.caches.get(name));
            if old.is_none_or(|old| old.summary != served.summary || old.inspected.is_stand_in) {
                tracing::info!("cache {name}: {}", served.summary);
            }
        }
        for (name, listed) in &self.lists {
            if old
                .and_then(|old| old.lists.get(name))
                .is_none_or(|old| old.summary != listed.summary)
            {
                tracing::info!("list {name}: {}", listed.summary);
            }
        }
        self.notes.iter().for_each(|note| tracing::warn!("{note}"));
    }
}

fn shown(name: &str) -> &str {
    &name[..name.floor_char_boundary(256)]
}

#[cold]
fn forbidden(kind: &str, name: &str) -> Failure {
    Failure::new(Code::Forbidden, format!("this token has no {kind} {:?}", shown(name)))
}

#[cold]
fn unknown<T>(code: Code, kind: &str, name: &str, known: &BTreeMap<String, T>) -> Failure {
    let cure = nearest(name, known.keys().map(String::as_str));
    Failure::new(code, format!("there is no {kind} {:?}; {cure}", shown(name)))
}
