use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn hash(n: u64) -> KeyHash {
    KeyHash::new(&n.to_le_bytes(), 1)
}

fn filter(kind: Kind, capacity: u64, rate: f64, max_sub_filters: u32) -> Filter {
    Filter::new(Recipe::new(kind, capacity, rate, max_sub_filters).unwrap()).unwrap()
}

fn is_outgrown(filter: &Filter) -> bool {
    filter.recipe().is_outgrown(filter.sub_filters().map(|(sub, _)| sub))
}

/// The vectors of `docs/formats.md`, worked out from its text with the C library's XXH3.
#[test]
fn the_layout_is_the_documented_one() {
    type Vector = (&'static str, u64, [u32; 3], Place, [&'static [usize]; 2]);
    let vectors: [Vector; 3] = [
        (
            "42",
            0,
            [1, 100, 3],
            Place { split: 0, blocks: [7, 68] },
            [&[315, 452, 313], &[46, 137, 415]],
        ),
        (
            "",
            1,
            [3, 4000, 6],
            Place { split: 1, blocks: [555, 3392] },
            [&[204, 31, 510, 127, 149, 352], &[201, 261, 28, 392, 322, 345]],
        ),
        (
            "Åsa,7",
            0x0123_4567_89ab_cdef,
            [23_000, 4095, 9],
            Place { split: 16_600, blocks: [1642, 1657] },
            [
                &[480, 294, 231, 124, 163, 358, 45, 337, 21],
                &[206, 376, 295, 2, 147, 27, 151, 273, 308],
            ],
        ),
    ];
    for (key, seed, [splits, split_blocks, probes], place, cells) in vectors {
        for (kind, width) in [(Kind::Bloom, 1), (Kind::Counting, 4)] {
            let key = KeyHash::new(key.as_bytes(), seed);
            let shape = Shape::from_parts(kind, splits, split_blocks, probes).unwrap();
            assert_eq!(shape.place(key), place);
            let mut expected = vec![0u8; shape.split_bytes()];
            for (block, cells) in place.blocks.into_iter().zip(cells) {
                for bit in cells.iter().map(|cell| (block as usize * 512 + cell) * width) {
                    expected[bit / 8] |= 1 << (bit % 8);
                }
            }
            let mut group = Dense::new(shape, place.split..place.split + 1).unwrap();
            group.extend(&[key]);
            assert!(group.split(place.split) == expected);
        }
    }
}

#[test]
fn one_full_filter_is_within_six_percent_of_the_classic_size() {
    for rate in [1e-2, 1e-3, 1e-4, 1e-5] {
        let keys = 10_000_000_000;
        let shape = Recipe::new(Kind::Bloom, keys, rate, 1).unwrap().sub_filter(0).shape;
        let classic = -f64::ln(rate) / 2f64.ln().powi(2);
        let ours = shape.bytes() as f64 * 8.0 / keys as f64;
        assert!(ours > classic && ours < classic * 1.06, "{rate}: {ours} against {classic}");
        assert!(shape.fp_rate(keys) <= rate);
    }
}

#[test]
fn the_rates_of_full_sub_filters_sum_to_the_target() {
    for (rate, most) in [(0.5, 1), (1e-2, 2), (1e-4, 6), (1e-9, 16)] {
        let recipe = Recipe::new(Kind::Bloom, 100_000, rate, most).unwrap();
        let subs = (0..most).map(|index| recipe.sub_filter(index));
        let sum: f64 = subs.map(|sub| sub.shape.fp_rate(sub.capacity)).sum();
        assert!(sum <= rate * 1.001 && sum > rate * 0.9, "{sum} for {rate}");
    }
}

#[test]
fn impossible_numbers_are_refused_by_name() {
    let refusal = |keys, rate, most| Recipe::new(Kind::Bloom, keys, rate, most).unwrap_err();
    for rate in [0.0, 1.0, 2.0, -1.0, f64::NAN] {
        assert!(refusal(10, rate, 6).to_string().contains("fp_rate"));
    }
    for keys in [0, u64::MAX] {
        assert!(refusal(keys, 0.01, 6).to_string().contains("capacity"));
    }
    for most in [0, 17] {
        assert!(refusal(10, 0.01, most).to_string().contains("max_sub_filters"));
    }
    let vast = Recipe::new(Kind::Counting, 10_000_000_000_000, 1e-9, 6).unwrap();
    let needed = vast.sub_filter(0).shape.bytes();
    assert_eq!(Filter::<Dense>::new(vast).err(), Some(Error::Memory(needed)));
    assert!(Shape::from_parts(Kind::Counting, 1, 4096, 6).is_err());
}

