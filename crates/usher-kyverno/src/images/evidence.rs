//! Whether one image has the signatures and attestations that one entry of `verifyImages` asks for.
//!
//! Only what is signed comes from a cache. Conditions are evaluated for every request.

use usher_core::budget::Halt;
use usher_core::json::Json;
use usher_core::lookup::Reuse;
use usher_core::trace::Kind;
use usher_images::question::{Attestor, Topic};

use super::attestors::Shortfall;
use super::{FoundImage, Registry, Unmet, Verdict, by_digest, gather};
use crate::fault::Explain;
use crate::spec::{Attestation, Conditions, Evidence, ImageCheck};
use crate::variables::{Scope, Template};

/// The check of one image, whose digest is known.
pub struct Inspection<'i, 'a> {
    pub scope: &'i Scope<'i, 'a>,
    pub check: &'a ImageCheck,
    pub evidence: &'i Evidence,
    pub registry: &'i Registry<'a>,
    pub found: &'i FoundImage<'a>,
    pub digest: &'a str,
    pub reuse: Reuse,
    pub rule: &'a str,
}

impl<'a> Inspection<'_, 'a> {
    /// The message of a pass.
    pub fn run(&self) -> Result<Verdict<String>, Halt> {
        // Both are asked for before either can suspend, so that one round fetches them.
        let signed = self.signatures();
        let attested = self.attestations();
        let variables = match (signed?, attested?) {
            (Ok(()), Ok(variables)) => variables,
            (Err(Unmet::Error(_)), Err(unmet @ Unmet::Failure(_)))
            | (Err(unmet), _)
            | (_, Err(unmet)) => return Ok(Err(unmet)),
        };
        let Some((conditions, message)) = &self.check.denial else {
            let what =
                if self.evidence.attestations.is_empty() { "signatures" } else { "attestations" };
            return Ok(Ok(format!("verified image {what} for {}", self.found.image.reference)));
        };
        let denied =
            self.scope.with_variables(variables, |scope| deny(scope, conditions, message))?;
        Ok(denied.map(|()| format!("verifyImages validation is passed in {} rule", self.rule)))
    }

    fn ask(&self, topic: Topic) -> Result<Verdict<Json<'a>>, Halt> {
        self.registry.ask(&by_digest(&self.found.image.reference, self.digest), topic, self.reuse)
    }

    fn signatures(&self) -> Result<Verdict<()>, Halt> {
        let judge = |attestor: &Attestor| self.ask(Topic::Signature(attestor.clone()));
        let sets = gather(
            self.evidence.attestors.iter().map(|set| set.evaluate(self.scope.cx(), &judge)),
        )?;
        let unmet = Unmet::worst(sets.into_iter().filter_map(|set| Some(set.err()?.unmet)));
        let image = &self.found.image.reference;
        Ok(unmet.map_or(Ok(()), |unmet| {
            Err(unmet.worded(|cause| format!("failed to verify image {image}: {cause}")))
        }))
    }

    /// The variables `image`, and each attestation's name for its predicate.
    fn attestations(&self) -> Result<Verdict<Json<'a>>, Halt> {
        let arena = self.scope.cx().arena;
        if self.evidence.attestations.is_empty() && self.check.denial.is_none() {
            return Ok(Ok(Json::Null));
        }
        let mut variables = Json::object(arena, &[("image", self.found.parts(arena, self.digest))]);
        let each = self.evidence.attestations.iter().zip(&self.check.conditions).map(
            |(attestation, conditions)| {
                let predicate = self.attestation(attestation, conditions, variables)?;
                if let Ok(predicate) = predicate {
                    variables =
                        variables.with(arena, arena.alloc_str(&attestation.name), predicate);
                }
                Ok(predicate.err())
            },
        );
        let unmet = Unmet::worst(gather(each)?.into_iter().flatten());
        Ok(unmet.map_or(Ok(variables), Err))
    }

    /// The predicate of the first statement.
    fn attestation(
        &self,
        attestation: &Attestation,
        conditions: &'a [Conditions],
        variables: Json<'a>,
    ) -> Result<Verdict<Json<'a>>, Halt> {
        let arena = self.scope.cx().arena;
        let Attestation { name, statement_type, attestors } = attestation;
        let judge = |attestor: &Attestor| {
            let statements =
                match self.ask(Topic::Attestations(attestor.clone(), statement_type.clone()))? {
                    Ok(answer) => answer.at("statements").items(),
                    Err(unmet) => return Ok(Err(unmet)),
                };
            let predicates =
                Vec::from_iter(statements.iter().map(|statement| statement.at("predicate")));
            for &predicate in &predicates {
                let variables = variables.with(arena, arena.alloc_str(name), predicate);
                let holds = self.scope.with_variables(variables, |scope| {
                    scope.with_variables(predicate, |scope| {
                        self.meets(scope, conditions, statement_type)
                    })
                })?;
                if let Err(unmet) = holds {
                    return Ok(Err(unmet));
                }
            }
            Ok(Ok(predicates.first().copied().unwrap_or_default()))
        };
        let sets = gather(attestors.iter().map(|set| set.evaluate(self.scope.cx(), &judge)))?;
        let first = sets.iter().flatten().next().copied().unwrap_or_default();
        let worded = |Shortfall { verified, required, unmet }| {
            unmet.worded(|cause| {
                format!("image attestations verification failed, verifiedCount: {verified}, requiredCount: {required}, error: {cause}")
            })
        };
        Ok(Unmet::worst(sets.into_iter().filter_map(Result::err).map(worded))
            .map_or(Ok(first), Err))
    }

    fn meets(
        &self,
        scope: &Scope<'_, 'a>,
        all: &'a [Conditions],
        statement_type: &str,
    ) -> Result<Verdict<()>, Halt> {
        for conditions in all {
            match decide(scope, conditions, Kind::Condition)? {
                Ok((true, _)) => {}
                Ok((false, messages)) => {
                    let image = by_digest(&self.found.image.reference, self.digest);
                    let cause = format!(
                        "attestation checks failed for {image} and predicate {statement_type}: {messages}"
                    );
                    return Ok(Err(Unmet::Failure(cause)));
                }
                Err(unmet) => {
                    return Ok(Err(
                        unmet.worded(|cause| format!("failed to check attestations: {cause}"))
                    ));
                }
            }
        }
        Ok(Ok(()))
    }
}

