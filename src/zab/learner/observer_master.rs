//! A follower's service to observers, as in Java's ObserverMaster, and its reports of them to the
//! leader.

use std::collections::BTreeMap;

use jute::{Features, LearnerReport, Packet, ServerId};

use crate::zab::Link;
use crate::zab::admission::{Admission, PendingLearner};
use crate::zab::context::Context;
use crate::zab::learner_master::{LearnerMaster, Phase};

pub struct ObserverMaster {
    pub observers: LearnerMaster,
    /// The link to the leader, if the leader keeps a record.
    link: Option<Link>,
    /// The reports since the leader's last ping.
    sent: BTreeMap<ServerId, LearnerReport>,
}

impl ObserverMaster {
    pub fn new(cx: &Context, link: Option<Link>) -> Self {
        Self {
            observers: LearnerMaster::new(cx, Phase::Serving),
            link,
            sent: BTreeMap::new(),
        }
    }

    pub fn admit(&mut self, cx: &mut Context, pending: &PendingLearner) -> Admission {
        if let Err(refusal) = pending.check(cx, Some(self.observers.epoch)) {
            return Admission::Refused(refusal);
        }
        self.send(cx, pending.report());
        if pending.would_lose_sessions(cx) {
            return Admission::Held;
        }
        self.observers.admit(cx, pending.link, pending.info.clone());
        Admission::Admitted
    }

    /// The leader forgets an observer that no member lists, unless it is reminded.
    pub fn renew_reports(&mut self, cx: &mut Context) {
        self.sent.clear();
        let observers = self.observers.all().map(|it| LearnerReport {
            id: it.info.id,
            features: it.info.peer.features,
            is_proved: false,
        });
        for report in Vec::from_iter(observers) {
            if !report.features.has(Features::KEYED_PASSWORDS)
                && cx.memberships.member(report.id).is_none()
            {
                self.send(cx, report);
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
