//! The drivers: they own the sockets, disks and clocks, and join the parts.

pub mod status;
