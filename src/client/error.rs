use crate::api::{Code, Problem};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The server said no.
    #[error(transparent)]
    Refused(#[from] Problem),
    /// The request was never sent.
    #[error("cannot reach {url}: {cause}")]
    Unreachable { url: String, cause: String },
    /// The request may or may not have taken effect.
    #[error("no answer from {url}: {cause}")]
    NoAnswer { url: String, cause: String },
    #[error("{url} does not answer as a workmesh server does: {cause}")]
    Unintelligible { url: String, cause: String },
    #[error("{0}")]
    Settings(String),
}

impl Error {
    /// The server's code, if it refused.
    pub fn code(&self) -> Option<Code> {
        match self {
            Self::Refused(problem) => Some(problem.code),
            _ => None,
        }
    }

    /// Whether the same request may well succeed a little later.
    pub fn is_passing(&self) -> bool {
        match self {
            Self::Refused(problem) => problem.is_passing(),
            Self::Unreachable { .. } | Self::NoAnswer { .. } => true,
            Self::Unintelligible { .. } | Self::Settings(_) => false,
        }
    }

    /// Whether the request may have taken effect all the same.
    pub fn is_in_doubt(&self) -> bool {
        match self {
            Self::Refused(problem) => problem.status >= 500 && !matches!(problem.code, Code::Busy | Code::Backlogged),
            Self::NoAnswer { .. } | Self::Unintelligible { .. } => true,
            Self::Unreachable { .. } | Self::Settings(_) => false,
        }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        match error {
            Error::Refused(problem) => problem,
            error if error.is_passing() => Self::new(Code::Restarting, error),
            error => Self::new(Code::NotFound, error),
        }
    }
}
