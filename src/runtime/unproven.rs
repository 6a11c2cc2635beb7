//! Limits the connections whose callers have not yet shown a valid key.
//!
//! Any Pod can open connections. When there are too many of these, the oldest of the address that
//! has the most is closed, so they can never keep out the API server or a kubelet's probe.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard};

use foldhash::HashMap;
use futures::future::AbortHandle;

use crate::fair::lock;

const MAX_UNPROVEN: usize = 1024;

/// The unproven connections of one listener.
#[derive(Clone, Default)]
pub struct Unproven(Arc<Mutex<Connections>>);

#[derive(Default)]
struct Connections {
    /// Each by its number, which grows with every connection.
    by_address: HashMap<IpAddr, BTreeMap<u64, AbortHandle>>,
    count: usize,
    last_number: u64,
}

/// The entry of one connection in [`Unproven`]. Dropping it removes the entry.
pub struct UnprovenSlot {
    unproven: Unproven,
    address: IpAddr,
    number: u64,
}

impl Connections {
    fn remove(&mut self, address: IpAddr, number: u64) -> Option<AbortHandle> {
        let of_address = self.by_address.get_mut(&address)?;
        let removed = of_address.remove(&number)?;
        if of_address.is_empty() {
            self.by_address.remove(&address);
        }
        self.count -= 1;
        Some(removed)
    }

    fn close_one(&mut self) -> Option<()> {
        let (address, most) = self.by_address.iter().max_by_key(|(_, all)| all.len())?;
        self.remove(*address, *most.keys().next()?)?.abort();
        Some(())
    }
}

impl Unproven {
    fn lock(&self) -> MutexGuard<'_, Connections> {
        lock(&self.0)
    }

    /// `close` ends the new connection.
    pub fn add(&self, address: IpAddr, close: AbortHandle) -> UnprovenSlot {
        let mut connections = self.lock();
        if connections.count >= MAX_UNPROVEN {
            connections.close_one();
        }
        connections.count += 1;
        connections.last_number += 1;
        let number = connections.last_number;
        connections.by_address.entry(address).or_default().insert(number, close);
        UnprovenSlot { unproven: self.clone(), address, number }
    }

    /// Makes room for another connection. False if there is none to close.
    pub fn close_one(&self) -> bool {
        self.lock().close_one().is_some()
    }
}

impl UnprovenSlot {
    /// The connection is no longer closed to make room.
    pub fn release(&self) {
        self.unproven.lock().remove(self.address, self.number);
    }
}

impl Drop for UnprovenSlot {
    fn drop(&mut self) {
        self.release();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_address_with_the_most_connections_loses_its_oldest_unproven_one() {
        let unproven = Unproven::default();
        let connect = |host: u8| {
            let (close, _) = AbortHandle::new_pair();
            (unproven.add([127, 0, 0, host].into(), close.clone()), close)
        };
        let mut all = vec![connect(1), connect(2)];
        all[1].0.release();
        all.extend((0..MAX_UNPROVEN + 1).map(|_| connect(2)));
        let closed = all.iter().enumerate().filter(|(_, (_, close))| close.is_aborted());
        assert_eq!(Vec::from_iter(closed.map(|(position, _)| position)), [2, 3]);
    }
}
