//! Kinds that do not exist, and fields in patterns, patches and variables that no matched kind has.

use usher_core::budget::Halt;
use usher_core::json::Json;
use usher_core::kinds::split_api_version;
use usher_core::spec::{Diagnostics, Field, Severity};
use usher_expr::schema::{Schemas, Shape, TypeName, UnknownField};

use crate::anchor::Anchor;
use crate::kinds::KindSelector;
use crate::variables::{Query, Template, Tree};

const ELEMENTS: [&str; 3] = ["element0", "element1", "element2"];

/// `rule` has a `match`: it is a rule, or the `spec` of an exception or of a cleanup policy.
pub fn check_against_schemas(rule: &Field<'_>, schemas: Schemas<'_>) -> Result<(), Halt> {
    let [matched, excluded] = ["match", "exclude"].map(|key| kinds_in(&rule.get(key)));
    let [matched, excluded] = [&matched, &excluded].map(|kinds| {
        Vec::from_iter(kinds.iter().map(|(kind, field)| (kind.type_name(), field.clone())))
    });
    // The compiler has warned of a kind in lower case.
    let named =
        matched.iter().chain(&excluded).filter(|(it, _)| !it.name.starts_with(char::is_lowercase));
    schemas.check_exist(&Vec::from_iter(named.cloned()))?;
    let object = schemas.shape_of(matched.iter().map(|(name, _)| name))?;
    let request = object.in_request("request", &["roles", "clusterRoles"]);

    let mut scope = Scope {
        schemas,
        variables: vec![("request", request)],
        patched: object.clone(),
        validated: object,
        depth: 0,
    };
    let targets = rule.get("mutate").get("targets").items();
    if !targets.is_empty() {
        scope.patched = shape_of_objects(&targets, schemas)?;
    }
    scope.variables.push(("target", scope.patched.clone()));
    scope.block(rule)
}

fn kinds_in<'a>(selection: &Field<'a>) -> Vec<(KindSelector, Field<'a>)> {
    let filters = ["any", "all"].iter().flat_map(|key| selection.get(key).items());
    let kinds =
        filters.chain([selection.clone()]).flat_map(|it| it.get("resources").get("kinds").items());
    kinds.map(|field| (KindSelector::new(field.json.text()), field)).collect()
}

/// Each of `places` has the `apiVersion` and the `kind` of objects to generate or to change.
fn shape_of_objects<'a>(places: &[Field<'_>], schemas: Schemas<'a>) -> Result<Shape<'a>, Halt> {
    let mut types = Vec::new();
    for place in places {
        let [api_version, kind] = ["apiVersion", "kind"].map(|key| place.json.at(key).text());
        if api_version.contains("{{") || kind.contains("{{") {
            return Ok(Shape::Unknown);
        }
        let (group, version) =
            if api_version.is_empty() { ("*", "*") } else { split_api_version(api_version) };
        let (kind, subresource) = kind.split_once('/').unwrap_or((kind, ""));
        types.push((
            TypeName { subresource, ..TypeName::of_kind(group, version, kind) },
            place.get("kind"),
        ));
    }
    schemas.check_exist(&types)?;
    schemas.shape_of(types.iter().map(|(name, _)| name))
}

/// What a rule, or one of its `foreach` items, can read.
#[derive(Clone)]
struct Scope<'a> {
    schemas: Schemas<'a>,
    /// A later one hides an earlier one.
    variables: Vec<(&'a str, Shape<'a>)>,
    validated: Shape<'a>,
    patched: Shape<'a>,
    /// How many `foreach` stand around it.
    depth: usize,
}

impl<'a> Scope<'a> {
    fn block(&self, block: &Field<'a>) -> Result<(), Halt> {
        let mut scope = self.clone();
        for entry in block.get("context").items() {
            let shape = scope.entry(&entry);
            scope.variables.push((entry.json.at("name").text(), shape));
        }
        for (key, field) in block.members().iter().filter(|(_, field)| field.is_set()) {
            match *key {
                "context" | "cel" => continue,
                "validate" | "mutate" | "generate" => scope.block(field)?,
                "targets" => field.items().iter().try_for_each(|target| scope.block(target))?,
                "foreach" => field.items().iter().try_for_each(|it| scope.each(it).block(it))?,
                _ => scope.variables_in(field),
            }
            match *key {
                "pattern" => check_pattern(field, &scope.validated),
                "anyPattern" => {
                    field.items().iter().for_each(|it| check_pattern(it, &scope.validated))
                }
                "patchStrategicMerge" => check_pattern(field, &scope.patched),
                "patchesJson6902" => check_operations(field, &scope.patched),
                _ => {}
            }
        }
        if block.get("kind").is_set() && (block.get("data").is_set() || block.get("clone").is_set())
        {
            check_pattern(
                &block.get("data"),
                &shape_of_objects(std::slice::from_ref(block), self.schemas)?,
            );
        }
        Ok(())
    }

