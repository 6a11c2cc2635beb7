//! The objects that a policy is given as `params`.

use usher_core::access::{ObjectAccess, Usage};
use usher_core::budget::Halt;
use usher_core::json::Json;
use usher_core::kinds::split_api_version;
use usher_core::lookup::{LookupQuery, Shared};
use usher_core::program::Context;
use usher_core::spec::Field;

use crate::selector::Selector;

/// A policy's `paramKind`: the type of its parameter objects.
pub struct ParamKind {
    api_version: Box<str>,
    kind: Box<str>,
}

/// A binding's `paramRef`: which objects of that type to use.
pub struct ParamRef {
    name: Box<str>,
    namespace: Box<str>,
    selector: Option<Selector>,
    denies_if_absent: bool,
}

/// Why there are no parameters to evaluate with.
pub enum Misconfigured<'a> {
    /// The policy's `paramKind` is at fault, for this reason.
    Policy(&'a str),
    /// The binding's `paramRef` gives no usable parameters, for this reason.
    Binding(&'a str),
}

impl ParamKind {
    /// Nothing if `field` is absent. Mistakes are recorded there.
    pub fn read(field: &Field<'_>) -> Option<Self> {
        let text = |key| field.get(key).required_string().into();
        field
            .only(&["apiVersion", "kind"])
            .is_set()
            .then(|| Self { api_version: text("apiVersion"), kind: text("kind") })
    }

    /// The objects that [`Self::collect`] can read.
    pub fn access(&self, reference: Option<&ParamRef>) -> ObjectAccess {
        ObjectAccess {
            name: reference.map(|it| it.name.to_string()).unwrap_or_default(),
            ..ObjectAccess::of_kind(Usage::Watch, Some(&self.api_version), Some(&self.kind))
        }
    }

    /// One evaluation is made for each. Without a reference there is one, with null.
    pub fn collect<'a>(
        &self,
        reference: Option<&ParamRef>,
        cx: &Context<'a>,
        confined_to: Option<&str>,
    ) -> Result<Result<Vec<Json<'a>>, Misconfigured<'a>>, Halt> {
        let ((group, version), kind) = (split_api_version(&self.api_version), &*self.kind);
        let Ok(found) = cx.lookup.get(&LookupQuery::ResourceOf { group, version, kind })? else {
            let cause = cx.format(format_args!(
                "failed to find resource referenced by paramKind: '{group}/{version}, Kind={kind}'"
            ))?;
            return Ok(Err(Misconfigured::Policy(cause)));
        };
        let Some(reference) = reference else { return Ok(Ok(vec![Json::Null])) };
        let refused = |cause| Ok(Err(Misconfigured::Binding(cause)));
        let namespace = match (
            found.at("namespaced") == Json::Bool(true),
            &*reference.namespace,
            cx.request.namespace,
        ) {
            (false, "", _) => "",
            (false, ..) => {
                return refused(
                    "paramRef.namespace must not be provided for a cluster-scoped `paramKind`",
                );
            }
            (true, "", "") => {
                return refused(
                    "cannot use namespaced paramRef in policy binding that matches cluster-scoped resources",
                );
            }
            (true, "", namespace) | (true, namespace, _) => namespace,
        };
        if confined_to.is_some_and(|own| own != namespace) {
            return refused("a namespaced policy can take parameters from its own namespace only");
        }
        let resource = found.at("name").text();
        let params = match &reference.selector {
            None => cx
                .lookup
                .get(&LookupQuery::Object {
                    group,
                    version,
                    resource,
                    namespace,
                    name: &reference.name,
                })?
                .map(|one| vec![one]),
            Some(selector) => {
                let all = cx.lookup.get(&LookupQuery::Shared {
                    name: "",
                    source: Shared::Objects { group, version, resource, namespace },
                })?;
                cx.budget.charge(16 * all.unwrap_or_default().items().len())?;
                all.map(|all| {
                    all.items()
                        .iter()
                        .copied()
                        .filter(|one| selector.matches(one.at_path(&["metadata", "labels"])))
                        .collect()
                })
            }
        };
        match params
            .map(|params| params.into_iter().filter(|one| !one.is_null()).collect::<Vec<_>>())
        {
            Err(cause) => refused(cause),
            Ok(params) if params.is_empty() && reference.denies_if_absent => {
                refused("no params found for policy binding with `Deny` parameterNotFoundAction")
            }
            Ok(params) => Ok(Ok(params)),
        }
    }
}

impl ParamRef {
    /// Nothing if `field` is absent. Mistakes are recorded there.
    pub fn read(field: &Field<'_>) -> Option<Self> {
        field.only(&["name", "namespace", "selector", "parameterNotFoundAction"]).is_set().then(
            || {
                let text = |key| {
                    let text = field.get(key).string().unwrap_or_default();
                    if text.contains(['/', '%', '?', '#']) || matches!(text, "." | "..") {
                        field.get(key).fail("that is no valid name");
                    }
                    Box::<str>::from(text)
                };
                let name = text("name");
                let selector = Selector::compile(&field.get("selector"));
                if name.is_empty() == selector.is_none() {
                    field.fail("exactly one of name and selector is required");
                }
                let denies = field
                    .get("parameterNotFoundAction")
                    .one_of(&[("Deny", true), ("Allow", false)]);
                Self {
                    name,
                    namespace: text("namespace"),
                    selector,
                    denies_if_absent: denies.unwrap_or(true),
                }
            },
        )
    }
}
