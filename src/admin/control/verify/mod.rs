//! Compares the members' trees as their disks have them, at one zxid, while writes go on.
//!
//! No transaction marks that zxid. Each member opens its stored tree, wherever that is, and then
//! replays its own log in memory, up to the latest of those trees.

mod member;
mod report;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jute::ServerId;
use tokio::task::JoinSet;
use tokio::time::sleep;

pub use member::Verifications;
pub use report::{Difference, MemberResult, MemberVerdict, VerifyReport};

use super::progress::Progress;
use crate::admin::Admin;
use crate::admin::Hex;
use crate::admin::members::{MemberRequest, NoAnswer, QUICK};
use crate::admin::verify_steps::{LEASE, Reply, Step};
use crate::tree::{GROUP_LEVELS, GROUP_PARTS};

/// The most buckets that are looked into, and the most differences that are listed.
const MAX_DIFFERENCES: usize = 100;
const ANSWER_LIMIT: Duration = Duration::from_secs(5);

pub async fn verify(admin: &Arc<Admin>, progress: &Progress) -> VerifyReport {
    let (members, number) = (admin.member_ids(), rand::random());
    let mut comparison = Comparison {
        admin: admin.clone(),
        number,
        progress: progress.clone(),
        taking_part: members.iter().map(|it| it.0).collect(),
        reports: BTreeMap::new(),
    };
    // A silent member holds up neither the report nor the others' renewals.
    let tell_all = |step| {
        let (admin, request) = (admin.clone(), MemberRequest::Verify { number, step });
        tokio::spawn(async move { admin.ask_members::<Reply>(&request, QUICK).await });
    };
    let renewals = async {
        loop {
            sleep(LEASE / 5).await;
            tell_all(Step::Renew);
        }
    };
    let report = tokio::select! {
        report = comparison.run() => report,
        never = renewals => never,
    };
    tell_all(Step::End);
    report
}

struct Comparison {
    admin: Arc<Admin>,
    number: u64,
    progress: Progress,
    taking_part: Vec<i64>,
    reports: BTreeMap<i64, MemberVerdict>,
}

impl Comparison {
    async fn run(&mut self) -> VerifyReport {
        let opened = self.ask_all(
            "storing the latest writes",
            Step::Open,
            |reply| match reply {
                Reply::Opened { zxid } => Some(zxid),
                _ => None,
            },
        );
        let zxid = opened.await.into_values().max();
        self.hash(zxid.unwrap_or_default()).await;
        let mut whole_sums = self.sums(0, &[0]).await;
        let (buckets, mut is_truncated) = self.differing_buckets(&whole_sums).await;
        let mut differences = self.differences(buckets).await;
        is_truncated |= differences.len() > MAX_DIFFERENCES;

        // A member that has dropped out late still counts, unless it leaves a difference unexplained.
        if differences.is_empty() && !is_truncated {
            whole_sums.retain(|id, _| self.taking_part.contains(id));
        }
        let is_alone = whole_sums.len() == 1 && self.reports.len() > 1;
        let reason = is_alone.then_some("it was compared with no other member");
        for (id, result) in report::judge(&whole_sums, &differences, is_truncated) {
            self.note(id, result, reason.map(Into::into));
        }
        differences.truncate(MAX_DIFFERENCES);
        VerifyReport {
            zxid: zxid.map(Hex),
            members: std::mem::take(&mut self.reports).into_values().collect(),
            differences,
            is_truncated,
        }
    }

    async fn hash(&mut self, zxid: i64) {
        let hashed = self.ask_all("reading", Step::Hash { zxid }, |reply| match reply {
            Reply::Hashed { nodes, damage } => Some((nodes, damage)),
            _ => None,
        });
        for (id, (nodes, damage)) in hashed.await {
            let result =
                (damage.as_ref()).map_or(MemberResult::Verified, |_| MemberResult::Damaged);
            self.note(id, result, damage).nodes = Some(nodes);
        }
    }

