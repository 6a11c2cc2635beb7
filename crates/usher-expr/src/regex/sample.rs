//! Makes a random text that a pattern matches. Policies make passwords with it.

use std::cell::Cell;

use regex_syntax::hir::{Class, Hir, HirKind};
use ring::hmac;
use usher_core::budget::{Budget, Halt};

/// The most copies that `*` and `+` make.
const MAX_REPEATS: u32 = 4096;

type Emit<'e> = &'e mut dyn FnMut(&str) -> Result<(), Halt>;

/// Gives `emit` the pieces of the text. The same `seed` and count of `draws` give the same text.
pub fn sample(
    pattern: &Hir,
    seed: &[u8],
    draws: &Cell<u64>,
    budget: &Budget<'_>,
    emit: Emit<'_>,
) -> Result<(), Halt> {
    Generator { key: hmac::Key::new(hmac::HMAC_SHA256, seed), draws, budget, emit }.write(pattern)
}

struct Generator<'g> {
    key: hmac::Key,
    draws: &'g Cell<u64>,
    budget: &'g Budget<'g>,
    emit: Emit<'g>,
}

impl Generator<'_> {
    /// A number below `bound`.
    fn draw(&self, bound: usize) -> Result<usize, Halt> {
        if bound <= 1 {
            return Ok(0);
        }
        self.budget.charge(32)?;
        let count = self.draws.replace(self.draws.get().wrapping_add(1));
        let tag = hmac::sign(&self.key, &count.to_le_bytes());
        let bits = tag.as_ref().first_chunk().copied().map_or(0, u64::from_le_bytes);
        Ok((bits % bound as u64) as usize)
    }

    fn write(&mut self, pattern: &Hir) -> Result<(), Halt> {
        self.budget.charge(1)?;
        match pattern.kind() {
            HirKind::Empty | HirKind::Look(_) | HirKind::Class(Class::Bytes(_)) => Ok(()),
            HirKind::Literal(literal) => (self.emit)(&String::from_utf8_lossy(&literal.0)),
            HirKind::Class(Class::Unicode(class)) => {
                self.budget.charge(class.ranges().len())?;
                let mut place = self.draw(class.iter().map(|range| range.len()).sum())?;
                for range in class.iter() {
                    if place < range.len() {
                        let chosen = char::from_u32(u32::from(range.start()) + place as u32);
                        return (self.emit)(chosen.unwrap_or(range.end()).encode_utf8(&mut [0; 4]));
                    }
                    place -= range.len();
                }
                Ok(())
            }
            HirKind::Repetition(repeat) => {
                let spread = repeat.max.unwrap_or(MAX_REPEATS).saturating_sub(repeat.min);
                let copies = repeat.min as usize + self.draw(spread as usize + 1)?;
                (0..copies).try_for_each(|_| self.write(&repeat.sub))
            }
            HirKind::Capture(group) => self.write(&group.sub),
            HirKind::Concat(parts) => parts.iter().try_for_each(|part| self.write(part)),
            HirKind::Alternation(choices) => {
                choices.get(self.draw(choices.len())?).map_or(Ok(()), |choice| self.write(choice))
            }
        }
    }
}
