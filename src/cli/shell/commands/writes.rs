//! `create`, `set`, `delete` and `deleteall`.

use std::num::NonZeroUsize;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use jute::{ANY_VERSION, AclEntry, CreateMode, ErrorCode};

use super::files;
use crate::cli::shell::failure::{Failure, Outcome};
use crate::cli::shell::formats::parse_acl;
use crate::cli::shell::output::Output;
use crate::cli::shell::syntax::Arguments;
use crate::client::{Client, ClientError};
use crate::tree::path;

const MAX_TTL_MS: i64 = (1 << 40) - 1;
const DELETES_IN_A_BATCH: i32 = 1000;

pub fn version(arguments: &Arguments) -> Outcome<Option<i32>> {
    let version = arguments.number("-v", "-v argument must be an int value");
    version.map_err(Failure::ending_script)
}

pub async fn create(client: &Client, arguments: &Arguments, out: &mut Output) -> Outcome {
    let path = arguments.operand(0)?;
    let (mode, ttl_ms) = create_mode(arguments)?;
    let mut operands = arguments.operands.iter().skip(1);
    let data = match arguments.value("--from-file") {
        Some(_) if operands.len() > 1 => {
            return Err(Failure::new("--from-file takes the place of the data"));
        }
        Some(file) => Some(files::read(file)?),
        None => operands.next().map(|it| it.clone().into_bytes()),
    };
    let acl = operands.next().map(|it| parse_acl(it, |it| out.warn(it)));
    let acl = acl.unwrap_or_else(|| vec![AclEntry::OPEN]);
    let created = client
        .create(path, data.as_deref(), acl, mode, ttl_ms)
        .await;
    let path = created.inspect_err(|error| {
        if error.is(ErrorCode::INVALID_ACL) {
            out.remark(error);
        } else if error.is(ErrorCode::EPHEMERAL_ON_LOCAL_SESSION) {
            out.remark("Unable to create ephemeral node on a local session");
        }
    })?;
    out.remark(format_args!("Created {path}"));
    out.field("path", path);
    Ok(())
}

fn create_mode(arguments: &Arguments) -> Outcome<(CreateMode, Option<i64>)> {
    let refuse = |message: &str| Err(Failure::new(message));
    let [ephemeral, sequential, container] = ["-e", "-s", "-c"].map(|it| arguments.has(it));
    if container && (ephemeral || sequential) {
        return refuse(
            "-c cannot be combined with -s or -e. Containers cannot be ephemeral or sequential.",
        );
    }
    let ttl_ms = arguments.number("-t", "-t argument must be a long value")?;
    let mode = match ttl_ms {
        Some(_) if ephemeral => return refuse("TTLs cannot be used with Ephemeral znodes"),
        Some(_) if container => return refuse("TTLs cannot be used with Container znodes"),
        Some(1..=MAX_TTL_MS) if sequential => CreateMode::TTL_SEQUENTIAL,
        Some(1..=MAX_TTL_MS) => CreateMode::TTL,
        Some(_) => {
            return refuse(&format!(
                "ttl must be positive and cannot be larger than: {MAX_TTL_MS}"
            ));
        }
        None if container => CreateMode::CONTAINER,
        None if ephemeral && sequential => CreateMode::EPHEMERAL_SEQUENTIAL,
        None if ephemeral => CreateMode::EPHEMERAL,
        None if sequential => CreateMode::PERSISTENT_SEQUENTIAL,
        None => CreateMode::PERSISTENT,
    };
    Ok((mode, ttl_ms))
}

pub async fn set(client: &Client, arguments: &Arguments, out: &mut Output) -> Outcome {
    let path = arguments.operand(0)?;
    let data = match (arguments.value("--from-file"), arguments.has("-b")) {
        (Some(_), true) => return Err(Failure::new("-b does not apply to --from-file")),
        (Some(_), _) if arguments.operands.len() > 1 => {
            return Err(Failure::new("--from-file takes the place of the data"));
        }
        (Some(file), _) => files::read(file)?,
        (None, true) => (STANDARD_PAD_INDIFFERENT.decode(arguments.operand(1)?))
            .map_err(|_| Failure::new("With -b, the data must be base64").ending_script())?,
        (None, false) => arguments.operand(1)?.into(),
    };
    let version = version(arguments)?.unwrap_or(ANY_VERSION);
    out.stat(
        &client.set_data(path, &data, version).await?,
        arguments.has("-s"),
    );
    Ok(())
}

pub async fn delete(client: &Client, arguments: &Arguments, out: &mut Output) -> Outcome {
    let (path, old_form) = (arguments.operand(0)?, arguments.operands.get(1));
    if old_form.is_some() {
        out.warn(
            "'delete path [version]' has been deprecated. Please use 'delete [-v version] path' instead.",
        );
    }
    // zkCli ignores the old form's version, and so deletes a node that someone else has changed.
    let old_version = old_form.map(|it| it.parse()).transpose();
    let old_version = old_version.or(Err(Failure::new("The version must be a number")))?;
    let version = version(arguments)?.or(old_version);
    Ok(client.delete(path, version.unwrap_or(ANY_VERSION)).await?)
}

pub async fn delete_all(client: &Client, arguments: &Arguments, out: &mut Output) -> Outcome {
    let mut paths = vec![arguments.operand(0)?.to_owned()];
    let batch = arguments.number("-b", "-b argument must be an int value")?;
    let mut listed = 0;
    while let Some(parent) = paths.get(listed).cloned() {
        let (names, _) = client.children(&parent, false).await?;
        paths.extend(names.iter().map(|it| path::child(&parent, it)));
        listed += 1;
    }
    paths.reverse();
    match NonZeroUsize::new(batch.unwrap_or(DELETES_IN_A_BATCH).max(0) as usize) {
        Some(size) => {
            for batch in paths.chunks(size.get()) {
                client.delete_together(batch).await.map_err(incomplete)?;
            }
        }
        None => {
            for path in &paths {
                client.delete(path, ANY_VERSION).await?;
            }
        }
    }
    out.field("deleted", paths.len());
    Ok(())
}

fn incomplete(cause: ClientError) -> Failure {
    Failure {
        message: "Failed to delete some node(s) in the subtree!".into(),
        ..Failure::from(cause).with_success()
    }
}
