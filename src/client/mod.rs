//! The one ZooKeeper client, for any server: sessions, pipelined requests and four-letter words.

mod four_letter_word;
mod session;
mod socket;

pub use four_letter_word::send_four_letter_word;
pub use session::{BadReply, Reply, Session};
pub use socket::MAX_DATA_BYTES;
