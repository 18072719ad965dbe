//! The client ports.

mod acceptor;
mod connection;
mod loaders;
mod sasl;

pub use acceptor::serve;
pub use connection::{ClientContext, Word, WordHandler};
pub use loaders::Loaders;