    /// The scope within one item of `foreach`.
    fn each(&self, item: &Field<'_>) -> Self {
        let list = item.get("list");
        let element = self.query(&Query::new(list.json.text()), &self.root(), &list).flattened();
        let mut scope = Self { depth: self.depth + 1, ..self.clone() };
        let names = ["element"].iter().chain(ELEMENTS.get(self.depth));
        scope.variables.extend(names.map(|name| (*name, element.clone())));
        scope.validated = match item.json.at("elementScope") {
            Json::Bool(false) => scope.validated,
            Json::Bool(true) => element,
            // A pattern is for the element only if that is a map.
            _ if element.may_be_scalar() => Shape::Unknown,
            _ => element,
        };
        scope
    }

    /// The shape of a context entry's value.
    fn entry(&self, entry: &Field<'_>) -> Shape<'a> {
        self.variables_in(entry);
        let variable = entry.get("variable");
        let path = variable.get("jmesPath");
        let data = match variable.get("value") {
            _ if !variable.is_set() || path.json.text().contains("{{") => return Shape::Unknown,
            value if value.is_set() => {
                let template = Template::parse(value.json.text(), &|| None).unwrap_or_default();
                template
                    .sole_query()
                    .map(|it| self.query(it, &self.root(), &value))
                    .unwrap_or_default()
            }
            _ => self.root(),
        };
        let value = if path.is_set() {
            self.query(&Query::new(path.json.text()), &data, &path)
        } else {
            data
        };
        Shape::one_of([value, Shape::of_literal(variable.json.at("default"))])
    }

    fn root(&self) -> Shape<'a> {
        Shape::of_variables(self.variables.clone())
    }

    fn variables_in(&self, field: &Field<'_>) {
        field.visit("", &mut |_, field| {
            if field.json.text().contains("{{") {
                let template = Template::parse(field.json.text(), &|| None).unwrap_or_default();
                template.queries().iter().for_each(|it| drop(self.query(it, &self.root(), field)));
            }
        });
    }

    fn query(&self, query: &Query, data: &Shape<'a>, field: &Field<'_>) -> Shape<'a> {
        let mut unknown = Vec::new();
        let expression = query.expression().filter(|_| !query.reads_controller());
        let shape = expression.map(|it| it.shape(data, &mut unknown));
        unknown.iter().for_each(|mistake| warn(field, mistake));
        shape.unwrap_or_default()
    }
}

fn warn(field: &Field<'_>, mistake: &UnknownField) {
    field.report(Severity::Warning, mistake.to_string());
}

fn check_pattern(pattern: &Field<'_>, shape: &Shape<'_>) {
    match pattern.json {
        Json::Array(_) => {
            pattern.items().iter().for_each(|item| check_pattern(item, &shape.item()))
        }
        Json::Object(_) => {
            // A key with a `$` is a directive of a patch, or a reference.
            for (key, value) in
                pattern.members().iter().filter(|(key, _)| !key.contains(['{', '$']))
            {
                match shape.field(Anchor::split(key).1) {
                    Ok(below) => check_pattern(value, &below),
                    Err(mistake) => warn(value, &mistake),
                }
            }
        }
        _ => {}
    }
}

fn check_operations(field: &Field<'_>, shape: &Shape<'_>) {
    let operations = Tree::compile_yaml(&field.reporting_to(&Diagnostics::default()));
    for path in operations.item_texts("path") {
        let mut keys = path.split('/').skip(1);
        let end = keys.try_fold(shape.clone(), |parent, key| match key {
            _ if key == "-" || key.contains('{') || key.parse::<i64>().is_ok() => Ok(parent.item()),
            _ => parent.field(key),
        });
        end.err().inspect(|mistake| warn(field, mistake));
    }
}
