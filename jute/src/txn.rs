//! Transactions: the results of writes, in the bytes that go into logs and between servers.

use bytes::{BufMut, Bytes};

use crate::codec::invalid;
use crate::{
    AclEntry, Buffer, Decode, Encode, ErrorCode, Malformed, OpCode, Parsed, SessionId, Text,
    Trailing, Zxid,
};

records! {
    #[derive(Copy)]
    pub struct TxnHeader {
        session: SessionId,
        /// The xid of the request.
        cxid: i32,
        zxid: Zxid,
        /// The leader's wall clock.
        time_ms: i64,
    }

    /// The digest of the whole tree after a transaction.
    #[derive(Copy)]
    pub struct TxnDigest {
        version: i32,
        tree: u64,
    }

    /// The path includes any sequence number, and `auth` entries are already expanded.
    pub struct NewNode<'a> {
        path: Text<'a>,
        data: Buffer<'a>,
        acl: Vec<AclEntry<'a>>,
    }

    pub struct CreateTxn<'a> {
        node: NewNode<'a>,
        ephemeral: bool,
        parent_cversion: i32,
    }

    pub struct CreateContainerTxn<'a> {
        node: NewNode<'a>,
        parent_cversion: i32,
    }

    pub struct CreateTtlTxn<'a> {
        node: NewNode<'a>,
        parent_cversion: i32,
        ttl_ms: i64,
    }

    pub struct SetDataTxn<'a> {
        path: Text<'a>,
        data: Buffer<'a>,
        version: i32,
    }

    pub struct SetAclTxn<'a> {
        path: Text<'a>,
        acl: Vec<AclEntry<'a>>,
        aversion: i32,
    }

    pub struct CheckTxn<'a> {
        path: Text<'a>,
        /// Java stores the node's version plus one.
        version: i32,
    }
}

impl TxnDigest {
    pub const VERSION: i32 = 2;
}

by_opcode! {
    pub enum TxnBody<'a> {
        CREATE => Create(CreateTxn<'a>),
        CREATE2 => Create2(CreateTxn<'a>),
        CREATE_CONTAINER => CreateContainer(CreateContainerTxn<'a>),
        CREATE_TTL => CreateTtl(CreateTtlTxn<'a>),
        DELETE => Delete(Text<'a>),
        DELETE_CONTAINER => DeleteContainer(Text<'a>),
        SET_DATA => SetData(SetDataTxn<'a>),
        RECONFIG => Reconfig(SetDataTxn<'a>),
        SET_ACL => SetAcl(SetAclTxn<'a>),
        CHECK => Check(CheckTxn<'a>),
        /// If any part is an error, none takes effect.
        MULTI => Multi(Vec<TxnPart<'a>>),
        /// Carries the timeout in milliseconds.
        CREATE_SESSION => CreateSession(i32),
        CLOSE_SESSION => CloseSession(CloseSessionTxn<'a>),
        ERROR => Error(ErrorCode),
    }
}

impl TxnBody<'_> {
    /// The operations of a multi, or else the body itself.
    pub fn parts(&self) -> impl Iterator<Item = &Self> {
        let (parts, single) = match self {
            Self::Multi(parts) => (parts.as_slice(), None),
            single => (&[][..], Some(single)),
        };
        parts.iter().map(|part| &part.0).chain(single)
    }
}

/// One operation of a multi: its type, then its body wrapped in a buffer.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TxnPart<'a>(pub TxnBody<'a>);

impl<'a> Decode<'a> for TxnPart<'a> {
    fn parse(input: &'a [u8]) -> Parsed<'a, Self> {
        let (rest, (opcode, body)) = <(OpCode, &[u8])>::parse(input)?;
        if matches!(
            opcode,
            OpCode::MULTI | OpCode::CREATE_SESSION | OpCode::CLOSE_SESSION
        ) {
            return invalid(input);
        }
        match TxnBody::decode(opcode, body) {
            Ok(body) => Ok((rest, Self(body))),
            Err(_) => invalid(input),
        }
    }
}

impl Encode for TxnPart<'_> {
    fn encode(&self, out: &mut impl BufMut) {
        const USUAL_BYTES: usize = 256;
        let mut body = Vec::with_capacity(USUAL_BYTES);
        self.0.encode(&mut body);
        (self.0.opcode(), body.as_slice()).encode(out);
    }
}

/// Ephemerals to delete. Whatever else the session owns goes too.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CloseSessionTxn<'a> {
    /// Absent before ZooKeeper 3.6, and with `closeSessionTxn.enabled=false`.
    pub paths: Option<Vec<Text<'a>>>,
}

impl<'a> Decode<'a> for CloseSessionTxn<'a> {
    fn parse(input: &'a [u8]) -> Parsed<'a, Self> {
        // No list of two paths is as short as a digest, so the two cannot be confused.
        let only_digest =
            matches!(TxnDigest::split(input), Ok((it, [])) if it.version == TxnDigest::VERSION);
        if input.is_empty() || only_digest {
            return Ok((input, Self { paths: None }));
        }
        let (rest, paths) = Decode::parse(input)?;
        Ok((rest, Self { paths }))
    }
}

impl Encode for CloseSessionTxn<'_> {
    fn encode(&self, out: &mut impl BufMut) {
        Trailing(self.paths.as_ref()).encode(out);
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Txn<'a> {
    pub header: TxnHeader,
    pub body: TxnBody<'a>,
    pub digest: Option<TxnDigest>,
}

impl<'a> Decode<'a> for Txn<'a> {
    fn parse(input: &'a [u8]) -> Parsed<'a, Self> {
        let (rest, (header, opcode)) = Decode::parse(input)?;
        let (rest, body) = TxnBody::parse(opcode, rest)?;
        let (rest, Trailing(digest)) = Decode::parse(rest)?;
        let txn = Self {
            header,
            body,
            digest,
        };
        Ok((rest, txn))
    }
}

impl Encode for Txn<'_> {
    fn encode(&self, out: &mut impl BufMut) {
        (self.header, self.body.opcode()).encode(out);
        (&self.body, Trailing(self.digest)).encode(out);
    }
}

/// A transaction as its leader encoded it. Logs and peers get exactly these bytes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RawTxn {
    pub zxid: Zxid,
    pub bytes: Bytes,
}

impl RawTxn {
    /// Reads the header only.
    pub fn new(bytes: Bytes) -> Result<Self, Malformed> {
        Ok(Self {
            zxid: TxnHeader::decode(&bytes)?.zxid,
            bytes,
        })
    }

    pub fn opcode(&self) -> OpCode {
        <(TxnHeader, OpCode)>::decode(&self.bytes).map_or(OpCode::ERROR, |(_, opcode)| opcode)
    }
}
