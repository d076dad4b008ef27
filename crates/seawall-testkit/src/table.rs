//! An origin in memory that counts its queries, and stalls or fails on request.

mod ranks;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use seawall::{KeyScan, Origin, OriginError, Written};
use tokio::sync::oneshot;

/// Rows of text by number. Clones share them.
#[derive(Clone, Default)]
pub struct Table(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    rows: BTreeMap<u64, String>,
    delay: Duration,
    failing: bool,
    scan_breaks: bool,
    holds: VecDeque<Stall>,
    scan_hold: Option<Stall>,
    batches: Vec<usize>,
    scans: usize,
    list_queries: usize,
    running: usize,
    peak: usize,
}

/// A reply that the table keeps back, after it has read or committed, until this is dropped.
pub struct Hold {
    reached: oneshot::Receiver<()>,
    _release: oneshot::Sender<()>,
}

struct Stall(oneshot::Sender<()>, oneshot::Receiver<()>);

impl Hold {
    fn new() -> (Self, Stall) {
        let ((arrive, reached), (_release, released)) = (oneshot::channel(), oneshot::channel());
        (Self { reached, _release }, Stall(arrive, released))
    }

    /// Waits until a call is being held.
    pub async fn reached(&mut self) {
        (&mut self.reached).await.expect("the table is still there");
    }
}

impl Stall {
    async fn wait(stall: Option<Self>) {
        if let Some(Self(arrive, released)) = stall {
            let _ = arrive.send(());
            let _ = released.await;
        }
    }
}

impl Table {
    /// A table in which each of `keys` has the value `v1`.
    pub fn with_rows(keys: impl IntoIterator<Item = u64>) -> Self {
        let table = Self::default();
        table.0.lock().rows.extend(keys.into_iter().map(|key| (key, "v1".into())));
        table
    }

    /// Writes a row behind the cache's back.
    pub fn set(&self, key: u64, value: &str) {
        self.0.lock().rows.insert(key, value.into());
    }

    /// The row as it is now.
    pub fn row(&self, key: u64) -> Option<String> {
        self.0.lock().rows.get(&key).cloned()
    }

    /// Makes every reply take this long.
    pub fn set_delay(&self, millis: u64) {
        self.0.lock().delay = Duration::from_millis(millis);
    }

    /// Makes every load fail, or work again.
    pub fn set_failing(&self, failing: bool) {
        self.0.lock().failing = failing;
    }

    /// Makes key scans fail after their first chunk, or work again.
    pub fn set_scan_breaks(&self, breaks: bool) {
        self.0.lock().scan_breaks = breaks;
    }

    /// Holds the reply of the next load or write.
    pub fn hold_next(&self) -> Hold {
        let (hold, stall) = Hold::new();
        self.0.lock().holds.push_back(stall);
        hold
    }

    /// Holds the next key scan, once it has taken its snapshot.
    pub fn hold_scan(&self) -> Hold {
        let (hold, stall) = Hold::new();
        self.0.lock().scan_hold = Some(stall);
        hold
    }

    /// The loads so far. A batch is one.
    pub fn queries(&self) -> usize {
        self.0.lock().batches.len()
    }

    /// The number of keys in each load so far.
    pub fn batches(&self) -> Vec<usize> {
        self.0.lock().batches.clone()
    }

    /// The key scans so far.
    pub fn scans(&self) -> usize {
        self.0.lock().scans
    }

    /// The most loads and writes that ran at once.
    pub fn peak(&self) -> usize {
        self.0.lock().peak
    }

    async fn call<R>(&self, act: impl FnOnce(&mut State) -> R) -> R {
        let (reply, delay, stall) = {
            let mut state = self.0.lock();
            state.running += 1;
            state.peak = state.peak.max(state.running);
            (act(&mut state), state.delay, state.holds.pop_front())
        };
        let _running = Running(self);
        Stall::wait(stall).await;
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        reply
    }
}

struct Running<'a>(&'a Table);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.0.lock().running -= 1;
    }
}

impl Origin<u64, String> for Table {
    async fn load(&self, key: &u64) -> Result<Option<String>, OriginError> {
        Ok(self.load_many(&[*key]).await?.pop().map(|(_, value)| value))
    }

    async fn load_many(&self, keys: &[u64]) -> Result<Vec<(u64, String)>, OriginError> {
        self.call(|state| {
            state.batches.push(keys.len());
            if state.failing {
                return Err("the table is down".into());
            }
            Ok(keys.iter().filter_map(|key| Some((*key, state.rows.get(key)?.clone()))).collect())
        })
        .await
    }

    fn max_batch(&self) -> usize {
        1000
    }

    fn keys(&self) -> Option<KeyScan<'_, u64>> {
        let scan = async {
            let (keys, breaks, stall) = {
                let mut state = self.0.lock();
                state.scans += 1;
                let keys: Vec<_> = state.rows.keys().copied().collect();
                (keys, state.scan_breaks, state.scan_hold.take())
            };
            Stall::wait(stall).await;
            let mut chunks: Vec<_> = keys.chunks(1000).map(|chunk| Ok(chunk.to_vec())).collect();
            if breaks {
                chunks.truncate(1);
                chunks.push(Err("the scan broke".into()));
            }
            stream::iter(chunks)
        };
        Some(stream::once(scan).flatten().boxed())
    }

    async fn write(&self, key: &u64, row: Option<String>) -> Result<Written<String>, OriginError> {
        let written = self.call(|state| match row {
            Some(row) => match state.rows.insert(*key, row.clone()) {
                Some(_) => Written::Updated(row),
                None => Written::Value(row),
            },
            None => state.rows.remove(key).map_or(Written::Absent, |_| Written::Deleted),
        });
        Ok(written.await)
    }
}
