//! A new quota's usage travels in the transaction that creates its usage node, after that node's
//! data, so that only the leader counts. A server that does not know of this counts for itself, and
//! overwrites the data with its own count.

use jute::{Buffer, Decode, Encode, TxnBody};

use super::usage_count::Usage;
use crate::tree::path;

/// No data that a client may write to a usage node ends like this.
const MARK: &[u8] = b",counted";

/// `usages` has one for each usage node that the body creates. `buffers` keeps their new data.
pub fn append<'a>(body: &mut TxnBody<'a>, usages: &[Usage], buffers: &'a mut Vec<Vec<u8>>) {
    let parts = match body {
        TxnBody::Multi(parts) => Vec::from_iter(parts.iter_mut().map(|it| &mut it.0)),
        single => vec![single],
    };
    let created = parts.into_iter().filter_map(|part| match part {
        TxnBody::Create(it) | TxnBody::Create2(it) => Some(&mut it.node),
        TxnBody::CreateContainer(it) => Some(&mut it.node),
        TxnBody::CreateTtl(it) => Some(&mut it.node),
        _ => None,
    });
    let nodes = Vec::from_iter(created.filter(|it| path::counted_by(&it.path).is_some()));
    for (node, usage) in nodes.iter().zip(usages) {
        buffers.push([node.data.unwrap_or_default(), &usage.to_bytes(), MARK].concat());
    }
    for (node, buffer) in nodes.into_iter().zip(buffers) {
        node.data = Some(buffer);
    }
}

/// A new node's own data, and what [`append`] has added.
pub fn split<'a>(path: &str, data: Buffer<'a>) -> (Buffer<'a>, Option<Usage>) {
    let split = || {
        let marked = path::counted_by(path).and(data)?.strip_suffix(MARK)?;
        let (own, usage) = marked.split_last_chunk::<{ size_of::<Usage>() }>()?;
        Some((Some(own), Usage::decode(usage).ok()))
    };
    split().unwrap_or((data, None))
}
