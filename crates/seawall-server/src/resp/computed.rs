//! The commands that hand out a computed cache's tokens, and take them back.

use std::sync::Arc;
use std::time::Duration;

use seawall::Token;

use super::command::{Effect, Outcome};
use super::data::{self, locate, text};
use super::frame::Words;
use super::plain::{lifetime, number, syntax_error};
use super::queue::Answer;
use super::reply::Reply;
use super::session::Caller;
use crate::access::Right;
use crate::listen::App;
use crate::node::Served;
use crate::node::computed::{Fetched, wait_of};

pub(super) fn fetch<'a>(caller: &Caller<'a, '_>, words: Words<'_>) -> Outcome<Answer<'a>> {
    caller.grant.require(Right::Read)?;
    let (app, who) = (caller.app, caller.who);
    let (served, key) = locate(caller, &words[0])?;
    let (computed, mut wait, mut parent) = (served.computed()?, Duration::ZERO, None);
    for (name, value) in options(words.skip(1))? {
        match name {
            _ if name.eq_ignore_ascii_case(b"wait") => {
                wait = wait_of(number(value)?.try_into().unwrap_or(u64::MAX))?;
            }
            _ if name.eq_ignore_ascii_case(b"parent") => {
                parent = caller.node.parent(caller.grant, value)?
            }
            _ => return Err(syntax_error()),
        }
    }
    if let Some(fetched) = computed.fetch_local(who, &key) {
        return Ok(Answer::Now(reply(app, fetched)?));
    }
    let (served, key, hung_up) = (served.clone(), key.into_owned(), caller.hung_up.clone());
    Ok(Answer::later(Effect::Fetch, 1, async move {
        let computed = served.computed()?;
        let fetched = tokio::select! {
            biased;
            // It may be dead, and a token would then be lost until it lapsed.
            () = hung_up.cancelled(), if !wait.is_zero() => Fetched::busy(Duration::ZERO),
            it = computed.fetch(&app.draining, who, &key, wait, parent) => it?,
        };
        let token = fetched.token.clone();
        let reply = reply(app, fetched);
        if let (Err(_), Some(token)) = (&reply, token) {
            computed.release(&token, true).await?;
        }
        reply
    }))
}

fn reply(app: &App, Fetched { state, found, token, span }: Fetched) -> Outcome<Reply> {
    Ok(Reply::Array(vec![
        Reply::text(state),
        data::reply(app, found.and_then(|found| found.into_value()))?,
        token.map_or(Reply::Nil, |token| Reply::text(token.to_string())),
        Reply::Integer(span.as_micros().div_ceil(1000) as i64),
    ]))
}

pub(super) fn fill<'a>(caller: &Caller<'a, '_>, words: Words<'_>) -> Outcome<Answer<'a>> {
    let ((served, token), mut ttl, mut tags) = (held(caller, words)?, None, Vec::new());
    for (name, value) in options(words.skip(3))? {
        match name {
            _ if name.eq_ignore_ascii_case(b"px") => {
                ttl = Some(lifetime(value, 1, "seawall.fill")?)
            }
            _ if name.eq_ignore_ascii_case(b"tag") => tags.push(text(value)?.to_owned()),
            _ => return Err(syntax_error()),
        }
    }
    let row = served.computed()?.value(&words[2], None, tags)?;
    Ok(settled(async move { Ok(served.cache.fill(&token, Some(row), ttl).await?) }))
}

pub(super) fn absent<'a>(caller: &Caller<'a, '_>, words: Words<'_>) -> Outcome<Answer<'a>> {
    let (served, token) = held(caller, words)?;
    let ttl = match words.len() {
        2 => None,
        4 if words.is(2, "px") => Some(lifetime(&words[3], 1, "seawall.absent")?),
        _ => return Err(syntax_error()),
    };
    Ok(settled(async move { Ok(served.cache.fill(&token, None, ttl).await?) }))
}

pub(super) fn renew<'a>(caller: &Caller<'a, '_>, words: Words<'_>) -> Outcome<Answer<'a>> {
    let (served, token) = held(caller, words)?;
    Ok(settled(async move { Ok(served.cache.renew(&token).await?) }))
}

pub(super) fn release<'a>(caller: &Caller<'a, '_>, words: Words<'_>) -> Outcome<Answer<'a>> {
    let (served, token) = held(caller, words)?;
    let unused = match words.len() {
        2 => false,
        3 if words.is(2, "unused") => true,
        _ => return Err(syntax_error()),
    };
    Ok(settled(async move { Ok(served.computed()?.release(&token, unused).await?) }))
}

/// The cache and the token of a command that starts with a key and its token.
fn held(caller: &Caller<'_, '_>, words: Words<'_>) -> Outcome<(Arc<Served>, Token)> {
    let (served, key) = locate(caller, &words[0])?;
    Ok((served.clone(), served.computed()?.token(&key, &words[1])?))
}

fn settled<'a>(was_good: impl Future<Output = Outcome<bool>> + Send + 'a) -> Answer<'a> {
    Answer::later(Effect::Settle, 1, async move { Ok(Reply::Integer(was_good.await?.into())) })
}

/// Names and values, by turns.
fn options<'w>(words: Words<'w>) -> Outcome<impl Iterator<Item = (&'w [u8], &'w [u8])>> {
    let pairs = words.iter().step_by(2).zip(words.iter().skip(1).step_by(2));
    words.len().is_multiple_of(2).then_some(pairs).ok_or_else(syntax_error)
}
