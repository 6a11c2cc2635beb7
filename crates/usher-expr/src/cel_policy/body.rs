//! The expressions of a policy that is written in CEL alone.

use usher_core::spec::Field;

use super::{Annotation, Expression, Mutation, Reader, Validation, Variables};

/// The compiled CEL of a policy's `spec`.
pub struct Body {
    /// From `spec.variables`.
    pub variables: Variables,
    /// From `spec.matchConditions`.
    pub conditions: Vec<Expression>,
    /// From `spec.validations`.
    pub validations: Vec<Validation>,
    /// From `spec.auditAnnotations`.
    pub annotations: Vec<Annotation>,
    /// From `spec.mutations`.
    pub mutations: Vec<Mutation>,
}

impl Body {
    /// Afterwards `reader` knows the variables.
    pub fn read(reader: &mut Reader, spec: &Field<'_>) -> Self {
        Self {
            variables: reader.variables(&spec.get("variables")),
            conditions: reader.conditions(&spec.get("matchConditions")),
            validations: Validation::read_all(reader, &spec.get("validations")),
            annotations: Annotation::read_all(reader, &spec.get("auditAnnotations")),
            mutations: Mutation::read_all(reader, &spec.get("mutations")),
        }
    }

    /// Whether it has no validation, annotation or mutation.
    pub fn does_nothing(&self) -> bool {
        self.validations.is_empty() && self.annotations.is_empty() && self.mutations.is_empty()
    }
}
