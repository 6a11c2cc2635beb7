//! Gives each cause of a difference the explanation of its rule, and takes Secret data out of it.

use std::cell::RefCell;

use usher_core::redact::Redactor;
use usher_engine::Evaluation;

use super::{Cause, Change, Difference, as_name};
use crate::cli::explanation::Explanation;
use crate::cli::grading::Grading;

const MAX_LINES: usize = 200;

/// Of all the evaluations of one record. A rule may be in several.
pub struct Reasons<'g> {
    /// Absent if no explanation is wanted.
    grading: Option<&'g Grading<'g>>,
    all: RefCell<Vec<Explanation>>,
    /// The latest, which has inherited all that the earlier ones knew.
    pub redactor: RefCell<Redactor>,
}

impl<'g> Reasons<'g> {
    pub fn new(grading: Option<&'g Grading<'g>>) -> Self {
        Self { grading, all: RefCell::default(), redactor: RefCell::default() }
    }

    pub fn note(&self, evaluation: &Evaluation<'_>) {
        self.redactor.replace(evaluation.redactor.clone());
        let explained = self.grading.and_then(|grading| Explanation::all(evaluation, grading).ok());
        self.all.borrow_mut().extend(explained.into_iter().flatten());
    }

    pub fn add_to(&self, difference: &mut Difference) {
        let all = self.all.borrow();
        for cause in &mut difference.causes {
            self.redactor.borrow().edit(&mut cause.message);
            let Cause { policy, rule, .. } = &*cause;
            let is_it = |it: &&Explanation| {
                as_name(format_args!("{} {}", it.policy.kind, it.policy)) == *policy
                    && (rule.is_empty() || as_name(&it.rule) == *rule)
            };
            let fits = |it: &&Explanation| {
                let fails = it.results.iter().any(|it| !matches!(it.result, "pass" | "skip"));
                fails == (difference.change == Change::NewlyDenied)
            };
            let mut own = all.iter().filter(is_it);
            if let Some(found) = own.clone().find(fits).or_else(|| own.next()) {
                let mut lines = [vec![found.heading()], found.lines()].concat();
                if lines.len() > MAX_LINES {
                    lines.truncate(MAX_LINES);
                    lines.push("usher explain shows the rest".to_owned());
                }
                cause.explanation = Some(lines.into());
            }
        }
    }
}
