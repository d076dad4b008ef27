//! A page: a window's keys with their rows, which are read a moment later and may have moved on.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Ranking;
use super::window::Window;
use crate::key::{Name, Named};
use crate::limits::Payer;
use crate::lists::store::Span;
use crate::{Error, Item, Key, Lookup, Page, Score, Source, Value};

/// How often a page is read before it is given as its rows have it.
const TRIES: usize = 3;

/// A row that is not where the window has it: its index there, and its score if it is still in
/// the group.
type MovedRow = (usize, Option<Score>);

impl<K: Key, V: Value> Ranking<K, V> {
    /// The order costs its reader as one key does, and the rows as a batch does.
    pub(crate) async fn page(
        self: &Arc<Self>,
        payer: Payer,
        span: Span,
    ) -> Result<Page<K, V>, Error> {
        self.reads.fetch_add(1, Relaxed);
        let rows = &self.cache.rows;
        let page = async {
            rows.admit(payer, 1)?;
            let page = self.read(payer, span).await;
            page.inspect_err(|error| rows.admission.refund_if_refused(payer, error))
        };
        page.await.inspect_err(|error| {
            if error.is_refusal() { &self.refused } else { &self.failed }.fetch_add(1, Relaxed);
        })
    }

    async fn read(self: &Arc<Self>, payer: Payer, span: Span) -> Result<Page<K, V>, Error> {
        let (name, mut tries) = (span.name(), 1);
        loop {
            let order = self.window(payer, &span, &name).await?;
            let window = order.value().expect("a window is never an absence");
            let rows = self.cache.rows.read(payer, &window.keys).await?;
            let named =
                |(row, key): (Result<_, Error>, &Named<K>)| row.map_err(|it| it.of_row(&key.name));
            let rows =
                rows.into_iter().zip(&window.keys).map(named).collect::<Result<Vec<_>, _>>()?;
            let moved_rows = self.moved_rows(&span, window, &rows)?;
            if tries == TRIES && !moved_rows.is_empty() {
                window.repairable.store(false, Relaxed);
            }
            if moved_rows.is_empty() || !window.repairable.load(Relaxed) {
                return self.assemble(&order, window, rows, moved_rows);
            }
            // If no write explains it the second time, the database was changed unannounced.
            if tries > 1 && window.revision == self.cache.changes.current() {
                let keys = moved_rows.iter().map(|(at, _)| window.keys[*at].name.clone());
                self.repair(keys.collect::<Vec<Name>>()).await;
            }
            self.local.remove(&name);
            tries += 1;
        }
    }

    /// Rows that were seen to agree with the window are known by their address from then on.
    fn moved_rows(
        &self,
        span: &Span,
        window: &Window<K, V>,
        rows: &[Lookup<V>],
    ) -> Result<Vec<MovedRow>, Error> {
        let (agreed, mut moved_rows) = (window.agreed.get(), Vec::new());
        for (at, row) in rows.iter().map(Lookup::value).enumerate() {
            if row.zip(agreed).is_some_and(|(row, seen)| Arc::as_ptr(row) == seen[at].as_ptr()) {
                continue;
            }
            let place = row.map(|row| self.place(row)).transpose()?.flatten();
            let score = place.filter(|(group, _)| *group == span.group).map(|(_, score)| score);
            if score.as_ref() != Some(&window.scores[at]) {
                moved_rows.push((at, score));
            }
        }
        if moved_rows.is_empty() {
            let addresses = rows.iter().filter_map(Lookup::value).map(Arc::downgrade);
            window.agreed.get_or_init(|| addresses.collect());
        }
        Ok(moved_rows)
    }

    /// Gives each item its row's own score, and sorts the page again if any row has moved.
    fn assemble(
        &self,
        order: &Lookup<Window<K, V>>,
        window: &Window<K, V>,
        rows: Vec<Lookup<V>>,
        moved_rows: Vec<MovedRow>,
    ) -> Result<Page<K, V>, Error> {
        let mut page = Page {
            items: Vec::with_capacity(rows.len()),
            next: window.next.clone(),
            source: order.source(),
            fresh_for: order.fresh_for(),
            stale_for: order.is_stale().then(|| order.stale_for()),
        };
        let (moved, mut members) = (!moved_rows.is_empty(), Vec::new());
        let mut moved_rows = moved_rows.into_iter().peekable();
        for (at, (row, key)) in rows.into_iter().zip(&window.keys).enumerate() {
            let moved_row = moved_rows.next_if(|(moved_row, _)| *moved_row == at);
            let score =
                moved_row.map_or_else(|| Some(window.scores[at].clone()), |(_, score)| score);
            // A stale row makes the page stale even if it is left out for having moved.
            page.stale_for = page.stale_for.max(row.is_stale().then(|| row.stale_for()));
            let (Some(score), Some(value)) = (score, row.value().cloned()) else { continue };
            if page.source == Source::Local || row.source() == Source::Origin {
                page.source = row.source();
            }
            page.fresh_for = page.fresh_for.min(row.fresh_for());
            members.extend(moved.then(|| self.member(key, &score)).transpose()?);
            page.items.push(Item { key: key.key.clone(), score, value });
        }
        if moved {
            let mut placed: Vec<_> = members.into_iter().zip(page.items).collect();
            placed.sort_by(|a, b| a.0.cmp(&b.0));
            page.items = placed.into_iter().map(|(_, item)| item).collect();
        }
        Ok(page)
    }
}
