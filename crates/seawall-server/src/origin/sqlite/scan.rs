//! Lists keys a page at a time, so that no long read holds the file's lock against writers.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use rusqlite::params_from_iter;
use rusqlite::types::Value;
use seawall::{KeyScan, OriginError};

use super::pool::{Pool, failure};
use super::schema::spelled;
use crate::key::KeySpec;
use crate::origin::table::list;

const PAGE: usize = 50_000;

pub(super) struct Scan {
    pool: Arc<Pool>,
    spec: KeySpec,
    first_page: String,
    next_page: String,
}

impl Scan {
    /// `select` gives one column for each part of the key.
    pub(super) fn new(pool: &Arc<Pool>, spec: &KeySpec, select: &str) -> Arc<Self> {
        let stored = list(&spec.0, ", ", |i, _| format!("c{i}"));
        let spelled = list(&spec.0, ", ", |i, _| spelled(&format!("c{i}")));
        let present = list(&spec.0, " AND ", |i, _| format!("c{i} IS NOT NULL"));
        let page = |after: &str| {
            format!(
                "WITH seawall_keys({stored}) AS ({select}\n) SELECT {stored}, {spelled} \
                 FROM seawall_keys WHERE {present} {after} ORDER BY {stored} LIMIT {PAGE}"
            )
        };
        let after = format!("AND ({stored}) > ({})", list(&spec.0, ", ", |_, _| "?".into()));
        Arc::new(Self {
            pool: pool.clone(),
            spec: spec.clone(),
            first_page: page(""),
            next_page: page(&after),
        })
    }

    pub(super) fn start(self: &Arc<Self>) -> KeyScan<'static, String> {
        let pages = stream::try_unfold((self.clone(), Some(Vec::new())), |(scan, after)| async {
            let Some(after) = after else { return Ok(None) };
            let (keys, last) = scan.clone().page(after).await?;
            Ok(Some((keys, (scan, last))))
        });
        pages.boxed()
    }

    /// The keys after `after`, and where to go on from if the page was full.
    async fn page(
        self: Arc<Self>,
        after: Vec<Value>,
    ) -> Result<(Vec<String>, Option<Vec<Value>>), OriginError> {
        let pool = self.pool.clone();
        pool.run(move |db, _| {
            let sql = if after.is_empty() { &self.first_page } else { &self.next_page };
            let mut statement = db.prepare_cached(sql).map_err(failure)?;
            let mut rows = statement.query(params_from_iter(after)).map_err(failure)?;
            let (width, mut keys, mut seen) = (self.spec.0.len(), Vec::new(), 0);
            while let Some(row) = rows.next().map_err(failure)? {
                let text = |i| Ok(String::from_utf8_lossy(row.get_ref(i)?.as_bytes()?));
                let parts: Vec<_> =
                    (width..2 * width).map(text).collect::<Result<_, OriginError>>()?;
                // A row whose key is not of the key type cannot be asked for.
                keys.extend(self.spec.join(&parts));
                seen += 1;
                if seen == PAGE {
                    return Ok((
                        keys,
                        Some((0..width).map(|i| row.get(i)).collect::<Result<_, _>>()?),
                    ));
                }
            }
            Ok((keys, None))
        })
        .await
    }
}

pub(crate) async fn keys_by(
    pool: &Arc<Pool>,
    sql: &str,
    spec: &KeySpec,
    most: usize,
) -> anyhow::Result<Vec<String>> {
    let names = list(&spec.0, ", ", |i, _| format!("c{i}"));
    let spelled = list(&spec.0, ", ", |i, _| spelled(&format!("c{i}")));
    let sql = format!(
        "WITH seawall_keys({names}) AS ({sql}\n) SELECT {spelled} FROM seawall_keys LIMIT {most}"
    );
    let spec = spec.clone();
    let read = pool.inspect(move |db| {
        let mut statement = db.prepare(&sql)?;
        anyhow::ensure!(statement.readonly(), "it must only read");
        let (mut rows, mut keys) = (statement.query([])?, Vec::new());
        while let Some(row) = rows.next()? {
            let parts = (0..spec.0.len()).map(|at| row.get::<_, String>(at).ok());
            keys.extend(parts.collect::<Option<Vec<_>>>().and_then(|it| spec.join(&it).ok()));
        }
        Ok(keys)
    });
    let late = |_| anyhow::anyhow!("the query took longer than `timeout`");
    tokio::time::timeout(pool.timeout, read).await.map_err(late)?
}
