//! All that a client sends: its frames are answered, and its writes applied here and by a follower.

use std::net::Ipv4Addr;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Instant;

use bytes::{BufMut, BytesMut};
use jute::*;

use crate::fixtures::{self, CONFIG};
use crate::samples;
use ironkeeper::session::{
    ClientService, Compressor, Connection, ConnectionId, Next, PendingConnect, Publisher,
    SaslReply, SessionKind, Transport,
};

pub fn run(input: &[u8]) -> Option<()> {
    let mut input = BytesMut::from(input);
    let limits = CONFIG.clients.clone();
    let frame = PendingConnect::take_frame(&mut input).ok()??;
    let handshake = ConnectRequest::decode(&frame).ok()?;
    let options = handshake.options;
    // A fuzzer finds no checksums, so it may also give the blocks' contents.
    if options.compression && handshake.last_zxid_seen == Zxid::ZERO {
        input = Compressor::default().compress(&input)[..].into();
    }
    let kind = match handshake.timeout_ms % 4 {
        0 => SessionKind::Standalone,
        1 => SessionKind::Local { upgradable: true },
        2 => SessionKind::ReadOnly,
        _ => SessionKind::Global,
    };
    let (mut leader, mut follower) = (fixtures::new_writer(), fixtures::new_writer());
    let service = ClientService::new(
        leader.tree().clone(),
        fixtures::rules(),
        limits,
        Arc::default(),
    );
    let (peer, now) = (Ipv4Addr::LOCALHOST.into(), Instant::now());
    let session = Touch {
        session: fixtures::SESSION,
        timeout_ms: 1,
    };
    let client = Connection::new(
        service.clone(),
        ConnectionId(1),
        session,
        kind,
        peer,
        options,
        now,
    );
    let mut transport = Transport::new(client.clone(), input, Vec::new());
    let mut replies = Vec::new();
    loop {
        let mut writes = Vec::new();
        let (next, traffic) = transport.poll(&mut writes, now);
        let from = (client.session, (peer, 0).into());
        service.meter.load.add(0, from, &traffic, now);
        let sent = transport.output.unsent().len();
        replies.extend_from_slice(transport.output.unsent());
        transport.on_written(sent, || now);
        match next {
            Next::Load => client.load().unwrap(),
            Next::Command => client.answer_command(&client.command()),
            Next::Sasl => client.answer_sasl(match String::from_utf8(client.sasl_token()) {
                Ok(id) => SaslReply::Authenticated(None, id),
                Err(_) => SaslReply::Failed,
            }),
            _ if sent > 0 || !writes.is_empty() => {}
            Next::Wait { .. } if is_woken(&client) => {}
            Next::Wait {
                read: false,
                timeout: None,
            } => panic!("it would wait for ever"),
            _ => break,
        }
        let is_local = matches!(kind, SessionKind::Local { .. } | SessionKind::ReadOnly);
        for mut write in writes {
            let opcode = write.header.opcode;
            if opcode == OpCode::SYNC || (opcode == OpCode::CLOSE_SESSION && is_local) {
                client.release_barrier();
                // A session that has turned global waits for a transaction instead.
                if opcode == OpCode::CLOSE_SESSION {
                    client.close();
                }
                continue;
            }
            let (staged, txn) = write
                .take_write(|it, write| fixtures::prepare(&mut leader, &it.credentials, write));
            Publisher::new(&service).publish(&mut leader, staged, Some(&client));
            fixtures::store_if_due(&mut leader);
            fixtures::follow(&mut follower, &txn);
        }
    }
    if !options.compression {
        check_replies(&replies);
    }
    client.clean_up();
    assert_eq!(service.watch_count(), 0);
    fixtures::check_stored(fixtures::flush(&mut leader));
    transport.input.bytes.is_empty().then_some(())
}

fn is_woken(client: &Connection) -> bool {
    let mut context = Context::from_waker(Waker::noop());
    let woken = pin!(client.inbox.wake.notified());
    woken.poll(&mut context).is_ready()
}

fn check_replies(mut output: &[u8]) {
    while !output.is_empty() {
        let reply;
        (reply, output) = <&[u8]>::split(output).unwrap();
        ReplyHeader::decode(reply).unwrap();
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let seed = |timeout_ms, reads_after, (wide_xids, compression): (bool, bool)| {
        let header = |opcode| {
            (
                Trailing(wide_xids.then_some(7)),
                RequestHeader { xid: 1, opcode },
            )
        };
        let mut bytes = Vec::new();
        let handshake = ConnectRequest {
            options: WireOptions {
                wide_xids,
                compression,
            },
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
    let mut blocks = seed(0, 5, (false, true));
    let requests = blocks.split_off(size_of::<i32>() + i32::decode(&blocks).unwrap() as usize);
    (&mut blocks[2 * size_of::<i32>()..]).put_i64(1);
    blocks.extend(Compressor::default().compress(&requests));
    let plain = [(0, 1), (1, 5), (2, 1), (3, 8)].map(|it| seed(it.0, it.1, (false, false)));
    [
        &plain[..],
        &[seed(0, 11, (true, false)), seed(3, 5, (true, true)), blocks],
    ]
    .concat()
}
