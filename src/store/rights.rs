//! The permissions that the rules of a policy need for other objects, and which of them usher lacks.

use std::fmt;

use serde_json::json;

use crate::model::background::{Access, Duty, Touch};
use crate::model::budget::Halt;
use crate::model::json::Json;
use crate::model::lookup::{Call, Destination, Lookup, Need};
use crate::model::policy::Policy;
use crate::model::program::Name;

const REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";

#[derive(PartialEq, Eq)]
pub struct Lack {
    /// The field that asks for it.
    pub path: String,
    verbs: Vec<&'static str>,
    resource: String,
    namespace: String,
    /// Whether the rule cannot work without it. Otherwise it only notices changes late.
    pub is_vital: bool,
}

impl fmt::Display for Lack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "usher may not {} {}", self.verbs.join(", "), self.resource)?;
        match &*self.namespace {
            "" => Ok(()),
            namespace => write!(f, " in the namespace {namespace}"),
        }
    }
}

/// The verbs that are vital, and the others.
fn verbs(duty: &Duty, access: Access) -> [Vec<&'static str>; 2] {
    let (synchronized, server_side) =
        duty.upkeep.map_or((false, false), |it| (it.synchronized, it.server_side));
    let mut vital = match access {
        Access::Generate if synchronized => vec!["get", "create", "update", "delete"],
        Access::Generate => vec!["get", "create"],
        Access::Copy => vec!["get", "list"],
        Access::Change => vec!["get", "list", "update"],
    };
    vital.extend((server_side && access == Access::Generate).then_some("patch"));
    let followed = if synchronized { followed(&vital) } else { Vec::new() };
    [vital, followed]
}

/// What it takes besides `vital` to see changes at once.
fn followed(vital: &[&str]) -> Vec<&'static str> {
    ["list", "watch"].into_iter().filter(|verb| !vital.contains(verb)).collect()
}

/// The triggers that are read again after admission.
fn triggers(duty: &Duty) -> impl Iterator<Item = Touch> {
    duty.triggers.iter().filter(|it| it.subresource.admits("")).filter_map(|target| {
        let ((Name::Is(name), _) | (_, Name::Is(name))) = (&target.kind, &target.resource) else {
            return None;
        };
        Some(Touch {
            path: String::new(),
            group: if let Name::Is(group) = &target.group { Some(group.to_string()) } else { None },
            name: name.to_string(),
            subresource: String::new(),
            namespace: String::new(),
            access: Access::Copy,
        })
    })
}

/// A question that gets no answer, as without a cluster, finds nothing lacking.
pub fn lacks(policy: &Policy, lookup: &dyn Lookup) -> Result<Vec<Lack>, Halt> {
    let (mut lacks, mut halt) = (Vec::new(), None);
    for duty in super::duties(policy) {
        let written = duty.touches.iter().map(|touch| (touch.clone(), verbs(duty, touch.access)));
        let vital = if duty.for_existing { vec!["get", "list"] } else { vec!["get"] };
        let followed = if duty.upkeep.is_some() { followed(&vital) } else { Vec::new() };
        let read = triggers(duty).map(|touch| (touch, [vital.clone(), followed.clone()]));
        for (mut touch, verbs) in written.chain(read) {
            if !policy.id.namespace.is_empty() {
                touch.namespace = policy.id.namespace.to_string();
            }
            for (verbs, is_vital) in verbs.into_iter().zip([true, false]) {
                // One round asks all that it can.
                match lack(&touch, verbs, is_vital, lookup) {
                    Ok(found) => lacks.extend(found.filter(|found| !lacks.contains(found))),
                    Err(halted) => halt = Some(halted),
                }
            }
        }
    }
    halt.map_or(Ok(lacks), Err)
}

fn lack(
    touch: &Touch,
    verbs: Vec<&'static str>,
    is_vital: bool,
    lookup: &dyn Lookup,
) -> Result<Option<Lack>, Halt> {
    let asked = Need::Served { group: touch.group.as_deref().unwrap_or(""), resource: &touch.name };
    let served = lookup.get(&asked)?.unwrap_or_default();
    let (group, resource) = (served.at("group").text(), served.at("resource").text());
    if served.is_null() || touch.group.as_ref().is_some_and(|named| named != group) {
        return Ok(None);
    }
    let namespace = if served.at("namespaced") == Json::Bool(true) { &touch.namespace } else { "" };
    let below = |verb: &str| if verb == "update" { &*touch.subresource } else { "" };
    let ask = |verb: &'static str| {
        let body = json!({"spec": {"resourceAttributes": {
            "verb": verb, "group": group, "resource": resource,
            "subresource": below(verb), "namespace": namespace,
        }}});
        let body = body.to_string();
        let call = Call { destination: Destination::ApiServer(REVIEWS), body: Some(&body) };
        let review = lookup.get(&Need::Call(call))?.unwrap_or_default();
        Ok((review.at_path(&["status", "allowed"]) == Json::Bool(false)).then_some(verb))
    };
    let answers: Vec<Result<_, Halt>> = verbs.into_iter().map(ask).collect();
    let verbs: Vec<_> =
        answers.into_iter().filter_map(Result::transpose).collect::<Result<_, _>>()?;
    let mut resource = [resource, group].join(".").trim_end_matches('.').to_owned();
    if verbs.iter().any(|verb| !below(verb).is_empty()) {
        resource = format!("{resource}/{}", touch.subresource);
    }
    let (path, namespace) = (touch.path.clone(), namespace.to_owned());
    Ok((!verbs.is_empty()).then_some(Lack { path, verbs, resource, namespace, is_vital }))
}
