//! The server's end of `member list`, `add` and `remove`: a `reconfig` that is made only when the
//! members that serve are a quorum of the new membership.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use jute::{Encode, ErrorCode, OpCode, ReconfigRequest, ServerId};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout};

use super::maintenance;
use super::progress::Progress;
use crate::admin::cluster::{self, ClusterReport, Health, MemberState, Srvr};
use crate::admin::members::{MemberRequest, NoAnswer, QUICK};
use crate::admin::{Admin, Hex};
use crate::config::{Member, Membership};
use crate::replica::{OperatorInput, OperatorWrite};

/// A new leader serves with a bare quorum, and a reconfig may need the followers that come after.
const REJOIN_TIMEOUT: Duration = Duration::from_secs(5);
const JOINER_POLL: Duration = Duration::from_millis(200);
const POLL: Duration = Duration::from_millis(20);
/// For the new membership to be committed, and for a leader to serve under it.
const TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Serialize, Deserialize)]
pub struct MemberList {
    pub version: Hex,
    pub may_fail: Option<usize>,
    pub members: Vec<MemberRow>,
}

#[derive(Serialize, Deserialize)]
pub struct MemberRow {
    pub id: i64,
    pub line: String,
    pub health: Option<Health>,
}

/// A request, and the membership that it would make.
struct Change {
    request: Bytes,
    active: Membership,
    next: Membership,
}

pub async fn list(admin: &Arc<Admin>) -> Result<MemberList> {
    let (membership, report) = (active(admin)?, cluster::recent_report(admin).await);
    let row = |(id, member): (&ServerId, &Member)| MemberRow {
        id: id.0,
        line: format!("server.{id}={member}"),
        health: report.member(*id).map(|it| it.health),
    };
    Ok(MemberList {
        version: Hex(membership.version.0),
        may_fail: report.may_fail,
        members: membership.members.iter().map(row).collect(),
    })
}

/// A member's own id changes its line, as from observer to participant.
pub async fn add(
    admin: &Arc<Admin>,
    line: &str,
    wait: Duration,
    progress: &Progress,
) -> Result<MemberList> {
    let change = Change::new(admin, Some(line), None)?;
    let is_changed = |(id, it): &(&ServerId, &Member)| change.active.members.get(id) != Some(it);
    let changed = Vec::from_iter(change.next.members.iter().filter(is_changed));
    let (id, member) = match changed[..] {
        [] => return list(admin).await,
        [(id, member)] => (*id, member),
        _ => bail!("add one server at a time"),
    };
    let is_in_place = (change.active.members.get(&id)).is_some_and(|it| it.peers == member.peers);
    if !is_in_place {
        // A change that is going to be refused should not first wait for its joiner.
        change.check(&cluster::recent_report(admin).await, Some(id))?;
        let began = Instant::now();
        while let Some(reason) = invite(admin, &change, id, member).await {
            ensure!(
                began.elapsed() < wait,
                "server {id} {reason}. Start it with a zoo.cfg that lists the members and itself, \
                 see its log, and try again, with a longer --wait if it is still catching up. \
                 The membership has not changed. If you give up, stop server {id}"
            );
            progress.say(format!("Waiting: server {id} {reason}"));
            sleep(JOINER_POLL).await;
        }
    }
    change
        .commit(admin, Some(id).filter(|_| !is_in_place))
        .await
}

pub async fn remove(admin: &Arc<Admin>, id: ServerId) -> Result<MemberList> {
    let is_member = active(admin)?.members.contains_key(&id);
    ensure!(
        is_member,
        "server {id} is no member. See `ironkeeper member list`"
    );
    Change::new(admin, None, Some(&id.to_string()))?
        .commit(admin, None)
        .await
}

/// On the leader: lets a joiner in, and says how its learners are.
pub fn admit_joiner(admin: &Admin, request: Vec<u8>) -> MemberState {
    admin.monitor.operate(OperatorInput::Invite(request.into()));
    MemberState::of(admin)
}

/// Says why the joiner is not ready, if it is not.
async fn invite(admin: &Admin, change: &Change, id: ServerId, line: &Member) -> Option<String> {
    let Some(leader) = admin.monitor.leader() else {
        return Some("has no leader to learn from".into());
    };
    let request = MemberRequest::Invite(change.request.to_vec());
    let reason = match admin
        .ask_member::<MemberState>(leader, &request, QUICK)
        .await
    {
        Ok(state) => match state.learners.iter().find(|it| it.id == id.0) {
            None => "has not connected to the leader",
            Some(it) if it.is_synced && it.lag <= Some(cluster::MAX_LAG) => return None,
            Some(_) => "is catching up",
        },
        // A Java leader lets any server catch up, and tells nobody.
        Err(NoAnswer::Unsupported) => match Srvr::ask(line).await {
            None => "does not answer `srvr` on the plain client port of its line",
            Some(it) if it.role.is_some_and(|it| it != cluster::Role::Standalone) => return None,
            Some(_) => "does not follow the leader",
        },
        Err(cause) => return Some(format!("is not let in, since the leader {cause}")),
    };
    Some(reason.into())
}

