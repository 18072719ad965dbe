//! How each member's election port was last found, and the account of it when no quorum comes.

use std::collections::BTreeMap;

use jute::ServerId;

use super::context::Context;

/// An error names the address, the cause and a remedy.
pub type DialOutcome = Result<(), String>;

#[derive(Default)]
pub struct Contacts(BTreeMap<ServerId, DialOutcome>);

impl Contacts {
    pub fn is_absent(&self, id: ServerId) -> bool {
        self.0.get(&id).is_some_and(Result::is_err)
    }
}

impl Context {
    pub fn on_dialled(&mut self, id: ServerId, outcome: DialOutcome) {
        match self.memberships.member(id) {
            Some(_) => self.contacts.0.insert(id, outcome),
            None => self.contacts.0.remove(&id),
        };
    }

    /// A line for each other voter, except one whose first dial has not ended.
    pub fn explain_missing_quorum(&mut self, has_spoken: impl Fn(ServerId) -> bool) {
        for id in self.memberships.voters().filter(|id| *id != self.id) {
            let peers = self
                .memberships
                .member(id)
                .into_iter()
                .flat_map(|it| &it.peers);
            let listed = Vec::from_iter(peers.map(|it| it.election_endpoint())).join(" or ");
            let state = match self.contacts.0.get(&id) {
                None => continue,
                Some(Err(cause)) => cause.clone(),
                Some(Ok(())) if has_spoken(id) => format!("{listed} answers"),
                Some(Ok(())) => format!(
                    "{listed} takes connections, but sends no vote. Its log says why; compare the \
                     server lines, myid, sslQuorum and quorum.auth.* on both"
                ),
            };
            let message = format!("no quorum: server {id}: {state}");
            self.warnings.warn(self.now, message);
        }
    }
}
