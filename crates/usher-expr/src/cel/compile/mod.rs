//! Checks the types of an expression and lowers it, in one pass.
//!
//! A part with a mistake counts as dynamic from then on, so one pass finds all mistakes and none
//! follows from another.

mod calls;
mod literals;
mod macros;

use usher_core::budget::Budget;
use usher_core::spec::nearest;

use super::node::Node;
use super::syntax::{Expr, Issue, Kind, Literal};
use super::{Environment, Program, Type, library};

const MAX_ISSUES: usize = 10;
/// A type with more parts is taken to be dynamic.
const MAX_TYPE_SIZE: usize = 64;

type Typed = (Node, Type);

pub fn compile(
    expr: &Expr<'_>,
    environment: &Environment,
    marks: bool,
) -> Result<Program, Vec<Issue>> {
    let mut compiler = Compiler {
        environment,
        locals: Vec::new(),
        most_locals: 0,
        issues: Vec::new(),
        mixes_freely: false,
        marks,
        budget: Budget::offline(),
    };
    let (root, result) = compiler.expr(expr);
    compiler.issues.sort_by_key(|issue| issue.at);
    if compiler.issues.is_empty() {
        Ok(Program { root, locals: compiler.most_locals, result })
    } else {
        Err(compiler.issues)
    }
}

struct Compiler<'c> {
    environment: &'c Environment,
    /// The variables of the enclosing comprehensions, innermost last.
    locals: Vec<(&'c str, Type)>,
    most_locals: usize,
    issues: Vec<Issue>,
    /// Inside the arguments of `format`, where a list may hold any types.
    mixes_freely: bool,
    /// Whether each part keeps its text.
    marks: bool,
    /// Bounds what the regular expressions compile to.
    budget: Budget<'static>,
}

impl<'c> Compiler<'c> {
    fn fail(&mut self, at: usize, message: impl Into<String>) -> Typed {
        if self.issues.len() < MAX_ISSUES {
            self.issues.push(Issue { at, message: message.into() });
        }
        (Node::Literal(Literal::Null), Type::Dyn)
    }

    fn undeclared(&mut self, at: usize, name: &str) -> Typed {
        self.fail(at, format!("undeclared reference to '{name}' (in container '')"))
    }

    fn expr(&mut self, expr: &'c Expr<'c>) -> Typed {
        let (node, found) = match &expr.kind {
            Kind::Literal(literal) => (Node::Literal(literal.clone()), literals::type_of(literal)),
            Kind::Name(name) => self.named(name).unwrap_or_else(|| self.undeclared(expr.at, name)),
            Kind::Select { operand, field, optional } => {
                let whole = expr.qualified_name().and_then(|name| self.named(&name));
                whole.unwrap_or_else(|| self.select(expr.at, operand, field, *optional))
            }
            Kind::Call { target, name, arguments } => {
                self.call(expr.at, target.as_deref(), name, arguments)
            }
            Kind::List(items) => self.list(items).0,
            Kind::Map(entries) => self.map(entries),
            Kind::Struct { name, fields } => self.structure(expr.at, name, fields),
        };
        let node = match node {
            Node::Literal(_) | Node::Scalar(_) | Node::Constant(_) | Node::TypeName(_) => node,
            _ if self.marks => Node::Marked(expr.text.into(), Box::new(node)),
            _ => node,
        };
        (node, if found.size() > MAX_TYPE_SIZE { Type::Dyn } else { found })
    }

    /// An expression that must be of the type `wanted`, or dynamic.
    fn expect(&mut self, expr: &'c Expr<'c>, wanted: &Type) -> Typed {
        let (node, found) = self.expr(expr);
        match wanted.join(&found) {
            Some(_) => (node, found),
            None => self.fail(expr.at, format!("expected type '{wanted}' but found '{found}'")),
        }
    }

    fn is_local(&self, name: &str) -> bool {
        self.locals.iter().any(|(local, _)| Some(*local) == name.split('.').next())
    }

    /// A local, a variable or a type. A local hides every longer name that starts with it.
    fn named(&self, name: &str) -> Option<Typed> {
        if self.is_local(name) {
            let position = self.locals.iter().rposition(|(local, _)| *local == name)?;
            return Some((Node::Local(position), self.locals.get(position)?.1.clone()));
        }
        let name = name.trim_start_matches('.');
        let mut variables = self.environment.variables.iter().enumerate().rev();
        let variable = variables.find_map(|(position, (known, declared))| {
            (**known == *name).then(|| Some((Node::Variable(position), declared.clone()?)))?
        });
        variable.or_else(|| {
            library::TYPE_NAMES.contains(&name).then(|| (Node::TypeName(name.into()), Type::Kind))
        })
    }

    /// Whether `operand` is `variables`, which has no value of its own, only its dotted members.
    fn is_group(&self, operand: &Expr<'_>) -> bool {
        matches!(operand.kind, Kind::Name("variables"))
            && self.named("variables").is_none()
            && !self.is_local("variables")
    }

    fn select(&mut self, at: usize, operand: &'c Expr<'c>, field: &str, optional: bool) -> Typed {
        if self.is_group(operand) {
            return match self.named(&format!("variables.{field}")) {
                Some((node, found)) => self.resolve(at, "optional.of", false, vec![(node, found)]),
                None => self.fail(at, format!("undefined field '{field}'")),
            };
        }
        let (operand, parent) = self.expr(operand);
        let found = self.field_type(at, &parent, field);
        let found = if optional || matches!(parent, Type::Optional(_)) {
            Type::optional(found)
        } else {
            found
        };
        let (operand, mut fields) = match operand {
            Node::Select(operand, fields) => (operand, fields),
            Node::Marked(text, inner) => match *inner {
                Node::Select(operand, fields) => (operand, fields),
                other => (Box::new(Node::Marked(text, Box::new(other))), Vec::new()),
            },
            other => (Box::new(other), Vec::new()),
        };
        fields.push((field.into(), optional));
        (Node::Select(operand, fields), found)
    }

    fn field_type(&mut self, at: usize, parent: &Type, field: &str) -> Type {
        match parent {
            Type::Optional(inner) => self.field_type(at, inner, field),
            Type::Dyn | Type::Open => Type::Dyn,
            Type::Map(_, value) => (**value).clone(),
            Type::Record(record) => match record.fields.iter().find(|(name, _)| **name == *field) {
                Some((_, found)) => found.clone(),
                None if record.open => Type::Dyn,
                None => {
                    let hint = nearest(field, record.fields.iter().map(|(name, _)| &**name))
                        .map(|name| format!("; did you mean '{name}'?"));
                    self.fail(at, format!("undefined field '{field}'{}", hint.unwrap_or_default()))
                        .1
                }
            },
            other => self.fail(at, format!("type '{other}' does not support field selection")).1,
        }
    }

    /// Compiles `body` with more locals in scope, and returns the position of the first.
    fn with_locals<T>(
        &mut self,
        locals: Vec<(&'c str, Type)>,
        body: impl FnOnce(&mut Self) -> T,
    ) -> (usize, T) {
        let first = self.locals.len();
        self.locals.extend(locals);
        self.most_locals = self.most_locals.max(self.locals.len());
        let result = body(self);
        self.locals.truncate(first);
        (first, result)
    }
}
