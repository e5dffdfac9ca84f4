//! What a message consists of, and how it is kept in a job.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use md5::{Digest, Md5};
use serde::{Deserialize, Deserializer, Serialize};

use super::{Error, Kind, Result};
use crate::model::{JobId, Json, QueueName, limits};
use crate::store::sqs::SqsQueue;

const MOST_ATTRIBUTES: usize = 10;
pub const TRACE_HEADER: &str = "AWSTraceHeader";

/// The `attributes` of a message's job.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Envelope {
    #[serde(skip_serializing_if = "Attributes::is_empty")]
    pub message_attributes: Attributes,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace_header: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deduplication_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dead_letter_source: Option<QueueName>,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Attributes(pub BTreeMap<String, Attribute>);

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Attribute {
    data_type: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub string_value: Option<Text>,
    /// In Base64.
    #[serde(skip_serializing_if = "Option::is_none")]
    binary_value: Option<String>,
}

/// A string in which a lone surrogate is read as NUL. It then spoils its own message, and not the whole request.
#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Text(pub String);

impl Text {
    /// Whether it has only the characters that XML has.
    pub fn is_allowed(&self) -> bool {
        let is_forbidden = |c| matches!(c, '\0'..='\x08' | '\x0b' | '\x0c' | '\x0e'..='\x1f' | '\u{fffe}' | '\u{ffff}');
        !self.0.contains(is_forbidden)
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        struct Visitor;

        impl serde::de::Visitor<'_> for Visitor {
            type Value = Text;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string")
            }

            fn visit_bytes<E>(self, bytes: &[u8]) -> std::result::Result<Text, E> {
                Ok(Text(str::from_utf8(bytes).unwrap_or("\0").to_owned()))
            }
        }

        deserializer.deserialize_bytes(Visitor)
    }
}

impl Attributes {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// What they add to the size of a message.
    pub fn bytes(&self) -> usize {
        self.0.iter().map(|(name, attribute)| name.len() + attribute.data_type.len() + attribute.value().len()).sum()
    }

    /// Each field goes in after its length, and each value also after a byte that says whether it is text.
    pub fn md5(&self) -> Option<String> {
        if self.is_empty() {
            return None;
        }
        let field = |md5: Md5, bytes: &[u8]| md5.chain_update((bytes.len() as u32).to_be_bytes()).chain_update(bytes);
        let md5 = self.0.iter().fold(Md5::new(), |md5, (name, attribute)| {
            let md5 = field(field(md5, name.as_bytes()), attribute.data_type.as_bytes());
            field(md5.chain_update([if attribute.is_binary() { 2 } else { 1 }]), &attribute.value())
        });
        Some(hex::encode(md5.finalize()))
    }

    pub fn check(&self) -> Result<()> {
        let count = self.0.len();
        if count > MOST_ATTRIBUTES {
            return Err(Kind::InvalidParameterValue.says(format_args!(
                "Number of message attributes [{count}] exceeds the allowed maximum [{MOST_ATTRIBUTES}]."
            )));
        }
        self.0.iter().try_for_each(|(name, attribute)| {
            fault_in_name(name).map(str::to_owned).or_else(|| attribute.fault()).map_or(Ok(()), |fault| {
                Err(Kind::InvalidParameterValue.says(format_args!("Message (user) attribute '{name}' {fault}.")))
            })
        })
    }

    pub fn check_as_system_attributes(&self) -> Result<()> {
        let is_bad = |(name, attribute): &(&String, &Attribute)| {
            *name != TRACE_HEADER || attribute.data_type != "String" || attribute.fault().is_some()
        };
        self.0.iter().find(is_bad).map_or(Ok(()), |(name, _)| {
            Err(Kind::InvalidParameterValue.says(format_args!(
                "Message system attribute '{name}' is invalid: the only one is {TRACE_HEADER}, a non-empty String."
            )))
        })
    }

    /// Keeps those that a receive asks for: by name, by a prefix such as `trace.*`, or all.
    pub fn select(&mut self, asked: &[String]) {
        let matches = |name: &str, asked: &str| match asked.strip_suffix(".*") {
            Some(prefix) => name.starts_with(prefix),
            None => [name, "All", "*"].contains(&asked),
        };
        self.0.retain(|name, _| asked.iter().any(|asked| matches(name, asked)));
    }
}

impl Attribute {
    fn is_binary(&self) -> bool {
        self.data_type.starts_with("Binary")
    }

