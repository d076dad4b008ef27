//! Turns a config into running caches, at start-up and at each reload.
//!
//! ```text
//! draft -> a dry run of each new cache -> the real ones -> tell following and the neighbours
//! ```
//!
//! Only the last two change anything, so a config with a fault leaves the running node as it was.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, ensure};
use bytesize::ByteSize;
use parking_lot::Mutex;
use seawall::{Budget, Limits, RequestMemory, Store};

use super::build::Run;
use super::draft::Draft;
use super::inspect::Inspected;
use super::snapshot::Snapshot;
use super::{Lender, Listed, Node, Served};
use crate::access::Tokens;
use crate::config::{AfterFailover, CacheConfig, Config, LimitsConfig};
use crate::origin::watch::CacheHandle;
use crate::secret::Password;

const REQUEST_MEMORY: u64 = 256 << 20;
const LEAST_REQUEST_MEMORY: u64 = 16 << 20;

/// A request may have half of `request_memory`, and a write holds its value up to four times.
const VALUES_IN_FLIGHT: u64 = 8;

/// The library's default for `max_lag`.
const MAX_LAG: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// To see that the caches would run.
    Check,
    Serve,
    Reload,
    /// To try again what could not be opened.
    Mend,
}

/// Calls the setter of each field that the config gives.
macro_rules! set {
    ($builder:ident from $config:ident: $($field:ident $(=> $convert:expr)?),*) => {$(
        if let Some(value) = $config.$field {
            $builder = $builder.$field($($convert)?(value));
        }
    )*};
}
pub(super) use set;

impl Node {
    /// Gives the faults, if there are any, with a node that only shows what would have started.
    pub(crate) async fn open(config: Config, purpose: Purpose) -> (Self, Vec<Error>) {
        let (mut faults, mut notes) = (Vec::new(), Vec::new());
        let store = open_store(&config).await.map_err(|fault| faults.push(fault)).ok().flatten();
        let snapshot = snapshot(&config, purpose, &mut notes).map_err(|fault| faults.push(fault));
        let memory = request_memory(&config).unwrap_or_else(|fault| {
            faults.push(fault);
            RequestMemory::new(REQUEST_MEMORY).expect("it is within range")
        });
        let snapshot = snapshot.ok().flatten().map(|it| Arc::new(Mutex::new(it)));
        let empty = Self::empty(store, Lender::new(memory.clone()), memory, snapshot);
        let (mut node, faults) = Box::pin(empty.with_config(config, purpose, faults)).await;
        node.notes.splice(..0, notes);
        if purpose == Purpose::Serve && faults.is_empty() {
            node.take_over_from(&empty).await;
        }
        (node, faults)
    }

    /// The node that is to take this one's place, with the faults that rule it out.
    pub(super) async fn with_config(
        &self,
        config: Config,
        purpose: Purpose,
        mut faults: Vec<Error>,
    ) -> (Self, Vec<Error>) {
        let largest_value = largest_value(&config);
        let mut node =
            Self { config: Arc::new(config), largest_value, notes: Vec::new(), ..self.clone() };
        faults.extend(node.set_access(self, purpose).err());
        if purpose == Purpose::Reload {
            faults.extend(fits_request_memory(&node.config, self.memory.stats().limit).err());
        }
        let mut draft = Draft::make(&node.config, self, purpose).await;
        faults.append(&mut draft.faults);
        node.origins = draft.origins.clone();
        (node.unopened, node.unranked) = (draft.unopened.clone(), draft.unranked.clone());
        faults.extend(Box::pin(node.build_all(&draft, self, Run::Dry)).await);
        if purpose != Purpose::Check && faults.is_empty() {
            faults = Box::pin(node.build_all(&draft, self, Run::Real)).await;
        }
        for (name, served) in &node.caches {
            let (findings, old) = (&served.inspected.findings, self.caches.get(name));
            if old.is_none_or(|old| !Arc::ptr_eq(&old.inspected, &served.inspected)) {
                node.notes.extend(findings.notes.iter().chain(&served.notes).cloned());
                match purpose {
                    Purpose::Check => {
                        faults.extend(findings.faults.iter().map(|it| anyhow!("{it}")))
                    }
                    _ => node.notes.extend(findings.faults.iter().cloned()),
                }
            }
        }
        node.notes.extend(draft.notes);
        node.notes.extend(node.what_is_given_up(self));
        (node, faults)
    }

