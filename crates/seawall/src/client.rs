//! A cache as one client sees it.

use std::borrow::Borrow;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, lazy};

use crate::cache::{check_batch, named};
use crate::key::Named;
use crate::limits::Payer;
use crate::read::Reader;
use crate::request_memory::Tab;
use crate::{Error, ErrorKind, Explanation, Fetch, Key, Lookup, Parent, Value};

/// A cache's reads, counted against one client's [`Limits`](crate::Limits). It is made by
/// [`Cache::client`](crate::Cache::client), and is cheap enough to make for each request.
///
/// A read past one of the client's own limits fails with
/// [`ErrorKind::Throttled`](crate::ErrorKind::Throttled).
pub struct Client<'a, K, V> {
    pub(crate) reader: &'a Reader<K, V>,
    pub(crate) payer: Payer,
}

impl<K: Key, V: Value> Client<'_, K, V> {
    /// As [`Cache::get`](crate::Cache::get).
    #[inline]
    pub async fn get<Q>(self, key: &Q) -> Result<Option<Arc<V>>, Error>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        self.lookup(key).await.map(Lookup::into_value)
    }

    /// As [`Cache::lookup`](crate::Cache::lookup).
    #[inline]
    pub async fn lookup<Q>(self, key: &Q) -> Result<Lookup<V>, Error>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        match self.lookup_local(key) {
            Some(found) => Ok(found),
            None => self.beyond_hit(key.to_owned()).await,
        }
    }

    /// As [`Cache::lookup_local`](crate::Cache::lookup_local).
    #[inline]
    pub fn lookup_local<Q>(self, key: &Q) -> Option<Lookup<V>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        self.reader.hit(self.payer, key)
    }

    /// It is kept out of line and boxed, so that a hit's code and its future stay small.
    #[cold]
    #[inline(never)]
    pub(crate) fn beyond_hit(self, key: K) -> impl Future<Output = Result<Lookup<V>, Error>> {
        match self.reader.reject::<K>(self.payer, &key, &key.canonical()) {
            true => Either::Left(lazy(|_| Ok(Lookup::rejected()))),
            false => Either::Right(Box::pin(self.miss(key))),
        }
    }

    async fn miss(self, key: K) -> Result<Lookup<V>, Error> {
        self.reader.read(self.payer, &[Named::new(key)?]).await?.swap_remove(0)
    }

    /// Reads a key of a [computed](crate::Cache::computed) cache, for a caller who computes it
    /// elsewhere. A [`Token`](crate::Token) in the answer holds the key's lease and a permit, until it
    /// is [filled](crate::Cache::fill) or [released](crate::Cache::release), or lapses.
    ///
    /// `wait` is the longest to wait for another caller's computation, or for a permit.
    pub async fn fetch(
        self,
        key: &K,
        wait: Duration,
        parent: Option<&Parent>,
    ) -> Result<Fetch<V>, Error> {
        if !self.reader.fetcher.loader.computed {
            let message = format!("cache {:?} loads its own values", self.reader.cache);
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        match self.fetch_local(key) {
            Some(found) => Ok(Fetch::Found(found)),
            None => self.reader.fetch(self.payer, Named::new(key.clone())?, wait, parent).await,
        }
    }

    /// As [`fetch`](Self::fetch), if this node's memory can answer at once and with no token.
    #[inline]
    pub fn fetch_local<Q>(self, key: &Q) -> Option<Lookup<V>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        self.reader.settled_hit(self.payer, key)
    }

    /// As [`Cache::get_many`](crate::Cache::get_many).
    pub async fn get_many(self, keys: &[K]) -> Result<Vec<Option<Arc<V>>>, Error> {
        let answers = self.lookup_many(keys).await?;
        answers.into_iter().map(|answer| answer.map(Lookup::into_value)).collect()
    }

    /// As [`Cache::lookup_many`](crate::Cache::lookup_many).
    pub async fn lookup_many(self, keys: &[K]) -> Result<Vec<Result<Lookup<V>, Error>>, Error> {
        check_batch(keys.len())?;
        let copies = Tab::open(&self.reader.fetcher.request_memory, keys.len());
        let hits = self.reader.hits(self.payer, keys, &copies)?;
        let missing = keys.iter().zip(&hits).filter(|(_, hit)| hit.is_none());
        let missing =
            missing.map(|(key, _)| Named::new(key.clone())).collect::<Result<Vec<_>, _>>()?;
        let mut rest = match missing.is_empty() {
            true => Vec::new().into_iter(),
            false => self.reader.read(self.payer, &missing).await?.into_iter(),
        };
        Ok(hits.into_iter().filter_map(|hit| hit.map(Ok).or_else(|| rest.next())).collect())
    }

    /// As [`Cache::may_exist`](crate::Cache::may_exist).
    pub async fn may_exist(self, keys: &[K]) -> Result<Vec<bool>, Error> {
        let keys = named(keys)?;
        self.reader.admission.admit(self.payer, keys.len() as u32)?;
        Ok(self.reader.filter.may_exist(&keys, &self.reader.memory.entries).await)
    }

    /// As [`Cache::explain`](crate::Cache::explain).
    pub async fn explain(self, key: &K) -> Result<Explanation, Error> {
        let key = Named::new(key.clone())?;
        self.reader.admission.admit(self.payer, 1)?;
        Ok(self.reader.explain(&key).await)
    }
}

impl<K, V> Clone for Client<'_, K, V> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K, V> Copy for Client<'_, K, V> {}

impl<K, V> std::fmt::Debug for Client<'_, K, V> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Client").field("cache", &self.reader.cache).finish_non_exhaustive()
    }
}
