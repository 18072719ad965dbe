//! Names and sockets, for every port of the server.

pub mod dns;
mod listen;
mod lookups;
mod thread_pool;

pub use listen::listen;
pub use thread_pool::ThreadPool;
