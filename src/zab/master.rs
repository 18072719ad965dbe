//! What an observer master tells its leader about the observers that come to it.

use std::collections::BTreeMap;

use jute::{Features, LearnerReport, Packet, ServerId};

use super::Link;
use super::admission::{PendingLearner, Verdict};
use super::context::Context;
use super::downstream::LearnerMaster;

#[derive(Default)]
pub struct ObserverReports {
    /// To the leader, if that keeps a record.
    link: Option<Link>,
    /// Since the leader's last ping.
    sent: BTreeMap<ServerId, LearnerReport>,
}

impl ObserverReports {
    pub fn over(link: Option<Link>) -> Self {
        let sent = BTreeMap::new();
        Self { link, sent }
    }

    pub fn admit(
        &mut self,
        cx: &mut Context,
        observers: &mut LearnerMaster,
        pending: &PendingLearner,
    ) -> Verdict {
        if let Err(refusal) = pending.check(cx, Some(observers.epoch)) {
            return Verdict::Refused(refusal);
        }
        self.send(cx, pending.report());
        if pending.would_lose_sessions(cx) {
            return Verdict::Held;
        }
        observers.admit(cx, pending.link, pending.info.clone());
        Verdict::Admitted
    }

    /// The leader forgets an observer that no member lists, unless it is reminded.
    pub fn renew(&mut self, cx: &mut Context, observers: &LearnerMaster) {
        self.sent.clear();
        for observer in observers
            .all()
            .filter(|it| !it.has(Features::KEYED_PASSWORDS))
        {
            let (id, features) = (observer.info.id, observer.info.peer.features);
            if cx.memberships.member(id).is_none() {
                self.send(
                    cx,
                    LearnerReport {
                        id,
                        features,
                        is_proved: false,
                    },
                );
            }
        }
    }

    fn send(&mut self, cx: &mut Context, report: LearnerReport) {
        if let Some(link) = self.link
            && self.sent.insert(report.id, report) != Some(report)
        {
            cx.out.send(link, &Packet::ObserverReport(report));
        }
    }
}
