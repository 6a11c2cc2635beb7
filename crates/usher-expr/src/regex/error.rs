//! Why a pattern was refused, in Go's words: dialects copy the text into their denials.

/// A pattern that Go's `regexp.Compile` refuses.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("error parsing regexp: {problem}: `{fragment}`")]
pub struct Error {
    problem: Problem,
    fragment: Box<str>,
}

/// One of Go's error codes for a pattern.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Problem {
    /// Go also reports an unknown class name this way.
    #[error("invalid character class range")]
    ClassRange,
    #[error("invalid escape sequence")]
    Escape,
    #[error("invalid named capture")]
    GroupName,
    #[error("invalid or unsupported Perl syntax")]
    GroupSyntax,
    #[error("invalid nested repetition operator")]
    DoubleRepeat,
    #[error("invalid repeat count")]
    RepeatCount,
    #[error("missing argument to repetition operator")]
    NothingToRepeat,
    #[error("missing closing ]")]
    UnclosedClass,
    #[error("missing closing )")]
    UnclosedGroup,
    #[error("unexpected )")]
    UnopenedGroup,
    #[error("trailing backslash at end of expression")]
    TrailingBackslash,
    #[error("expression nests too deeply")]
    TooDeep,
    #[error("expression too large")]
    TooLarge,
}

impl Problem {
    /// Blames `fragment`, the part of the pattern that the message quotes.
    pub(super) fn at(self, fragment: &str) -> Error {
        Error { problem: self, fragment: fragment.into() }
    }
}
