//! The `validate` block of a rule, as validations.

use super::cel::{Cel, TRUE, all, any, literal};
use super::conditions::{both, negated};
use super::pattern::Verdict;
use super::scope::{OF_CONTROLLER, Scope};
use super::value::Value;
use super::{BY_HAND, Converted, Note, refuse};
use crate::spec::{CheckSpec, Loop};
use crate::variables::{Template, Tree};

/// One item of `validations`.
pub struct Validation {
    pub holds: Cel,
    /// A literal, or else the `messageExpression`.
    pub message: Cel,
    /// The other fields of a validation that was in CEL already.
    pub others: serde_json::Value,
}

impl Validation {
    pub fn new(holds: Cel, message: Cel) -> Self {
        Self { holds, message, others: serde_json::Value::Null }
    }
}

/// What the patterns of a check are held against. It is absent in a deletion.
type Compared<'v> = Option<&'v Value>;

impl Scope<'_> {
    /// One for each loop of a `foreach`, so that its message can name the element that fails.
    pub fn validations(
        &self,
        check: &CheckSpec,
        message: &Template,
        object: Compared<'_>,
    ) -> Converted<Vec<Validation>> {
        let CheckSpec::ForEach(loops) = check else {
            return Ok(vec![Validation::new(
                self.shared.failing_on_errors(self.check(check, object)?),
                self.message(message, check),
            )]);
        };
        let mut validations = Vec::<Validation>::new();
        for (each, check) in loops {
            let (elements, passes) = self.for_each(each, check, object)?;
            let failing = elements
                .list
                .clone()
                .over("filter", &elements.element.get, !passes.get.clone())
                .at(literal(0), false);
            let mut message = elements.scope.message(message, check);
            if message.mentions(&elements.index) || failing.mentions(&elements.index) {
                message = self.message(&Template::default(), check);
            } else if message.mentions(&elements.element.get) {
                message = message
                    .replace(&elements.element.get, &self.shared.variable("failing", failing));
            }
            let holds = elements.all(passes.get);
            match validations.last_mut().filter(|last| last.message == message) {
                Some(last) => last.holds = joined(last.holds.clone(), holds),
                None => validations.push(Validation::new(holds, message)),
            }
        }
        Ok(validations)
    }

    fn message(&self, message: &Template, check: &CheckSpec) -> Cel {
        let conditions = if let CheckSpec::Deny(it) = check {
            Vec::from_iter(it.any.iter().flatten().chain(&it.all))
        } else {
            Vec::new()
        };
        let of_condition =
            conditions.iter().map(|it| &it.message).filter(|it| it.literal() != Some(""));
        let own = if let ([only], Some("")) = (&Vec::from_iter(of_condition)[..], message.literal())
        {
            *only
        } else {
            message
        };
        // A template has no name, and its author means that of the controller.
        let written = own.to_string();
        let reads_only_names = written.contains("object.metadata.name")
            && ![".spec", ".labels", ".annotations"].iter().any(|it| written.contains(it));
        let scope = self
            .with("request", self.get(if reads_only_names { OF_CONTROLLER } else { "request" }));
        let text = scope.text(own).map(|it| it.get).unwrap_or_else(|_| {
            self.shared.note(Note::Message);
            literal(own.to_string())
        });
        one_line(text)
    }

    /// The scope of the elements, and whether one passes.
    fn for_each<'s>(
        &'s self,
        each: &Loop,
        check: &CheckSpec,
        outer: Compared<'_>,
    ) -> Converted<(super::context::Elements<'s>, Value)> {
        let elements = self.elements(each)?;
        let element = &elements.element;
        let is_scoped =
            each.element_scope.unwrap_or(element.of_type.is_map() || element.of_type.is_unknown());
        let passes = elements.scope.check(check, if is_scoped { Some(element) } else { outer })?;
        // An element whose preconditions have an error is passed over.
        let preconditions = elements.scope.conditions(&each.preconditions)?;
        let applies = preconditions.defined & preconditions.get;
        let passes = Value::flag(!applies | self.shared.failing_on_errors(passes));
        Ok((elements, passes))
    }

    fn check(&self, check: &CheckSpec, object: Compared<'_>) -> Converted<Value> {
        match (check, object) {
            (CheckSpec::Deny(conditions), _) => Ok(negated(self.conditions(conditions)?)),
            (CheckSpec::ForEach(loops), _) => {
                let passes = |(each, check): &(Loop, CheckSpec)| {
                    self.for_each(each, check, object).map(|(elements, it)| elements.all(it.get))
                };
                Ok(Value::flag(all(loops.iter().map(passes).collect::<Converted<Vec<_>>>()?)))
            }
            (CheckSpec::Manifests(_), _) => {
                refuse("no kind in CEL verifies signed manifests", "Keep this rule as it is.")
            }
            (_, None) => Ok(Value::flag(TRUE)),
            (CheckSpec::Pattern(pattern), Some(object)) => {
                self.any_pattern(std::slice::from_ref(pattern), object)
            }
            (CheckSpec::AnyPattern(patterns), Some(object)) => self.any_pattern(patterns, object),
            (CheckSpec::PodSecurity(_) | CheckSpec::Cel(_), _) => {
                refuse("this check cannot stand in a foreach", BY_HAND)
            }
        }
    }

    /// It fails if no pattern matches and one fails.
    fn any_pattern(&self, patterns: &[Tree], object: &Value) -> Converted<Value> {
        let parts = patterns.iter().map(|it| self.part(it)).collect::<Converted<Vec<_>>>()?;
        let verdicts =
            parts.iter().map(|it| self.compare(it, object)).collect::<Converted<Vec<_>>>()?;
        let none_fails = all(verdicts.iter().map(|it| !it.fails.clone()));
        let passes = match verdicts.len() {
            ..2 => none_fails,
            _ if verdicts.iter().any(|it| it.skips.is(false)) => {
                any(verdicts.into_iter().map(Verdict::matches))
            }
            _ => any(verdicts.into_iter().map(Verdict::matches)) | none_fails,
        };
        // Kyverno fills in each variable first, also where the pattern does not need it.
        let defined = all(parts.iter().map(|it| it.defined()));
        Ok(Value::flag(passes).defined_if(defined))
    }
}

/// Two loops with the same body become one over both lists.
fn joined(first: Cel, next: Cel) -> Cel {
    match (&first, &next) {
        (Cel::Call(Some(a), "all", body), Cel::Call(Some(b), "all", other)) if body == other => {
            Cel::Call(
                Some(Box::new(super::cel::concatenation([Cel::clone(a), Cel::clone(b)]))),
                "all",
                body.clone(),
            )
        }
        _ => first & next,
    }
}

/// Kubernetes takes no line break in a message.
pub fn one_line(message: Cel) -> Cel {
    let piece = |it: Cel| {
        it.text().map_or(it.clone(), |text| {
            literal(
                Vec::from_iter(text.split('\n').map(|line| line.trim_end_matches('\r'))).join(" "),
            )
        })
    };
    let mut pieces = Vec::from_iter(message.operands("+").into_iter().map(piece));
    pieces
        .last_mut()
        .into_iter()
        .for_each(|last| *last = last.text().map_or(last.clone(), |it| literal(it.trim_end())));
    super::cel::concatenation([literal("")].into_iter().chain(pieces))
}

/// `holds`, where the rule `applies`.
pub fn guarded(applies: &Value, holds: Cel) -> Cel {
    !both(applies.clone(), Value::flag(!holds)).get
}
