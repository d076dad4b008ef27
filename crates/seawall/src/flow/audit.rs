//! The audit of one hit: compare it with the origin, wait out `max_lag`, and repair it.

use std::slice;
use std::sync::Arc;

use super::Engine;
use crate::defence::limit::Priority;
use crate::key::Named;
use crate::stats::Count;
use crate::{Error, Key, Value};

impl<K: Key, V: Value> Engine<K, V> {
    pub(crate) async fn audit(
        self: Arc<Self>,
        key: K,
        same: fn(&V, &V) -> bool,
    ) -> Result<(), Error> {
        let key = Named::new(key)?;
        let Some(held) = self.local.get(&key.key) else { return Ok(()) };
        let permit = self.budget.permit_for(Priority::Spare, self.settings.cost.into()).await?;
        self.counters.add(Count::Queries, 1);
        let rows = permit.query(self.origin.load(slice::from_ref(&key.key))).await?;
        self.counters.add(Count::Audits, 1);
        let row = rows.iter().find(|(found, _)| *found == key.key).map(|(_, row)| row);
        let agree = match (held.value.as_deref(), row) {
            (Some(held), Some(row)) => same(held, row),
            (held, row) => held.is_none() && row.is_none(),
        };
        if agree {
            return Ok(());
        }
        // Word of the change may be on its way.
        tokio::time::sleep(self.settings.max_lag).await;
        let now = self.clock.now();
        let outlasts = self.local.get(&key.key).is_some_and(|entry| {
            entry.version == held.version && now < self.life(&entry).fresh_until
        });
        if outlasts {
            self.counters.add(Count::Mismatches, 1);
            self.invalidate(vec![key.name]).await?;
        }
        Ok(())
    }
}
