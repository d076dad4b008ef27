//! Sets up one run: a new database, new nodes, and names that no other run has.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::{join_all, try_join_all};
use seawall::{Budget, Cache, FilterOptions, FilterState, Store, StoreKind};
use tokio::time::sleep;

use super::aside::CacheAside;
use super::database::{Database, Product, WORKERS};
use super::figures::Run;
use super::plan::{Defence, Front, Plan, Setting};
use super::relay::Relay;
use super::traffic::{Target, Tier};

/// How long each run's traffic lasts.
pub(super) const SPAN: Duration = Duration::from_millis(2500);

/// The nodes that share a store.
pub(super) const FLEET: u32 = 3;

/// The longest that a reader waits for a permit, where there is a budget.
pub(super) const WAIT: Duration = Duration::from_millis(100);

const PATIENCE: Duration = Duration::from_secs(20);

pub(super) struct Stage {
    redis: Option<(String, Store)>,
    prefix: String,
}

impl Stage {
    pub(super) async fn new(url: Option<String>) -> Result<Self> {
        let mut stage =
            Self { redis: None, prefix: format!("seawall:drill-{:016x}", fastrand::u64(..)) };
        if let Some(url) = url {
            let store = stage.connect(&url).await?;
            let status = store.status();
            let down = status.shards.into_iter().find(|shard| !shard.up);
            if let Some(why) = status.error.or(down.and_then(|shard| shard.last_error)) {
                bail!("the store cannot be reached: {why}");
            }
            stage.redis = Some((url.trim().into(), store));
        }
        Ok(stage)
    }

    /// `None` is the embedded store.
    pub(super) fn store_kind(&self) -> Option<StoreKind> {
        self.redis.as_ref().map(|(_, store)| store.status().kind)
    }

    pub(super) fn setting(&self) -> Setting {
        match (&self.redis, self.store_kind()) {
            (None, _) => Setting::Embedded,
            (Some((url, _)), _) if url.starts_with("redis://") => Setting::Plain,
            (_, Some(StoreKind::Cluster)) => Setting::Cluster,
            _ => Setting::Other,
        }
    }

    /// Removes all that the runs have left in the store.
    pub(super) async fn clear(&self) -> Result<()> {
        let Some((_, store)) = &self.redis else { return Ok(()) };
        let left = || format!("the drill's keys, {}:*, are still in the store", self.prefix);
        store.purge().await.map(drop).with_context(left)
    }

    pub(super) async fn run(&self, plan: &Plan, defence: Defence) -> Result<Run> {
        let (arm, database) = (plan.arm(defence), Database::open(plan.query_time)?);
        let url = self.redis.as_ref().map(|(url, _)| url.as_str());
        let relayed = url.filter(|_| self.setting() == Setting::Plain);
        let relay = if plan.outage { Some(Relay::start(relayed).await?) } else { None };
        let stores = match (&arm.front, relay.as_ref().map(|relay| relay.url.as_str()).or(url)) {
            (Front::Aside(_), _) | (_, None) => Vec::new(),
            (_, Some(url)) => try_join_all((0..FLEET).map(|_| self.connect(url))).await?,
        };
        let tier =
            start(&format!("{}-{defence}", plan.name), &arm.front, &database, &stores).await?;
        let target = Arc::new(Target::new(database.clone(), tier)?);
        settle(target.nodes(), !plan.outage || relayed.is_some()).await?;
        target.warm(plan.warm).await.context("cannot warm the cache")?;
        target.send(plan, plan.lead_in).await?;

        let (calls_before, started) = (shard_calls(&stores), Instant::now());
        database.take_events();
        let outage = async {
            let Some(relay) = relay.as_ref().filter(|_| relayed.is_some()) else { return };
            sleep(SPAN / 5).await;
            relay.set_open(false);
            sleep(SPAN * 3 / 5).await;
            relay.set_open(true);
        };
        let (reads, ()) = tokio::join!(target.send(plan, SPAN), outage);
        let calls = shard_calls(&stores)
            .into_iter()
            .zip(calls_before)
            .map(|(now, then)| now.saturating_sub(then));
        let run = Run::new(arm.label, started, &reads?, &database.take_events(), calls.collect());
        join_all(target.nodes().iter().map(Cache::shutdown)).await;
        Ok(run)
    }

    async fn connect(&self, url: &str) -> Result<Store> {
        Ok(Store::builder(url).prefix(&self.prefix).nodes(FLEET).connect().await?)
    }
}

/// One node for each store, or with none, one that runs alone.
async fn start(name: &str, front: &Front, database: &Database, stores: &[Store]) -> Result<Tier> {
    let budget = Budget::builder(name).timeout(PATIENCE);
    let (tune, budget) = match front {
        Front::Aside(ttl) => return Ok(Tier::Aside(CacheAside::new(*ttl))),
        Front::Unlimited(tune) => (tune, budget.concurrency(100_000).wait(PATIENCE)),
        Front::Budgeted(tune) => (tune, budget.concurrency(WORKERS).wait(WAIT)),
    };
    let mut nodes = Vec::new();
    for node in 0..stores.len().max(1) {
        let mut cache = Cache::builder(name, database.clone())
            .filter(FilterOptions::default().enabled(false))
            .budget(budget.clone().build()?);
        if let Some(store) = stores.get(node) {
            cache = cache.store(store.clone());
        }
        nodes.push(tune(cache).build().await?);
    }
    Ok(Tier::Nodes(nodes))
}

/// Waits until every node has its filter, if it is to have one, and has heard from its store.
async fn settle(nodes: &[Cache<u64, Product>], reachable: bool) -> Result<()> {
    let started = Instant::now();
    for node in nodes.iter().filter(|_| reachable) {
        loop {
            let seawall::Stats { filter, contact, .. } = node.stats();
            if contact.in_touch && (filter.state == FilterState::Off || filter.rejecting) {
                break;
            }
            let why = contact.error.or(filter.error).unwrap_or("it is too slow".into());
            ensure!(started.elapsed() < PATIENCE, "a node did not get ready: {why}");
            sleep(Duration::from_millis(10)).await;
        }
    }
    Ok(())
}

/// The calls that each primary has answered, from all nodes together.
fn shard_calls(stores: &[Store]) -> Vec<u64> {
    let mut calls = std::collections::BTreeMap::<_, u64>::new();
    for shard in stores.iter().flat_map(|store| store.status().shards) {
        *calls.entry(shard.address).or_default() += shard.calls;
    }
    calls.into_values().collect()
}
