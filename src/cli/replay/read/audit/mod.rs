//! Rebuilds admission requests from the events of a Kubernetes audit log.

mod event;

use usher_core::json::{Arena, Json};
use usher_core::kinds::is_never_sent;
use usher_core::request::Operation;
use usher_expr::wildcard;

use self::event::Event;
use super::objects::Objects;
use super::patch::{apply_body, apply_operations};
use super::{Entry, Fault, Past, Record, time};

const API_SERVER: &str = "system:apiserver";
const NO_BODY: &str = "a write without its body: the audit level must be Request or higher";

/// What admission made of a write.
#[derive(Default)]
pub struct Write<'a> {
    /// Who denied it, such as `webhook NAME`, and the message.
    pub denial: Option<(String, &'a str)>,
    /// The webhooks that patched it, in the same form.
    pub patchers: Vec<String>,
    /// The object as their patches left it.
    pub patched: Json<'a>,
    /// The object after all of admission. Null if the event has no response.
    pub stored: Json<'a>,
    /// Whether it is an update of an object that the log has not shown before.
    pub lacks_old: bool,
}

/// A write whose object the log does not give.
pub struct Lost<'a> {
    pub reason: &'static str,
    pub operation: Operation,
    pub group: &'a str,
    pub resource: &'a str,
    pub subresource: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
    pub user: &'a str,
}

/// Reads events in the order of their log, and remembers the objects in them.
#[derive(Default)]
pub struct Events {
    /// Patterns for the webhooks and native policies that are being replaced. None stands for all.
    webhooks: Vec<String>,
    excluded_namespaces: Vec<String>,
    objects: Objects,
}

/// The operation of a write and its object, before any webhook has seen it.
struct Sent<'a> {
    operation: Operation,
    object: Json<'a>,
    /// Whether it is only known from the response, and so has its patches already.
    is_patched: bool,
}

impl Events {
    pub fn new(webhooks: Vec<String>, excluded_namespaces: Vec<String>) -> Self {
        Self { webhooks, excluded_namespaces, objects: Objects::default() }
    }

    pub fn read<'a>(&mut self, arena: &'a Arena, json: Json<'a>) -> Result<Entry<'a>, Fault> {
        let event = Event::new(json);
        if let Some(reason) = self.passes_over(&event) {
            return Ok(Entry::Skipped(reason));
        }
        if !event.is_write() {
            if event.verb == "get" && !event.response().is_null() {
                self.objects.set(event.key(), event.response());
            }
            return Ok(Entry::Skipped("a read"));
        }
        let old = self.objects.get(arena, &event.key());
        let sent = sent(arena, &event, old);
        let is_lost = sent.is_err() && event.succeeded() && event.username() != API_SERVER;
        let rebuilt = sent.and_then(|sent| Ok((self.write(arena, &event, &sent)?, sent)));
        let patched = rebuilt.as_ref().map_or(Json::Null, |((_, write), _)| write.patched);
        self.remember(&event, patched);
        let ((object, mut write), Sent { operation, .. }) = match rebuilt {
            Ok(rebuilt) => rebuilt,
            Err(reason) if is_lost => return Ok(Entry::Lost(Box::new(event.lost(reason)))),
            Err(reason) => return Ok(Entry::Skipped(reason)),
        };
        if event.username() == API_SERVER {
            return Ok(Entry::Skipped("a write that is never sent to usher"));
        }
        let (object, old) = match operation {
            Operation::Delete => (Json::Null, object),
            Operation::Update if old.at("apiVersion") == object.at("apiVersion") => (object, old),
            _ => (object, Json::Null),
        };
        write.lacks_old = operation == Operation::Update && old.is_null();
        if operation == Operation::Delete {
            (write.patched, write.stored) = (Json::Null, Json::Null);
        }
        Ok(Entry::Record(Box::new(Record {
            request: event.request(arena, operation, object, old).map_err(Fault::of)?,
            time: time(json, "requestReceivedTimestamp")?,
            lookups: &[],
            past: Past::Write(write),
        })))
    }

