//! The validator of HNCConfiguration. It reads `spec.resources` of the new object and of the old.

use std::collections::BTreeSet;

use usher_core::budget::{Halt, Lane};
use usher_core::program::Context;
use usher_core::request::Operation;
use usher_core::trace::{Kind, Step};

use super::conflicts::{self, Conflicts};
use super::forest::Forest;
use super::modes::{self, Entry, Mode, Modes, Type};
use super::status::{About, Report, Stop};
use super::{Installation, decode};

pub const KIND: &str = "HNCConfiguration";
const NAME: &str = "config";

const FORBIDDEN: About = ("hncconfigurations", NAME);
const INVALID: About = (KIND, NAME);
/// Upstream names the wrong object here, and people search for its words.
const CONFLICT: About = ("hncconfigurations", "hierarchy");

pub fn check<'a>(
    hnc: &'a Installation,
    cx: &Context<'a>,
    report: &mut Report<'_, 'a>,
) -> Result<(), Stop> {
    if cx.request.operation == Operation::Delete {
        match cx.request.object_name() {
            NAME => report.forbidden(&FORBIDDEN, "deleting the 'config' object is forbidden"),
            _ => report.allow(""),
        }
        return Ok(());
    }
    let entries = decode(cx, cx.object, KIND, Entry::all)?;
    let Some(mut wanted) = check_types(cx, &entries, report)? else { return Ok(()) };
    // An old object that cannot be read propagates nothing, so that every type is checked.
    let old = match decode(cx, cx.request.old_object, KIND, Entry::all) {
        Err(Stop::Undecodable(_)) => Vec::new(),
        decoded => decoded?,
    };
    let running = modes::running(cx, &old)?;
    wanted.retain(|found, mode| *mode > running.get(found).copied().unwrap_or(Mode::Off));
    match first_conflicts(hnc, cx, &wanted)? {
        Some((found, conflicts)) => report.conflict(&CONFLICT, &overwrites(found, &conflicts)),
        None => report.allow(""),
    }
    Ok(())
}

/// The mode of each type, or nothing if any entry is at fault. All of those are reported.
fn check_types<'a>(
    cx: &Context<'a>,
    entries: &[Entry<'a>],
    report: &mut Report<'_, 'a>,
) -> Result<Option<Modes<'a>>, Halt> {
    const BAD_VALUE: &str = "FieldValueInvalid";
    let mut modes = Modes::new();
    let mut seen = BTreeSet::new();
    let mut sound = true;
    for (index, entry) in entries.iter().enumerate() {
        let path = format!("spec.resources[{index}]");
        let resolved = entry.resolve(cx)?;
        let mut holds = true;
        let mut fail = |cause, message: String| {
            holds = false;
            report.invalid(&INVALID, &path, cause, &message);
        };
        match &resolved {
            Err(cause) => fail(BAD_VALUE, format!("Invalid value: {entry}: {cause}")),
            Ok(found) if found.is_enforced() => fail(
                BAD_VALUE,
                format!(
                    "Invalid value: {entry}: always uses the 'Propagate' mode and cannot be configured"
                ),
            ),
            Ok(found) => modes.extend(entry.mode().map(|mode| (*found, mode))),
        }
        // As upstream, all entries without a type count as one.
        if !seen.insert(resolved.ok()) {
            fail("FieldValueDuplicate", format!("Duplicate value: {entry}"));
        }
        sound &= holds;
        cx.trace.record(|| Step::new(Kind::Field, format_args!("{path} {entry}")).holds(holds));
        if entry.mode().is_none() {
            let message = format!(
                "{:?} is no mode; expected Propagate, AllowPropagate, Ignore or Remove",
                entry.mode
            );
            report.warn(&format!("{path}.mode"), &message);
        }
    }
    Ok(sound.then_some(modes))
}

/// The first of `types` whose propagation would overwrite something.
fn first_conflicts<'a>(
    hnc: &'a Installation,
    cx: &Context<'a>,
    types: &Modes<'a>,
) -> Result<Option<(Type<'a>, Conflicts<'a>)>, Stop> {
    if types.is_empty() {
        return Ok(None);
    }
    cx.budget.require(Lane::Blocking)?;
    // All is asked for before anything can suspend, so that one round fetches it.
    let lists: Vec<_> = types.keys().map(|found| hnc.propagation.list(cx, *found)).collect();
    let forest = Forest::read(&hnc.namespaces, cx)?;
    for ((found, mode), list) in types.iter().zip(lists) {
        let sources = hnc.propagation.sources(cx.budget, *found, *mode, list?)?;
        let conflicts = conflicts::find(&forest, &sources, cx.budget)?;
        let text = format_args!("propagating {found} overwrites nothing");
        cx.trace.record(|| Step::new(Kind::Validation, text).holds(conflicts.listed.is_empty()));
        if !conflicts.listed.is_empty() {
            return Ok(Some((*found, conflicts)));
        }
    }
    Ok(None)
}

fn overwrites(found: Type<'_>, conflicts: &Conflicts<'_>) -> String {
    let mut text = format!(
        "Cannot update configuration because setting type \"{found}\" to 'Propagate' mode or \
         'AllowPropagate' mode would overwrite user-created object(s):\n"
    );
    for conflicts::Conflict { name, ancestor, descendant } in &conflicts.listed {
        text += &format!(
            "  Object {name:?} in namespace {ancestor:?} would overwrite the one in {descendant:?}\n"
        );
    }
    if conflicts.more {
        text += "  and more\n";
    }
    text + "To fix this, please rename or remove the conflicting objects first."
}