/// `benches/rates.rs` does this with more lookups, down to 1e-5.
#[test]
fn a_full_filter_and_a_grown_one_keep_every_key_and_their_rate() {
    for rate in [1e-2, 1e-3, 1e-4] {
        for (capacity, most, subs) in [(20_000, 1, 1), (1000, 6, 5)] {
            let (mut filter, lookups) = (filter(Kind::Bloom, capacity, rate, most), 20.0 / rate);
            (0..20_000).for_each(|n| _ = filter.insert(hash(n)));
            assert!((0..20_000).all(|n| filter.contains(hash(n))));
            assert_eq!((filter.sub_filters().len(), is_outgrown(&filter)), (subs, false));
            let passed = (0..lookups as u64).filter(|n| filter.contains(hash(!n))).count();
            assert!(passed < 20 + 15, "{rate}: {passed} passed");
            assert!((0.3..0.55).contains(&filter.fill()), "{}", filter.fill());
        }
    }
}

#[test]
fn at_the_cap_it_asks_for_a_rebuild_and_loses_nothing() {
    let mut filter = filter(Kind::Bloom, 10, 0.01, 3);
    (0..1000).for_each(|n| _ = filter.insert(hash(n)));
    assert_eq!((filter.sub_filters().len(), is_outgrown(&filter)), (3, true));
    assert!((0..1000).all(|n| filter.contains(hash(n))));
}

#[test]
fn counters_forget_unless_they_are_full_or_pinned() {
    let mut filter = filter(Kind::Counting, 1000, 1e-4, 6);
    for (key, times) in [(1, 3), (2, 300)] {
        (0..times).for_each(|_| _ = filter.insert(hash(key)));
        (0..times).for_each(|_| assert!(filter.remove(hash(key))));
    }
    filter.pin(hash(3));
    filter.remove(hash(3));
    assert_eq!([1, 2, 3].map(|key| filter.contains(hash(key))), [false, true, true]);
    assert!(!filter.remove(hash(4)));
}

#[test]
fn groups_and_fetched_blocks_agree_with_the_whole() {
    let recipe = Recipe::new(Kind::Counting, 300_000, 1e-4, 1).unwrap();
    let (sub, keys) = (recipe.sub_filter(0), (0..500).map(hash).collect::<Vec<_>>());
    let mut whole = Dense::new(sub.shape, 0..3).unwrap();
    for splits in [0..2, 2..3] {
        let mut group = Dense::new(sub.shape, splits.clone()).unwrap();
        group.extend(&keys);
        splits.for_each(|split| whole.set_split(split, group.split(split)).unwrap());
    }
    let mut fetched = Sparse::new(sub.shape);
    for Place { split, blocks } in (0..1000).map(|n| sub.shape.place(hash(n))) {
        for block in blocks {
            let bytes = whole.split(split)[block as usize * 256..][..256].to_vec();
            fetched.set_block(split, block, bytes).unwrap();
        }
    }
    let mut whole = Filter::from_dense(recipe, vec![(sub, whole)]).unwrap();
    let mut view = Filter::from_sparse(recipe, vec![(sub, fetched)]).unwrap();
    for n in 0..1000 {
        assert_eq!([whole.insert(hash(n)), view.insert(hash(n))], [n >= 500; 2]);
    }
    let (whole, view) = (whole.sub_filters().next().unwrap(), view.sub_filters().next().unwrap());
    assert!(view.1.changed().count() > 1000);
    for (split, block, bytes) in view.1.changed() {
        assert_eq!(bytes, &whole.1.split(split)[block as usize * 256..][..256]);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), cases: 64, ..Default::default()
    })]

    /// Tiny filters at loose rates, so that keys share cells and sub-filters claim falsely.
    #[test]
    fn no_key_is_lost(
        counting: bool,
        capacity in 1..60u64,
        rate in 0.01..0.5,
        most in 1..5u32,
        steps in prop::collection::vec((0..300u64, 0..3), 1..1500),
    ) {
        let kind = if counting { Kind::Counting } else { Kind::Bloom };
        let (mut filter, mut counts) = (filter(kind, capacity, rate, most), BTreeMap::new());
        for (step, (key, action)) in steps.into_iter().enumerate() {
            let count = counts.entry(key).or_insert(0);
            if action == 0 && *count > 0 {
                filter.remove(hash(key));
                *count -= 1;
            } else {
                filter.insert(hash(key));
                *count += 1;
            }
            for (key, count) in counts.iter().filter(|_| step % 50 == 0) {
                prop_assert!(*count == 0 || filter.contains(hash(*key)));
            }
        }
    }
}
