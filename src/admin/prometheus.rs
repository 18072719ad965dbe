//! The measurements in Prometheus's text format.
//!
//! The exporter's recorder builds a summary only from single samples, and a status has totals. So
//! this uses the exporter's writers, and keeps no second copy of any value.

use std::fmt::Display;

use indexmap::IndexMap;
use metrics::{Key, Label};
use metrics_exporter_prometheus::LabelSet;
use metrics_exporter_prometheus::formatting::{
    write_help_line, write_metric_line, write_type_line,
};

use super::measurements::{Value, measure};
use crate::meter::{Distribution, Operation, Readings, Span, Times};
use crate::server::status::{DiskStatus, Status};

/// In microseconds. Each is the end of one of a distribution's buckets.
const BOUNDS: [u64; 12] = [
    30, 100, 300, 1000, 3000, 10_000, 30_000, 100_000, 300_000, 1_000_000, 3_000_000, 10_000_000,
];

type Labels<'a> = &'a [(&'static str, String)];

#[derive(Default)]
struct Page {
    text: String,
    name: &'static str,
}

/// `readings` are those since the start: Prometheus takes a count that falls for a restart.
pub fn render(status: &Status, readings: &Readings, disk: &DiskStatus) -> String {
    let mut page = Page::default();
    for (name, help, value) in measure(status, readings, disk) {
        match value {
            Value::Gauge(number) => page.begin(name, "gauge", help).sample(None, &[], number),
            Value::Fraction(number) => page.begin(name, "gauge", help).sample(None, &[], number),
            Value::Counter(number) => page.begin(name, "counter", help).sample(None, &[], number),
            Value::Summary(times) => page.begin(name, "summary", help).summary(&times),
        }
    }
    page.begin(
        "ironkeeper_request_seconds",
        "histogram",
        "Time for a request.",
    );
    for ((_, name, _), times) in Operation::ALL.iter().zip(&readings.latencies) {
        page.histogram(&[("operation", name.to_string())], &times.all);
    }
    page.begin(
        "ironkeeper_log_sync_seconds",
        "histogram",
        "Time for a sync of the log.",
    );
    page.histogram(&[], &readings.spans[Span::LogSync as usize].all);
    page.begin(
        "ironkeeper_follower_lag",
        "gauge",
        "Proposals that a follower has yet to log.",
    );
    // Anyone may follow under any id, so only members get a series.
    let is_member = |id| {
        status
            .membership
            .as_ref()
            .is_some_and(|it| it.members.contains_key(&id))
    };
    for learner in status.ensemble().iter().flat_map(|it| &it.learners) {
        if let Some(lag) = learner.lag.filter(|_| is_member(learner.id)) {
            page.sample(None, &[("follower", learner.id.to_string())], lag);
        }
    }
    page.text
}

impl Page {
    fn begin(&mut self, name: &'static str, kind: &str, help: &str) -> &mut Self {
        write_help_line(&mut self.text, name, None, None, help);
        write_type_line(&mut self.text, name, None, None, kind);
        self.name = name;
        self
    }

    fn summary(&mut self, Times { all, recent }: &Times) {
        for share in [0.5, 0.9, 0.99] {
            if let Some(micros) = recent.quantile(share) {
                self.sample(
                    None,
                    &[("quantile", share.to_string())],
                    micros as f64 / 1e3,
                );
            }
        }
        self.sample(Some("sum"), &[], all.totals.sum as f64 / 1e3);
        self.sample(Some("count"), &[], all.totals.count);
    }

    fn histogram(&mut self, labels: Labels, times: &Distribution) {
        let bounded =
            BOUNDS.map(|bound| ((bound as f64 / 1e6).to_string(), times.count_up_to(bound)));
        for (bound, count) in bounded
            .into_iter()
            .chain([("+Inf".into(), times.totals.count)])
        {
            self.sample(Some("bucket"), &[labels, &[("le", bound)]].concat(), count);
        }
        self.sample(Some("sum"), labels, times.totals.sum as f64 / 1e6);
        self.sample(Some("count"), labels, times.totals.count);
    }

    fn sample(&mut self, suffix: Option<&'static str>, labels: Labels, value: impl Display) {
        let labels = labels
            .iter()
            .map(|(key, value)| Label::new(*key, value.clone()));
        let key = Key::from_parts(self.name, Vec::from_iter(labels));
        let labels = LabelSet::from_key_and_global(&key, &IndexMap::new());
        write_metric_line::<&str, _>(
            &mut self.text,
            self.name,
            suffix,
            &labels,
            None,
            value,
            None,
        );
    }
}
