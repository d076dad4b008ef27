//! The decision as a table. Times are in seconds.

use super::Decision::{CatchUp, Load, LoadIfFree, Serve, ServeAndRefresh, ServeOutdated};
use super::Occasion::{Cached, Fetched, Inspected, LoadFailed, Queried};
use super::*;

const fn at(seconds: i64) -> Moment {
    Moment(seconds * 1_000_000_000)
}

const SAFE: ServePolicy = ServePolicy {
    knows_all: false,
    consistency: Consistency::Safe,
    stale_while_revalidate: Duration::from_secs(10),
    stale_if_error: Duration::from_secs(50),
    early_refresh: 1.0,
};
const LOCAL: ServePolicy = ServePolicy { consistency: Consistency::Local, ..SAFE };
const STRICT: ServePolicy = ServePolicy { consistency: Consistency::Strict, ..SAFE };
const ALONE: ServePolicy = ServePolicy { knows_all: true, ..STRICT };

/// Fresh for 100 seconds and kept for 200, after a load of one second.
const VALUE: Candidate = Candidate {
    kind: Kind::Value,
    life: Life { born: at(0), fresh_until: at(100), keep_until: at(200) },
    stored: true,
    void: false,
    flaw: None,
    load_micros: 1_000_000,
};
const ABSENCE: Candidate = Candidate { kind: Kind::Absence, ..VALUE };
const VOID: Candidate = Candidate { void: true, ..VALUE };
const UNSTORED: Candidate = Candidate { stored: false, ..VALUE };
const SUSPECT: Candidate = Candidate { flaw: Some(Flaw::Suspect), ..VALUE };
const OUTDATED: Candidate = Candidate { flaw: Some(Flaw::Outdated), ..VALUE };
const CUT_SHORT: Candidate =
    Candidate { life: Life { keep_until: at(105), ..VALUE.life }, ..VALUE };

/// These start a refresh about 7 seconds before the deadline, and at no time.
const EAGER: Draw = Some(|| 0.999);
const IDLE: Draw = Some(|| 0.0);
const NO_DRAW_EXPECTED: Draw = Some(|| panic!("a draw was made"));

fn behind(now: i64) -> Situation {
    Situation { now: at(now), trusted_until: Moment::NEVER, caught_up: false }
}

fn caught_up(now: i64) -> Situation {
    Situation { caught_up: true, ..behind(now) }
}

/// The node's trust in the feed ran out after 20 seconds.
fn silent(now: i64) -> Situation {
    Situation { trusted_until: at(20), ..behind(now) }
}

fn joined(arrived: i64) -> Occasion {
    Occasion::Joined { arrived: at(arrived) }
}

fn stale(since: i64) -> Decision {
    Decision::ServeStale { since: at(since) }
}

fn unchecked(since: i64) -> Decision {
    Decision::ServeUnchecked { since: at(since) }
}

#[track_caller]
fn check(table: &[(ServePolicy, Candidate, Occasion, Situation, Decision)]) {
    for (row, &(policy, entry, occasion, situation, expected)) in table.iter().enumerate() {
        assert_eq!(decide(&policy, entry, occasion, situation), expected, "row {row}");
    }
}

#[test]
fn a_value_is_fresh_then_stale_then_loaded_and_an_absence_is_never_stale() {
    check(&[
        (SAFE, VALUE, Cached(None), behind(99), Serve),
        (SAFE, VALUE, Cached(None), behind(100), stale(100)),
        (SAFE, VALUE, Cached(None), behind(109), stale(100)),
        (SAFE, VALUE, Cached(None), behind(110), Load),
        (SAFE, CUT_SHORT, Cached(None), behind(105), Load),
        (SAFE, ABSENCE, Cached(None), caught_up(99), Serve),
        (SAFE, ABSENCE, Cached(None), caught_up(100), Load),
    ]);
}

#[test]
fn only_a_value_near_its_end_is_refreshed_early() {
    check(&[
        (SAFE, VALUE, Cached(NO_DRAW_EXPECTED), behind(69), Serve),
        (SAFE, VALUE, Cached(EAGER), behind(90), Serve),
        (SAFE, VALUE, Cached(EAGER), behind(95), ServeAndRefresh),
        (SAFE, VALUE, Cached(IDLE), behind(95), Serve),
        (SAFE, VALUE, Cached(NO_DRAW_EXPECTED), behind(100), stale(100)),
        (SAFE, ABSENCE, Cached(NO_DRAW_EXPECTED), caught_up(95), Serve),
        (SAFE, VALUE, Fetched(EAGER), behind(95), ServeAndRefresh),
        (SAFE, VALUE, Fetched(None), behind(95), Serve),
    ]);
}

#[test]
fn the_consistency_says_who_must_catch_up() {
    check(&[
        (LOCAL, VALUE, Cached(None), behind(1), Serve),
        (LOCAL, ABSENCE, Cached(None), behind(1), Serve),
        (SAFE, VALUE, Cached(None), behind(1), Serve),
        (SAFE, ABSENCE, Cached(None), behind(1), CatchUp),
        (SAFE, ABSENCE, joined(1), behind(2), CatchUp),
        (STRICT, VALUE, Cached(None), behind(1), CatchUp),
        (STRICT, VALUE, joined(1), behind(2), CatchUp),
        (STRICT, VALUE, Cached(None), caught_up(1), Serve),
        (STRICT, ABSENCE, Queried, behind(1), Serve),
        (STRICT, ABSENCE, Fetched(None), behind(1), Serve),
        (ALONE, ABSENCE, Cached(None), behind(1), Serve),
    ]);
}

