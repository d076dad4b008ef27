//! Rows that are on their way to clients.
//!
//! A client that is slow to read keeps its row alive after the local tier has dropped it. A large row
//! is therefore paid for while any reply holds it, and only once however many do.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use seawall::{Error, RequestMemory, Reservation};

use crate::row::Row;

/// A row of up to this many bytes counts as part of its connection.
const SMALL_ROW: usize = 64 << 10;

/// By the address of the row, which its loan keeps from being used again.
type Ledger = Mutex<HashMap<usize, Weak<Loan>>>;

#[derive(Clone)]
pub(crate) struct Lender {
    memory: RequestMemory,
    loans: Arc<Ledger>,
}

/// A row's bytes, which stay paid for until this is dropped.
pub(crate) enum Lent {
    Small(Arc<Row>),
    Large(Arc<Loan>),
}

pub(crate) struct Loan {
    row: Arc<Row>,
    _memory: Reservation,
    loans: Weak<Ledger>,
}

impl Lender {
    pub(super) fn new(memory: RequestMemory) -> Self {
        Self { memory, loans: Arc::default() }
    }

    #[inline]
    pub(crate) fn lend(&self, row: Arc<Row>) -> Result<Lent, Error> {
        if row.body().len() <= SMALL_ROW { Ok(Lent::Small(row)) } else { self.lend_large(row) }
    }

    fn lend_large(&self, row: Arc<Row>) -> Result<Lent, Error> {
        let (address, mut loans) = (Arc::as_ptr(&row).addr(), self.loans.lock());
        if let Some(loan) = loans.get(&address).and_then(Weak::upgrade) {
            return Ok(Lent::Large(loan));
        }
        let memory = self.memory.reserve();
        memory.try_grow(row.body().len() as u64)?;
        let loan = Arc::new(Loan { row, _memory: memory, loans: Arc::downgrade(&self.loans) });
        loans.insert(address, Arc::downgrade(&loan));
        Ok(Lent::Large(loan))
    }
}

impl Lent {
    /// The row that a write has stored. The write has committed, so this cannot be refused: the
    /// request's own memory is kept, and grown if the row is larger and there is room.
    pub(crate) fn written(row: Arc<Row>, request: Reservation) -> Self {
        let (size, held) = (row.body().len() as u64, request.bytes());
        request.shrink(held.saturating_sub(size));
        let _ = request.try_grow(size.saturating_sub(held));
        Self::Large(Arc::new(Loan { row, _memory: request, loans: Weak::new() }))
    }

    #[inline]
    pub(crate) fn row(&self) -> &Row {
        match self {
            Self::Small(row) => row,
            Self::Large(loan) => &loan.row,
        }
    }
}

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        self.row().body()
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let Some(loans) = self.loans.upgrade() else { return };
        let (address, mut loans) = (Arc::as_ptr(&self.row).addr(), loans.lock());
        // Another reply may have taken out a new loan of the row since the last holder let go.
        if loans.get(&address).is_some_and(|loan| loan.strong_count() == 0) {
            loans.remove(&address);
        }
    }
}
