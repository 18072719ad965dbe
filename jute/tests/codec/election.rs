//! The election port's hello and notification.

use bytes::Bytes;
use ironkeeper_jute::*;

use crate::properties::mutations;
use crate::vectors::bytes;

const HELLO: &str = "ffffffffffff0000 0000000000000002 00000003 613a31";
/// The state, the leader, the zxid and the round.
const VOTE: &str = "00000001 0000000000000003 0000000400000005 0000000000000006";

fn hello(addresses: &[&str]) -> Hello {
    Hello {
        id: ServerId(2),
        addresses: addresses.iter().map(|it| it.to_string()).collect(),
    }
}

fn notification(epoch: i64, membership: &'static str) -> Notification {
    Notification {
        state: PeerState::FOLLOWING,
        vote: Vote {
            epoch,
            zxid: Zxid(0x4_0000_0005),
            leader: ServerId(3),
        },
        round: 6,
        membership: Bytes::from(membership),
        sender: PeerInfo::default(),
    }
}

fn whole_notification() -> Vec<u8> {
    bytes(&format!("{VOTE} 0000000000000007 00000002 00000002 6869"))
}

#[test]
fn a_hello_has_a_version_for_one_address_and_another_for_several() {
    let several = "ffffffffffff0001 0000000000000002 00000007 613a31 7c 623a32";
    for (hello, fields) in [(hello(&["a:1"]), HELLO), (hello(&["a:1", "b:2"]), several)] {
        assert_eq!(hello.to_bytes(), bytes(fields));
        assert_eq!(Hello::decode(&bytes(fields)), Ok(hello));
    }
}

#[test]
fn the_oldest_hello_is_a_bare_id() {
    let input = bytes("0000000000000002 ff");
    assert_eq!(Hello::split(&input), Ok((hello(&[]), &[0xff][..])));
}

#[test]
fn a_hello_that_is_cut_short_asks_for_more() {
    let input = bytes(HELLO);
    for length in 0..input.len() {
        assert_eq!(Hello::decode(&input[..length]), Err(Malformed::Truncated));
    }
}

#[test]
fn a_bad_hello_is_refused_before_its_address_comes() {
    let start = |version: i64, length: i32| Hello::decode(&((version, 2_i64), length).to_bytes());
    assert_eq!(start(-65536, 2048), Err(Malformed::Truncated));
    for (version, length) in [(-65536, 2049), (-65536, 0), (-65535, -1), (-65534, 3)] {
        assert_eq!(start(version, length), Err(Malformed::Invalid));
    }
}

#[test]
fn a_notification_ends_with_its_membership_and_what_follows_is_ignored() {
    let mut input = whole_notification();
    assert_eq!(notification(7, "hi").to_bytes(), input);
    input.extend(b"more");
    assert_eq!(Notification::decode(&input), Ok(notification(7, "hi")));
}

#[test]
fn older_notifications_lack_the_membership_or_the_epoch_too() {
    for (rest, epoch) in [
        ("", 4),
        ("0000000000000007 00000000", 7),
        ("0000000000000007 00000001 00000000", 7),
    ] {
        let input = bytes(&format!("{VOTE} {rest}"));
        assert_eq!(Notification::decode(&input), Ok(notification(epoch, "")));
    }
}

#[test]
fn a_notification_needs_its_whole_vote_and_the_membership_that_it_announces() {
    let input = whole_notification();
    for length in (0..28).chain(40..input.len()) {
        let outcome = Notification::decode(&input[..length]);
        assert_eq!(outcome, Err(Malformed::Truncated), "{length} bytes");
    }
}

#[test]
fn votes_are_ordered_by_epoch_then_zxid_then_id() {
    let votes = [(1, 9, 9), (2, 1, 9), (2, 2, 1), (2, 2, 2)].map(|(epoch, zxid, id)| Vote {
        epoch,
        zxid: Zxid(zxid),
        leader: ServerId(id),
    });
    assert!(Vote::NOBODY < votes[0] && votes.is_sorted());
}

#[test]
fn a_damaged_message_is_refused_or_read_as_another() {
    for seed in 0..200 {
        for input in mutations(seed, &whole_notification()) {
            if let Ok(read) = Notification::decode(&input) {
                assert_eq!(Notification::decode(&read.to_bytes()), Ok(read));
            }
        }
        for input in mutations(seed, &bytes(HELLO)) {
            if let Ok(read) = Hello::decode(&input) {
                assert!(read.addresses.len() <= 4, "seed {seed}");
            }
        }
    }
}
