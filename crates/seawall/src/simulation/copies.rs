//! Hot keys' copies on two primaries, each with a replica that lags.

use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::join_all;

use super::link::{Link, Part};
use super::scenario::pick;
use super::world::World;
use crate::store::copies::{Copied, CopyStore};

const PRIMARIES: u32 = 2;

/// A copy on one primary. Times are milliseconds of the simulation.
pub(super) struct Held {
    primary: u32,
    name: String,
    copy: Copied,
    written: u64,
    replicated: u64,
    expires: u64,
}

impl World {
    fn copy(&self, primary: u32, on_replica: bool, name: &str) -> Option<Copied> {
        let (now, copies) = (self.now().ms, self.copies.lock());
        let arrived = |held: &&Held| !on_replica || held.replicated <= now;
        let mut ours = copies.iter().filter(|held| held.primary == primary && held.name == name);
        let held = ours.rfind(arrived).filter(|held| now < held.expires)?;
        let record = held.copy.record.clone().after((now - held.written) as i64);
        self.history.lock().copies_read += 1;
        Some(Copied { record, ..held.copy })
    }
}

#[async_trait]
impl CopyStore for Link {
    fn primaries(&self) -> u32 {
        PRIMARIES
    }

    async fn read_copy(&self, name: &str, turn: u32) -> Option<Copied> {
        let (world, name) = (self.0.world.clone(), name.to_owned());
        let (primary, on_replica) = (turn % PRIMARIES, fastrand::bool());
        let call = move |_| async move { Ok(world.copy(primary, on_replica, &name)) };
        self.carry((Part::Copies, "read_copy"), call).await.ok()?
    }

    async fn write_copies(&self, name: &str, copy: &Copied, life: Duration) {
        let write = |primary| {
            let (world, name, copy) = (self.0.world.clone(), name.to_owned(), copy.clone());
            self.carry((Part::Copies, "write_copy"), move |_| async move {
                let written = world.now().ms;
                let replicated = written + pick([0, 5, world.scenario.max_lag / 2]);
                let expires = written + life.as_millis() as u64;
                world.copies.lock().push(Held {
                    primary,
                    name,
                    copy,
                    written,
                    replicated,
                    expires,
                });
                Ok(())
            })
        };
        join_all((0..PRIMARIES).map(write)).await;
    }
}
