//! What must hold, judged from outside the servers. A check that fails panics.

mod auditor;
mod ledger;
mod model;

pub use auditor::Auditor;
pub use ledger::Ledger;
pub use model::Model;
