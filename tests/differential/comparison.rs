//! Runs a batch of suites on usher and on upstream, and says for each case whether they agree.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use futures::{StreamExt, stream};
use serde_json::{Value, json};

use crate::dialect::Dialect;
use crate::listed::{self, Listed};
use crate::outcome::{Effect, Outcome, Webhook, differing_paths};
use crate::suite::{NAMESPACE, Suite, replaced};
use crate::support::review::Review;
use crate::support::usher::Usher;
use crate::upstream::{self, CONCURRENCY, Cluster, Upstream};

pub const BATCH_SIZE: usize = 300;
const CRASHED: &str = "upstream crashed on this suite or on one that ran beside it";

/// The result of one case.
pub enum Verdict {
    Same(Effect),
    Listed(&'static Listed),
    /// It is listed if this suite, which lacks only what the row covers, shows no other difference.
    Suspected(&'static Listed, Box<Difference>, Box<Suite>),
    /// It is listed if one of these suites, which show the steps that led to it, has a listed difference.
    Derived(Box<Difference>, Vec<Suite>),
    Unlisted(Box<Difference>),
    /// Upstream has no verdict to compare with, for this reason.
    Skipped(String),
}

impl Verdict {
    pub fn needs_confirmation(&self) -> bool {
        matches!(self, Self::Suspected(..) | Self::Derived(..))
    }

    pub fn into_unlisted(self) -> Option<Difference> {
        if let Self::Unlisted(difference) = self { Some(*difference) } else { None }
    }
}

/// A suite of one request, on which usher and upstream disagree.
#[derive(Clone)]
pub struct Difference {
    pub suite: Suite,
    pub usher: Outcome,
    pub upstream: Outcome,
}

impl Difference {
    pub fn request(&self) -> &Value {
        &self.suite.requests[0]
    }

    /// That of usher, and that of upstream.
    pub fn effects(&self) -> [Effect; 2] {
        [&self.usher, &self.upstream].map(|outcome| outcome.effect(&self.request()["object"]))
    }

    /// Where the objects differ, if both allow.
    pub fn paths(&self) -> Vec<String> {
        let objects = self.usher.object().zip(self.upstream.object());
        objects.map(|(own, other)| differing_paths(own, other)).unwrap_or_default()
    }

    pub fn summary(&self) -> String {
        let describe = |outcome: &Outcome| {
            let effect = outcome.effect(&self.request()["object"]);
            let value = |path: &String| {
                let found = outcome.object().and_then(|object| object.pointer(path));
                format!(" {path}={}", found.map_or("absent".to_owned(), Value::to_string))
            };
            let values: String = self.paths().iter().take(3).map(value).collect();
            let message = Vec::from_iter(outcome.message().split_whitespace()).join(" ");
            format!("{effect}{values:.400} {message:.400}")
        };
        format!("usher: {}| upstream: {}", describe(&self.usher), describe(&self.upstream))
    }

    /// Writes it in the form of `tests/fixtures/regressions`, with upstream's outcome as the right one.
    pub fn write(&self, parent: &Path) -> PathBuf {
        let folder = parent.join(&self.suite.name);
        fs::create_dir_all(&folder).unwrap();
        let yaml = |value: &Value| serde_saphyr::to_string(value).unwrap();
        let documents = [self.suite.documents.clone(), upstream::surroundings(&[NAMESPACE.into()])];
        let documents = Vec::from_iter(documents.iter().flatten().map(yaml));
        fs::write(folder.join("policies.yaml"), documents.join("---\n")).unwrap();

        let [_, effect] = self.effects();
        let mut case = self.request().clone();
        case["name"] = format!("1: the object is {effect}").into();
        case["allowed"] = (effect != Effect::Denied).into();
        if effect == Effect::Patched {
            case["patched"] = json!(self.upstream.object());
        }
        let cases = format!("# {}\n{}", self.summary(), yaml(&json!([case])));
        fs::write(folder.join("cases.yaml"), cases).unwrap();
        folder
    }
}

/// One suite that is run to confirm a suspicion.
struct Trial {
    /// Of the difference.
    number: usize,
    /// The row that explains the difference if this suite shows none.
    row: Option<&'static Listed>,
    suite: Suite,
}

impl Trial {
    /// Adds the trials that `verdict` asks for, and gives its difference if there are any.
    fn add(number: usize, verdict: Verdict, trials: &mut Vec<Self>) -> Option<Box<Difference>> {
        let (row, difference, suites) = match verdict {
            Verdict::Suspected(row, difference, suite) => (Some(row), difference, vec![*suite]),
            Verdict::Derived(difference, suites) => (None, difference, suites),
            _ => return None,
        };
        trials.extend(suites.into_iter().map(|suite| Self { number, row, suite }));
        Some(difference)
    }
}

/// Owns the upstream programs for the length of a run. usher starts afresh for each batch.
pub struct Comparer {
    cluster: Cluster,
    dialects: Vec<&'static Dialect>,
    namespaces: Vec<String>,
    batches: usize,
    is_confirming: bool,
}

impl Comparer {
    pub async fn start(dialects: &[&'static Dialect]) -> Result<Self, String> {
        let markers: usize = dialects.iter().map(|dialect| (dialect.markers)().len()).sum();
        let namespaces = Vec::from_iter((0..BATCH_SIZE + markers).map(|it| format!("s{it:03}")));
        let needs_kyverno = dialects.iter().any(|dialect| dialect.upstream == Upstream::Kyverno);
        let cluster = Cluster::start(&namespaces, needs_kyverno).await?;
        Ok(Self {
            cluster,
            dialects: dialects.to_vec(),
            namespaces,
            batches: 0,
            is_confirming: false,
        })
    }

    /// The verdicts of each of at most [`BATCH_SIZE`] suites.
    pub async fn compare(&mut self, suites: &[Suite]) -> Vec<Vec<Verdict>> {
        self.batches += 1;
        let markers = self.markers(suites);
        let place = |(suite, namespace): (&Suite, &String)| {
            suite.placed(namespace, &format!("b{}-{namespace}", self.batches))
        };
        let all = Vec::from_iter(suites.iter().chain(&markers).zip(&self.namespaces).map(place));
        let (placed, markers) = all.split_at(suites.len());

        let (usher, loaded) =
            tokio::join!(self.start_usher(placed), self.cluster.load(placed, markers));

        // Kyverno's own kinds go last. They can crash it, and only they are in force right after a start.
        let mut order = Vec::from_iter(0..suites.len());
        order.sort_by_key(|at| suites[*at].dialect.name == "kyverno");
        let comparer = &*self;
        let webhook = &Webhook::new(&usher.webhook);
        let loaded = &loaded;
        let runs = stream::iter(order).map(|at| async move {
            let pair = [&suites[at], &placed[at]];
            (at, comparer.run(webhook, pair, &comparer.namespaces[at], &loaded[at]).await)
        });
        let verdicts: BTreeMap<_, _> = runs.buffer_unordered(CONCURRENCY).collect().await;
        stream::iter(&all).for_each_concurrent(CONCURRENCY, |it| self.cluster.unload(it)).await;
        verdicts.into_values().collect()
    }

    /// Turns each suspicion into a listed difference or an unlisted one.
    pub async fn confirm(&mut self, suspected: Vec<Verdict>) -> Vec<(Suite, Verdict)> {
        let mut differences = Vec::new();
        let mut trials = Vec::new();
        for (number, verdict) in suspected.into_iter().enumerate() {
            differences.extend(Trial::add(number, verdict, &mut trials));
        }
        // A difference that does not come again has another cause than the suspected one.
        let mut is_repeated = Vec::new();
        for batch in differences.chunks(BATCH_SIZE) {
            let suites = Vec::from_iter(batch.iter().map(|it| it.suite.clone()));
            for (suite, verdicts) in suites.iter().zip(self.compare(&suites).await) {
                is_repeated
                    .push(!matches!(verdicts[0], Verdict::Same(_)) || listed::is_random(suite));
            }
        }
        trials.retain(|trial| is_repeated[trial.number]);

        let mut settled = BTreeMap::new();
        self.is_confirming = true;
        while !trials.is_empty() {
            let batch = trials.split_off(trials.len().saturating_sub(BATCH_SIZE));
            let suites = Vec::from_iter(batch.iter().map(|trial| trial.suite.clone()));
            for (trial, mut verdicts) in batch.into_iter().zip(self.compare(&suites).await) {
                match (verdicts.remove(0), trial.row) {
                    (Verdict::Listed(row), _) | (Verdict::Same(_), Some(row)) => {
                        settled.insert(trial.number, Verdict::Listed(row));
                    }
                    // Kyverno checks one part of a patch at random, so it may refuse what it has accepted.
                    (Verdict::Skipped(reason), _)
                        if reason == CRASHED
                            || trial.suite.documents
                                == differences[trial.number].suite.documents =>
                    {
                        let reason = format!("while a difference was confirmed, {reason}");
                        settled.entry(trial.number).or_insert(Verdict::Skipped(reason));
                    }
                    (verdict, _) => drop(Trial::add(trial.number, verdict, &mut trials)),
                }
            }
            trials.retain(|it| !matches!(settled.get(&it.number), Some(Verdict::Listed(_))));
        }
        self.is_confirming = false;
        let with_verdict = |(number, difference): (usize, Box<Difference>)| {
            (
                difference.suite.clone(),
                settled.remove(&number).unwrap_or(Verdict::Unlisted(difference)),
            )
        };
        differences.into_iter().enumerate().map(with_verdict).collect()
    }

    fn markers(&self, suites: &[Suite]) -> Vec<Suite> {
        let mut markers = Vec::new();
        for dialect in &self.dialects {
            if suites.iter().any(|suite| suite.dialect.name == dialect.name) {
                let metadata = json!({"name": "marker", "namespace": NAMESPACE});
                let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata});
                markers.extend((dialect.markers)().into_iter().map(|documents| Suite {
                    name: "marker".into(),
                    dialect,
                    documents,
                    requests: vec![json!({"object": object})],
                }));
            }
        }
        markers
    }

    async fn start_usher(&self, suites: &[Suite]) -> Usher {
        let mut documents = upstream::surroundings(&self.namespaces[..suites.len()]);
        for (suite, namespace) in suites.iter().zip(&self.namespaces) {
            documents.extend(suite.confined_to(namespace));
        }
        let launch = Usher::launch().file("policies/all.json", &json!(documents).to_string());
        let exceptions = ["--exception-namespace", upstream::EXCEPTION_NAMESPACE];
        launch.args(["--policies", "policies"]).args(exceptions).start().await
    }

    async fn run(
        &self,
        webhook: &Webhook,
        [suite, placed]: [&Suite; 2],
        namespace: &str,
        loaded: &Result<(), String>,
    ) -> Vec<Verdict> {
        let refusal = refusal(webhook, placed).await;
        if let Err(cause) = loaded {
            if crate::variable("VERBOSE").is_some() {
                println!(
                    "{} is refused (by usher too: {}): {cause}",
                    suite.name,
                    refusal.is_some()
                );
            }
            let who = if refusal.is_some() { "both refuse" } else { "only upstream refuses" };
            let skipped = |_| Verdict::Skipped(format!("{who} the policy"));
            return suite.requests.iter().map(skipped).collect();
        }
        let paths = ["/mutate".to_owned(), "/validate".to_owned()];
        let session = self.cluster.session(placed);
        let mut verdicts = Vec::new();
        for request in &placed.requests {
            let request = match session.prepare(request).await {
                Ok(request) => request,
                Err(reason) => {
                    verdicts.push(Verdict::Skipped(reason));
                    continue;
                }
            };
            let (own, upstream) =
                tokio::join!(webhook.admit(&paths, &request), session.admit(&request));
            let Some(upstream) = upstream else {
                verdicts.resize_with(suite.requests.len(), || Verdict::Skipped(CRASHED.into()));
                break;
            };
            let own = match &refusal {
                Some(cause) => Outcome::Failed(format!("usher refuses the policy: {cause}")),
                None => session.store(&request, own).await,
            };
            let is_failure = matches!(own, Outcome::Failed(_));
            if own.agrees_with(&upstream) && !is_failure {
                verdicts.push(Verdict::Same(own.effect(&request["object"])));
                continue;
            }
            let is_refused_later = match (own.object(), &upstream) {
                (Some(object), Outcome::Denied(_)) if *object != request["object"] => {
                    self.cluster.cannot_decode(object).await
                }
                _ => false,
            };
            let restore = |outcome| match outcome {
                Outcome::Allowed(object, warnings) => {
                    Outcome::Allowed(replaced(&object, namespace, NAMESPACE), warnings)
                }
                other => other,
            };
            let requests = vec![replaced(&request, namespace, NAMESPACE)];
            let difference = Difference {
                suite: Suite { requests, ..suite.clone() },
                usher: restore(own),
                upstream: restore(upstream),
            };
            verdicts.push(match listed::classify(difference) {
                listed @ Verdict::Listed(_) => listed,
                // Under `Fail`, the row shows that explains a difference under `Ignore`.
                suspected @ Verdict::Suspected(..) if self.is_confirming => suspected,
                _ if is_refused_later => Verdict::Same(Effect::Denied),
                other => other,
            });
        }
        verdicts
    }
}

/// Why usher would refuse a document of the suite when an administrator applies it.
async fn refusal(webhook: &Webhook, suite: &Suite) -> Option<String> {
    for document in &suite.documents {
        let user = json!({"username": "admin", "groups": ["system:masters"]});
        let review = Review::create(document.clone()).with("userInfo", user);
        let answer = webhook.call("/validate", &review).await.unwrap();
        if !answer.allowed() {
            return Some(answer.message().to_owned());
        }
    }
    None
}