    /// What a reload ends, and an operator may not have meant to.
    fn what_is_given_up(&self, old: &Self) -> Vec<String> {
        let is_followed = |origin: &String| {
            self.config.origins.get(origin).is_some_and(|it| it.follow)
                && self
                    .caches
                    .values()
                    .any(|it| it.inspected.description.watcher.followed.contains_key(origin))
        };
        let slots =
            old.following().into_iter().filter(|(name, it)| it.keeps_slot && !is_followed(name));
        let slots = slots.map(|(name, _)| {
            format!(
                "this node no longer follows origin {name:?}, and PostgreSQL keeps WAL for the fleet's \
                 slot; once no node follows it, run `seawall unfollow` with the old config"
            )
        });
        let open = (old.tokens.any() && !self.tokens.any())
            .then(|| "no token is left, so any program on this machine may do everything".into());
        slots.chain(open).collect()
    }

    fn set_access(&mut self, old: &Self, purpose: Purpose) -> Result<()> {
        let config = &self.config;
        let by_client = config.limits.client.or(config.limits.client_misses);
        self.proxies = by_client.map(|_| config.server.trusted_proxies.clone());
        if old.limits.is_none() || config.limits != old.config.limits {
            self.limits = Some(limits(&config.limits).context("[limits]")?);
        }
        if purpose != Purpose::Mend {
            let tokens = Tokens::of(config)?;
            if tokens != *old.tokens {
                self.tokens = Arc::new(tokens);
            }
        }
        Ok(())
    }

    /// Keeps each of `old`'s caches and lists that nothing has changed for.
    async fn build_all(&mut self, draft: &Draft, old: &Self, run: Run) -> Vec<Error> {
        let (config, mut faults) = (self.config.clone(), Vec::new());
        self.budgets =
            self.origins.iter().map(|(name, it)| (name.clone(), it.budget.clone())).collect();
        (self.caches, self.lists) = Default::default();
        for (name, inspected) in &draft.caches {
            match self.cache((inspected, &config.caches[name]), old, run).await {
                Ok(served) => drop(self.caches.insert(name.clone(), served)),
                Err(fault) => faults.push(fault.context(format!("cache {name:?}"))),
            }
        }
        for (name, ranks) in &draft.lists {
            let list = &config.lists[name];
            let Some(served) = self.caches.get(&list.cache) else { continue };
            let is_same = |old: &&Arc<Listed>| {
                Arc::ptr_eq(&old.ranks, ranks) && Arc::ptr_eq(&old.served, served)
            };
            let kept = old.lists.get(name).filter(is_same).cloned();
            match kept.map_or_else(|| Listed::build(name, list, ranks, served).map(Arc::new), Ok) {
                Ok(listed) => drop(self.lists.insert(name.clone(), listed)),
                Err(fault) => faults.push(fault.context(format!("list {name:?}"))),
            }
        }
        faults
    }

    async fn cache(
        &mut self,
        (inspected, config): (&Arc<Inspected>, &CacheConfig),
        old: &Self,
        run: Run,
    ) -> Result<Arc<Served>> {
        let (name, origin) = (&inspected.description.name, &inspected.description.watcher.origin);
        let previous = old.caches.get(name);
        if !self.origins.contains_key(origin) {
            let is_same = previous.is_some_and(|it| {
                it.origin == *name && it.config.concurrency == config.concurrency
            });
            let mut budget = Budget::builder(name);
            set!(budget from config: concurrency);
            let kept = old.budgets.get(name).filter(|_| is_same).cloned();
            self.budgets.insert(name.clone(), kept.map_or_else(|| budget.build(), Ok)?);
        }
        let has_same_origins = inspected
            .description
            .watcher
            .origins()
            .chain([origin])
            .all(|name| self.origins.get(name).is_none_or(|it| old.has_origin(name, it)));
        let is_same = |it: &&Arc<Served>| {
            Arc::ptr_eq(&it.inspected, inspected)
                && it.config == *config
                && self.config.limits == old.config.limits
        };
        match previous.filter(is_same).filter(|_| has_same_origins) {
            Some(kept) => Ok(kept.clone()),
            None => {
                ensure!(
                    run == Run::Real
                        || !previous.is_some_and(|it| holds_only_copies(it, inspected)),
                    "Redis is away, and a change would drop the values that this cache is serving from \
                     memory; reload when Redis is back"
                );
                let built = self.build((inspected, config), &self.budgets[origin], previous, run);
                Ok(Arc::new(Box::pin(built).await?))
            }
        }
    }

