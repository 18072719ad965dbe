//! The metrics in Prometheus's text format.
//!
//! The exporter's recorder builds a summary only from single samples, and a status has totals. So
//! this file uses the exporter's writers, and keeps no second copy of any value.

use std::fmt::Display;

use indexmap::IndexMap;
use metrics::{Key, Label};
use metrics_exporter_prometheus::LabelSet;
use metrics_exporter_prometheus::formatting::{
    write_help_line, write_metric_line, write_type_line,
};

use super::certificates::days_left;
use super::namespaces::{Since, by_namespace};
use super::process::standard_process_metrics;
use super::table::{Unit, Value, measure};
use crate::auth::tls::StoredCertificate;
use crate::meter::{Distribution, MeterSnapshot, Operation, Span, Times, Totals};
use crate::server::status::{DiskStatus, Status};

/// In microseconds. Each is the end of one of a distribution's buckets.
const BOUNDS: [u64; 12] = [
    30, 100, 300, 1000, 3000, 10_000, 30_000, 100_000, 300_000, 1_000_000, 3_000_000, 10_000_000,
];

type Labels<'a> = &'a [(&'static str, String)];

#[derive(Default)]
struct Exposition {
    text: String,
    name: &'static str,
}

/// `metrics` must count from the start: Prometheus takes a count that falls for a restart.
pub fn render(
    status: &Status,
    metrics: &MeterSnapshot,
    disk: &DiskStatus,
    certificates: Vec<StoredCertificate>,
) -> String {
    let mut page = Exposition::default();
    let all_metrics = measure(status, metrics, disk).into_iter();
    for (name, help, value) in all_metrics.chain(by_namespace(status, Since::Start)) {
        if let Some(kind) = type_of(&value) {
            page.begin(name, kind, help).value(&[], &value);
        }
    }
    for (name, kind, help, value) in standard_process_metrics(status) {
        if let Some(value) = value {
            page.begin(name, kind, help).sample(None, &[], value);
        }
    }
    let help = "Days until a certificate expires.";
    page.begin("ironkeeper_certificate_days_left", "gauge", help);
    for (it, days) in days_left(certificates) {
        let labels = [
            ("store", it.store),
            ("subject", it.subject),
            ("serial", it.serial),
        ];
        page.sample(None, &labels, days);
    }
    let help = "Time for a request.";
    page.begin("ironkeeper_request_seconds", "histogram", help);
    for ((_, name, _), times) in Operation::ALL.iter().zip(&metrics.latencies) {
        page.histogram(&[("operation", name.to_string())], &times.all);
    }
    let help = "Time for a sync of the log.";
    page.begin("ironkeeper_log_sync_seconds", "histogram", help);
    page.histogram(&[], &metrics.spans[Span::LogSync as usize].all);
    let help = "Proposals that a follower has yet to log.";
    page.begin("ironkeeper_follower_lag", "gauge", help);
    // Anyone may follow under any id, so only members get a series.
    let membership = status.membership.as_ref();
    let is_member = |id| membership.is_some_and(|it| it.members.contains_key(&id));
    for learner in status.ensemble().iter().flat_map(|it| &it.learners) {
        if let Some(lag) = learner.lag.filter(|_| is_member(learner.id)) {
            page.sample(None, &[("follower", learner.id.to_string())], lag);
        }
    }
    page.text
}

/// `None` if the metric has no series.
fn type_of(value: &Value) -> Option<&'static str> {
    match value {
        Value::Gauge(_) | Value::Signed(_) | Value::Fraction(_) => Some("gauge"),
        Value::Counter(_) => Some("counter"),
        Value::Summary(..) | Value::Sums(_) => Some("summary"),
        Value::ByKey(values) => type_of(&values.first()?.1),
    }
}

impl Exposition {
    fn begin(&mut self, name: &'static str, kind: &str, help: &str) -> &mut Self {
        write_help_line(&mut self.text, name, None, None, help);
        write_type_line(&mut self.text, name, None, None, kind);
        self.name = name;
        self
    }

    fn value(&mut self, labels: Labels, value: &Value) {
        match value {
            Value::Gauge(number) | Value::Counter(number) => self.sample(None, labels, number),
            Value::Signed(number) => self.sample(None, labels, number),
            Value::Fraction(number) => self.sample(None, labels, number),
            Value::Sums(totals) => self.totals(labels, totals, Unit(1)),
            Value::Summary(Times { all, recent }, unit) => {
                for share in [0.5, 0.9, 0.99] {
                    if let Some(value) = recent.quantile(share) {
                        let labels = [labels, &[("quantile", share.to_string())]].concat();
                        self.sample(None, &labels, value as f64 / unit.0 as f64);
                    }
                }
                self.totals(labels, &all.totals, *unit);
            }
            Value::ByKey(values) => {
                for (key, value) in values {
                    self.value(&[("key", key.clone())], value);
                }
            }
        }
    }

    fn totals(&mut self, labels: Labels, totals: &Totals, Unit(unit): Unit) {
        self.sample(Some("sum"), labels, totals.sum as f64 / unit as f64);
        self.sample(Some("count"), labels, totals.count);
    }

    fn histogram(&mut self, labels: Labels, times: &Distribution) {
        let mut bucket = |bound: String, count| {
            self.sample(Some("bucket"), &[labels, &[("le", bound)]].concat(), count);
        };
        for bound in BOUNDS {
            bucket((bound as f64 / 1e6).to_string(), times.count_up_to(bound));
        }
        bucket("+Inf".into(), times.totals.count);
        self.totals(labels, &times.totals, Unit(1_000_000));
    }

    fn sample(&mut self, suffix: Option<&'static str>, labels: Labels, value: impl Display) {
        // The writer takes a backslash for the start of an escape, so two names could come out alike.
        let labels = labels
            .iter()
            .map(|(key, value)| Label::new(*key, value.replace('\\', r"\\")));
        let key = Key::from_parts(self.name, Vec::from_iter(labels));
        let labels = LabelSet::from_key_and_global(&key, &IndexMap::new());
        let (text, name) = (&mut self.text, self.name);
        write_metric_line::<&str, _>(text, name, suffix, &labels, None, value, None);
    }
}
