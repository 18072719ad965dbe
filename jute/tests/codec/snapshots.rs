//! The body of a snapshot.

use ironkeeper_jute::*;

use crate::properties::mutations;
use crate::vectors::{OPEN_ACL, bytes};

const LIMIT: usize = 100;
const STAT: &str = "0000000000000001 0000000000000002 0000000000000003 0000000000000004 \
    00000005 00000006 00000007 0000000000000008 0000000000000009";
const END: &str = "00000001 2f";

fn node<'a>(path: &'a str, data: Buffer<'a>, acl: i64) -> SnapshotNode<'a> {
    let stat = StoredStat {
        czxid: Zxid(1),
        mzxid: Zxid(2),
        ctime: 3,
        mtime: 4,
        version: 5,
        cversion: 6,
        aversion: 7,
        ephemeral_owner: 8,
        pzxid: Zxid(9),
    };
    let path = path.into();
    SnapshotNode {
        path,
        data,
        acl,
        stat,
    }
}

fn body() -> Vec<u8> {
    bytes(&format!(
        "00000001 0000000000000008 00000fa0 \
         00000002 0000000000000001 {OPEN_ACL} 0000000000000002 ffffffff \
         00000000 00000000 ffffffffffffffff {STAT} \
         00000002 2f61 ffffffff 0000000000000001 {STAT} {END}"
    ))
}

/// Offers the parser `step` more bytes whenever it asks. Gives `None` if the input ends first.
fn parse(input: &[u8], step: usize) -> Result<Option<Vec<SnapshotItem<'_>>>, Malformed> {
    let (mut parser, mut items) = (SnapshotParser::new(LIMIT), Vec::new());
    let (mut start, mut end) = (0, 0);
    loop {
        match parser.next(&input[start..end])? {
            Some((SnapshotItem::End, _)) => return Ok(Some(items)),
            Some((item, size)) => {
                items.push(item);
                start += size;
            }
            None if end == input.len() => return Ok(None),
            None => end = input.len().min(end + step),
        }
    }
}

#[test]
fn a_body_gives_the_same_items_however_it_arrives() {
    let input = body();
    let items = vec![
        SnapshotItem::Count(1),
        SnapshotItem::Session(SessionId(8), 4000),
        SnapshotItem::Count(2),
        SnapshotItem::Acl(1, vec![AclEntry::OPEN]),
        SnapshotItem::Acl(2, vec![]),
        SnapshotItem::Node(node("", Some(b""), -1)),
        SnapshotItem::Node(node("/a", None, 1)),
    ];
    for step in 1..=input.len() {
        assert_eq!(parse(&input, step), Ok(Some(items.clone())));
    }
}

#[test]
fn a_node_is_written_as_it_is_read() {
    let fields = format!("00000002 2f61 00000001 78 0000000000000001 {STAT} {END}");
    let written = (node("/a", Some(b"x"), 1), SNAPSHOT_END).to_bytes();
    assert_eq!(written, bytes(&fields));
}

#[test]
fn both_tables_may_be_empty() {
    let input = bytes(&format!("00000000 00000000 {END}"));
    assert_eq!(parse(&input, 1), Ok(Some(vec![SnapshotItem::Count(0); 2])));
}

#[test]
fn a_body_that_breaks_off_has_no_end() {
    let input = body();
    for length in 0..input.len() {
        assert_eq!(parse(&input[..length], LIMIT), Ok(None), "{length} bytes");
    }
}

#[test]
fn a_negative_count_and_an_item_past_the_limit_are_refused() {
    for fields in [
        "ffffffff",
        "00000000 80000000",
        "00000000 00000000 00000100",
        "00000000 00000000 00000002 2f61 7fffffff",
    ] {
        assert!(parse(&bytes(fields), 1).is_err(), "{fields}");
    }
}

#[test]
fn a_damaged_body_ends_the_same_way_however_it_arrives() {
    let body = body();
    for input in (0..100).flat_map(|seed| mutations(seed, &body)) {
        let [slowly, at_once] = [7, input.len()].map(|step| parse(&input, step).ok());
        assert_eq!(slowly, at_once, "{}", hex::encode(&input));
    }
}
