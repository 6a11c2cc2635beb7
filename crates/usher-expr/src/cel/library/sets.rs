//! cel-go's sets, which are lists whose order and repeats do not count.

use super::Function;
use crate::cel::site::CallSite;
use crate::cel::{Error, Value};

const TEST: &[&str] = &["list<A> list<A> -> bool"];

pub const FUNCTIONS: &[Function] = &[
    Function::new("sets.contains", TEST, |site, arguments| {
        let (whole, part) = pair(site, arguments, 1)?;
        Ok(Value::Bool(!any(site, part, whole, false)?))
    }),
    Function::new("sets.equivalent", TEST, |site, arguments| {
        let (a, b) = pair(site, arguments, 2)?;
        Ok(Value::Bool(!any(site, a, b, false)? && !any(site, b, a, false)?))
    }),
    Function::new("sets.intersects", TEST, |site, arguments| {
        let (a, b) = pair(site, arguments, 1)?;
        Ok(Value::Bool(any(site, a, b, true)?))
    }),
];

/// The two lists, with the cost of comparing all their items spent for each pass.
fn pair<'a>(
    site: &CallSite<'_, 'a>,
    arguments: &[Value<'a>],
    passes: usize,
) -> Result<(Value<'a>, Value<'a>), Error<'a>> {
    match *arguments {
        [a, b] if a.is_list() && b.is_list() => {
            site.spend(1 + passes * a.count() * b.count()).map(|()| (a, b))
        }
        _ => Err(Error::NoOverload),
    }
}

/// Whether any of `items` is in `set`, or with `present` false, is missing from it.
fn any<'a>(
    site: &CallSite<'_, 'a>,
    items: Value<'a>,
    set: Value<'a>,
    present: bool,
) -> Result<bool, Error<'a>> {
    site.work(items.count())?;
    for item in items.items() {
        if site.position(set.items(), item)?.is_some() == present {
            return Ok(true);
        }
    }
    Ok(false)
}
