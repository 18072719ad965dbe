//! Java's transaction logs (`FileTxnLog`): a header, then records of a checksum, a transaction and
//! a mark, then zeros.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use adler2::adler32_slice;
use jute::{Decode, Encode, Malformed, OpCode, RawTxn, Txn, TxnHeader, Zxid};
use tracing::warn;

use crate::config::RequestRules;
use crate::store::StoreError;
use crate::store::files::AtPath;

/// The magic, the version and a database id.
pub const HEADER: &[u8] = b"ZKLG\0\0\0\x02\0\0\0\0\0\0\0\0";
const FORMAT_BYTES: usize = 8;
/// A record's checksum and length.
const PREFIX_BYTES: usize = 12;
const END_MARK: u8 = b'B';
/// Closing a session with many ephemerals makes a transaction that `jute.maxbuffer` does not bound.
const MIN_RECORD_LIMIT: usize = 32 << 20;

pub fn write_record(txn: &RawTxn, out: &mut dyn Write) -> io::Result<()> {
    out.write_all(&(u64::from(adler32_slice(&txn.bytes)), &txn.bytes[..]).to_bytes())?;
    out.write_all(&[END_MARK])
}

pub struct LogFile {
    path: PathBuf,
    reader: BufReader<File>,
    /// Where the record that was last asked for begins.
    pub offset: u64,
    next_offset: u64,
    last: Zxid,
    record_limit: usize,
}

enum LogRecord {
    Whole(Vec<u8>),
    /// The record lacks its end, or is not there at all.
    Unfinished,
    Broken(&'static str),
}

impl LogFile {
    pub fn open(path: &Path, rules: &RequestRules) -> Result<Self, StoreError> {
        let mut log = Self {
            path: path.to_owned(),
            reader: BufReader::new(File::open(path).at(path)?),
            offset: 0,
            next_offset: HEADER.len() as u64,
            last: Zxid::NONE,
            record_limit: rules.max_txn_bytes.max(MIN_RECORD_LIMIT),
        };
        let header = take(&mut log.reader, HEADER.len()).at(path)?;
        if header.len() < HEADER.len() || !header.starts_with(&HEADER[..FORMAT_BYTES]) {
            return Err(log.damage("it does not begin as a ZooKeeper log of version 2 does"));
        }
        Ok(log)
    }

    pub fn damage(&self, detail: impl std::fmt::Display) -> StoreError {
        let cause = format!("the log cannot be read at offset {}: {detail}", self.offset);
        StoreError::new(&self.path, cause)
    }

    /// Gives `None` at the end of the log. Do not call again after that.
    pub fn next_record(&mut self) -> Result<Option<RawTxn>, StoreError> {
        self.offset = self.next_offset;
        let fault = match read_record(&mut self.reader, self.record_limit).at(&self.path)? {
            LogRecord::Whole(bytes) => {
                self.next_offset += (PREFIX_BYTES + bytes.len() + 1) as u64;
                let txn = parse(bytes).map_err(|cause| self.damage(cause))?;
                self.last = txn.zxid;
                return Ok(Some(txn));
            }
            LogRecord::Unfinished => self.examine_tail().at(&self.path)?,
            LogRecord::Broken(fault) => Some(fault),
        };
        match fault {
            Some(fault) if !self.has_grown().at(&self.path)? => Err(self.damage(fault)),
            _ => Ok(None),
        }
    }

    /// Whether a running server has finished the record since we read it.
    fn has_grown(&mut self) -> io::Result<bool> {
        self.reader.seek(SeekFrom::Start(self.offset))?;
        let record = read_record(&mut self.reader, self.record_limit)?;
        Ok(matches!(record, LogRecord::Whole(_)))
    }

    /// Java ends a log at any record that lacks its mark. That is right only if none follows.
    fn examine_tail(&mut self) -> io::Result<Option<&'static str>> {
        self.reader.seek(SeekFrom::Start(self.offset))?;
        let used = length_before_zeros(&mut self.reader)?;
        if used == 0 {
            return Ok(None);
        }
        self.reader.seek(SeekFrom::Start(self.offset))?;
        let is_later_record = |bytes: &[u8]| {
            <(u64, &[u8])>::split(bytes).is_ok_and(|((checksum, txn), rest)| {
                rest.first() == Some(&END_MARK)
                    && TxnHeader::decode(txn).is_ok_and(|header| header.zxid > self.last)
                    && checksum == u64::from(adler32_slice(txn))
            })
        };
        let tail = take(&mut self.reader, used.min(self.record_limit))?;
        if used > tail.len() || (1..tail.len()).any(|start| is_later_record(&tail[start..])) {
            return Ok(Some("a record is broken, and later ones exist"));
        }
        warn!(file = ?self.path, offset = self.offset, "passing over the log's torn tail");
        Ok(None)
    }
}

fn take(reader: &mut impl Read, bytes: usize) -> io::Result<Vec<u8>> {
    let mut taken = Vec::with_capacity(bytes.min(1 << 20));
    reader.take(bytes as u64).read_to_end(&mut taken)?;
    Ok(taken)
}

fn read_record(reader: &mut impl Read, limit: usize) -> io::Result<LogRecord> {
    let Ok((checksum, length)) = <(u64, u32)>::decode(&take(reader, PREFIX_BYTES)?) else {
        return Ok(LogRecord::Unfinished);
    };
    let length = length as usize;
    if length > limit {
        return Ok(LogRecord::Broken("the record's length is past every limit"));
    }
    let mut bytes = take(reader, length + 1)?;
    if length == 0 || bytes.len() <= length || bytes.pop() != Some(END_MARK) {
        return Ok(LogRecord::Unfinished);
    }
    Ok(match checksum == u64::from(adler32_slice(&bytes)) {
        true => LogRecord::Whole(bytes),
        false => LogRecord::Broken("the record's checksum is wrong"),
    })
}

fn length_before_zeros(reader: &mut impl BufRead) -> io::Result<usize> {
    let (mut read, mut used) = (0, 0);
    while let chunk @ [_, ..] = reader.fill_buf()? {
        let length = chunk.len();
        // This test is vectorised, and nearly every chunk passes it.
        if chunk.iter().fold(0, |any, byte| any | byte) != 0 {
            used = read + length - chunk.iter().rev().take_while(|it| **it == 0).count();
        }
        read += length;
        reader.consume(length);
    }
    Ok(used)
}

fn parse(mut bytes: Vec<u8>) -> Result<RawTxn, Malformed> {
    if let Err(cause) = Txn::decode(&bytes) {
        // The oldest creates lack the parent's cversion, and -1 there means "add one".
        if <(TxnHeader, OpCode)>::decode(&bytes)?.1 != OpCode::CREATE {
            return Err(cause);
        }
        (-1_i32).encode(&mut bytes);
        Txn::decode(&bytes)?;
    }
    RawTxn::new(bytes.into())
}
