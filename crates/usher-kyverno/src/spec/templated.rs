//! A block whose fields may all hold variables, and that is read again once they are filled in.

use std::ops::Deref;

use usher_core::spec::{Diagnostics, Field, breakage};
use usher_expr::reads::Reads;

use crate::fault::{Explain, Result};
use crate::variables::{Scope, Tree};

/// A block that has been read as a `T`.
pub enum Templated<T> {
    /// It has no variables.
    Fixed(T),
    /// It is read for each request.
    Rendered(Tree, fn(&Field<'_>) -> T),
}

/// The value of a [`Templated`] for one request.
pub enum Filled<'t, T> {
    Fixed(&'t T),
    Rendered(T),
}

impl<T> Deref for Filled<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        match self {
            Self::Fixed(value) => value,
            Self::Rendered(value) => value,
        }
    }
}

impl<T> Templated<T> {
    /// The block is read now in any case, so that its mistakes are found.
    pub fn parse(field: &Field<'_>, read: fn(&Field<'_>) -> T) -> Self {
        let value = read(field);
        let tree = Tree::compile(field);
        if tree.constant() == Some(field.json) {
            Self::Fixed(value)
        } else {
            Self::Rendered(tree, read)
        }
    }

    pub fn reads(&self) -> Reads {
        match self {
            Self::Fixed(_) => Reads::default(),
            Self::Rendered(tree, _) => tree.reads(),
        }
    }

    pub fn fill<'a>(&'a self, scope: &Scope<'_, 'a>) -> Result<Filled<'a, T>> {
        let (tree, read) = match self {
            Self::Fixed(value) => return Ok(Filled::Fixed(value)),
            Self::Rendered(tree, read) => (tree, read),
        };
        let json = tree.render(scope).during(format_args!("failed to substitute variables"))?;
        scope.cx().budget.charge_for(json)?;
        let diagnostics = Diagnostics::default();
        let value = read(&Field::root(json, &diagnostics));
        match breakage(&diagnostics.into_vec()) {
            Some(mistakes) => Err(format!("failed to substitute variables: {mistakes}").into()),
            None => Ok(Filled::Rendered(value)),
        }
    }
}
