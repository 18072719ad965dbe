//! The last hour's figures and the latest events, so that they are there when the page is opened.

use std::collections::VecDeque;
use std::time::Duration;

use serde::Serialize;

pub const STEP: Duration = Duration::from_secs(5);
const SPAN_MS: i64 = 3_600_000;
const MAX_POINTS: usize = (SPAN_MS as u128 / STEP.as_millis()) as usize;
const MAX_EVENTS: usize = 100;

/// The oldest come first. Times are in milliseconds since 1970.
#[derive(Debug, Clone, Default)]
pub struct Timeline {
    pub points: VecDeque<Point>,
    pub events: VecDeque<Event>,
}

/// The figures of the step that ended at `time`.
#[derive(Debug, Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Point {
    pub time: i64,
    /// Per second.
    pub reads: f32,
    pub writes: f32,
    /// The 99th percentile.
    pub read_micros: Option<u64>,
    pub write_micros: Option<u64>,
    /// Of the follower that was furthest behind.
    pub lag: Option<u64>,
    pub elections: u64,
}

/// Anyone may open the page, so an event names no path, session or client.
#[derive(Debug, Clone, Serialize)]
pub struct Event {
    number: u64,
    time: i64,
    tone: Tone,
    text: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Tone {
    Plain,
    Warning,
    Bad,
}

impl Timeline {
    pub fn add_point(&mut self, point: Point) {
        // A clock that has been set back leaves points in the future.
        (self.points).retain(|it| (1..SPAN_MS).contains(&(point.time - it.time)));
        if self.points.len() == MAX_POINTS {
            self.points.pop_front();
        }
        self.points.push_back(point);
    }

    pub fn add_event(&mut self, time: i64, tone: Tone, text: String) {
        let number = self.events.back().map_or(0, |it| it.number + 1);
        if self.events.len() == MAX_EVENTS {
            self.events.pop_front();
        }
        self.events.push_back(Event {
            number,
            time,
            tone,
            text,
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn times_after(times: impl IntoIterator<Item = i64>) -> Vec<i64> {
        let mut timeline = Timeline::default();
        for time in times {
            timeline.add_point(Point {
                time,
                ..Point::default()
            });
            timeline.add_event(time, Tone::Plain, String::new());
        }
        assert!(timeline.events.len() <= MAX_EVENTS);
        timeline.points.iter().map(|it| it.time).collect()
    }

    #[test]
    fn an_hour_is_kept_in_order_whatever_the_clock_does() {
        let steps = |range: std::ops::Range<i64>| range.map(|it| it * 5000);
        assert_eq!(
            times_after(steps(0..2000)),
            Vec::from_iter(steps(1280..2000))
        );
        assert_eq!(times_after(0..2000).len(), 720);
        assert_eq!(times_after([0, 9000, SPAN_MS + 5]), [9000, SPAN_MS + 5]);
        assert_eq!(times_after([0, 9000, 4000]), [0, 4000]);
    }
}
