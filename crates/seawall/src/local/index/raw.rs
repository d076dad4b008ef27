//! The tier's only `unsafe` code: nodes, and the pointers that lead to them.
//!
//! It rests on two rules. A node or a table is freed only through [`Garbage`], after every reader who
//! entered before it was unlinked has left. And a [`Node`] is given out only for the length of a
//! [`read`](Index::read) or a [`change`](Index::change), neither of which frees anything until it ends.
#![allow(unsafe_code)]

use std::alloc::{Layout, alloc, dealloc, handle_alloc_error};
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicPtr, AtomicU8, Ordering::SeqCst};

use parking_lot::Mutex;

use super::garbage::Garbage;
use super::readers::Readers;
use super::table::{self, Bucket, Place, TABLES, Table};
use super::{Facts, Id};
use crate::raced::Raced;

/// The `length` of a node that has a `T` in place of bytes.
const TYPED: u16 = u16::MAX;

/// The low bits of a table's address, which hold its size.
const SIZE_BITS: usize = align_of::<Bucket<Head>>() - 1;

/// How every node starts. The same allocation goes on with a `T`, or with `length` bytes.
pub(crate) struct Head {
    pub(crate) facts: Facts,
    hash: u32,
    length: u16,
    ticket: u8,
    /// What eviction has noted of it. Nothing else in a node ever changes.
    pub(crate) marks: AtomicU8,
}

#[repr(C)]
struct Typed<T>(Head, T);

pub(crate) enum Rest<'a, T> {
    Typed(&'a T),
    Bytes(&'a [u8]),
}

/// A node that is not in the index.
pub(crate) struct OwnedNode<T>(NonNull<Head>, PhantomData<T>);

/// A node that stays allocated for `'a`.
pub(crate) struct Node<'a, T>(NonNull<Head>, PhantomData<&'a T>);

/// A table that is not in the index. It owns its nodes, unless a larger table has taken them over.
struct OwnedTable<T> {
    address: AtomicPtr<Bucket<Head>>,
    owns_nodes: bool,
    nodes: PhantomData<T>,
}

#[expect(dead_code, reason = "each is held only to be dropped")]
enum Unlinked<T> {
    Node(OwnedNode<T>),
    Table(OwnedTable<T>),
}

/// A set of nodes, found by their hash. `B` is whatever else its writers keep under their lock.
pub(crate) struct Index<T, B> {
    tables: [Raced<AtomicPtr<Bucket<Head>>>; TABLES],
    readers: Readers,
    writing: Box<Lock<(Writing<T>, B)>>,
    shared: PhantomData<T>,
}

/// It shares no cache line with what readers read.
#[repr(align(128))]
struct Lock<T>(Raced<Mutex<T>>);

struct Writing<T> {
    counts: [usize; TABLES],
    garbage: Garbage<Unlinked<T>>,
}

/// The index, for as long as nothing that it leads to is freed.
pub(crate) struct View<'a, T>(&'a [Raced<AtomicPtr<Bucket<Head>>>; TABLES], PhantomData<&'a T>);

pub(crate) struct Editor<'a, T> {
    pub(crate) view: View<'a, T>,
    readers: &'a Readers,
    writing: &'a mut Writing<T>,
}

// SAFETY: it owns its allocation, as a `Box` does.
unsafe impl<T: Send> Send for OwnedNode<T> {}

impl<T> OwnedNode<T> {
    pub(crate) const TYPED_BYTES: usize = size_of::<Typed<T>>();

    pub(crate) fn typed(facts: Facts, rest: T) -> Self {
        let node = Box::leak(Box::new(Typed(Head::new(facts, TYPED), rest)));
        Self(NonNull::from(node).cast(), PhantomData)
    }

    /// `None` if the two parts come to 65,535 bytes or more.
    pub(crate) fn of_bytes(facts: Facts, first: &[u8], second: &[u8]) -> Option<Self> {
        let length = u16::try_from(first.len() + second.len()).ok().filter(|it| *it != TYPED)?;
        let layout = layout_of_bytes(length);
        // SAFETY: the layout is not empty, and has room for the head and then both parts.
        unsafe {
            let head = NonNull::new(alloc(layout)).unwrap_or_else(|| handle_alloc_error(layout));
            let (head, bytes) = (head.cast::<Head>(), head.add(size_of::<Head>()).as_ptr());
            head.write(Head::new(facts, length));
            bytes.copy_from_nonoverlapping(first.as_ptr(), first.len());
            bytes.add(first.len()).copy_from_nonoverlapping(second.as_ptr(), second.len());
            Some(Self(head, PhantomData))
        }
    }

    pub(crate) fn node(&self) -> Node<'_, T> {
        Node(self.0, PhantomData)
    }

    fn into_pointer(self, Id { hash, ticket }: Id) -> *mut Head {
        let head = ManuallyDrop::new(self).0.as_ptr();
        // SAFETY: nobody else has the node yet.
        unsafe { ((*head).hash, (*head).ticket) = (hash, ticket) };
        head
    }
}

