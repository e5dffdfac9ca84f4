//! Errors as AWS gives them. SDKs pick the exception by the shape in the body, and its code from a header.

use std::fmt::Display;
use std::ops::RangeInclusive;

use actix_web::HttpResponse;
use actix_web::http::StatusCode;
use serde_json::json;

use crate::api::{Code, Problem};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    AccessDenied,
    BatchEntryIdsNotDistinct,
    BatchRequestTooLong,
    EmptyBatchRequest,
    IncompleteSignature,
    InternalFailure,
    InvalidAction,
    InvalidAttributeName,
    InvalidAttributeValue,
    InvalidBatchEntryId,
    InvalidClientTokenId,
    InvalidMessageContents,
    InvalidParameterValue,
    MalformedInput,
    MessageNotInflight,
    MissingAction,
    MissingAuthenticationToken,
    MissingParameter,
    PurgeQueueInProgress,
    QueueDoesNotExist,
    QueueNameExists,
    ReceiptHandleIsInvalid,
    RequestThrottled,
    ResourceNotFoundException,
    ServiceUnavailable,
    SignatureDoesNotMatch,
    TooManyEntriesInBatchRequest,
    UnsupportedOperation,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub kind: Kind,
    pub message: String,
}

impl Kind {
    pub fn says(self, message: impl Display) -> Error {
        Error { kind: self, message: message.to_string() }
    }

    /// The code of the older query protocol, which is what programs compare.
    pub fn code(self) -> String {
        match self {
            Self::QueueDoesNotExist => "AWS.SimpleQueueService.NonExistentQueue".to_owned(),
            Self::QueueNameExists => "QueueAlreadyExists".to_owned(),
            Self::BatchEntryIdsNotDistinct
            | Self::BatchRequestTooLong
            | Self::EmptyBatchRequest
            | Self::InvalidBatchEntryId
            | Self::MessageNotInflight
            | Self::PurgeQueueInProgress
            | Self::TooManyEntriesInBatchRequest
            | Self::UnsupportedOperation => format!("AWS.SimpleQueueService.{self:?}"),
            _ => format!("{self:?}"),
        }
    }

    fn shape(self) -> String {
        let of_any_service = match self {
            Self::InvalidParameterValue => return "com.amazonaws.sqs#InvalidParameterValueException".to_owned(),
            Self::AccessDenied => "AccessDeniedException",
            Self::IncompleteSignature => "IncompleteSignatureException",
            Self::InvalidAction | Self::MissingAction => "UnknownOperationException",
            Self::InvalidClientTokenId => "UnrecognizedClientException",
            Self::MalformedInput => "SerializationException",
            Self::MissingAuthenticationToken => "MissingAuthenticationTokenException",
            Self::MissingParameter => "MissingRequiredParameterException",
            Self::SignatureDoesNotMatch => "InvalidSignatureException",
            _ => return format!("com.amazonaws.sqs#{self:?}"),
        };
        format!("com.amazon.coral.service#{of_any_service}")
    }

    fn status(self) -> StatusCode {
        match self {
            Self::AccessDenied
            | Self::InvalidClientTokenId
            | Self::MissingAuthenticationToken
            | Self::PurgeQueueInProgress
            | Self::RequestThrottled
            | Self::SignatureDoesNotMatch => StatusCode::FORBIDDEN,
            Self::ReceiptHandleIsInvalid | Self::ResourceNotFoundException => StatusCode::NOT_FOUND,
            Self::InternalFailure => StatusCode::INTERNAL_SERVER_ERROR,
            Self::ServiceUnavailable => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::BAD_REQUEST,
        }
    }
}

impl Error {
    pub fn missing(parameter: &str) -> Self {
        Kind::MissingParameter.says(format_args!("The request must contain the parameter {parameter}."))
    }

    pub fn invalid(parameter: &str, value: impl Display, reason: impl Display) -> Self {
        let message = format_args!("Value {value} for parameter {parameter} is invalid. Reason: {reason}.");
        Kind::InvalidParameterValue.says(message)
    }

    pub fn no_such_queue() -> Self {
        Kind::QueueDoesNotExist.says("The specified queue does not exist.")
    }

    pub fn into_response(self) -> HttpResponse {
        let Self { kind, message } = self;
        let fault = if kind.status().is_server_error() { "Receiver" } else { "Sender" };
        let mut response = HttpResponse::build(kind.status());
        response.insert_header(("x-amzn-query-error", format!("{};{fault}", kind.code())));
        super::respond(response, &json!({"__type": kind.shape(), "message": message}))
    }
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        let kind = match (problem.code, problem.status) {
            (Code::MalformedJson, _) => Kind::MalformedInput,
            (Code::NotFound, _) => return Self::no_such_queue(),
            (Code::SetByConfig, _) => Kind::InvalidAttributeValue,
            (_, 401 | 403) => Kind::AccessDenied,
            // SDKs try these two again by themselves.
            (_, 429) => Kind::RequestThrottled,
            (Code::QueueNotEmpty, _) | (_, 503) => Kind::ServiceUnavailable,
            (_, 500) => Kind::InternalFailure,
            _ => Kind::InvalidParameterValue,
        };
        kind.says(problem.detail)
    }
}

/// Checks a number that may be left out. The reason is worded as AWS words it for that parameter.
pub fn within(parameter: &str, value: Option<i64>, range: RangeInclusive<u32>) -> Result<Option<u32>, Error> {
    let check = |value| {
        u32::try_from(value).ok().filter(|value| range.contains(value)).ok_or_else(|| {
            let (least, most) = (range.start(), range.end());
            let reason = match parameter {
                "WaitTimeSeconds" => format!("Must be >= {least} and <= {most}, if provided"),
                "DelaySeconds" => format!("DelaySeconds must be >= {least} and <= {most}"),
                _ => format!("Must be between {least} and {most}, if provided"),
            };
            Error::invalid(parameter, value, reason)
        })
    };
    value.map(check).transpose()
}
