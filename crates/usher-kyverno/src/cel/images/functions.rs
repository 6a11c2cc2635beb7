//! Answers the variables and functions that CEL has for images, for one evaluation of one policy.

use std::cell::{Cell, OnceCell, RefCell};

use usher_core::budget::Halt;
use usher_core::json::Json;
use usher_core::lookup::Reuse;
use usher_core::program::Context;
use usher_expr::cel::{Error, ImageCall};
use usher_expr::cel_policy::{Frame, Images, Inputs, NO_VARIABLES};
use usher_images::question::{Attestor, Credentials, Keyless, Signer, Topic};

use super::spec::{ImagePolicy, NamedAttestation, NamedAttestor, ReferenceMatcher};
use crate::images::{Registry, Unmet, Verdict, by_digest, gather};

/// One call that has asked attestors about an image.
pub struct Attempt<'a> {
    pub image: &'a str,
    /// Empty for a signature.
    attestation: &'a str,
    /// The last statement of the last attestor that has passed, if one has.
    pub verified: Option<Json<'a>>,
    /// Why the others have not.
    pub unmet: Vec<Unmet>,
}

/// The images of one evaluation. Without a policy of images, it only gives metadata.
pub struct ImageFunctions<'a> {
    cx: Context<'a>,
    confined_to: Option<&'a str>,
    policy: Option<&'a ImagePolicy>,
    pub reuse: Reuse,
    pub tag_reuse: Reuse,
    /// Whether an attestor that could not be asked counts as if it had signed.
    pub passes_errors: bool,
    /// The first cause for which an image could not be checked.
    pub outage: OnceCell<String>,
    /// The variable `images`, once the policy's extractors have run.
    pub images: OnceCell<Json<'a>>,
    pub attempts: RefCell<Vec<Attempt<'a>>>,
    is_computing_attestor: Cell<bool>,
}

impl<'a> Images<'a> for ImageFunctions<'a> {
    fn variable(&self, name: &str) -> Result<Json<'a>, Error<'a>> {
        let policy = self.policy()?;
        // An attestor or an attestation stands for itself by its name.
        let by_name = |names: Vec<&'a str>| {
            Json::object(
                self.cx.arena,
                &Vec::from_iter(names.into_iter().map(|it| (it, Json::String(it)))),
            )
        };
        match name {
            "attestors" => Ok(by_name(policy.attestors.iter().map(|it| &*it.name).collect())),
            "attestations" => Ok(by_name(policy.attestations.iter().map(|it| &*it.name).collect())),
            _ => self
                .images
                .get()
                .copied()
                .ok_or(Error::Failed("images has no value before the images are extracted")),
        }
    }

    fn call(&self, frame: &Frame<'_, 'a>, call: ImageCall<'a>) -> Result<Json<'a>, Error<'a>> {
        let cx = &self.cx;
        let answer = match call {
            ImageCall::Metadata(image) | ImageCall::Data(image) => match self
                .registry()
                .metadata(image)?
            {
                Ok(metadata) if matches!(call, ImageCall::Data(_)) => metadata.as_go_struct(cx)?,
                Ok(metadata) => metadata.for_cel(cx),
                Err(cause) => {
                    return Err(self.fail(format_args!("failed to get image data: {cause}")));
                }
            },
            ImageCall::Payload { image, attestation } => {
                let attempts = self.attempts.borrow();
                let own = attempts
                    .iter()
                    .rev()
                    .filter(|it| (it.image, it.attestation) == (image, attestation));
                let unverified = || {
                    self.fail(format_args!("failed to get payload: the attestation {attestation} of {image} has not been verified"))
                };
                own.filter_map(|attempt| attempt.verified).next().ok_or_else(unverified)?
            }
            ImageCall::Verify { image, attestation, attestors } => {
                let count = self.verify(frame, image, attestation, attestors);
                // A macro stops at the first image that has to wait. The others are asked for now.
                if count == Err(Error::Halt(Halt::Suspended)) {
                    for other in self.matched().filter(|other| *other != image) {
                        self.verify(frame, other, attestation, attestors).or_else(|error| {
                            match error {
                                Error::Halt(halt) if halt != Halt::Suspended => Err(error),
                                _ => Ok(0),
                            }
                        })?;
                    }
                }
                Json::Int(count?)
            }
        };
        Ok(answer)
    }
}

