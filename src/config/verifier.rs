use std::sync::Arc;

use serde::Deserialize;

use crate::model::{Field, Json, Span};

/// Looks at a field's result before it is stored.
#[derive(Clone, Deserialize)]
#[serde(from = "VerifierCommand")]
pub enum Verifier {
    Command(VerifierCommand),
    /// An application's. It returns the result to store, in its canonical text, or the reason to refuse it.
    Builtin(Arc<Check>),
}

type Check = dyn Fn(&Field, &Json) -> Result<Json, String> + Send + Sync;

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct VerifierCommand {
    pub command: Vec<String>,
    #[serde(default = "default_timeout")]
    pub timeout: Span,
}

fn default_timeout() -> Span {
    Span::secs(10)
}

impl From<VerifierCommand> for Verifier {
    fn from(command: VerifierCommand) -> Self {
        Self::Command(command)
    }
}
