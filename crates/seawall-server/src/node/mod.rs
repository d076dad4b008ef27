//! The running caches and lists, and what both protocols need of them. It knows neither protocol.

pub(crate) mod computed;
mod failure;
mod latency;
mod lent;
mod list;
mod open;
mod open_cache;
mod served;
mod snapshot;
mod watching;

use std::collections::BTreeMap;
use std::time::Duration;

use seawall::{Budget, Limits, RequestMemory, Store};

pub(crate) use self::failure::{
    Code, Failure, NOT_COMMITTED, ensure_batch_fits, ensure_reply_fits, memory_for,
};
pub(crate) use self::latency::Histogram;
pub(crate) use self::lent::{Lender, Lent};
pub(crate) use self::list::Listed;
pub(crate) use self::open::Purpose;
pub(crate) use self::served::Served;
use self::snapshot::Snapshot;
use crate::client::TrustedProxies;
use crate::origin::follow::Followers;
use crate::origin::watch::Neighbourhood;
use crate::suggest::nearest;

/// How long a sync waits for following, unless its caller says.
pub(crate) const SYNC_WAIT: Duration = Duration::from_secs(10);

pub(crate) struct Node {
    pub(crate) caches: BTreeMap<String, Served>,
    pub(crate) lists: BTreeMap<String, Listed>,
    /// `None` is the embedded store.
    pub(crate) store: Option<Store>,
    pub(crate) budgets: BTreeMap<String, Budget>,
    pub(crate) memory: RequestMemory,
    pub(crate) lender: Lender,
    pub(crate) followers: Followers,
    /// One for each origin.
    neighbourhoods: Vec<Neighbourhood>,
    /// What start-up has to say, short of a fault.
    pub(crate) notes: Vec<String>,
    /// `None` only in a node that has faults.
    pub(crate) limits: Option<Limits>,
    /// `None` if no client has limits, so that nobody need be told apart.
    pub(crate) proxies: Option<TrustedProxies>,
    snapshot: Option<Snapshot>,
}

impl Node {
    #[inline]
    pub(crate) fn served(&self, name: &str) -> Result<&Served, Failure> {
        self.caches
            .get(name)
            .ok_or_else(|| unknown(Code::UnknownCache, "cache", name, &self.caches))
    }

    pub(crate) fn listed(&self, name: &str) -> Result<&Listed, Failure> {
        self.lists.get(name).ok_or_else(|| unknown(Code::UnknownList, "list", name, &self.lists))
    }

    /// Returns once this node shows all that the followed databases had committed.
    pub(crate) async fn sync(&self, wait: Duration) -> Result<(), Failure> {
        let followed = self.caches.values().filter(|served| served.is_followed);
        futures_util::future::try_join_all(followed.map(|served| served.cache.sync(wait))).await?;
        Ok(())
    }

    pub(crate) async fn shutdown(&self) {
        self.followers.stop().await;
        futures_util::future::join_all(self.caches.values().map(|s| s.cache.shutdown())).await;
        self.neighbourhoods.iter().for_each(Neighbourhood::disband);
    }

    /// Call it before the first request, and do not serve if it fails.
    pub(crate) fn claim_snapshot(&mut self) -> anyhow::Result<()> {
        let Some(Err(fault)) = self.snapshot.as_mut().map(Snapshot::claim) else { return Ok(()) };
        self.notes.push(format!("{fault:#}"));
        self.snapshot.take().map_or(Ok(()), Snapshot::remove)
    }

    /// Call it after [`shutdown`](Self::shutdown).
    pub(crate) fn save_snapshot(&self) {
        match self.snapshot.as_ref().map(|snapshot| snapshot.save(&self.caches)) {
            Some(Ok(values)) => tracing::info!(values, "the snapshot is saved"),
            Some(Err(fault)) => tracing::warn!("{fault:#}"),
            None => {}
        }
    }
}

#[cold]
fn unknown<T>(code: Code, kind: &str, name: &str, known: &BTreeMap<String, T>) -> Failure {
    let cure = nearest(name, known.keys().map(String::as_str));
    let name = &name[..name.floor_char_boundary(256)];
    Failure::new(code, format!("there is no {kind} {name:?}; {cure}"))
}
