//! What the system says about this process. What the system cannot tell is `None`.

use std::fs;
use std::time::UNIX_EPOCH;

use rustix::process::{Resource, getrlimit};
use rustix::time::{ClockId, clock_gettime};

use crate::server::status::Status;

pub fn open_files() -> Option<u64> {
    let listed = fs::read_dir("/dev/fd").ok()?.count() as u64;
    // One descriptor is the listing itself.
    listed.checked_sub(1)
}

pub fn max_files() -> Option<u64> {
    getrlimit(Resource::Nofile).current
}

pub fn resident_bytes() -> Option<u64> {
    memory_bytes(1)
}

fn memory_bytes(column: usize) -> Option<u64> {
    let pages = fs::read_to_string("/proc/self/statm").ok()?;
    Some(pages.split(' ').nth(column)?.parse::<u64>().ok()? * rustix::param::page_size() as u64)
}

/// The metrics that Prometheus's client libraries add, each with its name, type and help text.
#[rustfmt::skip]
pub fn standard_process_metrics(status: &Status) -> [(&'static str, &'static str, &'static str, Option<f64>); 6] {
    let cpu = clock_gettime(ClockId::ProcessCPUTime);
    let cpu = cpu.tv_sec as f64 + cpu.tv_nsec as f64 / 1e9;
    let started = status.started.and_then(|it| it.duration_since(UNIX_EPOCH).ok());
    let gauge = |name, help, value: Option<u64>| (name, "gauge", help, value.map(|it| it as f64));
    [
        ("process_cpu_seconds_total", "counter", "Processor time used.", Some(cpu)),
        gauge("process_start_time_seconds", "The start, since 1970.", started.map(|it| it.as_secs())),
        gauge("process_open_fds", "Open files.", open_files()),
        gauge("process_max_fds", "Files allowed.", max_files()),
        gauge("process_resident_memory_bytes", "Resident memory.", resident_bytes()),
        gauge("process_virtual_memory_bytes", "Address space in use.", memory_bytes(0)),
    ]
}
