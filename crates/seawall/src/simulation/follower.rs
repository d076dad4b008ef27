//! Each node's turn at following the origin's log, in the order of steps that the server takes.

use std::sync::Arc;

use tokio::time::Instant;

use super::client::{Client, outcome};
use super::history::{Kind, Mishap, Outcome};
use super::link::Link;
use super::row;
use super::scenario::{KEYS, ms, pause};
use super::world::Node;
use crate::soft_clears::Flaw;
use crate::{Error, ErrorKind, Follower, Lead};

/// A tag that no row has, for the change that makes a row.
const NEW_ROW: u64 = 9;

/// A node's follower, whose barriers ask the origin where its log ends.
pub(super) fn on(node: &Arc<Node>) -> Follower {
    let world = node.world.clone();
    Follower::on(Box::new(Link::new(node))).with_barriers(move || {
        let world = world.clone();
        async move {
            let asked = world.now();
            pause(fastrand::u64(..3)).await;
            let end = world.log.lock().commits.len();
            pause(fastrand::u64(..3)).await;
            if world.strikes(world.scenario.origin_faults / 4.0) {
                world.fault_since(Mishap::Barrier, asked);
                return Err("the query failed".into());
            }
            Ok(move |position: &str| position.parse().is_ok_and(|reached: usize| reached >= end))
        }
    })
}

impl Client {
    /// Follows whenever no other node does. It never returns.
    pub(super) async fn follow(self, follower: Follower) {
        loop {
            let lead = follower.lead().await;
            let Err(error) = self.read_log(&lead).await;
            lead.resign(Some(&error.to_string())).await;
            pause(self.node.world.scenario.max_lag).await;
        }
    }

    async fn read_log(&self, lead: &Lead) -> Result<std::convert::Infallible, Error> {
        let world = &self.node.world;
        let stored = lead.position("rows").and_then(|position| position.parse().ok());
        // A position that has rolled back may be in a part of the log that the origin has let go.
        let mut position = stored.filter(|position| *position >= world.log.lock().forgotten);
        loop {
            let (asked, end) = (Instant::now(), world.log.lock().commits.len());
            pause(fastrand::u64(..5)).await;
            match position.map(|from| world.log.lock().commits[from..end].to_vec()) {
                None if stored.is_some() => shared(self.announce(Flaw::Suspect).await.1)?,
                None => self.apply(Kind::Clear, (0..KEYS).collect()).await?,
                Some(commits) if commits.is_empty() => {}
                Some(commits) if world.scenario.depends() => {
                    let tags = commits.iter().map(|(_, old)| old.map_or(NEW_ROW, row::tag));
                    for tag in std::collections::BTreeSet::from_iter(tags) {
                        self.apply(Kind::Tag(tag), (0..KEYS).collect()).await?;
                    }
                }
                Some(commits) => {
                    self.apply(Kind::Invalidation, commits.iter().map(|it| it.0).collect()).await?;
                }
            }
            lead.advance(&end.to_string(), Some(asked.elapsed()), None).await?;
            world.log.lock().forgotten = end;
            position = Some(end);
            // A new commit cuts the pause short.
            let is_idle = || world.log.lock().commits.len() == end;
            while is_idle() && asked.elapsed() < ms(world.scenario.max_lag / 5) {
                pause(4).await;
            }
        }
    }

    async fn apply(&self, kind: Kind, mut keys: Vec<u64>) -> Result<(), Error> {
        keys.sort();
        keys.dedup();
        let change = self.open(kind, keys.clone());
        let outcome = outcome(match kind {
            Kind::Clear => self.cache.clear().await,
            Kind::Tag(tag) => self.cache.invalidate_tags(&[tag.to_string()]).await,
            _ => self.cache.invalidate_many(&keys).await,
        });
        self.close(change, outcome);
        shared(outcome)
    }
}

fn shared(outcome: Outcome) -> Result<(), Error> {
    match outcome {
        Outcome::Acknowledged => Ok(()),
        _ => Err(Error::new(ErrorKind::Store, "the changes could not be shared")),
    }
}
