//! When an exception stops counting: at its `expiresAt` or by its TTL label, whichever comes first.

use std::time::SystemTime;

use jiff::Timestamp;
use usher_core::budget::Halt;
use usher_core::policy::PolicyId;
use usher_core::program::Context;
use usher_core::spec::Field;

use crate::cleanup::ttl;
use crate::judged::Judged;

/// The end of one exception, if it has one.
#[derive(Clone, Copy)]
pub struct Expiry(pub Option<Timestamp>);

impl Expiry {
    pub fn new(document: &Field<'_>, expires_at: Option<Timestamp>) -> Self {
        Self(expires_at.into_iter().chain(ttl::end_of(document.json)).min())
    }

    pub fn has_passed(self, cx: &Context<'_>) -> bool {
        self.0.is_some_and(|end| SystemTime::from(end) <= cx.time_and_seed.now)
    }

    /// The exception as an explanation names it.
    pub fn title(self, cx: &Context<'_>, id: &PolicyId) -> String {
        let state = if self.has_passed(cx) { ", which has expired" } else { "" };
        format!("{}/{}{state}", id.namespace, id.name)
    }

    /// `failure` with a finding which says that the exception `id` no longer covers it.
    pub fn noted_in<'a>(
        self,
        cx: &Context<'a>,
        id: &PolicyId,
        failure: Judged<'a>,
    ) -> Result<Judged<'a>, Halt> {
        let note = cx.format(format_args!("{id} lapsed at {:.0}", self.0.unwrap_or_default()))?;
        let findings = cx.arena.alloc_slice_copy(&[failure.findings, &[note]].concat());
        Ok(failure.with(cx, |it| it.findings = findings))
    }
}
