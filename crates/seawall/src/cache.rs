//! The cache's public face.

use std::borrow::Borrow;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use crate::feed::Change;
use crate::key::Named;
use crate::limits::Payer;
use crate::lists::ranking::ListHandles;
use crate::parts::Parts;
use crate::read::Reader;
use crate::soft_clears::Flaw;
use crate::{
    CacheBuilder, Client, Error, ErrorKind, Explanation, Key, Lookup, MAX_BATCH_KEYS,
    MAX_KEY_BYTES, Origin, OriginError, Stats, Value, WriteOutcome, Written,
};

/// A read-through, write-through cache of one kind of row. Clones share it.
pub struct Cache<K, V> {
    /// This is also in `parts`. It is held here so that a hit follows one pointer less.
    pub(crate) reader: Arc<Reader<K, V>>,
    pub(crate) parts: Arc<Parts<K, V>>,
}

impl<K: Key, V: Value> Cache<K, V> {
    /// Starts setting up a cache of `origin`'s rows.
    pub fn builder(name: impl Into<String>, origin: impl Origin<K, V>) -> CacheBuilder<K, V> {
        CacheBuilder::new(name.into(), Box::new(origin))
    }

    pub(crate) fn new(parts: Parts<K, V>) -> Self {
        Self { reader: parts.reader.clone(), parts: Arc::new(parts) }
    }

    #[cfg(test)]
    pub(crate) fn reader(&self) -> &Reader<K, V> {
        &self.reader
    }

    pub(crate) fn list_handles(&self) -> Arc<ListHandles<K, V>> {
        self.parts.lists.clone()
    }

    /// The cache's name.
    pub fn name(&self) -> &str {
        &self.reader.cache
    }

