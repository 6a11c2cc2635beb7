//! Calls and operators: finds the overloads that the types allow.

use super::{Compiler, Typed};
use crate::expr::cel::library::{self, Check};
use crate::expr::cel::node::{Call, Node, Operator};
use crate::expr::cel::syntax::{Expr, Kind, Literal};
use crate::expr::cel::{Flavor, Type};
use crate::expr::regex::Regex;

const OPERATORS: [(&str, Operator); 12] = [
    ("_==_", Operator::Equal),
    ("_!=_", Operator::NotEqual),
    ("_<_", Operator::Less),
    ("_<=_", Operator::LessOrEqual),
    ("_>_", Operator::Greater),
    ("_>=_", Operator::GreaterOrEqual),
    ("@in", Operator::In),
    ("_+_", Operator::Add),
    ("_-_", Operator::Subtract),
    ("_*_", Operator::Multiply),
    ("_/_", Operator::Divide),
    ("_%_", Operator::Remainder),
];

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
        let dotted = target
            .and_then(Expr::qualified_name)
            .filter(|prefix| !self.is_local(prefix))
            .map(|prefix| format!("{prefix}.{name}"));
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
        let operands =
            target.into_iter().chain(arguments).map(|operand| self.expr(operand)).collect();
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
        let (mut known, mut result, mut functions) =
            (false, lenient.then_some(Type::Dyn), Vec::new());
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
            return match known {
                true => self.fail(
                    at,
                    format!(
                        "found no matching overload for '{name}' applied to '{receiver}({})'",
                        names.join(", ")
                    ),
                ),
                false => self.undeclared(at, name),
            };
        };
        let mut regex = None;
        for check in functions.iter().filter_map(|function| function.check) {
            let outcome = match (check, nodes.as_slice()) {
                (Check::Pattern(position), _) => match nodes.get(position) {
                    Some(Node::Literal(Literal::String(pattern))) => {
                        match Regex::new(pattern, &|steps| self.budget.charge(steps)) {
                            Ok(Ok(compiled)) => {
                                regex = Some(compiled);
                                Ok(())
                            }
                            Ok(Err(error)) => Err(format!("invalid {name} argument: {error}")),
                            Err(limit) => Err(limit.to_string()),
                        }
                    }
                    _ => Ok(()),
                },
                (Check::Text(is_valid), [Node::Literal(Literal::String(text))])
                    if !is_valid(text) =>
                {
                    Err(format!("invalid {name} argument"))
                }
                (Check::Text(_), _) => Ok(()),
            };
            if let Err(message) = outcome {
                return self.fail(at, message);
            }
        }
        let node = match (name, nodes.len()) {
            ("dyn", 1) => nodes.pop(),
            ("!_", 1) => nodes.pop().map(|operand| Node::Not(Box::new(operand))),
            ("_?_:_", 3) => nodes.try_into().ok().map(Node::Choose),
            ("or" | "orValue", 2) => nodes.try_into().ok().map(|operands| Node::Or {
                operands,
                unwraps: name == "orValue",
                lenient,
            }),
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
                    Some(Node::Call(Box::new(Call { candidates, arguments: nodes, regex })))
                }
            },
        };
        node.map_or_else(|| self.undeclared(at, name), |node| (node, result))
    }
}
