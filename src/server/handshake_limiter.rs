//! Connections that have not introduced themselves yet. A flood of silent ones displaces its own
//! kind, and keeps nobody else out.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::{Arc, Weak};

use ahash::HashMap;
use parking_lot::Mutex;
use tokio::sync::oneshot;

#[derive(Default)]
pub struct HandshakeLimiter {
    /// The oldest is first.
    guests: Mutex<VecDeque<Guest>>,
}

struct Guest {
    address: IpAddr,
    seat: Weak<()>,
    evict: oneshot::Sender<()>,
}

/// Dropping it leaves the lobby.
pub struct HandshakePermit(#[expect(dead_code, reason = "it is only held")] Arc<()>);

pub struct Eviction(oneshot::Receiver<()>);

impl HandshakeLimiter {
    /// With no room, the oldest connection of the address that has the most makes way.
    pub fn enter(&self, address: IpAddr, room: usize) -> (HandshakePermit, Eviction) {
        let guests = &mut *self.guests.lock();
        guests.retain(|it| it.seat.strong_count() > 0);
        if guests.len() >= room {
            let mut counts = HashMap::<_, usize>::default();
            guests
                .iter()
                .for_each(|it| *counts.entry(it.address).or_default() += 1);
            let most = counts.values().max();
            let index = guests.iter().position(|it| counts.get(&it.address) == most);
            if let Some(guest) = index.and_then(|it| guests.remove(it)) {
                let _ = guest.evict.send(());
            }
        }
        let (seat, (evict, eviction)) = (Arc::new(()), oneshot::channel());
        guests.push_back(Guest {
            address,
            seat: Arc::downgrade(&seat),
            evict,
        });
        (HandshakePermit(seat), Eviction(eviction))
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
    fn the_busiest_address_gives_up_its_oldest_seat() {
        let lobby = HandshakeLimiter::default();
        drop(lobby.enter([10, 0, 0, 9].into(), 3));
        let mut all = [1, 2, 2, 2, 2].map(|last| lobby.enter([10, 0, 0, last].into(), 3));
        let evicted = all.each_mut().map(|(_, it)| it.0.try_recv().is_ok());
        assert_eq!(evicted, [false, true, true, false, false]);
    }
}
