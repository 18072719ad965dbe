//! The view of a log.

use anyhow::Context;
use jute::{Buffer, Decode, NewNode, Txn, TxnBody};
use serde_json::Value;

use super::Options;
use super::nodes::acl;
use super::rows::{Row, Rows, data_field, shown};
use crate::config::Config;
use crate::interop::Source;
use crate::tree::path;

pub fn show(
    source: &Source,
    options: &Options,
    config: &Config,
    rows: &mut Rows,
) -> anyhow::Result<()> {
    source.visit_log(config, |raw| {
        let txn = Txn::decode(&raw.bytes).with_context(|| format!("transaction {}", raw.zxid))?;
        let is_wanted = options.path == path::ROOT || touches(&txn.body, &options.path);
        if raw.zxid < options.from || !is_wanted {
            return Ok(());
        }
        let mut row = vec![
            ("zxid", shown(raw.zxid)),
            ("time", txn.header.time_ms.into()),
            ("session", shown(txn.header.session)),
            ("cxid", txn.header.cxid.into()),
        ];
        row.extend(describe(&txn.body, options.data));
        Ok(rows.add(&row)?)
    })
}

fn path_of<'a>(body: &'a TxnBody) -> Option<&'a str> {
    Some(match body {
        TxnBody::Create(txn) | TxnBody::Create2(txn) => &txn.node.path,
        TxnBody::CreateContainer(txn) => &txn.node.path,
        TxnBody::CreateTtl(txn) => &txn.node.path,
        TxnBody::Delete(path) | TxnBody::DeleteContainer(path) => path,
        TxnBody::SetData(txn) | TxnBody::Reconfig(txn) => &txn.path,
        TxnBody::SetAcl(txn) => &txn.path,
        TxnBody::Check(txn) => &txn.path,
        _ => return None,
    })
}

fn touches(body: &TxnBody, root: &str) -> bool {
    let is_within = |path: &str| path == root || path::is_below(path, root);
    match body {
        TxnBody::Multi(parts) => parts.iter().any(|part| touches(&part.0, root)),
        TxnBody::CloseSession(txn) => txn.paths.iter().flatten().any(|it| is_within(it)),
        _ => path_of(body).is_some_and(is_within),
    }
}

fn describe(body: &TxnBody, with_data: bool) -> Row {
    let content = |data: Buffer| {
        let length = ("data_length", data.map_or(0, <[u8]>::len).into());
        Row::from_iter(
            [length]
                .into_iter()
                .chain(with_data.then(|| data_field(data))),
        )
    };
    let created = |node: &NewNode, more: Row| {
        [content(node.data), vec![("acl", acl(&node.acl))], more].concat()
    };
    let (kind, details) = match body {
        TxnBody::Create(txn) | TxnBody::Create2(txn) => (
            "create",
            created(&txn.node, vec![("ephemeral", txn.ephemeral.into())]),
        ),
        TxnBody::CreateContainer(txn) => ("createContainer", created(&txn.node, Row::new())),
        TxnBody::CreateTtl(txn) => (
            "createTTL",
            created(&txn.node, vec![("ttl_ms", txn.ttl_ms.into())]),
        ),
        TxnBody::Delete(_) => ("delete", Row::new()),
        TxnBody::DeleteContainer(_) => ("deleteContainer", Row::new()),
        TxnBody::SetData(txn) => (
            "setData",
            [content(txn.data), vec![("version", txn.version.into())]].concat(),
        ),
        TxnBody::Reconfig(txn) => ("reconfig", content(txn.data)),
        TxnBody::SetAcl(txn) => (
            "setACL",
            vec![("acl", acl(&txn.acl)), ("aversion", txn.aversion.into())],
        ),
        TxnBody::Check(_) => ("check", Row::new()),
        TxnBody::Multi(parts) => {
            let parts = parts
                .iter()
                .map(|part| Value::from_iter(describe(&part.0, with_data)));
            ("multi", vec![("operations", parts.collect())])
        }
        TxnBody::CreateSession(timeout_ms) => {
            ("createSession", vec![("timeout_ms", (*timeout_ms).into())])
        }
        TxnBody::CloseSession(txn) => (
            "closeSession",
            vec![("ephemerals", txn.paths.clone().into())],
        ),
        TxnBody::Error(code) => ("error", vec![("code", code.0.into())]),
    };
    let mut row = vec![("type", kind.into())];
    row.extend(path_of(body).map(|path| ("path", path.into())));
    row.extend(details);
    row
}
