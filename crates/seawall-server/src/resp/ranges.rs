//! `ZRANGE` and `ZREVRANGE`. A key is `list` or `list:group`, and its members are the rows' keys.
//!
//! The list passes for a sorted set of its best `keep` rows. Counted from the best row, a range
//! may go on past them.

use seawall::{Item, MAX_BATCH_KEYS, Score};

use super::command::{Effect, Outcome};
use super::data::text;
use super::frame::Words;
use super::queue::Answer;
use super::reply::{Protocol, Reply};
use super::session::Caller;
use crate::node::Listed;
use crate::row::Row;

pub(super) fn range<'a>(caller: &Caller<'a, '_>, words: Words<'_>) -> Outcome<Answer<'a>> {
    read(caller, words, (3..words.len()).any(|at| words.is(at, "rev")))
}

pub(super) fn reverse_range<'a>(caller: &Caller<'a, '_>, words: Words<'_>) -> Outcome<Answer<'a>> {
    read(caller, words, true)
}

fn read<'a>(caller: &Caller<'a, '_>, words: Words<'_>, highest_first: bool) -> Outcome<Answer<'a>> {
    if !(3..words.len()).all(|at| words.is(at, "withscores") || words.is(at, "rev")) {
        return Err(Reply::error("ERR", "a list is read by rank; only REV and WITHSCORES apply"));
    }
    let with_scores = (3..words.len()).any(|at| words.is(at, "withscores"));
    let (start, stop) = (rank(&words[1])?, rank(&words[2])?);
    let key = text(&words[0])?;
    let (name, group) = key.split_once(':').map_or((key, None), |(name, it)| (name, Some(it)));
    let listed = caller.node.listed(caller.grant, name)?.clone();
    let (group, protocol) = (listed.group(group)?.into_owned(), caller.protocol);
    let who = caller.who;
    let best_first = highest_first != listed.ascending;
    let count = usize::try_from(stop.saturating_sub(start)).map_or(0, |more| more + 1);
    let direct = best_first && start >= 0 && stop >= 0 && count <= MAX_BATCH_KEYS;
    let (offset, limit) = if direct { (start as usize, count) } else { (0, listed.keep) };
    if limit == 0 {
        return Ok(Answer::Now(Reply::Array(Vec::new())));
    }
    Ok(Answer::later(Effect::Read, limit, async move {
        let mut items = listed.list.page(&group, limit).offset(offset).client(who).await?.items;
        if !best_first {
            items.reverse();
        }
        if !direct {
            let held = items.len() as i64;
            let place = |rank: i64| if rank < 0 { rank + held } else { rank };
            items.truncate(place(stop).saturating_add(1).clamp(0, held) as usize);
            items.drain(..items.len().min(place(start).max(0) as usize));
        }
        reply(&listed, items, with_scores.then_some(protocol))
    }))
}

fn rank(word: &[u8]) -> Outcome<i64> {
    let rank = str::from_utf8(word).ok().and_then(|rank| rank.parse().ok());
    rank.ok_or_else(|| Reply::error("ERR", "value is not an integer or out of range"))
}

fn reply(
    listed: &Listed,
    items: Vec<Item<String, Row>>,
    with_scores: Option<Protocol>,
) -> Outcome<Reply> {
    let mut replies = Vec::with_capacity(items.len());
    for Item { key, score, .. } in items {
        let Some(protocol) = with_scores else {
            replies.push(Reply::text(key));
            continue;
        };
        let score = double(&score, listed.ascending).ok_or_else(|| {
            Reply::error("ERR", format_args!("the score of {key} is not a number or a timestamp"))
        })?;
        let pair = [Reply::text(key), Reply::Double(score)];
        match protocol {
            Protocol::Resp2 => replies.extend(pair),
            Protocol::Resp3 => replies.push(Reply::Array(pair.into())),
        }
    }
    Ok(Reply::Array(replies))
}

/// Null is the infinity that comes last, and a timestamp is seconds since 1970.
fn double(score: &Score, ascending: bool) -> Option<f64> {
    match (score.as_number(), score.as_text()) {
        (Some("NaN"), _) => Some(f64::INFINITY),
        (Some(number), _) => number.parse().ok(),
        (_, Some(text)) => seconds(text).or_else(|| text.parse().ok()),
        _ => Some(if ascending { f64::INFINITY } else { f64::NEG_INFINITY }),
    }
}

/// Reads `YYYY-MM-DD`, with or without a time of day in UTC.
fn seconds(text: &str) -> Option<f64> {
    let text = text.trim_end_matches("+00:00").trim_end_matches('Z');
    let (date, time) = text.split_once(['T', ' ']).unwrap_or((text, "0"));
    let date = date.split('-').map(|field| field.parse::<u16>().ok().map(i64::from));
    let [year, month, day] = date.collect::<Option<Vec<_>>>()?.try_into().ok()?;
    // In a year that starts in March, the leap day comes last.
    let (year, month) = if month > 2 { (year, month - 3) } else { (year - 1, month + 9) };
    let days = year * 365 + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 + day;
    let fields = time.split(':').zip([3600.0, 60.0, 1.0]);
    let time: Option<f64> = fields.map(|(it, unit)| Some(it.parse::<f64>().ok()? * unit)).sum();
    Some((days - 719_469) as f64 * 86_400.0 + time?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timestamps_are_seconds_since_1970() {
        assert_eq!(seconds("1970-01-01"), Some(0.0));
        assert_eq!(seconds("1969-12-31 23:59:59"), Some(-1.0));
        assert_eq!(seconds("2024-02-29T12:00:00.5+00:00"), Some(1_709_208_000.5));
        assert_eq!(seconds("2024-02-29T12:00:00+01:00"), None);
        assert_eq!(double(&Score::text("-infinity"), true), Some(f64::NEG_INFINITY));
        assert_eq!(double(&Score::text("soon"), true), None);
    }
}
