//! The permissions that a policy needs, and which of them usher lacks.

use std::fmt;

use serde_json::{Value, json};

use crate::model::background::{Access, Touch, Upkeep};
use crate::model::budget::Halt;
use crate::model::json::Json;
use crate::model::lookup::{Call, Destination, Lookup, Need};
use crate::model::manifest::Document;
use crate::model::policy::Policy;
use crate::model::program::{Name, Target};
use crate::model::spec::{Diagnostics, Field};

#[derive(Clone, Copy)]
pub enum Account<'a> {
    /// Whichever makes the lookups.
    Own,
    Named {
        namespace: &'a str,
        name: &'a str,
    },
}

/// The objects, and the verbs that are vital and that are not.
type Wish = (Touch, [Vec<&'static str>; 2]);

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

fn wish(touch: Touch, upkeep: Option<Upkeep>) -> Wish {
    let (synchronized, server_side) =
        upkeep.map_or((false, false), |it| (it.synchronized, it.server_side));
    let mut vital = match touch.access {
        Access::Generate if synchronized => vec!["get", "create", "update", "delete"],
        Access::Generate => vec!["get", "create"],
        Access::Copy => vec!["get", "list"],
        Access::Change => vec!["get", "list", "update"],
        Access::Read(verbs) => verbs.to_vec(),
    };
    vital.extend((server_side && touch.access == Access::Generate).then_some("patch"));
    let followed = if synchronized { followed(&vital) } else { Vec::new() };
    (touch, [vital, followed])
}

/// What it takes besides `vital` to see changes at once.
fn followed(vital: &[&str]) -> Vec<&'static str> {
    ["list", "watch"].into_iter().filter(|verb| !vital.contains(verb)).collect()
}

/// The stored objects that requests are about.
fn stored(targets: &[Target]) -> impl Iterator<Item = Touch> {
    targets.iter().filter(|it| it.subresource.admits("")).filter_map(|target| {
        let ((Name::Is(name), _) | (_, Name::Is(name))) = (&target.kind, &target.resource) else {
            return None;
        };
        Some(Touch {
            path: String::new(),
            group: if let Name::Is(group) = &target.group { Some(group.to_string()) } else { None },
            name: name.to_string(),
            subresource: String::new(),
            namespace: String::new(),
            access: Access::Read(&[]),
        })
    })
}

fn for_duties(policy: &Policy) -> impl Iterator<Item = Wish> {
    super::duties(policy).iter().flat_map(|duty| {
        let vital = if duty.for_existing { vec!["get", "list"] } else { vec!["get"] };
        let followed = if duty.upkeep.is_some() { followed(&vital) } else { Vec::new() };
        let triggers =
            stored(&duty.triggers).map(move |it| (it, [vital.clone(), followed.clone()]));
        duty.touches.iter().map(|touch| wish(touch.clone(), duty.upkeep)).chain(triggers)
    })
}

/// For generating and changing other objects. A question that gets no answer, as without a
/// cluster, finds nothing lacking.
pub fn lacks(policy: &Policy, lookup: &dyn Lookup) -> Result<Vec<Lack>, Halt> {
    ask_all(policy, for_duties(policy), Account::Own, lookup)
}

/// The same for its lookups too, and for a scan of `scanned`.
pub fn all_lacks(
    policy: &Policy,
    document: &Document<'_>,
    scanned: &[Target],
    account: Account<'_>,
    lookup: &dyn Lookup,
) -> Result<Vec<Lack>, Halt> {
    let unheard = Diagnostics::default();
    let reads = super::dialect_of(policy).map(|it| it.reads(&Field::root(document.json, &unheard)));
    let reads = reads.into_iter().flatten().map(|touch| wish(touch, None));
    let scans = stored(scanned).map(|touch| (touch, [Vec::new(), vec!["get", "list"]]));
    ask_all(policy, for_duties(policy).chain(reads).chain(scans), account, lookup)
}

fn ask_all(
    policy: &Policy,
    wishes: impl Iterator<Item = Wish>,
    account: Account<'_>,
    lookup: &dyn Lookup,
) -> Result<Vec<Lack>, Halt> {
    let (mut lacks, mut halt) = (Vec::new(), None);
    for (mut touch, verbs) in wishes {
        if !policy.id.namespace.is_empty() {
            touch.namespace = policy.id.namespace.to_string();
        }
        for (verbs, is_vital) in verbs.into_iter().zip([true, false]) {
            // One round asks all that it can.
            match lack(&touch, verbs, is_vital, account, lookup) {
                Ok(found) => lacks.extend(found.filter(|found| !lacks.contains(found))),
                Err(halted) => halt = Some(halted),
            }
        }
    }
    halt.map_or(Ok(lacks), Err)
}

impl Account<'_> {
    /// The path and the body of a review.
    fn review(self, attributes: Value) -> (String, String) {
        let (whose, spec) = match self {
            Self::Own => ("self", json!({"resourceAttributes": attributes})),
            Self::Named { namespace, name } => {
                let all = "system:serviceaccounts";
                let groups = ["system:authenticated", all, &format!("{all}:{namespace}")];
                let user = format!("system:serviceaccount:{namespace}:{name}");
                ("", json!({"resourceAttributes": attributes, "user": user, "groups": groups}))
            }
        };
        (
            format!("/apis/authorization.k8s.io/v1/{whose}subjectaccessreviews"),
            json!({"spec": spec}).to_string(),
        )
    }
}

fn lack(
    touch: &Touch,
    verbs: Vec<&'static str>,
    is_vital: bool,
    account: Account<'_>,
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
        let (path, body) = account.review(json!({
            "verb": verb, "group": group, "resource": resource,
            "subresource": below(verb), "namespace": namespace,
        }));
        let call = Call { destination: Destination::ApiServer(&path), body: Some(&body) };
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
