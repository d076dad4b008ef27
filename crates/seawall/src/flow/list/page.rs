//! A page: a window's keys with their rows, which are read a moment later and may have moved on.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Ranking;
use super::window::Window;
use crate::defence::layers::Payer;
use crate::key::Name;
use crate::store::list::Span;
use crate::{Error, Item, Key, Lookup, Page, Score, Source, Value};

/// How often a page is read before it is given as its rows have it.
const TRIES: usize = 3;

/// A row that is not where the window has it: its place there, and its score if it is still in
/// the group.
type Stray = (usize, Option<Score>);

impl<K: Key, V: Value> Ranking<K, V> {
    /// The order costs its reader as one key does, and the rows as a batch does.
    pub(crate) async fn page(
        self: &Arc<Self>,
        payer: Payer,
        span: Span,
    ) -> Result<Page<K, V>, Error> {
        self.reads.fetch_add(1, Relaxed);
        let layers = &self.engine.layers;
        self.engine.admit(payer, 1)?;
        let page = self.read(payer, span).await;
        if layers.apply_to(payer) && page.as_ref().is_err_and(Error::is_refusal) {
            layers.refund(payer, 1);
        }
        page
    }

    async fn read(self: &Arc<Self>, payer: Payer, span: Span) -> Result<Page<K, V>, Error> {
        let (name, mut tries) = (span.name(), 1);
        loop {
            let order = self.window(payer, &span, &name).await?;
            let window = order.value().expect("a window is never an absence");
            let rows = self.engine.read(payer, &window.keys).await?;
            let rows = rows.into_iter().collect::<Result<Vec<_>, _>>()?;
            let strays = self.strays(&span, window, &rows)?;
            if tries == TRIES && !strays.is_empty() {
                window.mendable.store(false, Relaxed);
            }
            if strays.is_empty() || !window.mendable.load(Relaxed) {
                return self.assemble(&order, window, rows, strays);
            }
            // If no write explains it the second time, the database was changed unannounced.
            if tries > 1 && window.stamp == self.engine.revision.stamp() {
                let keys = strays.iter().map(|(at, _)| window.keys[*at].name.clone());
                self.mend(keys.collect::<Vec<Name>>()).await;
            }
            self.local.remove(&name);
            tries += 1;
        }
    }

    /// Rows that were seen to agree with the window are known by their address from then on.
    fn strays(
        &self,
        span: &Span,
        window: &Window<K, V>,
        rows: &[Lookup<V>],
    ) -> Result<Vec<Stray>, Error> {
        let (agreed, mut strays) = (window.agreed.get(), Vec::new());
        for (at, row) in rows.iter().map(Lookup::value).enumerate() {
            if row.zip(agreed).is_some_and(|(row, seen)| Arc::as_ptr(row) == seen[at].as_ptr()) {
                continue;
            }
            let place = row.map(|row| self.place(row)).transpose()?.flatten();
            let score = place.filter(|(group, _)| *group == span.group).map(|(_, score)| score);
            if score.as_ref() != Some(&window.scores[at]) {
                strays.push((at, score));
            }
        }
        if strays.is_empty() {
            let addresses = rows.iter().filter_map(Lookup::value).map(Arc::downgrade);
            window.agreed.get_or_init(|| addresses.collect());
        }
        Ok(strays)
    }

    /// Each item has its own row's score, and the page is in that order, whatever strayed.
    fn assemble(
        &self,
        order: &Lookup<Window<K, V>>,
        window: &Window<K, V>,
        rows: Vec<Lookup<V>>,
        strays: Vec<Stray>,
    ) -> Result<Page<K, V>, Error> {
        let mut page = Page {
            items: Vec::with_capacity(rows.len()),
            next: window.next.clone(),
            source: order.source(),
            fresh_for: order.fresh_for(),
            stale_for: order.is_stale().then(|| order.stale_for()),
        };
        let (moved, mut members) = (!strays.is_empty(), Vec::new());
        let mut strays = strays.into_iter().peekable();
        for (at, (row, key)) in rows.into_iter().zip(&window.keys).enumerate() {
            let stray = strays.next_if(|(stray, _)| *stray == at);
            let score = stray.map_or_else(|| Some(window.scores[at].clone()), |(_, score)| score);
            let (Some(score), Some(value)) = (score, row.value().cloned()) else { continue };
            if page.source == Source::Local || row.source() == Source::Origin {
                page.source = row.source();
            }
            page.fresh_for = page.fresh_for.min(row.fresh_for());
            page.stale_for = page.stale_for.max(row.is_stale().then(|| row.stale_for()));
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
