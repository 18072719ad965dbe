//! Java's JKS stores.

use anyhow::{Context, bail, ensure};
use nom::branch::alt;
use nom::bytes::complete::tag;
use nom::combinator::all_consuming;
use nom::multi::{length_count, length_data};
use nom::number::complete::{be_u16, be_u32, be_u64};
use nom::sequence::preceded;
use nom::{IResult, Parser};
use openssl::sha::sha1;

use super::der;

pub const MAGIC: &[u8] = b"\xfe\xed\xfe\xed";
const VERSION: &[u8] = b"\0\0\0\x02";
const KEY_ENTRY: &[u8] = b"\0\0\0\x01";
const TRUSTED_ENTRY: &[u8] = b"\0\0\0\x02";
/// The format mixes this into its checksum.
const CHECKSUM_SALT: &[u8] = b"Mighty Aphrodite";
const HASH_BYTES: usize = 20;

/// Certificates are in DER.
pub enum JksEntry<'a> {
    Key {
        protected: &'a [u8],
        chain: Vec<&'a [u8]>,
    },
    Trusted(&'a [u8]),
}

/// As in Java, no password means no check, which is enough for reading certificates.
pub fn read<'a>(file: &'a [u8], password: &str) -> anyhow::Result<Vec<JksEntry<'a>>> {
    let (body, checksum) = file.split_last_chunk().context("it is truncated")?;
    let entries = preceded((tag(MAGIC), tag(VERSION)), length_count(be_u32, entry));
    let Ok((_, entries)) = all_consuming(entries).parse(body) else {
        bail!("it is damaged");
    };
    ensure!(
        password.is_empty() || sha1(&[&wide(password), CHECKSUM_SALT, body].concat()) == *checksum,
        "the password is wrong, or the file is damaged"
    );
    Ok(entries)
}

/// Gives the key in PKCS#8. JKS masks it by a chain of hashes, between a salt and a checksum.
pub fn recover_key(protected: &[u8], password: &str) -> anyhow::Result<Vec<u8>> {
    let parts = der::single(protected).and_then(|it| der::exactly(it.parts()?));
    let [_algorithm, sealed] = parts.context("its key is damaged")?;
    let parts = sealed.content().split_first_chunk::<HASH_BYTES>();
    let parts = parts.and_then(|(salt, rest)| Some((salt, rest.split_last_chunk()?)));
    let (salt, (masked, checksum)) = parts.context("its key is truncated")?;
    let password = wide(password);
    let next = |last: &[u8; HASH_BYTES]| Some(sha1(&[&password, &last[..]].concat()));
    let mask = std::iter::successors(next(salt), next).flatten();
    let key = Vec::from_iter(masked.iter().zip(mask).map(|(byte, mask)| byte ^ mask));
    ensure!(
        sha1(&[&*password, &key].concat()) == *checksum,
        "the password is wrong for its key"
    );
    Ok(key)
}

fn entry(input: &[u8]) -> IResult<&[u8], JksEntry<'_>> {
    let alias_and_date = || (length_data(be_u16), be_u64);
    let key = (length_data(be_u32), length_count(be_u32, certificate));
    let key = key.map(|(protected, chain)| JksEntry::Key { protected, chain });
    alt((
        preceded((tag(KEY_ENTRY), alias_and_date()), key),
        preceded(
            (tag(TRUSTED_ENTRY), alias_and_date()),
            certificate.map(JksEntry::Trusted),
        ),
    ))
    .parse(input)
}

fn certificate(input: &[u8]) -> IResult<&[u8], &[u8]> {
    preceded(length_data(be_u16), length_data(be_u32)).parse(input)
}

fn wide(password: &str) -> Vec<u8> {
    password.encode_utf16().flat_map(u16::to_be_bytes).collect()
}
