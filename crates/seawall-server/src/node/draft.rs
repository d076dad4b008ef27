//! Finds out all that a config's caches need from their databases. It starts nothing.
//!
//! What has not changed since the running config is taken over as it is. What cannot be opened is either
//! a fault, or an outage that the node serves through.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use tokio::time::{Instant, timeout_at};

use super::inspect::{Inspected, Inspector, config_hash, origins_of};
use super::list::rank;
use super::origins::{Opened, Origins};
use super::{Node, Purpose};
use crate::config::{CacheConfig, Config};
use crate::fleet::descriptions::{self, Remembered};
use crate::origin::{Ranks, Unreachable};

/// How long a reload looks again at caches that are unchanged, so that a database that hangs cannot hold it up.
const SECOND_LOOKS: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Draft {
    pub(super) origins: Origins,
    pub(super) caches: BTreeMap<String, Arc<Inspected>>,
    pub(super) lists: BTreeMap<String, Arc<Ranks>>,
    /// Why each cache that has an outage could not be opened. It may have a stand-in in `caches`.
    pub(super) unopened: BTreeMap<String, String>,
    /// The same for lists.
    pub(super) unranked: BTreeMap<String, String>,
    pub(super) notes: Vec<String>,
    pub(super) faults: Vec<Error>,
}

struct Drafter<'a> {
    config: &'a Config,
    /// The running node, or at start-up one with no caches.
    old: &'a Node,
    purpose: Purpose,
    draft: Draft,
    /// Some cache's watches may differ from the running node's.
    has_news: bool,
    second_looks_end: Instant,
}

impl Draft {
    pub(super) async fn make(config: &Config, old: &Node, purpose: Purpose) -> Self {
        let has_news = old.caches.keys().any(|name| !config.caches.contains_key(name));
        let second_looks_end = Instant::now() + SECOND_LOOKS;
        let mut drafter =
            Drafter { config, old, purpose, draft: Self::default(), has_news, second_looks_end };
        if config.caches.is_empty() {
            drafter
                .draft
                .faults
                .push(anyhow!("the config has no [caches.NAME]; `seawall init` writes one"));
        }
        drafter.connect().await;
        let origins = drafter.draft.origins.clone();
        let (memory, probes) = (&old.memory, purpose == Purpose::Check);
        let mut inspector =
            Inspector { origins: &origins, memory, probes, followed: BTreeMap::new() };
        // A computed cache comes last, since it may name the rows of any table that others follow.
        let (computed, loaded): (Vec<_>, Vec<_>) =
            config.caches.iter().partition(|it| it.1.computed);
        for (name, cache) in loaded.into_iter().chain(computed) {
            match Box::pin(drafter.cache(name, cache, &inspector)).await {
                Ok(Some(found)) => {
                    if !found.is_stand_in {
                        inspector.note_followed(&found);
                    }
                    drafter.draft.caches.insert(name.clone(), found);
                }
                Ok(None) => {}
                Err(fault) => drafter.draft.faults.push(fault.context(format!("cache {name:?}"))),
            }
        }
        Box::pin(drafter.lists()).await;
        for (name, followed) in &inspector.followed {
            let is_new = !old.has_origin(name, &origins[name]);
            if let Some(following) =
                origins[name].following().filter(|_| is_new || drafter.has_news)
            {
                let found = Box::pin(following.examine(followed)).await;
                drafter.draft.notes.extend(found.notes);
                drafter.add_following_faults(name, found.faults).await;
            }
        }
        drafter.draft
    }
}

