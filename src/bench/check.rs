//! Decides whether a session's replies are the ones that its requests must get.

use anyhow::Context;
use jute::{
    Buffer, Decode, EVENT_XID, ErrorCode, EventType, Malformed, MultiHeader, OpCode, ReplyHeader,
    Stat, Text, WatchEvent, Zxid,
};

use super::nodes::{NodeNumber, NodeRequest, Nodes};
use crate::client::{BadReply, Reply};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum WrongReply {
    #[error(transparent)]
    Bad(#[from] BadReply),
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error("its data is not what the node holds")]
    Data,
    #[error("it names another node, {0:?}")]
    Path(String),
    #[error("the node cannot have this stat: {0:?}")]
    Stat(Box<Stat>),
    #[error("the write is at zxid {now}, but the session had already written at {before}")]
    WriteNotApplied { before: Zxid, now: Zxid },
    #[error("its results do not match the multi's operations")]
    Results,
    #[error("it is not the event that the watch must bring")]
    Event,
}

/// Checks the replies of one session.
pub struct Checker {
    pub nodes: Nodes,
    last_written: Zxid,
}

impl Checker {
    pub fn new(nodes: Nodes) -> Self {
        let last_written = Zxid::ZERO;
        Self {
            nodes,
            last_written,
        }
    }

    pub fn check(&mut self, request: NodeRequest, reply: Reply) -> anyhow::Result<()> {
        let outcome = self.compare(request, reply);
        outcome.with_context(|| format!("bad reply to {}", self.nodes.describe(request)))
    }

    fn compare(&mut self, request: NodeRequest, reply: Reply) -> Result<(), WrongReply> {
        let ((zxid, body), nodes) = (reply?, &mut self.nodes);
        match request {
            NodeRequest::Read(key) | NodeRequest::Watch(key) => {
                self.check_node(key, Decode::decode(body)?, zxid)
            }
            NodeRequest::ReadMany { seed, count } => {
                let mut keys = nodes.pick(seed, count);
                check_results(body, OpCode::GET_DATA, count.into(), |_, node| {
                    self.check_node(keys.next().expect("one for each result"), node, zxid)
                })
            }
            NodeRequest::Write(_) => {
                let stat = Stat::decode(body)?;
                self.check_stat(&stat, zxid)?;
                self.check_written(&stat)
            }
            NodeRequest::WriteMany { count, .. } => {
                let mut last: Option<Stat> = None;
                check_results(
                    body,
                    OpCode::SET_DATA,
                    count.into(),
                    |_, stat: Stat| match last.replace(stat) {
                        Some(last) if last.mzxid != stat.mzxid => {
                            Err(WrongReply::Stat(stat.into()))
                        }
                        _ => self.check_stat(&stat, zxid),
                    },
                )?;
                last.map_or(Ok(()), |stat| self.check_written(&stat))
            }
            NodeRequest::Create(child) => match nodes.subtree_size() {
                1 => check_path(Text::decode(body)?, nodes.subtree_path(child, 0)),
                size => check_results(body, OpCode::CREATE, size, |index, path| {
                    check_path(path, nodes.subtree_path(child, index))
                }),
            },
            NodeRequest::Delete(_) => match nodes.subtree_size() {
                1 => Ok(()),
                size => check_results(body, OpCode::DELETE, size, |_, ()| Ok(())),
            },
        }
    }

    fn check_node(
        &mut self,
        key: NodeNumber,
        (data, stat): (Buffer, Stat),
        reply_zxid: Zxid,
    ) -> Result<(), WrongReply> {
        if data != Some(self.nodes.value(key)) {
            return Err(WrongReply::Data);
        }
        self.check_stat(&stat, reply_zxid)
    }

