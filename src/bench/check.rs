//! Decides whether a session's replies are the ones that its requests must get.

use jute::{
    Buffer, Decode, EVENT_XID, ErrorCode, EventType, Malformed, OpCode, ReplyHeader, Stat, Text,
    WatchEvent, Zxid,
};

use super::multi;
use super::nodes::{Nodes, Request};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadReply {
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error("it has xid {found}, but {expected} is next")]
    OutOfOrder { expected: i32, found: i32 },
    #[error("its zxid went back from {before} to {now}")]
    ZxidWentBack { before: Zxid, now: Zxid },
    #[error("it has error code {}", .0.0)]
    Refused(ErrorCode),
    #[error("its data is not what the node holds")]
    WrongData,
    #[error("it names another node, {0:?}")]
    WrongPath(String),
    #[error("the node cannot have this stat: {0:?}")]
    WrongStat(Box<Stat>),
    #[error("the write is at zxid {now}, but the session had already written at {before}")]
    WriteNotApplied { before: Zxid, now: Zxid },
    #[error("its results do not match the multi's operations")]
    WrongResults,
    #[error("it is not the event that the watch must bring")]
    WrongEvent,
    #[error("the server refused the session")]
    NoSession,
}

/// Follows one session.
#[derive(Default)]
pub struct Checker {
    last_seen: Zxid,
    last_written: Zxid,
}

impl Checker {
    pub fn last_seen(&self) -> Zxid {
        self.last_seen
    }

    /// Checks a reply's place in the session, and returns its error code and its body.
    pub fn check_header<'a>(
        &mut self,
        xid: i32,
        reply: &'a [u8],
    ) -> Result<(ErrorCode, &'a [u8]), BadReply> {
        let (header, body) = ReplyHeader::split(reply)?;
        if header.xid != xid {
            return Err(BadReply::OutOfOrder {
                expected: xid,
                found: header.xid,
            });
        }
        // Some refusals carry no zxid, and their code says more than that would.
        if header.error == ErrorCode::OK && header.zxid < self.last_seen {
            return Err(BadReply::ZxidWentBack {
                before: self.last_seen,
                now: header.zxid,
            });
        }
        self.last_seen = self.last_seen.max(header.zxid);
        Ok((header.error, body))
    }

    pub fn check(
        &mut self,
        nodes: &mut Nodes,
        xid: i32,
        request: Request,
        reply: &[u8],
    ) -> Result<(), BadReply> {
        let (error, body) = self.check_header(xid, reply)?;
        if error != ErrorCode::OK {
            return Err(BadReply::Refused(error));
        }
        match request {
            Request::Read(key) | Request::Watch(key) => {
                let (data, stat) = <(Buffer, Stat)>::decode(body)?;
                if data != Some(nodes.value(key)) {
                    return Err(BadReply::WrongData);
                }
                self.check_stat(&stat, nodes.value_size())
            }
            Request::Write(_) => {
                let stat = Stat::decode(body)?;
                self.check_stat(&stat, nodes.value_size())?;
                self.check_written(&stat)
            }
            Request::WriteMany { count, .. } => {
                let mut last: Option<Stat> = None;
                multi::check_results(body, OpCode::SET_DATA, count.into(), |_, stat: Stat| {
                    if last
                        .replace(stat)
                        .is_some_and(|last| last.mzxid != stat.mzxid)
                    {
                        return Err(BadReply::WrongStat(Box::new(stat)));
                    }
                    self.check_stat(&stat, nodes.value_size())
                })?;
                last.map_or(Ok(()), |stat| self.check_written(&stat))
            }
            Request::Create(child) => match nodes.family_size() {
                1 => check_path(Text::decode(body)?, nodes.member(child, 0)),
                size => multi::check_results(body, OpCode::CREATE, size, |index, path| {
                    check_path(path, nodes.member(child, index))
                }),
            },
            Request::Delete(_) => match nodes.family_size() {
                1 => Ok(()),
                size => multi::check_results(body, OpCode::DELETE, size, |_, ()| Ok(())),
            },
        }
    }

    fn check_stat(&self, stat: &Stat, value_size: usize) -> Result<(), BadReply> {
        let possible = usize::try_from(stat.data_length) == Ok(value_size)
            && stat.num_children == 0
            && stat.ephemeral_owner == 0
            && (stat.czxid..=self.last_seen).contains(&stat.mzxid)
            && (stat.version == 0) == (stat.mzxid == stat.czxid);
        if !possible {
            return Err(BadReply::WrongStat(Box::new(*stat)));
        }
        Ok(())
    }

    fn check_written(&mut self, stat: &Stat) -> Result<(), BadReply> {
        let before = self.last_written.max(stat.czxid);
        if stat.mzxid <= before {
            return Err(BadReply::WriteNotApplied {
                before,
                now: stat.mzxid,
            });
        }
        self.last_written = stat.mzxid;
        Ok(())
    }
}

