//! A MutatingPolicy with `mutateExisting`: it changes stored objects, on a trigger or by itself.

use usher_core::access::{Access, FieldAccess, ObjectAccess, Usage};
use usher_core::budget::Halt;
use usher_core::json::{Arena, Json};
use usher_core::manifest::Document;
use usher_core::outcome::{Outcome, Status, Write};
use usher_core::program::{Context, Evaluate, Name, Target};
use usher_core::request::{Operation, Request, TypeName};
use usher_core::spec::Field;
use usher_expr::cel_policy::{Body, Expression, Frame, Inputs, Matching, Reader};

use super::run::Runner;
use crate::background::{BackgroundRule, NOT_RUN, Reads};
use crate::fault::{Explain, Result};
use crate::judged::Judged;
use crate::objects::{Kind, Query};
use crate::run::Stage;
use crate::variables::Scope;

/// The background rule whose triggers are the targets themselves. The other has no name, like the policy's result.
const SWEEP: &str = "existing";

/// Which existing objects a MutatingPolicy changes.
pub struct Existing {
    /// Absent if the policy changes what it matches.
    targets: Option<Matching>,
    /// It gives the targets, and their rules then only name a subresource.
    expression: Option<Expression>,
    conditions: Vec<Expression>,
}

impl Existing {
    pub fn compile(spec: &Field<'_>, reader: &Reader) -> Self {
        let field = spec.get("targetMatchConstraints");
        let arena = Arena::new();
        let source = field.get("expression");
        let targets =
            Matching::read_for_stored(&field.holding(field.json.without(&arena, "expression")));
        let expression = (!source.json.text().is_empty()).then(|| reader.expression(&source, &[]));
        if expression.is_none() && targets.targets().iter().any(|it| it.resource == Name::Any) {
            field.unsupported("a wildcard as the resource of a target");
        }
        Self {
            targets: (expression.is_some() || !targets.targets().is_empty()).then_some(targets),
            expression,
            conditions: reader.conditions(&spec.get("targetMatchConditions")),
        }
    }

    pub fn has_targets(&self) -> bool {
        self.targets.is_some()
    }

    fn accesses(&self, spec: &Field<'_>, targets: &[Target]) -> Vec<FieldAccess> {
        let listed = targets.iter().map(|target| {
            let subresource = target.subresource.only().filter(|_| self.has_targets());
            ObjectAccess {
                subresource: Name::new(subresource.unwrap_or_default()),
                ..ObjectAccess::of_target(Usage::Update, target)
            }
        });
        // An expression can give an object of any type.
        let computed =
            self.expression.as_ref().map(|_| ObjectAccess::widest(Usage::Update, Name::Any));
        listed.chain(computed).map(|it| Access::from(it).at(spec.path())).collect()
    }

    pub fn background_rules(
        &self,
        spec: &Field<'_>,
        body: &Body,
        triggers: Vec<Target>,
    ) -> Vec<BackgroundRule> {
        let of_body = body.variables.expressions().chain(&body.conditions);
        let of_body = of_body.chain(body.mutations.iter().map(|mutation| &mutation.expression));
        let expressions = of_body.chain(&self.conditions).chain(&self.expression);
        let reads = Reads::of(&expressions.map(Expression::reads).collect());
        let targets = self.targets.as_ref().map_or_else(|| triggers.clone(), Matching::targets);
        let accesses = self.accesses(spec, &targets);
        let skips_own = spec.json.at_path(&["evaluation", "skipBackgroundRequests"]);
        let background_rule = |rule: &str, triggers, for_existing| BackgroundRule {
            name: rule.into(),
            generate_options: None,
            triggers,
            for_existing,
            skips_own: skips_own != Json::Bool(false),
            reads,
            accesses: accesses.clone(),
        };
        if !self.has_targets() || self.expression.is_some() {
            return vec![background_rule("", triggers, true)];
        }
        let subresource = Name::new("");
        let operations = [Operation::Update].into_iter().collect();
        let stored = targets.iter().map(|it| Target {
            subresource: subresource.clone(),
            operations,
            ..it.clone()
        });
        vec![background_rule("", triggers, false), background_rule(SWEEP, stored.collect(), true)]
    }
}

