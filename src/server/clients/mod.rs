//! The client ports.

mod acceptor;
mod loaders;
mod sasl;
mod socket;

pub use acceptor::serve;
pub use loaders::Loaders;
pub use socket::{ClientContext, EVENT_SENDERS, FourLetterWord, WordHandler};
