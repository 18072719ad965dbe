//! The server's metrics, for `mntr` and for Prometheus.

mod certificates;
pub mod mntr;
mod namespaces;
mod process;
pub mod prometheus;
mod table;
