//! The metrics under the flat keys of `mntr` and of the `monitor` command.

use super::namespaces::{Since, by_namespace};
use super::table::{UNSCALED, Unit, Value, measure};
use crate::admin::VERSION;
use crate::meter::Totals;
use crate::server::status::{DiskStatus, Mode, Status};

const RANKS: [(&str, f64); 4] = [("p50", 0.5), ("p95", 0.95), ("p99", 0.99), ("p999", 0.999)];

pub enum MntrValue {
    Text(&'static str),
    Integer(i128),
    Fraction(f64),
}

pub type Entries = Vec<(String, MntrValue)>;

pub fn mntr_entries(status: &Status, disk: &DiskStatus) -> Entries {
    let state = status.mode().map_or("", Mode::name);
    let text = |key: &str, text| (key.to_owned(), MntrValue::Text(text));
    let mut all = vec![text("version", VERSION), text("server_state", state)];
    let ensemble = status.ensemble().filter(|_| status.has_quorum());
    all.extend(ensemble.map(|it| text("peer_state", it.phase)));
    let all_metrics = measure(status, &status.metrics, disk).into_iter();
    for (name, _, value) in all_metrics.chain(by_namespace(status, Since::Reset)) {
        add(&mut all, name.into(), value);
    }
    all
}

fn add(all: &mut Entries, name: String, value: Value) {
    match value {
        Value::Gauge(number) | Value::Counter(number) => {
            all.push((name, MntrValue::Integer(number.into())))
        }
        Value::Signed(number) => all.push((name, MntrValue::Integer(number.into()))),
        Value::Fraction(number) => all.push((name, MntrValue::Fraction(number))),
        Value::Sums(totals) => add_totals(all, &name, totals, UNSCALED),
        Value::Summary(times, unit) => {
            add_totals(all, &name, times.all.totals, unit);
            // Java gives percentiles for the names with these endings.
            let endings = ["latency", "_ms", "prep_time"];
            if endings.iter().any(|it| name.ends_with(it)) {
                all.extend(RANKS.map(|(rank, share)| {
                    let value = times.recent.quantile(share).unwrap_or(0) / unit.0;
                    (format!("{rank}_{name}"), MntrValue::Integer(value.into()))
                }));
            }
        }
        Value::ByKey(values) => {
            for (key, value) in values {
                add(all, format!("{}_{name}", escaped(&key)), value);
            }
        }
    }
}

fn add_totals(all: &mut Entries, name: &str, totals: Totals, Unit(unit): Unit) {
    let integer = |value: u64| MntrValue::Integer(value.into());
    let parts = [
        ("avg", MntrValue::Fraction(totals.mean() / unit as f64)),
        ("min", integer(totals.min / unit)),
        ("max", integer(totals.max / unit)),
        ("cnt", integer(totals.count)),
        ("sum", integer(totals.sum / unit)),
    ];
    all.extend(parts.map(|(part, it)| (format!("{part}_{name}"), it)));
}

/// Readers split a line at any space, and exporters make a metric's name of the key. So a byte is
/// spelt `_x20`, and an underscore that would look like the start of such an escape is too.
fn escaped(key: &str) -> String {
    let is_digit = |byte: &u8| matches!(byte, b'0'..=b'9' | b'A'..=b'F');
    let spell = |at: usize| match &key.as_bytes()[at..] {
        [b'_', b'x', high, low, ..] if is_digit(high) && is_digit(low) => "_x5F".into(),
        [byte, ..] if byte.is_ascii_alphanumeric() || b"_-.".contains(byte) => {
            char::from(*byte).to_string()
        }
        rest => format!("_x{:02X}", rest[0]),
    };
    (0..key.len()).map(spell).collect()
}
