//! One block's cells: bits from the low end of each byte, or counters with the low half first.

use crate::layout::probed;
use crate::{Kind, Shape};

/// A counter that has reached this has lost count, and stays.
const STUCK: u8 = 15;

fn counter(block: &[u8], cell: usize) -> u8 {
    block[cell / 2] >> (cell % 2 * 4) & STUCK
}

/// The value of one in the cell's half of its byte.
fn unit(cell: usize) -> u8 {
    1 << (cell % 2 * 4)
}

/// Tests every probe without a branch: at half fill each one is a coin toss to the CPU.
#[inline]
pub(crate) fn bits_pass(block: &[u8; 64], pattern: u32, probes: u32) -> bool {
    probed(pattern, probes).fold(1, |all, cell| all & (block[cell / 8] >> (cell % 8))) == 1
}

pub(crate) fn counters_pass(block: &[u8], pattern: u32, probes: u32) -> bool {
    probed(pattern, probes).all(|cell| counter(block, cell) > 0)
}

#[inline]
pub(crate) fn raise(shape: &Shape, block: &mut [u8], pattern: u32) {
    let cells = probed(pattern, shape.probes);
    match shape.kind {
        Kind::Bloom => cells.for_each(|cell| block[cell / 8] |= 1 << (cell % 8)),
        Kind::Counting => cells.for_each(|cell| {
            if counter(block, cell) < STUCK {
                block[cell / 2] += unit(cell);
            }
        }),
    }
}

/// Raises the cells for good.
pub(crate) fn stick(shape: &Shape, block: &mut [u8], pattern: u32) {
    match shape.kind {
        Kind::Bloom => raise(shape, block, pattern),
        Kind::Counting => {
            probed(pattern, shape.probes).for_each(|cell| block[cell / 2] |= STUCK * unit(cell));
        }
    }
}

/// For counters only.
pub(crate) fn lower(shape: &Shape, block: &mut [u8], pattern: u32) {
    for cell in probed(pattern, shape.probes) {
        if (1..STUCK).contains(&counter(block, cell)) {
            block[cell / 2] -= unit(cell);
        }
    }
}

/// The cells that are not zero.
pub(crate) fn in_use(kind: Kind, block: &[u8]) -> u32 {
    let count = |byte: &u8| match kind {
        Kind::Bloom => byte.count_ones(),
        Kind::Counting => u32::from(byte & STUCK > 0) + u32::from(byte >> 4 > 0),
    };
    block.iter().map(count).sum()
}
