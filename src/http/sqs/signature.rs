//! AWS Signature Version 4, as sent in the `Authorization` header.

use std::fmt::Write;

use actix_web::HttpRequest;
use hmac::{Hmac, KeyInit, Mac};
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use sha2::{Digest, Sha256};

use super::{Kind, Result, header};

const ALGORITHM: &str = "AWS4-HMAC-SHA256";
/// For this long, a request that was overheard can be sent again.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(15);
const ESCAPED_IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub struct Signature<'a> {
    pub access_key_id: &'a str,
    pub region: &'a str,
    /// `DAY/REGION/sqs/aws4_request`.
    scope: &'a str,
    signed_headers: &'a str,
    digest: &'a str,
}

impl<'a> Signature<'a> {
    pub fn of(request: &'a HttpRequest) -> Result<Self> {
        let authorization = header(request, "authorization").ok_or_else(|| {
            Kind::MissingAuthenticationToken.says("Request is missing Authentication Token: sign it with an SQS key.")
        })?;
        Self::parse(authorization).ok_or_else(|| {
            Kind::IncompleteSignature.says(format_args!(
                "The Authorization header must be {ALGORITHM} with a Credential for sqs, SignedHeaders and a Signature."
            ))
        })
    }

    fn parse(authorization: &'a str) -> Option<Self> {
        let fields = authorization.strip_prefix(ALGORITHM)?.split(',');
        let field = |name| fields.clone().find_map(|field| field.trim().strip_prefix(name));
        let (access_key_id, scope) = field("Credential=")?.split_once('/')?;
        let (_day, region) = scope.strip_suffix("/sqs/aws4_request")?.split_once('/')?;
        Some(Self {
            access_key_id,
            region,
            scope,
            signed_headers: field("SignedHeaders=")?,
            digest: field("Signature=")?,
        })
    }

    pub fn verify(&self, request: &HttpRequest, body: &[u8], secret: &str, now: Timestamp) -> Result<()> {
        // Were the target left unsigned, a request could be replayed as another action.
        if !["host", "x-amz-target"].iter().all(|needed| self.signed_headers.split(';').any(|name| name == *needed)) {
            return Err(Kind::IncompleteSignature.says("Host and X-Amz-Target must be among the SignedHeaders."));
        }
        let date = header(request, "x-amz-date").unwrap_or_default();
        let signed_at = DateTime::strptime("%Y%m%dT%H%M%SZ", date).and_then(|time| TimeZone::UTC.to_timestamp(time));
        let signed_at = signed_at
            .map_err(|_| Kind::IncompleteSignature.says("X-Amz-Date must be a time such as 20240131T235959Z."))?;
        if now.duration_since(signed_at).abs() > CLOCK_SKEW {
            let message = format_args!("Signature expired: {date} is more than 15 minutes from {now:.0}.");
            return Err(Kind::SignatureDoesNotMatch.says(message));
        }

        let key = self
            .scope
            .split('/')
            .fold(format!("AWS4{secret}").into_bytes(), |key, part| keyed(&key, part).finalize().into_bytes().to_vec());
        let request_digest = hex::encode(Sha256::digest(self.canonical(request, body)));
        let expected = keyed(&key, &format!("{ALGORITHM}\n{date}\n{}\n{request_digest}", self.scope));
        let is_of_its_day = self.scope.get(..8) == date.get(..8);
        if is_of_its_day && hex::decode(self.digest).is_ok_and(|digest| expected.verify_slice(&digest).is_ok()) {
            return Ok(());
        }
        Err(Kind::SignatureDoesNotMatch.says(
            "The request signature we calculated does not match the signature you provided. \
             Check your AWS Secret Access Key and signing method.",
        ))
    }

    fn canonical(&self, request: &HttpRequest, body: &[u8]) -> String {
        let mut query = Vec::from_iter(request.query_string().split('&'));
        query.sort_unstable_by_key(|pair| pair.split_once('='));
        let mut text = format!("POST\n{}\n{}\n", utf8_percent_encode(request.path(), ESCAPED_IN_PATH), query.join("&"));
        for name in self.signed_headers.split(';') {
            let values = request.headers().get_all(name).map(|value| value.to_str().unwrap_or_default());
            let mut values = Vec::from_iter(values.map(|value| Vec::from_iter(value.split_whitespace()).join(" ")));
            // HTTP/2 carries the host in the URI.
            if name == "host" && values.is_empty() {
                values.extend(request.uri().authority().map(ToString::to_string));
            }
            writeln!(text, "{name}:{}", values.join(",")).ok();
        }
        format!("{text}\n{}\n{}", self.signed_headers, hex::encode(Sha256::digest(body)))
    }
}

fn keyed(key: &[u8], text: &str) -> Hmac<Sha256> {
    Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length").chain_update(text)
}