    /// Empty if it is missing or broken.
    fn value(&self) -> Cow<'_, [u8]> {
        match (&self.string_value, &self.binary_value) {
            (_, Some(encoded)) if self.is_binary() => BASE64_STANDARD.decode(encoded).unwrap_or_default().into(),
            (Some(Text(text)), _) if !self.is_binary() => text.as_bytes().into(),
            _ => Cow::default(),
        }
    }

    fn fault(&self) -> Option<String> {
        let base_type = self.data_type.split('.').next().unwrap_or_default();
        let fault = match &self.string_value {
            _ if !["String", "Number", "Binary"].contains(&base_type) => {
                "has an invalid type: it must begin with String, Number or Binary"
            }
            _ if self.data_type.chars().count() > 256 || !Text(self.data_type.clone()).is_allowed() => {
                "has an invalid type: it has at most 256 characters, of those that a message may have"
            }
            _ if self.value().is_empty() => {
                return Some(format!("must contain a non-empty value of type '{base_type}'"));
            }
            Some(_) if self.binary_value.is_some() => "must have a single value",
            Some(text) if !text.is_allowed() => "contains invalid characters",
            Some(Text(text)) if base_type == "Number" && !text.parse().is_ok_and(f64::is_finite) => "must be a number",
            _ => return None,
        };
        Some(fault.to_owned())
    }
}

fn fault_in_name(name: &str) -> Option<&'static str> {
    if name.chars().count() > 256 || name.contains(|c: char| !c.is_alphanumeric() && !"_-.".contains(c)) {
        Some("has an invalid name: it has at most 256 letters, digits, underscores, hyphens and periods")
    } else if name.split('.').any(str::is_empty) {
        Some("has an invalid name: it cannot be empty, begin or end with a period, or have two in a row")
    } else if name.split_once('.').is_some_and(|(first, _)| ["aws", "amazon"].contains(&&*first.to_lowercase())) {
        Some("has an invalid name: the prefixes AWS. and Amazon. are reserved")
    } else {
        None
    }
}

/// A body that is a JSON object or array is the payload itself, so that any worker can read it. Any other is a string.
pub fn payload_of(body: &str) -> Json {
    let structured = body.starts_with(['{', '[']).then(|| body.parse::<Json>().ok()).flatten();
    let structured = structured.filter(|json| json.text() == body && !json.nests_deeper_than(limits::JSON_DEPTH));
    structured.unwrap_or_else(|| Json::of(body))
}

pub fn body_of(payload: Json) -> String {
    let text = payload.text().starts_with('"').then(|| payload.parse().ok()).flatten();
    text.unwrap_or_else(|| Box::<str>::from(payload.0).into())
}

pub fn md5(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Md5::digest(bytes))
}

/// Shaped like a UUID, and ending in the job's id.
pub fn message_id(queue: &SqsQueue, JobId(id): JobId) -> String {
    format!("{}{:04x}-{:012x}", queue.id_prefix, 0x8000 | id >> 48, id & 0xffff_ffff_ffff)
}

/// Always of twenty digits, as on AWS, so that they also sort as text.
pub fn sequence_number(JobId(id): JobId) -> String {
    format!("1{id:019}")
}

/// Checks the id of a group, a deduplication or a receive attempt.
pub fn check_token(parameter: &str, token: Option<&str>) -> Result<()> {
    let is_bad = |token: &&str| !(1..=128).contains(&token.len()) || !token.bytes().all(|byte| byte.is_ascii_graphic());
    token.filter(is_bad).map_or(Ok(()), |token| {
        let reason =
            format_args!("{parameter} can only include alphanumeric and punctuation characters. 1 to 128 in length");
        Err(Error::invalid(parameter, token, reason))
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn only_whole_objects_and_arrays_become_structured_payloads() {
        for body in [r#"{"b": 1e400, "a": []}"#, "[1,\n2]"] {
            assert_eq!(payload_of(body).text(), body);
        }
        for body in ["12", r#""quoted""#, "null", "{} ", " {}", "{broken", &("[".repeat(101) + &"]".repeat(101))] {
            assert_eq!(payload_of(body), Json::of(body));
        }
    }

    #[test]
    fn a_lone_surrogate_is_read_and_not_allowed() {
        let read = |json| serde_json::from_str::<Text>(json).unwrap();
        assert!(!read(r#""a\ud800b""#).is_allowed());
        assert_eq!(read(r#""\ud83d\ude00\n""#).0, "😀\n");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 3000, ..ProptestConfig::default() })]

        #[test]
        fn a_body_survives_its_payload(body in r#"[\[\]{}":,1 \\é]{1,6}"#) {
            prop_assert_eq!(body_of(payload_of(&body)), body);
        }
    }
}
