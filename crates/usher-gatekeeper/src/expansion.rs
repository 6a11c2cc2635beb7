//! ExpansionTemplate, by which constraints see the objects that a controller will make.

use std::sync::Arc;

use usher_core::budget::Halt;
use usher_core::json::Json;
use usher_core::outcome::{Action, Outcome, Status, Write};
use usher_core::policy::PolicyId;
use usher_core::program::{Context, Evaluate};
use usher_core::request::{self, Request};
use usher_core::spec::Field;

use crate::apply_to::{ApplyTo, TypeName, type_of};
use crate::constraint::ACTIONS;
use crate::matching::{Matching, Source};
use crate::mutation::Mutators;

const MAX_DEPTH: usize = 30;

/// An ExpansionTemplate, compiled.
pub struct Expansion {
    pub apply_to: ApplyTo,
    source: Box<str>,
    generated: [Box<str>; 3],
    /// It replaces that of each constraint.
    pub action: Option<Action>,
}

/// The ExpansionTemplates that can run, and the mutators for what they generate.
pub struct Expander {
    pub templates: Vec<(Arc<PolicyId>, Arc<Expansion>)>,
    pub mutators: Arc<Mutators>,
}

/// One object that expansion has made.
pub struct Generated<'a> {
    /// Its request is about that object.
    pub cx: Context<'a>,
    pub template: &'a PolicyId,
    pub action: Option<Action>,
}

impl Expansion {
    pub fn compile(spec: &Field<'_>) -> Self {
        let generated = spec
            .only(&["applyTo", "enforcementAction", "generatedGVK", "templateSource"])
            .get("generatedGVK");
        let group =
            generated.only(&["group", "kind", "version"]).get("group").string().unwrap_or_default();
        let action = spec.get("enforcementAction");
        Self {
            apply_to: ApplyTo::read(&spec.get("applyTo")),
            source: spec.get("templateSource").required_string().into(),
            generated: [
                group,
                generated.get("version").required_string(),
                generated.get("kind").required_string(),
            ]
            .map(Box::from),
            action: action
                .string()
                .filter(|it| !it.is_empty())
                .and_then(|_| action.one_of(&ACTIONS)),
        }
    }

    fn generated(&self) -> TypeName<'_> {
        self.generated.each_ref().map(|name| &**name)
    }

    /// Whether it would expand what it has generated, or what others of `all` make of that.
    pub fn leads_back(&self, all: &[Arc<Self>]) -> bool {
        let mut reached = vec![self.generated()];
        let mut unused = Vec::from_iter(all);
        while let Some(of_type) = reached.pop() {
            if self.apply_to.admits(of_type, None) {
                return true;
            }
            reached.extend(
                unused
                    .extract_if(.., |it| it.apply_to.admits(of_type, None))
                    .map(|it| it.generated()),
            );
        }
        false
    }

    /// Nothing if the parent lacks the source.
    fn child_of<'a>(
        &'a self,
        cx: &Context<'a>,
        parent: Json<'a>,
    ) -> Result<Option<Json<'a>>, Halt> {
        let body @ Json::Object(_) = self.source.split('.').fold(parent, Json::at) else {
            return Ok(None);
        };
        let [group, version, kind] = self.generated();
        let name = parent.at_path(&["metadata", "name"]);
        let own_name = cx.arena.alloc_str(&format!("{}-{kind}", name.text()).to_lowercase());
        let owner = [
            ("apiVersion", parent.at("apiVersion")),
            ("kind", parent.at("kind")),
            ("name", name),
            ("uid", Json::String("")),
        ];
        let mut child = body
            .with(
                cx.arena,
                "apiVersion",
                Json::String(cx.format(format_args!("{group}/{version}"))?.trim_start_matches('/')),
            )
            .with(cx.arena, "kind", Json::String(kind))
            .with_path(cx.arena, &["metadata", "name"], Json::String(own_name))
            .with_path(
                cx.arena,
                &["metadata", "ownerReferences"],
                Json::array(cx.arena, &[Json::object(cx.arena, &owner)]),
            );
        if !cx.request.namespace.is_empty() {
            child = child.with_path(
                cx.arena,
                &["metadata", "namespace"],
                Json::String(cx.request.namespace),
            );
        }
        Ok(Some(child))
    }
}

