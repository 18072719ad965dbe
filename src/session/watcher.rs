//! A connection's own side of its watches: setting them, and sending their events in order.

use std::sync::Arc;

use jute::{ErrorCode, SessionId, Zxid};

use super::events::EncodedEvent;
use super::fan_out::{FanOut, WaitingRead};
use super::inbox::{Inbox, Overrun};
use super::watches::WatchKinds;
use crate::tree::View;

pub struct Watcher {
    inbox: Arc<Inbox>,
    fan_out: Arc<FanOut>,
    /// Most connections never watch, and so never wait for the fan-out.
    pub has_watched: bool,
    /// All events up to this zxid have reached the inbox.
    distributed: Zxid,
    /// Whether [`Self::catch_up`] has failed in this turn of the connection.
    pub is_behind: bool,
    waiting_read: Option<WaitingRead>,
    /// No event in the inbox is earlier than this, as of the last [`Self::catch_up`].
    next_event: Option<Zxid>,
}

pub enum WatchError {
    Refused(ErrorCode),
    /// Earlier events have yet to be distributed, and would fire the watch.
    Behind,
}

/// What a connection cannot do while the fan-out is behind, apart from sending events.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Blocked {
    Nothing,
    /// Answer a read that lacks nothing else.
    Read,
    /// Answer another request, or close.
    Other,
}

impl Watcher {
    pub fn new(inbox: Arc<Inbox>, fan_out: Arc<FanOut>) -> Self {
        Self {
            inbox,
            fan_out,
            has_watched: false,
            distributed: Zxid::NONE,
            is_behind: false,
            waiting_read: None,
            next_event: None,
        }
    }

    pub fn session(&self) -> SessionId {
        self.inbox.session
    }

    /// Sets a watch as of the view, which may be behind the published tree.
    pub fn add(&mut self, view: &View, path: &str, kinds: WatchKinds) -> Result<(), WatchError> {
        self.has_watched = true;
        if !self.catch_up(self.fan_out.completed()) {
            return Err(WatchError::Behind);
        }
        let Some(missed) = view.first_later_data_event(path) else {
            let added = self.fan_out.watches_to_add().add(&self.inbox, path, kinds);
            return added.map_err(WatchError::Refused);
        };
        debug_assert_eq!(
            kinds,
            WatchKinds::DATA,
            "only quick reads are answered late"
        );
        self.fan_out.send_missed(&self.inbox, &missed);
        self.next_event = Some(Zxid::ZERO);
        Ok(())
    }

    pub fn has(&self, path: &str, kinds: WatchKinds) -> bool {
        self.fan_out.watches().has(self.inbox.id, path, kinds)
    }

    pub fn remove(&self, path: &str, kinds: WatchKinds) {
        self.fan_out.watches().remove(self.inbox.id, path, kinds);
    }

    pub fn remove_all(&mut self) {
        self.waiting_read = None;
        self.inbox.drop_events();
        if self.has_watched {
            self.fan_out.remove_watcher(self.inbox.id);
        }
    }

    /// Says whether the events up to this published zxid are in the inbox.
    #[inline]
    pub fn catch_up(&mut self, zxid: Zxid) -> bool {
        if !self.has_watched || zxid <= self.distributed {
            return true;
        }
        if !self.is_behind {
            (self.distributed, self.next_event) = (self.fan_out.catch_up(zxid), Some(Zxid::ZERO));
            self.is_behind = self.distributed < zxid;
        }
        !self.is_behind
    }

    /// Wakes the connection to try again, if it needs the fan-out to catch up. One with nothing to
    /// send goes back to its requests, and the fan-out wakes it for its next event.
    #[inline]
    pub fn end_turn(&mut self, blocked: Blocked) {
        self.is_behind &= blocked != Blocked::Nothing || self.next_event.is_some();
        let has_waiting_read = self.is_behind && blocked == Blocked::Read;
        self.waiting_read = has_waiting_read.then(|| self.fan_out.wait_to_read());
        if self.is_behind {
            self.inbox.wake.notify_one();
        }
    }

    /// Whether a reply waits for the fan-out, and either holds up writes or has no events before it.
    pub fn awaits_fan_out(&self) -> bool {
        self.waiting_read.is_some() || (self.is_behind && self.next_event.is_none())
    }

    pub fn has_events(&self) -> bool {
        self.next_event.is_some() || self.is_behind
    }

    #[inline]
    pub fn has_events_through(&self, zxid: Zxid) -> bool {
        self.next_event.is_some_and(|next| next <= zxid)
    }

    /// Offers `send` the events up to this zxid, until it refuses one.
    #[inline]
    pub fn send_through(
        &mut self,
        zxid: Zxid,
        mut send: impl FnMut(&EncodedEvent) -> bool,
    ) -> Result<(), Overrun> {
        let zxid = zxid.min(self.distributed);
        if self.has_events_through(zxid) {
            self.next_event = None;
            self.next_event = self.inbox.take_events(|it| it.zxid <= zxid && send(it))?;
        }
        Ok(())
    }
}
