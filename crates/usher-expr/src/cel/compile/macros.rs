//! `has`, the comprehensions, and the macros that bind a name.

use super::{Compiler, Typed};
use crate::cel::node::{Binding, Fold, Item, Loop, Node};
use crate::cel::syntax::{Expr, Kind, Literal};
use crate::cel::{Flavor, Type};

/// The name, how many variables it binds, what it folds to, and whether it may have a filter.
const COMPREHENSIONS: [(&str, usize, Fold, bool); 14] = [
    ("all", 1, Fold::All, false),
    ("exists", 1, Fold::Exists, false),
    ("exists_one", 1, Fold::ExistsOne, false),
    ("existsOne", 1, Fold::ExistsOne, false),
    ("map", 1, Fold::List, true),
    ("filter", 1, Fold::List, false),
    ("sortBy", 1, Fold::Sorted, false),
    ("all", 2, Fold::All, false),
    ("exists", 2, Fold::Exists, false),
    ("exists_one", 2, Fold::ExistsOne, false),
    ("existsOne", 2, Fold::ExistsOne, false),
    ("transformList", 2, Fold::List, true),
    ("transformMap", 2, Fold::Map, true),
    ("transformMapEntry", 2, Fold::Entries, true),
];

impl<'c> Compiler<'c> {
    /// Nothing if the call is no macro.
    pub(super) fn expand(
        &mut self,
        at: usize,
        target: Option<&'c Expr<'c>>,
        name: &str,
        arguments: &'c [Expr<'c>],
    ) -> Option<Typed> {
        let is_kyverno = self.environment.flavor == Flavor::Kyverno;
        let prefix =
            target.and_then(
                |target| if let Kind::Name(prefix) = target.kind { Some(prefix) } else { None },
            );
        Some(match (target, name, arguments) {
            (None, "has", [argument]) => self.has(argument),
            (_, "bind", [variable, value, body]) if is_kyverno && prefix == Some("cel") => {
                self.bind(variable, value, body, Binding::Plain)
            }
            (Some(target), "optMap", [variable, body]) => {
                self.bind(variable, target, body, Binding::Mapped)
            }
            (Some(target), "optFlatMap", [variable, body]) => {
                self.bind(variable, target, body, Binding::FlatMapped)
            }
            (_, "greatest" | "least", [_, _, _, ..]) if is_kyverno && prefix == Some("math") => {
                let items = arguments
                    .iter()
                    .map(|argument| Item { value: self.expr(argument).0, optional: false });
                let list = (Node::List(items.collect()), Type::list(Type::Dyn));
                self.resolve(at, &format!("math.{name}"), false, vec![list])
            }
            (Some(range), ..) => {
                let fits = |(known, count, _, filters): &&(&str, usize, Fold, bool)| {
                    *known == name
                        && (arguments.len() == count + 1
                            || *filters && arguments.len() == count + 2)
                };
                let (_, count, fold, _) = COMPREHENSIONS.iter().find(fits)?;
                let (variables, rest) = arguments.split_at(*count);
                let (body, filter) = rest.split_last()?;
                match name {
                    "filter" => {
                        self.comprehension(*fold, range, variables, Some(body), variables.first()?)
                    }
                    _ => self.comprehension(*fold, range, variables, filter.first(), body),
                }
            }
            _ => return None,
        })
    }

    fn has(&mut self, argument: &'c Expr<'c>) -> Typed {
        let Kind::Select { operand, field, optional: false } = &argument.kind else {
            return self.fail(argument.at, "invalid argument to has() macro");
        };
        if self.is_group(operand) {
            self.expr(argument);
            return (Node::Literal(Literal::Bool(true)), Type::Bool);
        }
        let (operand, parent) = self.expr(operand);
        self.field_type(argument.at, &parent, field);
        (Node::Has(Box::new(operand), (*field).into()), Type::Bool)
    }

    fn variable(&mut self, expr: &'c Expr<'c>) -> &'c str {
        if let Kind::Name(name) = expr.kind {
            return name;
        }
        self.fail(expr.at, "argument must be a simple name");
        ""
    }

    fn bind(
        &mut self,
        variable: &'c Expr<'c>,
        value: &'c Expr<'c>,
        body: &'c Expr<'c>,
        binding: Binding,
    ) -> Typed {
        let any_optional = Type::optional(Type::Open);
        let (value, found) = if binding == Binding::Plain {
            self.expr(value)
        } else {
            self.expect(value, &any_optional)
        };
        let bound = match found {
            Type::Optional(inner) if binding != Binding::Plain => (*inner).clone(),
            other => other,
        };
        let locals = vec![(self.variable(variable), bound)];
        let (local, (body, found)) = self.with_locals(locals, |compiler| match binding {
            Binding::FlatMapped => compiler.expect(body, &any_optional),
            _ => compiler.expr(body),
        });
        let found = if binding == Binding::Mapped { Type::optional(found) } else { found };
        (Node::Bind { local, operands: Box::new([value, body]), binding }, found)
    }

    fn comprehension(
        &mut self,
        fold: Fold,
        range: &'c Expr<'c>,
        variables: &'c [Expr<'c>],
        filter: Option<&'c Expr<'c>>,
        body: &'c Expr<'c>,
    ) -> Typed {
        let (at, (range, range_type), two_variables) =
            (range.at, self.expr(range), variables.len() == 2);
        let (first, second) = match &range_type {
            Type::List(item) if two_variables => (Type::Int, (**item).clone()),
            Type::List(item) => ((**item).clone(), Type::Dyn),
            Type::Map(key, value) => ((**key).clone(), (**value).clone()),
            other if other.is_dynamic() => (Type::Dyn, Type::Dyn),
            other => {
                let rule = "cannot be range of a comprehension (must be list, map, or dynamic)";
                self.fail(at, format!("expression of type '{other}' {rule}"));
                (Type::Dyn, Type::Dyn)
            }
        };
        let locals: Vec<_> = variables
            .iter()
            .map(|variable| self.variable(variable))
            .zip([first.clone(), second])
            .collect();
        if let ([(a, _), (b, _)], Some(second)) = (locals.as_slice(), variables.get(1))
            && a == b
        {
            self.fail(second.at, format!("duplicate variable name: {b}"));
        }
        let (local, (filter, (body, found))) = self.with_locals(locals, |compiler| {
            let filter = filter.map(|filter| compiler.expect(filter, &Type::Bool).0);
            let body = match fold {
                Fold::All | Fold::Exists | Fold::ExistsOne => compiler.expect(body, &Type::Bool),
                Fold::Entries => compiler.expect(body, &Type::map(Type::Open, Type::Open)),
                Fold::List | Fold::Map | Fold::Sorted => compiler.expr(body),
            };
            (filter, body)
        });
        let result = match fold {
            Fold::All | Fold::Exists | Fold::ExistsOne => Type::Bool,
            Fold::List => Type::list(found),
            Fold::Map => Type::map(first, found),
            Fold::Entries if found.is_dynamic() => Type::map(Type::Dyn, Type::Dyn),
            Fold::Entries => found,
            Fold::Sorted => Type::list(first),
        };
        (Node::Loop(Box::new(Loop { fold, range, local, two_variables, filter, body })), result)
    }
}
