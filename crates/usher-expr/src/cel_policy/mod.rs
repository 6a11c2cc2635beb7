//! The parts of a CEL policy that Kubernetes' kinds and Kyverno's share: matching, variables, match
//! conditions, validations, audit annotations, parameters and mutations.

mod apply;
mod body;
mod frame;
mod matching;
mod mutation;
mod params;
mod reader;
mod types;
mod validation;

pub use body::Body;
pub use frame::{Frame, Images, Inputs};
pub use matching::Matching;
pub use mutation::{Atomics, Mutation};
pub use params::{Misconfigured, ParamKind, ParamRef};
pub use reader::{Expression, NO_VARIABLES, Reader, Style, Variables};
pub use validation::{Annotation, Validation, read_actions};
