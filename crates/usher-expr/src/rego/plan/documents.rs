//! Sorts the rules into the tree of documents, and plans each.

use foldhash::HashMap;
use usher_core::budget::Budget;

use super::statements::Planner;
use super::{Document, DocumentId, Form, Program, Rule, Term};
use crate::rego::resolve::Resolved;
use crate::rego::tree::{Node, Role, Shape};
use crate::rego::{Checked, FirstLines};

/// Where the resolver's documents are in the tree, each with the keys that lead on to it.
pub type Places<'a> = HashMap<usize, (DocumentId, &'a [Node<'a>])>;

pub fn program(
    rules: &[Resolved<'_>],
    first_lines: FirstLines,
    budget: &Budget<'_>,
) -> Checked<Program> {
    let mut program = Program { documents: vec![Document::default()], first_lines };
    let mut places = Places::default();
    let mut own_places = Vec::new();
    for rule in rules {
        let keys = rule.head.split_last().map_or(&[][..], |(_, keys)| keys);
        let named = Vec::from_iter(keys.iter().map_while(Node::string));
        let id = add(&mut program, &[rule.path.as_slice(), &named].concat(), budget)?;
        let keys = keys.get(named.len()..).unwrap_or_default();
        if let Some(document) = program.documents.get_mut(id.0).filter(|_| keys.is_empty()) {
            document.form = match rule.shape {
                Shape::Value => Form::Value,
                Shape::Set => Form::Set,
                Shape::Function(_) => Form::Function,
            };
        }
        places.insert(rule.document, (id, keys));
        own_places.push((id, keys));
    }
    for (rule, (id, keys)) in rules.iter().zip(own_places) {
        let planned = Planner::new(&program, &places, rule, budget).rule(rule, keys)?;
        let Some(document) = program.documents.get_mut(id.0) else { continue };
        match (rule.role, document.rules.last_mut()) {
            (Role::Default, _) => document.default = Some(planned),
            (Role::Else, Some(branches)) => branches.push(planned),
            _ => document.rules.push(vec![planned]),
        }
    }
    for document in &mut program.documents {
        let all = Vec::from_iter(document.rules.iter().flatten());
        document.has_one_result =
            all.iter().all(|rule| all.first().is_some_and(|first| give_one_constant(first, rule)));
    }
    Ok(program)
}

/// The document at `path`, which is made with its parents if it is missing.
fn add(program: &mut Program, path: &[&str], budget: &Budget<'_>) -> Checked<DocumentId> {
    let mut id = DocumentId(0);
    for (depth, key) in path.iter().enumerate() {
        let next = DocumentId(program.documents.len());
        let Some(parent) = program.documents.get_mut(id.0) else { break };
        id = *parent.children.entry((*key).into()).or_insert(next);
        if id == next {
            let path = Vec::from_iter(path.iter().take(depth + 1).copied().map(Box::<str>::from));
            budget.charge(path.iter().map(|key| 32 + key.len()).sum())?;
            program.documents.push(Document { path, ..Document::default() });
        }
    }
    Ok(id)
}

fn give_one_constant(a: &Rule, b: &Rule) -> bool {
    match (&a.value, &b.value) {
        (Term::Bool(a), Term::Bool(b)) => a == b,
        (Term::String(a), Term::String(b)) => a == b,
        (Term::Number(a), Term::Number(b)) => a.compare(*b).is_eq(),
        _ => false,
    }
}
