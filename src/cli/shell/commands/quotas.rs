//! `setquota`, `listquota` and `delquota`, which keep their nodes under `/zookeeper/quota`.

use jute::{ANY_VERSION, AclEntry, CreateMode, ErrorCode};
use serde_json::Value;

use super::subtree::Walk;
use crate::cli::shell::failure::{Failure, Outcome};
use crate::cli::shell::output::Output;
use crate::cli::shell::syntax::{Arguments, parse_failure};
use crate::client::{Client, ClientError};
use crate::tree::QuotaValues;
use crate::tree::path::{self, LIMITS, QUOTAS, USAGE};

const UNSET: i64 = -1;

/// A limit's option, its name in the node, and the quantity that it limits.
const KINDS: [(&str, &str, &str); 4] = [
    ("-n", "count", "count"),
    ("-b", "bytes", "bytes"),
    ("-N", "countHardLimit", "count"),
    ("-B", "byteHardLimit", "bytes"),
];

fn node_of(path: &str, leaf: &str) -> String {
    [QUOTAS, path, leaf].concat()
}

async fn read(client: &Client, node: &str) -> Result<QuotaValues, ClientError> {
    let (data, _) = client.get_data(node, false).await?;
    Ok(QuotaValues::parse(data.as_deref()))
}

async fn create(
    client: &Client,
    node: &str,
    values: Option<&QuotaValues>,
) -> Result<(), ClientError> {
    let (text, acl) = (values.map(ToString::to_string), vec![AclEntry::OPEN]);
    let data = text.as_deref().map(str::as_bytes);
    client
        .create(node, data, acl, CreateMode::PERSISTENT, None)
        .await?;
    Ok(())
}

fn missing(path: &str, error: ClientError) -> Failure {
    match error.is(ErrorCode::NO_NODE) {
        true => Failure::new(format!("quota for {path} does not exist.")).with_success(),
        false => error.into(),
    }
}

pub async fn list(client: &Client, arguments: &Arguments, out: &mut Output) -> Outcome {
    let path = arguments.operand(0)?;
    out.remark(format_args!("absolute path is {}", node_of(path, LIMITS)));
    let read = async |leaf| {
        read(client, &node_of(path, leaf))
            .await
            .map_err(|it| missing(path, it))
    };
    let (limits, usage) = (read(LIMITS).await?, read(USAGE).await?);
    out.line(format_args!("Output quota for {path} {limits}"));
    out.line(format_args!("Output stat for {path} {usage}"));
    let as_json = |values: &QuotaValues, kinds: &[(_, &str, _)]| {
        Value::from_iter(kinds.iter().map(|(_, name, _)| (*name, values.get(name))))
    };
    out.field("limits", as_json(&limits, &KINDS));
    out.field("usage", as_json(&usage, &KINDS[..2]));
    Ok(())
}

pub async fn set(client: &Client, arguments: &Arguments, out: &mut Output) -> Outcome {
    let Some((option, name, quantity)) = KINDS.into_iter().find(|it| arguments.has(it.0)) else {
        let message = "Missing required option: [-n num soft quota, -b bytes soft quota, \
                       -N num hard quota, -B bytes hard quota]";
        return Err(parse_failure("MissingOption", message.into()));
    };
    let path = arguments.operand(0)?;
    let limit = limit(arguments, option, quantity).map_err(Failure::with_success)?;
    if client.exists(path, false).await?.is_none() {
        return Err(Failure::new(format!("{path} does not exist.")));
    }
    let directory = node_of(path, "");
    refuse_nested_quotas(client, path, &directory).await?;
    let ancestors = Vec::from_iter(path::lineage(&directory).filter(|it| *it != path::ROOT));
    for node in ancestors.into_iter().rev() {
        if client.exists(node, false).await?.is_none() {
            match create(client, node, None).await {
                Err(error) if error.is(ErrorCode::NODE_EXISTS) => {}
                outcome => outcome?,
            }
        }
    }
    let (limits_node, usage_node) = (node_of(path, LIMITS), node_of(path, USAGE));
    let is_new = client.exists(&limits_node, false).await?.is_none();
    let mut limits = QuotaValues::parse(None);
    if is_new {
        KINDS
            .iter()
            .for_each(|(_, name, _)| limits.set(name, UNSET));
    } else {
        limits = read(client, &limits_node).await?;
    }
    limits.set(name, limit);
    if is_new {
        create(client, &limits_node, Some(&limits)).await?;
        let nothing = QuotaValues::parse(Some(b"count=0,bytes=0"));
        create(client, &usage_node, Some(&nothing)).await?;
    }
    warn_of_excess(&limits, &read(client, &usage_node).await?, out);
    if !is_new {
        client
            .set_data(&limits_node, limits.to_string().as_bytes(), ANY_VERSION)
            .await?;
    }
    Ok(())
}

