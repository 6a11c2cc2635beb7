//! The functions `net.cidr_*`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::{Arguments, BuiltIn, Site, function};
use crate::rego::value::{Evaluated, OrUndefined, Value};

pub const FUNCTIONS: &[BuiltIn] = &[
    function("net.cidr_is_valid", |_, [text, ..]| Ok(Value::Bool(Network::of_cidr(text).is_ok()))),
    function("net.cidr_contains", contains),
    function("net.cidr_overlap", contains),
    function("net.cidr_contains_matches", |site, [outer, inner, ..]| {
        let mut pairs = Vec::new();
        for (outer_key, outer) in by_key(site, outer)? {
            for (inner_key, inner) in by_key(site, inner)? {
                site.budget.charge(32)?;
                if holds(outer, inner)? {
                    pairs.push(site.array([outer_key, inner_key])?);
                }
            }
        }
        site.set(pairs)
    }),
    function("net.cidr_intersects", |_, [a, b, ..]| {
        let (a, b) = (Network::of_cidr(a)?, Network::of_cidr(b)?);
        Ok(Value::Bool(a.holds(b) || b.holds(a)))
    }),
    function("net.cidr_expand", |site, [text, ..]| {
        let Network { is_v4, first, last } = Network::of_cidr(text)?;
        site.budget
            .charge(usize::try_from(last - first).unwrap_or(usize::MAX).min(1 << 32) * 32)?;
        let written = |bits| {
            if is_v4 {
                Ipv4Addr::from(bits as u32).to_string()
            } else {
                Ipv6Addr::from(bits).to_string()
            }
        };
        site.set(
            (first..=last).map(|bits| site.text(&written(bits))).collect::<Evaluated<Vec<_>>>()?,
        )
    }),
];

/// A range of addresses.
#[derive(Clone, Copy)]
struct Network {
    is_v4: bool,
    first: u128,
    last: u128,
}

impl Network {
    /// Without a prefix length, it has that address alone.
    fn new(address: &str, prefix: Option<&str>) -> Option<Self> {
        let address = address.parse::<IpAddr>().ok()?;
        let width = if address.is_ipv4() { 32u32 } else { 128 };
        let length = |digits: &str| digits.parse().ok().filter(|_| !digits.starts_with('+'));
        let free_bits = width.checked_sub(prefix.map_or(Some(width), length)?)?;
        let free = u128::MAX.checked_shr(128 - free_bits).unwrap_or(0);
        let (is_v4, bits) = match address.to_canonical() {
            IpAddr::V4(address) if free_bits <= 32 => (true, address.to_bits().into()),
            IpAddr::V4(address) => (false, address.to_ipv6_mapped().to_bits()),
            IpAddr::V6(address) => (false, address.to_bits()),
        };
        Some(Self { is_v4, first: bits & !free, last: bits | free })
    }

    fn of_cidr(text: Value<'_>) -> Evaluated<Self> {
        let (address, prefix) = text.string()?.split_once('/').or_undefined()?;
        Self::new(address, Some(prefix)).or_undefined()
    }

    fn holds(self, other: Self) -> bool {
        self.is_v4 == other.is_v4 && self.first <= other.first && other.last <= self.last
    }
}

fn holds(cidr: Value<'_>, inner: Value<'_>) -> Evaluated<bool> {
    let inner =
        Network::of_cidr(inner).or_else(|_| Network::new(inner.string()?, None).or_undefined())?;
    Ok(Network::of_cidr(cidr)?.holds(inner))
}

fn contains<'a>(_: &Site<'a>, [cidr, inner, ..]: Arguments<'a>) -> Evaluated<Value<'a>> {
    holds(cidr, inner).map(Value::Bool)
}

/// The addresses or ranges in a collection, with their keys. An array among them stands for its first item.
fn by_key<'a>(site: &Site<'a>, given: Value<'a>) -> Evaluated<Vec<(Value<'a>, Value<'a>)>> {
    match given {
        Value::String(_) => return Ok(vec![(given, given)]),
        Value::Null | Value::Bool(_) | Value::Number(_) => return Ok(Vec::new()),
        _ => {}
    }
    let entries = site.entries(given)?.map(|(key, value)| match value {
        Value::String(_) => Ok((key, value)),
        _ => Ok((key, value.list()?.get(0).or_undefined()?)),
    });
    entries.collect()
}
