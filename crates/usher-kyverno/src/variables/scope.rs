//! The names that an expression can read: context entries, elements, and what comes from the request.
//!
//! A scope is immutable and points to its parent, so leaving a `foreach` restores nothing. Each
//! entry is evaluated when it is first read, and sees only the entries before it.

use std::cell::{Cell, OnceCell};

use usher_core::json::Json;
use usher_core::program::Context;
use usher_core::request::Operation;
use usher_core::trace::{Kind, Step};
use usher_expr::jmespath::{self, Env, Expression, PathSteps, Root};
use usher_expr::pod_controller::as_pod;

use super::request_use::{CONTROLLER_REQUEST, RequestUse, leads_to_controller};
use crate::config::Config;
use crate::context::Globals;
use crate::fault::{Explain, Fault, Result};
use crate::selection::roles_of;
use crate::spec::{Entry, Extractors};

/// One rule's view of one request.
pub struct Subject<'a> {
    pub cx: Context<'a>,
    pub config: &'a Config,
    pub globals: &'a Globals,
    /// The namespace that a namespaced policy is confined to.
    pub confined_to: Option<&'a str>,
    /// For a generated rule, the keys of the Pod template. It then stands in for the object.
    pub template: &'static [&'static str],
    pub operation: Operation,
    /// A mutation moves this on between its steps.
    pub object: Cell<Json<'a>>,
    pub old_object: Json<'a>,
    /// The existing object that a mutation changes in place of that of the request, or null.
    pub target: Cell<Json<'a>>,
    /// Those of a rule that verifies images.
    pub extractors: Option<&'a Extractors>,
    /// False for a stored object, of whose `request` only the namespace is known.
    pub has_request: bool,
    /// What a test has set.
    pub presets: Json<'a>,
    pub memo: Memo<'a>,
}

impl<'a> Subject<'a> {
    /// The request as it is.
    pub fn new(
        cx: &Context<'a>,
        config: &'a Config,
        globals: &'a Globals,
        confined_to: Option<&'a str>,
    ) -> Self {
        let operation = cx.request.operation;
        let object = cx.object.into();
        let old_object = cx.request.old_object;
        Self {
            cx: *cx,
            config,
            globals,
            confined_to,
            template: &[],
            operation,
            object,
            old_object,
            target: Cell::default(),
            extractors: None,
            has_request: true,
            presets: Json::Null,
            memo: Memo::default(),
        }
    }
}

/// What is computed at most once for a rule.
#[derive(Default)]
pub struct Memo<'a> {
    request: Cell<Option<Json<'a>>>,
    images: OnceCell<Option<Json<'a>>>,
    /// Whether a lookup has failed. Upstream passes over some errors; these it must not.
    pub lookup_failed: Cell<bool>,
}

/// One element of a `foreach`.
#[derive(Clone, Copy)]
pub struct Element<'a> {
    pub value: Json<'a>,
    pub index: usize,
    /// How many `foreach` enclose its own.
    pub depth: usize,
}

/// The value of a context entry, or its error, once it has been read.
pub type Slot<'a> = OnceCell<Result<Json<'a>, String>>;

/// The variables that an expression sees: those of one rule or element, and those around it.
#[derive(Clone, Copy)]
pub struct Scope<'s, 'a> {
    pub subject: &'s Subject<'a>,
    parent: Option<&'s Scope<'s, 'a>>,
    entries: &'a [Entry],
    /// The value of each entry, once it is known.
    slots: &'s [Slot<'a>],
    element: Option<Element<'a>>,
    /// A map of more variables, such as the fields of a predicate.
    variables: Json<'a>,
    /// In a `{{ }}` on a DELETE, `request.object` means the old object.
    in_variable: bool,
    request_use: RequestUse,
}

impl<'s, 'a> Scope<'s, 'a> {
    pub fn new(subject: &'s Subject<'a>) -> Self {
        Self {
            subject,
            parent: None,
            entries: &[],
            slots: &[],
            element: None,
            variables: Json::Null,
            in_variable: false,
            request_use: RequestUse::default(),
        }
    }

    /// Runs `body` in a scope that adds an element and entries to this one.
    pub fn enter<T>(
        &self,
        element: Option<Element<'a>>,
        entries: &'a [Entry],
        body: impl FnOnce(&Scope<'_, 'a>) -> T,
    ) -> T {
        let slots: Vec<Slot<'a>> = entries.iter().map(|_| OnceCell::new()).collect();
        body(&Scope {
            parent: Some(self),
            entries,
            slots: &slots,
            element,
            ..Scope::new(self.subject)
        })
    }

    /// Runs `body` in a scope that adds the members of `variables` to this one.
    pub fn with_variables<T>(
        &self,
        variables: Json<'a>,
        body: impl FnOnce(&Scope<'_, 'a>) -> T,
    ) -> T {
        body(&Scope { parent: Some(self), variables, ..Scope::new(self.subject) })
    }

    pub fn record_unread(&self) {
        self.cx().trace.record_unread(self.entries.iter().map(|entry| &*entry.name));
    }

