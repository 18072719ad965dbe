//! Each target has `run`, which gives `None` for input that is refused, and `seeds`.

pub mod client;
pub mod config;
pub mod election;
pub mod history;
pub mod java;
pub mod log;
pub mod quorum;
pub mod security;
pub mod shell;
pub mod snapshot;
