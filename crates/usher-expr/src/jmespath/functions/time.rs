//! Instants, and the functions on them. They are read and written in RFC 3339.

use usher_core::json::Json;

use super::{Arguments, Error, Function, Outcome, STRING, function};
use crate::duration;
use crate::time::{RFC_3339, SECOND, Time, layout};

pub(super) const FUNCTIONS: &[Function] = &[
    function("time_now", &[], |args| args.string(now(args))),
    function("time_now_utc", &[], |args| args.string(now(args))),
    function("time_utc", &[STRING], |args| args.string(Time { offset: 0, ..time(args, 0)? })),
    function("time_parse", &[STRING, STRING], parse),
    function("time_since", &[STRING, STRING, STRING], since),
    function("time_diff", &[STRING, STRING], |args| between(args, time(args, 0)?, time(args, 1)?)),
    function("time_add", &[STRING, STRING], |args| {
        let start = time(args, 0)?;
        args.string(Time { nanos: start.nanos + span(args, 1)?, ..start })
    }),
    function("time_before", &[STRING, STRING], |args| {
        Ok(Json::Bool(time(args, 0)?.nanos < time(args, 1)?.nanos))
    }),
    function("time_after", &[STRING, STRING], |args| {
        Ok(Json::Bool(time(args, 0)?.nanos > time(args, 1)?.nanos))
    }),
    function("time_between", &[STRING, STRING, STRING], |args| {
        let (time, start, end) = (time(args, 0)?, time(args, 1)?, time(args, 2)?);
        Ok(Json::Bool(start.nanos < time.nanos && time.nanos < end.nanos))
    }),
    function("time_truncate", &[STRING, STRING], truncate),
    function("time_to_cron", &[STRING], |args| args.string(time(args, 0)?.to_cron())),
];

fn now(args: &Arguments<'_, '_>) -> Time {
    args.env.now.into()
}

fn read(args: &Arguments<'_, '_>, layout: &str, index: usize) -> Result<Time, Error> {
    args.env.budget.charge(layout.len() * 4 + args.text(index).len())?;
    layout::parse(layout, args.text(index)).map_err(Error::invalid_value)
}

fn time(args: &Arguments<'_, '_>, index: usize) -> Result<Time, Error> {
    read(args, RFC_3339, index)
}

fn span(args: &Arguments<'_, '_>, index: usize) -> Result<i128, Error> {
    let text = args.text(index);
    args.env.budget.charge(text.len())?;
    duration::parse(text)
        .map(i128::from)
        .ok_or_else(|| Error::invalid_value(duration::mistake(text)))
}

fn between<'a>(args: &Arguments<'a, '_>, start: Time, end: Time) -> Outcome<'a> {
    let nanos = (end.nanos - start.nanos).clamp(i64::MIN.into(), i64::MAX.into());
    args.string(duration::format(nanos as i64))
}

/// A layout that is a number asks for seconds since 1970.
fn parse<'a>(args: &Arguments<'a, '_>) -> Outcome<'a> {
    let layout = args.text(0);
    let text = args.text(1);
    if layout.parse::<i64>().is_err() {
        return args.string(read(args, layout, 1)?);
    }
    let seconds: i64 = text.parse().map_err(|error: std::num::ParseIntError| {
        use std::num::IntErrorKind::{NegOverflow, PosOverflow};
        let overflow = matches!(error.kind(), PosOverflow | NegOverflow);
        let reason = if overflow { "value out of range" } else { "invalid syntax" };
        Error::invalid_value(format_args!("strconv.ParseInt: parsing {text:?}: {reason}"))
    })?;
    args.string(Time { nanos: i128::from(seconds) * SECOND, offset: 0 })
}

fn since<'a>(args: &Arguments<'a, '_>) -> Outcome<'a> {
    let layout = Some(args.text(0)).filter(|layout| !layout.is_empty()).unwrap_or(RFC_3339);
    let start = read(args, layout, 1)?;
    between(args, start, if args.text(2).is_empty() { now(args) } else { read(args, layout, 2)? })
}

fn truncate<'a>(args: &Arguments<'a, '_>) -> Outcome<'a> {
    args.string(time(args, 0)?.truncate(span(args, 1)?))
}
