//! Session ids, made as Java makes them.

use jute::SessionId;

pub struct SessionIds {
    next: i64,
}

impl SessionIds {
    /// The server's id is the top byte, and 40 bits of the clock follow it.
    pub fn new(server: u8, clock_ms: i64) -> Self {
        Self {
            next: i64::from(server) << 56 | (clock_ms & ((1 << 40) - 1)) << 16,
        }
    }

    /// A clock that was set back could repeat an id, so those in use are passed over.
    pub fn mint(&mut self, is_in_use: impl Fn(SessionId) -> bool) -> SessionId {
        loop {
            let id = SessionId(self.next);
            self.next = self.next.wrapping_add(1);
            // As owners of a node, these two mean "persistent" and "container".
            if id != SessionId::NONE && id.0 != i64::MIN && !is_in_use(id) {
                return id;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reserved_and_live_ids_are_passed_over() {
        assert_eq!(
            SessionIds::new(128, 0).mint(|_| false),
            SessionId(i64::MIN + 1)
        );
        assert_eq!(
            SessionIds::new(1, 1).mint(|id| id.0 & 0xff < 2),
            SessionId(0x0100_0000_0001_0002)
        );
    }
}
