//! Clients that read at a steady rate, in the same way whatever stands before the database.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use seawall::FilterState;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::plan::{PRODUCTS, Plan, REVIEWS, Retries, Wanted};
use super::pooled::Pooled;
use crate::config::{CacheConfig, Config, OriginConfig};
use crate::drill::stage::PATIENCE;
use crate::drill::traffic::{Read, Verdict, is_refusal};
use crate::node::{Node, Purpose};

pub(super) enum Front {
    Aside(Pooled),
    Seawall(Box<Node>),
}

/// A read, from its first try to its last.
pub(super) struct Call {
    pub(super) table: &'static str,
    pub(super) tries: u32,
    pub(super) read: Read,
}

impl Front {
    /// The node that `serve` would run, from a config that only names the tables and their keys.
    pub(super) async fn seawall(url: &str) -> Result<Self> {
        let cache = |name: &str| {
            let (table, key) = (Some(name.into()), vec!["id".into()]);
            (name.into(), CacheConfig { table, key, ..CacheConfig::default() })
        };
        let origin = OriginConfig { url: url.into(), ..OriginConfig::default() };
        let config = Config {
            origins: [("db".into(), origin)].into(),
            caches: [PRODUCTS, REVIEWS].map(cache).into(),
            ..Config::default()
        };
        let (node, faults) = Node::open(config, Purpose::Serve).await;
        faults.into_iter().try_for_each(Err)?;
        let started = Instant::now();
        while node.caches.values().any(|it| it.cache.stats().filter.state == FilterState::Building)
        {
            ensure!(started.elapsed() < PATIENCE, "the node did not build its filters");
            sleep(Duration::from_millis(10)).await;
        }
        Ok(Self::Seawall(Box::new(node)))
    }

    /// Sends the plan's reads, the same every time, and waits until each is answered or given up.
    pub(super) async fn send(self: &Arc<Self>, plan: &Plan, started: Instant) -> Vec<Call> {
        let (mut calls, mut rng) = (JoinSet::new(), fastrand::Rng::with_seed(1));
        let mut elapsed = Duration::ZERO;
        while elapsed < plan.span {
            sleep(Duration::from_millis(1)).await;
            elapsed = started.elapsed().min(plan.span);
            for turn in calls.len() as u64..(elapsed * plan.reads_a_second).as_secs() {
                let wanted = (plan.wanted)(turn, &mut rng);
                // When it was due, so that a stall here moves no read out of the watched part.
                let due = started + Duration::from_secs(turn) / plan.reads_a_second;
                calls.spawn(self.clone().call(wanted, plan.retries, due));
            }
        }
        calls.join_all().await
    }

    async fn call(
        self: Arc<Self>,
        wanted: Wanted,
        retries: Option<Retries>,
        sent: Instant,
    ) -> Call {
        let mut tries = 1;
        let verdict = loop {
            let Some(retries) = retries else { break self.read(wanted).await };
            let verdict = timeout(retries.timeout, self.read(wanted)).await;
            let verdict = verdict.unwrap_or(Verdict::Failed);
            if verdict.is_answer() || tries == retries.tries {
                break verdict;
            }
            sleep(retries.pause).await;
            tries += 1;
        };
        Call { table: wanted.0, tries, read: Read { sent, took: sent.elapsed(), verdict } }
    }

    async fn read(&self, wanted @ (table, key): Wanted) -> Verdict {
        match self {
            Self::Aside(cache) => match cache.get(wanted).await {
                Ok(found) => judge(wanted, found.as_deref().map(str::as_bytes), false),
                Err(_) => Verdict::Failed,
            },
            Self::Seawall(node) => match node.caches[table].cache.lookup(&key.to_string()).await {
                Ok(found) => judge(wanted, found.value().map(|row| row.body()), found.is_stale()),
                Err(error) if is_refusal(&error) => Verdict::Refused,
                Err(_) => Verdict::Failed,
            },
        }
    }
}

/// Every key that is asked for has a row, and no row changes.
fn judge((table, key): Wanted, answer: Option<&[u8]>, stale: bool) -> Verdict {
    let row = answer.and_then(|json| serde_json::from_slice::<Value>(json).ok());
    match (row == Some(json!({ "id": key, "name": format!("{table} {key}") })), stale) {
        (true, false) => Verdict::Right,
        (true, true) => Verdict::Stale,
        (false, _) => Verdict::Wrong,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_keys_row_another_tables_row_and_an_absence_are_wrong() {
        let row = Some(&br#"{"id":7,"name":"products 7"}"#[..]);
        assert_eq!(judge((PRODUCTS, 7), row, false), Verdict::Right);
        assert_eq!(judge((PRODUCTS, 8), row, false), Verdict::Wrong);
        assert_eq!(judge((REVIEWS, 7), row, false), Verdict::Wrong);
        assert_eq!(judge((PRODUCTS, 7), None, false), Verdict::Wrong);
    }
}
