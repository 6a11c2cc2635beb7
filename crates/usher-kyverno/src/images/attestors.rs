//! Whether enough entries of a set of attestors pass.

use usher_core::budget::Halt;
use usher_core::trace::{Kind, Step};
use usher_images::question::Attestor;

use super::{Unmet, Verdict, gather};
use crate::spec::attestors::{AttestorSet, SetEntry};
use usher_core::program::Context;

/// How many entries of a set have passed, and why the others have not.
pub struct Shortfall {
    pub verified: usize,
    pub required: usize,
    /// An error if enough entries might have passed but for errors.
    pub unmet: Unmet,
}

impl AttestorSet {
    /// What the first entry that passes has found. All entries are asked in one round.
    pub fn evaluate<T>(
        &self,
        cx: &Context<'_>,
        judge: &dyn Fn(&Attestor) -> Result<Verdict<T>, Halt>,
    ) -> Result<Result<T, Shortfall>, Halt> {
        let of_entry = |entry: &SetEntry| match entry {
            SetEntry::Set(set) => Ok(set.evaluate(cx, judge)?.map_err(|shortfall| shortfall.unmet)),
            SetEntry::Impossible(path, cause) => {
                Ok(Err(Unmet::Failure(format!("{path}: {cause}"))))
            }
            SetEntry::Attestor(path, attestor) => {
                let mark = cx.trace.mark();
                let verdict = judge(attestor)?;
                cx.trace.record_parent(mark, || match &verdict {
                    Ok(_) => Step::new(Kind::Condition, path).holds(true),
                    Err(Unmet::Failure(cause)) => {
                        Step::new(Kind::Condition, format_args!("{path}: {cause}")).holds(false)
                    }
                    Err(Unmet::Error(cause)) => Step::new(Kind::Condition, path).error(cause),
                });
                Ok(verdict.map_err(|unmet| unmet.worded(|cause| format!("{path}: {cause}"))))
            }
        };
        let verdicts = gather(self.entries.iter().map(of_entry))?;
        let verified = verdicts.iter().filter(|verdict| verdict.is_ok()).count();
        let errors =
            verdicts.iter().filter(|verdict| matches!(verdict, Err(Unmet::Error(_)))).count();
        let causes =
            Vec::from_iter(verdicts.iter().filter_map(|it| Some(it.as_ref().err()?.to_string())));
        if let Some(found) =
            verdicts.into_iter().flatten().next().filter(|_| verified >= self.required)
        {
            return Ok(Ok(found));
        }
        let cause = if causes.is_empty() {
            "count exceeds the number of entries".to_owned()
        } else {
            causes.join("; ")
        };
        let unmet = if verified + errors >= self.required {
            Unmet::Error(cause)
        } else {
            Unmet::Failure(cause)
        };
        Ok(Err(Shortfall { verified, required: self.required, unmet }))
    }
}
