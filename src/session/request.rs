//! A client's request. A write is decoded as its frame arrives.
//!
//! A malformed write is refused here. The checks that need the tree are the leader's, in
//! `tree/txn/validate.rs`.

use std::borrow::Cow;
use std::time::Instant;

use bytes::{Buf, Bytes};
use jute::{AclEntry, Buffer, Decode, ErrorCode, Multi, OpCode, Read, RequestHeader, Text, Write};

use super::budget::FREE_BYTES;
use super::submission::{DecodedMulti, decode};
use super::write_reply::ReplyShape;

const MAX_COMMAND_BYTES: usize = 16 << 10;

/// What a connection's session is to the other servers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SessionKind {
    /// There are no other servers.
    Standalone,
    Global,
    /// Only this server knows the session. An upgradable one turns global with its first ephemeral.
    Local {
        upgradable: bool,
    },
    /// The other servers cannot be reached.
    ReadOnly,
}

pub struct Request {
    /// As the client has sent it. The header, and so a transaction, has its lower 32 bits.
    pub xid: i64,
    pub header: RequestHeader,
    pub body: Bytes,
    pub route: Route,
    pub received: Instant,
    /// The memory that the request is charged for, its decoded form included.
    pub bytes: usize,
    /// The operations of a multi, until that is submitted.
    pub multi: Option<DecodedMulti>,
    pub shape: ReplyShape,
    pub has_keeper_write: bool,
    /// The throttle may not refuse such a write, since later ones are routed as a global session's.
    pub upgrades_session: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// Answered by its transaction.
    Write,
    /// A `sync`, or the end of a local session: submitted alone, and answered once it is released.
    Barrier,
    /// Answered by this server, in a time that does not depend on the tree's shape.
    Quick,
    /// Answered by this server, before any later request goes ahead.
    Local,
    /// Like `Local`, but answered outside every lock, since a SASL step may block.
    Sasl,
    /// Like `Sasl`: an operator's command, which may wait for other members.
    Command,
    Refused(ErrorCode),
}

impl Request {
    /// `None` if the frame is too short for a header.
    #[inline]
    pub fn decode(
        mut frame: Bytes,
        has_wide_xid: bool,
        kind: &mut SessionKind,
        received: Instant,
    ) -> Option<Self> {
        let upper_bytes = usize::from(has_wide_xid) * size_of::<i32>();
        let (header, body) = RequestHeader::split(frame.get(upper_bytes..)?).ok()?;
        let xid = match has_wide_xid {
            true => i64::decode(&frame).ok()?,
            false => header.xid.into(),
        };
        let route = match (header.opcode, *kind) {
            (OpCode::GET_DATA | OpCode::EXISTS | OpCode::PING, _) => Route::Quick,
            (OpCode::CLOSE_SESSION, SessionKind::Local { .. } | SessionKind::ReadOnly) => {
                Route::Barrier
            }
            (opcode, SessionKind::ReadOnly)
                if opcode == OpCode::SYNC || is_client_write(opcode) =>
            {
                Route::Refused(ErrorCode::NOT_READ_ONLY)
            }
            (OpCode::SYNC, _) if Read::decode(OpCode::SYNC, body).is_ok() => Route::Barrier,
            (opcode, _) if is_client_write(opcode) => Route::Write,
            (OpCode::SASL, _) if Buffer::decode(body).is_ok() => Route::Sasl,
            (OpCode::COMMAND, _) if is_command(body) => Route::Command,
            _ => Route::Local,
        };
        frame.advance(frame.len() - body.len());
        let mut request = Self {
            xid,
            header,
            bytes: frame.len(),
            body: frame,
            route,
            received,
            multi: None,
            shape: ReplyShape::default(),
            has_keeper_write: false,
            upgrades_session: false,
        };
        if route == Route::Write {
            let before = *kind;
            request.decode_write(kind);
            request.upgrades_session = *kind != before;
        }
        Some(request)
    }

    fn decode_write(&mut self, kind: &mut SessionKind) {
        let opcode = self.header.opcode;
        let refusal = if opcode == OpCode::MULTI {
            let multi = DecodedMulti::decode(self.body.clone());
            let write = multi.borrow_dependent().as_ref().ok();
            let refusal = refuse_before_submit(opcode, write, kind);
            self.shape = write.map(ReplyShape::of).unwrap_or_default();
            self.has_keeper_write = write.is_some_and(Write::has_keeper_operation);
            // The budget admitted the frame by its length, so a far longer decoded form may not wait.
            if let Some(extra @ ..=FREE_BYTES) = write.map(decoded_bytes) {
                (self.bytes, self.multi) = (self.bytes + extra, Some(multi));
            }
            refusal
        } else {
            self.has_keeper_write = opcode.is_keepers();
            refuse_before_submit(opcode, decode(opcode, &self.body).as_ref().ok(), kind)
        };
        if let Err(error) = refusal {
            self.route = Route::Refused(error);
        }
    }
}

/// Refuses the writes that get no zxid, and upgrades a local session that needs it.
fn refuse_before_submit(
    opcode: OpCode,
    write: Option<&Write>,
    kind: &mut SessionKind,
) -> Result<(), ErrorCode> {
    // As in Java, a malformed multi uses a zxid and any other malformed write does not.
    if *kind == SessionKind::Standalone && (write.is_some() || opcode == OpCode::MULTI) {
        return Ok(());
    }
    let write = write.ok_or(ErrorCode::MARSHALLING_ERROR)?;
    // No library sends a null ACL in a multi or a stray negative TTL, and no leader accepts them.
    let mut creates = write.operations().iter().filter_map(Write::as_create);
    match (write, *kind) {
        (Write::Multi(_), _) if creates.any(|create| create.acl.is_none()) => {
            return Err(ErrorCode::MARSHALLING_ERROR);
        }
        (Write::CreateTtl(it), _) if !it.create.mode.has_ttl() && it.ttl_ms < 0 => {
            return Err(ErrorCode::BAD_ARGUMENTS);
        }
        (_, SessionKind::Local { upgradable }) if write.creates_ephemeral() => match upgradable {
            true => *kind = SessionKind::Global,
            false => return Err(ErrorCode::EPHEMERAL_ON_LOCAL_SESSION),
        },
        _ => {}
    }
    Ok(())
}

fn is_command(body: &[u8]) -> bool {
    body.len() <= MAX_COMMAND_BYTES && <&[u8]>::decode(body).is_ok()
}

fn is_client_write(opcode: OpCode) -> bool {
    opcode.is_write() && !matches!(opcode, OpCode::CREATE_SESSION | OpCode::RESTORE)
}

/// Short operations, ACL entries and text that is not UTF-8 take several times their length.
fn decoded_bytes(write: &Write) -> usize {
    let copied = |text: &Text| {
        if let Cow::Owned(it) = text {
            it.capacity()
        } else {
            0
        }
    };
    let acl = match write {
        Write::Multi(Multi(all)) => {
            return all.capacity() * size_of::<Write>()
                + all.iter().map(decoded_bytes).sum::<usize>();
        }
        other => other.as_create().and_then(|it| it.acl.as_ref()),
    };
    let ids = acl
        .into_iter()
        .flatten()
        .flat_map(|it| [&it.who.scheme, &it.who.id]);
    acl.map_or(0, Vec::capacity) * size_of::<AclEntry>()
        + ids.flatten().chain(write.path()).map(copied).sum::<usize>()
}
