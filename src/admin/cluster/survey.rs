//! Finds out how each member is. One of ours says so itself. Of any other we ask its leader, its
//! client port and its election port, in that order of trust.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jute::{Features, PeerState, ServerId};
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::{sleep_until, timeout};

use super::own_state::MemberState;
use super::report::{ClusterReport, Health, MemberReport, Role};
use super::srvr::Srvr;
use crate::admin::members::{Answers, MemberRequest, NoAnswer, QUICK, silence};
use crate::admin::{Admin, info};
use crate::config::{Member, Membership};

/// However many ask, the members are asked no more often than this.
const MIN_INTERVAL: Duration = Duration::from_millis(100);

/// A process has one server.
static LATEST: Mutex<Option<(Instant, ClusterReport)>> = Mutex::const_new(None);

/// A report that is begun after this call. Those who ask at once share one. It takes a few seconds
/// if a member hangs.
pub async fn recent_report(admin: &Arc<Admin>) -> ClusterReport {
    let (asked, mut latest) = (Instant::now(), LATEST.lock().await);
    match &*latest {
        Some((began, report)) if *began > asked => return report.clone(),
        Some((began, _)) => sleep_until((*began + MIN_INTERVAL).into()).await,
        None => {}
    }
    latest
        .insert((Instant::now(), survey(admin).await))
        .1
        .clone()
}

impl Admin {
    /// For a request about clients. A server that has been removed, or is yet to be added, may have
    /// some too, so it is named as one that has not answered.
    pub async fn ask_about_clients<T: DeserializeOwned + Send + 'static>(
        self: &Arc<Self>,
        request: &MemberRequest,
        limit: Duration,
    ) -> Answers<T> {
        let leaders_state = async {
            let asked = self.ask_member(self.monitor.leader()?, &MemberRequest::State, QUICK);
            asked.await.ok()
        };
        let (mut answers, state) = tokio::join!(self.ask_members(request, limit), leaders_state);
        for learner in state.into_iter().flat_map(|it: MemberState| it.learners) {
            (answers.entry(ServerId(learner.id))).or_insert(Err(NoAnswer::NoMember));
        }
        answers
    }
}

async fn survey(admin: &Arc<Admin>) -> ClusterReport {
    let own = admin.own_id();
    let membership = (admin.monitor.membership()).unwrap_or_else(|| Membership::alone(own));
    let answers = Arc::new(admin.ask_members(&MemberRequest::State, QUICK).await);
    let examine = |(id, member): (&ServerId, &Member)| {
        examine(admin.clone(), *id, member.clone(), answers.clone())
    };
    let members = JoinSet::from_iter(membership.members.iter().map(examine));
    let mut members = members.join_all().await;
    members.sort_by_key(|it| it.id);
    ClusterReport::new(&membership, Some(own.0), members)
}

pub fn unexamined(id: ServerId, member: &Member) -> MemberReport {
    let peer = member.peers.first();
    MemberReport {
        id: id.0,
        address: peer.map(|it| info::host_and_port(&it.host, it.quorum_port)),
        role: None,
        votes: !member.observer,
        version: None,
        zxid: None,
        lag: None,
        health: Health::Unknown,
        detail: None,
    }
}

async fn examine(
    admin: Arc<Admin>,
    id: ServerId,
    member: Member,
    answers: Arc<Answers<MemberState>>,
) -> MemberReport {
    let mut report = unexamined(id, &member);
    let masters = answers.values().flatten().filter(|it| it.role.is_some());
    let learner = masters.flat_map(|it| &it.learners).find(|it| it.id == id.0);
    match answers.get(&id) {
        Some(Ok(state)) => {
            (report.version, report.role) = (Some(state.version.clone()), state.role);
            (report.zxid, report.health) = (Some(state.zxid), Health::Healthy);
            if let Some((health, detail)) = &state.trouble {
                report.set_health(*health, detail);
            }
        }
        Some(Err(NoAnswer::Unsupported | NoAnswer::NoMember)) | None => {
            if let Some(srvr) = Srvr::ask(&member).await {
                srvr.describe(&mut report);
            }
            let kind = learner.map(|it| kind_of(Features(it.features)));
            report.version = report.version.or(kind);
            match learner {
                Some(it) if !it.is_synced => {
                    report.set_health(Health::CatchingUp, "it is joining the leader")
                }
                _ if report.health != Health::Unknown => {}
                Some(it) => {
                    let role = if it.is_observer {
                        Role::Observer
                    } else {
                        Role::Follower
                    };
                    (report.role, report.health) = (Some(role), Health::Healthy);
                    (report.zxid, report.lag) = (Some(it.zxid), it.lag);
                }
                None => probe(&admin, &mut report).await,
            }
        }
        Some(Err(NoAnswer::Unreachable(cause))) => report.set_health(Health::Down, cause),
        Some(Err(NoAnswer::Failed(cause))) => report.set_health(Health::Unknown, cause),
    }
    report
}

async fn probe(admin: &Admin, report: &mut MemberReport) {
    let vote = match timeout(QUICK, admin.monitor.commands.probe(ServerId(report.id))).await {
        Ok(Ok(vote)) => vote,
        Ok(Err(cause)) => return report.set_health(Health::Down, cause.to_string()),
        Err(_) => return report.set_health(Health::Down, silence(QUICK)),
    };
    report.version = Some(kind_of(vote.sender.features));
    let role = match vote.state {
        PeerState::LEADING => Role::Leader,
        PeerState::FOLLOWING => Role::Follower,
        PeerState::OBSERVING => Role::Observer,
        _ => return report.set_health(Health::NoLeader, "it finds no quorum. Its log says why"),
    };
    (report.role, report.health) = (Some(role), Health::Healthy);
}

/// Stands in for a version, which the peer ports do not carry.
fn kind_of(features: Features) -> String {
    if features == Features::NONE {
        "java"
    } else {
        "ironkeeper"
    }
    .into()
}
