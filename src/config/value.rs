//! The forms that Java accepts for a value.

use std::ops::RangeInclusive;

use super::ConfigError;
use super::sources::ConfigEntry;

/// Text that is never printed.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(pub String);

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("<secret>")
    }
}

impl ConfigEntry {
    /// A number as the parser of zoo.cfg reads it.
    pub fn decimal(&self, range: RangeInclusive<i32>) -> Result<i32, ConfigError> {
        self.within(self.value.parse().ok(), range)
    }

    /// A number as Java reads a system property: `0x` and `#` mean hex, and a leading 0 octal.
    pub fn number(&self, range: RangeInclusive<i64>) -> Result<i64, ConfigError> {
        let text = self.value.as_str();
        let (radix, digits) = [(16, "0x"), (16, "0X"), (16, "#"), (8, "0")]
            .into_iter()
            .find_map(|(radix, prefix)| Some((radix, text.strip_prefix(prefix)?)))
            .filter(|(_, digits)| !digits.is_empty())
            .unwrap_or((10, text));
        self.within(i64::from_str_radix(digits, radix).ok(), range)
    }

    pub fn fraction(&self) -> Result<f64, ConfigError> {
        let parsed = self
            .value
            .parse()
            .ok()
            .filter(|it| (0.0..=1.0).contains(it));
        parsed.ok_or_else(|| self.malformed("a number from 0 to 1"))
    }

    pub fn port(&self) -> Result<u16, ConfigError> {
        let form = "a whole number from 0 to 65535";
        let number: i32 = self.value.parse().map_err(|_| self.malformed(form))?;
        number.try_into().map_err(|_| self.expected(form))
    }

    pub fn boolean(&self) -> Result<bool, ConfigError> {
        match truth(&self.value) {
            Some(false) => Ok(false),
            // Java reads `yes` as false, which is not what was meant, so it is refused.
            _ if self.value.eq_ignore_ascii_case("true") => Ok(true),
            _ => Err(self.malformed("true or false")),
        }
    }

    /// The words match in any case.
    pub fn one_of<T: Copy, const N: usize>(
        &self,
        choices: [(&str, T); N],
    ) -> Result<T, ConfigError> {
        let chosen = choices
            .iter()
            .find(|(word, _)| word.eq_ignore_ascii_case(&self.value));
        let words = || format!("one of {}", choices.map(|(word, _)| word).join(", "));
        match chosen {
            Some((_, it)) => Ok(*it),
            None if self.value.is_empty() => Err(self.malformed(&words())),
            None => Err(self.expected(&words())),
        }
    }

    /// The items of a comma-separated list.
    pub fn list(&self) -> impl Iterator<Item = String> {
        let items = self.value.split(',').map(str::trim);
        items.filter(|it| !it.is_empty()).map(str::to_owned)
    }

    /// A name or an address to listen on. Java takes an empty one for the loopback address.
    pub fn host(&self) -> &str {
        match self.value.as_str() {
            "" => "localhost",
            host => host.trim_matches(['[', ']']),
        }
    }

    pub fn non_empty(&self) -> Result<&str, ConfigError> {
        if self.value.is_empty() {
            return Err(self.error("the value is empty"));
        }
        Ok(&self.value)
    }

    /// The error shows the value, so this is not for secrets.
    pub fn expected(&self, form: &str) -> ConfigError {
        self.error(mismatch(form, &self.value))
    }

    fn malformed(&self, form: &str) -> ConfigError {
        let mut error = self.expected(form);
        error.malformed = Some(self.key.clone());
        error
    }

    fn within<T>(&self, number: Option<T>, range: RangeInclusive<T>) -> Result<T, ConfigError>
    where
        T: PartialOrd + std::fmt::Display,
    {
        let (least, most) = (range.start(), range.end());
        number
            .filter(|number| range.contains(number))
            .ok_or_else(|| self.malformed(&format!("a whole number from {least} to {most}")))
    }
}

/// What the writer of a boolean meant.
pub fn truth(value: &str) -> Option<bool> {
    match value.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Some(true),
        "false" | "no" | "off" | "0" => Some(false),
        _ => None,
    }
}

/// A properties file has no end-of-line comments, but people write them.
pub fn seems_commented(value: &str) -> bool {
    value.contains(" #") || value.contains("\t#")
}

pub fn mismatch(form: &str, value: &str) -> String {
    let hint = if seems_commented(value) {
        " (a comment needs a line of its own)"
    } else {
        ""
    };
    format!("expected {form}, found {value:?}{hint}")
}

/// Compares in any case, and however a boolean is spelt.
pub fn is_among(value: &str, values: &[&str]) -> bool {
    let means = |other: &str| truth(value).is_some_and(|it| truth(other) == Some(it));
    (values.iter()).any(|it| value.eq_ignore_ascii_case(it) || means(it))
}
