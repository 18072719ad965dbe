//! What must hold, judged from outside the servers. A check that fails panics.

mod ledger;
mod model;
mod server_checker;

pub use ledger::Ledger;
pub use model::{ALTERED_DATA, Model, Node, is_disowned, parent};
pub use server_checker::ServerChecker;
