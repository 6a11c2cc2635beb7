//! `{{ }}` variables and `$()` references: their syntax, and the names that they can read.
//!
//! Text is split and its expressions are parsed when the policy is compiled. What a variable gives
//! is data: text from a request is never searched for variables.

mod reference;
mod request_use;
mod scan;
mod scope;
mod template;
mod tree;
mod yaml;

pub use scope::{Element, Scope, Subject};
pub use template::{Fragment, Query, Segment, Template};
pub use tree::Tree;
