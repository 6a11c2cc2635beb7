//! Calls and operators: finds the overloads that the types allow.

use super::{Compiler, Typed};
use crate::cel::library::{self, Check};
use crate::cel::node::{Call, Node, OPERATORS};
use crate::cel::syntax::{Expr, Kind, Literal};
use crate::cel::{Flavor, Type, Value};
use crate::regex::Regex;

fn scalar(node: &Node) -> Option<Value<'_>> {
    match node {
        Node::Literal(literal) => Some(literal.into()),
        Node::Scalar(value) => Some(*value),
        _ => None,
    }
}

impl<'c> Compiler<'c> {
    pub(super) fn call(
        &mut self,
        at: usize,
        target: Option<&'c Expr<'c>>,
        name: &str,
        arguments: &'c [Expr<'c>],
    ) -> Typed {
        if let Some(expanded) = self.expand(at, target, name, arguments) {
            return expanded;
        }
        if let ("_&&_" | "_||_", None) = (name, target) {
            let operands =
                arguments.iter().map(|operand| self.expect(operand, &Type::Bool).0).collect();
            return (Node::Logic(name == "_||_", operands), Type::Bool);
        }
        if let ("_[_]", [operand, Expr { kind: Kind::Literal(Literal::String(member)), .. }]) =
            (name, arguments)
            && self.is_group(operand)
        {
            return self
                .named(&format!("variables.{member}"))
                .unwrap_or_else(|| self.fail(at, format!("undefined field '{member}'")));
        }
        // `sets.contains(a, b)` is a function with a dotted name, not a method of `sets`.
        let dotted = target.and_then(Expr::qualified_name).map(|prefix| format!("{prefix}.{name}"));
        let (name, target) = match &dotted {
            Some(dotted)
                if library::overloads(self.environment.flavor, dotted).next().is_some() =>
            {
                (dotted.as_str(), None)
            }
            _ => (name.trim_start_matches('.'), target),
        };
        let outer = self.mixes_freely;
        self.mixes_freely |= name == "format";
        let operands = match (name, target, arguments) {
            (
                "format",
                Some(target @ Expr { kind: Kind::Literal(Literal::String(template)), .. }),
                [Expr { kind: Kind::List(items), .. }],
            ) => {
                let (list, types) = self.list(items);
                if let Err((position, message)) = library::check_template(template, &types) {
                    self.fail(
                        position
                            .and_then(|position| items.get(position))
                            .map_or(at, |item| item.value.at),
                        message,
                    );
                }
                vec![self.expr(target), list]
            }
            _ => target.into_iter().chain(arguments).map(|operand| self.expr(operand)).collect(),
        };
        self.mixes_freely = outer;
        self.resolve(at, name, target.is_some(), operands)
    }

    pub(super) fn resolve(
        &mut self,
        at: usize,
        name: &str,
        is_method: bool,
        operands: Vec<Typed>,
    ) -> Typed {
        let (mut nodes, types): (Vec<_>, Vec<_>) = operands.into_iter().unzip();
        let flavor = self.environment.flavor;
        // Kyverno lets `orValue` follow any value, and forgets the type.
        let lenient = flavor == Flavor::Kyverno && name == "orValue" && types.len() == 2;
        let mut known = false;
        let mut result = lenient.then_some(Type::Dyn);
        let mut functions = Vec::new();
        for (function, signatures) in library::overloads(flavor, name) {
            known = true;
            let mut fitting = signatures
                .iter()
                .filter(|signature| signature.is_method == is_method)
                .filter_map(|signature| signature.apply(&types))
                .peekable();
            functions.extend(fitting.peek().map(|_| function));
            for found in fitting {
                result =
                    Some(result.filter(|so_far| *so_far != found).map_or(found, |_| Type::Dyn));
            }
        }
        let Some(result) = result else {
            let mut names: Vec<String> = types.iter().map(ToString::to_string).collect();
            let receiver =
                if is_method && !names.is_empty() { names.remove(0) + "." } else { String::new() };
            return if known {
                self.fail(
                    at,
                    format!(
                        "found no matching overload for '{name}' applied to '{receiver}({})'",
                        names.join(", ")
                    ),
                )
            } else {
                self.undeclared(at, name)
            };
        };
        let mut regex = None;
        for check in functions.iter().filter_map(|function| function.check) {
            match (check, nodes.as_slice()) {
                (Check::Pattern(position) | Check::UncheckedPattern(position), _) => {
                    let Some(Value::String(pattern)) = nodes.get(position).and_then(scalar) else {
                        continue;
                    };
                    match Regex::new(pattern, &|steps| self.budget.charge(steps)) {
                        Ok(Err(error)) if matches!(check, Check::Pattern(_)) => {
                            return self.fail(at, format!("invalid {name} argument: {error}"));
                        }
                        Ok(compiled) => regex = compiled.ok(),
                        Err(limit) => return self.fail(at, limit.to_string()),
                    }
                }
                (Check::Conversion(convert), [only]) => match scalar(only).and_then(convert) {
                    Some(Ok(value)) => return (Node::Scalar(value), result),
                    Some(Err(_)) if matches!(name, "duration" | "timestamp") => {
                        return self.fail(at, format!("invalid {name} argument"));
                    }
                    Some(Err(error)) => return self.fail(at, error.to_string()),
                    None => {}
                },
                (Check::Conversion(_), _) => {}
            }
        }
        let node = match (name, nodes.len()) {
            ("dyn", 1) => nodes.pop(),
            ("!_", 1) => nodes.pop().map(|operand| Node::Not(Box::new(operand))),
            ("_?_:_", 3) => nodes.try_into().ok().map(Node::Choose),
            ("or" | "orValue", 2) => nodes
                .try_into()
                .ok()
                .map(|operands| Node::Or { operands, unwraps: name == "orValue" }),
            ("_[_]" | "_[?_]", 2) => {
                nodes.pop().zip(nodes.pop()).map(|(index, operand)| Node::Index {
                    operand: Box::new(operand),
                    index: Box::new(index),
                    optional: name == "_[?_]",
                })
            }
            _ => match OPERATORS.iter().find(|(symbol, _)| *symbol == name) {
                Some((_, operator)) => {
                    nodes.try_into().ok().map(|operands| Node::Binary(*operator, operands))
                }
                None => {
                    let candidates = functions.iter().filter_map(|function| function.run).collect();
                    Some(Node::Call(Box::new(Call {
                        name: name.into(),
                        candidates,
                        arguments: nodes,
                        regex,
                    })))
                }
            },
        };
        node.map_or_else(|| self.undeclared(at, name), |node| (node, result))
    }
}
