//! How events and their ids are spelt in the stream.

use crate::feed::{Change, Epoch, Event, FeedPosition, Notice};
use crate::filter::tally::Tally;
use crate::soft_clears::Flaw;

/// Part of a stream: each entry's id, and its fields and their values by turns.
pub(super) type Entries = Vec<(String, Vec<Vec<u8>>)>;

pub(super) fn id(position: FeedPosition, ahead: u64) -> String {
    format!("{}-{}", position.epoch.0, position.number + ahead)
}

pub(super) fn position(id: &str) -> Option<FeedPosition> {
    let (epoch, number) = id.split_once('-')?;
    Some(FeedPosition { epoch: Epoch(epoch.parse().ok()?), number: number.parse().ok()? })
}

/// `mark` is that of this node's query.
pub(super) fn encode(change: &Change, mark: &str) -> (&'static str, String) {
    match change {
        Change::Written(name) => ("written", name.to_string()),
        Change::Deleted(name) => ("deleted", name.to_string()),
        Change::Unannounced => ("unannounced", String::new()),
        Change::Notice(Notice::Joined) => ("joined", String::new()),
        Change::Notice(Notice::Padding) => ("padding", String::new()),
        Change::Notice(Notice::Fence) => ("fence", String::new()),
        Change::Notice(Notice::Renewed(lease)) => ("renewed", lease.to_string()),
        Change::Notice(Notice::Settled(lease)) => ("settled", lease.to_string()),
        Change::Rebuild => ("rebuild", String::new()),
        Change::Tally(tally) => ("tally", format!("{mark} {}", tally.encode()).trim_start().into()),
        Change::Tag(tag) => ("tag", tag.to_string()),
        Change::SoftClear(Flaw::Outdated) => ("outdated", String::new()),
        Change::SoftClear(Flaw::Suspect) => ("suspect", String::new()),
    }
}

/// `None` for an event that this release does not know, which could mean any change at all.
pub(super) fn decode(fields: &[Vec<u8>], marks: [&str; 2]) -> Option<Event> {
    let field = |name: &str| {
        let pair = fields.chunks_exact(2).find(|pair| pair[0] == name.as_bytes())?;
        str::from_utf8(&pair[1]).ok()
    };
    let change = match field("kind")? {
        "written" => Change::Written(field("key")?.into()),
        "deleted" => Change::Deleted(field("key")?.into()),
        "unannounced" => Change::Unannounced,
        "joined" => Change::Notice(Notice::Joined),
        "padding" => Change::Notice(Notice::Padding),
        "fence" => Change::Notice(Notice::Fence),
        "renewed" => Change::Notice(Notice::Renewed(field("key")?.parse().ok()?)),
        "settled" => Change::Notice(Notice::Settled(field("key")?.parse().ok()?)),
        "rebuild" => Change::Rebuild,
        "tally" => tally(field("key")?, marks)?,
        "tag" => Change::Tag(field("key")?.into()),
        "outdated" => Change::SoftClear(Flaw::Outdated),
        "suspect" => Change::SoftClear(Flaw::Suspect),
        _ => return None,
    };
    Some(Event { node: field("node")?.parse().ok()?, change })
}

/// Another query may have other keys, so its tallies must lower no counter of this one's filter.
fn tally(text: &str, own_marks: [&str; 2]) -> Option<Change> {
    let (mark, text) = text.split_once(' ').filter(|_| text.starts_with('/')).unwrap_or(("", text));
    match own_marks.contains(&mark) {
        true => Tally::decode(text).map(Change::Tally),
        false => Some(Change::Notice(Notice::Padding)),
    }
}
