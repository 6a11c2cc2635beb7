//! Why a part of a rule has no value.

use usher_core::budget::Halt;
use usher_expr::jmespath;

/// Why a rule could not be evaluated: an error of the rule, or a halt that it must pass on.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Fault {
    /// The rule could not be evaluated, in upstream's words.
    #[error("{0}")]
    Error(String),
    /// Passed up untouched.
    #[error("{0}")]
    Halt(Halt),
}

/// A value, or why the rule could not be evaluated.
pub type Result<T, E = Fault> = std::result::Result<T, E>;

impl From<Halt> for Fault {
    fn from(halt: Halt) -> Self {
        Self::Halt(halt)
    }
}

impl From<String> for Fault {
    fn from(message: String) -> Self {
        Self::Error(message)
    }
}

impl From<jmespath::Error> for Fault {
    fn from(error: jmespath::Error) -> Self {
        match error {
            jmespath::Error::Halt(halt) => Self::Halt(halt),
            other => Self::Error(other.to_string()),
        }
    }
}

/// Adds to an error what was being done, and parts errors from halts.
pub trait Explain<T> {
    /// Puts what was being done before the message of an error.
    fn during(self, doing: std::fmt::Arguments<'_>) -> Result<T>;

    /// Passes a halt up, and leaves an error to be looked at.
    fn caught(self) -> Result<Result<T, String>, Halt>;
}

impl<T, E: Into<Fault>> Explain<T> for Result<T, E> {
    #[inline]
    fn during(self, doing: std::fmt::Arguments<'_>) -> Result<T> {
        self.map_err(|fault| match fault.into() {
            Fault::Error(cause) => Fault::Error(format!("{doing}: {cause}")),
            halt => halt,
        })
    }

    #[inline]
    fn caught(self) -> Result<Result<T, String>, Halt> {
        match self.map_err(Into::into) {
            Ok(value) => Ok(Ok(value)),
            Err(Fault::Error(cause)) => Ok(Err(cause)),
            Err(Fault::Halt(halt)) => Err(halt),
        }
    }
}
