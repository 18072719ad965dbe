//! Jute's primitive types. Everything is big-endian, and a length of -1 means null.

use std::borrow::Cow;

use bytes::BufMut;
use nom::bytes::streaming::take;
use nom::error::{Error, ErrorKind};
use nom::number::streaming as number;
use nom::{IResult, Needed, Parser};

/// The rest of the input and a value, or why there is none. `Incomplete` asks for more input.
pub type Parsed<'a, T> = IResult<&'a [u8], T>;

/// A string. As in Java, bytes that are not UTF-8 read as U+FFFD.
pub type Text<'a> = Cow<'a, str>;

/// Bytes that may be null, which is not the same as empty.
pub type Buffer<'a> = Option<&'a [u8]>;

const NULL: i32 = -1;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("the record ends early")]
    Truncated,
    #[error("the record holds an invalid length or type")]
    Invalid,
    #[error("the record is longer than the limit of {0} bytes")]
    TooLong(usize),
}

pub trait Decode<'a>: Sized {
    fn parse(input: &'a [u8]) -> Parsed<'a, Self>;

    /// Reads a value from the start of a whole message. Like Java, it ignores what follows.
    #[inline]
    fn decode(message: &'a [u8]) -> Result<Self, Malformed> {
        Self::split(message).map(|(value, _)| value)
    }

    /// Reads a value from the start of a whole message, and returns what follows too.
    #[inline]
    fn split(message: &'a [u8]) -> Result<(Self, &'a [u8]), Malformed> {
        finish(Self::parse(message))
    }
}

pub trait Encode {
    fn encode(&self, out: &mut impl BufMut);

    fn to_bytes(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.encode(&mut out);
        out
    }
}

#[inline]
pub(crate) fn finish<T>(parsed: Parsed<'_, T>) -> Result<(T, &[u8]), Malformed> {
    match parsed {
        Ok((rest, value)) => Ok((value, rest)),
        Err(nom::Err::Incomplete(_)) => Err(Malformed::Truncated),
        Err(_) => Err(Malformed::Invalid),
    }
}

/// For streams with no frames: a value and its length, or `None` while more input may complete it.
#[inline]
pub(crate) fn take_next<T>(
    input: &[u8],
    parsed: Parsed<'_, T>,
    limit: usize,
) -> Result<Option<(T, usize)>, Malformed> {
    let (value, size) = match parsed {
        Ok((rest, value)) => (Some(value), input.len() - rest.len()),
        Err(nom::Err::Incomplete(Needed::Size(more))) => (None, input.len() + more.get()),
        Err(nom::Err::Incomplete(Needed::Unknown)) => (None, input.len()),
        Err(_) => return Err(Malformed::Invalid),
    };
    if size > limit {
        return Err(Malformed::TooLong(limit));
    }
    Ok(value.map(|value| (value, size)))
}

/// What [`Decode::parse`] gives for bytes that are no value of the type.
pub fn invalid<T>(input: &[u8]) -> Parsed<'_, T> {
    Err(nom::Err::Error(Error::new(input, ErrorKind::Verify)))
}

#[inline]
pub(crate) fn length(count: usize) -> i32 {
    i32::try_from(count).expect("a Jute length fits in 31 bits")
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl<'a> Decode<'a> for $type {
            #[inline]
            fn parse(input: &'a [u8]) -> Parsed<'a, Self> {
                let (rest, bytes) = take(size_of::<Self>())(input)?;
                Ok((rest, Self::from_be_bytes(bytes.try_into().expect("as many bytes as taken"))))
            }
        }

        impl Encode for $type {
            #[inline]
            fn encode(&self, out: &mut impl BufMut) {
                out.put_slice(&self.to_be_bytes());
            }
        }
    )*};
}

integers!(u16, i32, i64, u32, u64, u128);