/// The program that gives what the object of a request expands to, as objects that would be generated.
pub struct ExpansionRunner(pub Arc<Expander>);

impl Evaluate for ExpansionRunner {
    fn evaluate<'a>(
        &'a self,
        cx: &Context<'a>,
        outcomes: &mut Vec<Outcome<'a>>,
    ) -> Result<(), Halt> {
        match self.0.expand(cx)? {
            Ok(all) => outcomes.extend(all.iter().map(|it| {
                let write = Write {
                    before: Json::Null,
                    after: it.cx.object,
                    origin: Json::Null,
                    subresource: "",
                };
                Outcome {
                    writes: cx.arena.alloc([write]),
                    ..Outcome::new(it.template, "", Status::Pass)
                }
            })),
            Err(message) => outcomes.extend(
                self.0
                    .templates
                    .first()
                    .map(|(id, _)| Outcome { message, ..Outcome::new(id, "", Status::Error) }),
            ),
        }
        Ok(())
    }
}

impl Expander {
    /// The templates that lead to a kind which `matching` has.
    pub fn leading_to(&self, matching: &Matching) -> Vec<&(Arc<PolicyId>, Arc<Expansion>)> {
        let is_matched = |[group, _, kind]: TypeName<'_>| matching.has_kind(group, kind);
        let (mut found, mut others): (Vec<_>, Vec<_>) =
            self.templates.iter().partition(|(_, it)| is_matched(it.generated()));
        let mut position = 0;
        while let Some(&(_, child)) = found.get(position) {
            found.extend(
                others.extract_if(.., |(_, it)| child.apply_to.admits(it.generated(), None)),
            );
            position += 1;
        }
        found
    }

    /// All that the object of the request leads to, each parent first. The error is why expansion has failed.
    pub fn expand<'a>(
        &'a self,
        cx: &Context<'a>,
    ) -> Result<Result<Vec<Generated<'a>>, &'a str>, Halt> {
        let mut all = Vec::new();
        if self.templates.is_empty() {
            return Ok(Ok(all));
        }
        let mut parents =
            vec![(if cx.object.is_null() { cx.request.old_object } else { cx.object }, 0)];
        while let Some((parent, depth)) = parents.pop() {
            cx.budget.charge(100 * self.templates.len())?;
            for (id, template) in
                self.templates.iter().filter(|(_, it)| it.apply_to.admits(type_of(parent), None))
            {
                if depth == MAX_DEPTH {
                    return Err(Halt::Limit("30 levels of expansion"));
                }
                let Some(child) = template.child_of(cx, parent)? else {
                    let (source, name) =
                        (&template.source, parent.at_path(&["metadata", "name"]).text());
                    return cx.format(format_args!("unable to expand object: could not find source field {source:?} in resource {name}")).map(Err);
                };
                let child = match self.mutators.converge(cx, child, Source::Generated)? {
                    Ok(mutated) => mutated.object,
                    Err((_, cause)) => return Ok(Err(cause)),
                };
                parents.push((child, depth + 1));
                all.push(Generated { cx: about(cx, child), template: id, action: template.action });
            }
        }
        Ok(Ok(all))
    }
}

/// `cx` with a request that does the same to `child`, and has nothing else.
fn about<'a>(cx: &Context<'a>, child: Json<'a>) -> Context<'a> {
    let [group, version, kind] = type_of(child);
    let name = child.at_path(&["metadata", "name"]).text();
    let (object, old_object) =
        if cx.object.is_null() { (Json::Null, child) } else { (child, Json::Null) };
    let of_type = [("group", group), ("version", version), ("kind", kind)]
        .map(|(key, text)| (key, Json::String(text)));
    let members = [
        ("kind", Json::object(cx.arena, &of_type)),
        ("name", Json::String(name)),
        ("namespace", Json::String(cx.request.namespace)),
        ("operation", cx.request.json.at("operation")),
        ("object", object),
        ("oldObject", old_object),
    ];
    let kind = request::TypeName { group, version, name: kind };
    let json = Json::object(cx.arena, &members);
    Context {
        request: cx.arena.alloc(Request { kind, name, object, old_object, json, ..*cx.request }),
        object,
        ..*cx
    }
}
