//! The view of a log.

use anyhow::{Context, ensure};
use jute::{Buffer, Decode, NewNode, Txn, TxnBody, Zxid};
use serde_json::Value;

use super::options::Options;
use crate::cli::history::{Moment, show_time};
use crate::cli::rows::{Row, RowWriter, acl, as_text, data_field};
use crate::config::Config;
use crate::interop::Source;
use crate::tree::path;

pub fn show(
    source: &Source,
    options: &Options,
    config: &Config,
    rows: &mut RowWriter,
) -> anyhow::Result<()> {
    let moment = options.at.unwrap_or(Moment::Now);
    let mut last = Zxid::NONE;
    source.visit_log(config, |raw| {
        let txn = Txn::decode(&raw.bytes).with_context(|| format!("transaction {}", raw.zxid))?;
        let is_past = moment.includes(raw.zxid, txn.header.time_ms);
        ensure!(
            is_past || last != Zxid::NONE,
            "the log does not reach back to {moment}: it begins with zxid {}, at {}. `ironkeeper \
             history` may reach further",
            raw.zxid,
            show_time(txn.header.time_ms)
        );
        last = raw.zxid;
        let is_wanted = options.path == path::ROOT || touches(&txn.body, &options.path);
        if raw.zxid < options.from || !is_wanted || !is_past {
            return Ok(());
        }
        let mut row = vec![
            ("zxid", as_text(raw.zxid)),
            ("time", txn.header.time_ms.into()),
            ("session", as_text(txn.header.session)),
            ("cxid", txn.header.cxid.into()),
        ];
        row.extend(describe(&txn.body, options.data));
        Ok(rows.add(&row)?)
    })?;
    let is_later = matches!(moment, Moment::Zxid(zxid) if zxid > last);
    ensure!(!is_later, "the log ends before {moment}");
    Ok(())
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
    let is_within = |path: &str| path::is_within(path, root);
    match body {
        TxnBody::Multi(parts) => parts.iter().any(|part| touches(&part.0, root)),
        TxnBody::CloseSession(txn) => txn.paths.iter().flatten().any(|it| is_within(it)),
        _ => path_of(body).is_some_and(is_within),
    }
}

fn with(mut row: Row, key: &'static str, value: impl Into<Value>) -> Row {
    row.push((key, value.into()));
    row
}

fn describe(body: &TxnBody, with_data: bool) -> Row {
    let content = |data: Buffer| {
        let mut row = vec![("data_length", data.map_or(0, <[u8]>::len).into())];
        row.extend(with_data.then(|| data_field(data)));
        row
    };
    let created = |node: &NewNode| with(content(node.data), "acl", acl(&node.acl));
    let (kind, details) = match body {
        TxnBody::Create(txn) | TxnBody::Create2(txn) => {
            let node = created(&txn.node);
            ("create", with(node, "ephemeral", txn.ephemeral))
        }
        TxnBody::CreateContainer(txn) => ("createContainer", created(&txn.node)),
        TxnBody::CreateTtl(txn) => ("createTTL", with(created(&txn.node), "ttl_ms", txn.ttl_ms)),
        TxnBody::Delete(_) => ("delete", vec![]),
        TxnBody::DeleteContainer(_) => ("deleteContainer", vec![]),
        TxnBody::SetData(txn) => ("setData", with(content(txn.data), "version", txn.version)),
        TxnBody::Reconfig(txn) => ("reconfig", content(txn.data)),
        TxnBody::SetAcl(txn) => {
            let acl = vec![("acl", acl(&txn.acl))];
            ("setACL", with(acl, "aversion", txn.aversion))
        }
        TxnBody::Check(_) => ("check", vec![]),
        TxnBody::Multi(parts) => {
            let part = |body| Value::from_iter(describe(body, with_data));
            let parts = parts.iter().map(|it| part(&it.0));
            ("multi", vec![("operations", parts.collect())])
        }
        TxnBody::CreateSession(ms) => ("createSession", with(vec![], "timeout_ms", *ms)),
        TxnBody::CloseSession(txn) => {
            let paths = txn.paths.clone();
            ("closeSession", with(vec![], "ephemerals", paths))
        }
        TxnBody::Error(code) => ("error", with(vec![], "code", code.0)),
    };
    let mut row = vec![("type", kind.into())];
    row.extend(path_of(body).map(|path| ("path", path.into())));
    row.extend(details);
    row
}
