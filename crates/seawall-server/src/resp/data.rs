//! The commands that read, invalidate and write. A key is `cache:key`.

use std::borrow::Cow;
use std::sync::Arc;

use futures_util::future::join_all;
use seawall::Error;

use super::command::{Effect, Outcome};
use super::frame::Words;
use super::plain::number;
use super::queue::Answer;
use super::reply::{OK, Reply, shown};
use super::session::Caller;
use crate::client::Who;
use crate::listen::App;
use crate::node::computed::wait_of;
use crate::node::{Code, Failure, Lent, SYNC_WAIT, Served, ensure_batch_fits, ensure_reply_fits};
use crate::row::{JSON, Row};

/// The keys of a command that belong to one cache, and their places in the command.
struct Batch {
    served: Arc<Served>,
    keys: Vec<String>,
    places: Vec<usize>,
}

/// A local hit is answered at once. Most have been already, in [`hits`](super::hits).
pub(super) fn get<'a>(caller: &Caller<'a, '_>, words: Words<'_>) -> Outcome<Answer<'a>> {
    let (served, key) = locate(caller, &words[0])?;
    let (who, app) = (caller.who, caller.app);
    if let Some(found) = served.lookup_local(who, &key) {
        return Ok(Answer::Now(reply(app, found.into_value())?));
    }
    let (served, key) = (served.clone(), key.into_owned());
    Ok(Answer::later(Effect::Read, 1, async move {
        reply(app, served.lookup(who, &key).await?.into_value())
    }))
}

#[inline]
pub(super) fn reply(app: &App, row: Option<Arc<Row>>) -> Outcome<Reply> {
    Ok(row.map(|row| app.lender.lend(row)).transpose()?.map_or(Reply::Nil, Reply::Row))
}

pub(super) fn get_many<'a>(caller: &Caller<'a, '_>, words: Words<'_>) -> Outcome<Answer<'a>> {
    let (batches, who, app) = (batches(caller, words)?, caller.who, caller.app);
    Ok(Answer::later(Effect::Read, words.len(), async move {
        let rows = read(who, batches).await?;
        ensure_reply_fits(rows.iter().flatten().map(AsRef::as_ref), "ask for fewer keys")?;
        rows.into_iter().map(|row| reply(app, row)).collect::<Outcome<_>>().map(Reply::Array)
    }))
}

pub(super) fn exists<'a>(caller: &Caller<'a, '_>, words: Words<'_>) -> Outcome<Answer<'a>> {
    let (batches, who) = (batches(caller, words)?, caller.who);
    Ok(Answer::later(Effect::Read, words.len(), async move {
        Ok(Reply::Integer(read(who, batches).await?.iter().flatten().count() as i64))
    }))
}

/// One key's error fails them all: clients would hand an error inside an array on as a value.
async fn read(who: Who, batches: Vec<Batch>) -> Outcome<Vec<Option<Arc<Row>>>> {
    let found =
        join_all(batches.iter().map(|batch| batch.served.cache.client(who).get_many(&batch.keys)))
            .await;
    let mut rows = vec![None; batches.iter().map(|batch| batch.keys.len()).sum()];
    for (batch, found) in batches.iter().zip(found) {
        batch.places.iter().zip(found?).for_each(|(place, row)| rows[*place] = row);
    }
    Ok(rows)
}

pub(super) fn invalidate<'a>(caller: &Caller<'a, '_>, words: Words<'_>) -> Outcome<Answer<'a>> {
    let (batches, count) = (batches(caller, words)?, words.len());
    Ok(Answer::later(Effect::Invalidate, count, async move {
        let calls = batches.iter().map(|batch| batch.served.invalidate(&batch.keys));
        Ok(Reply::Integer(join_all(calls).await.into_iter().sum::<Result<usize, _>>()? as i64))
    }))
}

pub(super) fn invalidate_tags<'a>(
    caller: &Caller<'a, '_>,
    words: Words<'_>,
) -> Outcome<Answer<'a>> {
    let served = caller.served(text(&words[0])?)?.clone();
    let tag = |word| Ok(text(word)?.to_owned());
    let tags: Vec<String> = words.skip(1).iter().map(tag).collect::<Outcome<_>>()?;
    Ok(Answer::later(Effect::Invalidate, tags.len(), async move {
        served.invalidate_tags(&tags).await?;
        Ok(OK)
    }))
}

pub(super) fn clear<'a>(caller: &Caller<'a, '_>, words: Words<'_>) -> Outcome<Answer<'a>> {
    let served = caller.served(text(&words[0])?)?.clone();
    let soft = match words.len() {
        1 => false,
        2 if words[1].eq_ignore_ascii_case(b"soft") => true,
        _ => return Err(Reply::error("ERR", format_args!("write SEAWALL.CLEAR cache [SOFT]"))),
    };
    Ok(Answer::later(Effect::Invalidate, 1, async move {
        if soft {
            served.cache.soft_clear().await?
        } else {
            served.cache.clear().await?
        }
        Ok(OK)
    }))
}

