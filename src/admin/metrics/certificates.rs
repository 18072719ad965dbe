//! How long the certificates in use have left.

use std::cmp::Reverse;
use std::collections::HashSet;

use jiff::Timestamp;

use crate::auth::tls::StoredCertificate;

/// A trust store may hold every public authority.
const MAX_PER_STORE: usize = 32;
const SECONDS_PER_DAY: f64 = 86_400.0;

/// The days are negative once a certificate has expired.
pub fn days_left(all: Vec<StoredCertificate>) -> Vec<(StoredCertificate, f64)> {
    let now = Timestamp::now();
    let with_days = |it: StoredCertificate| {
        let days = it.not_after.duration_since(now).as_secs() as f64 / SECONDS_PER_DAY;
        (it, days)
    };
    most_pressing(all, now).into_iter().map(with_days).collect()
}

/// In each store, the subjects whose last certificate ends nearest to now come first. So neither
/// a certificate that expired long ago nor a renewed one takes the place of one that is due.
fn most_pressing(mut all: Vec<StoredCertificate>, now: Timestamp) -> Vec<StoredCertificate> {
    let subject = |it: &StoredCertificate| (it.store.clone(), it.subject.clone());
    all.sort_by_cached_key(|it| (subject(it), Reverse(it.not_after), it.serial.clone()));
    let mut seen = HashSet::new();
    all.retain(|it| seen.insert((subject(it), it.serial.clone())));
    let mut subjects = Vec::from_iter(all.chunk_by(|one, other| subject(one) == subject(other)));
    subjects.sort_by_key(|it| (&it[0].store, it[0].not_after.duration_since(now).abs()));
    let stores = subjects.chunk_by(|one, other| one[0].store == other[0].store);
    let shown = stores.flat_map(|it| it.iter().copied().flatten().take(MAX_PER_STORE));
    shown.cloned().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_store_shows_the_certificates_that_are_due_and_each_only_once() {
        let certificate = |store: &str, subject: i64, end: i64| StoredCertificate {
            store: store.into(),
            subject: subject.to_string(),
            serial: end.to_string(),
            not_after: Timestamp::from_second(end).unwrap(),
        };
        let mut all = Vec::from_iter((-100..100).map(|it| certificate("trust", it, it * 10)));
        all.extend([certificate("trust", 1, 9000), certificate("trust", 2, 20)]);
        all.push(certificate("keys", 0, 9000));

        let shown = most_pressing(all, Timestamp::UNIX_EPOCH);
        let mut ends = Vec::from_iter(shown.iter().map(|it| it.not_after.as_second()));
        ends.sort();
        let due = (-16..=16).filter(|it| *it != 1).map(|it| it * 10);
        assert_eq!(ends, Vec::from_iter(due.chain([9000])));
    }
}
