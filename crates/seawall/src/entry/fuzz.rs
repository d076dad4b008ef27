//! What must hold for anything that a store hands back. The fuzz target `entry` and a property
//! test both run it. No ordinary build has this module.

use std::time::Duration;

use bytes::{Buf, Bytes};

use super::{Entry, encode};
use crate::clock::Moment;
use crate::read::early_refresh;
use crate::store::Record;
use crate::{Lookup, Source, Value};

/// Takes a record's numbers from the first 29 bytes, and its value, a `V` or not, from the rest. Text
/// is also read as an entry's field.
pub fn stored_entry<V: Value>(data: &[u8]) {
    if let Some(record) = str::from_utf8(data).ok().and_then(|it| Record::of_stored(it, None, 0)) {
        check::<V>(record);
    }
    let Some((mut numbers, value)) = data.split_at_checked(29) else { return };
    check::<V>(Record {
        bytes: (numbers.get_u8() > 0).then(|| Bytes::copy_from_slice(value)),
        version: 1,
        age_ms: numbers.get_i64(),
        fresh_ms: numbers.get_i64(),
        keep_ms: numbers.get_i64(),
        load_micros: numbers.get_u32(),
    });
}

fn check<V: Value>(record: Record) {
    let (at, now) = (Moment(1 << 40), Moment(1 << 41));
    let Some((entry, position)) = Entry::<V>::decode(&record, at) else { return };
    assert_eq!(entry.is_absence(), record.bytes.is_none(), "bad bytes are never an absence");
    assert!(entry.life.fresh_until <= entry.life.keep_until);

    // All that a read works out from the times.
    entry.life.at(now, Duration::from_secs(600));
    early_refresh::is_near(&entry.life, now);
    let load_time = Duration::from_micros(entry.load_micros.into());
    early_refresh::is_due(&entry.life, now, load_time, 1.0, 0.5);
    assert!(!Lookup::fresh(entry.clone(), Source::Store, now).is_stale());
    assert!(Lookup::stale(entry.clone(), Source::Store, entry.life.fresh_until, now).is_stale());

    if let Some(value) = &entry.value {
        let bytes = encode(&**value, position, u64::MAX).expect("what was decoded can be encoded");
        assert!(Entry::<V>::decode(&Record { bytes: Some(bytes), ..record }, at).is_some());
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    fn time() -> impl Strategy<Value = i64> {
        prop_oneof![Just(i64::MIN), Just(i64::MAX), -9..9i64, any::<i64>()]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_record_panics(kind in 0..2u8, times in [time(), time(), time()], rest: [u8; 24]) {
            let [born, fresh, keep] = times;
            super::stored_entry::<i64>(format!("1 {born} {fresh} {keep} 9/mark").as_bytes());
            let times = times.map(i64::to_be_bytes).concat();
            super::stored_entry::<i64>(&[&[kind][..], &times, &rest].concat());
        }
    }
}