pub(super) fn sync<'a>(caller: &Caller<'a, '_>, words: Words<'_>) -> Outcome<Answer<'a>> {
    let wait = match words.len() {
        0 => SYNC_WAIT,
        2 if words.is(0, "wait") => wait_of(number(&words[1])?.try_into().unwrap_or(u64::MAX))?,
        _ => return Err(Reply::error("ERR", "write SEAWALL.SYNC [WAIT ms]")),
    };
    let node = caller.node.seen_by(caller.grant);
    Ok(Answer::later(Effect::Sync, 1, async move { Ok(node.sync(wait).await.map(|()| OK)?) }))
}

pub(super) fn put<'a>(caller: &Caller<'a, '_>, words: Words<'_>) -> Outcome<Answer<'a>> {
    let (served, key) = locate_writable(caller, &words[0])?;
    if words[1].len() as u64 > served.max_value {
        let detail = format!("the value is over max_value, {} bytes", served.max_value);
        return Err(Failure::new(Code::TooLarge, detail).into());
    }
    let spelled = text(&words[0])?.split_once(':').unwrap_or_default().1;
    let row = Row::opaque(&words[1], Some(JSON)).spelled(spelled);
    let memory = caller.app.memory.reserve();
    memory.try_grow(words[1].len() as u64).map_err(|it| Failure::from(it).not_committed())?;
    Ok(Answer::later(Effect::Write, 1, async move {
        let stored = served.cache.write(&key, row).await?;
        Ok(stored.map_or(Reply::Nil, |stored| Reply::Row(Lent::written(stored, memory))))
    }))
}

pub(super) fn delete<'a>(caller: &Caller<'a, '_>, words: Words<'_>) -> Outcome<Answer<'a>> {
    let (served, key) = locate_writable(caller, &words[0])?;
    Ok(Answer::later(Effect::Write, 1, async move {
        served.cache.delete(&key).await?;
        Ok(OK)
    }))
}

pub(super) fn may_exist<'a>(caller: &Caller<'a, '_>, words: Words<'_>) -> Outcome<Answer<'a>> {
    ask_gate(caller, words, |mut answers| answers.swap_remove(0))
}

pub(super) fn may_exist_many<'a>(caller: &Caller<'a, '_>, words: Words<'_>) -> Outcome<Answer<'a>> {
    ask_gate(caller, words, Reply::Array)
}

fn ask_gate<'a>(
    caller: &Caller<'a, '_>,
    words: Words<'_>,
    shape: fn(Vec<Reply>) -> Reply,
) -> Outcome<Answer<'a>> {
    let served = caller.served(text(&words[0])?)?.clone();
    let key = |word| Ok(served.key.canonical(text(word)?)?.into_owned());
    let keys: Vec<String> = words.skip(1).iter().map(key).collect::<Outcome<_>>()?;
    let who = caller.who;
    Ok(Answer::later(Effect::Read, keys.len(), async move {
        Ok(shape(
            served
                .cache
                .client(who)
                .may_exist(&keys)
                .await?
                .into_iter()
                .map(Reply::Boolean)
                .collect(),
        ))
    }))
}

/// The cache that a word names, and the canonical form of the key in it.
#[inline]
pub(super) fn locate<'n, 'w>(
    caller: &Caller<'_, 'n>,
    word: &'w [u8],
) -> Outcome<(&'n Arc<Served>, Cow<'w, str>)> {
    let Some(colon) = word.iter().position(|byte| *byte == b':') else {
        return Err(Error::bad_key(format!("write {:?} as cache:key", shown(word))).into());
    };
    let word = text(word)?;
    let served = caller.served(&word[..colon])?;
    Ok((served, served.key.canonical(&word[colon + 1..])?))
}

fn locate_writable(caller: &Caller<'_, '_>, word: &[u8]) -> Outcome<(Arc<Served>, String)> {
    let (served, key) = locate(caller, word)?;
    served.ensure_writable()?;
    Ok((served.clone(), key.into_owned()))
}

/// Sorts keys by their cache. If any is bad, none is used.
fn batches(caller: &Caller<'_, '_>, words: Words<'_>) -> Outcome<Vec<Batch>> {
    ensure_batch_fits(words.len())?;
    let mut batches: Vec<Batch> = Vec::new();
    for (place, word) in words.iter().enumerate() {
        let (served, key) = locate(caller, word)?;
        let batch = match batches.iter().position(|batch| Arc::ptr_eq(&batch.served, served)) {
            Some(known) => &mut batches[known],
            None => batches.push_mut(Batch {
                served: served.clone(),
                keys: Vec::new(),
                places: Vec::new(),
            }),
        };
        batch.keys.push(key.into_owned());
        batch.places.push(place);
    }
    Ok(batches)
}

#[inline]
pub(super) fn text(word: &[u8]) -> Outcome<&str> {
    str::from_utf8(word).map_err(|_| Error::bad_key("the key is not UTF-8").into())
}
