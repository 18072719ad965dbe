//! Replies that ZooKeeper's Java client, left at its defaults, answers by dropping the connection.

use jute::{Decode, MultiHeader, OpCode, Text};

use super::outbox::Outbox;
use super::request::Request;
use crate::meter::{LongReply, Traffic};

/// The default of `jute.maxbuffer`, which each client sets for itself.
const DEFAULT_CLIENT_LIMIT: u64 = 0xfffff;
const MAX_PATH_CHARACTERS: usize = 256;

/// Only a connection's first long frame is noted: a client that outlives it accepts long ones.
#[derive(Default)]
pub struct LongReplyNote {
    is_made: bool,
}

impl LongReplyNote {
    /// Call it after each frame.
    #[inline]
    pub fn note(
        &mut self,
        outbox: &Outbox,
        traffic: &mut Traffic,
        subject: impl FnOnce() -> String,
    ) {
        let bytes = outbox.last_frame_bytes();
        if bytes > DEFAULT_CLIENT_LIMIT && !std::mem::replace(&mut self.is_made, true) {
            let subject = subject();
            traffic.long_reply = Some(LongReply { bytes, subject }.into());
        }
    }
}

pub fn subject_of(request: &Request) -> String {
    let path = |path: Option<Text>| quoted(&path.unwrap_or_default());
    let own = || path(Option::<Text>::decode(&request.body).ok().flatten());
    match request.header.opcode {
        OpCode::GET_CHILDREN | OpCode::GET_CHILDREN2 => format!("the children of {}", own()),
        OpCode::GET_DATA => format!("the data of {}", own()),
        OpCode::GET_ACL => format!("the ACL of {}", own()),
        OpCode::GET_EPHEMERALS => format!("the ephemerals under {}", own()),
        OpCode::MULTI | OpCode::MULTI_READ => {
            let first = <(MultiHeader, Option<Text>)>::decode(&request.body);
            format!(
                "a multi that begins with {}",
                path(first.ok().and_then(|it| it.1))
            )
        }
        _ => format!("a request for {}", own()),
    }
}

pub fn quoted(path: &str) -> String {
    match path.char_indices().nth(MAX_PATH_CHARACTERS) {
        Some((end, _)) => format!("{:?}...", &path[..end]),
        None => format!("{path:?}"),
    }
}
