//! The key parsers of the server and the library: a canonical key is its own canonical form.
#![no_main]

#[allow(dead_code)]
#[path = "../../crates/seawall-server/src/collation.rs"]
mod collation;
#[path = "../../crates/seawall-server/src/digest.rs"]
mod digest;
#[allow(dead_code)]
#[path = "../../crates/seawall-server/src/key.rs"]
mod key;

use std::sync::LazyLock;

use collation::{Collation, Known};
use key::KeyType::*;
use key::{KeySpec, KeyType};
use seawall::{CaseBlind, Key, MAX_KEY_BYTES};

/// Has case, an accent, an ignored letter, one that weighs as two, and a second kind of space.
static COLLATION: LazyLock<Known> = LazyLock::new(|| {
    let weights: [&[u8]; 8] = [b"aa", b"aa", b"aa", b"", b"ss", b"ssss", b"  ", b"  "];
    let weights: Vec<_> = "aAä\u{1}sß \u{a0}".chars().zip(weights.map(Vec::from)).collect();
    Known::new(Collation::from_weights("fuzz", true, &weights))
});

fn kind(byte: &u8) -> KeyType {
    let numbers = [Int, Unsigned, WideInt, IntOrText];
    let texts = [Text, TextNocase, TextAsciiNocase, TextPadded, Collated(*COLLATION)];
    let all = [&numbers[..], &texts, &[Uuid, UuidOrText, Date, MysqlDate]].concat();
    all[usize::from(*byte) % all.len()]
}

fn at_the_door(spec: &KeySpec, text: &str) {
    let Ok(key) = spec.canonical(text) else { return };
    let parts = spec.parts(&key).expect("a canonical key splits");
    assert_eq!(spec.join(&parts).expect("its parts join"), key);
    // Folding can lengthen a key past the limit, and the library then refuses it.
    if key.len() <= MAX_KEY_BYTES {
        assert_eq!(spec.canonical(&key).expect("a canonical key passes"), key);
    }
}

fn in_the_library<K: Key>(text: &str) {
    if let Ok(key) = K::parse(text) {
        assert!(K::parse(&key.canonical()).is_ok_and(|again| again == key));
    }
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some(([count, kinds @ ..], text)) = data.split_first_chunk::<4>() else { return };
    let Ok(text) = str::from_utf8(text) else { return };
    at_the_door(&KeySpec(kinds.iter().take(usize::from(count % 3) + 1).map(kind).collect()), text);
    in_the_library::<i64>(text);
    in_the_library::<uuid::Uuid>(text);
    in_the_library::<(u8, CaseBlind, String)>(text);
    in_the_library::<Vec<(i128, String)>>(text);
});
