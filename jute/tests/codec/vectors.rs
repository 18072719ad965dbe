//! Exact bytes, in hexadecimal with a space between fields.

use ironkeeper_jute::*;

pub const TXN_HEADER: &str = "0100000000000002 00000003 0000000400000005 0000000000000006";
const DIGEST: &str = "00000002 fedcba9876543210";
pub const OPEN_ACL: &str = "00000001 0000001f 00000005 776f726c64 00000006 616e796f6e65";

pub fn bytes(fields: &str) -> Vec<u8> {
    hex::decode(fields.replace(' ', "")).unwrap()
}

/// Asserts that a value and its bytes turn into each other.
macro_rules! assert_vector {
    ($value:expr, $($fields:tt)+) => {{
        let (bytes, value) = (bytes(&format!($($fields)+)), $value);
        assert_eq!(hex::encode(value.to_bytes()), hex::encode(&bytes));
        assert_eq!(Decode::split(&bytes), Ok((value, &[][..])));
    }};
}

fn txn(body: TxnBody<'_>) -> Txn<'_> {
    Txn {
        header: TxnHeader {
            session: SessionId(0x0100_0000_0000_0002),
            cxid: 3,
            zxid: Zxid(0x4_0000_0005),
            time_ms: 6,
        },
        body,
        digest: Some(TxnDigest {
            version: 2,
            tree: 0xfedc_ba98_7654_3210,
        }),
    }
}

fn without_digest(txn: Txn<'_>) -> Txn<'_> {
    Txn {
        digest: None,
        ..txn
    }
}

fn new_node() -> NewNode<'static> {
    NewNode {
        path: "/a".into(),
        data: Some(b"x"),
        acl: vec![AclEntry::OPEN],
    }
}

#[test]
fn null_differs_from_empty() {
    assert_vector!(Buffer::None, "ffffffff");
    assert_vector!(Buffer::Some(b""), "00000000");
    assert_vector!(None::<Text>, "ffffffff");
    assert_vector!(Some(Text::from("")), "00000000");
    assert_vector!(None::<Vec<i32>>, "ffffffff");
    assert_vector!(Some(Vec::<i32>::new()), "00000000");
}

#[test]
fn null_is_invalid_where_a_value_is_required() {
    let null = bytes("ffffffff");
    assert_eq!(Text::decode(&null), Err(Malformed::Invalid));
    assert_eq!(Vec::<i32>::decode(&null), Err(Malformed::Invalid));
}

#[test]
fn odd_input_reads_as_it_does_in_java() {
    assert_eq!(bool::decode(&bytes("02")), Ok(true));
    assert_eq!(Vec::<i32>::decode(&bytes("fffffffe")), Ok(vec![]));
    assert_eq!(
        Text::decode(&bytes("00000002 2fff")),
        Ok("/\u{fffd}".into())
    );
    assert_eq!(i32::decode(&bytes("00000007 aabb")), Ok(7));
}

#[test]
fn connect_request_with_and_without_its_last_byte() {
    let request = |read_only| ConnectRequest {
        options: WireOptions::default(),
        last_zxid_seen: Zxid(1),
        timeout_ms: 4000,
        session: SessionId(2),
        password: Some(b"pw"),
        read_only: Trailing(read_only),
    };
    let fields = "00000000 0000000000000001 00000fa0 0000000000000002 00000002 7077";
    assert_vector!(request(None), "{fields}");
    assert_vector!(request(Some(false)), "{fields} 00");
}

#[test]
fn create_request() {
    let header = RequestHeader {
        xid: 7,
        opcode: OpCode::CREATE2,
    };
    let request = CreateRequest {
        path: Some("/a".into()),
        data: Some(b"x"),
        acl: Some(vec![AclEntry::OPEN]),
        mode: CreateMode::EPHEMERAL_SEQUENTIAL,
    };
    assert_vector!(
        (header, request),
        "00000007 0000000f 00000002 2f61 00000001 78 {OPEN_ACL} 00000003"
    );
}

#[test]
fn multi_request() {
    let node = |version| VersionedPath {
        path: Some("/a".into()),
        version,
    };
    assert_vector!(
        Multi(vec![
            Write::Check(node(4)),
            Write::Delete(node(ANY_VERSION))
        ]),
        "0000000d 00 ffffffff 00000002 2f61 00000004 \
         00000002 00 ffffffff 00000002 2f61 ffffffff \
         ffffffff 01 ffffffff"
    );
}

#[test]
fn stat() {
    let stat = Stat {
        czxid: Zxid(1),
        mzxid: Zxid(2),
        ctime: 3,
        mtime: 4,
        version: 5,
        cversion: 6,
        aversion: 7,
        ephemeral_owner: 8,
        data_length: 9,
        num_children: 10,
        pzxid: Zxid(11),
    };
    assert_vector!(
        stat,
        "0000000000000001 0000000000000002 0000000000000003 0000000000000004 \
         00000005 00000006 00000007 0000000000000008 00000009 0000000a 000000000000000b"
    );
}

#[test]
fn watch_event() {
    let header = ReplyHeader {
        xid: EVENT_XID,
        zxid: Zxid(9),
        error: ErrorCode::OK,
    };
    assert_vector!(
        (header, WatchEvent::new(EventType::DELETED, "/a")),
        "ffffffff 0000000000000009 00000000 00000002 00000003 00000002 2f61"
    );
}

#[test]
fn create_txn_with_and_without_a_digest() {
    let create = txn(TxnBody::Create(CreateTxn {
        node: new_node(),
        ephemeral: true,
        parent_cversion: 8,
    }));
    let fields = format!("{TXN_HEADER} 00000001 00000002 2f61 00000001 78 {OPEN_ACL} 01 00000008");
    assert_vector!(create.clone(), "{fields} {DIGEST}");
    assert_vector!(without_digest(create), "{fields}");
}

#[test]
fn create_ttl_txn() {
    assert_vector!(
        txn(TxnBody::CreateTtl(CreateTtlTxn {
            node: new_node(),
            parent_cversion: 8,
            ttl_ms: 9
        })),
        "{TXN_HEADER} 00000015 00000002 2f61 00000001 78 {OPEN_ACL} \
         00000008 0000000000000009 {DIGEST}"
    );
}

#[test]
fn multi_txn() {
    let parts = vec![
        TxnPart(TxnBody::Delete("/a".into())),
        TxnPart(TxnBody::Error(ErrorCode::NO_NODE)),
    ];
    assert_vector!(
        txn(TxnBody::Multi(parts)),
        "{TXN_HEADER} 0000000e 00000002 \
         00000002 00000006 00000002 2f61 \
         ffffffff 00000004 ffffff9b {DIGEST}"
    );
}

#[test]
fn close_session_txn_with_and_without_its_list_and_digest() {
    for (paths, list) in [
        (None, ""),
        (Some(vec![]), "00000000"),
        // As long as a digest.
        (Some(vec!["/abc".into()]), "00000001 00000004 2f616263"),
        // Begins as a digest does.
        (
            Some(vec!["/a".into(), "/b".into()]),
            "00000002 00000002 2f61 00000002 2f62",
        ),
    ] {
        let close = txn(TxnBody::CloseSession(CloseSessionTxn { paths }));
        assert_vector!(close.clone(), "{TXN_HEADER} fffffff5 {list} {DIGEST}");
        assert_vector!(without_digest(close), "{TXN_HEADER} fffffff5 {list}");
    }
}
