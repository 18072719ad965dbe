//! `ironkeeper history`, and the way into the past for `inspect`, `diff` and `restore`.

mod changes;
mod command;
mod moment;
mod past;
mod reader;

pub(super) use command::{Options, run};
pub use moment::{Moment, show_time};
pub(super) use past::Past;
pub(super) use reader::HistoryReader;
