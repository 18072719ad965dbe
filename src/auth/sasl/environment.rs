//! The GSSAPI library learns of its files only from the environment. Rust cannot safely change
//! that, so the program starts itself again with the right one.

use std::env;
use std::fs::{self, File};
use std::io::Write;
use std::os::fd::IntoRawFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, Command};

use anyhow::{Context, ensure};
use indexmap::IndexSet;
use rustix::fs::{MemfdFlags, memfd_create};

/// Holds the id of the process that has been started again.
const MARK: &str = "IRONKEEPER_KERBEROS_PROCESS";
const KEYTAB_HEADER: [u8; 2] = [5, 2];

pub struct KerberosFiles<'a> {
    pub configuration: Option<&'a Path>,
    pub accepting_keytabs: IndexSet<&'a str>,
    pub dialling_keytab: Option<&'a str>,
    pub ticket_cache: Option<&'a str>,
}

/// Returns only in the process that was started again, or on a failure.
pub fn enter(files: &KerberosFiles) -> anyhow::Result<()> {
    let id = process::id().to_string();
    if env::var(MARK).is_ok_and(|it| it == id) {
        return Ok(());
    }
    let mut arguments = env::args_os();
    let mut again = Command::new(env::current_exe()?);
    again.arg0(arguments.next().unwrap_or_default());
    again.args(arguments).env(MARK, id);
    if let Some(path) = files.configuration {
        File::open(path).with_context(|| format!("java.security.krb5.conf: {path:?}"))?;
        again.env("KRB5_CONFIG", path);
    }
    let accepting = match Vec::from_iter(files.accepting_keytabs.iter().copied()).as_slice() {
        [] => None,
        [only] => Some(format!("FILE:{only}")),
        several => Some(format!("FILE:{}", merge(several)?)),
    };
    again.envs(accepting.map(|it| ("KRB5_KTNAME", it)));
    if let Some(keytab) = files.dialling_keytab {
        again.env("KRB5_CLIENT_KTNAME", format!("FILE:{keytab}"));
        again.env("KRB5CCNAME", "MEMORY:ironkeeper");
    } else {
        again.envs(files.ticket_cache.map(|it| ("KRB5CCNAME", it)));
    }
    // The library's own place for its replay cache is /var/tmp, which may not be writable.
    let replays = in_memory("replays", &[])?;
    again.env("KRB5RCACHENAME", format!("file2:{replays}"));
    Err(again.exec()).context("cannot start again with the environment for Kerberos")
}

/// The library takes one keytab, so several become one in memory. Gives its path.
fn merge(paths: &[&str]) -> anyhow::Result<String> {
    let mut merged = KEYTAB_HEADER.to_vec();
    for path in paths {
        let keytab = fs::read(path).with_context(|| format!("keyTab: {path:?}"))?;
        ensure!(
            keytab.starts_with(&KEYTAB_HEADER),
            "keyTab: {path:?} is no keytab"
        );
        merged.extend(&keytab[KEYTAB_HEADER.len()..]);
    }
    in_memory("keytab", &merged)
}

/// Gives the path of a file that lasts as long as the process, and that no directory holds.
fn in_memory(name: &str, content: &[u8]) -> anyhow::Result<String> {
    let mut file = File::from(memfd_create(name, MemfdFlags::empty())?);
    file.write_all(content)?;
    Ok(format!("/proc/self/fd/{}", file.into_raw_fd()))
}