    fn check_stat(&self, stat: &Stat, reply_zxid: Zxid) -> Result<(), WrongReply> {
        let possible = usize::try_from(stat.data_length) == Ok(self.nodes.value_size())
            && stat.num_children == 0
            && stat.ephemeral_owner == 0
            && (stat.czxid..=reply_zxid).contains(&stat.mzxid)
            && (stat.version == 0) == (stat.mzxid == stat.czxid);
        if !possible {
            return Err(WrongReply::Stat(Box::new(*stat)));
        }
        Ok(())
    }

    fn check_written(&mut self, stat: &Stat) -> Result<(), WrongReply> {
        let (before, now) = (self.last_written.max(stat.czxid), stat.mzxid);
        if now <= before {
            return Err(WrongReply::WriteNotApplied { before, now });
        }
        self.last_written = now;
        Ok(())
    }
}

fn check_path(path: Text, expected: &str) -> Result<(), WrongReply> {
    if path != expected {
        return Err(WrongReply::Path(path.into_owned()));
    }
    Ok(())
}

pub fn check_event(frame: &[u8], kind: EventType, path: &str) -> Result<(), WrongReply> {
    let (header, body) = ReplyHeader::split(frame)?;
    if header.xid != EVENT_XID || WatchEvent::decode(body)? != WatchEvent::new(kind, path) {
        return Err(WrongReply::Event);
    }
    Ok(())
}

/// Requires `count` successes of one kind in a multi's reply, and hands each to `check` with its index.
pub fn check_results<'a, T: Decode<'a>>(
    mut body: &'a [u8],
    opcode: OpCode,
    count: usize,
    mut check: impl FnMut(usize, T) -> Result<(), WrongReply>,
) -> Result<(), WrongReply> {
    for index in 0..count {
        let (header, rest) = MultiHeader::split(body)?;
        if header != MultiHeader::success(opcode) {
            let error = first_failure(body).ok_or(WrongReply::Results)?;
            return Err(BadReply::Refused(error).into());
        }
        let (result, rest) = T::split(rest)?;
        check(index, result)?;
        body = rest;
    }
    if !MultiHeader::decode(body)?.done {
        return Err(WrongReply::Results);
    }
    Ok(())
}

/// The operations before the one that failed have the code `OK`.
fn first_failure(mut body: &[u8]) -> Option<ErrorCode> {
    loop {
        let ((header, error), rest) = <(MultiHeader, ErrorCode)>::split(body).ok()?;
        match (header.opcode, error) {
            (OpCode::ERROR, ErrorCode::OK) => body = rest,
            (OpCode::ERROR, _) => return Some(error),
            _ => return None,
        }
    }
}

#[cfg(test)]
mod tests {
    use jute::Encode;

    use super::*;

    const ZXID: Zxid = Zxid(20);
    const READ: NodeRequest = NodeRequest::Read(7);
    const WRITE: NodeRequest = NodeRequest::Write(7);
    const WRITE_TWO: NodeRequest = NodeRequest::WriteMany { seed: 1, count: 2 };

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

    fn check(request: NodeRequest, body: &[u8]) -> Result<(), WrongReply> {
        Checker::new(nodes()).compare(request, Ok((ZXID, body)))
    }

    fn two_results(opcode: OpCode, first: impl Encode, second: impl Encode) -> Vec<u8> {
        let header = MultiHeader::success(opcode);
        (((header, first), (header, second)), MultiHeader::END).to_bytes()
    }

    fn good_replies() -> [(NodeRequest, Vec<u8>); 5] {
        [
            (WRITE_TWO, two_results(OpCode::SET_DATA, stat(), stat())),
            (READ, (nodes().value(7), stat()).to_bytes()),
            (WRITE, stat().to_bytes()),
            (NodeRequest::Create(7), "/root/7".to_bytes()),
            (NodeRequest::Delete(7), Vec::new()),
        ]
    }

