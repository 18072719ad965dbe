//! Limits the connections that are still in their handshake. A flood of silent ones from one
//! address displaces only its own, and keeps nobody else out.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::{Arc, Weak};

use ahash::HashMap;
use parking_lot::Mutex;
use tokio::sync::oneshot;

#[derive(Default)]
pub struct HandshakeLimiter {
    /// The oldest is first.
    waiting: Mutex<VecDeque<WaitingConnection>>,
}

struct WaitingConnection {
    address: IpAddr,
    permit: Weak<()>,
    evict: oneshot::Sender<()>,
}

/// A connection counts towards the limit until it drops this.
pub struct HandshakePermit(#[expect(dead_code, reason = "it is only held")] Arc<()>);

pub struct Eviction(oneshot::Receiver<()>);

impl HandshakeLimiter {
    /// With no room, the oldest connection of the address that has the most makes way.
    pub fn enter(&self, address: IpAddr, room: usize) -> (HandshakePermit, Eviction) {
        let waiting = &mut *self.waiting.lock();
        waiting.retain(|it| it.permit.strong_count() > 0);
        if waiting.len() >= room {
            let mut counts = HashMap::<_, usize>::default();
            for it in &*waiting {
                *counts.entry(it.address).or_default() += 1;
            }
            let most = counts.values().max();
            let index = waiting
                .iter()
                .position(|it| counts.get(&it.address) == most);
            if let Some(oldest) = index.and_then(|it| waiting.remove(it)) {
                let _ = oldest.evict.send(());
            }
        }
        let (permit, (evict, eviction)) = (Arc::new(()), oneshot::channel());
        waiting.push_back(WaitingConnection {
            address,
            permit: Arc::downgrade(&permit),
            evict,
        });
        (HandshakePermit(permit), Eviction(eviction))
    }
}

impl Eviction {
    /// `None` if the connection had to make way.
    pub async fn or<T>(self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            Ok(()) = self.0 => None,
            done = work => Some(done),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_busiest_address_gives_up_its_oldest_connection() {
        let limiter = HandshakeLimiter::default();
        drop(limiter.enter([10, 0, 0, 9].into(), 3));
        let mut all = [1, 2, 2, 2, 2].map(|last| limiter.enter([10, 0, 0, last].into(), 3));
        let evicted = all.each_mut().map(|(_, it)| it.0.try_recv().is_ok());
        assert_eq!(evicted, [false, true, true, false, false]);
    }
}
