//! Gives every name its meaning: a variable, a document or a function. It finds what is declared
//! twice, too late or in vain.

mod globals;

use foldhash::{HashMap, HashSet};
use usher_core::budget::Budget;
use usher_core::json::Arena;

use super::rules::Documents;
use super::tree::{Kind, Module, Node, Role, Rule, Shape};
use super::{Checked, Language, mistake};

const STEPS_PER_NODE: usize = 20;

/// A rule whose nodes hold no names.
pub struct Resolved<'a> {
    pub document: usize,
    pub line: u32,
    /// Its package, and the name that its head starts with.
    pub path: Vec<&'a str>,
    pub shape: Shape,
    pub role: Role,
    pub parameters: &'a [Node<'a>],
    /// How many variables the parameters have. Those come first.
    pub bound_by_parameters: usize,
    /// The keys of the head, and then its value.
    pub head: &'a [Node<'a>],
    pub body: &'a [Node<'a>],
    /// Of its variables.
    pub names: Vec<&'a str>,
    /// The documents that it depends on.
    pub reads: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    Parameter,
    Assigned,
    Declared,
    /// Used without a declaration.
    Referenced,
}

#[derive(Default)]
struct Scope<'a> {
    variables: HashMap<&'a str, (usize, Origin)>,
    /// What the body declares anywhere. It hides a rule or an import from the body's start.
    hiding: HashSet<&'a str>,
}

struct Resolver<'a, 'r> {
    arena: &'a Arena,
    budget: &'r Budget<'r>,
    module: &'r Module<'a>,
    documents: &'r Documents<'a>,
    language: Language,
    /// The path that each import, and each rule of the package, stands for.
    globals: &'r HashMap<&'a str, Vec<&'a str>>,
    scopes: Vec<Scope<'a>>,
    /// Variables without a declaration are one throughout their rule.
    undeclared: HashMap<&'a str, usize>,
    /// Declared by `some` or `every`, with the line, and not used yet.
    unused: HashMap<usize, u32>,
    names: Vec<&'a str>,
    reads: Vec<usize>,
    /// Inside a `print`, which OPA erases before it looks at functions.
    erased: bool,
}

pub fn resolve<'a>(
    arena: &'a Arena,
    modules: &[Module<'a>],
    documents: &Documents<'a>,
    language: Language,
    budget: &Budget<'_>,
) -> Checked<Vec<Resolved<'a>>> {
    let mut all = Vec::new();
    let mut positions = documents.of_rule.iter();
    for module in modules {
        let mut globals = HashMap::default();
        for name in documents.names_in(&module.package) {
            budget.charge(STEPS_PER_NODE + module.package.len())?;
            globals.insert(name, [&["data"], module.package.as_slice(), &[name]].concat());
        }
        globals.extend(module.imports.iter().cloned());
        for (rule, &document) in module.rules.iter().zip(&mut positions) {
            let (scopes, undeclared, unused, names, reads, erased) = Default::default();
            #[rustfmt::skip]
            let resolver = Resolver {
                arena, budget, module, documents, language, globals: &globals, scopes, undeclared, unused,
                names, reads, erased,
            };
            all.push(resolve_rule(resolver, rule, document)?);
        }
    }
    Ok(all)
}

fn resolve_rule<'a>(
    mut resolver: Resolver<'a, '_>,
    rule: &Rule<'a>,
    document: usize,
) -> Checked<Resolved<'a>> {
    resolver.refuse_shadowing(rule.name, rule.line)?;
    resolver.enter(rule.body);
    let parameters = resolver.each(rule.parameters, |resolver, parameter| {
        resolver.pattern(parameter, Origin::Parameter)
    })?;
    let bound_by_parameters = resolver.names.len();
    let body = resolver.each(rule.body, Resolver::statement)?;
    let head = resolver.each(&[rule.keys, &[rule.value]].concat(), Resolver::term)?;
    let Resolver { module, names, reads, unused, .. } = resolver;
    if let Some((variable, line)) = unused.into_iter().min() {
        let name = names.get(variable).unwrap_or(&"_");
        return mistake(line, "compile", format!("declared var {name} unused"));
    }
    Ok(Resolved {
        document,
        line: rule.line,
        path: [module.package.as_slice(), &[rule.name]].concat(),
        role: rule.role,
        shape: rule.shape,
        parameters,
        bound_by_parameters,
        head,
        body,
        names,
        reads,
    })
}

