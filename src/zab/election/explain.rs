//! Says in the log why no leader comes about.

use jute::ServerId;

use crate::zab::context::Context;

impl Context {
    /// A line for each other voter, except one whose first dial has not ended.
    pub fn explain_missing_quorum(&mut self, has_spoken: impl Fn(ServerId) -> bool) {
        for id in Vec::from_iter(self.memberships.voters().filter(|id| *id != self.id)) {
            let member = self.memberships.member(id);
            let peers = member.into_iter().flat_map(|it| &it.peers);
            let listed = Vec::from_iter(peers.map(|it| it.election_endpoint())).join(" or ");
            let state = match self.dial_outcomes.get(&id) {
                None => continue,
                Some(Err(cause)) => cause.clone(),
                Some(Ok(())) if has_spoken(id) => format!("{listed} answers"),
                Some(Ok(())) => format!(
                    "{listed} takes connections, but sends no vote. Its log says why; compare the \
                     server lines, myid, sslQuorum and quorum.auth.* on both"
                ),
            };
            let message = format!("no quorum: server {id}: {state}");
            self.warn(message);
        }
    }

    /// Says why there is no leader, if it is for want of members that have data.
    pub fn explain_wait(&mut self, has_data: impl Fn(&Self, ServerId) -> Option<bool>) {
        let list = |wanted| {
            let is_relevant =
                |id: &ServerId| wanted == Some(true) || self.memberships.is_voter(*id);
            let members = self.memberships.members().filter(is_relevant);
            let members = members.filter(|id| has_data(self, *id) == wanted);
            Vec::from_iter(members.map(|id| id.to_string())).join(", ")
        };
        let (blank, holders, missing) = (list(Some(false)), list(Some(true)), list(None));
        if blank.is_empty() || holders.is_empty() {
            return;
        }
        let start = match missing.is_empty() {
            true => String::new(),
            false => format!("Start server {missing}. "),
        };
        let message = format!(
            "waiting for more members that have data: server {blank} has none, and server \
             {holders} may lack acknowledged writes. {start}If a majority's data is lost for \
             good, run `ironkeeper accept-loss` on the member with the latest zxid"
        );
        self.warn(message);
    }
}