fn limit(arguments: &Arguments, option: &str, quantity: &str) -> Outcome<i64> {
    const NO_NUMBER: &str = "NumberFormatException happens when parsing the option value";
    let complaint = match arguments.number::<i64>(option, NO_NUMBER)?.unwrap_or(UNSET) {
        _ if arguments.operand(0)?.starts_with(QUOTAS) => {
            &format!("cannot set a quota under the path: {QUOTAS}")
        }
        limit if quantity == "count" && i32::try_from(limit).is_err() => NO_NUMBER,
        ..=0 if quantity == "count" => "the num quota must be greater than zero",
        ..0 => "the bytes quota must be greater than or equal to zero",
        limit => return Ok(limit),
    };
    Err(Failure::new(complaint))
}

async fn refuse_nested_quotas(client: &Client, path: &str, directory: &str) -> Outcome {
    let refuse = |relation, other: &str| {
        Err(Failure::new(format!(
            "{path} has a {relation} {other} which has a quota"
        )))
    };
    match Walk::new(client, directory, false).await {
        Err(error) if error.is(ErrorCode::NO_NODE) => {}
        walk => {
            let mut walk = walk?;
            while let Some(node) = walk.next().await? {
                if let Some(other) = path::limited_by(&node).filter(|it| *it != path) {
                    return refuse("child", other);
                }
            }
        }
    }
    for other in path::lineage(path).skip(1).filter(|it| *it != path::ROOT) {
        if client
            .exists(&node_of(other, LIMITS), false)
            .await?
            .is_some()
        {
            return refuse("parent", other);
        }
    }
    Ok(())
}

fn warn_of_excess(limits: &QuotaValues, usage: &QuotaValues, out: &mut Output) {
    for (_, _, quantity) in &KINDS[..2] {
        let used = usage.get(quantity);
        let mut kinds = KINDS.iter().filter(|it| it.2 == *quantity);
        if kinds.any(|(_, name, _)| (0..used).contains(&limits.get(name))) {
            let warning = format!(
                "[Warning]: the {quantity} quota you create is less than the existing {quantity}:{used}"
            );
            out.line(&warning);
            out.push("warnings", warning);
        }
    }
}

pub async fn delete(client: &Client, arguments: &Arguments) -> Outcome {
    let path = arguments.operand(0)?;
    let node = node_of(path, LIMITS);
    if client.exists(&node, false).await?.is_none() {
        let failure = Failure::new(format!("Quota does not exist for {path}"));
        return Err(failure.on_stdout().with_success());
    }
    let delete = async {
        let mut limits = read(client, &node).await?;
        let Some((_, name, _)) = KINDS.into_iter().find(|it| arguments.has(it.0)) else {
            return delete_nodes(client, &node_of(path, "")).await;
        };
        limits.set(name, UNSET);
        client
            .set_data(&node, limits.to_string().as_bytes(), ANY_VERSION)
            .await
            .map(drop)
    };
    delete.await.map_err(|error| missing(path, error))
}

/// Deletes a quota's nodes, and then each ancestor that they leave empty.
async fn delete_nodes(client: &Client, directory: &str) -> Result<(), ClientError> {
    for name in client.children(directory, false).await?.0 {
        client
            .delete(&path::child(directory, &name), ANY_VERSION)
            .await?;
    }
    for node in path::lineage(directory).take_while(|it| *it != QUOTAS) {
        if !client.children(node, false).await?.0.is_empty() {
            break;
        }
        client.delete(node, ANY_VERSION).await?;
    }
    Ok(())
}