/// Runs a MutatingPolicy on existing objects, or tells whether a request triggers that.
pub struct ExistingRunner {
    pub runner: Runner,
    pub stage: Stage,
}

impl Evaluate for ExistingRunner {
    fn finds_triggers(&self) -> bool {
        self.stage == Stage::Trigger
    }

    fn evaluate<'a>(
        &'a self,
        cx: &Context<'a>,
        outcomes: &mut Vec<Outcome<'a>>,
    ) -> Result<(), Halt> {
        let runner = &self.runner;
        let stage = self.stage.under(cx);
        let Some(existing) = &runner.policy.existing else { return Ok(()) };
        for background_rule in &runner.policy.background_rules {
            let is_asked = match cx.focus {
                Some(focus) => focus.rule.is_none_or(|only| *only == *background_rule.name),
                None => background_rule.name.is_empty(),
            };
            if !is_asked || !background_rule.triggers.iter().any(|it| it.admits(cx.request)) {
                continue;
            }
            let judged = match &*background_rule.name {
                SWEEP => runner.change(existing, cx, cx.object),
                _ if existing.has_targets() => runner.triggered(existing, cx, stage),
                _ => {
                    runner.judge(cx).map(|judged| judged.map(|it| own_write(cx, it, cx.object, "")))
                }
            };
            let Some(judged) = Judged::or_error(cx, judged)? else { continue };
            let judged = match stage {
                Stage::Work => judged,
                _ if judged.status == Status::Skip => continue,
                Stage::Trigger => Judged::deferred(),
                Stage::Idle => Judged::new(Status::Error, NOT_RUN),
            };
            let action = runner.trigger_action(stage);
            // The name tells the leader what to run, and means nothing in a report.
            let rule = if stage == Stage::Work { "" } else { &*background_rule.name };
            outcomes.push(judged.outcome(&runner.id, rule, action));
        }
        Ok(())
    }
}

/// The mutation of `cx.object` as a write.
fn own_write<'a>(
    cx: &Context<'a>,
    judged: Judged<'a>,
    origin: Json<'a>,
    subresource: &'a str,
) -> Judged<'a> {
    let write = judged.mutated.map(|after| Write { before: cx.object, after, origin, subresource });
    judged.with(cx, |it| (it.writes, it.mutated) = (cx.arena.alloc_slice_fill_iter(write), None))
}

