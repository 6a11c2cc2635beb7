//! What Kyverno's CLI lets a user set in place of a cluster: variables, and the values of global
//! context entries.

use usher_core::json::{Arena, Json, OwnedJson};
use usher_core::program::Context;
use usher_core::request::Operation;

/// The variables and the mocks of one run on files.
#[derive(Default)]
pub struct TestValues {
    variables: Vec<(VariableScope, OwnedJson)>,
    global_entries: Vec<(String, OwnedJson)>,
    /// Whether the answers of services are made up too.
    pub mocks_services: bool,
}

/// Which rules see some variables. Where two set the same one, the later scope in this list wins.
#[derive(PartialEq, Eq)]
pub enum VariableScope {
    /// All.
    Global,
    /// Those of one policy, for one resource.
    Resource {
        /// The name of the policy.
        policy: String,
        /// The name of the resource.
        resource: String,
    },
    /// All, by `--set`.
    CommandLine,
    /// One rule.
    Rule {
        /// The name of the policy.
        policy: String,
        /// The name of the rule.
        rule: String,
    },
}

fn merge<'a>(arena: &'a Arena, layers: impl IntoIterator<Item = Json<'a>>) -> Json<'a> {
    let layers = layers.into_iter().filter(|layer| !layer.is_null());
    layers.fold(Json::Null, |all, layer| all.overlaid(arena, layer))
}

impl TestValues {
    /// Adds a map of variables.
    pub fn set_variables(&mut self, scope: VariableScope, variables: Json<'_>) {
        self.variables.push((scope, OwnedJson::new(variables)));
    }

    /// Gives an entry its value. With projections, that is a map of their results.
    pub fn set_global_entry(&mut self, name: &str, value: Json<'_>) {
        self.global_entries.push((name.to_owned(), OwnedJson::new(value)));
    }

    fn layers(&self, is_seen: impl Fn(&VariableScope) -> bool) -> impl Iterator<Item = Json<'_>> {
        self.variables.iter().filter(move |(scope, _)| is_seen(scope)).map(|(_, map)| map.get())
    }

    /// The variables for a resource under one policy, or under all.
    pub fn for_resource<'a>(
        &'a self,
        arena: &'a Arena,
        policy: Option<&str>,
        name: &str,
    ) -> Json<'a> {
        let global = self.layers(|scope| *scope == VariableScope::Global);
        let own = self.layers(|scope| match scope {
            VariableScope::Resource { policy: owner, resource } => {
                resource == name && policy.is_none_or(|policy| policy == owner)
            }
            _ => false,
        });
        let assigned = self.layers(|scope| *scope == VariableScope::CommandLine);
        merge(arena, global.chain(own).chain(assigned))
    }

    /// Whether any policy has variables of its own for this resource.
    pub fn has_own_variables(&self, name: &str) -> bool {
        let is_its = |scope: &_| matches!(scope, VariableScope::Resource { resource, .. } if resource == name);
        self.layers(is_its).next().is_some()
    }

    /// The variables of one rule, less those that have gone into the request itself. A generated
    /// rule without any has those of its original.
    pub(crate) fn for_rule<'a>(&'a self, cx: &Context<'a>, policy: &str, rule: &str) -> Json<'a> {
        if self.variables.is_empty() {
            return Json::Null;
        }
        let arena = cx.arena;
        let mut general = self.for_resource(arena, Some(policy), cx.request.object_name());
        if let Some(Json::Object(members)) = general.get("request") {
            let is_sent = |key: &str, value: Json<'_>| match key {
                "operation" => Operation::parse(value.text()).is_some(),
                _ => matches!(key, "object" | "oldObject"),
            };
            let rest: Vec<_> =
                members.iter().copied().filter(|(key, value)| !is_sent(key, *value)).collect();
            general = general.with(arena, "request", Json::object(arena, &rest));
        }
        let own = ["", "autogen-", "autogen-cronjob-"].iter().find_map(|prefix| {
            let rule = rule.strip_prefix(prefix)?.to_owned();
            let wanted = VariableScope::Rule { policy: policy.to_owned(), rule };
            self.layers(|scope| *scope == wanted).next()
        });
        let variables = merge(arena, [general].into_iter().chain(own));
        variables.members().iter().for_each(|(_, value)| cx.redactor.learn_object(*value));
        variables
    }

    /// `reference` is the name of an entry, with that of a projection after a dot.
    pub(crate) fn global_entry(&self, reference: &str) -> Option<Json<'_>> {
        self.global_entries.iter().find_map(|(name, value)| match reference.strip_prefix(name)? {
            "" => Some(value.get()),
            rest => value.get().get(rest.strip_prefix('.')?),
        })
    }
}
