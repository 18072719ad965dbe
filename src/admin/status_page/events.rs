//! Puts into words what has changed between two looks at the server, or at its leader.

use std::collections::BTreeSet;

use jute::ServerId;

use super::timeline::Tone;
use crate::server::status::Mode;

type Events = Vec<(Tone, String)>;

/// What the server knows of itself.
#[derive(Debug, Clone, Default)]
pub struct OwnView {
    pub mode: Option<Mode>,
    pub leader: Option<ServerId>,
    pub elections: u64,
    pub is_draining: bool,
    pub is_stalled: bool,
    pub is_tree_disputed: bool,
    /// Empty for a standalone server, and while the server starts.
    pub members: BTreeSet<ServerId>,
}

impl OwnView {
    pub fn events_since(&self, before: &Self) -> Events {
        let mut events = Events::new();
        let elections = self.elections.saturating_sub(before.elections);
        match elections {
            0 => {}
            1 => events.push((Tone::Warning, "An election has begun".into())),
            _ => events.push((Tone::Warning, format!("{elections} elections have begun"))),
        }
        let has_new_role = (self.mode, self.leader) != (before.mode, before.leader);
        match self.mode {
            Some(mode) if has_new_role || elections > 0 => events.push(self.describe(mode)),
            None if before.mode.is_some() => {
                events.push((Tone::Bad, "This server serves no clients".into()))
            }
            _ => {}
        }
        #[rustfmt::skip]
        let conditions = [
            (before.is_draining, self.is_draining, Tone::Warning,
                "This server is being drained", "This server takes clients again"),
            (before.is_stalled, self.is_stalled, Tone::Bad,
                "This server is held up, most likely by its disk", "This server is no longer held up"),
            (before.is_tree_disputed, self.is_tree_disputed, Tone::Bad,
                "This server's tree differs from another member's", "This server's tree is no longer in doubt"),
        ];
        for (held, holds, tone, beginning, end) in conditions {
            match (held, holds) {
                (false, true) => events.push((tone, beginning.into())),
                (true, false) => events.push((Tone::Plain, end.into())),
                _ => {}
            }
        }
        if !before.members.is_empty() && !self.members.is_empty() {
            for id in self.members.symmetric_difference(&before.members) {
                let change = match self.members.contains(id) {
                    true => "added to",
                    false => "removed from",
                };
                let text = format!("Server {id} has been {change} the ensemble");
                events.push((Tone::Plain, text));
            }
        }
        events
    }

    fn describe(&self, mode: Mode) -> (Tone, String) {
        let leader = (self.leader).map_or("the leader".into(), |id| format!("server {id}"));
        match mode {
            Mode::Standalone => (Tone::Plain, "This server serves, standalone".into()),
            Mode::Leader => (Tone::Plain, "This server leads".into()),
            Mode::Follower => (Tone::Plain, format!("This server follows {leader}")),
            Mode::Observer => (Tone::Plain, format!("This server observes {leader}")),
            Mode::ReadOnly => (
                Tone::Bad,
                "This server has no quorum, and is read-only".into(),
            ),
        }
    }
}

/// Each set has the other members that lead or are in sync with the leader.
pub fn arrivals_and_departures(before: &BTreeSet<i64>, now: &BTreeSet<i64>) -> Events {
    let event = |id| match now.contains(id) {
        true => (Tone::Plain, format!("Server {id} is in sync")),
        false => (Tone::Bad, format!("Server {id} is down, or out of sync")),
    };
    now.symmetric_difference(before).map(event).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_change_is_told_once_even_an_election_between_two_looks() {
        let mut view = OwnView {
            mode: Some(Mode::Follower),
            leader: Some(ServerId(3)),
            members: [1, 2, 3].map(ServerId).into(),
            ..OwnView::default()
        };
        let mut after = |change: fn(&mut OwnView)| {
            let before = view.clone();
            change(&mut view);
            let events = view.events_since(&before).into_iter();
            Vec::from_iter(events.map(|it| it.1)).join("; ")
        };
        assert_eq!(after(|_| {}), "");
        assert_eq!(
            after(|it| it.elections += 1),
            "An election has begun; This server follows server 3"
        );
        assert_eq!(
            after(|it| it.members = [1, 2, 4].map(ServerId).into()),
            "Server 3 has been removed from the ensemble; Server 4 has been added to the ensemble"
        );
        assert_eq!(
            after(|it| (it.mode, it.is_stalled) = (None, true)),
            "This server serves no clients; This server is held up, most likely by its disk"
        );
        assert_eq!(after(|it| (it.leader, it.members) = (None, [].into())), "");
    }
}
