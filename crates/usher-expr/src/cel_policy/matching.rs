//! `matchConstraints` and `matchResources`: the requests that a policy or a binding is for.

use std::fmt;

use usher_core::budget::Halt;
use usher_core::compile_budget;
use usher_core::json::{Arena, Json};
use usher_core::kinds::{Scope, plural};
use usher_core::lookup::LookupQuery;
use usher_core::program::{Context, Name, Target};
use usher_core::request::{Operation, Operations, Request};
use usher_core::spec::Field;
use usher_core::text::is_same;
use usher_core::trace::{Kind, Step};

use crate::pod_controller::PodController;
use crate::selector::Selector;

/// Resource rules and label selectors that together select requests.
#[derive(Clone, Default)]
pub struct Matching {
    rules: Vec<Rule>,
    excluded: Vec<Rule>,
    /// Each is absent if it selects everything.
    namespaces: Option<Selector>,
    objects: Option<Selector>,
    /// `matchPolicy: Exact`. Otherwise any version of a resource is that resource.
    exact: bool,
}

#[derive(Clone)]
struct Rule {
    groups: Vec<Box<str>>,
    versions: Vec<Box<str>>,
    /// Each resource with its subresource.
    resources: Vec<(Box<str>, Box<str>)>,
    operations: Operations,
    names: Vec<Box<str>>,
    scope: Option<Scope>,
}

impl Matching {
    /// Compiles `field`, and records its mistakes there.
    pub fn read(field: &Field<'_>) -> Self {
        field.only(&[
            "resourceRules",
            "excludeResourceRules",
            "namespaceSelector",
            "objectSelector",
            "matchPolicy",
        ]);
        let rules =
            |key| field.get(key).items().iter().map(|rule| Rule::read(rule).bounded()).collect();
        let selector =
            |key| Selector::compile(&field.get(key)).filter(|selector| !selector.is_empty());
        Self {
            rules: rules("resourceRules"),
            excluded: rules("excludeResourceRules"),
            namespaces: selector("namespaceSelector"),
            objects: selector("objectSelector"),
            exact: field
                .get("matchPolicy")
                .one_of(&[("Exact", true), ("Equivalent", false)])
                .unwrap_or(false),
        }
    }

    /// For stored objects, to which no operation applies. Its rules need name none.
    pub fn read_for_stored(field: &Field<'_>) -> Self {
        let arena = Arena::new();
        let mut json = field.json;
        for key in ["resourceRules", "excludeResourceRules"] {
            if let Json::Array(rules) = json.at(key) {
                let any = Json::Array(&[Json::String("*")]);
                let rules =
                    Vec::from_iter(rules.iter().map(|it| it.with(&arena, "operations", any)));
                json = json.with(&arena, key, Json::array(&arena, &rules));
            }
        }
        Self::read(&field.holding(json))
    }

    /// As a policy has it, which must name some resource.
    pub fn read_constraints(field: &Field<'_>) -> Self {
        let matching = Self::read(field);
        if !field.is_set() {
            field.fail("a matchConstraints with at least one resource rule is required");
        } else if matching.rules.is_empty() {
            field.get("resourceRules").fail("a value is required");
        }
        matching
    }

    /// The requests that the webhook must be sent for these rules.
    pub fn targets(&self) -> Vec<Target> {
        let mut targets = Vec::new();
        for rule in &self.rules {
            for (group, (resource, subresource)) in rule
                .groups
                .iter()
                .flat_map(|group| rule.resources.iter().map(move |pair| (group, pair)))
            {
                // An object that was converted would pass for one of the exact version.
                let versions =
                    rule.versions.iter().map(|version| if self.exact { "*" } else { version });
                targets.extend(versions.map(|version| Target {
                    resource: Name::new(resource),
                    subresource: Name::new(subresource),
                    operations: rule.operations,
                    version: Name::new(version),
                    ..Target::writes(group, "*")
                }));
            }
        }
        targets
    }

