//! Clients that do not read cost only themselves.

use super::*;

const RECURSIVE: i32 = 1;

fn watcher_of(server: &mut Server, path: &str) -> Client {
    let mut watcher = server.connect();
    watcher.send(OpCode::ADD_WATCH, (path, RECURSIVE));
    watcher.run(server);
    watcher
}

fn events_of(client: &Client) -> usize {
    client.frames().filter(|it| it.0.xid == EVENT_XID).count()
}

#[test]
fn events_are_kept_once_and_only_the_furthest_behind_are_closed() {
    let server = &mut Server::new("ironkeeper.clientBufferMb=1", 64 << 20);
    let (writer, path) = (&mut server.connect(), format!("/{}", "x".repeat(500_000)));
    let mut stalled = Vec::from_iter((0..20).map(|_| watcher_of(server, "/")));
    let [mut reading, mut paused] = ["/", "/small"].map(|it| watcher_of(server, it));
    server.write(writer, create("/small", b""));
    server.write(writer, create(&path, b""));
    let mut change = |server: &mut Server, times| {
        for _ in 0..times {
            server.write(writer, set_data(&path, b""));
            reading.run(server);
        }
    };

    // Twenty copies of these would be far beyond the 32 MiB that events may take.
    change(server, 50);
    let mut resumed = stalled.pop().unwrap();
    resumed.run(server);
    assert_eq!((events_of(&resumed), resumed.is_closed), (52, false));

    change(server, 30);
    for mut client in stalled {
        client.run(server);
        assert_eq!((events_of(&client), client.is_closed), (0, true));
    }
    for (client, events) in [(&mut reading, 82), (&mut resumed, 82), (&mut paused, 1)] {
        client.run(server);
        assert_eq!((events_of(client), client.is_closed), (events, false));
    }
}

#[test]
fn a_client_that_does_not_read_holds_neither_versions_nor_the_limit_on_writes() {
    let (server, data) = (&mut Server::new("", 0), vec![0; 300_000]);
    let client = &mut server.connect();
    server.write(client, create("/node", &data));
    // Short replies let more and more reads go between writes.
    for (path, reads) in [("/", 1), ("/", 2), ("/", 4), ("/node", 4)] {
        client.run(server);
        client.send(OpCode::SET_DATA, set_data("/node", &data));
        (0..reads).for_each(|_| client.send(OpCode::GET_DATA, (path, false)));
        client.send(OpCode::SET_DATA, set_data("/node", &data));
        client.poll(server, false);
        assert_eq!(server.submitted.len(), 2);
        (0..2).for_each(|_| server.commit(|_| {}));
    }
    while client.poll(server, false) {}
    assert!(!client.transport.output.unsent().is_empty());
    server.flush_if_due();
    assert!(!server.tree.is_flush_behind());
    assert_eq!(server.service.meter.outstanding_requests(), 0);
}

/// A read once waited for the latest transaction's events, while ever later ones were published.
#[test]
fn nothing_is_published_while_a_read_waits_for_the_fan_out() {
    let server = &mut Server::new("", 64 << 20);
    let (writer, fan_out) = (&mut server.connect(), server.service.fan_out.clone());
    let [mut reader, mut leaver] = ["/unrelated"; 2].map(|it| watcher_of(server, it));
    (0..100).for_each(|_| writer.send(OpCode::SET_DATA, set_data("/", b"")));
    writer.run(server);
    (0..100).for_each(|_| server.commit(|_| {}));
    // Others' events keep neither the writes waiting, nor this client's requests unread.
    let (next, _) = reader.transport.poll(&mut Vec::new(), Instant::now());
    assert!(matches!(next, Next::Wait { read: true, .. }));
    assert!(!fan_out.is_behind());

    leaver.send(OpCode::PING, ());
    leaver.poll(server, true);
    assert!(fan_out.is_behind());
    leaver.transport.connection.clean_up();
    assert!(!fan_out.is_behind());

    reader.send(OpCode::PING, ());
    reader.poll(server, true);
    assert_eq!((reader.frames().count(), fan_out.is_behind()), (1, true));
    assert!(!reader.transport.has_bulk_work());
    reader.run(server);
    assert_eq!((reader.frames().count(), fan_out.is_behind()), (2, false));
}
