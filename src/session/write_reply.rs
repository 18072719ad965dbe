//! The reply to a write. The request decides its shape, and the transaction's outcome fills it in.

use bytes::BufMut;
use jute::{CreateMode, Encode, MultiHeader, OpCode, Trailing, Write, Zxid};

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
        Self(operations.0.iter().filter_map(has_stat).collect())
    }

    /// For a write that was not refused as a whole. Says whether the outcome is one that this
    /// request can have. If not, nothing is queued.
    pub fn reply(
        &self,
        outbox: &mut Outbox,
        (xid, opcode): (i64, OpCode),
        zxid: Zxid,
        outcome: &Outcome,
    ) -> bool {
        match (opcode, outcome) {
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

/// Like [`ReplyShape::reply`], for a write with one of ClickHouse Keeper's operations. Its
/// transaction is a multi, even if the operation has come alone.
pub fn reply_as_keeper(
    outbox: &mut Outbox,
    xid: i64,
    zxid: Zxid,
    write: &Write,
    outcome: &Outcome,
) -> bool {
    let results = Vec::from_iter(outcome.by_operation(write));
    match (write, &results[..]) {
        _ if results.len() < write.operations().len() => return false,
        (Write::Multi(_), _) => outbox.reply(xid, zxid, KeeperResults(&results)),
        (_, [(_, Effect::Failed(error))]) => outbox.refuse(xid, zxid, *error),
        _ => outbox.reply(xid, zxid, keeper_body(write)),
    }
    true
}

/// A `createIfNotExists` gives its path, whether or not it has created the node.
fn keeper_body<'a>(operation: &'a Write) -> impl Encode + 'a {
    Trailing(operation.as_create().and(operation.path()))
}

/// For a create in a multi. There the mode overrides the opcode (Java's `MultiOperationRecord`).
fn has_stat(operation: &Write) -> Option<bool> {
    let mode = operation.as_create()?.mode;
    let asks = matches!(operation, Write::Create2(_) | Write::CreateContainer(_));
    Some(asks || mode == CreateMode::CONTAINER || mode.has_ttl())
}

struct MultiResults<'a>(&'a [Effect], &'a ReplyShape);

impl Encode for MultiResults<'_> {
    fn encode(&self, out: &mut impl BufMut) {
        let mut has_stat = self.1.0.iter().copied();
        for effect in self.0 {
            put_result(out, effect, || has_stat.next());
        }
        MultiHeader::END.encode(out);
    }
}

struct KeeperResults<'a>(&'a [(&'a Write<'a>, &'a Effect)]);

impl Encode for KeeperResults<'_> {
    fn encode(&self, out: &mut impl BufMut) {
        for (operation, effect) in self.0 {
            let opcode = operation.opcode();
            if opcode.is_keepers() && !matches!(effect, Effect::Failed(_)) {
                (MultiHeader::success(opcode), keeper_body(operation)).encode(out);
            } else {
                put_result(out, effect, || has_stat(operation));
            }
        }
        MultiHeader::END.encode(out);
    }
}

/// Only a create asks `has_stat`.
#[inline]
fn put_result(out: &mut impl BufMut, effect: &Effect, has_stat: impl FnOnce() -> Option<bool>) {
    let success = MultiHeader::success;
    match effect {
        Effect::Created(path, stat) => match has_stat() {
            Some(true) => (success(OpCode::CREATE2), (&**path, stat)).encode(out),
            _ => (success(OpCode::CREATE), &**path).encode(out),
        },
        Effect::Changed(stat) | Effect::Reconfigured(_, stat) => {
            (success(OpCode::SET_DATA), stat).encode(out)
        }
        Effect::Deleted => success(OpCode::DELETE).encode(out),
        Effect::Passed => success(OpCode::CHECK).encode(out),
        Effect::Failed(error) => MultiHeader::failure(*error).encode(out),
    }
}
