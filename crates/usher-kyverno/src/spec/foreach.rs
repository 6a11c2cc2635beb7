//! The head of a `foreach`.

use usher_core::spec::{Field, Severity};

use super::{Conditions, Entry};
use crate::variables::Query;

const MAX_DEPTH: usize = 8;

/// The list of a `foreach`, and the context and preconditions of each element.
pub struct Loop {
    pub list: Query,
    pub context: Vec<Entry>,
    pub preconditions: Conditions,
    /// Whether patterns apply to the element. By default they do if it is a map.
    pub element_scope: Option<bool>,
    pub depth: usize,
}

impl Loop {
    /// `body` are the fields that the caller reads itself.
    pub fn parse(field: &Field<'_>, body: &[&str], depth: usize) -> Self {
        let list = field
            .only(&[&["list", "context", "preconditions", "elementScope"], body].concat())
            .get("list");
        if depth >= MAX_DEPTH {
            field.fail(format!("foreach is nested past the limit of {MAX_DEPTH} levels"));
        }
        Self {
            list: Query::compile(list.required_string(), &list),
            // Upstream checks only the context of the rule itself.
            context: Entry::parse_all(&field.get("context"), Severity::Warning),
            preconditions: Conditions::parse(&field.get("preconditions")),
            element_scope: field.get("elementScope").boolean(),
            depth,
        }
    }
}