    async fn sums(&mut self, level: u32, groups: &[u32]) -> BTreeMap<i64, Vec<u64>> {
        let (count, groups) = (groups.len() * GROUP_PARTS as usize, groups.to_vec());
        let step = Step::Sums { level, groups };
        let take = |reply| match reply {
            Reply::Sums(sums) if sums.len() == count => Some(sums),
            _ => None,
        };
        self.ask_all("comparing", step, take).await
    }

    /// Also says whether more buckets differ.
    async fn differing_buckets(&mut self, whole: &BTreeMap<i64, Vec<u64>>) -> (Vec<u32>, bool) {
        let (mut groups, mut is_truncated) = (differing_parts(&[0], whole), false);
        for level in 1..GROUP_LEVELS {
            if groups.is_empty() {
                break;
            }
            groups = differing_parts(&groups, &self.sums(level, &groups).await);
            is_truncated |= groups.len() > MAX_DIFFERENCES;
            groups.truncate(MAX_DIFFERENCES);
        }
        (groups, is_truncated)
    }

    async fn differences(&mut self, buckets: Vec<u32>) -> Vec<Difference> {
        if buckets.is_empty() {
            return Vec::new();
        }
        let take = |reply| match reply {
            Reply::Listed(entries) => Some(entries),
            _ => None,
        };
        let listed = self.ask_all(
            "finding the paths that differ",
            Step::List { buckets },
            take,
        );
        report::differences(&listed.await)
    }

    /// A member that fails takes no further part.
    async fn ask_all<T>(
        &mut self,
        work: &'static str,
        step: Step,
        take: impl Fn(Reply) -> Option<T>,
    ) -> BTreeMap<i64, T> {
        let asked = JoinSet::from_iter(self.taking_part.iter().map(|&id| {
            let (admin, progress) = (self.admin.clone(), self.progress.clone());
            let (number, mut step) = (self.number, step.clone());
            async move {
                loop {
                    let request = MemberRequest::Verify { number, step };
                    match admin.ask_member(ServerId(id), &request, ANSWER_LIMIT).await {
                        Ok(Reply::Working(bytes)) => {
                            progress.say(format!("server {id} is {work}: {} MiB", bytes >> 20))
                        }
                        reply => return (id, reply),
                    }
                    step = Step::Poll;
                }
            }
        }));
        let mut answers = BTreeMap::new();
        for (id, reply) in asked.join_all().await {
            let (result, reason) = match reply {
                Ok(Reply::Unreadable(cause)) => (MemberResult::Damaged, cause),
                Ok(reply) => match take(reply) {
                    Some(answer) => {
                        answers.insert(id, answer);
                        continue;
                    }
                    None => (
                        MemberResult::NotVerified,
                        "its answer makes no sense".into(),
                    ),
                },
                Err(NoAnswer::Failed(cause)) => (MemberResult::NotVerified, cause),
                Err(cause) => (MemberResult::NotVerified, format!("it {cause}")),
            };
            self.note(id, result, Some(reason));
        }
        self.taking_part.retain(|id| answers.contains_key(id));
        answers
    }

    /// The worst result stands, and the first reason.
    fn note(
        &mut self,
        id: i64,
        result: MemberResult,
        reason: Option<String>,
    ) -> &mut MemberVerdict {
        let report = self.reports.entry(id).or_insert(MemberVerdict {
            id,
            result,
            nodes: None,
            reason: None,
        });
        report.result = report.result.max(result);
        report.reason = report.reason.take().or(reason);
        report
    }
}

/// The groups of the next level whose sums are not the same on every member.
fn differing_parts(groups: &[u32], sums: &BTreeMap<i64, Vec<u64>>) -> Vec<u32> {
    let parts = groups
        .iter()
        .flat_map(|it| it * GROUP_PARTS..(it + 1) * GROUP_PARTS);
    let differs = |index: usize| {
        let mut all = sums.values().map(|it| it[index]);
        all.next().is_some_and(|first| all.any(|it| it != first))
    };
    let differing = parts.enumerate().filter(|(index, _)| differs(*index));
    differing.map(|(_, part)| part).collect()
}
