//! `get`, `ls`, `stat`, `sync`, `getAllChildrenNumber` and `getEphemerals`.

use base64::prelude::{BASE64_STANDARD, Engine};
use jute::ErrorCode;

use super::files::{self, STANDARD_STREAM};
use super::subtree::Walk;
use crate::cli::rows::data_field;
use crate::cli::shell::failure::{Failure, Outcome};
use crate::cli::shell::formats::hex_dump;
use crate::cli::shell::output::Output;
use crate::cli::shell::syntax::Arguments;
use crate::client::{Client, ClientError};
use crate::tree::path;

const LS_HELP: &str =
    "usage: ls [options] path\n -?   help\n -R   recurse\n -s   stat\n -w   watch";

/// zkCli takes any word after the path for `-w`, with a warning.
fn wants_watch(arguments: &Arguments, modern_form: &str, out: &mut Output) -> bool {
    let (name, is_old_form) = (arguments.spec.name, arguments.operands.len() > 1);
    if is_old_form {
        out.warn(format_args!(
            "'{name} path [watch]' has been deprecated. Please use '{name} {modern_form} path' instead."
        ));
    }
    is_old_form || arguments.has("-w")
}

pub async fn get(client: &Client, arguments: &Arguments, out: &mut Output) -> Outcome {
    let (path, file) = (arguments.operand(0)?, arguments.value("--to-file"));
    let encoding = ["-x", "-b"].into_iter().find(|it| arguments.has(it));
    match (encoding, file) {
        (Some(flag), Some(_)) => {
            return Err(Failure::new(format!("{flag} does not apply to --to-file")));
        }
        (Some("-x"), _) if out.is_json() => {
            return Err(Failure::new("-x does not apply to --json; use -b"));
        }
        (_, Some(STANDARD_STREAM)) if out.is_json() || arguments.has("-s") => {
            return Err(Failure::new(
                "--to-file - prints only the data; name a file",
            ));
        }
        _ => {}
    }
    let (data, stat) = client
        .get_data(path, wants_watch(arguments, "[-s] [-w]", out))
        .await?;
    let shown = data.as_deref().unwrap_or(b"null");
    match (file, encoding) {
        (Some(file), _) => files::write(file, data.as_deref().unwrap_or_default())?,
        (_, Some("-x")) => out.line(hex_dump(shown)),
        (_, Some(_)) => {
            out.line(BASE64_STANDARD.encode(shown));
            out.field("data_base64", data.map(|it| BASE64_STANDARD.encode(it)));
        }
        (_, None) => {
            out.line(String::from_utf8_lossy(shown));
            let (key, value) = data_field(data.as_deref());
            out.field(key, value);
        }
    }
    out.stat(&stat, arguments.has("-s"));
    Ok(())
}

pub async fn list(client: &Client, arguments: &Arguments, out: &mut Output) -> Outcome {
    if arguments.has("-?") {
        out.line(LS_HELP);
    }
    let (path, watch) = (arguments.operand(0)?, wants_watch(arguments, "[-w]", out));
    if arguments.has("-R") {
        let mut walk = Walk::new(client, path, watch).await?;
        while let Some(path) = walk.next().await? {
            out.line(&path);
            out.push("paths", path);
        }
        return Ok(());
    }
    let (names, stat) = client.children(path, watch).await?;
    out.line(format_args!("[{}]", names.join(", ")));
    out.field("children", names);
    out.stat(&stat, arguments.has("-s"));
    Ok(())
}

pub async fn stat(client: &Client, arguments: &Arguments, out: &mut Output) -> Outcome {
    let path = arguments.operand(0)?;
    let stat = client
        .exists(path, wants_watch(arguments, "[-w]", out))
        .await?;
    let missing = || ClientError::new(ErrorCode::NO_NODE, Some(path));
    out.stat(&stat.ok_or_else(missing)?, true);
    Ok(())
}

pub async fn sync(client: &Client, arguments: &Arguments, out: &mut Output) -> Outcome {
    match client.sync(arguments.operand(0)?).await {
        Err(ClientError::Keeper { code, .. }) => {
            let failure = Failure {
                code: Some(code),
                ..Failure::new(format!("Sync has failed. rc={}", code.0))
            };
            return Err(failure.on_stdout().with_success());
        }
        outcome => outcome?,
    }
    out.line("Sync is OK");
    Ok(())
}

pub async fn count(client: &Client, arguments: &Arguments, out: &mut Output) -> Outcome {
    let count = client.count_descendants(arguments.operand(0)?).await?;
    out.line(count);
    out.field("count", count);
    Ok(())
}

pub async fn ephemerals(client: &Client, arguments: &Arguments, out: &mut Output) -> Outcome {
    let prefix = arguments.operand(0).unwrap_or(path::ROOT);
    let paths = client.ephemerals(prefix).await?;
    out.line(format_args!("[{}]", paths.join(", ")));
    out.field("paths", paths);
    Ok(())
}
