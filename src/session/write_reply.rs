//! The reply to a write. The request decides its shape, and the transaction's outcome fills it in.

use bytes::BufMut;
use jute::{CreateMode, Encode, MultiHeader, OpCode, RequestHeader, Write, Zxid};

use super::outbox::Outbox;
use crate::tree::{Effect, Outcome};

/// For each create in a multi, whether its result has a stat. Of other writes the opcode says that.
#[derive(Default)]
pub struct ReplyShape(Box<[bool]>);

impl ReplyShape {
    pub fn of(write: &Write) -> Self {
        let Write::Multi(operations) = write else {
            return Self::default();
        };
        // Within a multi the mode overrides the opcode (Java's `MultiOperationRecord`).
        let has_stat = |operation: &Write| {
            let mode = operation.as_create()?.mode;
            let asks = matches!(operation, Write::Create2(_) | Write::CreateContainer(_));
            Some(asks || mode == CreateMode::CONTAINER || mode.has_ttl())
        };
        Self(operations.0.iter().filter_map(has_stat).collect())
    }

    /// Says whether the outcome is one that this request can have. If not, nothing is queued.
    pub fn reply(
        &self,
        outbox: &mut Outbox,
        RequestHeader { xid, opcode }: RequestHeader,
        zxid: Zxid,
        outcome: &Outcome,
    ) -> bool {
        match (opcode, outcome) {
            (_, Outcome::Single(Effect::Failed(error))) => outbox.refuse(xid, zxid, *error),
            (OpCode::MULTI, Outcome::Multi(effects)) => {
                outbox.reply(xid, zxid, MultiResults(effects, self))
            }
            (_, Outcome::Single(effect)) => match (opcode, effect) {
                (OpCode::CREATE, Effect::Created(path, _)) => outbox.reply(xid, zxid, &**path),
                (
                    OpCode::CREATE2 | OpCode::CREATE_CONTAINER | OpCode::CREATE_TTL,
                    Effect::Created(path, stat),
                ) => outbox.reply(xid, zxid, (&**path, stat)),
                (OpCode::SET_DATA | OpCode::SET_ACL, Effect::Changed(stat)) => {
                    outbox.reply(xid, zxid, stat)
                }
                (OpCode::RECONFIG, Effect::Reconfigured(text, stat)) => {
                    outbox.reply(xid, zxid, (&text[..], stat))
                }
                (OpCode::DELETE, Effect::Deleted) | (OpCode::CLOSE_SESSION, Effect::Passed) => {
                    outbox.reply(xid, zxid, ())
                }
                _ => return false,
            },
            (_, Outcome::Multi(_)) => return false,
        }
        true
    }
}

struct MultiResults<'a>(&'a [Effect], &'a ReplyShape);

impl Encode for MultiResults<'_> {
    fn encode(&self, out: &mut impl BufMut) {
        let (mut has_stat, success) = (self.1.0.iter(), MultiHeader::success);
        for effect in self.0 {
            match effect {
                Effect::Created(path, stat) if has_stat.next() == Some(&true) => {
                    (success(OpCode::CREATE2), (&**path, stat)).encode(out)
                }
                Effect::Created(path, _) => (success(OpCode::CREATE), &**path).encode(out),
                Effect::Changed(stat) | Effect::Reconfigured(_, stat) => {
                    (success(OpCode::SET_DATA), stat).encode(out)
                }
                Effect::Deleted => success(OpCode::DELETE).encode(out),
                Effect::Passed => success(OpCode::CHECK).encode(out),
                Effect::Failed(error) => MultiHeader::failure(*error).encode(out),
            }
        }
        MultiHeader::END.encode(out);
    }
}