fn check_path(path: Text, expected: &str) -> Result<(), BadReply> {
    if path != expected {
        return Err(BadReply::WrongPath(path.into_owned()));
    }
    Ok(())
}

pub fn check_event(frame: &[u8], kind: EventType, path: &str) -> Result<(), BadReply> {
    let (header, body) = ReplyHeader::split(frame)?;
    if header.xid != EVENT_XID || WatchEvent::decode(body)? != WatchEvent::new(kind, path) {
        return Err(BadReply::WrongEvent);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use jute::{Encode, MultiHeader};

    use super::*;

    const XID: i32 = 5;
    const ZXID: Zxid = Zxid(20);
    const READ: Request = Request::Read(7);
    const WRITE: Request = Request::Write(7);
    const WRITE_TWO: Request = Request::WriteMany { seed: 1, count: 2 };

    fn nodes() -> Nodes {
        Nodes::new("/root", 10, 100, None)
    }

    fn stat() -> Stat {
        Stat {
            czxid: Zxid(3),
            mzxid: ZXID,
            version: 1,
            data_length: 10,
            ..Stat::default()
        }
    }

    fn reply(xid: i32, zxid: Zxid, error: ErrorCode, body: impl Encode) -> Vec<u8> {
        (ReplyHeader { xid, zxid, error }, body).to_bytes()
    }

    fn success(body: impl Encode) -> Vec<u8> {
        reply(XID, ZXID, ErrorCode::OK, body)
    }

    /// Checks a reply in a session that has already seen `ZXID`.
    fn check(request: Request, reply: &[u8]) -> Result<(), BadReply> {
        let mut checker = Checker::default();
        checker.check_header(XID, &success(())).unwrap();
        checker.check(&mut nodes(), XID, request, reply)
    }

    fn two_results(opcode: OpCode, first: impl Encode, second: impl Encode) -> Vec<u8> {
        let header = MultiHeader::success(opcode);
        success((((header, first), (header, second)), MultiHeader::END))
    }

    fn good_replies() -> [(Request, Vec<u8>); 5] {
        [
            (WRITE_TWO, two_results(OpCode::SET_DATA, stat(), stat())),
            (READ, success((nodes().value(7), stat()))),
            (WRITE, success(stat())),
            (Request::Create(7), success("/root/7")),
            (Request::Delete(7), success(())),
        ]
    }

    #[test]
    fn accepts_good_replies() {
        for (request, reply) in good_replies() {
            assert_eq!(check(request, &reply), Ok(()), "{request:?}");
        }
    }

    #[test]
    fn rejects_a_reply_cut_anywhere() {
        for (request, reply) in good_replies() {
            for end in 0..reply.len() {
                let verdict = check(request, &reply[..end]);
                assert_eq!(verdict, Err(Malformed::Truncated.into()));
            }
        }
    }

    #[test]
    fn rejects_another_xid() {
        let (expected, found) = (XID, XID + 1);
        let verdict = check(WRITE, &reply(found, ZXID, ErrorCode::OK, stat()));
        assert_eq!(verdict, Err(BadReply::OutOfOrder { expected, found }));
    }

    #[test]
    fn rejects_an_earlier_zxid() {
        let (before, now) = (ZXID, Zxid(19));
        let verdict = check(Request::Delete(7), &reply(XID, now, ErrorCode::OK, ()));
        assert_eq!(verdict, Err(BadReply::ZxidWentBack { before, now }));
    }

    #[test]
    fn rejects_an_error_by_its_code() {
        let error = ErrorCode::UNIMPLEMENTED;
        let verdict = check(READ, &reply(XID, Zxid::NONE, error, ()));
        assert_eq!(verdict, Err(BadReply::Refused(error)));
    }

    #[test]
    fn rejects_other_data() {
        let mut nodes = nodes();
        let neighbours = nodes.value(8).to_vec();
        let own = nodes.value(7);
        for data in [Some(&neighbours[..]), Some(&own[..9]), None] {
            let verdict = check(READ, &success((data, stat())));
            assert_eq!(verdict, Err(BadReply::WrongData));
        }
    }

    #[test]
    fn rejects_another_path() {
        let verdict = check(Request::Create(7), &success("/root/70"));
        assert_eq!(verdict, Err(BadReply::WrongPath("/root/70".into())));
    }

    #[test]
    fn rejects_an_impossible_stat() {
        let faults: [fn(&mut Stat); 7] = [
            |stat| stat.data_length = 9,
            |stat| stat.num_children = 1,
            |stat| stat.ephemeral_owner = 1,
            |stat| stat.mzxid = ZXID.next(),
            |stat| stat.czxid = ZXID.next(),
            |stat| stat.czxid = stat.mzxid,
            |stat| stat.version = 0,
        ];
        for fault in faults {
            let mut stat = stat();
            fault(&mut stat);
            let expected = Err(BadReply::WrongStat(Box::new(stat)));
            assert_eq!(check(READ, &success((nodes().value(7), stat))), expected);
            assert_eq!(check(WRITE, &success(stat)), expected);
        }
    }

    #[test]
    fn rejects_a_multi_that_is_not_one_whole_transaction() {
        let earlier = Stat {
            mzxid: Zxid(19),
            ..stat()
        };
        let verdict = check(WRITE_TWO, &two_results(OpCode::SET_DATA, stat(), earlier));
        assert_eq!(verdict, Err(BadReply::WrongStat(Box::new(earlier))));

        for count in [1, 3] {
            let request = Request::WriteMany { seed: 1, count };
            let verdict = check(request, &two_results(OpCode::SET_DATA, stat(), stat()));
            assert_eq!(verdict, Err(BadReply::WrongResults));
        }

        let failures = [ErrorCode::OK, ErrorCode::NO_NODE].map(MultiHeader::failure);
        let reply = success(((failures[0], failures[1]), MultiHeader::END));
        assert_eq!(
            check(WRITE_TWO, &reply),
            Err(BadReply::Refused(ErrorCode::NO_NODE))
        );
    }

    #[test]
    fn checks_every_path_of_a_new_directory() {
        let mut nodes = Nodes::new("/root", 10, 100, Some(1));
        let mut create = |leaf| {
            let reply = two_results(OpCode::CREATE, "/root/7", leaf);
            Checker::default().check(&mut nodes, XID, Request::Create(7), &reply)
        };
        assert_eq!(create("/root/7/7"), Ok(()));
        assert_eq!(
            create("/root/7/8"),
            Err(BadReply::WrongPath("/root/7/8".into()))
        );
    }

    #[test]
    fn rejects_another_event() {
        let verdict = |xid, kind, path| {
            let frame = reply(xid, Zxid::NONE, ErrorCode::OK, WatchEvent::new(kind, path));
            check_event(&frame, EventType::DELETED, "/a")
        };
        let wrong = Err(BadReply::WrongEvent);
        assert_eq!(verdict(EVENT_XID, EventType::DELETED, "/a"), Ok(()));
        assert_eq!(verdict(XID, EventType::DELETED, "/a"), wrong);
        assert_eq!(verdict(EVENT_XID, EventType::CREATED, "/a"), wrong);
        assert_eq!(verdict(EVENT_XID, EventType::DELETED, "/b"), wrong);
    }

    #[test]
    fn rejects_a_write_that_changed_nothing() {
        let mut checker = Checker::default();
        let mut write = || checker.check(&mut nodes(), XID, WRITE, &success(stat()));
        assert_eq!(write(), Ok(()));
        let (before, now) = (ZXID, ZXID);
        assert_eq!(write(), Err(BadReply::WriteNotApplied { before, now }));
    }
}