    #[test]
    fn accepts_a_good_reply_unless_it_is_cut_or_the_client_found_a_fault() {
        for (request, reply) in good_replies() {
            assert_eq!(check(request, &reply), Ok(()), "{request:?}");
            for end in 0..reply.len() {
                let outcome = check(request, &reply[..end]);
                assert_eq!(outcome, Err(Malformed::Truncated.into()));
            }
            let fault = || BadReply::Refused(ErrorCode::UNIMPLEMENTED);
            let outcome = Checker::new(nodes()).compare(request, Err(fault()));
            assert_eq!(outcome, Err(fault().into()));
        }
    }

    #[test]
    fn rejects_other_data() {
        let mut nodes = nodes();
        let neighbours = nodes.value(8).to_vec();
        let own = nodes.value(7);
        for data in [Some(&neighbours[..]), Some(&own[..9]), None] {
            let outcome = check(READ, &(data, stat()).to_bytes());
            assert_eq!(outcome, Err(WrongReply::Data));
        }
    }

    #[test]
    fn rejects_another_path() {
        let outcome = check(NodeRequest::Create(7), &"/root/70".to_bytes());
        assert_eq!(outcome, Err(WrongReply::Path("/root/70".into())));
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
            let expected = Err(WrongReply::Stat(Box::new(stat)));
            assert_eq!(check(READ, &(nodes().value(7), stat).to_bytes()), expected);
            assert_eq!(check(WRITE, &stat.to_bytes()), expected);
        }
    }

    #[test]
    fn rejects_a_multi_that_is_not_one_whole_transaction() {
        let earlier = Stat {
            mzxid: Zxid(19),
            ..stat()
        };
        let outcome = check(WRITE_TWO, &two_results(OpCode::SET_DATA, stat(), earlier));
        assert_eq!(outcome, Err(WrongReply::Stat(Box::new(earlier))));

        for count in [1, 3] {
            let request = NodeRequest::WriteMany { seed: 1, count };
            let outcome = check(request, &two_results(OpCode::SET_DATA, stat(), stat()));
            assert_eq!(outcome, Err(WrongReply::Results));
        }

        let failures = [ErrorCode::OK, ErrorCode::NO_NODE].map(MultiHeader::failure);
        let reply = ((failures[0], failures[1]), MultiHeader::END).to_bytes();
        let refused = BadReply::Refused(ErrorCode::NO_NODE);
        assert_eq!(check(WRITE_TWO, &reply), Err(refused.into()));
    }

    #[test]
    fn checks_every_path_of_a_new_directory() {
        let mut checker = Checker::new(Nodes::new("/root", 10, 100, Some(1)));
        let mut create = |leaf| {
            let reply = two_results(OpCode::CREATE, "/root/7", leaf);
            checker.compare(NodeRequest::Create(7), Ok((ZXID, &reply)))
        };
        assert_eq!(create("/root/7/7"), Ok(()));
        assert_eq!(
            create("/root/7/8"),
            Err(WrongReply::Path("/root/7/8".into()))
        );
    }

    #[test]
    fn rejects_another_event() {
        let outcome = |xid, kind, path| {
            let (zxid, error) = (Zxid::NONE, ErrorCode::OK);
            let frame = (
                ReplyHeader { xid, zxid, error },
                WatchEvent::new(kind, path),
            )
                .to_bytes();
            check_event(&frame, EventType::DELETED, "/a")
        };
        let wrong = Err(WrongReply::Event);
        assert_eq!(outcome(EVENT_XID, EventType::DELETED, "/a"), Ok(()));
        assert_eq!(outcome(5, EventType::DELETED, "/a"), wrong);
        assert_eq!(outcome(EVENT_XID, EventType::CREATED, "/a"), wrong);
        assert_eq!(outcome(EVENT_XID, EventType::DELETED, "/b"), wrong);
    }

    #[test]
    fn rejects_a_write_that_changed_nothing() {
        let mut checker = Checker::new(nodes());
        let mut write = || checker.compare(WRITE, Ok((ZXID, &stat().to_bytes())));
        assert_eq!(write(), Ok(()));
        let (before, now) = (ZXID, ZXID);
        assert_eq!(write(), Err(WrongReply::WriteNotApplied { before, now }));
    }
}
