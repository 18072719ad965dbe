//! The 32-bit counters in a node's stat, and what to tell an operator before one runs out.

use std::fmt;

use jute::EventType;

use super::Staged;

/// The 147 million that remain last over a day at a thousand writes a second.
const NEAR_LIMIT: i32 = 2_000_000_000;

#[derive(Debug, Clone, Copy)]
enum Counter {
    Sequence,
    DataVersion,
    AclVersion,
}

pub struct NearLimit<'a> {
    path: &'a str,
    counter: Counter,
    value: i32,
}

impl Staged {
    /// The counters near 2^31 that this transaction has used.
    pub fn counters_near_limit(&self) -> impl Iterator<Item = NearLimit<'_>> {
        self.changes.iter().filter_map(|change| {
            let (before, after) = change.before.as_ref().zip(change.after.as_ref())?;
            let (counter, value) = match change.event {
                Some(EventType::DATA_CHANGED) => (Counter::DataVersion, after.stat.version),
                _ if after.children > before.children => (Counter::Sequence, after.stat.cversion),
                _ if after.stat.aversion != before.stat.aversion => {
                    (Counter::AclVersion, after.stat.aversion)
                }
                _ => return None,
            };
            let path = &*change.path;
            (value >= NEAR_LIMIT).then_some(NearLimit {
                path,
                counter,
                value,
            })
        })
    }
}

/// The text changes only with each million, so that repeats can be left out of the log.
impl fmt::Display for NearLimit<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const WRAPS: &str = "it turns negative, which misleads clients that compare versions";
        let (name, uses, outcome) = match self.counter {
            Counter::Sequence => (
                "sequence number (cversion)",
                "creates of children",
                "sequential creates there fail with NodeExists",
            ),
            Counter::DataVersion => ("data version", "changes", WRAPS),
            Counter::AclVersion => ("ACL version", "changes", WRAPS),
        };
        let (path, millions) = (self.path, (i32::MAX - self.value) / 1_000_000 + 1);
        write!(
            f,
            "the {name} of {path:?} nears 2^31: within {millions} million more {uses}, {outcome}; \
             delete the node and create it again, or move its clients to a new one"
        )
    }
}