/// The patterns that a statement declares.
fn declarations<'a>(statement: &Node<'a>) -> &'a [Node<'a>] {
    match (statement.kind, statement.children) {
        (Kind::With, [inner, ..]) => declarations(inner),
        (Kind::Assign, [left, _]) => std::slice::from_ref(left),
        (Kind::Some, patterns) | (Kind::SomeIn, [_, patterns @ ..]) => patterns,
        _ => &[],
    }
}

impl<'a> Resolver<'a, '_> {
    fn each(
        &mut self,
        nodes: &[Node<'a>],
        mut resolve: impl FnMut(&mut Self, &Node<'a>) -> Checked<Node<'a>>,
    ) -> Checked<&'a [Node<'a>]> {
        let resolved = nodes.iter().map(|node| resolve(self, node)).collect::<Checked<Vec<_>>>()?;
        Ok(self.arena.alloc_slice_copy(&resolved))
    }

    fn rebuilt(&self, node: &Node<'a>, parts: &[&[Node<'a>]]) -> Node<'a> {
        Node { children: self.arena.alloc_slice_copy(&parts.concat()), ..*node }
    }

    fn enter(&mut self, body: &[Node<'a>]) {
        let mut scope = Scope::default();
        for pattern in body.iter().flat_map(declarations) {
            pattern.each_in_pattern(&mut |leaf| {
                if let Kind::Name(name) = leaf.kind {
                    scope.hiding.insert(name);
                }
            });
        }
        self.scopes.push(scope);
    }

    fn fresh(&mut self, name: &'a str) -> usize {
        self.names.push(name);
        self.names.len() - 1
    }

    fn refuse_shadowing(&self, name: &str, line: u32) -> Checked {
        if self.module.strict && matches!(name, "input" | "data") {
            mistake(line, "compile", format!("{name} must not be shadowed"))
        } else {
            Ok(())
        }
    }

    fn declare(&mut self, name: &'a str, origin: Origin, line: u32) -> Checked<usize> {
        self.refuse_shadowing(name, line)?;
        if origin == Origin::Parameter && matches!(name, "input" | "data") {
            return mistake(line, "compile", format!("args must not shadow {name}"));
        }
        let variable = self.fresh(name);
        let Some(scope) = self.scopes.last_mut().filter(|_| name != "_") else {
            return Ok(variable);
        };
        let message = match *scope.variables.entry(name).or_insert((variable, origin)) {
            (known, _) if known == variable || origin == Origin::Parameter => return Ok(known),
            (_, Origin::Parameter) => format!("arg {name} redeclared"),
            (_, Origin::Assigned) => format!("var {name} assigned above"),
            (_, Origin::Declared) => format!("var {name} declared above"),
            (_, Origin::Referenced) => format!("var {name} referenced above"),
        };
        mistake(line, "compile", message)
    }

    /// The variable that a name stands for, unless it is a rule, an import, `input` or `data`.
    fn variable(&mut self, name: &'a str) -> Option<usize> {
        if name == "_" {
            return Some(self.fresh(name));
        }
        let mut known = self.scopes.iter().rev().filter_map(|scope| scope.variables.get(name));
        if let Some(&(variable, _)) = known.find(|(_, origin)| *origin != Origin::Referenced) {
            self.unused.remove(&variable);
            return Some(variable);
        }
        let is_hidden = self.scopes.iter().any(|scope| scope.hiding.contains(name));
        if matches!(name, "input" | "data") || self.is_global(name) && !is_hidden {
            return None;
        }
        let variable = self.undeclared.get(name).copied().unwrap_or_else(|| self.fresh(name));
        self.undeclared.insert(name, variable);
        self.scopes.last_mut()?.variables.insert(name, (variable, Origin::Referenced));
        Some(variable)
    }

    /// Whether a variable of this name has been declared.
    fn is_local(&self, name: &str) -> bool {
        let mut known = self.scopes.iter().filter_map(|scope| scope.variables.get(name));
        known.any(|(_, origin)| *origin != Origin::Referenced)
    }

    /// A variable hides a function as it does any other name, so `count := count(x)` is a mistake.
    fn refuse_hidden(&mut self, function: &'a str, line: u32) -> Checked {
        self.budget.charge(function.len() * self.scopes.len())?;
        if self.is_local(function) {
            let message = format!("undefined function {function}: a variable has its name");
            return mistake(line, "type", message);
        }
        if self.scopes.last().is_some_and(|scope| scope.hiding.contains(function)) {
            self.variable(function);
        }
        Ok(())
    }

    fn pattern(&mut self, node: &Node<'a>, origin: Origin) -> Checked<Node<'a>> {
        self.budget.charge(STEPS_PER_NODE)?;
        let mut is_key = false;
        match node.kind {
            Kind::Name(name) => {
                Ok(Node::leaf(Kind::Variable(self.declare(name, origin, node.line)?), node.line))
            }
            Kind::Array | Kind::Object => {
                let children = self.each(node.children, |resolver, child| {
                    is_key = node.kind == Kind::Object && !is_key;
                    if is_key { resolver.term(child) } else { resolver.pattern(child, origin) }
                })?;
                Ok(Node { children, ..*node })
            }
            _ if origin == Origin::Assigned => {
                mistake(node.line, "compile", "can assign only to a var, an array or an object")
            }
            Kind::Call if origin == Origin::Parameter => {
                mistake(node.line, "compile", "rule arguments cannot contain calls")
            }
            _ => match node.named() {
                Some((name, _)) if origin == Origin::Parameter && self.variable(name).is_none() => {
                    mistake(node.line, "unsafe_var", format!("var {name} is unsafe"))
                }
                _ => self.term(node),
            },
        }
    }

    fn statement(&mut self, node: &Node<'a>) -> Checked<Node<'a>> {
        let declared =
            |resolver: &mut Self, node: &Node<'a>| resolver.pattern(node, Origin::Declared);
        Ok(match (node.kind, node.children) {
            (Kind::Assign, [left, right]) => {
                let right = self.term(right)?;
                let left = self.pattern(left, Origin::Assigned)?;
                Node { kind: Kind::Unify, ..self.rebuilt(node, &[&[left, right]]) }
            }
            (Kind::Not, [Node { kind: Kind::Assign, .. }]) => {
                return mistake(
                    node.line,
                    "compile",
                    "cannot assign vars inside negated expression",
                );
            }
            (Kind::Not, inner) => Node { children: self.each(inner, Self::statement)?, ..*node },
            (Kind::Some, names) => {
                for name in self.each(names, declared)? {
                    if let Kind::Variable(variable) = name.kind {
                        self.unused.insert(variable, node.line);
                    }
                }
                Node::leaf(Kind::Some, node.line)
            }
            (Kind::SomeIn, [domain, patterns @ ..]) => {
                let domain = self.term(domain)?;
                let patterns = self.each(patterns, declared)?;
                self.rebuilt(node, &[&[domain], patterns])
            }
            (Kind::Every, [domain, body, names @ ..]) => {
                let domain = self.term(domain)?;
                self.enter(body.children);
                let names = self.each(names, declared)?;
                for name in names {
                    if let Kind::Variable(variable) = name.kind
                        && self.names.get(variable) != Some(&"_")
                    {
                        self.unused.insert(variable, node.line);
                    }
                }
                let children = self.each(body.children, Self::statement)?;
                self.scopes.pop();
                self.rebuilt(node, &[&[domain, Node { children, ..*body }], names])
            }
            (Kind::With, [inner, modifiers @ ..]) => {
                let mut values = Vec::new();
                for [target, value] in modifiers.as_chunks().0 {
                    values.push(self.modifier(target, value)?);
                }
                let inner = self.statement(inner)?;
                self.rebuilt(node, &[&[inner], &values])
            }
            (Kind::Call, _) => self.call(node, true)?,
            _ => self.term(node)?,
        })
    }

    fn term(&mut self, node: &Node<'a>) -> Checked<Node<'a>> {
        self.budget.charge(STEPS_PER_NODE + self.scopes.len())?;
        if let Some((name, keys)) = node.named() {
            self.budget.charge(name.len() * self.scopes.len())?;
            let (head, keys) = match self.variable(name) {
                Some(variable) => (Kind::Variable(variable), keys),
                None => self.document(name, keys, node.line)?,
            };
            let head = Node::leaf(head, node.line);
            let keys = self.each(keys, Self::term)?;
            let reference = Node { kind: Kind::Reference, ..*node };
            return Ok(if keys.is_empty() {
                head
            } else {
                self.rebuilt(&reference, &[&[head], keys])
            });
        }
        match (node.kind, node.children) {
            (Kind::Call, _) => self.call(node, false),
            (Kind::Comprehension, [head, body]) => {
                self.enter(body.children);
                let body = Node { children: self.each(body.children, Self::statement)?, ..*body };
                let head = self.term(head)?;
                self.scopes.pop();
                Ok(self.rebuilt(node, &[&[head, body]]))
            }
            (_, children) => Ok(Node { children: self.each(children, Self::term)?, ..*node }),
        }
    }
}
