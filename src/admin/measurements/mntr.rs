//! The measurements under the flat keys of `mntr` and of the `monitor` command.

use super::{Since, THINGS, Unit, Value, by_namespace, measure};
use crate::admin::VERSION;
use crate::meter::Totals;
use crate::server::status::{DiskStatus, Mode, Status};

const RANKS: [(&str, f64); 4] = [("p50", 0.5), ("p95", 0.95), ("p99", 0.99), ("p999", 0.999)];

pub enum Reading {
    Text(&'static str),
    Whole(i128),
    Fraction(f64),
}

type MeterSnapshot = Vec<(String, Reading)>;

pub fn mntr_readings(status: &Status, disk: &DiskStatus) -> MeterSnapshot {
    let state = status.mode().map_or("", Mode::name);
    let phase = status
        .ensemble()
        .filter(|_| status.has_quorum())
        .map(|it| ("peer_state", it.phase));
    let texts = [("version", VERSION), ("server_state", state)]
        .into_iter()
        .chain(phase);
    let mut all = Vec::from_iter(texts.map(|(key, text)| (key.to_owned(), Reading::Text(text))));
    let measured = measure(status, &status.metrics, disk).into_iter();
    for (name, _, value) in measured.chain(by_namespace(status, Since::Reset)) {
        add(&mut all, name.into(), value);
    }
    all
}

fn add(all: &mut MeterSnapshot, name: String, value: Value) {
    match value {
        Value::Gauge(number) | Value::Counter(number) => {
            all.push((name, Reading::Whole(number.into())))
        }
        Value::Signed(number) => all.push((name, Reading::Whole(number.into()))),
        Value::Fraction(number) => all.push((name, Reading::Fraction(number))),
        Value::Sums(totals) => add_totals(all, &name, totals, THINGS),
        Value::Summary(times, unit) => {
            add_totals(all, &name, times.all.totals, unit);
            // These are the names that Java gives percentiles.
            if ["latency", "_ms", "prep_time"]
                .iter()
                .any(|it| name.ends_with(it))
            {
                all.extend(RANKS.map(|(rank, share)| {
                    let value = times.recent.quantile(share).unwrap_or(0) / unit.0;
                    (format!("{rank}_{name}"), Reading::Whole(value.into()))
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

fn add_totals(all: &mut MeterSnapshot, name: &str, totals: Totals, Unit(unit): Unit) {
    let whole = |value: u64| Reading::Whole(value.into());
    let parts = [
        ("avg", Reading::Fraction(totals.mean() / unit as f64)),
        ("min", whole(totals.min / unit)),
        ("max", whole(totals.max / unit)),
        ("cnt", whole(totals.count)),
        ("sum", whole(totals.sum / unit)),
    ];
    all.extend(parts.map(|(part, it)| (format!("{part}_{name}"), it)));
}

/// Readers split a line at any space, and exporters make a metric's name of the key. So a byte is
/// spelt `_x20`, and an underscore that would look like the start of that is too.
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
