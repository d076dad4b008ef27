//! An origin that several caches can be built on in turn, as when a reload changes a TTL.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use seawall::{KeyScan, Origin, OriginError, WriteOutcome, Written};

use crate::row::Row;

type Answer<'a, T> = BoxFuture<'a, Result<T, OriginError>>;

#[derive(Clone)]
pub(crate) struct SharedOrigin(Arc<dyn Erased>);

#[expect(clippy::ptr_arg, reason = "`Origin` takes its key as `&String`")]
trait Erased: Send + Sync {
    fn load<'a>(&'a self, key: &'a String, held: Option<&'a Row>) -> Answer<'a, Option<Row>>;
    fn load_many<'a>(&'a self, keys: &'a [String]) -> Answer<'a, Vec<(String, Row)>>;
    fn max_batch(&self) -> usize;
    fn keys(&self) -> Option<KeyScan<'_, String>>;
    fn estimate_keys(&self) -> Answer<'_, Option<u64>>;
    fn write<'a>(&'a self, key: &'a String, value: Option<Row>) -> Answer<'a, Written<Row>>;
}

impl<O: Origin<String, Row>> Erased for O {
    fn load<'a>(&'a self, key: &'a String, held: Option<&'a Row>) -> Answer<'a, Option<Row>> {
        match held {
            Some(held) => self.reload(key, held).boxed(),
            None => Origin::load(self, key).boxed(),
        }
    }

    fn load_many<'a>(&'a self, keys: &'a [String]) -> Answer<'a, Vec<(String, Row)>> {
        Origin::load_many(self, keys).boxed()
    }

    fn max_batch(&self) -> usize {
        Origin::max_batch(self)
    }

    fn keys(&self) -> Option<KeyScan<'_, String>> {
        Origin::keys(self)
    }

    fn estimate_keys(&self) -> Answer<'_, Option<u64>> {
        Origin::estimate_keys(self).boxed()
    }

    fn write<'a>(&'a self, key: &'a String, value: Option<Row>) -> Answer<'a, Written<Row>> {
        Origin::write(self, key, value).boxed()
    }
}

impl SharedOrigin {
    pub(super) fn new(origin: impl Origin<String, Row>) -> Self {
        Self(Arc::new(origin))
    }

    /// An origin that could not be opened. It answers every call with the reason.
    pub(crate) fn unopened(why: String) -> Self {
        Self::new(Unopened(why))
    }
}

impl Origin<String, Row> for SharedOrigin {
    async fn load(&self, key: &String) -> Result<Option<Row>, OriginError> {
        self.0.load(key, None).await
    }

    async fn reload(&self, key: &String, held: &Row) -> Result<Option<Row>, OriginError> {
        self.0.load(key, Some(held)).await
    }

    async fn load_many(&self, keys: &[String]) -> Result<Vec<(String, Row)>, OriginError> {
        self.0.load_many(keys).await
    }

    fn max_batch(&self) -> usize {
        self.0.max_batch()
    }

    fn keys(&self) -> Option<KeyScan<'_, String>> {
        self.0.keys()
    }

    async fn estimate_keys(&self) -> Result<Option<u64>, OriginError> {
        self.0.estimate_keys().await
    }

    async fn write(&self, key: &String, value: Option<Row>) -> Result<Written<Row>, OriginError> {
        self.0.write(key, value).await
    }
}

struct Unopened(String);

impl Origin<String, Row> for Unopened {
    async fn load(&self, _: &String) -> Result<Option<Row>, OriginError> {
        Err(self.0.clone().into())
    }

    async fn write(&self, _: &String, _: Option<Row>) -> Result<Written<Row>, OriginError> {
        Err(OriginError::from(self.0.clone()).with_outcome(WriteOutcome::NotCommitted))
    }
}
