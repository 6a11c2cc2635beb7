//! How functions read their arguments and make their results.

use usher_core::json::Json;

use crate::cel::site::CallSite;
use crate::cel::{Error, Evaluated, Value};

/// The types of a call fit, and yet its values do not. No other function of the name gets to try.
pub const MISMATCH: Error<'static> = Error::Failed("no such overload");

/// Exactly `N` strings.
pub fn texts<'a, const N: usize>(arguments: &[Value<'a>]) -> Result<[&'a str; N], Error<'a>> {
    let mut found = [""; N];
    for (slot, argument) in found.iter_mut().zip(arguments) {
        let Value::String(text) = argument else { return Err(Error::NoOverload) };
        *slot = text;
    }
    if arguments.len() == N { Ok(found) } else { Err(Error::NoOverload) }
}

/// `N` strings, and the number after them if there is one.
pub fn texts_and_number<'a, const N: usize>(
    arguments: &[Value<'a>],
) -> Result<([&'a str; N], Option<i64>), Error<'a>> {
    match arguments {
        [leading @ .., Value::Int(number)] => Ok((texts(leading)?, Some(*number))),
        _ => Ok((texts(arguments)?, None)),
    }
}

/// The content of the first argument, which must be of the type `name`, and the other arguments.
pub fn receiver<'s, 'a>(
    name: &str,
    arguments: &'s [Value<'a>],
) -> Result<(Value<'a>, &'s [Value<'a>]), Error<'a>> {
    match arguments {
        [Value::Tagged(tagged), rest @ ..] if tagged.name == name => Ok((tagged.content, rest)),
        _ => Err(Error::NoOverload),
    }
}

/// The first argument, which must be a list, and the others.
pub fn list<'s, 'a>(arguments: &'s [Value<'a>]) -> Result<(Value<'a>, &'s [Value<'a>]), Error<'a>> {
    match arguments {
        [first, rest @ ..] if first.is_list() => Ok((*first, rest)),
        _ => Err(Error::NoOverload),
    }
}

/// A count in which a negative number, or none, means no limit.
pub fn limit(count: Option<i64>) -> usize {
    count.and_then(|count| count.try_into().ok()).unwrap_or(usize::MAX)
}

impl<'a> CallSite<'_, 'a> {
    /// The only argument, a string, with the cost of reading it spent.
    pub(super) fn read(&self, arguments: &[Value<'a>]) -> Result<&'a str, Error<'a>> {
        let [text] = texts(arguments)?;
        self.spend_on_text(text.len()).map(|()| text)
    }

    pub(super) fn keep(&self, text: &str) -> Result<&'a str, Error<'a>> {
        self.work(text.len()).map(|()| &*self.arena().alloc_str(text))
    }

    pub(super) fn string(&self, text: &str) -> Evaluated<'a> {
        self.keep(text).map(Value::String)
    }

    pub(super) fn bytes(&self, bytes: &[u8]) -> Evaluated<'a> {
        self.work(bytes.len()).map(|()| Value::Bytes(self.arena().alloc_slice_copy(bytes)))
    }

    pub(super) fn error(&self, cause: impl std::fmt::Display) -> Error<'a> {
        self.fail(format_args!("{cause}"))
    }

    /// Adds to a text that is being built, once that is paid for.
    pub(super) fn append(&self, text: &mut String, piece: &str) -> Result<(), Error<'a>> {
        self.work(1 + piece.len()).map(|()| text.push_str(piece))
    }

    /// A list, each item of which is paid for before it is kept.
    pub(super) fn collect(&self, items: impl IntoIterator<Item = Value<'a>>) -> Evaluated<'a> {
        let items = items.into_iter().map(|item| self.work(8).map(|()| item));
        Ok(Value::list(self.arena(), &items.collect::<Result<Vec<_>, _>>()?))
    }

    pub(super) fn json(&self, value: Value<'a>) -> Result<Json<'a>, Error<'a>> {
        self.weigh(value).and_then(|()| value.to_json(self.arena()))
    }
}
