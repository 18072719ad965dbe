//! The measurements in Prometheus's text format.
//!
//! The exporter's recorder builds a summary only from single samples, and a status has totals. So
//! this uses the exporter's writers, and keeps no second copy of any value.

use std::fmt::Display;

use indexmap::IndexMap;
use metrics::Key;
use metrics_exporter_prometheus::LabelSet;
use metrics_exporter_prometheus::formatting::{
    write_help_line, write_metric_line, write_type_line,
};

use super::measurements::{Measurement, Value, fractional_ms, measure};
use crate::server::status::Status;

pub fn render(status: &Status) -> String {
    let mut page = String::new();
    for Measurement { name, help, value } in measure(status) {
        write_help_line(&mut page, name, None, None, help);
        write_type_line(&mut page, name, None, None, type_name(&value));
        match value {
            Value::Gauge(count) | Value::Counter(count) => sample(&mut page, name, None, count),
            Value::Mean(mean) => sample(&mut page, name, None, mean),
            Value::Summary(timings) => {
                sample(&mut page, name, Some("sum"), fractional_ms(timings.total));
                sample(&mut page, name, Some("count"), timings.count);
            }
        }
    }
    page
}

fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Gauge(_) | Value::Mean(_) => "gauge",
        Value::Counter(_) => "counter",
        Value::Summary(_) => "summary",
    }
}

fn sample(
    page: &mut String,
    name: &'static str,
    suffix: Option<&'static str>,
    value: impl Display,
) {
    let labels = LabelSet::from_key_and_global(&Key::from_static_name(name), &IndexMap::new());
    write_metric_line::<&str, _>(page, name, suffix, &labels, None, value, None);
}