    /// The group, version and name of each resource as they are written, without the subresources.
    pub fn resources(&self) -> impl Iterator<Item = [&str; 3]> {
        self.rules.iter().flat_map(|rule| {
            let main = rule
                .resources
                .iter()
                .filter(|(resource, below)| below.is_empty() || &**resource == "*");
            main.flat_map(move |(resource, _)| {
                rule.groups.iter().flat_map(move |group| {
                    rule.versions.iter().map(move |version| [&**group, version, resource])
                })
            })
        })
    }

    /// The group, version and name of each resource, unless a wildcard or a subresource hides some.
    fn whole_resources(&self) -> Option<Vec<[&str; 3]>> {
        self.resources_with(&[""])
    }

    /// The same with those subresources whose requests hold the object itself.
    pub(crate) fn resources_of_objects(&self) -> Option<Vec<[&str; 3]>> {
        self.resources_with(&["", "ephemeralcontainers", "resize", "status"])
    }

    fn resources_with(&self, subresources: &[&str]) -> Option<Vec<[&str; 3]>> {
        let mut named = Vec::new();
        for rule in &self.rules {
            for (group, version) in rule
                .groups
                .iter()
                .flat_map(|group| rule.versions.iter().map(move |version| (group, version)))
            {
                for (resource, subresource) in &rule.resources {
                    if &**resource == "*" || !subresources.contains(&&**subresource) {
                        return None;
                    }
                    named.push([&**group, version, resource]);
                }
            }
        }
        Some(named)
    }

    /// The same for controllers, if this is for Pods and nothing else, whatever their names and labels.
    pub fn for_controllers(&self, controllers: &[&PodController]) -> Option<Self> {
        let [rule] = self.rules.as_slice() else { return None };
        let only_pods = self.whole_resources()? == [["", "v1", "pods"]];
        let retarget = |controller: &&PodController| Rule {
            groups: vec![controller.group.into()],
            resources: vec![(plural(controller.kind).into(), "".into())],
            scope: None,
            ..rule.clone()
        };
        (only_pods
            && rule.names.is_empty()
            && self.excluded.is_empty()
            && self.objects.is_none()
            && !controllers.is_empty())
        .then(|| Self { rules: controllers.iter().map(retarget).collect(), ..self.clone() })
    }

    /// The inner error is a failed lookup of the Namespace. Without rules, any resource matches.
    pub fn matches<'a>(&self, cx: &Context<'a>) -> Result<Result<bool, &'a str>, Halt> {
        let request = cx.request;
        let any = |rules: &[Rule]| rules.iter().any(|rule| rule.matches(request, self.exact));
        let labels =
            |object: Json<'a>| object.get("metadata").map(|metadata| metadata.at("labels"));
        let selected = |selector: &Selector| {
            [cx.object, request.old_object]
                .into_iter()
                .filter_map(labels)
                .any(|labels| selector.matches(labels))
        };
        let told = |kind, text, holds| Step::new(kind, text).holds(holds);
        let against = |step: Step, rules: &[Rule]| {
            let found =
                format!("{} of {} {}", request.operation.as_str(), request.sort(), request.name);
            let rules = Vec::from_iter(rules.iter().map(ToString::to_string));
            step.compared(rules.join("; "), Json::String(found.trim_end()))
        };
        if !self.rules.is_empty() {
            if !any(&self.rules) {
                cx.trace.record(|| against(told(Kind::Match, "resourceRules", false), &self.rules));
                return Ok(Ok(false));
            }
            cx.trace.record(|| told(Kind::Match, "resourceRules", true));
        }
        if any(&self.excluded) {
            let step = || told(Kind::Exclude, "excludeResourceRules", true);
            cx.trace.record(|| against(step(), &self.excluded));
            return Ok(Ok(false));
        }
        let own = || labels(if cx.object.is_null() { request.old_object } else { cx.object });
        if let Some(selector) = &self.objects {
            let holds = selected(selector);
            let step = || told(Kind::Match, "objectSelector", holds);
            cx.trace.record(|| step().compared(selector, own().unwrap_or_default()));
            if !holds {
                return Ok(Ok(false));
            }
        }
        let Some(selector) = &self.namespaces else { return Ok(Ok(true)) };
        let labels = if request.is_about_a_namespace() && request.subresource.is_empty() {
            own().unwrap_or_default()
        } else if request.namespace.is_empty() {
            return Ok(Ok(true));
        } else {
            match cx.lookup.get(&LookupQuery::NamespaceLabels(request.namespace))? {
                Ok(labels) => labels,
                Err(cause) => {
                    let name = request.namespace;
                    return cx
                        .format(format_args!(
                            "failed to get the labels of namespace {name}: {cause}"
                        ))
                        .map(Err);
                }
            }
        };
        let holds = selector.matches(labels);
        cx.trace
            .record(|| told(Kind::Match, "namespaceSelector", holds).compared(selector, labels));
        Ok(Ok(holds))
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let resources = self.resources.iter().map(|(name, below)| format!("{name}/{below}"));
        let resources = Vec::from_iter(resources.map(|it| it.trim_end_matches('/').to_owned()));
        write!(f, "{} of {}", self.operations, resources.join(", "))?;
        write!(f, " in groups {:?}, versions {:?}", self.groups, self.versions)?;
        if !self.names.is_empty() {
            write!(f, ", named {}", self.names.join(", "))?;
        }
        self.scope.map_or(Ok(()), |scope| write!(f, ", scope {scope:?}"))
    }
}

