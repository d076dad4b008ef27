//! Loads a cache's keys ahead of its readers.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use seawall::{KeyScan, Origin};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::{Code, Failure, Node, Served};

/// The most keys that a query may give, since they are held in memory.
const MOST_SELECTED: usize = 1_000_000;

/// The keys between two reports.
const STEP: usize = 500;

/// Where the keys come from.
pub(crate) enum Wanted {
    /// In their canonical spelling.
    Keys(Vec<String>),
    Query(String),
    Origins,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Progress {
    /// Keys that now have an entry, which may be an absence.
    pub(crate) warm: u64,
    pub(crate) failed: u64,
    /// About how many there are in all, if that is known.
    pub(crate) total: Option<u64>,
    /// The first failure, of a key or of the whole.
    pub(crate) error: Option<String>,
    /// It came to the end of the keys.
    pub(crate) done: bool,
}

impl Node {
    /// Starts warming, which goes on for as long as the reports are taken.
    pub(crate) async fn warm(
        &self,
        served: Arc<Served>,
        wanted: Wanted,
        limit: Option<u64>,
    ) -> Result<mpsc::Receiver<Progress>, Failure> {
        let refusal = |why: &str| Failure::new(Code::BadRequest, why);
        if let Some(why) = self.unopened.get(served.cache.name()) {
            return Err(Failure::new(Code::OriginError, why));
        }
        let origin = served.inspected.origin.clone().filter(|_| served.computed().is_err());
        let origin = origin
            .ok_or_else(|| refusal("a computed cache loads nothing, so it cannot be warmed"))?;
        let busy = |_| Failure::new(Code::Conflict, "this cache is being warmed already");
        let turn = served.warming.clone().try_lock_owned().map_err(busy)?;
        let most = limit.unwrap_or(u64::MAX);
        let keys = match wanted {
            Wanted::Keys(keys) => Some(keys),
            Wanted::Query(sql) => Some(self.select(&served, &sql, most).await?),
            Wanted::Origins if served.key.is_all() => Some(vec![crate::key::ALL.into()]),
            Wanted::Origins if origin.keys().is_none() => {
                return Err(refusal(
                    "this cache's origin does not list its keys; give --keys or --sql",
                ));
            }
            Wanted::Origins => None,
        };
        let (reports, taken) = mpsc::channel(1);
        tokio::spawn(async move {
            let warm = async {
                let (total, scan) = match keys {
                    Some(keys) => (Some(keys.len() as u64), stream::iter([Ok(keys)]).boxed()),
                    None => {
                        let total = origin.estimate_keys().await.ok().flatten();
                        (total, origin.keys().unwrap_or_else(|| stream::empty().boxed()))
                    }
                };
                let mut progress = Progress {
                    total: total.map(|it| it.min(most)).or(limit),
                    ..Progress::default()
                };
                match load(&served, scan, most, &mut progress, &reports).await {
                    Ok(()) => progress.done = true,
                    Err(why) => progress.error = Some(why),
                }
                drop(turn);
                let _ = reports.send(progress).await;
            };
            tokio::select! {
                () = warm => {}
                () = reports.closed() => {}
            }
        });
        Ok(taken)
    }

    async fn select(&self, served: &Served, sql: &str, most: u64) -> Result<Vec<String>, Failure> {
        let link = self.origins.get(&served.origin).and_then(|origin| origin.link.as_ref().ok());
        let link =
            link.ok_or_else(|| Failure::new(Code::OriginError, "the origin is not connected"))?;
        let keys = link
            .connection
            .keys_by(sql, &served.key, most.min(MOST_SELECTED as u64 + 1) as usize)
            .await;
        let keys = keys
            .map_err(|why| Failure::new(Code::BadRequest, format!("the query failed: {why:#}")))?;
        let none = "the query gave no row that is a key of this cache";
        if keys.is_empty() {
            return Err(Failure::new(Code::BadRequest, none));
        }
        let too_many = || {
            Failure::new(
                Code::TooLarge,
                format!("the query gives over {MOST_SELECTED} keys; set a limit"),
            )
        };
        (keys.len() <= MOST_SELECTED).then_some(keys).ok_or_else(too_many)
    }
}

async fn load(
    served: &Served,
    mut scan: KeyScan<'_, String>,
    most: u64,
    progress: &mut Progress,
    reports: &mpsc::Sender<Progress>,
) -> Result<(), String> {
    let mut left = usize::try_from(most).unwrap_or(usize::MAX);
    while left > 0
        && let Some(keys) = scan.next().await
    {
        let mut keys = keys.map_err(|error| format!("the keys cannot be listed: {error}"))?;
        keys.retain(|key| key.len() <= seawall::MAX_KEY_BYTES);
        keys.truncate(left);
        left -= keys.len();
        for keys in keys.chunks(STEP) {
            let outcomes = served.cache.warm(keys).await.map_err(|error| error.to_string())?;
            for (key, outcome) in keys.iter().zip(outcomes) {
                *if outcome.is_ok() { &mut progress.warm } else { &mut progress.failed } += 1;
                if let (Err(error), None) = (outcome, &progress.error) {
                    progress.error = Some(format!("key {key:?}: {error}"));
                }
            }
            let _ = reports.try_send(progress.clone());
        }
    }
    Ok(())
}
