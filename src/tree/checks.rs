//! What the operations that only check a node ask of it. The leader runs them in a multi, and a
//! client's own server runs one that comes alone.

use jute::{ANY_VERSION, ErrorCode, Stat, Write};

/// `stat` is that of the check's node, if the node exists.
pub fn run_check(check: &Write, stat: Option<Stat>) -> Result<(), ErrorCode> {
    let has_version =
        |expected| stat.is_some_and(|it| [ANY_VERSION, it.version].contains(&expected));
    let passes = match (check, stat) {
        (Write::CheckNotExists(it), _) if has_version(it.version) => {
            return Err(ErrorCode::NODE_EXISTS);
        }
        (Write::CheckNotExists(_), _) => true,
        (_, None) => return Err(ErrorCode::NO_NODE),
        (Write::Check(it), _) => has_version(it.version),
        (Write::CheckStat(it), Some(stat)) => has_version(it.node.version) && it.matches(&stat),
        (other, _) => unreachable!("{:?} is no check", other.opcode()),
    };
    passes.then_some(()).ok_or(ErrorCode::BAD_VERSION)
}
