//! Random records, which favour the edges: null, empty, and the ends of each number's range.

use ironkeeper_jute::*;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

pub struct Source(pub Xoshiro256PlusPlus);

impl Source {
    pub fn new(seed: u64) -> Self {
        Self(Xoshiro256PlusPlus::seed_from_u64(seed))
    }

    pub fn any<T: Arbitrary>(&mut self) -> T {
        T::arbitrary(self)
    }

    fn one_of<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.0).unwrap()
    }

    fn list<T>(&mut self, item: impl Fn(&mut Self) -> T) -> Vec<T> {
        (0..self.0.random_range(0..4)).map(|_| item(self)).collect()
    }

    fn any_where<T: Arbitrary>(&mut self, allowed: impl Fn(&T) -> bool) -> T {
        std::iter::repeat_with(|| self.any()).find(allowed).unwrap()
    }
}

pub trait Arbitrary {
    fn arbitrary(source: &mut Source) -> Self;
}

macro_rules! arbitrary {
    ($source:ident: $($type:ty => $value:expr,)*) => {$(
        impl Arbitrary for $type {
            fn arbitrary($source: &mut Source) -> Self {
                $value
            }
        }
    )*};
}

macro_rules! arbitrary_records {
    ($($type:ty { $($field:tt),* })*) => {
        arbitrary!(source: $($type => Self { $($field: source.any()),* },)*);
    };
}

macro_rules! arbitrary_variants {
    ($($type:ty { $($variant:ident),* })*) => {
        arbitrary!(source: $($type => {
            let variants: &[fn(&mut Source) -> Self] = &[$(|source| Self::$variant(source.any())),*];
            source.one_of(variants)(source)
        },)*);
    };
}

impl<T: Arbitrary> Arbitrary for Option<T> {
    fn arbitrary(source: &mut Source) -> Self {
        source.0.random_ratio(3, 4).then(|| source.any())
    }
}

impl<T: Arbitrary> Arbitrary for Vec<T> {
    fn arbitrary(source: &mut Source) -> Self {
        source.list(Source::any)
    }
}

impl Arbitrary for () {
    fn arbitrary(_: &mut Source) {}
}

arbitrary! { source:
    bool => source.0.random(),
    u32 => source.0.random(),
    u64 => source.0.random(),
    ListFilter => source.one_of(&[Self::All, Self::Persistent, Self::Ephemeral]),
    Box<Stat> => Box::new(source.any()),
    i32 => {
        let ordinary = source.0.random();
        source.one_of(&[ordinary, ordinary, 0, -1, i32::MIN, i32::MAX])
    },
    i64 => {
        let ordinary = source.0.random();
        source.one_of(&[ordinary, ordinary, 0, -1, i64::MIN, i64::MAX])
    },
    Text<'static> => source.one_of(&["", "/", "/a/b", "/größe", "/\0\u{1f512}"]).into(),
    &'static [u8] => source.one_of(&[&b""[..], b"\0", b"\xff\xff\xff\xff", b"some data"]),
    TxnDigest => Self { version: Self::VERSION, tree: source.any() },
    CloseSessionTxn<'static> => {
        let paths = source.list(|source| source.any_where(|path: &Text| !path.is_empty()));
        Self { paths: source.any::<bool>().then_some(paths) }
    },
    Multi<Write<'static>> => Self(source.list(|source| source.any_where(|write| {
        use Write::*;
        !matches!(write, Multi(_) | SetAcl(_) | Reconfig(_) | CreateSession(_) | CloseSession(_))
    }))),
    Multi<Read<'static>> => Self(source.list(|source| source.any_where(|read| {
        Read::target(read).is_some()
    }))),
    TxnPart<'static> => Self(source.any_where(|body| {
        use TxnBody::*;
        !matches!(body, Multi(_) | CreateSession(_) | CloseSession(_))
    })),
}

arbitrary_records! {
    Zxid { 0 }
    SessionId { 0 }
    ErrorCode { 0 }
    Permissions { 0 }
    CreateMode { 0 }
    Identity<'static> { scheme, id }
    AclEntry<'static> { permissions, who }

    CreateRequest<'static> { path, data, acl, mode }
    CreateTtlRequest<'static> { create, ttl_ms }
    VersionedPath<'static> { path, version }
    SetDataRequest<'static> { path, data, version }
    SetAclRequest<'static> { path, acl, version }
    ReconfigRequest<'static> { joining, leaving, new_members, config_version }
    ReadRequest<'static> { path, watch }
    FilteredListRequest<'static> { parent, filter }
    ListWithDataRequest<'static> { list, with_stats, with_data }
    ListRecursiveRequest<'static> { path, limit }
    RemoveRecursiveRequest<'static> { path, limit }
    CheckStatRequest<'static> { node, stat }
    Stat {
        czxid, mzxid, ctime, mtime, version, cversion, aversion, ephemeral_owner, data_length,
        num_children, pzxid
    }
    WatchRequest<'static> { path, kind }
    SetWatchesRequest<'static> { relative_zxid, data, exist, child }
    SetWatches2Request<'static> { one_shot, persistent, recursive }

    Txn<'static> { header, body, digest }
    TxnHeader { session, cxid, zxid, time_ms }
    NewNode<'static> { path, data, acl }
    CreateTxn<'static> { node, ephemeral, parent_cversion }
    CreateContainerTxn<'static> { node, parent_cversion }
    CreateTtlTxn<'static> { node, parent_cversion, ttl_ms }
    SetDataTxn<'static> { path, data, version }
    SetAclTxn<'static> { path, acl, aversion }
    CheckTxn<'static> { path, version }
}

arbitrary_variants! {
    Write<'static> {
        Create, Create2, CreateContainer, CreateTtl, Delete, SetData, SetAcl, Check, Multi,
        Reconfig, CreateSession, CloseSession, CheckNotExists, CreateIfNotExists, RemoveRecursive,
        CheckStat, TryRemove
    }
    Read<'static> {
        Exists, GetData, GetAcl, GetChildren, GetChildren2, GetAllChildrenNumber, GetEphemerals,
        MultiRead, Sync, Ping, WhoAmI, AddWatch, CheckWatches, RemoveWatches, SetWatches,
        SetWatches2, FilteredList, ListWithData, ListRecursive
    }
    TxnBody<'static> {
        Create, Create2, CreateContainer, CreateTtl, Delete, DeleteContainer, SetData, Reconfig,
        SetAcl, Check, Multi, CreateSession, CloseSession, Error
    }
}
