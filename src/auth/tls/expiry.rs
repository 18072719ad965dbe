//! When the certificates of the stores expire, for the log and the metrics.

use anyhow::ensure;
use jiff::{SignedDuration, Timestamp};
use openssl::asn1::{Asn1Time, Asn1TimeRef};
use openssl::x509::X509Ref;

use super::subject;

/// The log warns of a certificate that has less than this left.
const WARNING_PERIOD: SignedDuration = SignedDuration::from_hours(30 * 24);

/// A certificate of a store that is in use.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct StoredCertificate {
    /// The store's setting, such as `ssl.quorum.keyStore`.
    pub store: String,
    pub subject: String,
    /// The serial number in hexadecimal.
    pub serial: String,
    pub not_after: Timestamp,
}

impl StoredCertificate {
    pub(super) fn new(store: &str, certificate: &X509Ref) -> anyhow::Result<Self> {
        let serial = certificate.serial_number().to_bn()?.to_hex_str()?;
        Ok(Self {
            store: store.into(),
            subject: subject::for_log(certificate.subject_name()),
            serial: serial.to_lowercase(),
            not_after: timestamp(certificate.not_after())?,
        })
    }
}

/// The errors here follow the certificate's name in a sentence.
pub fn check_dates(certificate: &X509Ref) -> anyhow::Result<()> {
    let first = timestamp(certificate.not_before())?;
    let (last, now) = (timestamp(certificate.not_after())?, Timestamp::now());
    ensure!(now <= last, "expired on {last}; renew it");
    ensure!(
        first <= now,
        "is not valid before {first}; check the clocks"
    );
    Ok(())
}

fn check_time_left(certificate: &X509Ref) -> anyhow::Result<()> {
    check_dates(certificate)?;
    let last = timestamp(certificate.not_after())?;
    let left = last.duration_since(Timestamp::now());
    ensure!(
        left >= WARNING_PERIOD,
        "expires on {last}; renew it before then"
    );
    Ok(())
}

pub fn warning(store: &str, certificate: &X509Ref) -> Option<String> {
    let trouble = subject::about(certificate, check_time_left(certificate)).err()?;
    Some(format!("{store}: {trouble}"))
}

/// A certificate that never expires says 9999-12-31, which is past the last `Timestamp`.
fn timestamp(time: &Asn1TimeRef) -> anyhow::Result<Timestamp> {
    let since = Asn1Time::from_unix(0)?.diff(time)?;
    let seconds = i64::from(since.days) * 86_400 + i64::from(since.secs);
    let last = Timestamp::MAX.as_second();
    Ok(Timestamp::from_second(seconds.min(last))?)
}
