//! The one ZooKeeper client, for any server: sessions, pipelined requests and four-letter words.

mod connection;
mod four_letter_word;
mod session;

pub use connection::MAX_DATA_BYTES;
pub use four_letter_word::send_four_letter_word;
pub use session::{BadReply, Reply, Session};
