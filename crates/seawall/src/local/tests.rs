//! `scripts/check-memory` runs these under Valgrind too.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};

use super::Local;
use crate::Packed;
use crate::entry::Entry;
use crate::packed::Packing;
use crate::schedules::entry;

/// It is packed unless it starts with a star.
#[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize)]
struct Text(String);

impl Packed for Text {
    fn body(&self) -> &[u8] {
        self.0.as_bytes()
    }

    fn is_only_body(&self) -> bool {
        !self.0.starts_with('*')
    }

    fn from_body(body: &[u8]) -> Self {
        Self(String::from_utf8(body.into()).unwrap())
    }
}

fn of_numbers(memory: u64) -> Local<u64, u64> {
    Local::new(memory, Arc::default(), None)
}

fn of_text(memory: u64) -> Local<String, Text> {
    Local::new(memory, Arc::default(), Some(Packing::new()))
}

fn sized(value: u64, size: u32) -> Entry<u64> {
    Entry { size, ..entry(value) }
}

fn text(value: Option<String>, version: u64) -> Entry<Text> {
    let Entry { life, load_micros, stored, heard, .. } = entry(0);
    let (size, value) =
        (value.as_ref().map_or(0, String::len) as u32, value.map(Text).map(Arc::new));
    Entry { value, life, version, size, load_micros, stored, heard, tagged: None }
}

/// Some are too long to be packed, and one is empty.
fn key(number: usize) -> String {
    number.to_string().repeat([number.min(1), 1, 1, 130][number % 4])
}

#[test]
fn any_changes_leave_only_the_latest_entries_and_exact_books() {
    for seed in 0..6 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut memory, mut latest) = (200_000, HashMap::new());
        let local = of_text(memory);
        for step in 0..5000 {
            let key = key(random.usize(..1000));
            match random.u32(..2000) {
                0 => _ = (local.clear(), latest.clear()),
                1 => {
                    memory = random.u64(..400_000);
                    local.resize(memory);
                }
                2..300 => _ = (local.remove(&key), latest.remove(&key)),
                300..1200 => {
                    let most = if random.u8(..30) == 0 { 70_000 } else { 300 };
                    let value = ["a", "b", "*"]
                        .get(random.usize(..4))
                        .map(|it| it.repeat(random.usize(..most)));
                    local.keep(&key, text(value.clone(), step));
                    latest.insert(key, (step, value));
                }
                _ => {
                    let found =
                        local.get(&key).map(|it| (it.version, it.value.map(|it| it.0.clone())));
                    assert!(
                        found.is_none_or(|found| latest.get(&key) == Some(&found)),
                        "seed {seed}"
                    );
                }
            }
            assert!(local.size().1 <= memory, "seed {seed}");
        }
        let held = (0..1000).filter(|number| local.get(&key(*number)).is_some()).count();
        assert_eq!([local.all().count(), local.size().0 as usize], [held; 2], "seed {seed}");
        local.resize(0);
        assert_eq!(local.size(), (0, 0), "seed {seed}");
    }
}

#[test]
fn readers_see_only_whole_values_while_writers_replace_evict_and_clear() {
    let (local, is_done) = (of_text(100_000), AtomicBool::new(false));
    let read = || {
        while !is_done.load(SeqCst) {
            let key = key(fastrand::usize(..500));
            local.visit(|tier| {
                let Some(found) = tier.get(local.hash(&key), &key, Some(&key)) else { return };
                std::thread::yield_now();
                let body = found.body(Text::body).unwrap();
                assert!(body.ends_with(format!("{key} {}", found.facts().version).as_bytes()));
            });
        }
    };
    let write = |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        for step in 0..5000 {
            let key = key(random.usize(..500));
            match random.u32(..500) {
                0 => _ = local.clear(),
                1..50 => local.remove(&key),
                kind => {
                    let value = format!("{}{key} {step}", if kind % 2 == 0 { "*" } else { "" });
                    local.keep(&key, text(Some(value), step));
                }
            }
            if step % 50 == 0 {
                std::thread::yield_now();
            }
        }
    };
    std::thread::scope(|scope| {
        let _readers = [scope.spawn(read), scope.spawn(read)];
        let ends = [1, 2].map(|seed| scope.spawn(move || write(seed))).map(|it| it.join());
        is_done.store(true, SeqCst);
        assert!(ends.iter().all(Result::is_ok));
    });
}

#[test]
fn keys_that_are_read_once_push_out_none_that_was_read_again() {
    let local = of_numbers(100_000);
    for key in 100..300 {
        local.keep(&key, sized(key, 100));
        local.get(&key);
    }
    (1000..5000).for_each(|key| local.keep(&key, sized(key, 100)));
    assert!((100..300).filter(|key| local.get(key).is_some()).count() >= 198);
}

#[test]
fn a_tier_that_never_fills_drops_the_ids_of_removed_entries() {
    let local = of_numbers(1 << 30);
    for key in 0..5000 {
        local.keep(&key, entry(key));
        local.remove(&key.wrapping_sub(10));
    }
    assert!(local.change(|turn| turn.books.values.ids()) < 100);
}

#[test]
fn a_reader_that_stalls_holds_back_a_bounded_size() {
    let (local, value) = (of_numbers(16 << 20), Arc::new(0));
    let replace = || {
        (0..100).for_each(|_| {
            local.keep(&7, Entry { value: Some(value.clone()), ..sized(0, 1 << 20) })
        });
        Arc::strong_count(&value) - 1
    };
    assert_eq!(replace(), 1);
    local.visit(|_| {
        let unfreed = std::thread::scope(|scope| scope.spawn(replace).join().unwrap());
        assert!((16..=18).contains(&unfreed), "{unfreed}");
        assert!(local.get(&7).is_none(), "the old value must go, even if the new one is not kept");
    });
    assert_eq!(replace(), 1);
}

#[test]
fn readers_go_on_while_a_writer_stalls() {
    let local = of_numbers(1 << 20);
    local.keep(&7, entry(1));
    let read = || local.get(&7).is_some();
    assert!(local.change(|_| std::thread::scope(|scope| scope.spawn(read).join().unwrap())));
}

#[test]
fn a_large_clear_frees_nothing_until_the_sweep_and_waits_for_no_reader() {
    let (local, value) = (of_numbers(1 << 30), Arc::new(0));
    (0..5000).for_each(|key| local.keep(&key, Entry { value: Some(value.clone()), ..entry(0) }));
    let ((entered, has_entered), (leave, may_leave)) = (mpsc::channel(), mpsc::channel::<()>());
    std::thread::scope(|scope| {
        let local = &local;
        scope.spawn(move || local.visit(|_| (entered.send(()), may_leave.recv())));
        has_entered.recv().unwrap();
        assert!(local.clear() && local.get(&7).is_none() && local.index.free_large());
        drop(leave);
    });
    local.keep(&7, entry(1));
    assert_eq!(Arc::strong_count(&value), 5001);
    local.sweep();
    assert_eq!((Arc::strong_count(&value), local.size().0), (1, 1));
}
