use jute::{OpCode, Zxid};

use super::*;

const MINUTE: Duration = Duration::from_secs(60);

fn read(meter: &Meter, connection: usize, now: Instant, latency_ms: u64) {
    let mut traffic = Traffic::default();
    let received = now - Duration::from_millis(latency_ms);
    traffic.on_reply(1, ReplyGroup::one(OpCode::GET_DATA, received), Zxid::ZERO);
    meter.add_traffic(connection, &traffic, now);
}

/// How many reads there were, and the milliseconds of the slowest recent read.
fn reads(metrics: &MeterSnapshot) -> (u64, Option<u64>) {
    let Times { all, recent } = metrics.latency("read");
    let slowest = recent.quantile(1.0).map(|micros| (micros + 500) / 1000);
    (all.totals.count, slowest)
}

#[test]
fn quantiles_forget_after_ten_minutes_and_counts_never_do() {
    let (meter, began) = (Meter::default(), Instant::now());
    read(&meter, 0, began, 9);
    read(&meter, 1, began + 5 * MINUTE, 2);
    let after = |time| reads(&meter.since_start(began + time));
    assert_eq!(after(19 * MINUTE / 2), (2, Some(9)));
    assert_eq!(after(10 * MINUTE), (2, Some(2)));
    assert_eq!(after(15 * MINUTE), (2, None));
}

#[test]
fn trouble_shows_after_a_long_calm_that_nobody_has_read() {
    let (meter, began) = (Meter::default(), Instant::now());
    for minute in 0..600 {
        let latency_ms = if minute < 590 { 1 } else { 8 };
        let now = began + minute * MINUTE;
        read(&meter, minute as usize % 40, now, latency_ms);
    }
    let times = meter.since_start(began + 599 * MINUTE).latency("read");
    assert_eq!(
        (times.all.totals.count, times.recent.totals.count),
        (600, 10)
    );
    assert_eq!(times.recent.quantile(0.5), Some(8000));
}

#[test]
fn a_reset_leaves_the_figures_since_the_start_alone() {
    let (meter, now) = (Meter::default(), Instant::now());
    read(&meter, 0, now, 9);
    meter.reset();
    assert_eq!(reads(&meter.since_reset(now)), (0, None));
    read(&meter, 0, now, 2);
    assert_eq!(reads(&meter.since_reset(now)), (1, Some(2)));
    assert_eq!(reads(&meter.since_start(now)), (2, Some(9)));
}
