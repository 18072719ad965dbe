//! Putting a request to the members of the ensemble, this server included.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jute::ServerId;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::ban_list::BanList;
use super::verify_steps::Step;
use super::{Admin, Encoded, Hex};
use crate::server::Caller;

/// For a request that takes a member no time.
pub const QUICK: Duration = Duration::from_secs(2);

/// What one member asks of another. All but `State` need the ensemble's secret.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum MemberRequest {
    State,
    /// The sessions are all, unless they are named.
    Connections {
        sessions: Option<BTreeSet<Hex>>,
        with_paths: bool,
    },
    EndSession(Hex),
    MergeBans(BanList),
    /// For the leader: an encoded `reconfig` request, whose joiner may catch up.
    Invite(Vec<u8>),
    /// The number tells one run of `verify` from another.
    Verify {
        number: u64,
        step: Step,
    },
    Load,
    HistoryRanges,
    ScanHistory(Encoded),
    PurgeHistory,
}

/// Each text follows the words "server N".
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum NoAnswer {
    #[error("is Java or an older release, or has never joined")]
    Unsupported,
    #[error("is no member, but still follows the leader and may have clients. Stop it, or add it")]
    NoMember,
    #[error("does not answer: {0}")]
    Unreachable(String),
    #[error("has failed: {0}")]
    Failed(String),
}

pub type Answers<T> = BTreeMap<ServerId, Result<T, NoAnswer>>;

/// A member that has had no part in a command.
#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
#[error("server {id} {cause}")]
pub struct Unanswered {
    pub id: i64,
    pub cause: String,
    /// Otherwise it runs, and cannot do it.
    pub is_unreachable: bool,
}

pub fn split<T>(answers: Answers<T>) -> (BTreeMap<ServerId, T>, Vec<Unanswered>) {
    let (mut answered, mut unanswered) = (BTreeMap::new(), Vec::new());
    for (id, answer) in answers {
        match answer {
            Ok(answer) => drop(answered.insert(id, answer)),
            Err(cause) => unanswered.push(Unanswered {
                id: id.0,
                cause: cause.to_string(),
                is_unreachable: matches!(cause, NoAnswer::Unreachable(_)),
            }),
        }
    }
    (answered, unanswered)
}

impl Admin {
    /// A standalone server has the id 0.
    pub fn own_id(&self) -> ServerId {
        self.config
            .ensemble
            .as_ref()
            .map_or(ServerId(0), |it| it.id)
    }

    /// This server is among them, though the membership may not list it.
    pub fn member_ids(&self) -> Vec<ServerId> {
        let listed = self.monitor.membership().into_iter();
        let mut ids = Vec::from_iter(listed.flat_map(|it| it.members.into_keys()));
        ids.extend((!ids.contains(&self.own_id())).then(|| self.own_id()));
        ids
    }

    /// Asks all at once, and gives each one this long.
    pub async fn ask_members<T: DeserializeOwned + Send + 'static>(
        self: &Arc<Self>,
        request: &MemberRequest,
        limit: Duration,
    ) -> Answers<T> {
        let ask = |id| {
            let (admin, request) = (self.clone(), request.clone());
            async move { (id, admin.ask_member(id, &request, limit).await) }
        };
        let asked = JoinSet::from_iter(self.member_ids().into_iter().map(ask));
        asked.join_all().await.into_iter().collect()
    }

    /// The member stops its work if this is dropped.
    pub async fn ask_member<T: DeserializeOwned>(
        &self,
        id: ServerId,
        request: &MemberRequest,
        limit: Duration,
    ) -> Result<T, NoAnswer> {
        let request = serde_json::to_vec(request).expect("a request is JSON");
        let commands = &self.monitor.commands;
        let asked = async {
            if id == self.own_id() {
                let caller = Caller::Member { has_secret: true };
                return Ok(commands.answer(caller, request.into()).await.into());
            } else if !self.monitor.takes_relayed_requests(id) {
                return Err(NoAnswer::Unsupported);
            }
            let answer = commands.ask(id, request).await;
            answer.map_err(|cause| NoAnswer::Unreachable(cause.to_string()))
        };
        let answer = timeout(limit, asked)
            .await
            .map_err(|_| NoAnswer::Unreachable(silence(limit)))??;
        let answer = serde_json::from_slice(&answer).unwrap_or_else(|it| Err(it.to_string()));
        answer.map_err(NoAnswer::Failed)
    }
}

pub fn silence(limit: Duration) -> String {
    format!("it has been silent for {limit:?}. Check whether it hangs, and the network")
}
