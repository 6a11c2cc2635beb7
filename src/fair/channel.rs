//! A bounded channel whose senders never wait. Tenants share its places, and take turns to leave it.

use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

use super::{Allowance, Claim, Flow, NoRoom, Queue, lock};

/// Any number of tasks may send, and one receives.
pub struct Channel<T> {
    places: Arc<Allowance>,
    items: Mutex<Queue<(T, Claim)>>,
    sent: Notify,
}

impl<T> Channel<T> {
    pub fn new(capacity: usize) -> Arc<Self> {
        let places = Allowance::new(capacity);
        Arc::new(Self { places, items: Mutex::default(), sent: Notify::new() })
    }

    /// The item is built only if there is room for it.
    pub fn send_with(&self, flow: Flow, build: impl FnOnce() -> T) -> Result<(), NoRoom> {
        let place = self.places.take(flow, 1)?;
        let item = build();
        lock(&self.items).push(flow, (item, place));
        self.sent.notify_one();
        Ok(())
    }

    /// No item is lost if the future is dropped.
    pub async fn receive(&self) -> T {
        loop {
            if let Some((item, _place)) = lock(&self.items).pop() {
                return item;
            }
            self.sent.notified().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_item_behind_a_flood_finds_room_and_comes_second() {
        let channel = Channel::new(100);
        while channel.send_with(Flow::new("shop", ""), || "flood").is_ok() {}
        channel.send_with(Flow::new("bank", ""), || "bystander").unwrap();
        assert_eq!([channel.receive().await, channel.receive().await], ["flood", "bystander"]);
    }
}