    /// Has the changes of every origin reach this node's caches in place of `old`'s.
    pub(super) async fn take_over_from(&self, old: &Self) {
        let all = self.caches_and_guests().filter(|it| it.inspected.has_tables);
        let caches =
            all.clone().map(|it| (&it.inspected.description.watcher, it.clone() as CacheHandle));
        let caches = Vec::from_iter(caches);
        for (name, was) in &old.origins {
            let now = self.origins.get(name);
            if now.is_none() {
                was.neighbourhood.disband();
            }
            if let Some(following) = was.following()
                && !now.and_then(|it| it.following()).is_some_and(|it| Arc::ptr_eq(it, following))
            {
                following.stop().await;
            }
        }
        for (name, origin) in &self.origins {
            origin
                .neighbourhood
                .settle(name, &caches, origin.budget.timeout(), self.store.is_some())
                .await;
            if let (Ok(link), Some(following)) = (&origin.link, origin.following()) {
                let lags = all
                    .clone()
                    .filter(|it| it.inspected.description.watcher.followed.contains_key(name));
                let lags =
                    lags.map(|it| it.config.max_lag.map_or(MAX_LAG, |span| span.into_inner()));
                following.assign(&caches, &link.connection, lags.min().unwrap_or(MAX_LAG)).await;
            }
        }
    }
}

/// In a fleet a successor starts from Redis, so while that is away it would lose values that are still good.
fn holds_only_copies(old: &Served, new: &Inspected) -> bool {
    let stats = old.cache.stats();
    !stats.contact.in_touch
        && stats.local_entries > 0
        && !old.inspected.is_stand_in
        && old.inspected.description.identity == new.description.identity
}

async fn open_store(all: &Config) -> Result<Option<Store>> {
    let Some(config) = &all.store else { return Ok(None) };
    let mut store = Store::builder(&config.url);
    set!(store from config: nodes, timeout => humantime_serde::Serde::into_inner);
    let choice = |choice| match choice {
        AfterFailover::Repair => seawall::AfterFailover::Repair,
        AfterFailover::Clear => seawall::AfterFailover::Clear,
    };
    set!(store from config: after_failover => choice);
    if let Some(prefix) = &config.prefix {
        store = store.prefix(prefix);
    }
    let password =
        Password::of(config.password.as_ref(), config.password_file.as_ref(), &all.folder);
    let password = password.context("[store]")?;
    if password.current().is_some() {
        store = store.password_with(move || password.current().unwrap_or_default());
    }
    Ok(Some(store.connect().await?))
}

fn snapshot(
    config: &Config,
    purpose: Purpose,
    notes: &mut Vec<String>,
) -> Result<Option<Snapshot>> {
    let Some(path) = &config.server.snapshot else { return Ok(None) };
    ensure!(
        config.store.is_none(),
        "remove `server.snapshot`: a node with a [store] restarts warm from Redis"
    );
    let snapshot = Snapshot::open(config.folder.join(path), notes)?;
    let mut snapshot = snapshot.filter(|_| purpose == Purpose::Serve);
    if let Some(snapshot) = &mut snapshot {
        snapshot.load(notes);
    }
    Ok(snapshot)
}

fn largest_value(config: &Config) -> u64 {
    config.caches.values().map(CacheConfig::max_value).max().unwrap_or(0).min(1 << 30)
}

fn least_request_memory(config: &Config) -> u64 {
    (largest_value(config) * VALUES_IN_FLIGHT).max(LEAST_REQUEST_MEMORY)
}

fn request_memory(config: &Config) -> Result<RequestMemory> {
    let least = least_request_memory(config);
    let size = config.server.request_memory.map_or(least.max(REQUEST_MEMORY), |size| size.0);
    ensure!(
        size >= least,
        "server.request_memory must be at least {}: {VALUES_IN_FLIGHT} times the largest max_value, and \
         never under {}",
        ByteSize(least),
        ByteSize(LEAST_REQUEST_MEMORY)
    );
    Ok(RequestMemory::new(size)?)
}

fn fits_request_memory(config: &Config, running: u64) -> Result<()> {
    let least = least_request_memory(config);
    ensure!(
        running >= least,
        "the largest max_value needs a server.request_memory of {}, and that needs a restart",
        ByteSize(least)
    );
    Ok(())
}

fn limits(config: &LimitsConfig) -> Result<Limits> {
    let mut limits = Limits::builder();
    set!(limits from config: client, client_misses, node, store);
    Ok(limits.build()?)
}
