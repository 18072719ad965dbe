//! What ClickHouse Keeper's operations must answer, and must do to the tree.

use std::collections::BTreeMap;

use jute::{
    ANY_VERSION, Buffer, Decode, ErrorCode, ListFilter, MultiHeader, OpCode, Read, SessionId, Stat,
    Text, Write,
};

use crate::checks::{ALTERED_DATA, Model, Node, parent};

pub fn take<'a, T: Decode<'a>>(body: &mut &'a [u8]) -> T {
    let value;
    (value, *body) = T::split(body).unwrap();
    value
}

pub fn check_stat(stat: Stat, node: &Node) {
    assert_eq!(
        (stat.version, stat.mzxid, stat.pzxid, stat.ephemeral_owner),
        (node.version, node.mzxid, node.pzxid, node.owner.0),
    );
}

/// Users list the children of `/`, and the descendants of a node whose children have none.
pub fn check_listing(model: &Model, read: &Read, body: &mut &[u8]) {
    let (path, names) = (&**read.target().unwrap().0, take::<Vec<Text>>(body));
    let filter = match read {
        Read::FilteredList(it) => it.filter,
        Read::ListWithData(it) => it.list.filter,
        Read::ListRecursive(it) => {
            let paths = model.children(path).map(|name| format!("{path}/{name}"));
            return assert_eq!(names, Vec::from_iter(paths.take(it.limit as usize)));
        }
        other => unreachable!("nobody asks for {other:?}"),
    };
    let node_of = |name: &str| &model.nodes[&*format!("/{name}")];
    let expected = model.children(path).filter(|name| match filter {
        ListFilter::All => true,
        ListFilter::Persistent => node_of(name).owner == SessionId::NONE,
        ListFilter::Ephemeral => node_of(name).owner != SessionId::NONE,
    });
    assert_eq!(names, Vec::from_iter(expected), "{read:?}");
    check_stat(take(body), &model.nodes[path]);
    if let Read::ListWithData(_) = read {
        let (stats, data) = take::<(Vec<Stat>, Vec<Buffer>)>(body);
        assert_eq!([stats.len(), data.len()], [names.len(); 2]);
        for ((name, stat), data) in names.iter().zip(stats).zip(data) {
            check_stat(stat, node_of(name));
            let is_altered = name == "zookeeper" && data == Some(ALTERED_DATA.as_bytes());
            assert!(
                is_altered || data == Some(&node_of(name).data),
                "the data of /{name}"
            );
        }
    }
}

/// Each node's version, the length of its data, and whether it is ephemeral.
type Outline = BTreeMap<String, (i32, usize, bool)>;

fn outline(model: &Model) -> Outline {
    let facts = |it: &Node| (it.version, it.data.len(), it.owner != SessionId::NONE);
    let nodes = model.nodes.iter();
    nodes
        .map(|(path, it)| (path.to_string(), facts(it)))
        .collect()
}

/// Works the request out afresh, and compares its reply and the tree that its transaction has left.
pub fn check_write(
    before: &Model,
    after: &Model,
    write: &Write,
    error: ErrorCode,
    mut body: &[u8],
) {
    let (mut nodes, operations) = (outline(before), write.operations());
    let mut errors = operations
        .iter()
        .map(|it| run(&mut nodes, it).err())
        .enumerate();
    let failure = errors.find_map(|(index, error)| Some((index, error?)));
    let expected = failure.map_or(nodes, |_| outline(before));
    assert_eq!(outline(after), expected, "{write:?} has another outcome");
    let is_multi = write.opcode() == OpCode::MULTI;
    let lone_failure = failure.filter(|_| !is_multi);
    assert_eq!(
        error,
        lone_failure.map_or(ErrorCode::OK, |it| it.1),
        "{write:?} has another outcome"
    );
    for (index, operation) in operations
        .iter()
        .enumerate()
        .filter(|_| lone_failure.is_none())
    {
        let opcode = is_multi.then(|| take::<MultiHeader>(&mut body).opcode);
        if let Some((failed, error)) = failure {
            let code: ErrorCode = take(&mut body);
            assert!(opcode == Some(OpCode::ERROR) && (index != failed || code == error));
            continue;
        }
        assert!(
            opcode.is_none_or(|it| it == operation.opcode()),
            "{write:?}"
        );
        if operation.as_create().is_some() {
            assert_eq!(Some(&take(&mut body)), operation.path());
        } else if let Write::SetData(it) = operation {
            assert_eq!(
                take::<Stat>(&mut body).data_length as usize,
                it.data.unwrap().len()
            );
        }
    }
    assert_eq!(
        body.len(),
        usize::from(is_multi) * 9,
        "only a multi's end is left"
    );
}

fn run(nodes: &mut Outline, operation: &Write) -> Result<(), ErrorCode> {
    let path = operation.path().unwrap().to_string();
    let (node, prefix) = (nodes.get(&path).copied(), format!("{path}/"));
    let below = nodes.keys().filter(|it| it.starts_with(&prefix)).count();
    let with_version = |version| match node {
        None => Err(ErrorCode::NO_NODE),
        Some(it) if ![ANY_VERSION, it.0].contains(&version) => Err(ErrorCode::BAD_VERSION),
        Some(it) => Ok(it),
    };
    match operation {
        Write::CreateIfNotExists(_) if node.is_some() => {}
        Write::Create(it) | Write::CreateIfNotExists(it) => {
            nodes.get(parent(&path)).ok_or(ErrorCode::NO_NODE)?;
            let new = (0, it.data.unwrap().len(), it.mode.is_ephemeral());
            nodes
                .insert(path, new)
                .map_or(Ok(()), |_| Err(ErrorCode::NODE_EXISTS))?
        }
        Write::SetData(it) => {
            let (version, _, is_ephemeral) = with_version(it.version)?;
            nodes.insert(path, (version + 1, it.data.unwrap().len(), is_ephemeral));
        }
        Write::TryRemove(it) if with_version(it.version).is_err() => {}
        Write::Delete(it) | Write::TryRemove(it) => {
            with_version(it.version)?;
            nodes.remove(&path);
        }
        Write::RemoveRecursive(it) if below >= it.limit as usize => Err(ErrorCode::NOT_EMPTY)?,
        Write::RemoveRecursive(_) => nodes.retain(|it, _| *it != path && !it.starts_with(&prefix)),
        Write::CheckNotExists(it) => {
            with_version(it.version).map_or(Ok(()), |_| Err(ErrorCode::NODE_EXISTS))?
        }
        Write::CheckStat(it) => {
            let length = with_version(it.node.version)?.1 as i32;
            if ![-1, length].contains(&it.stat.data_length) {
                return Err(ErrorCode::BAD_VERSION);
            }
        }
        other => unreachable!("nobody asks for {other:?}"),
    }
    Ok(())
}
