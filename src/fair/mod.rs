//! Shares what is scarce between tenants, so that one who floods usher waits behind its own work.
//!
//! Each piece of work belongs to a [`Flow`]. An [`Allowance`] shares room, a [`Pool`] shares
//! permits, and a [`Queue`] or a [`channel`] shares turns. None holds anything back for a tenant
//! that is idle.

mod allowance;
pub mod channel;
mod pool;
mod queue;

use std::hash::BuildHasher;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

pub use allowance::{Allowance, Claim, NoRoom};
pub use pool::{Permit, Pool};
pub use queue::Queue;

/// Random in each process, so that nobody can choose a name that has another's hash.
static HASHER: LazyLock<std::hash::RandomState> = LazyLock::new(Default::default);

/// A namespace, or a cluster-wide policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tenant(u64);

/// Whose work something is. Tenants share with each other first, and then the flows of one tenant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Flow {
    pub tenant: Tenant,
    part: u64,
}

impl Flow {
    /// `part` tells the flows of one tenant apart. It is a resource, a policy or the like.
    pub fn new(tenant: &str, part: &str) -> Self {
        Self { tenant: Tenant(HASHER.hash_one(tenant)), part: HASHER.hash_one(part) }
    }
}

/// Locks a mutex, also after a panic under it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
