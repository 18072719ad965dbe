//! Valid messages, of which the seeds are made.

use jute::*;

use crate::fixtures;

pub const MEMBERSHIP: &str = "server.1=127.0.0.1:2888:3888:participant;127.0.0.1:2181
server.2=[::1]:2889:3889|127.0.0.2:2889:3889;2182
server.3=127.0.0.3:2890:3890:observer
group.1=1:2
weight.1=2
weight.2=1
version=100000000";

fn create(path: &'static str, data: &'static [u8], mode: CreateMode) -> CreateRequest<'static> {
    CreateRequest {
        path: Some(path.into()),
        data: Some(data),
        acl: Some(vec![AclEntry::OPEN]),
        mode,
    }
}

/// A short history, with every kind of write.
pub fn writes() -> Vec<Write<'static>> {
    let plain = |path, data| Write::Create(create(path, data, CreateMode::PERSISTENT));
    let versioned = |path: &'static str| VersionedPath {
        path: Some(path.into()),
        version: ANY_VERSION,
    };
    let acl = [("ip", "127.0.0.0/8"), ("digest", "ann:hash")].map(|(scheme, id)| AclEntry {
        permissions: Permissions::ALL,
        who: Identity::new(scheme, id),
    });
    vec![
        Write::CreateSession(1000),
        plain("/a", b""),
        plain("/zookeeper/quota/a", b""),
        plain(
            "/zookeeper/quota/a/zookeeper_limits",
            b"count=3,bytes=-1=;byteHardLimit=400",
        ),
        plain("/zookeeper/quota/a/zookeeper_stats", b""),
        Write::Create2(create(
            "/a/e",
            &[b'x'; 260],
            CreateMode::EPHEMERAL_SEQUENTIAL,
        )),
        Write::CreateContainer(create("/c", b"", CreateMode::CONTAINER)),
        Write::CreateTtl(CreateTtlRequest {
            create: create("/c/t", b"", CreateMode(5)),
            ttl_ms: 1,
        }),
        Write::SetAcl(SetAclRequest {
            path: Some("/c".into()),
            acl: Some(acl.into()),
            version: 0,
        }),
        Write::Multi(Multi(vec![
            Write::Check(versioned("/a")),
            Write::Delete(versioned("/c/t")),
            Write::SetData(SetDataRequest {
                path: Some("/a".into()),
                data: None,
                version: 0,
            }),
        ])),
        Write::Multi(Multi(vec![plain("/b", b""), plain("/b", b"")])),
        Write::CreateIfNotExists(create("/a/k", b"", CreateMode::PERSISTENT)),
        Write::TryRemove(versioned("/a")),
        Write::Multi(Multi(vec![
            Write::CheckNotExists(versioned("/b")),
            Write::CheckStat(CheckStatRequest {
                node: versioned("/a"),
                stat: Stat::decode(&[u8::MAX; size_of::<Stat>()]).unwrap().into(),
            }),
            plain("/a/k/l", b""),
            Write::RemoveRecursive(RemoveRecursiveRequest {
                path: Some("/a/k".into()),
                limit: 2,
            }),
        ])),
        Write::CloseSession(()),
    ]
}

pub fn reads() -> Vec<Read<'static>> {
    let read = |path: &'static str| ReadRequest {
        path: path.into(),
        watch: true,
    };
    let watch = |kind| WatchRequest {
        path: "/a".into(),
        kind,
    };
    let paths = || vec!["/a".into(), "/c".into()];
    let list = |path, filter| FilteredListRequest {
        parent: read(path),
        filter,
    };
    let listings = [
        Read::FilteredList(list("/a", ListFilter::Ephemeral)),
        Read::ListWithData(ListWithDataRequest {
            list: list("/", ListFilter::All),
            with_stats: true,
            with_data: true,
        }),
        Read::ListRecursive(ListRecursiveRequest {
            path: "/".into(),
            limit: 5,
        }),
    ];
    vec![
        Read::Exists(read("/c")),
        Read::GetChildren2(read("/a")),
        Read::MultiRead(Multi(vec![
            Read::GetData(read("/a")),
            Read::GetChildren(read("/")),
        ])),
        Read::GetAcl("/a".into()),
        Read::GetAllChildrenNumber("/a".into()),
        Read::GetEphemerals(None),
        Read::Sync(Some("/".into())),
        Read::WhoAmI(()),
        Read::AddWatch(watch(1)),
        Read::RemoveWatches(watch(1)),
        Read::SetWatches2(SetWatches2Request {
            one_shot: SetWatchesRequest {
                relative_zxid: Zxid(2),
                data: paths(),
                exist: paths(),
                child: paths(),
            },
            persistent: paths(),
            recursive: paths(),
        }),
        Read::GetData(read("/keeper/feature_flags")),
        Read::GetData(read("/keeper/config")),
        listings[1].clone(),
        Read::MultiRead(Multi([&listings[..], &[Read::Exists(read("/b"))]].concat())),
    ]
}

/// The transactions of [`writes`].
pub fn txns() -> Vec<RawTxn> {
    let mut writer = fixtures::new_writer();
    let run = |write| {
        let (staged, txn) = fixtures::prepare(&mut writer, &fixtures::credentials(), Ok(write));
        fixtures::publish(&mut writer, staged);
        txn
    };
    writes().into_iter().map(run).collect()
}

pub fn concat<T: Encode>(messages: impl IntoIterator<Item = T>) -> Vec<u8> {
    messages.into_iter().flat_map(|it| it.to_bytes()).collect()
}

pub fn peer_info() -> PeerInfo {
    PeerInfo {
        features: Features::ALL,
        last_voters: LastVoters::Listed(vec![ServerId(1)]),
        ..PeerInfo::default()
    }
}