fn active(admin: &Admin) -> Result<Membership> {
    (admin.monitor.membership()).context("this server is standalone, so it has no members")
}

impl Change {
    fn new(admin: &Admin, joining: Option<&str>, leaving: Option<&str>) -> Result<Self> {
        let active = active(admin)?;
        let ensemble = admin
            .config
            .ensemble
            .as_ref()
            .context("there is no ensemble")?;
        ensure!(
            admin.config.rules.reconfig,
            explain(ErrorCode::RECONFIG_DISABLED)
        );
        let request = ReconfigRequest {
            joining: joining.map(Into::into),
            leaving: leaving.map(Into::into),
            new_members: None,
            config_version: active.version.0,
        };
        let next = active.reconfigured(&request, active.version, ensemble);
        Ok(Self {
            request: request.to_bytes().into(),
            next: next.map_err(|cause| anyhow!("{cause}. Nothing has changed"))?,
            active,
        })
    }

    /// A member that is drained or damaged is about to stop, so it does not count. Nor does one
    /// whose address changes: its link to the leader does not show that the new address is right.
    fn check(&self, report: &ClusterReport, joiner: Option<ServerId>) -> Result<()> {
        ensure!(
            report.may_fail.is_some(),
            "no quorum serves, and a reconfig needs one. See `ironkeeper status --cluster`"
        );
        let stays = |it: &cluster::MemberReport| it.health == Health::Healthy;
        let counts = |id| match Some(id) == joiner {
            true => !self.active.members.contains_key(&id),
            false => report.member(id).is_some_and(stays),
        };
        let absent = Vec::from_iter(self.next.voters().filter(|id| !counts(*id)));
        let absent = Vec::from_iter(absent.iter().map(|id| format!("server {id}"))).join(", ");
        ensure!(
            self.next.is_quorum(counts),
            "that would cost the quorum, because these are not healthy, or get a new \
             address: {absent}. Bring them back, or remove them first. Nothing has changed"
        );
        Ok(())
    }

    async fn commit(&self, admin: &Arc<Admin>, joiner: Option<ServerId>) -> Result<MemberList> {
        let (monitor, report) = (&admin.monitor, cluster::recent_report(admin).await);
        self.check(&report, joiner)?;
        let mut rejoined_by = Instant::now();
        if monitor.leader().is_some_and(|id| !self.next.is_voter(id)) {
            // Clients notice no hand-over. Without one, the reconfig changes the leader itself.
            let _ = maintenance::move_leader(monitor, None).await;
            rejoined_by = Instant::now() + REJOIN_TIMEOUT;
        }
        let submit = || {
            monitor.write(OperatorWrite {
                opcode: OpCode::RECONFIG,
                body: self.request.clone(),
                command: "member",
            })
        };
        let is_done = || {
            let has_members = |it: Membership| {
                let members = it.members.iter().map(|(id, it)| (id, it.observer));
                it.version > self.active.version
                    && members.eq(self.next.members.iter().map(|(id, it)| (id, it.observer)))
            };
            let is_removed = !self.next.members.contains_key(&admin.own_id());
            monitor.membership().is_some_and(has_members)
                && (is_removed || monitor.leader().is_some())
        };
        let done = async {
            // The outcome is lost if the reconfig ends this member's role.
            while let Some(Some((_, code))) = submit().await {
                let may_rejoin = Instant::now() < rejoined_by;
                ensure!(
                    code == ErrorCode::NEW_CONFIG_NO_QUORUM && may_rejoin,
                    explain(code)
                );
                sleep(POLL).await;
            }
            while !is_done() {
                sleep(POLL).await;
            }
            Ok(())
        };
        let done = timeout(TIMEOUT, done).await.ok();
        done.context(
            "the change is not confirmed, and may yet be made. See `ironkeeper member list`",
        )??;
        list(admin).await
    }
}

fn explain(code: ErrorCode) -> String {
    let cause = match code {
        ErrorCode::RECONFIG_DISABLED => {
            "reconfigEnabled is not true on this member, or on the leader. Set it on every member, \
             and restart them one at a time"
        }
        ErrorCode::NEW_CONFIG_NO_QUORUM => {
            "the leader finds no quorum of the new members among its followers, and an observer \
             does not count. See `ironkeeper status --cluster`"
        }
        ErrorCode::RECONFIG_IN_PROGRESS | ErrorCode::BAD_VERSION => {
            "another reconfig came first. See `ironkeeper member list`, and try again"
        }
        ErrorCode(code) => &format!("the leader refuses it with error {code}. Its log says why"),
    };
    format!("{cause}. Nothing has changed")
}
