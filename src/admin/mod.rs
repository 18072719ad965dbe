//! What operators ask a running server.

mod commands;
mod http;
mod measurements;
mod prometheus;
mod scrape;
#[cfg(test)]
mod tests;
mod words;

pub use commands::{AdminServerError, start_commands};
pub use scrape::start_metrics;
pub use words::answer_word;

/// Tools take the ZooKeeper version from the start of this, and some insist on the date's form.
pub const VERSION: &str = concat!(
    "3.9.5-ironkeeper-",
    env!("CARGO_PKG_VERSION"),
    ", built on ",
    env!("IRONKEEPER_BUILD_TIME"),
    " UTC"
);
