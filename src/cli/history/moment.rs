//! A moment of the past, as an operator types it and reads it.

use std::fmt;

use jiff::civil::{DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, ZonedDateTime};
use jute::Zxid;

use crate::admin::Hex;

const EXPECTED: &str = "expected a zxid such as 0x10000002a, before:0x10000002a, an age such as 10m, \
    or a time such as 14:05, 2026-03-01T14:05:30 or 2026-03-01T14:05:30Z";
/// Another host's clock, from which a time may be copied, can be this far ahead.
const SKEW_MS: i64 = 2000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Moment {
    /// Just after this transaction.
    Zxid(Zxid),
    /// Just after the last transaction that the leader has stamped with this time or an earlier one.
    TimeMs(i64),
    Now,
}

impl Moment {
    pub fn parse(text: &str) -> Result<Self, String> {
        Self::parse_at(text, &ZonedDateTime::now())
    }

    /// A time without a zone is in that of `now`.
    pub fn parse_at(text: &str, now: &ZonedDateTime) -> Result<Self, String> {
        let text = text.trim();
        let zxid = |text: &str| text.parse().ok().map(|Hex(it)| it).filter(|it| *it >= 0);
        if text == "now" {
            return Ok(Self::Now);
        } else if let Some(zxid) = zxid(text) {
            return Ok(Self::Zxid(Zxid(zxid)));
        } else if let Some(zxid @ 1..) = text.strip_prefix("before:").and_then(zxid) {
            return Ok(Self::Zxid(Zxid(zxid - 1)));
        } else if text.bytes().all(|it| it.is_ascii_digit()) {
            return Err(format!("a bare number may mean several things: {EXPECTED}"));
        }
        let time_ms = time_of(text, now)?.as_millisecond();
        match time_ms <= now.timestamp().as_millisecond() + SKEW_MS {
            true => Ok(Self::TimeMs(time_ms)),
            false => Err(format!("{} is in the future", show_time(time_ms))),
        }
    }

    /// Whether a transaction is at this moment or before it.
    pub fn includes(self, zxid: Zxid, time_ms: i64) -> bool {
        match self {
            Self::Zxid(last) => zxid <= last,
            Self::TimeMs(last_ms) => time_ms <= last_ms,
            Self::Now => true,
        }
    }
}

fn time_of(text: &str, now: &ZonedDateTime) -> Result<Timestamp, String> {
    // 12:30:05 would pass for an age.
    if let (Ok(age), false) = (text.parse::<Span>(), text.contains(':')) {
        // A day is 24 hours, even as the clocks change.
        let then = now.with_time_zone(TimeZone::UTC).checked_sub(age.abs());
        return then.map(|it| it.timestamp()).or(Err(EXPECTED.into()));
    }
    if let Ok(time) = text.parse::<Timestamp>() {
        return Ok(time);
    } else if text.ends_with(']') {
        return text
            .parse::<ZonedDateTime>()
            .map(|it| it.timestamp())
            .or(Err(EXPECTED.into()));
    }
    let today = |_| {
        Ok(now
            .date()
            .to_datetime(text.parse::<Time>().or(Err(EXPECTED))?))
    };
    let local: Result<_, &str> = text.parse::<DateTime>().or_else(today);
    if text.contains(':') && !text.contains(['T', 't', ' ']) && text.contains(['+', '-']) {
        return Err("a time with an offset needs its date".into());
    }
    let time = now.time_zone().to_ambiguous_timestamp(local?).unambiguous();
    time.or(Err(
        "the clocks changed at that time, so give its offset, such as +01:00".into(),
    ))
}

impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Zxid(zxid) => write!(f, "zxid {zxid}"),
            Self::TimeMs(time_ms) => f.write_str(&show_time(*time_ms)),
            Self::Now => f.write_str("now"),
        }
    }
}

/// In this host's zone, and in a form that [`Moment::parse`] takes.
pub fn show_time(time_ms: i64) -> String {
    match Timestamp::from_millisecond(time_ms) {
        Ok(time) => {
            let offset = TimeZone::system().to_offset(time);
            format!("{:.3}", time.display_with_offset(offset))
        }
        Err(_) => time_ms.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Moment, String> {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let now: Timestamp = "2026-10-25T12:00:00Z".parse().unwrap();
        Moment::parse_at(text, &now.to_zoned_datetime(zone))
    }

    #[test]
    fn each_form_gives_its_moment() {
        for (text, expected) in [
            ("10m", "2026-10-25T11:50:00Z"),
            (" 1h30m ago ", "2026-10-25T10:30:00Z"),
            ("1d", "2026-10-24T12:00:00Z"),
            ("12:30", "2026-10-25T11:30:00Z"),
            ("12:30:05.250", "2026-10-25T11:30:05.25Z"),
            ("2026-10-24 12:30", "2026-10-24T10:30:00Z"),
            ("2026-10-24", "2026-10-23T22:00:00Z"),
            ("2026-10-24T12:30:00.001-05:00", "2026-10-24T17:30:00.001Z"),
            ("2026-10-24T12:30Z", "2026-10-24T12:30:00Z"),
        ] {
            let expected = expected.parse::<Timestamp>().unwrap().as_millisecond();
            assert_eq!(parse(text), Ok(Moment::TimeMs(expected)), "{text}");
            assert_eq!(parse(&show_time(expected)), parse(text));
        }
        assert_eq!(parse("0x2A"), Ok(Moment::Zxid(Zxid(42))));
        assert_eq!(parse("before:0x2a"), Ok(Moment::Zxid(Zxid(41))));
    }

    #[test]
    fn what_may_mean_two_things_is_refused() {
        for (text, cause) in [
            ("600", "bare number"),
            ("02:30", "clocks changed"),
            ("13:30", "future"),
            ("11:30+00:00", "needs its date"),
            ("before:0x0", "expected"),
            ("0xffffffffffffffff", "expected"),
            ("yesterday", "expected"),
        ] {
            assert!(parse(text).unwrap_err().contains(cause), "{text}");
        }
    }
}
