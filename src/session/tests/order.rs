//! However the threads interleave, each client gets what one thread would have sent it.

use std::collections::BTreeMap;

use rand::prelude::*;

use super::super::watches::WatchKinds;
use super::*;
use crate::tree::path;

const PATHS: [&str; 4] = ["/a", "/a/b", "/a/b/c", "/d"];

/// A published change, and the length of its node's data afterwards.
struct Change {
    zxid: Zxid,
    kind: EventType,
    path: String,
    length: usize,
}

enum Sent {
    Write,
    GetData(&'static str, bool),
    Exists(&'static str),
    GetChildren(&'static str),
    AddWatch(&'static str, WatchKinds),
    RemoveWatches(&'static str),
}

/// A value's bytes follow from its length. Half of the values have a record of their own.
fn value(length: usize) -> Vec<u8> {
    vec![length as u8; length]
}

fn send_any(client: &mut Client, rng: &mut StdRng) -> Sent {
    let (path, data) = (*PATHS.choose(rng).unwrap(), value(rng.random_range(0..512)));
    let read = |watch| (path, watch);
    let (write, version) = (rng.random_range(0..4), ANY_VERSION);
    let (opcode, body, sent) = match rng.random_range(0..40) {
        0..16 => {
            let write = match write {
                0 => create(path, &data),
                1 => Write::Delete(VersionedPath {
                    path: Some(path.into()),
                    version,
                }),
                2 => Write::Multi(Multi(vec![set_data(path, b""), set_data(path, &data)])),
                _ => set_data(path, &data),
            };
            (write.opcode(), write.to_bytes(), Sent::Write)
        }
        16..32 => {
            let watch = rng.random();
            (
                OpCode::GET_DATA,
                read(watch).to_bytes(),
                Sent::GetData(path, watch),
            )
        }
        32..36 => (OpCode::EXISTS, read(true).to_bytes(), Sent::Exists(path)),
        36 => (
            OpCode::GET_CHILDREN,
            read(true).to_bytes(),
            Sent::GetChildren(path),
        ),
        37 => {
            let mode = rng.random_range(0..2);
            let sent = Sent::AddWatch(path, WatchKinds::from_mode(mode).unwrap());
            (OpCode::ADD_WATCH, (path, mode).to_bytes(), sent)
        }
        _ => (
            OpCode::REMOVE_WATCHES,
            (path, 3).to_bytes(),
            Sent::RemoveWatches(path),
        ),
    };
    client.last_xid += 1;
    let header = (8 + body.len() as i32, (client.last_xid, opcode));
    (client.transport.input.bytes).extend(header.to_bytes().into_iter().chain(body));
    sent
}

/// Replays the history beside a client's frames. Gives how many events it has checked.
fn check(client: &Client, sent: &[Sent], history: &[Change]) -> usize {
    let mut watches = BTreeMap::<&str, WatchKinds>::new();
    let mut lengths = BTreeMap::new();
    let (mut history, mut sent) = (history.iter().peekable(), (1..).zip(sent));
    let (mut events, mut count, mut last) = (Vec::new(), 0, Zxid::ZERO);
    for (header, body) in client.frames() {
        assert!(header.zxid >= last, "{header:?} follows {last}");
        last = header.zxid;
        if header.xid == EVENT_XID {
            let event = WatchEvent::decode(body).unwrap();
            events.push((header.zxid, event.kind, event.path.to_string()));
            continue;
        }
        let mut expected = Vec::new();
        while let Some(change) = history.next_if(|it| it.zxid <= header.zxid) {
            match change.kind {
                EventType::DELETED => drop(lengths.remove(&*change.path)),
                _ => drop(lengths.insert(&*change.path, change.length)),
            }
            let triggered = WatchKinds::triggered_by(change.kind);
            let mut is_watched = false;
            for (watched, held) in &mut watches {
                if *watched == change.path {
                    is_watched |= held.intersects(triggered);
                    *held -= triggered & WatchKinds::ONE_SHOT;
                } else if path::is_below(&change.path, watched) {
                    is_watched |= (*held & triggered).contains(WatchKinds::RECURSIVE);
                }
            }
            expected.extend(is_watched.then(|| (change.zxid, change.kind, change.path.clone())));
        }
        count += events.len();
        assert_eq!(std::mem::take(&mut events), expected, "before {header:?}");

        let (xid, request) = sent.next().unwrap();
        assert_eq!(header.xid, xid);
        let mut watch = |path, kinds| *watches.entry(path).or_default() |= kinds;
        match *request {
            Sent::GetData(path, is_watching) => {
                let data = Buffer::split(body).ok().map(|it| it.0.unwrap().to_vec());
                assert_eq!(data, lengths.get(path).copied().map(value), "{header:?}");
                if is_watching && data.is_some() {
                    watch(path, WatchKinds::DATA);
                }
            }
            Sent::Exists(path) => watch(path, WatchKinds::DATA),
            Sent::GetChildren(path) if lengths.contains_key(path) => watch(path, WatchKinds::CHILD),
            Sent::AddWatch(path, kinds) => watch(path, kinds),
            Sent::RemoveWatches(path) => drop(watches.remove(path)),
            Sent::Write | Sent::GetChildren(_) => {}
        }
    }
    assert!(sent.next().is_none(), "a request has no reply");
    count
}

#[test]
fn replies_and_events_come_in_the_order_of_the_changes() {
    let (mut events, mut pinned_commits) = (0, 0);
    for seed in 0..40 {
        let rng = &mut StdRng::seed_from_u64(seed);
        // Without a cache, reads also meet versions whose data is only in storage.
        let server = &mut Server::new("", (seed as usize % 2) << 20);
        let mut clients = [(); 3].map(|()| (server.connect(), Vec::new()));
        let mut history = Vec::new();
        let mut commit = |server: &mut Server| {
            pinned_commits += usize::from(server.submitted[0].0.has_reads_in_flight());
            server.commit(|staged| {
                history.extend(staged.events().map(|(kind, path, node)| Change {
                    zxid: staged.header.zxid,
                    kind,
                    path: path.into(),
                    length: node.stat().data_length as usize,
                }))
            })
        };
        for _ in 0..1500 {
            let (client, sent) = clients.choose_mut(rng).unwrap();
            match rng.random_range(0..20) {
                0..5 => sent.push(send_any(client, rng)),
                5..9 => drop(client.poll(server, rng.random())),
                9 => drop(server.service.fan_out.step()),
                10 => drop(server.tree.tree().request_flush()),
                11..14 => server.flush_if_due(),
                _ if server.submitted.is_empty() || server.tree.is_flush_behind() => {}
                _ => commit(server),
            }
        }
        loop {
            clients.iter_mut().for_each(|it| it.0.run(server));
            if server.submitted.is_empty() {
                break;
            }
            commit(server);
        }
        for (client, sent) in &clients {
            events += check(client, sent, &history);
        }
        assert_eq!(server.service.meter.outstanding_requests(), 0);
    }
    assert!(
        events > 2000 && pinned_commits > 500,
        "{events} {pinned_commits}"
    );
}
