//! A bounded amount, such as bytes or places in a queue, of which no tenant gets all.
//!
//! A tenant may hold four times what is still free, and a flow four times what its tenant could
//! still take. One flow alone thus gets about three quarters, and others always find room.

use std::hash::Hash;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use foldhash::HashMap;

use super::{Flow, Tenant, lock};

const TIMES_THE_ROOM: usize = 4;

/// An amount that is handed out in [`Claim`]s.
pub struct Allowance {
    capacity: usize,
    used: AtomicUsize,
    holders: Mutex<Holders>,
}

#[derive(Default)]
struct Holders {
    tenants: HashMap<Tenant, usize>,
    flows: HashMap<Flow, usize>,
}

/// The amount is used up, or the flow's share of it is.
#[derive(Debug, PartialEq, Eq)]
pub struct NoRoom;

/// A part of an [`Allowance`], which is given back when it is dropped.
pub struct Claim {
    allowance: Arc<Allowance>,
    /// A claim of no flow takes no lock, and may have all that is free.
    flow: Option<Flow>,
    amount: AtomicUsize,
}

impl Allowance {
    pub fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self { capacity, used: AtomicUsize::new(0), holders: Mutex::default() })
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// Whether a tenant that holds `held` of `capacity`, of which `used` is taken, is within its
    /// share. For a caller that keeps the counts itself.
    pub fn is_within_share(held: usize, used: usize, capacity: usize) -> bool {
        room(capacity.saturating_sub(used), held).is_some()
    }

    /// An empty claim.
    pub fn claim(self: &Arc<Self>, flow: Option<Flow>) -> Claim {
        Claim { allowance: Arc::clone(self), flow, amount: AtomicUsize::new(0) }
    }

    pub fn take(self: &Arc<Self>, flow: Flow, amount: usize) -> Result<Claim, NoRoom> {
        let claim = self.claim(Some(flow));
        claim.grow(amount)?;
        Ok(claim)
    }

    /// Counts an amount that is in use as the flow's.
    fn attribute(&self, flow: Flow, amount: usize) -> Result<(), NoRoom> {
        let Holders { tenants, flows } = &mut *lock(&self.holders);
        let of_tenant = tenants.get(&flow.tenant).unwrap_or(&0) + amount;
        let of_flow = flows.get(&flow).unwrap_or(&0) + amount;
        let free = self.capacity.saturating_sub(self.used());
        room(free, of_tenant).and_then(|left| room(left, of_flow)).ok_or(NoRoom)?;
        tenants.insert(flow.tenant, of_tenant);
        flows.insert(flow, of_flow);
        Ok(())
    }
}

/// What a holder of `held` may still take of `free`. Nothing if it holds too much.
fn room(free: usize, held: usize) -> Option<usize> {
    free.saturating_mul(TIMES_THE_ROOM).checked_sub(held)
}

fn subtract<K: Hash + Eq>(held: &mut HashMap<K, usize>, key: K, amount: usize) {
    match held.get_mut(&key) {
        Some(before) if *before > amount => *before -= amount,
        _ => drop(held.remove(&key)),
    }
}

impl Claim {
    pub fn amount(&self) -> usize {
        self.amount.load(Relaxed)
    }

    pub fn flow(&self) -> Option<Flow> {
        self.flow
    }

    pub fn grow(&self, amount: usize) -> Result<(), NoRoom> {
        let Allowance { capacity, used, .. } = &*self.allowance;
        if amount == 0 {
            return Ok(());
        }
        let add = |used: usize| used.checked_add(amount).filter(|sum| sum <= capacity);
        used.fetch_update(Relaxed, Relaxed, add).map_err(|_| NoRoom)?;
        if let Some(Err(refusal)) = self.flow.map(|flow| self.allowance.attribute(flow, amount)) {
            used.fetch_sub(amount, Relaxed);
            return Err(refusal);
        }
        self.amount.fetch_add(amount, Relaxed);
        Ok(())
    }

    /// The claim must hold at least `amount`.
    pub fn shrink(&self, amount: usize) {
        self.amount.fetch_sub(amount, Relaxed);
        self.allowance.used.fetch_sub(amount, Relaxed);
        if let Some(flow) = self.flow.filter(|_| amount > 0) {
            let Holders { tenants, flows } = &mut *lock(&self.allowance.holders);
            subtract(tenants, flow.tenant, amount);
            subtract(flows, flow, amount);
        }
    }

    /// Makes a claim of no flow count as that of `flow`.
    pub fn assign(&mut self, flow: Flow) -> Result<(), NoRoom> {
        if self.flow.is_none() && self.amount() > 0 {
            self.allowance.attribute(flow, self.amount())?;
        }
        self.flow.get_or_insert(flow);
        Ok(())
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.shrink(self.amount());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take_all(allowance: &Arc<Allowance>, tenant: &str, part: &str) -> Vec<Claim> {
        std::iter::from_fn(|| allowance.take(Flow::new(tenant, part), 1).ok()).collect()
    }

    #[test]
    fn a_flood_leaves_room_for_its_tenant_and_for_others() {
        let allowance = Allowance::new(1000);
        let held = [("shop", "pods"), ("shop", "secrets"), ("bank", "pods"), ("farm", "pods")]
            .map(|(tenant, part)| take_all(&allowance, tenant, part));
        assert_eq!(held.each_ref().map(Vec::len), [761, 37, 153, 37]);
        drop(held);
        assert_eq!(allowance.used(), 0);
        assert!(lock(&allowance.holders).flows.is_empty());
    }

    #[test]
    fn a_claim_of_no_flow_may_take_the_rest_and_is_held_to_a_share_once_it_has_one() {
        let allowance = Allowance::new(100);
        let mut claim = allowance.claim(None);
        assert_eq!([claim.grow(100), claim.grow(1)], [Ok(()), Err(NoRoom)]);
        assert_eq!(claim.assign(Flow::new("shop", "")), Err(NoRoom));
        claim.shrink(50);
        assert_eq!(claim.assign(Flow::new("shop", "")), Ok(()));
        assert_eq!(take_all(&allowance, "shop", "").len(), 26);
    }
}
