//! Tests a block's probes all at once, where the CPU can. Its twin is [`bits_pass`].
#![allow(unsafe_code)]

use crate::cells::bits_pass;
use crate::{Blocks, Filter, KeyHash};

/// Chooses once for the whole lookup, which lets the kernel be inlined into it.
#[inline]
pub(crate) fn contains<B: Blocks>(filter: &Filter<B>, key: KeyHash) -> bool {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        // SAFETY: the CPU has AVX2.
        return unsafe { avx2::contains(filter, key) };
    }
    filter.contains_portable(key)
}

#[inline]
pub(crate) fn passes(block: &[u8; 64], pattern: u32, probes: u32) -> bool {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        // SAFETY: the CPU has AVX2.
        return unsafe { avx2::passes(block, pattern, probes) };
    }
    bits_pass(block, pattern, probes)
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::*;
    use std::mem::transmute;

    use crate::layout::SALTS;
    use crate::{Blocks, Filter, KeyHash};

    #[target_feature(enable = "avx2")]
    pub(super) fn contains<B: Blocks>(filter: &Filter<B>, key: KeyHash) -> bool {
        filter.contains_by(key, |block, pattern, probes| passes(block, pattern, probes))
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    pub(super) fn passes(block: &[u8; 64], pattern: u32, probes: u32) -> bool {
        // SAFETY: the sizes are equal, and any bytes are a valid vector.
        let ([low, high], [first, second]) = unsafe {
            (
                transmute::<[u8; 64], [__m256i; 2]>(*block),
                transmute::<[u32; 16], [__m256i; 2]>(SALTS),
            )
        };
        let (low, high) = (_mm256_castsi256_ps(low), _mm256_castsi256_ps(high));
        let eight = |salts| {
            // From the top, a product has one bit for the half of the block, three for the word
            // and five for the bit.
            let products = _mm256_mullo_epi32(_mm256_set1_epi32(pattern as i32), salts);
            let index = _mm256_srli_epi32::<28>(products);
            let words = _mm256_blendv_ps(
                _mm256_permutevar8x32_ps(low, index),
                _mm256_permutevar8x32_ps(high, index),
                _mm256_castsi256_ps(products),
            );
            let to_top =
                _mm256_andnot_si256(_mm256_srli_epi32::<23>(products), _mm256_set1_epi32(31));
            let tops = _mm256_sllv_epi32(_mm256_castps_si256(words), to_top);
            _mm256_movemask_ps(_mm256_castsi256_ps(tops)) as u32
        };
        let set = if probes > 8 { eight(first) | eight(second) << 8 } else { eight(first) };
        set.trailing_ones() >= probes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_its_twin() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut passed = 0;
        for _ in 0..2000 {
            let block = std::array::from_fn(|_| random.u8(..) | random.u8(..) | random.u8(..));
            let pattern = random.u32(..);
            for probes in 1..=16 {
                let expected = bits_pass(&block, pattern, probes);
                assert_eq!(passes(&block, pattern, probes), expected);
                passed += u32::from(expected);
            }
        }
        assert!((8_000..24_000).contains(&passed), "{passed}");
    }
}
