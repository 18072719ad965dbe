//! The client ports.

mod acceptor;
mod loaders;
mod sasl;
mod socket;

pub use acceptor::serve;
pub use loaders::Loaders;
pub use socket::{BULK_TURNS_PER_THREAD, ClientContext, FourLetterWord, WordHandler};