#[test]
fn silence_from_the_feed_makes_a_value_stale_until_its_ttl() {
    let never_stale = ServePolicy { stale_while_revalidate: Duration::ZERO, ..SAFE };
    let loaded_meanwhile = Candidate { life: VALUE.life.fresh_at_most_until(at(30)), ..UNSTORED };
    check(&[
        (SAFE, VALUE, Cached(None), silent(19), Serve),
        (SAFE, VALUE, Cached(None), silent(20), unchecked(20)),
        (SAFE, VALUE, Cached(None), silent(99), unchecked(20)),
        (SAFE, VALUE, Cached(None), silent(100), Load),
        (never_stale, VALUE, Cached(None), silent(20), Load),
        (STRICT, VALUE, Cached(None), silent(20), CatchUp),
        (SAFE, loaded_meanwhile, Cached(None), silent(149), unchecked(30)),
        (SAFE, loaded_meanwhile, Cached(None), silent(150), Load),
        (SAFE, loaded_meanwhile, Cached(None), behind(31), stale(30)),
        (SAFE, UNSTORED, Cached(None), silent(30), Serve),
        (LOCAL, ABSENCE, Cached(None), silent(20), Load),
    ]);
}

#[test]
fn a_flights_result_is_fresh_if_it_was_so_when_the_reader_arrived() {
    check(&[
        (SAFE, VALUE, joined(19), silent(25), Serve),
        (SAFE, VALUE, joined(20), silent(25), stale(20)),
        (SAFE, VALUE, joined(150), caught_up(160), Serve),
        (LOCAL, ABSENCE, joined(20), silent(25), CatchUp),
    ]);
}

#[test]
fn a_failed_load_falls_back_on_a_value_within_its_window() {
    check(&[
        (SAFE, VALUE, LoadFailed, behind(50), stale(100)),
        (SAFE, VALUE, LoadFailed, behind(149), stale(100)),
        (SAFE, VALUE, LoadFailed, behind(150), Load),
        (SAFE, ABSENCE, LoadFailed, caught_up(50), Load),
        (STRICT, VALUE, LoadFailed, caught_up(50), Load),
    ]);
}

#[test]
fn a_void_entry_is_served_only_to_those_whose_query_it_answers() {
    for occasion in [Cached(None), Fetched(None), joined(1), LoadFailed, Inspected] {
        check(&[(SAFE, VOID, occasion, caught_up(2), Load)]);
    }
    check(&[(SAFE, VOID, Queried, behind(2), Serve)]);
}

#[test]
fn an_inspection_takes_the_longer_window_and_never_catches_up() {
    check(&[
        (STRICT, VALUE, Inspected, behind(99), Serve),
        (SAFE, VALUE, Inspected, behind(149), stale(100)),
        (SAFE, VALUE, Inspected, behind(150), Load),
        (SAFE, ABSENCE, Inspected, behind(100), Load),
    ]);
}

#[test]
fn a_suspect_value_is_only_a_fallback() {
    let no_fallback = ServePolicy { stale_if_error: Duration::ZERO, ..SAFE };
    let absence = Candidate { kind: Kind::Absence, ..SUSPECT };
    check(&[
        (SAFE, SUSPECT, Cached(NO_DRAW_EXPECTED), behind(95), LoadIfFree),
        (SAFE, SUSPECT, Cached(None), behind(149), LoadIfFree),
        (SAFE, SUSPECT, Cached(None), behind(150), Load),
        (SAFE, SUSPECT, Cached(None), silent(20), unchecked(20)),
        (SAFE, SUSPECT, Fetched(None), behind(1), LoadIfFree),
        (SAFE, SUSPECT, joined(1), caught_up(2), Load),
        (SAFE, SUSPECT, Queried, behind(1), Serve),
        (SAFE, SUSPECT, LoadFailed, behind(1), stale(100)),
        (SAFE, SUSPECT, Inspected, behind(1), stale(1)),
    ]);
    for occasion in [Cached(None), Fetched(None), joined(1), LoadFailed, Inspected] {
        check(&[
            (LOCAL, absence, occasion, caught_up(2), Load),
            (ALONE, SUSPECT, occasion, caught_up(2), Load),
            (no_fallback, SUSPECT, occasion, caught_up(2), Load),
        ]);
    }
}

#[test]
fn an_outdated_value_is_served_while_it_is_replaced() {
    let absence = Candidate { kind: Kind::Absence, ..OUTDATED };
    check(&[
        (SAFE, OUTDATED, Cached(None), behind(1), ServeOutdated),
        (SAFE, OUTDATED, Cached(None), behind(100), stale(100)),
        (SAFE, OUTDATED, Fetched(None), behind(1), ServeOutdated),
        (SAFE, OUTDATED, joined(1), behind(2), Serve),
        (STRICT, OUTDATED, Cached(None), caught_up(1), Load),
        (STRICT, absence, Cached(None), caught_up(1), Serve),
    ]);
}

#[test]
fn what_is_plainly_served_is_served_whatever_is_drawn() {
    let mut plain = 0;
    for policy in [SAFE, LOCAL, STRICT, ALONE] {
        for entry in [VALUE, ABSENCE, VOID, UNSTORED, SUSPECT, OUTDATED, CUT_SHORT] {
            let situations = (0..220).flat_map(|now| [behind(now), silent(now)]);
            for situation in situations.filter(|it| policy.plainly_serves(&entry, *it)) {
                assert_eq!(decide(&policy, entry, Cached(NO_DRAW_EXPECTED), situation), Serve);
                plain += 1;
            }
        }
    }
    // Three policies and three entries, for 70 seconds with the feed and 20 without.
    assert_eq!(plain, 3 * 3 * 90);
}
