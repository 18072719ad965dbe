//! Zab, the protocol that puts transactions in one order and decides when they are committed.
//! No I/O. A standalone server runs its broadcast with a quorum of one.

mod history;

pub use history::{History, LogWrite};
