//! Kinds that do not exist, and fields in Rego, CEL and locations that no matched kind has.
//!
//! One template often serves many kinds, of which a constraint picks some. So a field counts as a mistake
//! only if no built-in kind has it either, or if the template can read no `spec` of the matched kinds at all.

use usher_core::budget::Halt;
use usher_core::dialect::Checked;
use usher_core::json::Json;
use usher_core::kinds::plural;
use usher_core::spec::{Diagnostics, Field, Severity};
use usher_expr::rego::UnknownRead;
use usher_expr::schema::{Named, Schemas, Shape, TypeName};

use crate::advice::template_of;
use crate::constraint::Constraint;
use crate::matching::is_body_of_subresource;
use crate::mutation::Mutator;
use crate::rego::RegoCode;
use crate::template::Template;

type Types<'f> = Vec<(TypeName<'f>, Field<'f>)>;

pub fn check(
    checked: &Checked<'_>,
    document: &Field<'_>,
    schemas: Schemas<'_>,
) -> Result<(), Halt> {
    let policy = checked.policy;
    let spec = document.get("spec");
    let matched = types_in(&spec.get("match").get("kinds"), "apiGroups");
    let applied_to = types_in(&spec.get("applyTo"), "groups");
    let stored =
        matched.iter().chain(&applied_to).filter(|(it, _)| !is_body_of_subresource(it.name));
    schemas.check_exist(&Vec::from_iter(stored.cloned()))?;

    let others = Vec::from_iter(checked.others.iter().map(|it| &**it));
    if let Some(mutator) = policy.body::<Mutator>() {
        let object = schemas.shape_of(applied_to.iter().map(|(name, _)| name))?;
        if let Some(mistake) = mutator.unknown_field(object) {
            spec.get("location").report(Severity::Warning, mistake.to_string());
        }
    } else if let Some(template) = policy.body::<Template>() {
        for read in template.rego().map(|it| of_template(&template, it)).unwrap_or_default() {
            let field = template.field_of_module(read.module);
            document.report_at(
                field,
                Severity::Warning,
                format!("line {}: {}", read.line, read.field),
            );
        }
    } else if let Some((of_template, template)) =
        template_of(policy, &others).filter(|_| policy.body::<Constraint>().is_some())
    {
        let kinds = spec.get("match").get("kinds");
        if kinds.items().iter().any(|it| it.json.at("kinds").items().is_empty()) {
            return Ok(());
        }
        let object = schemas.shape_of(matched.iter().map(|(name, _)| name))?;
        let warn = |mistake: String| {
            kinds.report(Severity::Warning, format!("{}: {mistake}", of_template.id))
        };
        for read in template.rego().map(|it| of_constraint(it, &object)).unwrap_or_default() {
            let module = if read.module == 0 {
                String::new()
            } else {
                format!("libs[{}], ", read.module - 1)
            };
            warn(format!("{module}line {}: {}", read.line, read.field));
        }
        cel_mistakes(&template, &matched, schemas)?.into_iter().for_each(warn);
    }
    Ok(())
}

/// Each entry of `list` has `kinds`, and their groups under `groups_key`.
fn types_in<'f>(list: &Field<'f>, groups_key: &str) -> Types<'f> {
    let mut types = Vec::new();
    for entry in list.items() {
        let [groups, versions] =
            [groups_key, "versions"].map(|key| match entry.get(key).strings() {
                none if none.is_empty() => vec!["*"],
                names => names,
            });
        types.extend(entry.get("kinds").items().into_iter().map(|field| {
            let (groups, versions) = (groups.clone(), versions.clone());
            (
                TypeName {
                    groups,
                    versions,
                    named: Named::ByKind,
                    name: field.json.text(),
                    subresource: "",
                },
                field,
            )
        }));
    }
    types
}

fn input<'s>(object: &Shape<'s>, parameters: Shape<'s>) -> Shape<'s> {
    let review = object.in_request("input.review", &["namespaceObject", "_unstable"]);
    Shape::of_record("input", vec![("review", review), ("parameters", parameters)])
}

/// What is a mistake whichever kinds its constraints match.
fn of_template(template: &Template, rego: &RegoCode) -> Vec<UnknownRead> {
    let mut reads = rego.unknown_reads(&input(&Schemas::shape_of_built_in(), Shape::Unknown));
    // It may be for custom kinds.
    reads.retain(|read| read.field.is_misspelt() && read.field.path.starts_with("metadata."));
    reads.extend(rego.unknown_reads(&input(&Shape::Unknown, template.schema.shape())));
    reads
}

fn of_constraint(rego: &RegoCode, object: &Shape<'_>) -> Vec<UnknownRead> {
    let places = |object: &Shape<'_>| {
        Vec::from_iter(
            rego.unknown_reads(&input(object, Shape::Unknown)).iter().map(UnknownRead::place),
        )
    };
    let of_template = places(&Shape::Unknown);
    let of_no_kind = places(&Shape::one_of([object.clone(), Schemas::shape_of_built_in()]));
    let mut reads = rego.unknown_reads(&input(object, Shape::Unknown));
    reads.retain(|read| !of_template.contains(&read.place()));

    let closed = Shape::of_record("", Vec::new());
    let with_empty_spec = Shape::of_variables(vec![("spec", closed)]);
    let mut in_spec = places(&with_empty_spec).into_iter().filter(|it| !of_template.contains(it));
    let fits_no_spec = in_spec.all(|place| reads.iter().any(|read| read.place() == place));
    reads.retain(|read| {
        let is_of_no_kind = of_no_kind.contains(&read.place());
        if rego.tells_kinds_apart {
            is_of_no_kind && read.field.is_misspelt()
        } else {
            is_of_no_kind || fits_no_spec
        }
    });
    reads
}

fn cel_mistakes(
    template: &Template,
    matched: &Types<'_>,
    schemas: Schemas<'_>,
) -> Result<Vec<String>, Halt> {
    let Some(cel) = template.cel().filter(|it| !it.tells_kinds_apart()) else {
        return Ok(Vec::new());
    };
    let names = Vec::from_iter(matched.iter().map(|(it, _)| plural(it.name)));
    let groups = matched.iter().map(|(it, _)| &it.groups).zip(&names);
    let resources =
        groups.flat_map(|(groups, name)| groups.iter().map(move |group| [*group, "*", name]));
    let found = Diagnostics::default();
    cel.check_types(&Field::root(Json::Null, &found), &Vec::from_iter(resources), schemas)?;
    // Gatekeeper gives the object no type, so only a field that is absent makes an expression fail.
    let mistakes = found.into_vec().into_iter().map(|it| it.to_string());
    Ok(mistakes.filter(|it| it.contains("undefined field")).collect())
}