impl Runner {
    /// An error for one target fails the policy, and holds up no other.
    fn triggered<'a>(
        &'a self,
        existing: &'a Existing,
        cx: &Context<'a>,
        stage: Stage,
    ) -> Result<Option<Judged<'a>>> {
        let Some((matching, _)) = self.policy.variants.first() else { return Ok(None) };
        if !self.governs(cx.request) || !matching.matches(cx)?.map_err(str::to_owned)? {
            return Ok(None);
        }
        let targets = self.with_inputs(cx, |inputs| -> Result<_> {
            let inputs = Inputs { object: cx.request.subject(), ..inputs };
            let frame = Frame::new(cx, &self.policy.body.variables, inputs);
            if !frame.meets(&self.policy.body.conditions)?.map_err(str::to_owned)? {
                return Ok(None);
            }
            Ok(Some(match &existing.expression {
                _ if stage != Stage::Work => Vec::new(),
                Some(expression) => {
                    computed(cx.arena, frame.json(expression)?.map_err(str::to_owned)?)?
                }
                None => self.listed(existing, cx)?,
            }))
        })?;
        let Some(targets) = targets else { return Ok(None) };
        let mut writes = Vec::new();
        let mut result = Judged::new(Status::Pass, "success");
        for target in targets {
            match Judged::or_error(cx, self.change(existing, cx, target))? {
                Some(failed @ Judged { status: Status::Error, .. }) => result = failed,
                judged => writes.extend(judged.iter().flat_map(|judged| judged.writes)),
            }
        }
        Ok(Some(result.with(cx, |it| it.writes = cx.arena.alloc_slice_copy(&writes))))
    }

    fn listed<'a>(&'a self, existing: &Existing, cx: &Context<'a>) -> Result<Vec<Json<'a>>> {
        let subject = self.subject(cx);
        let mut objects = Vec::new();
        let scope = Scope::new(&subject);
        let mut seen = foldhash::HashSet::default();
        for target in existing.targets.iter().flat_map(Matching::targets) {
            let names = [&target.group, &target.version, &target.resource].map(Name::spelt);
            if seen.insert([names[0], names[2]].map(str::to_owned))
                && let Some(kind) = Kind::of_resource(&scope, names)?
            {
                objects.extend(kind.select(&scope, &Query::default())?);
            }
        }
        Ok(objects)
    }

    /// Expressions see the target as `object`, and the trigger as `request`.
    fn change<'a>(
        &'a self,
        existing: &'a Existing,
        cx: &Context<'a>,
        origin: Json<'a>,
    ) -> Result<Option<Judged<'a>>> {
        let subject = self.subject(cx);
        let document = Document::unplaced(origin);
        let (scope, (group, version)) = (Scope::new(&subject), document.group_and_version());
        if subject.confined_to.is_some_and(|own| own != document.namespace()) {
            return Err("a namespaced policy changes objects of its own namespace only"
                .to_owned()
                .into());
        }
        let kind = Kind::find(&scope, document.api_version(), document.kind())?;
        let rules = existing.targets.iter().flat_map(Matching::targets);
        let mut rules =
            rules.filter(|it| it.group.admits(group) && it.resource.admits(kind.resource));
        let rule = rules.next();
        let subresource = rule.as_ref().map_or("", |it| it.subresource.spelt().trim_matches('*'));
        let subresource = &*cx.arena.alloc_str(subresource);
        let request = cx.arena.alloc(Request {
            kind: TypeName { group, version, name: kind.name },
            resource: TypeName { group, version, name: kind.resource },
            subresource,
            name: document.name(),
            namespace: document.namespace(),
            operation: Operation::Update,
            object: origin,
            old_object: Json::Null,
            ..*cx.request
        });
        let cx = Context { request, object: origin, ..*cx };
        let listed = existing.targets.as_ref().filter(|_| existing.expression.is_none());
        let matches = listed.map_or(Ok(Ok(true)), |targets| targets.matches(&cx))?;
        if !matches.map_err(str::to_owned).during(format_args!("failed to execute matching"))? {
            return Ok(None);
        }
        let cx = Context { object: kind.body(&scope, origin, subresource)?, ..cx };
        Ok(Some(own_write(&cx, self.apply(&cx, &[], &existing.conditions)?, origin, subresource)))
    }
}

/// One object, or a list, whose items may lack their type.
fn computed<'a>(arena: &'a Arena, value: Json<'a>) -> Result<Vec<Json<'a>>> {
    let kind = Json::String(value.at("kind").text().strip_suffix("List").unwrap_or_default());
    let typed = |item: &Json<'a>| match item.get("kind") {
        Some(_) => *item,
        None => item.with(arena, "apiVersion", value.at("apiVersion")).with(arena, "kind", kind),
    };
    match (value, value.get("items")) {
        (Json::Null, _) => Ok(Vec::new()),
        (_, Some(items)) => Ok(items.items().iter().map(typed).collect()),
        (Json::Object(_), None) => Ok(vec![value]),
        _ => Err(format!("the targets must be a map, found {}", value.type_name()).into()),
    }
}