impl<'a> ImageFunctions<'a> {
    pub fn new(
        cx: &Context<'a>,
        confined_to: Option<&'a str>,
        policy: Option<&'a ImagePolicy>,
    ) -> Self {
        let (images, attempts, is_computing_attestor) = Default::default();
        Self {
            cx: *cx,
            confined_to,
            policy,
            reuse: Reuse::Any,
            tag_reuse: Reuse::Never,
            passes_errors: false,
            outage: OnceCell::new(),
            images,
            attempts,
            is_computing_attestor,
        }
    }

    fn policy(&self) -> Result<&'a ImagePolicy, Error<'a>> {
        self.policy.ok_or(Error::Failed("only an ImageValidatingPolicy has attestors"))
    }

    pub fn registry(&self) -> Registry<'a> {
        Registry::new(
            &self.cx,
            self.confined_to,
            self.policy.map_or(&Credentials::default(), |it| &it.credentials),
        )
    }

    fn fail(&self, message: std::fmt::Arguments<'_>) -> Error<'a> {
        self.cx.format(message).map_or_else(Error::Halt, Error::Failed)
    }

    /// All in the variable `images`.
    pub fn matched(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let lists = self.images.get().copied().unwrap_or_default().members();
        lists.iter().flat_map(|(_, list)| list.items()).map(|image| image.text())
    }

    /// Whether the policy is for `image`. Its digest is not needed for a match, or an image that has
    /// been pinned would escape a pattern for its tag.
    pub fn matches(&self, image: &'a str) -> Result<Result<bool, &'a str>, Halt> {
        let matchers = self.policy.map_or(&[][..], |policy| &policy.references);
        let unpinned = image
            .split_once('@')
            .map(|(name, _)| name)
            .filter(|name| name.rsplit('/').next().is_some_and(|it| it.contains(':')));
        for matcher in matchers {
            self.cx.budget.charge(16 + image.len())?;
            let matches = match matcher {
                ReferenceMatcher::Glob(glob) => {
                    Ok([image].into_iter().chain(unpinned).any(|it| glob.is_match(it)))
                }
                ReferenceMatcher::Expression(expression) => {
                    let inputs = Inputs { image_reference: image, ..Inputs::default() };
                    Frame::new(&self.cx, &NO_VARIABLES, inputs)
                        .meets(std::slice::from_ref(expression))?
                }
            };
            if matches != Ok(false) {
                return Ok(matches);
            }
        }
        Ok(Ok(matchers.is_empty()))
    }

    /// How many of the attestors pass. If none does and one could not be asked, that is an error.
    fn verify(
        &self,
        frame: &Frame<'_, 'a>,
        image: &'a str,
        attestation: Option<&'a str>,
        names: &[Json<'a>],
    ) -> Result<i64, Error<'a>> {
        let policy = self.policy()?;
        if names.is_empty() || !self.matches(image)?.map_err(Error::Failed)? {
            return Ok(0);
        }
        let named =
            |name: &str| {
                policy.attestations.iter().find(|it| *it.name == *name).ok_or_else(|| {
                    self.fail(format_args!("attestation not found in policy: {name}"))
                })
            };
        let wanted = attestation.map(named).transpose()?;
        let mut attestors = Vec::new();
        for name in names {
            let named = policy.attestors.iter().find(|it| *it.name == *name.text());
            let named = named
                .ok_or_else(|| self.fail(format_args!("attestor not found in policy: {name}")))?;
            attestors.push((named, self.compute(frame, named)?));
        }
        let digest = self.registry().digest(image, self.tag_reuse)?;
        let ask_all = |reuse| {
            gather(attestors.iter().map(|(named, attestor)| {
                let verdict = digest.clone().map_or_else(
                    |unmet| Ok(Err(unmet)),
                    |digest| self.ask(&by_digest(image, digest), named, attestor, wanted, reuse),
                )?;
                Ok(verdict.map_err(|unmet| {
                    unmet.worded(|cause| format!("{image}: attestor {}: {cause}", named.name))
                }))
            }))
        };
        let mut verdicts = ask_all(self.reuse)?;
        // A policy may also ask that an attestor has not signed.
        if self.reuse == Reuse::Any
            && verdicts.iter().all(|it| matches!(it, Err(Unmet::Failure(_))))
        {
            verdicts = ask_all(Reuse::Recent)?;
        }
        for verdict in &mut verdicts {
            if let Err(Unmet::Error(cause)) = verdict {
                self.outage.get_or_init(|| cause.clone());
                if self.passes_errors {
                    *verdict = Ok(Json::Null);
                }
            }
        }
        let count = verdicts.iter().flatten().count();
        let verified = verdicts.iter().flatten().next_back().copied();
        let unmet = Vec::from_iter(verdicts.into_iter().filter_map(Result::err));
        let error = unmet
            .iter()
            .find(|it| count == 0 && matches!(it, Unmet::Error(_)))
            .map(|cause| self.fail(format_args!("{cause}")));
        self.attempts.borrow_mut().push(Attempt {
            image,
            attestation: attestation.unwrap_or_default(),
            verified,
            unmet,
        });
        error.map_or(Ok(count as i64), Err)
    }

    /// What `extractPayload` gives: a whole statement, or the JSON of a referrer.
    fn ask(
        &self,
        image: &str,
        named: &NamedAttestor,
        attestor: &Attestor,
        wanted: Option<&NamedAttestation>,
        reuse: Reuse,
    ) -> Result<Verdict<Json<'a>>, Halt> {
        let is_notary = matches!(attestor, Attestor::Notary(_));
        let topic = match wanted
            .map(|it| if is_notary { &it.artifact_type } else { &it.predicate_type })
        {
            None => Topic::Signature(attestor.clone()),
            Some(Some(statement_type)) => {
                Topic::Attestations(attestor.clone(), statement_type.clone())
            }
            Some(None) => {
                return Ok(Err(Unmet::Failure(
                    "cosign signs an attestation of intoto, and Notary one of referrer".to_owned(),
                )));
            }
        };
        let mut registry = self.registry();
        registry.credentials.secrets.splice(..0, named.secrets.iter().cloned());
        let last =
            |answer: Json<'a>| answer.at("statements").items().last().copied().unwrap_or_default();
        Ok(registry
            .ask(image, topic, reuse)?
            .map(last)
            .map(|it| if is_notary { it.at("predicate") } else { it }))
    }

    /// The attestor with what its expressions give.
    fn compute(
        &self,
        frame: &Frame<'_, 'a>,
        named: &'a NamedAttestor,
    ) -> Result<Attestor, Error<'a>> {
        let mut attestor = named.attestor.clone();
        for (place, expression) in &named.computed {
            if self.is_computing_attestor.replace(true) {
                return Err(Error::Failed("the expression of an attestor cannot verify an image"));
            }
            let value = frame.json(expression);
            self.is_computing_attestor.set(false);
            let text =
                value?.and_then(|value| value.as_str().ok_or("the expression must give a string"));
            let text = text.map_err(|cause| {
                self.fail(format_args!(
                    "failed to evaluate compiled attestor: {}, error: {cause}",
                    named.name
                ))
            })?;
            place.fill(&mut attestor, text.to_owned());
        }
        // A chain alone holds the roots for the certificate that comes with a signature.
        if let Attestor::Cosign(cosign) = &mut attestor
            && let Signer::Certificate { certificate, chain, .. } = &cosign.signer
            && certificate.is_empty()
            && !chain.is_empty()
        {
            cosign.signer = Signer::Keyless(Keyless { roots: chain.clone(), ..Keyless::default() });
        }
        Ok(attestor)
    }
}
