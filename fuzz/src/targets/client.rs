//! All that a client sends: its frames are answered, and its writes applied here and by a follower.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Instant;

use bytes::BytesMut;
use jute::*;
use tokio_util::codec::Decoder;

use crate::fixtures::{self, CONFIG};
use crate::samples;
use ironkeeper::session::{
    Client, ClientId, Progress, Publication, SaslReply, Service, SessionKind, Turn,
};

pub fn run(input: &[u8]) -> Option<()> {
    let mut input = BytesMut::from(input);
    let limits = CONFIG.clients.clone();
    let handshake = FrameDecoder::new(limits.max_frame_bytes).decode(&mut input);
    let standing = match ConnectRequest::decode(&handshake.ok()??).ok()?.timeout_ms % 4 {
        0 => SessionKind::Standalone,
        1 => SessionKind::Local { upgradable: true },
        2 => SessionKind::ReadOnly,
        _ => SessionKind::Global,
    };
    let (mut leader, mut follower) = (fixtures::new_writer(), fixtures::new_writer());
    let service = Service::new(
        leader.tree().clone(),
        fixtures::rules(),
        limits,
        Arc::default(),
    );
    let (peer, now) = (Ipv4Addr::LOCALHOST.into(), Instant::now());
    let client = Client::new(
        service.clone(),
        ClientId(1),
        fixtures::SESSION,
        1,
        standing,
        peer,
        now,
    );
    loop {
        let (mut output, mut writes) = (Vec::new(), Vec::new());
        let (progress, _) = client.advance(&mut input, &mut output, &mut writes, now);
        check_replies(&output);
        match progress {
            Progress::Unloaded => client.load(Turn::Connection).unwrap(),
            Progress::Sasl => client.answer_sasl(match String::from_utf8(client.sasl_token()) {
                Ok(id) => SaslReply::Authenticated(None, id),
                Err(_) => SaslReply::Failed,
            }),
            Progress::Full => {}
            Progress::Blocked => assert!(!writes.is_empty(), "it would wait for ever"),
            _ if writes.is_empty() => break,
            _ => {}
        }
        let is_local = matches!(standing, SessionKind::Local { .. } | SessionKind::ReadOnly);
        for write in writes {
            let opcode = write.header.opcode;
            if opcode == OpCode::SYNC || (opcode == OpCode::CLOSE_SESSION && is_local) {
                client.release();
                // A session that has turned global waits for a transaction instead.
                if opcode == OpCode::CLOSE_SESSION {
                    client.close();
                }
                continue;
            }
            let decoded = Write::decode(opcode, &write.body);
            let (staged, txn) = fixtures::prepare(&mut leader, &write.credentials, decoded);
            let published = Publication::new(&service).publish(&mut leader, staged, Some(&client));
            published.unwrap();
            fixtures::store_if_due(&mut leader);
            fixtures::follow(&mut follower, &txn);
        }
    }
    client.leave();
    assert_eq!(service.watch_count(), 0);
    fixtures::check_stored(fixtures::flush(&mut leader));
    input.is_empty().then_some(())
}

fn check_replies(mut output: &[u8]) {
    while !output.is_empty() {
        let reply;
        (reply, output) = <&[u8]>::split(output).unwrap();
        ReplyHeader::decode(reply).unwrap();
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let header = |opcode| RequestHeader { xid: 1, opcode };
    let seed = |timeout_ms, reads_after| {
        let mut bytes = Vec::new();
        let handshake = ConnectRequest {
            protocol_version: 0,
            last_zxid_seen: Zxid::ZERO,
            timeout_ms,
            session: SessionId::NONE,
            password: None,
            read_only: Trailing(Some(false)),
        };
        put_frame(&mut bytes, handshake);
        let auth = AuthRequest {
            unused_type: 0,
            scheme: Some("digest".into()),
            credential: Some(b"ann:password"),
        };
        put_frame(&mut bytes, (header(OpCode::AUTH), auth));
        for (number, write) in samples::writes().into_iter().enumerate().skip(1) {
            put_frame(&mut bytes, (header(write.opcode()), write));
            for read in samples::reads().iter().filter(|_| number == reads_after) {
                put_frame(&mut bytes, (header(read.opcode()), read));
            }
        }
        bytes
    };
    vec![seed(0, 1), seed(1, 5), seed(2, 1), seed(3, 8)]
}
