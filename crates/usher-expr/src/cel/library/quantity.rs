//! Kubernetes' quantities.

use std::cmp::Ordering;

use super::Function;
use super::arguments::receiver;
use crate::cel::site::CallSite;
use crate::cel::value::Tagged;
use crate::cel::{Error, Evaluated, Value};
use crate::quantity::{Quantity, mistake};

const QUANTITY: &str = "kubernetes.Quantity";
const TEST: &[&str] = &["kubernetes.Quantity . kubernetes.Quantity -> bool"];
const ARITHMETIC: &[&str] = &[
    "kubernetes.Quantity . kubernetes.Quantity -> kubernetes.Quantity",
    "kubernetes.Quantity . int -> kubernetes.Quantity",
];

pub const FUNCTIONS: &[Function] = &[
    Function::new("quantity", &["string -> kubernetes.Quantity"], |site, arguments| {
        let text = site.read(arguments)?;
        wrap(site, Quantity::parse(text).ok_or_else(|| Error::Failed(mistake(text)))?)
    }),
    Function::new("isQuantity", &["string -> bool"], |site, arguments| {
        Ok(Value::Bool(Quantity::parse(site.read(arguments)?).is_some()))
    }),
    // Kubernetes documents a method, and declares a function.
    Function::new("sign", &["kubernetes.Quantity -> int"], |_, arguments| {
        first(arguments).map(|quantity| Value::Int(quantity.cmp(&quantity.whole(0)) as i64))
    }),
    Function::new("isGreaterThan", TEST, |_, arguments| {
        Ok(Value::Bool(compare(arguments)?.is_gt()))
    }),
    Function::new("isLessThan", TEST, |_, arguments| Ok(Value::Bool(compare(arguments)?.is_lt()))),
    Function::new(
        "compareTo",
        &["kubernetes.Quantity . kubernetes.Quantity -> int"],
        |_, arguments| Ok(Value::Int(compare(arguments)? as i64)),
    ),
    Function::new("asApproximateFloat", &["kubernetes.Quantity . -> double"], |_, arguments| {
        Ok(Value::Double(first(arguments)?.to_f64()))
    }),
    Function::new("isInteger", &["kubernetes.Quantity . -> bool"], |_, arguments| {
        Ok(Value::Bool(first(arguments)?.to_i64().is_some()))
    }),
    Function::new("asInteger", &["kubernetes.Quantity . -> int"], |_, arguments| {
        first(arguments)?
            .to_i64()
            .map(Value::Int)
            .ok_or(Error::Failed("cannot convert value to integer"))
    }),
    Function::new("add", ARITHMETIC, |site, arguments| {
        combine(site, arguments, Quantity::checked_add)
    }),
    Function::new("sub", ARITHMETIC, |site, arguments| {
        combine(site, arguments, Quantity::checked_sub)
    }),
];

fn unwrap(content: Value<'_>) -> Option<Quantity> {
    if let Value::Bytes(bytes) = content { Quantity::from_bytes(bytes) } else { None }
}

fn wrap<'a>(site: &CallSite<'_, 'a>, quantity: Quantity) -> Evaluated<'a> {
    let content = site.bytes(&quantity.to_bytes())?;
    Ok(Value::Tagged(site.arena().alloc(Tagged {
        name: QUANTITY,
        content,
        equals: Some(|a, b| unwrap(a) == unwrap(b)),
    })))
}

fn first<'a>(arguments: &[Value<'a>]) -> Result<Quantity, Error<'a>> {
    unwrap(receiver(QUANTITY, arguments)?.0).ok_or(Error::NoOverload)
}

fn compare<'a>(arguments: &[Value<'a>]) -> Result<Ordering, Error<'a>> {
    Ok(first(arguments)?.cmp(&first(receiver(QUANTITY, arguments)?.1)?))
}

fn combine<'a>(
    site: &CallSite<'_, 'a>,
    arguments: &[Value<'a>],
    operation: fn(Quantity, Quantity) -> Option<Quantity>,
) -> Evaluated<'a> {
    let left = first(arguments)?;
    let right = match receiver(QUANTITY, arguments)?.1 {
        [Value::Int(whole)] => left.whole(*whole),
        other => first(other)?,
    };
    wrap(
        site,
        operation(left, right)
            .ok_or(Error::Failed("the quantity is past the limit of 36 digits"))?,
    )
}
