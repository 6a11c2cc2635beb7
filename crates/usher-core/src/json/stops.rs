//! Where the plain runs of JSON strings end: at quotes, backslashes and control characters.
//!
//! They are found for the whole text at once. A search from each string's start would have to wait
//! for the end of the one before.

use wide::u8x16;

/// One bit for each byte of a text.
pub struct Stops(Vec<u64>);

impl Stops {
    pub fn of(text: &str) -> Self {
        // The padding is control characters, so that the end of the text is a stop too.
        let (whole, rest) = text.as_bytes().as_chunks();
        let mut last = [0; 64];
        last.split_at_mut(rest.len()).0.copy_from_slice(rest);
        let mut words = Vec::with_capacity(whole.len() + 1);
        words.extend(whole.iter().map(of_block));
        words.push(of_block(&last));
        Self(words)
    }

    /// The first one at `at` or after it.
    #[inline(always)]
    pub fn next(&self, mut at: usize) -> usize {
        while let Some(word) = self.0.get(at / 64) {
            match word >> (at % 64) {
                0 => at = (at | 63) + 1,
                rest => return at + rest.trailing_zeros() as usize,
            }
        }
        at
    }
}

/// The lowest bit is that of the first byte.
#[inline(always)]
fn of_block(block: &[u8; 64]) -> u64 {
    block.as_chunks().0.iter().rev().fold(0, |word, chunk| {
        let chunk = u8x16::from_array(*chunk);
        let controls = chunk.min(u8x16::splat(b' ' - 1)).simd_eq(chunk);
        let stops =
            chunk.simd_eq(u8x16::splat(b'"')) | chunk.simd_eq(u8x16::splat(b'\\')) | controls;
        word << 16 | u64::from(stops.to_bitmask() as u16)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_stop_is_the_one_that_a_plain_search_finds() {
        let mut rng = fastrand::Rng::with_seed(5);
        for length in (0..200).chain(0..200) {
            let rarity = rng.usize(1..150);
            let letter = |_| match rng.usize(..rarity) {
                0 => *rng.choice(&['"', '\\', '\0', '\x1f']).unwrap(),
                _ => *rng.choice(&[' ', '!', 'a', '\x7f', 'é']).unwrap(),
            };
            let text = String::from_iter((0..length).map(letter));
            let stops = Stops::of(&text);
            let bytes = text.as_bytes();
            for at in 0..=bytes.len() {
                let run = bytes[at..].iter().take_while(|it| !matches!(it, ..b' ' | b'"' | b'\\'));
                assert_eq!(stops.next(at), at + run.count(), "{text:?} at {at}");
            }
        }
    }
}
