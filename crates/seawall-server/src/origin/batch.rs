//! Gathers a query's rows as they arrive, and stops when the node has no memory for more.

use std::collections::HashMap;

use seawall::{OriginError, RequestMemory, Reservation};

use super::not_unique;
use crate::config::CacheConfig;
use crate::row::Row;

/// What one cache's loads may take.
#[derive(Clone)]
pub(super) struct Bounds {
    pub(super) memory: RequestMemory,
    pub(super) max_value: u64,
    /// With it, a key's value is an array of up to this many rows.
    pub(super) max_rows: Option<usize>,
}

pub(super) struct Batch {
    rows: HashMap<String, Row>,
    /// In place of `rows`, if a key has many: each key's array so far.
    arrays: HashMap<String, Array>,
    /// `None` for a single key, whose value the cache pays for.
    memory: Option<Reservation>,
    max_value: u64,
    max_rows: Option<usize>,
}

#[derive(Default)]
struct Array {
    /// The rows, with a comma before each.
    json: Vec<u8>,
    rows: usize,
}

impl Bounds {
    pub(super) fn new(config: &CacheConfig, memory: &RequestMemory) -> Self {
        Self { memory: memory.clone(), max_value: config.max_value(), max_rows: config.max_rows() }
    }

    pub(super) fn batch(&self, keys: &[String]) -> Batch {
        let memory = (keys.len() > 1).then(|| self.memory.reserve());
        let many = keys.iter().filter(|_| self.max_rows.is_some());
        let arrays = many.map(|key| (key.clone(), Array::default())).collect();
        let Self { max_value, max_rows, .. } = *self;
        Batch { rows: HashMap::new(), arrays, memory, max_value, max_rows }
    }

    /// A query that gives this many rows for so many keys has given too many for one of them.
    pub(super) fn too_many_rows(&self, keys: usize) -> usize {
        keys * self.max_rows.unwrap_or(1) + 1
    }
}

impl Batch {
    pub(super) fn add(&mut self, key: String, row: Row) -> Result<(), OriginError> {
        let (size, most) = (row.body().len() as u64, self.max_value);
        let too_large = |size: &str| {
            OriginError::too_large(format!("the value is {size} bytes, and max_value is {most}"))
        };
        match self.memory.as_ref().map_or(Ok(()), |memory| memory.try_grow(size)) {
            // This row could never be served, so it is its own key that fails, and not the batch.
            Err(_) if size > most => return Err(too_large(&size.to_string())),
            grown => grown?,
        }
        let Some((array, max_rows)) = self.arrays.get_mut(&key).zip(self.max_rows) else {
            return self.rows.insert(key, row).map_or(Ok(()), |_| Err(not_unique()));
        };
        array.json.push(b',');
        array.json.extend(row.body());
        array.rows += 1;
        match array.json.len() as u64 {
            _ if array.rows > max_rows => Err(OriginError::too_large(format!(
                "a key has more than {max_rows} rows; raise max_rows, or read it in pages"
            ))),
            size if size > most => Err(too_large(&format!("at least {size}"))),
            _ => Ok(()),
        }
    }

    /// The cache pays for the values from here on.
    pub(super) fn finish(self) -> Vec<(String, Row)> {
        let closed = |(key, Array { json, .. })| {
            (key, Row::json([b"[", json.get(1..).unwrap_or_default(), b"]"].concat()))
        };
        self.rows.into_iter().chain(self.arrays.into_iter().map(closed)).collect()
    }

    /// As [`finish`](Self::finish), for a batch of one key.
    pub(super) fn only(self) -> Option<Row> {
        self.finish().pop().map(|(_, row)| row)
    }
}