    /// The entries of this scope that nothing has read.
    pub fn unread_entries(&self) -> impl Iterator<Item = &'a Entry> {
        let entries = self.entries.iter().zip(self.slots);
        entries.filter(|(_, slot)| slot.get().is_none()).map(|(entry, _)| entry)
    }

    pub fn cx(&self) -> &'s Context<'a> {
        &self.subject.cx
    }

    pub fn env(&self) -> Env<'a> {
        let Subject { cx, config, .. } = self.subject;
        Env {
            arena: cx.arena,
            budget: cx.budget,
            now: cx.time_and_seed.now,
            seed: &cx.time_and_seed.seed,
            draws: cx.draws,
            redactor: cx.redactor,
            default_registry: &config.default_registry,
            registry_mutation: config.registry_mutation,
        }
    }

    pub(super) fn for_variables(&self) -> Self {
        Self { in_variable: true, ..*self }
    }

    pub(super) fn query(
        &self,
        expression: &Expression,
        request_use: RequestUse,
    ) -> Result<Json<'a>, jmespath::Error> {
        expression.evaluate(&self.env(), &Self { request_use, ..*self })
    }

    fn chain(&self) -> impl Iterator<Item = &Scope<'s, 'a>> {
        std::iter::successors(Some(self), |scope| scope.parent)
    }

    /// Whether `name` can hold only what an author of policies wrote.
    pub(super) fn is_authored(&self, name: &str) -> bool {
        self.entry(name).is_some_and(Entry::is_authored)
    }

    /// Whether `text` is, by its address, a string of an entry that only an author of policies wrote.
    /// Variables and functions that pick a value hand it on in place.
    pub(super) fn holds_authored(&self, text: &str) -> Result<bool> {
        for (entry, slot) in self.chain().flat_map(|scope| scope.entries.iter().zip(scope.slots)) {
            if let Some(Ok(value)) = slot.get().filter(|_| entry.is_authored()) {
                self.cx().budget.charge_for(*value)?;
                if holds_string(*value, text) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// Does nothing unless `name` is that of a context entry.
    pub(super) fn load_entry(&self, name: &str) -> Result<()> {
        if self.entry(name).is_some() {
            self.variable(name, PathSteps::default())?;
        }
        Ok(())
    }

    /// The innermost entry of that name.
    fn entry(&self, name: &str) -> Option<&'a Entry> {
        let scopes = self.chain().take_while(|scope| scope.variables.get(name).is_none());
        let mut entries = scopes.flat_map(|scope| scope.entries.iter().rev());
        entries.find(|entry| *entry.name == *name)
    }

    /// Whether any name here can hold what the user of the request may not be allowed to read.
    pub fn holds_lookups(&self) -> bool {
        self.chain().any(|scope| scope.entries.iter().any(Entry::is_lookup))
    }

    fn variable(&self, name: &str, path_steps: PathSteps<'_>) -> Result<Option<Json<'a>>> {
        let preset = self.subject.presets.get(name);
        for scope in self.chain() {
            let mut entries = scope.entries.iter().zip(scope.slots).enumerate().rev();
            if let Some((position, (entry, slot))) =
                entries.find(|(_, (entry, _))| *entry.name == *name)
            {
                let trace = self.cx().trace;
                if preset.is_some() && entry.is_lookup() {
                    trace.record(|| {
                        Step::new(Kind::Variable, name).value(preset.unwrap_or_default())
                    });
                    return Ok(preset);
                }
                if slot.get().is_none() {
                    let earlier = Scope {
                        entries: scope.entries.split_at(position).0,
                        in_variable: false,
                        ..*scope
                    };
                    // Upstream loads every entry of the name, so an error in a hidden one counts.
                    earlier.load_entry(name)?;
                    let mark = trace.mark();
                    let value = entry.load(&earlier).caught()?;
                    let step = || Step::new(Kind::Variable, name);
                    trace.record_parent(mark, || step().valued(value.as_ref().copied()));
                    let _ = slot.set(value);
                }
                return Ok(slot.get().cloned().transpose()?);
            }
            let element = scope.element.and_then(|element| element.named(name));
            if let Some(value) = element.or_else(|| scope.variables.get(name)) {
                return Ok(Some(value));
            }
        }
        let built_in = self.built_in(name, path_steps)?;
        Ok(preset
            .map(|preset| built_in.unwrap_or_default().overlaid(self.cx().arena, preset))
            .or(built_in))
    }

    fn built_in(&self, name: &str, path_steps: PathSteps<'_>) -> Result<Option<Json<'a>>> {
        let Subject { cx, memo, object, .. } = self.subject;
        let account = |part: usize| {
            let account = cx.request.username().strip_prefix("system:serviceaccount:");
            let parts = account.and_then(|account| account.split_once(':')).unwrap_or_default();
            Some(Json::String(if part == 0 { parts.0 } else { parts.1 }))
        };
        Ok(match name {
            "request" if !self.subject.has_request => {
                Some(Json::object(cx.arena, &[("namespace", Json::String(cx.request.namespace))]))
            }
            "request" => Some(self.request(path_steps)?),
            "target" => Some(self.subject.target.get()).filter(|target| !target.is_null()),
            "serviceAccountNamespace" => account(0),
            "serviceAccountName" => account(1),
            "images" => match memo.images.get() {
                Some(known) => *known,
                None => {
                    let found = crate::images::variable(self, object.get())?;
                    *memo.images.get_or_init(|| found)
                }
            },
            _ => None,
        })
    }

    fn request(&self, path_steps: PathSteps<'_>) -> Result<Json<'a>> {
        let subject = self.subject;
        let arena = self.cx().arena;
        let mut request = subject.memo.request.get().unwrap_or_else(|| subject.request());
        subject.memo.request.set(Some(request));
        if !subject.template.is_empty()
            && (self.request_use.controller || leads_to_controller(path_steps))
        {
            request = request.with(arena, "object", subject.object.get());
            request = request.with(arena, "oldObject", subject.old_object);
        }
        if self.in_variable && subject.operation == Operation::Delete {
            request = request.with(arena, "object", request.at("oldObject"));
        }
        if self.request_use.roles {
            let roles =
                roles_of(self.cx()).inspect_err(|_| subject.memo.lookup_failed.set(true))?;
            for (key, names) in
                roles.members().iter().filter(|(_, names)| !names.items().is_empty())
            {
                request = request.with(arena, key, *names);
            }
        }
        Ok(request)
    }
}

fn holds_string(value: Json<'_>, text: &str) -> bool {
    value.as_str().is_some_and(|own| std::ptr::eq(own, text))
        || value.items().iter().any(|item| holds_string(*item, text))
        || value.members().iter().any(|(_, member)| holds_string(*member, text))
}

impl<'a> Subject<'a> {
    /// The object that a mutation changes.
    pub fn edited(&self) -> Json<'a> {
        if self.target.get().is_null() { self.object.get() } else { self.target.get() }
    }

    pub fn set_edited(&self, object: Json<'a>) {
        if !self.target.get().is_null() {
            return self.target.set(object);
        }
        self.object.set(object);
        self.memo.request.set(None);
    }

    fn request(&self) -> Json<'a> {
        let sent = self.cx.request;
        let arena = self.cx.arena;
        let mut request = sent.json;
        for (key, object) in [("object", self.object.get()), ("oldObject", self.old_object)] {
            let object = as_pod(self.cx.arena, object, self.template, self.cx.request.namespace);
            if !request.get(key).is_some_and(|sent| {
                std::ptr::eq(sent.members(), object.members()) || sent.is_null() && object.is_null()
            }) {
                request = request.with(arena, key, object);
            }
        }
        if self.operation != sent.operation {
            request = request.with(arena, "operation", Json::String(self.operation.as_str()));
        }
        request
    }
}

impl<'a> Element<'a> {
    /// `element` and `elementIndex`, also with this element's depth after them.
    fn named(&self, name: &str) -> Option<Json<'a>> {
        let rest = name.strip_prefix("element")?;
        let (value, depth) = match rest.strip_prefix("Index") {
            Some(depth) => (Json::Int(self.index as i64), depth),
            None => (self.value, rest),
        };
        (depth.is_empty() || depth.parse() == Ok(self.depth)).then_some(value)
    }
}

impl<'a> Root<'a> for Scope<'_, 'a> {
    fn get(&self, name: &str) -> Result<Option<Json<'a>>, jmespath::Error> {
        self.get_for(name, PathSteps::default())
    }

    fn get_for(
        &self,
        name: &str,
        path_steps: PathSteps<'_>,
    ) -> Result<Option<Json<'a>>, jmespath::Error> {
        if self.request_use.has_both && name == CONTROLLER_REQUEST {
            let request_use = RequestUse { controller: true, ..self.request_use };
            return Self { request_use, ..*self }.get_for("request", path_steps);
        }
        self.variable(name, path_steps).map_err(|fault| match fault {
            Fault::Error(cause) => jmespath::Error::Load(cause),
            Fault::Halt(halt) => jmespath::Error::Halt(halt),
        })
    }

    /// The entries are left out unless they have been read, so that this loads none of them.
    fn whole(&self) -> Result<Json<'a>, jmespath::Error> {
        let slots = self.chain().flat_map(|scope| scope.entries.iter().zip(scope.slots));
        let loaded = slots
            .filter(|(_, slot)| matches!(slot.get(), Some(Ok(_))))
            .map(|(entry, _)| &*entry.name);
        let fixed =
            ["request", "serviceAccountName", "serviceAccountNamespace", "element", "elementIndex"];
        let mut whole = Json::Object(&[]);
        let added = self.chain().flat_map(|scope| scope.variables.members()).map(|(name, _)| *name);
        for name in fixed.into_iter().chain(loaded).chain(added) {
            if let Some(value) = self.get(name)? {
                whole = whole.with(self.cx().arena, name, value);
            }
        }
        Ok(whole)
    }
}
