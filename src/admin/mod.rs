//! What operators ask a running server.

mod ban_list;
pub mod cluster;
mod commands;
pub mod control;
mod current_tree;
mod encoded;
mod four_letter_words;
mod hex;
mod http;
mod info;
pub mod members;
mod metrics;
mod metrics_server;
mod stat_json;
mod state;
mod status_page;
#[cfg(test)]
mod tests;
mod verify_steps;
mod visibility;

pub use commands::{AdminServerError, start_admin_server};
pub use encoded::Encoded;
pub use four_letter_words::four_letter_word_handler;
pub use hex::Hex;
pub use metrics_server::start_metrics_server;
pub use stat_json::{stat_fields, stat_json};
pub use state::{Admin, VERSION};
use state::{Cost, NOT_SERVING, RestoreRequest};
pub use status_page::record_timeline;