impl Rule {
    /// Each combination of group, version and resource becomes a target. If there are too many, the
    /// policy does not compile, and the rule stands for all of them.
    fn bounded(self) -> Self {
        let groups = self.groups.iter().chain(&self.versions).map(|name| name.len());
        let resources = self.resources.iter().map(|(name, below)| name.len() + below.len());
        let each = Target::BYTES + 8 * groups.chain(resources).max().unwrap_or(0);
        let counts = [self.groups.len(), self.versions.len(), self.resources.len()];
        if compile_budget::charge(counts.into_iter().fold(each, usize::saturating_mul)).is_ok() {
            return self;
        }
        let any = || Box::<str>::from("*");
        Self { groups: vec![any()], versions: vec![any()], resources: vec![(any(), any())], ..self }
    }

    fn read(field: &Field<'_>) -> Self {
        field.only(&[
            "apiGroups",
            "apiVersions",
            "resources",
            "operations",
            "resourceNames",
            "scope",
        ]);
        let list = |key| {
            if field.get(key).items().is_empty() {
                field.get(key).refuse("a value is required");
            }
            field.get(key)
        };
        let mut words = vec![("*", Operations::ALL)];
        words.extend(
            Operation::ALL
                .map(|operation| (operation.as_str(), Operations::from_iter([operation]))),
        );
        let listed: Vec<_> =
            list("operations").items().iter().filter_map(|word| word.one_of(&words)).collect();
        let split = |name: &str| {
            name.split_once('/').map_or((name.into(), "".into()), |(resource, below)| {
                (resource.into(), below.into())
            })
        };
        let scopes = [
            ("*", None),
            ("Cluster", Some(Scope::Cluster)),
            ("Namespaced", Some(Scope::Namespaced)),
        ];
        Self {
            groups: list("apiGroups").owned_strings(),
            versions: list("apiVersions").owned_strings(),
            resources: list("resources").strings().into_iter().map(split).collect(),
            operations: Operation::ALL
                .into_iter()
                .filter(|operation| {
                    listed.is_empty() || listed.iter().any(|set| set.contains(*operation))
                })
                .collect(),
            names: field.get("resourceNames").owned_strings(),
            scope: field.get("scope").one_of(&scopes).flatten(),
        }
    }

    fn matches(&self, request: &Request<'_>, exact: bool) -> bool {
        let is = |pattern: &str, name: &str| pattern == "*" || is_same(pattern, name);
        let scope = if request.namespace.is_empty() || request.is_about_a_namespace() {
            Scope::Cluster
        } else {
            Scope::Namespaced
        };
        self.operations.contains(request.operation)
            && self.resources.iter().any(|(resource, below)| {
                is(resource, request.resource.name) && is(below, request.subresource)
            })
            && self.groups.iter().any(|group| is(group, request.resource.group))
            && self.versions.iter().any(|version| !exact || is(version, request.resource.version))
            && self.scope.is_none_or(|only| only == scope)
            && (self.names.is_empty() || self.names.iter().any(|name| **name == *request.name))
    }
}