impl<T> Drop for OwnedNode<T> {
    fn drop(&mut self) {
        match self.node().head().length {
            // SAFETY: `typed` made it as such a box.
            TYPED => drop(unsafe { Box::from_raw(self.0.cast::<Typed<T>>().as_ptr()) }),
            // SAFETY: `of_bytes` made it with this layout.
            length => unsafe { dealloc(self.0.cast().as_ptr(), layout_of_bytes(length)) },
        }
    }
}

impl Head {
    fn new(facts: Facts, length: u16) -> Self {
        Self { facts, hash: 0, length, ticket: 0, marks: AtomicU8::new(0) }
    }

    #[inline(always)]
    pub(crate) fn id(&self) -> Id {
        Id { hash: self.hash, ticket: self.ticket }
    }
}

fn layout_of_bytes(length: u16) -> Layout {
    let size = size_of::<Head>() + usize::from(length);
    Layout::from_size_align(size, align_of::<Head>()).expect("it is under 128 KiB")
}

impl<'a, T> Node<'a, T> {
    #[inline(always)]
    pub(crate) fn head(self) -> &'a Head {
        // SAFETY: it is allocated for `'a`.
        unsafe { self.0.as_ref() }
    }

    #[inline(always)]
    pub(crate) fn rest(self) -> Rest<'a, T> {
        // SAFETY: `length` says which of the two constructors made it.
        unsafe {
            match self.head().length {
                TYPED => Rest::Typed(&self.0.cast::<Typed<T>>().as_ref().1),
                length => {
                    let bytes = self.0.add(1).cast().as_ptr();
                    Rest::Bytes(std::slice::from_raw_parts(bytes, length.into()))
                }
            }
        }
    }
}

/// # Safety
///
/// The address must be null, or that of a table which is not freed during `'a`.
#[inline(always)]
unsafe fn table_at<'a>(address: *mut Bucket<Head>) -> Table<'a, Head> {
    let Some(start) = NonNull::new(address.map_addr(|it| it & !SIZE_BITS)) else {
        return Table(&[]);
    };
    let buckets = table::buckets_at(address.addr() & SIZE_BITS);
    // SAFETY: `grow` put the size of this allocation in its address.
    Table(unsafe { NonNull::slice_from_raw_parts(start, buckets).as_ref() })
}

impl<T> OwnedTable<T> {
    fn new(address: *mut Bucket<Head>, owns_nodes: bool) -> Self {
        Self { address: address.into(), owns_nodes, nodes: PhantomData }
    }
}

impl<T> Drop for OwnedTable<T> {
    fn drop(&mut self) {
        let address = *self.address.get_mut();
        // SAFETY: it owns the table, which `grow` made as a box. It owns the nodes if it says so.
        unsafe {
            let buckets = table_at(address).0.len();
            if self.owns_nodes {
                let nodes = table_at(address).pointers().filter_map(NonNull::new);
                nodes.for_each(|node| drop(OwnedNode::<T>(node, PhantomData)));
            }
            if !address.is_null() {
                let start = address.map_addr(|it| it & !SIZE_BITS);
                drop(Box::from_raw(ptr::slice_from_raw_parts_mut(start, buckets)));
            }
        }
    }
}

impl<T, B> Index<T, B> {
    pub(crate) fn new(books: B) -> Self {
        let writing = Writing { counts: [0; TABLES], garbage: Garbage::default() };
        Self {
            tables: std::array::from_fn(|_| Raced::default()),
            readers: Readers::default(),
            writing: Box::new(Lock(Raced(Mutex::new((writing, books))))),
            shared: PhantomData,
        }
    }

    /// It takes no lock, and frees nothing.
    #[inline(always)]
    pub(crate) fn read<R>(&self, read: impl for<'a> FnOnce(View<'a, T>) -> R) -> R {
        self.readers.inside(
            #[inline(always)]
            || read(View(&self.tables, PhantomData)),
        )
    }

    /// Changes take turns. What has become due is freed afterwards, outside the lock.
    pub(crate) fn change<R>(
        &self,
        change: impl for<'a> FnOnce(Editor<'a, T>, &'a mut B) -> R,
    ) -> R {
        let mut held = self.writing.0.lock();
        let ((writing, books), readers) = (&mut *held, &self.readers);
        let outcome =
            change(Editor { view: View(&self.tables, PhantomData), readers, writing }, books);
        let _due = held.0.garbage.take_due(readers);
        drop(held);
        outcome
    }

    /// Frees what large [clears](Editor::clear) have left. True if a reader holds some of it back.
    pub(crate) fn free_large(&self) -> bool {
        let (_due, is_held_back) = self.writing.0.lock().0.garbage.take_large(&self.readers);
        is_held_back
    }
}

impl<T, B> Drop for Index<T, B> {
    fn drop(&mut self) {
        self.tables.iter_mut().for_each(|it| drop(OwnedTable::<T>::new(*it.0.get_mut(), true)));
    }
}

