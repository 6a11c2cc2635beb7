//! A constraint, as far as it can be read without its template.

use usher_core::json::{Arena, Json, OwnedJson};
use usher_core::outcome::Action;
use usher_core::policy::Policy;
use usher_core::spec::Field;

use crate::matching::Matching;

const MAX_NAME_BYTES: usize = 63;
pub const ACTIONS: [(&str, Action); 3] =
    [("deny", Action::Deny), ("warn", Action::Warn), ("dryrun", Action::Audit)];

/// Where a constraint is evaluated.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EnforcementPoint {
    Webhook,
    Audit,
    Gator,
}

impl EnforcementPoint {
    fn name(self) -> &'static str {
        match self {
            Self::Webhook => "validation.gatekeeper.sh",
            Self::Audit => "audit.gatekeeper.sh",
            Self::Gator => "gator.gatekeeper.sh",
        }
    }
}

/// A constraint, compiled.
pub struct Constraint {
    pub matching: Matching,
    /// Each with the name of an enforcement point, or `*`.
    actions: Vec<(Box<str>, Action)>,
    is_scoped: bool,
    /// Its kind, name and parameters.
    pub document: OwnedJson,
}

impl Constraint {
    pub fn compile(name: &str, document: &Field<'_>) -> Self {
        let spec = document.get("spec");
        spec.only(&["enforcementAction", "match", "parameters", "scopedEnforcementActions"]);
        if name.len() > MAX_NAME_BYTES {
            document
                .get("metadata")
                .get("name")
                .fail(format!("the name is longer than {MAX_NAME_BYTES} characters"));
        }
        let action = spec.get("enforcementAction");
        let actions = match action.string() {
            Some("scoped") => scoped_actions(&spec.get("scopedEnforcementActions")),
            None | Some("") => vec![("*".into(), Action::Deny)],
            Some(_) => vec![("*".into(), action.one_of(&ACTIONS).unwrap_or(Action::Deny))],
        };
        let arena = Arena::new();
        let kept = Json::object(&arena, &[("kind", document.json.at("kind"))])
            .with_path(&arena, &["metadata", "name"], Json::String(name))
            .with_path(&arena, &["spec", "parameters"], spec.json.at("parameters"));
        Self {
            matching: Matching::read(&spec.get("match")),
            actions,
            is_scoped: action.json.text() == "scoped",
            document: OwnedJson::new(kept),
        }
    }

    /// The strictest of its actions there. Nothing if it is not enforced there.
    pub fn action_at(&self, point: EnforcementPoint) -> Option<Action> {
        self.actions_at(point).max()
    }

    fn actions_at(&self, point: EnforcementPoint) -> impl Iterator<Item = Action> {
        let named =
            self.actions.iter().filter(move |(name, _)| ["*", point.name()].contains(&&**name));
        named.map(|(_, action)| *action)
    }
}

/// The `enforcementAction` and the `enforcementActions` that an audit lists for a violation of `constraint`,
/// whose outcome has `action`.
pub fn audit_actions(constraint: &Policy, action: Action) -> (&'static str, Vec<&'static str>) {
    let word =
        |action| ACTIONS.iter().find(|(_, own)| *own == action).map_or("", |(word, _)| *word);
    match constraint.body::<Constraint>().filter(|it| it.is_scoped) {
        Some(scoped) if scoped.action_at(EnforcementPoint::Audit) == Some(action) => {
            ("scoped", scoped.actions_at(EnforcementPoint::Audit).map(word).collect())
        }
        _ => (word(action), Vec::new()),
    }
}

fn scoped_actions(field: &Field<'_>) -> Vec<(Box<str>, Action)> {
    let points = [EnforcementPoint::Webhook, EnforcementPoint::Audit, EnforcementPoint::Gator]
        .map(EnforcementPoint::name);
    let known =
        Vec::from_iter(points.into_iter().chain(["vap.k8s.io", "*"]).map(|name| (name, name)));
    let mut actions = Vec::new();
    for entry in field.items() {
        entry.only(&["action", "enforcementPoints"]).get("action").required_string();
        let action = entry.get("action").one_of(&ACTIONS).unwrap_or(Action::Deny);
        for point in entry.get("enforcementPoints").items() {
            actions.push((
                point.only(&["name"]).get("name").one_of(&known).unwrap_or("*").into(),
                action,
            ));
        }
    }
    if actions.is_empty() {
        field.fail("the action scoped needs at least one enforcement point");
    }
    actions
}
