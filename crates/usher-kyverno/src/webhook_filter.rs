//! `webhooks` and `matchConditions` of Kyverno's ConfigMap: the requests that Kyverno is not sent.

use serde_json::json;
use usher_core::budget::Halt;
use usher_core::json::{self, Arena, Json};
use usher_core::program::{Context, Narrowing};
use usher_core::spec::{Diagnostics, Field, breakage};
use usher_expr::cel_policy::{Expression, Frame, Inputs, Matching, NO_VARIABLES, Reader, Style};

/// The selectors and conditions by which Kyverno's ConfigMap keeps requests from its webhooks.
pub struct WebhookFilter {
    selectors: Matching,
    conditions: Vec<Expression>,
    pub narrowing: Narrowing,
}

/// What `read` makes of `json`, or of null if that has a mistake.
fn sound<'a, T>(json: Json<'a>, read: impl Fn(&Field<'_>) -> T) -> (T, Json<'a>) {
    let diagnostics = Diagnostics::default();
    let found = read(&Field::root(json, &diagnostics));
    match breakage(&diagnostics.take()) {
        None => (found, json),
        Some(_) => (read(&Field::root(Json::Null, &diagnostics)), Json::Null),
    }
}

impl WebhookFilter {
    /// A key with a mistake leaves nothing out.
    pub fn read(data: Json<'_>, has_conditions: bool) -> Option<Self> {
        let arena = Arena::new();
        let [webhooks, conditions] = ["webhooks", "matchConditions"]
            .map(|key| json::parse(&arena, data.at(key).text()).unwrap_or_default());
        let conditions = if has_conditions { conditions } else { Json::Null };
        // Before 1.13 it was a list, of which the first counted.
        let webhooks = webhooks.items().first().copied().unwrap_or(webhooks);
        let keys = ["namespaceSelector", "objectSelector"];
        let (selectors, written) =
            sound(Json::object(&arena, &keys.map(|key| (key, webhooks.at(key)))), Matching::read);
        let reader = Reader::new(Style::Kubernetes { has_params: false }, false);
        let (conditions, sources) = sound(conditions, |field| reader.conditions(field));
        let [namespace_selector, object_selector] =
            keys.map(|key| json!(Some(written.at(key)).filter(|it| !it.members().is_empty())));
        let is_open =
            namespace_selector.is_null() && object_selector.is_null() && conditions.is_empty();
        let sources = sources.items().iter().map(|it| it.at("expression").text().to_owned());
        let narrowing =
            Narrowing { namespace_selector, object_selector, conditions: sources.collect() };
        (!is_open).then_some(Self { selectors, conditions, narrowing })
    }

    /// A request that cannot be shown to be left out is not.
    pub fn admits(&self, cx: &Context<'_>) -> Result<bool, Halt> {
        let inputs = Inputs { hides_namespace: true, ..Inputs::of(cx) };
        Ok(self.selectors.matches(cx)? != Ok(false)
            && Frame::new(cx, &NO_VARIABLES, inputs).meets(&self.conditions)? != Ok(false))
    }
}