impl Drafter<'_> {
    async fn connect(&mut self) {
        let (config, store) = (self.config, self.old.store.as_ref());
        for (name, origin) in &config.origins {
            let old = self.old.origins.get(name);
            // A reload need not wait for a database that is being tried in the background.
            let dials_again = self.purpose != Purpose::Reload || self.old.is_open();
            let opened = match Opened::new((name, origin), config, store, old, dials_again).await {
                Ok(opened) => opened,
                Err(fault) => {
                    self.draft.faults.push(fault.context(format!("origin {name:?}")));
                    continue;
                }
            };
            if let Err(fault) = &opened.link
                && !self.old.has_origin(name, &opened)
                && !(self.may_start_degraded()
                    && (fault.is::<Unreachable>() || self.has_served(name).await))
            {
                self.draft.faults.push(anyhow!("origin {name:?}: {fault:#}"));
                continue;
            }
            self.draft.origins.insert(name.clone(), opened);
        }
    }

    /// A node that runs alone would have nothing to serve.
    fn may_start_degraded(&self) -> bool {
        self.purpose == Purpose::Serve && self.old.store.is_some()
    }

    /// Whether the fleet has served any cache of this origin, so that the config is known to have worked.
    async fn has_served(&self, origin: &str) -> bool {
        for (name, cache) in &self.config.caches {
            if origins_of(name, cache, self.config).is_ok_and(|needed| needed.contains(&origin))
                && !matches!(self.remembered(name, "").await, Remembered::Nothing)
            {
                return true;
            }
        }
        false
    }

    async fn remembered(&self, name: &str, config: &str) -> Remembered {
        match &self.old.store {
            Some(store) => descriptions::find(store, name, config).await,
            None => Remembered::Nothing,
        }
    }

    /// `None` if it has an outage and no stand-in, or its origin has a fault of its own.
    async fn cache(
        &mut self,
        name: &str,
        config: &CacheConfig,
        inspector: &Inspector<'_>,
    ) -> Result<Option<Arc<Inspected>>> {
        let (needed, origins) = (origins_of(name, config, self.config)?, inspector.origins);
        if needed
            .iter()
            .any(|it| self.config.origins.contains_key(*it) && !origins.contains_key(*it))
        {
            return Ok(None);
        }
        let (hash, links) = (
            config_hash(needed[0], config),
            needed.iter().filter_map(|it| origins.get_key_value(*it)),
        );
        let old = self.old.caches.get(name).map(|served| &served.inspected);
        let old = old.filter(|old| old.description.config == hash);
        let kept = old.filter(|it| {
            !it.is_stand_in && links.clone().all(|(name, it)| self.old.has_origin(name, it))
        });
        // A grant may have mended a fault, and a writable table may have a new column.
        let is_worth_a_look = |it: &Inspected| {
            self.purpose == Purpose::Reload && (config.writable || !it.findings.faults.is_empty())
        };
        let must_look = config.computed && self.has_news;
        if let Some(kept) = kept.filter(|it| !must_look && !is_worth_a_look(it)) {
            return Ok(Some(kept.clone()));
        }
        let was_unopened = self.old.unopened.contains_key(name)
            && self.old.config.caches.get(name).is_some_and(|old| old.source() == config.source());
        let may_give_up =
            (kept.is_some() && !must_look) || (was_unopened && self.purpose == Purpose::Reload);
        let down = links.clone().find_map(|(name, it)| Some((name, it.link.as_ref().err()?)));
        let inspected = match down {
            Some((origin, fault)) => Err(anyhow!("origin {origin:?}: {fault:#}")),
            None if may_give_up => {
                let look = Box::pin(inspector.inspect(name, config, needed[0]));
                timeout_at(self.second_looks_end, look)
                    .await
                    .unwrap_or_else(|late| Err(late.into()))
            }
            None => Box::pin(inspector.inspect(name, config, needed[0])).await,
        };
        let fault = match (inspected, kept) {
            (Ok(new), Some(kept)) if new.is_like(kept) => return Ok(Some(kept.clone())),
            (Err(_), Some(kept)) => return Ok(Some(kept.clone())),
            (Ok(new), _) => {
                self.has_news = true;
                return Ok(Some(Arc::new(new)));
            }
            (Err(fault), None) => fault,
        };
        if !was_unopened && !self.may_start_degraded() {
            return Err(fault);
        }
        let why = format!("{fault:#}");
        let found = match old.filter(|old| old.is_stand_in) {
            // Its tables may have come or gone, or the database have come back to say so.
            Some(old) if self.purpose == Purpose::Mend => {
                let new = Inspected::stand_in(old.description.clone(), why.clone(), origins).await;
                Some(if new.has_tables == old.has_tables { old.clone() } else { Arc::new(new) })
            }
            Some(old) => Some(old.clone()),
            None => match self.remembered(name, &hash).await {
                Remembered::Description(it) => {
                    Some(Arc::new(Inspected::stand_in(it.into(), why.clone(), origins).await))
                }
                Remembered::Nothing
                    if !was_unopened && down.is_none() && !fault.is::<Unreachable>() =>
                {
                    return Err(fault);
                }
                _ => None,
            },
        };
        self.draft.unopened.insert(name.into(), why);
        Ok(found)
    }

    async fn lists(&mut self) {
        for (name, list) in &self.config.lists {
            let old = self.old.lists.get(name).filter(|old| {
                let cache = self.draft.caches.get(&list.cache);
                old.config == *list
                    && cache.is_some_and(|it| Arc::ptr_eq(it, &old.served.inspected))
            });
            if let Some(why) = self.draft.unopened.get(&list.cache) {
                self.draft.unranked.insert(name.clone(), why.clone());
                continue;
            }
            let ranks = match old {
                Some(old) => Ok(Some(old.ranks.clone())),
                None => rank(list, self.config, &self.draft).await,
            };
            match ranks {
                Ok(ranks) => self.draft.lists.extend(ranks.map(|it| (name.clone(), it))),
                Err(fault) if self.is_outage_of_list(name).await => {
                    self.draft.unranked.insert(name.clone(), format!("{fault:#}"));
                }
                Err(fault) => self.draft.faults.push(fault.context(format!("list {name:?}"))),
            }
        }
    }

    /// Whether a list that cannot be opened is no mistake of this config's.
    async fn is_outage_of_list(&self, name: &str) -> bool {
        let list = &self.config.lists[name];
        match &self.old.store {
            Some(store) if self.may_start_degraded() => {
                descriptions::has_list(store, name, list).await
            }
            _ => {
                self.old.unranked.contains_key(name)
                    && self.old.config.lists.get(name) == Some(list)
            }
        }
    }

    /// Following reports these itself as it runs, so they stop only a config that has never worked.
    async fn add_following_faults(&mut self, origin: &str, faults: Vec<String>) {
        let is_outage = match self.purpose {
            Purpose::Mend => true,
            _ => !faults.is_empty() && self.may_start_degraded() && self.has_served(origin).await,
        };
        match is_outage {
            true => self.draft.notes.extend(faults),
            false => self.draft.faults.extend(faults.into_iter().map(Error::msg)),
        }
    }
}
