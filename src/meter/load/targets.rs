//! The nodes that a request is about.

use jute::{Decode, MultiHeader, OpCode, Read, Text, Write};

use crate::meter::Operation;

/// A longer path counts only towards its ancestors, and is cut in the list of slow requests.
pub const MAX_PATH_BYTES: usize = 256;
/// A longer multi counts for its first path, since decoding it again would hold up other clients.
const MAX_MULTI_BYTES: usize = 64 << 10;

pub struct Target<'a> {
    pub path: Text<'a>,
    /// The path of a sequential create is only the beginning of a name.
    pub is_prefix: bool,
}

/// One for each operation of a multi, apart from its checks. A malformed request has none.
pub fn all(opcode: OpCode, body: &[u8]) -> Vec<Target<'_>> {
    let whole = |path| Target {
        path,
        is_prefix: false,
    };
    let first = || Vec::from_iter(first_path(opcode, body).map(whole));
    if matches!(opcode, OpCode::MULTI | OpCode::MULTI_READ) && body.len() > MAX_MULTI_BYTES {
        return first();
    }
    if let Ok(write) = Write::decode(opcode, body) {
        let changes = write.operations().iter();
        let changes = changes.filter(|it| !it.opcode().is_check() || opcode.is_check());
        let targets = changes.filter_map(|change| {
            let is_prefix = change.as_create().is_some_and(|it| it.mode.is_sequential());
            let path = change.path()?.clone();
            Some(Target { path, is_prefix })
        });
        return targets.collect();
    }
    if opcode == OpCode::MULTI_READ
        && let Ok(Read::MultiRead(reads)) = Read::decode(opcode, body)
    {
        let targets = reads
            .0
            .iter()
            .filter_map(|read| Some(whole(read.target()?.0.clone())));
        return targets.collect();
    }
    first()
}

/// Reads no further than that path. The bodies of other requests may hold passwords.
pub fn first_path(opcode: OpCode, body: &[u8]) -> Option<Text<'_>> {
    match opcode {
        OpCode::MULTI | OpCode::MULTI_READ => Some(<(MultiHeader, Text)>::decode(body).ok()?.1),
        OpCode::RECONFIG | OpCode::SET_WATCHES | OpCode::SET_WATCHES2 => None,
        OpCode::CREATE_SESSION | OpCode::CLOSE_SESSION | OpCode::PING | OpCode::WHO_AM_I => None,
        _ if Read::has_opcode(opcode) || Write::has_opcode(opcode) => Text::decode(body).ok(),
        _ => None,
    }
}

/// As ZooKeeper's clients name the operations.
pub fn operation_name(opcode: OpCode) -> &'static str {
    match opcode {
        OpCode::GET_ACL => "getACL",
        OpCode::GET_ALL_CHILDREN_NUMBER => "getAllChildrenNumber",
        OpCode::GET_EPHEMERALS => "getEphemerals",
        OpCode::ADD_WATCH => "addWatch",
        OpCode::CHECK_WATCHES => "checkWatches",
        OpCode::REMOVE_WATCHES => "removeWatches",
        OpCode::SET_WATCHES | OpCode::SET_WATCHES2 => "setWatches",
        OpCode::AUTH => "auth",
        OpCode::WHO_AM_I => "whoAmI",
        _ => Operation::ALL[Operation::of(opcode) as usize].1,
    }
}
