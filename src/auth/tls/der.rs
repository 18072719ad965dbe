//! Walks ASN.1, one level at a time.

use anyhow::{Context, ensure};
use asn1_rs::{Any, Class, FromBer, Tag};

pub struct DerValue<'a> {
    any: Any<'a>,
    /// The value's bytes, with its tag and length.
    pub whole: &'a [u8],
}

/// The values that `bytes` consist of.
pub fn values(mut bytes: &[u8]) -> anyhow::Result<Vec<DerValue<'_>>> {
    let mut all = Vec::new();
    while !bytes.is_empty() {
        let (rest, any) = Any::from_ber(bytes)?;
        let whole = &bytes[..bytes.len() - rest.len()];
        all.push(DerValue { any, whole });
        bytes = rest;
    }
    Ok(all)
}

pub fn exactly<const N: usize>(values: Vec<DerValue<'_>>) -> anyhow::Result<[DerValue<'_>; N]> {
    values
        .try_into()
        .ok()
        .context("a value is missing or left over")
}

pub fn single(bytes: &[u8]) -> anyhow::Result<DerValue<'_>> {
    let [value] = exactly(values(bytes)?)?;
    Ok(value)
}

impl<'a> DerValue<'a> {
    pub fn is(&self, tag: Tag) -> bool {
        (self.any.class(), self.any.tag()) == (Class::Universal, tag)
    }

    pub fn content(&self) -> &'a [u8] {
        self.any.data
    }

    pub fn parts(&self) -> anyhow::Result<Vec<DerValue<'a>>> {
        ensure!(self.any.header.is_constructed(), "a value has no parts");
        values(self.any.data)
    }

    pub fn is_true(&self) -> bool {
        self.is(Tag::Boolean) && self.content().iter().any(|byte| *byte != 0)
    }

    /// The part that a schema marks `[number]`.
    pub fn marked(&self, number: u32) -> anyhow::Result<Option<DerValue<'a>>> {
        let wanted = (Class::ContextSpecific, Tag(number));
        let mut parts = self.parts()?.into_iter();
        Ok(parts.find(|it| (it.any.class(), it.any.tag()) == wanted))
    }

    /// What is in the part that a schema marks `[number] EXPLICIT`.
    pub fn field(&self, number: u32) -> anyhow::Result<Option<DerValue<'a>>> {
        let field = self.marked(number)?;
        field.map(|it| single(it.content())).transpose()
    }

    /// The dotted form, which stored ACLs hold. `asn1_rs::Oid` misreads 2.40 and the arcs after it.
    pub fn oid(&self) -> anyhow::Result<String> {
        let is_last = |byte: &u8| *byte < 0x80;
        let is_whole = self.is(Tag::Oid) && self.content().last().is_some_and(is_last);
        ensure!(is_whole, "a value is no object identifier");
        let mut arcs = Vec::new();
        for digits in self.content().split_inclusive(is_last) {
            let add =
                |arc: u128, digit: &u8| Some(arc.checked_mul(0x80)? | u128::from(digit & 0x7f));
            let arc = digits
                .iter()
                .try_fold(0, add)
                .context("an arc is too long")?;
            match arcs.is_empty() {
                // The first two arcs share one number.
                true => arcs.extend([(arc / 40).min(2), arc - (arc / 40).min(2) * 40]),
                false => arcs.push(arc),
            }
        }
        Ok(Vec::from_iter(arcs.iter().map(u128::to_string)).join("."))
    }
}

#[cfg(test)]
mod tests {
    use openssl::asn1::Asn1Object;

    use super::*;

    #[test]
    fn an_object_identifier_has_arcs_as_long_as_a_uuid() {
        let uuid = format!("2.25.{}", u128::MAX);
        for text in ["0.9.2342", "1.3.6.1.4.1.16384.1", "2.999.1", &uuid] {
            let object = Asn1Object::from_str(text).unwrap();
            let bytes = [&[6, object.as_slice().len() as u8], object.as_slice()].concat();
            assert_eq!(single(&bytes).unwrap().oid().unwrap(), text);
        }
    }

    #[test]
    fn a_length_that_would_wrap_around_is_refused() {
        let length = (u64::MAX - 9).to_be_bytes();
        assert!(values(&[&[0x30, 0x80, 4, 0x88][..], &length, &[0, 0]].concat()).is_err());
    }
}
