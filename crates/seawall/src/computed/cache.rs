//! The methods of [`Cache`] for values that its callers compute.

use std::borrow::Borrow;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use super::NoOrigin;
use super::holders::Word;
use crate::cache::{named, to_write};
use crate::key::Named;
use crate::limits::Payer;
use crate::{Cache, CacheBuilder, Edit, Error, Key, Lookup, OriginError, Parent, Token, Value};

impl<K: Key, V: Value> Cache<K, V> {
    /// Starts setting up a cache that has no origin, whose values come with [`get_with`](Self::get_with)
    /// and [`insert`](Self::insert). It has no list of its keys, and so no filter.
    ///
    /// ```
    /// # use seawall::{Cache, OriginError};
    /// # async fn render(path: &str) -> Result<String, OriginError> { Ok(format!("<h1>{path}</h1>")) }
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), seawall::Error> {
    /// let pages: Cache<String, String> = Cache::computed("pages").build().await?;
    /// let home = pages.get_with("/", async { render("/").await.map(Some) }).await?;
    /// assert_eq!(pages.get("/").await?, home);
    /// # Ok(())
    /// # }
    /// ```
    pub fn computed(name: impl Into<String>) -> CacheBuilder<K, V> {
        Self::builder(name, NoOrigin).computed()
    }

    /// Reads a key, and runs `loader` if this is the one caller in the fleet who is to load it.
    /// `None` means that there is no such thing, and is remembered.
    ///
    /// The loader runs on the caller's task, under a permit and the budget's timeout. If the future
    /// is dropped, another caller's loader takes over. The caller who is chosen to refresh an old
    /// value waits for its own loader, and gets the old value if that fails. A `get_with` inside the
    /// loader, on the same task and budget, runs under the same permit.
    #[inline]
    pub async fn get_with<Q, E>(
        &self,
        key: &Q,
        loader: impl Future<Output = Result<Option<V>, E>>,
    ) -> Result<Option<Arc<V>>, Error>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
        E: Into<OriginError>,
    {
        if let Some(found) = self.reader.settled_hit(Payer::NOBODY, key) {
            return Ok(found.into_value());
        }
        let (key, loader) = (Named::new(key.to_owned())?, async { loader.await.map_err(E::into) });
        Box::pin(self.reader.get_with(key, loader)).await.map(Lookup::into_value)
    }

    /// Stores a value as if it had just been loaded, and changes no database. A load that is under
    /// way cannot replace it.
    pub async fn insert(&self, key: &K, value: V) -> Result<(), Error> {
        self.parts.editor.insert(to_write(key)?, value, None).await
    }

    /// As [`insert`](Self::insert), for exactly this long, as with [`Edit::Put`].
    pub async fn insert_for(&self, key: &K, value: V, life: Duration) -> Result<(), Error> {
        self.parts.editor.insert(to_write(key)?, value, Some(life)).await
    }

    /// Changes an entry atomically across the fleet, and changes no database. `choose` is shown the
    /// value that has not expired, if there is one. It is called again if that changes meanwhile.
    ///
    /// ```
    /// # use seawall::{Cache, Edit};
    /// # async fn example(visits: Cache<u64, u64>) -> Result<(), seawall::Error> {
    /// visits.edit(&42, |held| Edit::Replace(held.and_then(|it| it.value()).map_or(1, |n| **n + 1))).await
    /// # }
    /// ```
    pub async fn edit(
        &self,
        key: &K,
        choose: impl FnMut(Option<&Lookup<V>>) -> Edit<V>,
    ) -> Result<(), Error> {
        self.parts.editor.edit(to_write(key)?, choose).await
    }

    /// As [`invalidate_many`](Self::invalidate_many), and gives the number of keys that had a value.
    /// If it fails in a computed cache, it is made later only for values that were computed.
    pub async fn remove_many(&self, keys: &[K]) -> Result<usize, Error> {
        self.parts.editor.remove(named(keys)?).await
    }

    /// Stores what was computed under a token, or with `None` that there is no such thing. It is fresh
    /// for at most `ttl`, if that is given. False if the token has been used or has lapsed, or a
    /// write, a tag or a clear has overtaken it.
    pub async fn fill(
        &self,
        token: &Token,
        value: Option<V>,
        ttl: Option<Duration>,
    ) -> Result<bool, Error> {
        self.reader.fetcher.loader.settle(token, Word::Fill(value, ttl)).await
    }

    /// Makes a token last for another [`compute_timeout`](CacheBuilder::compute_timeout). False if it
    /// is no longer good.
    pub async fn renew(&self, token: &Token) -> Result<bool, Error> {
        self.reader.fetcher.loader.settle(token, Word::Renew).await
    }

    /// Hands a token back. After a `failure` the key is backed off, and with none the next caller
    /// gets a token at once. False if it was no longer good.
    pub async fn release(
        &self,
        token: &Token,
        failure: Option<OriginError>,
    ) -> Result<bool, Error> {
        let failed = |failure: OriginError| Word::Failed(failure.into_error().without_outcome());
        self.reader.fetcher.loader.settle(token, failure.map_or(Word::Unused, failed)).await
    }

    /// The computation of one of this cache's tokens, for a fetch that is made inside it. `None` if
    /// it is over.
    pub async fn parent(&self, token: &Token) -> Option<Parent> {
        self.reader.fetcher.loader.parent(token).await
    }
}