impl<'a, T> View<'a, T> {
    #[inline(always)]
    fn table(self, number: usize) -> Table<'a, Head> {
        // SAFETY: a table that is linked now is not freed while a view lasts.
        unsafe { table_at(self.0[number].load(SeqCst)) }
    }

    #[inline(always)]
    pub(crate) fn find(
        self,
        hash: u32,
        is_it: impl Fn(Node<'a, T>) -> bool,
    ) -> Option<Node<'a, T>> {
        self.table(table::table_of(hash)).find(
            hash,
            #[inline(always)]
            |pointer, _| {
                let node = Node(NonNull::new(pointer)?, PhantomData);
                (node.head().hash == hash && is_it(node)).then_some(node)
            },
        )
    }

    /// The nodes of one of the [`TABLES`].
    pub(crate) fn nodes(self, table: usize) -> impl Iterator<Item = Node<'a, T>> {
        self.table(table).pointers().filter_map(NonNull::new).map(|it| Node(it, PhantomData))
    }

    /// The first step of a search, started without waiting for it.
    #[inline(always)]
    pub(crate) fn prefetch_bucket(self, hash: u32) {
        let table = self.table(table::table_of(hash));
        prefetch(table.0.as_ptr().wrapping_add(table.home(hash)).cast(), 1);
    }

    /// The second step, for so many cache lines of the node.
    #[inline(always)]
    pub(crate) fn prefetch_node(self, hash: u32, lines: usize) {
        let first = self.table(table::table_of(hash)).find(hash, |pointer, _| Some(pointer));
        first.into_iter().for_each(|node| prefetch(node.cast(), lines));
    }
}

impl<'a, T> Editor<'a, T> {
    pub(crate) fn insert(&mut self, id: Id, node: OwnedNode<T>) {
        let number = table::table_of(id.hash);
        if !self.view.table(number).has_room_for(self.writing.counts[number] + 1) {
            self.grow(number);
        }
        self.writing.counts[number] += 1;
        self.view.table(number).insert(id.hash, node.into_pointer(id));
    }

    /// `bytes` is what the old node holds. The id must have that node's hash.
    pub(crate) fn replace(&mut self, old: Node<'a, T>, bytes: u64, id: Id, new: OwnedNode<T>) {
        assert!(id.hash == old.head().hash);
        self.unlink(old, bytes, |table, place| table.replace(place, new.into_pointer(id)));
    }

    pub(crate) fn remove(&mut self, node: Node<'a, T>, bytes: u64) {
        let hash = node.head().hash;
        self.unlink(node, bytes, |table, place| table.remove(hash, place));
        self.writing.counts[table::table_of(hash)] -= 1;
    }

    /// Takes constant time. The nodes of a large index are left for [`Index::free_large`].
    pub(crate) fn clear(&mut self, mut bytes: u64, is_large: bool) {
        for table in self.view.0.iter().filter(|table| !table.0.load(SeqCst).is_null()) {
            let old = OwnedTable::new(table.swap(ptr::null_mut(), SeqCst), true);
            self.writing.garbage.add(Unlinked::Table(old), std::mem::take(&mut bytes));
        }
        self.writing.counts = [0; TABLES];
        self.writing.garbage.close(self.readers, is_large);
    }

    /// The bytes that have been unlinked, and not yet freed.
    pub(crate) fn unfreed(&self) -> u64 {
        self.writing.garbage.bytes
    }

    pub(crate) fn give_up_large(&mut self) {
        self.writing.garbage.give_up_large();
    }

    fn unlink(&mut self, node: Node<'a, T>, bytes: u64, how: impl FnOnce(&Table<'_, Head>, Place)) {
        let hash = node.head().hash;
        let table = self.view.table(table::table_of(hash));
        let place =
            table.find(hash, |pointer, place| (pointer == node.0.as_ptr()).then_some(place));
        // So no node can be freed twice.
        how(&table, place.expect("the node is in the index"));
        self.writing.garbage.add(Unlinked::Node(OwnedNode(node.0, PhantomData)), bytes);
    }

    fn grow(&mut self, number: usize) {
        let old = self.view.0[number].0.load(SeqCst);
        let size = (old.addr() & SIZE_BITS) + 1;
        assert!(size <= SIZE_BITS);
        let buckets = table::empty(table::buckets_at(size));
        for node in self.view.nodes(number) {
            Table(&buckets).insert(node.head().hash, node.0.as_ptr());
        }
        let bytes = size_of_val(&*buckets) as u64;
        let new = Box::into_raw(buckets).cast::<Bucket<Head>>().map_addr(|it| it | size);
        self.view.0[number].store(new, SeqCst);
        self.writing.garbage.add(Unlinked::Table(OwnedTable::new(old, false)), bytes);
    }
}

/// Asks the processor for memory that will be read soon. Any address will do.
#[inline(always)]
pub(crate) fn prefetch(start: *const u8, lines: usize) {
    #[cfg(target_arch = "x86_64")]
    for line in 0..lines {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: every x86-64 processor has the instruction, and it cannot fault.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(start.wrapping_add(64 * line).cast()) };
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = (start, lines);
}

impl<T> Clone for Node<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Node<'_, T> {}

impl<T> Clone for View<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for View<'_, T> {}
