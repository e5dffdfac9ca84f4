use std::fmt;
use std::str::FromStr;

use num_bigint::BigUint;
use serde::de::{Error, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;
use utoipa::ToSchema;

/// A whole number of any size. It is read from a number or a string, and written as a string.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, ToSchema)]
#[schema(value_type = String, pattern = "^[0-9]+$")]
pub struct Natural(BigUint);

/// Far beyond any limit, and short enough to parse at once.
const MOST_DIGITS: usize = 100;

impl Natural {
    /// 2^128: the end of the half-open range of all 128-bit numbers.
    pub fn range_limit() -> Self {
        Self(BigUint::from(u128::MAX) + 1u8)
    }

    pub fn to_u128(&self) -> Option<u128> {
        (&self.0).try_into().ok()
    }

    /// Rounded, for shares and drawing.
    pub fn as_f64(&self) -> f64 {
        self.to_string().parse().unwrap_or(f64::INFINITY)
    }

    /// For `deserialize_with` in JSON, whose parser would otherwise round a number of more than 64 bits.
    pub fn from_json<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Box::<RawValue>::deserialize(deserializer)?.get().trim_matches('"').parse().map_err(Error::custom)
    }

    /// For `serialize_with` in JSON, to write it as a number.
    pub fn to_json<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        RawValue::from_string(self.to_string()).map_err(serde::ser::Error::custom)?.serialize(serializer)
    }
}

impl From<u128> for Natural {
    fn from(number: u128) -> Self {
        Self(number.into())
    }
}

impl FromStr for Natural {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_digits = text.len() <= MOST_DIGITS && text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'_');
        let number = is_digits.then(|| text.parse().ok()).flatten();
        number.map(Self).ok_or_else(|| format!("{text:.50} is not a whole number from 0 to 2^128, written in digits"))
    }
}

impl fmt::Display for Natural {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Serialize for Natural {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Natural {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NumberOrString)
    }
}

struct NumberOrString;

impl Visitor<'_> for NumberOrString {
    type Value = Natural;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a whole number, or a string of its digits")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Natural, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<Natural, E> {
        self.visit_i128(number.into())
    }

    fn visit_i128<E: Error>(self, number: i128) -> Result<Natural, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<Natural, E> {
        self.visit_u128(number.into())
    }

    fn visit_u128<E: Error>(self, number: u128) -> Result<Natural, E> {
        Ok(number.into())
    }
}
