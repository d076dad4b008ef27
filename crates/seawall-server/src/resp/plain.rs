//! Redis's own commands that change a value, on a computed cache. Their errors are Redis's too.

use std::sync::Arc;
use std::time::Duration;

use super::command::{self, Effect, Outcome};
use super::data::locate;
use super::frame::Words;
use super::queue::Answer;
use super::reply::{OK, Reply};
use super::session::Caller;
use crate::node::computed::{NOT_AN_INTEGER, OnlyIf, integer};
use crate::node::{Code, Served};

pub(super) fn set<'a>(caller: &Caller<'a, '_>, words: Words<'_>) -> Outcome<Answer<'a>> {
    let ((served, key), mut life, mut only_if) = (target(caller, words, "set")?, None, None);
    let mut options = words.iter().skip(2);
    while let Some(option) = options.next() {
        let is = |name: &str| option.eq_ignore_ascii_case(name.as_bytes());
        if (is("ex") || is("px")) && life.is_none() {
            let amount = options.next().ok_or_else(syntax_error)?;
            life = Some(lifetime(amount, if is("ex") { 1000 } else { 1 }, "set")?);
        } else if (is("nx") || is("xx")) && only_if.is_none() {
            only_if = Some(if is("nx") { OnlyIf::Missing } else { OnlyIf::Present });
        } else {
            return Err(syntax_error());
        }
    }
    let row = served.computed()?.value(&words[1], None, Vec::new())?;
    Ok(Answer::later(Effect::Write, 1, async move {
        Ok(if served.computed()?.set(&key, row, life, only_if).await? { OK } else { Reply::Nil })
    }))
}

/// `SIGN` is -1 for the commands that count down. Those with no amount count by one.
pub(super) fn increment<'a, const SIGN: i64>(
    caller: &Caller<'a, '_>,
    words: Words<'_>,
) -> Outcome<Answer<'a>> {
    let (served, key) = target(caller, words, "incrby")?;
    let by = words.get(1).map_or(Ok(1), number)?.checked_mul(SIGN);
    let by = by.ok_or_else(|| Reply::error("ERR", "decrement would overflow"))?;
    Ok(Answer::later(Effect::Write, 1, async move {
        served.computed()?.increment(&key, by).await.map(Reply::Integer).map_err(|failure| {
            match failure.code {
                Code::BadValue => Reply::error("ERR", failure.detail),
                _ => failure.into(),
            }
        })
    }))
}

/// `UNIT` is in milliseconds. A time that is not positive deletes the key, and none persists it.
pub(super) fn expire<'a, const UNIT: u64>(
    caller: &Caller<'a, '_>,
    words: Words<'_>,
) -> Outcome<Answer<'a>> {
    let (served, key) = target(caller, words, "expire")?;
    let millis = |amount: i64| (amount.max(0) as u64).saturating_mul(UNIT);
    let life = words.get(1).map(number).transpose()?.map(millis).map(Duration::from_millis);
    Ok(Answer::later(Effect::Write, 1, async move {
        Ok(Reply::Integer(served.computed()?.expire(&key, life).await?.into()))
    }))
}

/// Whoever sends one of these to anything but a computed cache is told how rows are written.
fn target(caller: &Caller<'_, '_>, words: Words<'_>, name: &str) -> Outcome<(Arc<Served>, String)> {
    let has_any =
        || !caller.grant.sees_all() || caller.node.config.caches.values().any(|it| it.computed);
    let located = locate(caller, &words[0]);
    let (served, key) =
        located.map_err(|it| if has_any() { it } else { command::no_fill(name) })?;
    served.computed().map_err(|_| command::no_fill(name))?;
    Ok((served.clone(), key.into_owned()))
}

pub(super) fn number(word: &[u8]) -> Outcome<i64> {
    integer(word).ok_or_else(|| Reply::error("ERR", NOT_AN_INTEGER))
}

/// A positive number of `unit` milliseconds.
pub(super) fn lifetime(word: &[u8], unit: i64, command: &str) -> Outcome<Duration> {
    let millis = number(word)?.checked_mul(unit).filter(|millis| *millis > 0);
    let invalid =
        || Reply::error("ERR", format_args!("invalid expire time in '{command}' command"));
    millis.map(|millis| Duration::from_millis(millis as u64)).ok_or_else(invalid)
}

pub(super) fn syntax_error() -> Reply {
    Reply::error("ERR", "syntax error")
}
