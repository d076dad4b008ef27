//! An entry as the tier holds it: whole, or packed into the bytes of its key and its value.

use std::borrow::Borrow;
use std::sync::Arc;

use super::index::{Facts, Head, Node, OwnedNode, Rest};
use crate::Key;
use crate::entry::{Entry, Kind};
use crate::packed::Packing;
use crate::tags::Tagged;

/// A packed value is copied for whoever needs it whole, so a longer one is shared instead.
const LONGEST_PACKED: usize = 4 << 10;

/// What the index, the queues and the allocator's rounding spend on any entry.
const OVERHEAD: usize = 56;

/// What an `Arc` and its allocation add to a value.
const SHARED: usize = 24;

pub(crate) struct Whole<K, V> {
    key: K,
    value: Option<Arc<V>>,
    tagged: Option<Arc<Tagged>>,
    size: u32,
}

/// An entry that is in the tier, lent to a reader.
pub(crate) struct Resident<'a, K, V> {
    pub(super) node: Node<'a, Whole<K, V>>,
    pub(super) packing: &'a Option<Packing<V>>,
}

pub(super) fn node_for<K: Key, V>(
    key: &K,
    entry: Entry<V>,
    packing: &Option<Packing<V>>,
) -> OwnedNode<Whole<K, V>> {
    let Entry { value, life, version, size, load_micros, stored, heard, tagged } = entry;
    let facts = Facts { life, version, load_micros, heard, stored, key_length: 0 };
    let packed = || {
        let body = (packing.as_ref()?.pack)(value.as_ref().filter(|_| tagged.is_none())?)?;
        let (body, key) = (Some(body).filter(|it| it.len() <= LONGEST_PACKED)?, key.canonical());
        let key_length = key.len().try_into().ok()?;
        OwnedNode::of_bytes(Facts { key_length, ..facts }, key.as_bytes(), body)
    };
    packed()
        .unwrap_or_else(|| OwnedNode::typed(facts, Whole { key: key.clone(), value, tagged, size }))
}

impl<'a, K: Key, V> Node<'a, Whole<K, V>> {
    /// The key's spelling and the value's body, of a packed entry.
    #[inline(always)]
    fn split(self, bytes: &'a [u8]) -> (&'a [u8], &'a [u8]) {
        bytes.split_at(self.head().facts.key_length.into())
    }

    /// `None` only if the key's type has broken its promise to read back what it spells.
    pub(super) fn key(self) -> Option<K> {
        match self.rest() {
            Rest::Typed(whole) => Some(whole.key.clone()),
            Rest::Bytes(bytes) => K::parse(str::from_utf8(self.split(bytes).0).ok()?).ok(),
        }
    }

    /// Without the key's spelling, a packed entry's key has to be read back to be compared.
    #[inline(always)]
    pub(super) fn has_key<Q: Eq + ?Sized>(self, key: &Q, spelling: Option<&str>) -> bool
    where
        K: Borrow<Q>,
    {
        match (self.rest(), spelling) {
            (Rest::Typed(whole), _) => whole.key.borrow() == key,
            (Rest::Bytes(bytes), Some(spelling)) => self.split(bytes).0 == spelling.as_bytes(),
            (Rest::Bytes(_), None) => self.reads_back_as(key),
        }
    }

    #[cold]
    fn reads_back_as<Q: Eq + ?Sized>(self, key: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        self.key().is_some_and(|own| own.borrow() == key)
    }

    #[inline(always)]
    pub(super) fn kind(self) -> Kind {
        match self.rest() {
            Rest::Typed(Whole { value: None, .. }) => Kind::Absence,
            _ => Kind::Value,
        }
    }

    /// What it counts for against `local_memory`.
    pub(super) fn weight(self) -> u64 {
        let own = match self.rest() {
            Rest::Bytes(bytes) => size_of::<Head>() + bytes.len(),
            Rest::Typed(Whole { key, value, size, .. }) => {
                let key = if std::mem::needs_drop::<K>() { key.canonical().len() } else { 0 };
                let value = value.as_ref().map_or(0, |_| SHARED + size_of::<V>() + *size as usize);
                OwnedNode::<Whole<K, V>>::TYPED_BYTES + key + value
            }
        };
        (OVERHEAD + own) as u64
    }
}

impl<'a, K: Key, V> Resident<'a, K, V> {
    #[inline(always)]
    pub(crate) fn facts(self) -> &'a Facts {
        &self.node.head().facts
    }

    #[inline(always)]
    pub(crate) fn hash(self) -> u32 {
        self.node.head().id().hash
    }

    #[inline(always)]
    pub(crate) fn kind(self) -> Kind {
        self.node.kind()
    }

    #[inline(always)]
    pub(crate) fn tagged(self) -> Option<&'a Tagged> {
        match self.node.rest() {
            Rest::Typed(whole) => whole.tagged.as_deref(),
            Rest::Bytes(_) => None,
        }
    }

    #[inline(always)]
    pub(crate) fn value(self) -> Option<Arc<V>> {
        match self.node.rest() {
            Rest::Typed(whole) => whole.value.clone(),
            Rest::Bytes(bytes) => Some(self.unpack(bytes)),
        }
    }

    #[inline(always)]
    pub(crate) fn with_value<T>(self, read: impl FnOnce(Option<&V>) -> T) -> T {
        match self.node.rest() {
            Rest::Typed(whole) => read(whole.value.as_deref()),
            Rest::Bytes(bytes) => read(Some(&self.unpack(bytes))),
        }
    }

    /// The value's body, where `of_whole` gives that of a value which is not packed.
    #[inline(always)]
    pub(crate) fn body(self, of_whole: impl FnOnce(&'a V) -> &'a [u8]) -> Option<&'a [u8]> {
        match self.node.rest() {
            Rest::Typed(whole) => whole.value.as_deref().map(of_whole),
            Rest::Bytes(bytes) => Some(self.node.split(bytes).1),
        }
    }

    /// The bytes that taking its value allocates.
    pub(crate) fn copy_bytes(self) -> u64 {
        match self.node.rest() {
            Rest::Typed(_) => 0,
            Rest::Bytes(bytes) => bytes.len() as u64,
        }
    }

    pub(crate) fn to_entry(self) -> Entry<V> {
        let Facts { life, version, load_micros, heard, stored, .. } = *self.facts();
        let (tagged, size) = match self.node.rest() {
            Rest::Typed(whole) => (whole.tagged.clone(), whole.size),
            Rest::Bytes(bytes) => (None, self.node.split(bytes).1.len() as u32),
        };
        Entry { value: self.value(), life, version, size, load_micros, stored, heard, tagged }
    }

    #[inline(never)]
    fn unpack(self, bytes: &'a [u8]) -> Arc<V> {
        let packing = self.packing.as_ref().expect("only a tier with a packing packs");
        Arc::new((packing.unpack)(self.node.split(bytes).1))
    }
}

impl<K, V> Clone for Resident<'_, K, V> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K, V> Copy for Resident<'_, K, V> {}
