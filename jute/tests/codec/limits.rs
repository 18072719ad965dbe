//! What input can make the parser spend: memory, copies and stack.

use allocation_counter::measure;
use ironkeeper_jute::*;

const HUGE: i32 = i32::MAX;

#[test]
fn a_huge_length_or_count_allocates_nothing() {
    let bytes = HUGE.to_bytes();
    let allocations = measure(|| {
        assert_eq!(Buffer::decode(&bytes), Err(Malformed::Truncated));
        assert_eq!(Text::decode(&bytes), Err(Malformed::Truncated));
        assert_eq!(Vec::<AclEntry>::decode(&bytes), Err(Malformed::Truncated));
        assert_eq!(
            TxnBody::decode(OpCode::MULTI, &bytes),
            Err(Malformed::Truncated)
        );
        assert_eq!(CloseSessionTxn::decode(&bytes), Err(Malformed::Truncated));
    });
    assert_eq!(allocations.count_total, 0);
}

#[test]
fn a_list_costs_what_it_holds_and_not_what_it_claims() {
    let cost = |count: i32| {
        let bytes = (count, ("/a", "/b")).to_bytes();
        measure(|| drop(Vec::<Text>::decode(&bytes))).bytes_total
    };
    assert!(cost(2) > 0);
    assert_eq!(cost(HUGE), cost(2));
}

#[test]
fn a_negative_length_other_than_null_is_invalid() {
    for length in [-2, i32::MIN] {
        assert_eq!(Buffer::decode(&length.to_bytes()), Err(Malformed::Invalid));
        assert_eq!(Text::decode(&length.to_bytes()), Err(Malformed::Invalid));
    }
}

#[test]
fn payloads_are_borrowed_from_the_input() {
    let bytes = ("/path", ("data", ANY_VERSION)).to_bytes();
    let request = SetDataRequest::decode(&bytes).unwrap();
    assert!(std::ptr::eq(request.path.unwrap().as_bytes(), &bytes[4..9]));
    assert!(std::ptr::eq(request.data.unwrap(), &bytes[13..17]));
}

#[test]
fn a_multi_refuses_what_it_may_not_hold() {
    let list = |opcode| {
        (
            MultiHeader::success(opcode),
            (MultiHeader::END, MultiHeader::END),
        )
            .to_bytes()
    };
    for opcode in [
        OpCode::MULTI,
        OpCode::MULTI_READ,
        OpCode::CLOSE_SESSION,
        OpCode::PING,
    ] {
        let bytes = list(opcode);
        assert_eq!(
            Write::decode(OpCode::MULTI, &bytes),
            Err(Malformed::Invalid)
        );
        assert_eq!(
            Read::decode(OpCode::MULTI_READ, &bytes),
            Err(Malformed::Invalid)
        );
    }
}

#[test]
fn a_multi_txn_refuses_a_multi_and_sessions() {
    for part in [
        TxnBody::Multi(vec![]),
        TxnBody::CreateSession(4000),
        TxnBody::CloseSession(CloseSessionTxn { paths: None }),
    ] {
        let bytes = vec![TxnPart(part)].to_bytes();
        assert_eq!(
            TxnBody::decode(OpCode::MULTI, &bytes),
            Err(Malformed::Invalid)
        );
    }
}
