//! A hit on a tagged value races an invalidation of its tag.

use super::Tags;
use crate::feed::{Change, Event};
use crate::safeguard::Safeguard;
use crate::schedules::{needs, race};

fn no_verdict_outlasts(invalidate: fn(&Tags)) -> bool {
    let tags = Tags::default();
    let value = tags.snapshot().tag(&["sale".into()]).unwrap();
    race(|| invalidate(&tags), || tags.voids(&value));
    tags.voids(&value)
}

#[test]
fn a_value_that_is_judged_while_the_feed_names_its_tag_is_void_afterwards() {
    needs(Safeguard::VerdictIsDatedUnderLock, || {
        no_verdict_outlasts(|tags| {
            _ = tags.on_events(&[Event { node: 0, change: Change::Tag("sale".into()) }])
        })
    });
}

#[test]
fn a_value_that_is_judged_while_this_node_invalidates_its_tag_is_void_afterwards() {
    needs(Safeguard::VerdictIsDatedUnderLock, || {
        no_verdict_outlasts(|tags| _ = tags.void_here(&["sale".into()]))
    });
}
