//! Loading keys ahead of their readers, with what the budget has to spare.

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::{Duration, Instant, sleep};

use super::Reader;
use super::fetch::LoadRequest;
use super::flight::{Joined, Progress};
use crate::key::Named;
use crate::request_memory::Tab;
use crate::{Error, ErrorKind, Key, Value};

const QUERIES_AT_ONCE: usize = 4;
const PAUSE: Duration = Duration::from_millis(20);
const PATIENCE: Duration = Duration::from_secs(30);

/// Small enough that a batch of large rows fits in a request's memory.
const MOST_KEYS: usize = 200;

impl<K: Key, V: Value> Reader<K, V> {
    pub(crate) async fn warm(&self, keys: &[Named<K>]) -> Result<Vec<Result<(), Error>>, Error> {
        if self.fetcher.loader.computed {
            return Err(Error::config("a computed cache loads nothing, so it cannot be warmed"));
        }
        let groups = keys.chunks(self.max_batch().min(MOST_KEYS));
        let groups = Vec::from_iter(groups.map(|group| self.warm_group(group)));
        stream::iter(groups).buffered(QUERIES_AT_ONCE).try_concat().await
    }

    async fn warm_group(&self, keys: &[Named<K>]) -> Result<Vec<Result<(), Error>>, Error> {
        let (mut outcomes, give_up) = (vec![None; keys.len()], Instant::now() + PATIENCE);
        loop {
            self.fetcher.tasks.check_open()?;
            let (tab, mut requests, mut flights) =
                (Tab::open(&self.fetcher.request_memory, keys.len()), Vec::new(), Vec::new());
            let bytes: u64 = keys.iter().map(|key| Tab::for_flight(&key.name)).sum();
            tab.reserve(bytes + self.fetcher.overhead_of(keys.len())).await?;
            for (key, outcome) in keys.iter().zip(&mut outcomes).filter(|it| it.1.is_none()) {
                if let Some(Joined { flight, guard }) = self.memory.flights.join(&key.name) {
                    requests.extend(guard.map(|it| LoadRequest::spare(key, it, &tab)));
                    flights.push((flight, outcome));
                }
            }
            self.fetcher.start(requests, None);
            for (flight, outcome) in flights {
                let ended = flight.progress.until(|progress| match progress {
                    Progress::Pending(_) => None,
                    Progress::Done(..) => Some(Some(Ok(()))),
                    Progress::Failed(error, _) if !error.is_refusal() => {
                        Some(Some(Err(error.clone())))
                    }
                    _ => Some(None),
                });
                *outcome = ended.await;
            }
            if outcomes.iter().all(Option::is_some) {
                return Ok(outcomes.into_iter().flatten().collect());
            }
            if Instant::now() >= give_up {
                let why = format!("the origin has had no permit to spare for {PATIENCE:?}");
                return Err(Error::new(ErrorKind::Overloaded, why));
            }
            sleep(PAUSE).await;
        }
    }
}
