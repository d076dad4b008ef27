//! Callers who compute values themselves, and who may die, fill late, fill twice or fill elsewhere.

use futures_util::future::join_all;
use tokio::time::timeout;

use super::client::Client;
use super::history::Stamp;
use super::origin::Rows;
use super::scenario::{chance, millis, ms, pause, pick};
use crate::key::Named;
use crate::limits::Payer;
use crate::{Fetch, Origin, OriginError, Token};

/// How often a caller asks again when it is told that another is computing.
const MOST_POLLS: u32 = 8;

impl Client {
    pub(super) async fn compute_all(&self, keys: &[u64]) {
        join_all(keys.iter().map(async |&key| match chance(0.3) {
            true => self.get_with(key).await,
            false => self.fetch(key).await,
        }))
        .await;
    }

    async fn get_with(&self, key: u64) {
        let (rows, start) = (Rows(self.node.clone()), self.node.world.now());
        let named = Named::new(key).unwrap();
        let answer = match self.cache.reader().settled_hit(Payer::NOBODY, &key) {
            Some(found) => Ok(found),
            None => self.cache.reader().get_with(named, Origin::load(&rows, &key)).await,
        };
        self.note_reads(start, [(key, answer)]);
    }

    async fn fetch(&self, key: u64) {
        for _ in 0..MOST_POLLS {
            let (start, wait) = (self.node.world.now(), ms(pick([0, 0, 10, 100])));
            match self.cache.client(()).fetch(&key, wait, None).await {
                Ok(Fetch::Busy(soon)) => pause(millis(soon)).await,
                Ok(Fetch::Found(found)) => return self.note_reads(start, [(key, Ok(found))]),
                Ok(Fetch::Miss(token)) => return self.compute(key, token).await,
                Ok(Fetch::Refresh(old, token)) => {
                    self.note_reads(start, [(key, Ok(old))]);
                    return self.compute(key, token).await;
                }
                Err(error) => return self.note_reads(start, [(key, Err(error))]),
            }
        }
    }

    async fn compute(&self, key: u64, token: Token) {
        let (world, rows) = (&self.node.world, Rows(self.node.clone()));
        let (scenario, call) = (&world.scenario, world.history.lock().calls.len());
        let computed = timeout(ms(scenario.timeout), Origin::load(&rows, &key)).await;
        let value = computed.unwrap_or_else(|_| Err(OriginError::timeout("the caller gave up")));
        // Until it is filled, the call is one that has failed, and excuses the next.
        let found = value.is_ok().then(|| world.history.lock().calls[call].found.take()).flatten();
        let strikes = || world.strikes(scenario.caller_faults);
        if strikes() && strikes() {
            return;
        }
        let peer = self.peer.as_deref().filter(|_| chance(0.3)).unwrap_or(self);
        // A token that has been through a client is text.
        let token: Token = token.to_string().parse().unwrap();
        let value = match value {
            Ok(value) => value,
            Err(failure) => return drop(peer.cache.release(&token, Some(failure)).await),
        };
        let is_late = strikes();
        if is_late {
            pause(fastrand::u64(..scenario.compute_timeout())).await;
            if chance(0.5) {
                let _ = pick([self, peer]).cache.renew(&token).await;
            }
            pause(fastrand::u64(..scenario.compute_timeout())).await;
        }
        let first = peer.cache.fill(&token, value, None).await;
        if !is_late && first.is_ok() {
            world.history.lock().calls[call].found = found;
        }
        if strikes() {
            pause(pick([0, 5, 200])).await;
            self.fill_again(&token, value, matches!(first, Ok(true)), world.now()).await;
        }
    }

    /// A node that lost the first fill's reply or its store may take the token again. That is the
    /// same value under the same lease, which the checks on answers hold to the promises.
    async fn fill_again(&self, token: &Token, value: Option<u64>, was_stored: bool, start: Stamp) {
        let again = self.peer.as_deref().unwrap_or(self).cache.fill(token, value, None).await;
        let mut history = self.node.world.history.lock();
        if was_stored && matches!(again, Ok(true)) && history.faults.is_empty() {
            history.leftovers.push(format!("{token:?} was filled twice, at {start:?}"));
        }
    }
}

mod staged {
    use std::time::Duration;

    use super::*;
    use crate::safeguard::Safeguard;
    use crate::simulation::{calm_world, on_paused_time};
    use crate::{Edit, Lookup};

    async fn two_nodes() -> [Client; 2] {
        let world = calm_world(|scenario| (scenario.computed, scenario.tags) = (true, true));
        [Client::start(&world).await, Client::start(&world).await]
    }

    /// Whether a fill on each node is taken, after a tag of its value and after a clear.
    fn overtaken_fills() -> Vec<bool> {
        on_paused_time(async {
            let (fleet, mut taken) = (two_nodes().await, Vec::new());
            for (key, (filler, clears)) in (0..).zip([(0, false), (1, false), (0, true), (1, true)])
            {
                let fetched = fleet[0].cache.client(()).fetch(&key, Duration::ZERO, None).await;
                let Ok(Fetch::Miss(token)) = fetched else { panic!("{fetched:?}") };
                let changer = &fleet[1 - filler].cache;
                let changed = if clears {
                    changer.clear().await
                } else {
                    changer.invalidate_tags(&["0"]).await
                };
                changed.unwrap();
                taken.push(fleet[filler].cache.fill(&token, Some(3), None).await.unwrap());
                pause(100).await;
            }
            taken
        })
    }

    #[test]
    fn a_fill_that_a_tag_or_a_clear_has_overtaken_is_refused() {
        assert_eq!(overtaken_fills(), [false; 4]);
        assert_eq!(Safeguard::OvertakenFillIsDiscarded.removed(overtaken_fills), [true; 4]);
    }

    fn count_to_forty() -> u64 {
        on_paused_time(async {
            let fleet = two_nodes().await;
            let add = |held: Option<&Lookup<u64>>| {
                Edit::Replace(held.and_then(Lookup::value).map_or(1, |count| **count + 1))
            };
            let edits = join_all((0..40).map(|turn| fleet[turn % 2].cache.edit(&0, add))).await;
            edits.into_iter().for_each(Result::unwrap);
            *fleet[0].cache.get(&0).await.unwrap().unwrap()
        })
    }

    #[test]
    fn edits_on_two_nodes_lose_none_of_each_other() {
        assert_eq!(count_to_forty(), 40);
        assert!(Safeguard::SwapIsCompared.removed(count_to_forty) < 40);
    }
}
