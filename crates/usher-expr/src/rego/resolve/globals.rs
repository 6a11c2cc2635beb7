//! Names that are no variables: rules, imports, `input`, `data` and functions.

use usher_core::spec::nearest;

use super::Resolver;
use crate::rego::tree::{Function, Kind, Node, Path, Shape};
use crate::rego::{Checked, built_in, mistake};

impl<'a> Resolver<'a, '_> {
    pub fn is_global(&self, name: &str) -> bool {
        self.globals.contains_key(name)
    }

    /// The whole path of a reference, from `data` or `input`.
    fn expand(&self, name: &'a str, keys: &[Node<'a>]) -> Checked<Path<'a>> {
        let start = self.globals.get(name).cloned().unwrap_or_else(|| vec![name]);
        self.budget.charge(start.iter().map(|word| 1 + word.len()).sum())?;
        let keys = keys.iter().map(|key| match key.kind {
            Kind::String(text) | Kind::Number(text) => Some(text),
            _ => None,
        });
        Ok(start.into_iter().map(Some).chain(keys).collect())
    }

    /// Records what a path reads. If it names one document, gives that and how many keys are left.
    fn read(&mut self, path: &[Option<&str>]) -> Checked<Option<(usize, Shape, usize)>> {
        let [Some("data"), below @ ..] = path else { return Ok(None) };
        let reached = self.documents.reached_by(below, self.budget)?;
        self.reads.extend(&reached);
        let &[position] = reached.as_slice() else { return Ok(None) };
        Ok(self.documents.all.get(position).and_then(|document| {
            let (own, rest) = below.split_at_checked(document.path.len())?;
            let is_exact = document.is_fixed() && own.iter().all(Option::is_some);
            is_exact.then_some((position, document.shape, rest.len()))
        }))
    }

    /// What a reference starts at, and the keys that lead on from there.
    pub fn document(
        &mut self,
        name: &'a str,
        keys: &'a [Node<'a>],
        line: u32,
    ) -> Checked<(Kind<'a>, &'a [Node<'a>])> {
        Ok(match self.read(&self.expand(name, keys)?)? {
            Some((position, Shape::Function(_), _)) => {
                let title = self.documents.title(position);
                return mistake(
                    line,
                    "type",
                    format!("function {title} used as reference, not called"),
                );
            }
            Some((position, _, left)) if left <= keys.len() => {
                (Kind::Rule(position), keys.split_at(keys.len() - left).1)
            }
            _ => {
                let start =
                    self.globals.get(name).map_or(std::slice::from_ref(&name), Vec::as_slice);
                let leading = start.iter().skip(1).map(|word| Node::leaf(Kind::String(word), line));
                let keys = Vec::from_iter(leading.chain(keys.iter().copied()));
                let root = if start.first() == Some(&"input") { Kind::Input } else { Kind::Data };
                (root, &*self.arena.alloc_slice_copy(&keys))
            }
        })
    }

    fn function(&mut self, callee: &Node<'a>) -> Checked<Option<Function<'a>>> {
        if let Kind::Function(operator) = callee.kind {
            return Ok(Some(operator));
        }
        let (Some((name, keys)), Some(words)) = (callee.named(), callee.words()) else {
            return Ok(None);
        };
        if !self.is_global(name) && name != "data" {
            let name = words.join(".");
            let built_in = built_in::find(&name, self.language)
                .map(|found| Function::BuiltIn(found.0, found.1));
            return Ok(built_in.or((name == "print").then_some(Function::Print)));
        }
        Ok(match self.read(&self.expand(name, keys)?)? {
            Some((document, Shape::Function(arity), 0)) => {
                Some(Function::Defined { name, document, arity })
            }
            Some((document, _, 0)) => Some(Function::Defined { name, document, arity: 0 }),
            _ => None,
        })
    }

    /// Only a call that is a statement may take its result as a last argument.
    pub fn call(&mut self, node: &Node<'a>, is_statement: bool) -> Checked<Node<'a>> {
        let Some((callee, arguments)) = node.children.split_first() else { return Ok(*node) };
        if self.erased {
            self.each(arguments, Self::term)?;
            return Ok(Node::leaf(Kind::Unknown, node.line));
        }
        // An operator is looked up by its function's name, as in `rem := a % b`.
        let callee = &match callee.kind {
            Kind::Function(Function::BuiltIn(name, _)) if self.is_global(name) => {
                Node::leaf(Kind::Name(name), callee.line)
            }
            _ => *callee,
        };
        let first_word = match callee.kind {
            Kind::Function(Function::BuiltIn(name, _)) => name.split('.').next(),
            _ => callee.named().map(|(name, _)| name),
        };
        if let Some(word) = first_word {
            self.refuse_hidden(word, node.line)?;
        }
        let name =
            || callee.words().map_or("(a computed name)".to_owned(), |words| words.join("."));
        let Some(function) = self.function(callee)? else {
            let hint = nearest(&name(), built_in::names(self.language))
                .map(|it| format!("; did you mean {it}?"));
            let message = format!("undefined function {}{}", name(), hint.unwrap_or_default());
            return mistake(node.line, "type", message);
        };
        let given = arguments.len();
        let arity = function.arity();
        let problem = match function {
            Function::Print if is_statement => None,
            Function::Print => Some("print used as value".to_owned()),
            Function::BuiltIn(name, _)
                if self.module.strict && built_in::DEPRECATED.contains(&name) =>
            {
                Some(format!("deprecated built-in function calls in expression: {name}"))
            }
            _ if given == arity || is_statement && given == arity + 1 => None,
            _ => Some(format!("function {} has arity {arity}, got {given} arguments", name())),
        };
        if let Some(message) = problem {
            return mistake(node.line, "type", message);
        }
        let reads = self.reads.len();
        let is_print = function == Function::Print;
        self.erased = is_print;
        let mut arguments = self.each(arguments, Self::term)?;
        // Printing is off, so nothing in the call is evaluated.
        if is_print {
            (arguments, self.erased) = (&[], false);
            self.reads.truncate(reads);
        }
        Ok(self.rebuilt(node, &[&[Node::leaf(Kind::Function(function), node.line)], arguments]))
    }

    /// Whether a reference leads to a part of a rule's value.
    fn is_inside_a_rule(&self, reference: &Node<'a>) -> Checked<bool> {
        let Some((name, keys)) = reference.named() else { return Ok(false) };
        let path: Path<'a> =
            self.expand(name, keys)?.into_iter().take_while(Option::is_some).collect();
        let [Some("data"), below @ ..] = path.as_slice() else { return Ok(false) };
        let reached = self.documents.reached_by(below, self.budget)?;
        Ok(reached.iter().filter_map(|at| self.documents.all.get(*at)).any(|document| {
            let fixed = document.path.iter().take_while(|key| key.is_some()).count();
            fixed < below.len()
        }))
    }

    /// `with target as value`.
    pub fn modifier(&mut self, target: &Node<'a>, value: &Node<'a>) -> Checked<Node<'a>> {
        let callable = |found: Option<Function<'a>>| {
            found.filter(|it| {
                matches!(it, Function::BuiltIn(..) | Function::Defined { arity: 1.., .. })
            })
        };
        // What is replaced is not read.
        let reads = self.reads.len();
        let replaced = callable(self.function(target)?);
        self.reads.truncate(reads);
        let name = target.named().map_or("", |(name, _)| name);
        if replaced.is_none() && !matches!(name, "input" | "data") && !self.is_global(name) {
            let message = "with keyword target must reference existing input, data, or a function";
            return mistake(target.line, "type", message);
        }
        if let Some(Function::BuiltIn(name, _)) = replaced
            && (matches!(name, "eq" | "walk")
                || name.starts_with("internal.")
                || name.starts_with("rego.metadata."))
        {
            return mistake(target.line, "compile", format!("with keyword cannot replace {name}"));
        }
        if self.is_inside_a_rule(target)? {
            let message = "with keyword cannot partially replace virtual document(s)";
            return mistake(target.line, "compile", message);
        }
        let kind = match replaced {
            Some(function) => Kind::ReplaceFunction(function),
            None => {
                let path = self.expand(name, target.named().map_or(&[], |(_, keys)| keys))?;
                // One with a computed key has no path, and cannot be evaluated.
                let path = path.into_iter().collect::<Option<Vec<_>>>().unwrap_or_default();
                Kind::ReplaceDocument(self.arena.alloc_slice_copy(&path))
            }
        };
        let modifier = Node::leaf(kind, target.line);
        let name = value.named().map_or("", |(name, _)| name);
        let is_local = self.scopes.iter().any(|scope| scope.variables.contains_key(name));
        if let Some(replaced) = replaced
            && !is_local
            && let Some(mock) = callable(self.function(value)?)
        {
            return if mock.arity() == replaced.arity() {
                Ok(self.rebuilt(&modifier, &[&[Node::leaf(Kind::Function(mock), value.line)]]))
            } else {
                mistake(value.line, "type", "arity mismatch in the function after `as`")
            };
        }
        let value = self.term(value)?;
        Ok(self.rebuilt(&modifier, &[&[value]]))
    }
}
