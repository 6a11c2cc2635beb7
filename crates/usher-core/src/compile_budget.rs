//! Bounds the memory that compiling one policy takes, and with that its time.
//!
//! The document itself is [weighed](weight) before the compile. Whatever can grow past a multiple
//! of that, such as a parser of expressions, calls [`charge`] first. The budget belongs to the
//! thread, so no parser can be reached on a path that forgets it. Amounts are estimates that err on
//! the high side, and the same in every process.

use std::cell::Cell;

use super::json::Json;
use super::program::Target;

/// What a value of a document takes in all the forms that it has during a compile.
const VALUE_BYTES: usize = 256;
/// A map may be a rule, a filter or a condition, whose compiled forms are large.
const MAP_BYTES: usize = 768;
/// The lists whose items take far more than their text, by key.
const LARGE_ITEMS: [(&str, usize); 2] = [("rules", 4096), ("kinds", Target::BYTES)];
/// Text is copied into the compiled form, messages and digests.
const TEXT_COPIES: usize = 4;

thread_local! {
    /// The bytes that are left, which are negative once the limit is passed. Absent outside a compile.
    static LEFT: Cell<Option<isize>> = const { Cell::new(None) };
}

/// The compile is past its limit. Its result is thrown away, so it may end in any way that is quick.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the policy is past the limit of its memory")]
pub struct Exhausted;

/// Runs `compile`, and tells how many bytes it has charged if they are within `limit`.
pub fn within<T>(limit: usize, compile: impl FnOnce() -> T) -> (T, Result<usize, Exhausted>) {
    /// Threads are reused, also after a panic.
    struct Restore(Option<isize>);
    impl Drop for Restore {
        fn drop(&mut self) {
            LEFT.set(self.0);
        }
    }
    let limit = isize::try_from(limit).unwrap_or(isize::MAX);
    let _outer = Restore(LEFT.replace(Some(limit)));
    let result = compile();
    let left = LEFT.get().filter(|left| *left >= 0).ok_or(Exhausted);
    (result, left.map(|left| limit.abs_diff(left)))
}

/// Pays for memory that is about to be taken. Outside a compile it does nothing.
pub fn charge(bytes: usize) -> Result<(), Exhausted> {
    let Some(left) = LEFT.get() else { return Ok(()) };
    let left = left.saturating_sub_unsigned(bytes);
    LEFT.set(Some(left));
    if left < 0 { Err(Exhausted) } else { Ok(()) }
}

/// The bytes that compiling `document` takes, apart from what its texts are parsed into.
pub fn weight(document: Json<'_>) -> usize {
    weight_at(document, 0)
}

/// The same for a value whose path is `path` bytes long. Each field that is read holds its path.
fn weight_at(value: Json<'_>, path: usize) -> usize {
    let items = value.items().iter().map(|item| weight_at(*item, path + 8));
    let members = value.members().iter().map(|(key, value)| member_weight(key, *value, path));
    let own = if matches!(value, Json::Object(_)) { MAP_BYTES } else { VALUE_BYTES };
    items.chain(members).fold(own + path + TEXT_COPIES * value.text().len(), usize::saturating_add)
}

/// The same for a member of the map at `path`.
pub fn member_weight(key: &str, value: Json<'_>, path: usize) -> usize {
    let item_bytes =
        LARGE_ITEMS.iter().find(|(list, _)| *list == key).map_or(0, |(_, bytes)| *bytes);
    let own = TEXT_COPIES * key.len() + item_bytes * value.items().len();
    weight_at(value, path + 1 + key.len()).saturating_add(own)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_budget_stays_exhausted_and_ends_with_its_compile() {
        assert_eq!(within(10, || charge(10)), (Ok(()), Ok(10)));
        let (charges, total) = within(10, || [charge(11), charge(0)]);
        assert_eq!((charges, total), ([Err(Exhausted); 2], Err(Exhausted)));
        assert_eq!(charge(usize::MAX), Ok(()));
    }
}