    /// The cache as the client `name` sees it: an address, a user or a tenant. Its reads count
    /// against that client's [`Limits`](crate::Limits), in every cache that shares them. Reads
    /// made on the cache itself belong to no client, and pass only the other limits.
    #[inline]
    pub fn client(&self, name: impl Hash) -> Client<'_, K, V> {
        Client { reader: &self.reader, payer: self.reader.admission.payer(name) }
    }

    fn anyone(&self) -> Client<'_, K, V> {
        Client { reader: &self.reader, payer: Payer::NOBODY }
    }

    /// Reads a row. `None` means that the origin has no such key; a failure is always an error.
    ///
    /// A [computed](Self::computed) cache loads nothing here, and `None` means that it has no value.
    ///
    /// Dropping the future harms no other reader: the load runs as a task of its own.
    #[inline]
    pub async fn get<Q>(&self, key: &Q) -> Result<Option<Arc<V>>, Error>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        match self.reader.hit_with::<Q, _, false>(Payer::NOBODY, key, None, |hit| hit.entry.value())
        {
            Some(value) => Ok(value),
            None => self.anyone().beyond_hit(key.to_owned()).await.map(Lookup::into_value),
        }
    }

    /// Reads a row, with its source, age and staleness.
    #[inline]
    pub async fn lookup<Q>(&self, key: &Q) -> Result<Lookup<V>, Error>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        match self.reader.hit(Payer::NOBODY, key) {
            Some(found) => Ok(found),
            None => self.anyone().beyond_hit(key.to_owned()).await,
        }
    }

    /// As [`lookup`](Self::lookup), if this node's memory can answer at once. `None` says nothing
    /// of the row, and counts as no read. It neither waits nor allocates.
    #[inline]
    pub fn lookup_local<Q>(&self, key: &Q) -> Option<Lookup<V>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        self.reader.hit(Payer::NOBODY, key)
    }

    /// As [`lookup_local`](Self::lookup_local), with the row or its absence lent to `read`. No reference
    /// count is touched, so threads that read one key do not slow each other.
    ///
    /// Keep `read` brief. No entry that is dropped meanwhile can be freed until it returns, and once those
    /// come to `local_memory`, the node keeps no new ones.
    ///
    /// ```
    /// # async fn example(names: seawall::Cache<u64, String>) -> Result<(), seawall::Error> {
    /// let length = match names.with_local(&42, |name| name.map(String::len)) {
    ///     Some(length) => length,
    ///     None => names.get(&42).await?.map(|name| name.len()),
    /// };
    /// # Ok(())
    /// # }
    /// ```
    #[inline]
    pub fn with_local<Q, T>(&self, key: &Q, read: impl FnOnce(Option<&V>) -> T) -> Option<T>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        self.reader
            .hit_with::<Q, T, false>(Payer::NOBODY, key, None, |hit| hit.entry.with_value(read))
    }

    /// Reads several rows, in order, and fails if any of them does. Only the missing ones are
    /// loaded, in one query if the origin has [`load_many`](Origin::load_many).
    pub async fn get_many(&self, keys: &[K]) -> Result<Vec<Option<Arc<V>>>, Error> {
        self.anyone().get_many(keys).await
    }

    /// As [`get_many`](Self::get_many), with each key's own answer or error. The outer error is
    /// for a batch that is too large, holds a bad key or is refused whole by a limit or for want of memory.
    pub async fn lookup_many(&self, keys: &[K]) -> Result<Vec<Result<Lookup<V>, Error>>, Error> {
        self.anyone().lookup_many(keys).await
    }

    /// Loads the keys that have no fresh entry, on spare permits only, so that no reader waits for
    /// them. Gives each key's own outcome, and counts as no read. It fails as a whole if the origin
    /// has had no permit to spare for 30 seconds.
    pub async fn warm(&self, keys: &[K]) -> Result<Vec<Result<(), Error>>, Error> {
        self.reader.warm(&named(keys)?).await
    }

    /// Asks the gate about each key, and loads nothing. The answer is true unless the gate would
    /// reject the key, so it is always true while there is no filter or the gate is open.
    pub async fn may_exist(&self, keys: &[K]) -> Result<Vec<bool>, Error> {
        self.anyone().may_exist(keys).await
    }

    /// What each tier, the lease and the gate hold for `key`. It loads nothing, takes no lease and
    /// counts as no read.
    pub async fn explain(&self, key: &K) -> Result<Explanation, Error> {
        self.anyone().explain(key).await
    }

    /// **Changes the database** through [`Origin::put`], and returns the row as the origin stored it.
    /// To change only the cache, use [`insert`](Self::insert).
    ///
    /// On an error, [`Error::write_outcome`] says whether the origin has the change.
    pub async fn put(&self, key: &K, value: V) -> Result<Arc<V>, Error> {
        let stored = self.write(key, value).await?;
        let unread = || Error::new(ErrorKind::Origin, "`Origin::write` did not give the row back");
        stored.ok_or_else(|| unread().with_outcome(WriteOutcome::Committed))
    }

    /// As [`put`](Self::put), for an [`Origin::write`] after which the key may be absent, as when it
    /// marks the row as deleted. `None` if the origin gave no row back.
    pub async fn write(&self, key: &K, value: V) -> Result<Option<Arc<V>>, Error> {
        self.parts.writer.write(to_write(key)?, Some(value)).await
    }

    /// **Deletes the row from the database** through [`Origin::delete`]. To drop only the entry, use
    /// [`invalidate`](Self::invalidate).
    pub async fn delete(&self, key: &K) -> Result<(), Error> {
        self.parts.writer.write(to_write(key)?, None).await.map(drop)
    }

    /// Runs your own transaction as a write of `key`, under a permit and twice the budget's
    /// timeout. It must have committed when it returns. Gives the value that it returned.
    ///
    /// ```
    /// # use seawall::{Cache, OriginError, Written};
    /// # async fn sell_one(id: u64) -> Result<u32, OriginError> { Ok(9) }
    /// # async fn example(stock: Cache<u64, u32>) -> Result<(), seawall::Error> {
    /// stock.write_with(&42, async { Ok(Written::Value(sell_one(42).await?)) }).await?;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn write_with(
        &self,
        key: &K,
        transaction: impl Future<Output = Result<Written<V>, OriginError>>,
    ) -> Result<Option<Arc<V>>, Error> {
        self.parts.writer.write_with(&to_write(key)?, Change::Written, transaction).await
    }

    /// Says that the row has changed, or now exists. Call it after the change has committed.
    pub async fn invalidate(&self, key: &K) -> Result<(), Error> {
        self.invalidate_many(std::slice::from_ref(key)).await
    }

    /// As [`invalidate`](Self::invalidate), for several keys.
    pub async fn invalidate_many(&self, keys: &[K]) -> Result<(), Error> {
        self.parts
            .invalidator
            .invalidate(named(keys)?.into_iter().map(|key| key.name).collect())
            .await
    }

    /// Says that any row which was loaded with one of these [tags](CacheBuilder::tags_with) may
    /// have changed. The work is the same however many rows that is. Tags have the limits of keys.
    pub async fn invalidate_tags(&self, tags: &[impl AsRef<str>]) -> Result<(), Error> {
        if tags.len() > MAX_BATCH_KEYS || tags.iter().any(|it| it.as_ref().len() > MAX_KEY_BYTES) {
            let limit = format!("the limit is {MAX_BATCH_KEYS} tags of {MAX_KEY_BYTES} bytes each");
            return Err(Error::new(ErrorKind::TooLarge, limit));
        }
        self.parts
            .invalidator
            .invalidate_tags(tags.iter().map(|tag| tag.as_ref().into()).collect())
            .await
    }

    /// Says that any row may have changed. The gate rejects nothing until the filter is rebuilt.
    pub async fn clear(&self) -> Result<(), Error> {
        self.parts.invalidator.clear().await
    }

    /// Says that any row may have changed, and keeps the old values as a fallback. Each is loaded
    /// again when it is next read, if the origin has a permit free at once. Otherwise the reader gets
    /// the old value, marked stale. In all else, and under [`Strict`](crate::Consistency::Strict)
    /// in everything, it is a [`clear`](Self::clear).
    ///
    /// It fails if the store cannot be reached, and must then be called again.
    pub async fn soft_clear(&self) -> Result<(), Error> {
        self.parts.invalidator.clear_softly(Flaw::Suspect).await
    }

    /// Says that the values are still right, but that the origin now gives them in a new shape, as
    /// with one more column. Readers get the old values at once, while spare permits replace them.
    /// Under [`Strict`](crate::Consistency::Strict) they wait for the new ones.
    ///
    /// It fails if the store cannot be reached, and must then be called again.
    pub async fn mark_outdated(&self) -> Result<(), Error> {
        self.parts.invalidator.clear_softly(Flaw::Outdated).await
    }

    /// Waits until this node shows every write that was acknowledged before the call, and all that the
    /// origins with [barriers](crate::Follower::with_barriers) had committed. Other nodes show those as
    /// they would an invalidation. It fails if following has not got there within `longest`.
    pub async fn sync(&self, longest: Duration) -> Result<(), Error> {
        self.reader.feed.sync(longest).await
    }

    /// Starts a rebuild of the filter in the background, for every node. The old filter serves
    /// meanwhile.
    pub fn rebuild_filter(&self) {
        self.parts.gate.schedule.request();
    }

    /// Makes these keys hot on this node whatever their rate, as ahead of a sale, in place of those
    /// declared before. It loads nothing: [`get_many`](Self::get_many) does that.
    pub fn declare_hot(&self, keys: &[K]) -> Result<(), Error> {
        self.reader.detector.declare(keys)
    }

    /// What the cache has done on this node, and the health of its filter.
    pub fn stats(&self) -> Stats {
        self.parts.stats()
    }

    /// Waits for loads and writes to end, and stops the background tasks. After this, whatever
    /// needs the origin fails with [`ErrorKind::Closed`], through every clone.
    pub async fn shutdown(&self) {
        self.parts.shutdown().await;
    }

    /// Shuts down a cache that has been [replaced](CacheBuilder::replacing), and gets no new requests.
    /// It first waits for its tokens to end, and for the store to have heard all its invalidations.
    /// If the store stays away, so does this: give up by dropping the future, and shut down.
    pub async fn retire(&self) {
        self.parts.idle().await;
        self.shutdown().await;
    }

    /// Writes the values in this node's memory, for [`CacheBuilder::restore_local`], and gives their
    /// number. It fails before a [`shutdown`](Self::shutdown), since a write could still replace one.
    pub fn save_local(&self, out: impl std::io::Write) -> std::io::Result<u64> {
        self.parts.save(out)
    }
}

pub(crate) fn check_batch(keys: usize) -> Result<(), Error> {
    if keys > MAX_BATCH_KEYS {
        let message = format!("the batch has {keys} keys, and the limit is {MAX_BATCH_KEYS}");
        return Err(Error::new(ErrorKind::TooLarge, message));
    }
    Ok(())
}

pub(crate) fn named<K: Key>(keys: &[K]) -> Result<Vec<Named<K>>, Error> {
    check_batch(keys.len())?;
    keys.iter().cloned().map(Named::new).collect()
}

pub(crate) fn to_write<K: Key>(key: &K) -> Result<Named<K>, Error> {
    Named::new(key.clone()).map_err(|error| error.with_outcome(WriteOutcome::NotCommitted))
}

impl<K, V> Clone for Cache<K, V> {
    fn clone(&self) -> Self {
        Self { reader: self.reader.clone(), parts: self.parts.clone() }
    }
}

impl<K, V> std::fmt::Debug for Cache<K, V> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Cache").field("name", &self.reader.cache).finish_non_exhaustive()
    }
}
