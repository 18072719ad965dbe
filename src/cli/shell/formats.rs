//! Stats, data and ACLs as zkCli writes and reads them.

use std::fmt::Write;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use jute::{AclEntry, Identity, Permissions, Stat};

const DUMP_WIDTH: usize = 16;
const DUMP_HEAD: &str = "         +-------------------------------------------------+
         |  0  1  2  3  4  5  6  7  8  9  a  b  c  d  e  f |";
const DUMP_RULE: &str =
    "+--------+-------------------------------------------------+----------------+";

pub fn stat_text(stat: &Stat) -> String {
    let zone = TimeZone::try_system().unwrap_or(TimeZone::UTC);
    let date = |ms| match Timestamp::from_millisecond(ms) {
        Ok(time) => (time
            .to_zoned_datetime(zone.clone())
            .strftime("%a %b %d %H:%M:%S %Z %Y"))
        .to_string(),
        Err(_) => ms.to_string(),
    };
    [
        format!("cZxid = {}", stat.czxid),
        format!("ctime = {}", date(stat.ctime)),
        format!("mZxid = {}", stat.mzxid),
        format!("mtime = {}", date(stat.mtime)),
        format!("pZxid = {}", stat.pzxid),
        format!("cversion = {}", stat.cversion),
        format!("dataVersion = {}", stat.version),
        format!("aclVersion = {}", stat.aversion),
        format!("ephemeralOwner = {:#x}", stat.ephemeral_owner),
        format!("dataLength = {}", stat.data_length),
        format!("numChildren = {}", stat.num_children),
    ]
    .join("\n")
}

/// In the layout of Netty's `prettyHexDump`.
pub fn hex_dump(data: &[u8]) -> String {
    if data.is_empty() {
        return String::new();
    }
    let mut dump = format!("{DUMP_HEAD}\n{DUMP_RULE}\n");
    for (number, row) in data.chunks(DUMP_WIDTH).enumerate() {
        let hex = String::from_iter(row.iter().map(|it| format!(" {it:02x}")));
        let shown = |&it: &u8| {
            if matches!(it, b' '..=b'~') {
                it as char
            } else {
                '.'
            }
        };
        let (offset, text) = (
            number * DUMP_WIDTH,
            String::from_iter(row.iter().map(shown)),
        );
        writeln!(dump, "|{offset:08x}|{hex:48} |{text:16}|").expect("a string takes any text");
    }
    dump + DUMP_RULE
}

/// Reads `scheme:id:perms,...`. As in zkCli, a part that makes no sense is left out with a complaint.
pub fn parse_acl(text: &str, mut complain: impl FnMut(String)) -> Vec<AclEntry<'_>> {
    let mut acl = Vec::new();
    for entry in text.trim_end_matches(',').split(',') {
        let parts =
            (entry.split_once(':')).and_then(|(scheme, it)| Some((scheme, it.rsplit_once(':')?)));
        let Some((scheme, (id, letters))) = parts else {
            complain(format!("{entry} does not have the form scheme:id:perm"));
            continue;
        };
        let mut permissions = Permissions::NONE;
        for letter in letters.chars() {
            match "rwcda".find(letter) {
                Some(bit) => permissions |= Permissions(1 << bit),
                None => complain(format!("Unknown perm type: {letter}")),
            }
        }
        let who = Identity::new(scheme, id);
        acl.push(AclEntry { permissions, who });
    }
    acl
}

/// `getAcl` shows an id in Jute's text form, which has escapes of its own.
pub fn acl_text(AclEntry { permissions, who }: &AclEntry) -> String {
    let escaped = |text: &str| {
        String::from_iter(text.chars().map(|letter| match letter {
            '\0' | '\n' | '\r' | ',' | '}' | '%' => format!("%{:02X}", letter as u8),
            _ => letter.into(),
        }))
    };
    let (scheme, id) = (escaped(who.scheme()), escaped(who.id()));
    format!("'{scheme},'{id}\n: {}", permissions.letters())
}