    fn passes_over(&self, event: &Event<'_>) -> Option<&'static str> {
        Some(if event.stage != "ResponseComplete" {
            "a stage other than ResponseComplete"
        } else if event.resource.is_empty() {
            "a request for no resource"
        } else if is_never_sent(event.group, event.resource) && event.is_write() {
            "a write that is never sent to usher"
        } else if self.excluded_namespaces.iter().any(|name| name == event.scope()) {
            "an excluded namespace"
        } else {
            return None;
        })
    }

    fn is_replaced(&self, name: &str) -> bool {
        self.webhooks.is_empty() || self.webhooks.iter().any(|it| wildcard::matches(it, name))
    }

    /// The object as the replaced webhooks were sent it, and what they did.
    fn write<'a>(
        &self,
        arena: &'a Arena,
        event: &Event<'a>,
        sent: &Sent<'a>,
    ) -> Result<(Json<'a>, Write<'a>), &'static str> {
        let mut write = Write::default();
        if !event.succeeded() {
            let (kind, name, message) =
                event.denial().ok_or("failed for another reason than a policy")?;
            if !self.is_replaced(name) {
                return Err("denied by a webhook or policy that --webhook does not name");
            }
            write.denial = Some((format!("{kind} {name}"), message));
        }
        let patches = if sent.is_patched { Vec::new() } else { event.patches(arena) };
        let (own, others): (Vec<_>, Vec<_>) =
            patches.into_iter().partition(|(webhook, _)| self.is_replaced(webhook));
        // An operation may rest on what the API server has added, of which the log has no trace.
        let apply = |object, patches: &[(&str, &'a [Json<'a>])]| {
            let operations = patches.iter().flat_map(|(_, operations)| *operations);
            operations.fold(object, |object, operation| {
                apply_operations(arena, object, &[*operation]).unwrap_or(object)
            })
        };
        let object = apply(sent.object, &others);
        write.patched = apply(object, &own);
        write.patchers = own.iter().map(|(webhook, _)| format!("webhook {webhook}")).collect();
        write.patchers.dedup();
        if event.response().at("kind") == object.at("kind") {
            write.stored = event.response();
        }
        Ok((object, write))
    }

    /// `patched` is null if the write could not be rebuilt, so that nothing stale is kept.
    fn remember(&mut self, event: &Event<'_>, patched: Json<'_>) {
        if !event.succeeded() || event.is_dry_run() || event.connection().is_some() {
            return;
        }
        let response = event.response();
        let now = match event.verb {
            "delete" if response.at_path(&["metadata", "deletionTimestamp"]).is_null() => {
                Json::Null
            }
            "deletecollection" => return,
            "create" if !event.subresource.is_empty() => return,
            _ if response.is_null() => patched,
            _ => response,
        };
        self.objects.set(event.key(), now);
    }
}

/// For a deletion, the object is the old one.
fn sent<'a>(arena: &'a Arena, event: &Event<'a>, old: Json<'a>) -> Result<Sent<'a>, &'static str> {
    let body = event.body;
    let response = event.response();
    let plain = |operation, object| Sent { operation, object, is_patched: false };
    if let Some(kind) = event.connection() {
        return Ok(plain(Operation::Connect, event.connect_options(arena, kind)));
    }
    let write = if event.code == 201 { Operation::Create } else { Operation::Update };
    let sent = match event.verb {
        _ if event.subresource == "proxy" => return Err("a request through a proxy"),
        "deletecollection" => return Err("the deletion of a collection"),
        "delete" => {
            let known = [old, response].into_iter().find(|object| !object.is_null());
            plain(Operation::Delete, known.ok_or("the deletion of an object that the log lacks")?)
        }
        _ if body.is_null() => return Err(NO_BODY),
        "create" => plain(Operation::Create, body),
        "update" => plain(write, body),
        // Only server-side apply creates, and its body is the object.
        _ if write == Operation::Create && body.get("kind").is_some() => plain(write, body),
        // A mutation that has run on the response may not bear running twice.
        _ if !response.is_null() && (old.is_null() || event.patches(arena).is_empty()) => {
            Sent { operation: write, object: response, is_patched: true }
        }
        _ if old.is_null() => return Err("a patch of an object that the log lacks"),
        _ => plain(write, apply_body(arena, old, body).ok_or("a patch that does not apply")?),
    };
    Ok(Sent { object: event.placed(arena, sent.object), ..sent })
}