impl<'a> Decode<'a> for bool {
    #[inline]
    fn parse(input: &'a [u8]) -> Parsed<'a, Self> {
        number::u8.map(|byte| byte != 0).parse(input)
    }
}

impl Encode for bool {
    #[inline]
    fn encode(&self, out: &mut impl BufMut) {
        out.put_u8(u8::from(*self));
    }
}

impl<'a> Decode<'a> for &'a [u8] {
    #[inline]
    fn parse(input: &'a [u8]) -> Parsed<'a, Self> {
        let (rest, claimed) = i32::parse(input)?;
        match usize::try_from(claimed) {
            Ok(count) => take(count)(rest),
            Err(_) => invalid(input),
        }
    }
}

impl Encode for [u8] {
    #[inline]
    fn encode(&self, out: &mut impl BufMut) {
        length(self.len()).encode(out);
        out.put_slice(self);
    }
}

impl<'a> Decode<'a> for Text<'a> {
    #[inline]
    fn parse(input: &'a [u8]) -> Parsed<'a, Self> {
        <&[u8]>::parse.map(String::from_utf8_lossy).parse(input)
    }
}

impl Encode for str {
    #[inline]
    fn encode(&self, out: &mut impl BufMut) {
        self.as_bytes().encode(out);
    }
}

impl Encode for Text<'_> {
    #[inline]
    fn encode(&self, out: &mut impl BufMut) {
        self.as_ref().encode(out);
    }
}

impl<'a, T: Decode<'a>> Decode<'a> for Vec<T> {
    fn parse(input: &'a [u8]) -> Parsed<'a, Self> {
        let (mut rest, count) = i32::parse(input)?;
        if count == NULL {
            return invalid(input);
        }
        // Grows with the items found, whatever the count says. Java reads any other negative
        // count as an empty list.
        let mut items = Vec::new();
        for _ in 0..count {
            let (after, item) = T::parse(rest)?;
            items.push(item);
            rest = after;
        }
        Ok((rest, items))
    }
}

impl<T: Encode> Encode for [T] {
    fn encode(&self, out: &mut impl BufMut) {
        length(self.len()).encode(out);
        self.iter().for_each(|item| item.encode(out));
    }
}

impl<T: Encode> Encode for Vec<T> {
    fn encode(&self, out: &mut impl BufMut) {
        self.as_slice().encode(out);
    }
}

/// A string, buffer or list that may be null.
impl<'a, T: Decode<'a>> Decode<'a> for Option<T> {
    #[inline]
    fn parse(input: &'a [u8]) -> Parsed<'a, Self> {
        match i32::parse(input)? {
            (rest, NULL) => Ok((rest, None)),
            _ => T::parse.map(Some).parse(input),
        }
    }
}

impl<T: Encode> Encode for Option<T> {
    #[inline]
    fn encode(&self, out: &mut impl BufMut) {
        match self {
            Some(value) => value.encode(out),
            None => NULL.encode(out),
        }
    }
}

impl<'a, T: Decode<'a>> Decode<'a> for Box<T> {
    fn parse(input: &'a [u8]) -> Parsed<'a, Self> {
        T::parse.map(Box::new).parse(input)
    }
}

impl<T: Encode> Encode for Box<T> {
    fn encode(&self, out: &mut impl BufMut) {
        (**self).encode(out);
    }
}

/// A last field that older senders leave out.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Trailing<T>(pub Option<T>);

impl<'a, T: Decode<'a>> Decode<'a> for Trailing<T> {
    fn parse(input: &'a [u8]) -> Parsed<'a, Self> {
        if input.is_empty() {
            return Ok((input, Self(None)));
        }
        T::parse.map(|value| Self(Some(value))).parse(input)
    }
}

impl<T: Encode> Encode for Trailing<T> {
    fn encode(&self, out: &mut impl BufMut) {
        if let Some(value) = &self.0 {
            value.encode(out);
        }
    }
}

impl<'a> Decode<'a> for () {
    fn parse(input: &'a [u8]) -> Parsed<'a, Self> {
        Ok((input, ()))
    }
}

impl Encode for () {
    fn encode(&self, _: &mut impl BufMut) {}
}

impl<'a, A: Decode<'a>, B: Decode<'a>> Decode<'a> for (A, B) {
    #[inline]
    fn parse(input: &'a [u8]) -> Parsed<'a, Self> {
        (A::parse, B::parse).parse(input)
    }
}

impl<A: Encode, B: Encode> Encode for (A, B) {
    #[inline]
    fn encode(&self, out: &mut impl BufMut) {
        self.0.encode(out);
        self.1.encode(out);
    }
}

impl<T: Encode + ?Sized> Encode for &T {
    #[inline]
    fn encode(&self, out: &mut impl BufMut) {
        (**self).encode(out);
    }
}
