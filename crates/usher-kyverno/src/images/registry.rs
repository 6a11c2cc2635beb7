//! Asks the provider, and reads its answers.

use usher_core::budget::Halt;
use usher_core::json::Json;
use usher_core::lookup::{CALL_LIMIT, Reuse};
use usher_core::outcome::Status;
use usher_core::program::Context;
use usher_expr::image::Reference;
use usher_images::question::{Credentials, Question, Topic};

/// Why an image does not pass.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Unmet {
    /// It lacks what the policy asks for.
    #[error("{0}")]
    Failure(String),
    /// That could not be found out, and the failure policy decides.
    #[error("{0}")]
    Error(String),
}

/// What has been found of an image, or why it does not pass.
pub type Verdict<T> = Result<T, Unmet>;

impl Unmet {
    pub fn status(&self) -> Status {
        if let Self::Failure(_) = self { Status::Fail } else { Status::Error }
    }

    /// The same with other words around its own.
    pub fn worded(self, word: impl FnOnce(&str) -> String) -> Self {
        match self {
            Self::Failure(cause) => Self::Failure(word(&cause)),
            Self::Error(cause) => Self::Error(word(&cause)),
        }
    }

    /// The first failure, or else the first error. An error may be ignored, so it must not hide a
    /// failure.
    pub fn worst(all: impl IntoIterator<Item = Self>) -> Option<Self> {
        all.into_iter().min_by_key(|unmet| matches!(unmet, Self::Error(_)))
    }
}

/// The values of all `items`. It goes on past one that waits for a lookup, so that one round fetches
/// what all of them need.
pub fn gather<T>(items: impl IntoIterator<Item = Result<T, Halt>>) -> Result<Vec<T>, Halt> {
    let mut values = Vec::new();
    let mut is_suspended = false;
    for item in items {
        match item {
            Ok(value) => values.push(value),
            Err(Halt::Suspended) => is_suspended = true,
            Err(halt) => return Err(halt),
        }
    }
    if is_suspended { Err(Halt::Suspended) } else { Ok(values) }
}

/// Judges by what is kept, and if that fails, again by what is recent. So an image passes within
/// seconds of being signed, and one that passes costs no call.
pub fn with_second_look<T, E>(
    cx: &Context<'_>,
    status: impl Fn(&T) -> Status,
    mut judge: impl FnMut(Reuse) -> Result<T, E>,
) -> Result<T, E> {
    let mark = cx.trace.mark();
    let first = judge(Reuse::Any)?;
    if status(&first) != Status::Fail {
        return Ok(first);
    }
    cx.trace.retract(mark);
    let second = judge(Reuse::Recent)?;
    Ok(if status(&second) == Status::Error { first } else { second })
}

/// Registries, as one policy may read them for one request.
#[derive(Clone)]
pub struct Registry<'a> {
    pub cx: Context<'a>,
    pub credentials: Credentials,
}

impl<'a> Registry<'a> {
    pub fn new(cx: &Context<'a>, confined_to: Option<&str>, credentials: &Credentials) -> Self {
        Self {
            cx: *cx,
            credentials: Credentials {
                confined_to: confined_to.map(str::to_owned),
                ..credentials.clone()
            },
        }
    }

    pub fn ask(&self, image: &str, topic: Topic, reuse: Reuse) -> Result<Verdict<Json<'a>>, Halt> {
        let question =
            Question { image: image.to_owned(), topic, credentials: self.credentials.clone() };
        Ok(match question.ask(&self.cx, reuse)? {
            Ok(answer) => answer
                .get("failure")
                .map_or(Ok(answer), |cause| Err(Unmet::Failure(cause.text().to_owned()))),
            // The requester chooses how many images there are, and an error may be ignored.
            Err(cause) if cause.ends_with(CALL_LIMIT) => Err(Unmet::Failure(cause.to_owned())),
            Err(cause) => Err(Unmet::Error(cause.to_owned())),
        })
    }

    /// The digest that `image` has, or else the one that its tag names.
    pub fn digest(&self, image: &str, reuse: Reuse) -> Result<Verdict<&'a str>, Halt> {
        if let Some((_, digest)) = image.split_once('@') {
            return Ok(Ok(self.cx.arena.alloc_str(digest)));
        }
        Ok(self.ask(image, Topic::Digest, reuse)?.map(|answer| answer.at("digest").text()))
    }
}

/// The repository of `image` with `digest`, so that all spellings of one image ask the same.
pub fn by_digest(image: &str, digest: &str) -> String {
    match Reference::parse(image) {
        Some(reference) => format!("{}/{}@{digest}", reference.registry, reference.path()),
        None => image.to_owned(),
    }
}
