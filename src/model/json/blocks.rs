//! Testing 64 bytes of a text at once, with one bit for each answer.

use wide::u8x16;

pub type Block = [u8; 64];

/// The whole blocks of `text`, and its rest padded with at least one zero.
#[inline(always)]
pub fn blocks(text: &[u8]) -> (&[Block], Block) {
    let (whole, rest) = text.as_chunks();
    let mut last = [0; 64];
    last.split_at_mut(rest.len()).0.copy_from_slice(rest);
    (whole, last)
}

/// The lowest bit is that of the first byte.
#[inline(always)]
pub fn bits(block: &Block, test: impl Fn(u8x16) -> u8x16) -> u64 {
    block.as_chunks().0.iter().rev().fold(0, |word, chunk| {
        word << 16 | u64::from(test(u8x16::from_array(*chunk)).to_bitmask() as u16)
    })
}

#[inline(always)]
pub fn equal(chunk: u8x16, byte: u8) -> u8x16 {
    chunk.simd_eq(u8x16::splat(byte))
}
