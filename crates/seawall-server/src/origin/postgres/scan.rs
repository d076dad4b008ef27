//! Streams every key from one snapshot, with `COPY`.

use std::borrow::Cow;
use std::pin::Pin;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures_util::{StreamExt, TryFutureExt, stream};
use seawall::{KeyScan, OriginError};
use tokio::time::sleep;
use tokio_postgres::{CopyOutStream, Row};

use super::error::{describe, failure};
use super::pool::Pool;
use crate::key::KeySpec;
use crate::origin::table::list;

/// Each chunk costs a permit, so it is filled, unless the rows come slowly.
const CHUNK_KEYS: usize = 10_000;
const CHUNK_TIME: Duration = Duration::from_millis(20);

/// The query that spells the keys of `select`, which gives one column for each part.
pub(super) fn statement(spec: &KeySpec, select: &str) -> String {
    let names = list(&spec.0, ", ", |i, _| format!("c{i}"));
    let spelled = list(&spec.0, ", ", |i, _| format!("c{i}::text"));
    format!("SELECT {spelled} FROM ({select}\n) k({names})")
}

/// `select` gives a column for each part, which prints as that part is spelled.
pub(super) fn start<'a>(pool: &'a Pool, spec: &'a KeySpec, select: &'a str) -> KeyScan<'a, String> {
    let opened = async move {
        let session = pool.long_session().await?;
        session.batch_execute(session.begin).await.map_err(failure)?;
        // The statement that this prepares is closed again within the transaction.
        let lines = session.copy_out(&format!("COPY ({select}) TO STDOUT")).await;
        let open = Some((session, Box::pin(lines.map_err(failure)?)));
        Ok::<_, OriginError>(stream::try_unfold(open, move |open| async move {
            let Some((session, mut lines)) = open else { return Ok(None) };
            let mut keys = Vec::with_capacity(CHUNK_KEYS);
            if fill(&mut keys, spec, lines.as_mut()).await? {
                return Ok(Some((keys, Some((session, lines)))));
            }
            session.end("COMMIT").await.map_err(failure)?;
            Ok(Some((keys, None)))
        }))
    };
    opened.try_flatten_stream().boxed()
}

/// Reads one chunk, of at least one row, and gives whether more may follow.
async fn fill(
    keys: &mut Vec<String>,
    spec: &KeySpec,
    mut lines: Pin<&mut CopyOutStream>,
) -> Result<bool, OriginError> {
    let mut late = std::pin::pin!(sleep(CHUNK_TIME));
    for read in 0..CHUNK_KEYS {
        let line = tokio::select! {
            biased;
            line = lines.next() => line,
            () = &mut late, if read > 0 => break,
        };
        let Some(line) = line.transpose().map_err(failure)? else { return Ok(false) };
        // The protocol sends each row as a message of its own.
        let line = str::from_utf8(&line)?.strip_suffix('\n');
        keys.extend(key(spec, line.ok_or("PostgreSQL: COPY sent part of a row")?));
    }
    Ok(true)
}

/// `None` for a row that cannot be asked for: its key has a NULL, or is not of the key type.
fn key(spec: &KeySpec, line: &str) -> Option<String> {
    match spec.0.len() {
        1 => spec.join(&[field(line)?]).ok(),
        _ => spec.join(&line.split('\t').map(field).collect::<Option<Vec<_>>>()?).ok(),
    }
}

/// Undoes the escapes of `COPY`'s text format. `None` is NULL.
fn field(escaped: &str) -> Option<Cow<'_, str>> {
    if !escaped.bytes().any(|byte| byte == b'\\') {
        return Some(escaped.into());
    }
    let (mut text, mut letters) = (String::new(), escaped.chars());
    while let Some(letter) = letters.next() {
        text.push(match letter {
            '\\' => match letters.next()? {
                'N' => return None,
                'b' => '\x08',
                'f' => '\x0c',
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                'v' => '\x0b',
                itself => itself,
            },
            plain => plain,
        });
    }
    Some(text.into())
}

pub(crate) async fn keys_by(
    pool: &Pool,
    sql: &str,
    spec: &KeySpec,
    most: usize,
) -> Result<Vec<String>> {
    let session = pool.session().await.map_err(|error| anyhow!("{error}"))?;
    let read = async {
        session.batch_execute(&format!("{}; SET TRANSACTION READ ONLY", session.begin)).await?;
        session.query_typed(&format!("{} LIMIT {most}", statement(spec, sql)), &[]).await
    };
    let rows = read.await;
    let _ = session.end("ROLLBACK").await;
    let key = |row: &Row| {
        let parts = (0..spec.0.len()).map(|at| row.try_get::<_, &str>(at).ok());
        spec.join(&parts.collect::<Option<Vec<_>>>()?).ok()
    };
    Ok(rows.map_err(|error| anyhow!(describe(&error)))?.iter().filter_map(key).collect())
}
