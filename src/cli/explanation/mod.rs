//! Joins the trace of an evaluation with its outcomes: for each rule, what it did and what came of it.

mod text;

use serde::Serialize;
use serde_json::Value;
use usher_core::json::{Arena, Json, diff};
use usher_core::outcome::Outcome;
use usher_core::policy::PolicyId;
use usher_core::program::Phase;
use usher_core::trace::{Kind, Section, Step};
use usher_engine::Evaluation;

use super::grading::{Grading, PolicyName, RuleResult};
use super::simulation::diff_as_yaml;
use super::writes::Written;

const UNMATCHED: &str = "unmatched";

/// The steps by which one rule came to its result.
#[derive(Serialize)]
pub struct Explanation {
    phase: &'static str,
    dialect: &'static str,
    pub policy: PolicyName,
    pub rule: String,
    /// The worst of `results`. Without any it is `unmatched`, or `none` if the rule had nothing to say.
    pub result: &'static str,
    steps: Vec<Step>,
    pub results: Vec<RuleResult>,
    /// RFC 6902, from the object as this rule found it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    patch: Vec<Value>,
    #[serde(skip_serializing_if = "String::is_empty")]
    diff: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    writes: Vec<Written>,
}

impl Explanation {
    fn new(phase: Phase, policy: PolicyName, id: &PolicyId, rule: &str, steps: Vec<Step>) -> Self {
        let is_turned_away = steps.last().is_some_and(|last| match last.kind {
            Kind::Match | Kind::Condition => last.holds != Some(true),
            Kind::Exclude => last.holds == Some(true),
            _ => false,
        });
        let (results, patch, diff, writes) = Default::default();
        let phase = phase.as_str();
        let dialect = id.dialect.name;
        let rule = rule.to_owned();
        let result = if is_turned_away { UNMATCHED } else { "none" };
        Self { phase, dialect, policy, rule, result, steps, results, patch, diff, writes }
    }

    pub fn of(phase: Phase, section: Section, grading: &Grading<'_>) -> Self {
        let Section { policy, rule, steps } = section;
        Self::new(phase, grading.name(&policy), &policy, &rule, steps)
    }

    /// One for each rule that an evaluation with a trace has looked at, in order.
    pub fn all(evaluation: &Evaluation<'_>, grading: &Grading<'_>) -> anyhow::Result<Vec<Self>> {
        let mut rules = Rules::default();
        for Section { policy, rule, steps } in &evaluation.traces.sections {
            if !steps.is_empty() {
                rules.find(policy, rule, evaluation.phase, grading, steps);
            }
        }
        let mut object = evaluation.request.object;
        for outcome in &evaluation.outcomes {
            let found = rules.find(outcome.policy, outcome.rule, evaluation.phase, grading, &[]);
            found.into_iter().try_for_each(|it| it.add(evaluation, object, outcome, grading))?;
            object = outcome.mutated.unwrap_or(object);
        }
        Ok(rules.finish())
    }

    fn add<'a>(
        &mut self,
        evaluation: &Evaluation<'a>,
        before: Json<'a>,
        outcome: &Outcome<'a>,
        grading: &Grading<'_>,
    ) -> anyhow::Result<()> {
        let arena = &Arena::new();
        let redactor = &evaluation.redactor;
        let result = grading.grade(evaluation.phase, outcome);
        if let Some(after) = outcome.mutated {
            let [from, to] = redactor.versions(arena, [before, after]);
            for operation in diff(from, to) {
                self.patch.push(serde_json::to_value(operation)?);
            }
            self.diff += &diff_as_yaml(arena, redactor, [before, after])?;
        }
        for write in outcome.writes {
            let result = grading.grade(evaluation.phase, outcome);
            self.writes.push(Written::new(arena, redactor, result, *write)?);
        }
        let rank =
            |word| ["skip", "pass", "warn", "fail", "error"].iter().position(|it| *it == word);
        self.result = std::cmp::max_by_key(self.result, result.result, |word| rank(*word));
        self.results.push(result);
        Ok(())
    }

    pub fn is_unmatched(&self) -> bool {
        self.result == UNMATCHED
    }

    /// The results of an evaluation. If it has a trace, each comes with its explanation.
    pub fn results(
        evaluation: &Evaluation<'_>,
        grading: &Grading<'_>,
    ) -> anyhow::Result<Vec<RuleResult>> {
        if evaluation.traces.sections.is_empty() {
            let outcomes = evaluation.outcomes.iter();
            return Ok(outcomes.map(|it| grading.grade(evaluation.phase, it)).collect());
        }
        let with_lines = |one: Self| {
            let lines = one.lines();
            one.results.into_iter().map(move |it| RuleResult { explanation: lines.clone(), ..it })
        };
        Ok(Self::all(evaluation, grading)?.into_iter().flat_map(with_lines).collect())
    }
}

#[derive(Default)]
struct Rules<'e> {
    /// Each with whether another rule has taken its steps over.
    all: Vec<(Explanation, bool)>,
    positions: foldhash::HashMap<(usize, &'e str), usize>,
}

impl<'e> Rules<'e> {
    /// A new one starts with what its policy did for all of its rules.
    fn find(
        &mut self,
        policy: &PolicyId,
        rule: &'e str,
        phase: Phase,
        grading: &Grading<'_>,
        own: &[Step],
    ) -> Option<&mut Explanation> {
        let all = &mut self.all;
        let shared = self.positions.get(&(policy.address(), "")).copied();
        let position = *self.positions.entry((policy.address(), rule)).or_insert_with(|| {
            let mut steps = Vec::new();
            if let Some((shared, is_taken_over)) = shared.and_then(|position| all.get_mut(position))
            {
                (steps, *is_taken_over) = (shared.steps.clone(), true);
            }
            steps.extend_from_slice(own);
            all.push((Explanation::new(phase, grading.name(policy), policy, rule, steps), false));
            all.len() - 1
        });
        self.all.get_mut(position).map(|(explanation, _)| explanation)
    }

    fn finish(self) -> Vec<Explanation> {
        let kept = self.all.into_iter().filter(|(it, taken)| !taken || !it.results.is_empty());
        kept.map(|(explanation, _)| explanation).collect()
    }
}
