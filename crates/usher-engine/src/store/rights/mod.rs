//! The rights behind what a policy can do: those that usher needs, and those that its author needs.

mod author;
mod own;
mod required;
mod resources;
#[cfg(test)]
mod tests;

pub use author::AuthorCheck;
pub use own::{Account, MissingRight};
pub use required::{Requirement, requirements};
