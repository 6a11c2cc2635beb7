//! Providers: sources outside the API server that answer the questions of a dialect.
//!
//! They share one cache of answers, the merging of equal questions, a deadline and the limits. A
//! provider's work goes on after the request that began it has timed out, so that a retry finds it
//! done.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use usher_core::json::OwnedJson;
use usher_core::lookup::{ProviderQuery, Reuse};
use usher_engine::local_objects::LocalObjects;

use super::past_the_limit;
use crate::cluster::memo::{FEW_SECONDS, Fetched, Key, Memo};
use crate::fair::{Allowance, Claim, Flow};

const DEADLINE: Duration = Duration::from_secs(30);
/// After this, the provider is asked again, and may find that a Secret or a key has changed.
const LONGEST_REUSE: Duration = Duration::from_secs(10);
/// How long the second webhook of a write may come after the first.
const HANDOVER: Duration = Duration::from_secs(2);

/// An answer of a provider.
pub type Answer = Arc<OwnedJson>;

/// One question, as a provider gets it.
pub struct ProviderCall {
    pub question: Arc<str>,
    /// How old what the provider has kept may be.
    pub max_age: Duration,
    /// The documents that were given beside the policies.
    pub local_objects: LocalObjects,
    /// What is downloaded must be added to it.
    pub bytes: Claim,
}

/// Answers one sort of question.
pub trait Provider: Send + Sync {
    /// The name that queries give.
    fn name(&self) -> &'static str;

    /// The error is the cause that the policy is told.
    fn answer(
        self: Arc<Self>,
        call: ProviderCall,
    ) -> BoxFuture<'static, Result<Fetched<Answer>, String>>;
}

/// An owned copy of a [`ProviderQuery`], which can be asked after its evaluation has ended.
pub struct Pending {
    pub key: Key,
    provider: &'static str,
    question: Arc<str>,
    reuse: Reuse,
    local_objects: LocalObjects,
}

impl Pending {
    pub fn new(query: &ProviderQuery<'_>, local_objects: &LocalObjects) -> Self {
        Self {
            key: key_of(query),
            provider: query.provider,
            question: query.question.into(),
            reuse: query.reuse,
            local_objects: local_objects.clone(),
        }
    }

    pub fn is_recent(&self) -> bool {
        self.reuse == Reuse::Recent
    }

    pub fn size(&self) -> usize {
        self.question.len()
    }
}

pub fn key_of(query: &ProviderQuery<'_>) -> Key {
    Key::of(&[query.provider.as_bytes(), query.question.as_bytes()])
}

/// An answer that is kept for the second webhook of some writes.
struct Handover {
    answer: Answer,
    at: Instant,
    takers: AtomicUsize,
}

/// The providers that the binary has registered, and what they have answered.
pub struct Providers {
    all: Vec<Arc<dyn Provider>>,
    answers: Memo<Answer, String>,
    handovers: quick_cache::sync::Cache<Key, Arc<Handover>>,
    calls: Arc<Allowance>,
    bytes: Arc<Allowance>,
}

fn max_age(reuse: Reuse) -> Duration {
    match reuse {
        Reuse::Any => Duration::MAX,
        Reuse::Recent => FEW_SECONDS,
        Reuse::Kept | Reuse::Taken | Reuse::Never => Duration::ZERO,
    }
}

impl Providers {
    pub fn new(all: Vec<Arc<dyn Provider>>) -> Self {
        Self {
            all,
            answers: Memo::new(32 << 20),
            handovers: quick_cache::sync::Cache::new(1024),
            calls: Allowance::new(4096),
            bytes: Allowance::new(128 << 20),
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.all.iter().any(|provider| provider.name() == name)
    }

    /// The answer, if one is at hand that `reuse` permits.
    pub fn known(&self, key: Key, reuse: Reuse) -> Option<Result<Answer, String>> {
        if reuse == Reuse::Taken {
            let handover = self.handovers.get(&key).filter(|it| it.at.elapsed() < HANDOVER)?;
            let take = |takers: usize| takers.checked_sub(1);
            handover.takers.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).ok()?;
            return Some(Ok(Arc::clone(&handover.answer)));
        }
        Some(self.answers.get(key, max_age(reuse))?.map(|fetched| Arc::clone(&fetched.value)))
    }

    /// Asks the provider, unless an equal question is under way.
    pub async fn fetch(&self, pending: &Pending, flow: Flow) -> Result<Answer, String> {
        let max_age = max_age(pending.reuse);
        let provider = self.all.iter().find(|provider| provider.name() == pending.provider);
        let provider =
            provider.ok_or_else(|| format!("there is no provider {}", pending.provider))?;
        // Taken here, so that a tenant past its share leaves no error for others to find.
        let place = self.calls.take(flow, 1);
        let place = place.map_err(|_| past_the_limit("4,096 questions that wait for providers"))?;
        let ask = async {
            let answer = Arc::clone(provider).answer(ProviderCall {
                question: Arc::clone(&pending.question),
                max_age,
                local_objects: pending.local_objects.clone(),
                bytes: self.bytes.claim(Some(flow)),
            });
            let work = tokio::spawn(async move {
                let _place = place;
                tokio::time::timeout(DEADLINE, answer).await
            });
            let ended = work.await.map_err(|error| error.to_string())?;
            let fetched = ended.map_err(|_| past_the_limit("30 s for one question"))??;
            Ok(Fetched { expires: fetched.expires.min(Instant::now() + LONGEST_REUSE), ..fetched })
        };
        let fetched = self.answers.get_or_fetch(pending.key, max_age, ask).await?;
        let answer = Arc::clone(&fetched.value);
        if pending.reuse == Reuse::Kept {
            self.hand_over(pending.key, &answer);
        }
        Ok(answer)
    }

    fn hand_over(&self, key: Key, answer: &Answer) {
        let earlier = self.handovers.get(&key).filter(|it| it.at.elapsed() < HANDOVER);
        let takers = 1 + earlier.map_or(0, |it| it.takers.swap(0, Ordering::Relaxed));
        let handover =
            Handover { answer: Arc::clone(answer), at: Instant::now(), takers: takers.into() };
        self.handovers.insert(key, Arc::new(handover));
    }
}