/// Whether the conditions hold, and the messages of those that decide. A predicate that lacks a field
/// fails, since whoever builds the image could otherwise cause an error that is ignored.
fn decide<'a>(
    scope: &Scope<'_, 'a>,
    conditions: &'a Conditions,
    kind: Kind,
) -> Result<Verdict<(bool, String)>, Halt> {
    Ok(match conditions.evaluate(scope, kind).caught()? {
        Ok((holds, decisive)) => {
            let texts = gather(
                decisive.iter().map(|(condition, _)| condition.message.text(scope).caught()),
            )?;
            let texts = Vec::from_iter(texts.into_iter().flatten().filter(|text| !text.is_empty()));
            Ok((holds, texts.join("; ")))
        }
        Err(cause) if scope.subject.memo.lookup_failed.get() => Err(Unmet::Error(cause)),
        Err(cause) => Err(Unmet::Failure(cause)),
    })
}

fn deny<'a>(
    scope: &Scope<'_, 'a>,
    conditions: &'a Conditions,
    message: &'a Template,
) -> Result<Verdict<()>, Halt> {
    let unmet = match decide(scope, conditions, Kind::Deny)? {
        Ok((false, _)) => return Ok(Ok(())),
        Ok((true, messages)) => {
            let own = message.message(scope).caught()?.unwrap_or_default();
            let parts =
                Vec::from_iter([own, &messages].into_iter().filter(|part| !part.is_empty()));
            Unmet::Failure(if parts.is_empty() {
                "validation error: imageVerify failed".to_owned()
            } else {
                parts.join("; ")
            })
        }
        Err(unmet) => unmet.worded(|cause| format!("failed to check deny conditions: {cause}")),
    };
    Ok(Err(unmet.worded(|cause| format!("validation in verifyImages failed: {cause}"))))
}
