//! Who may do what.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::name::{check_name, checked_text};
use super::{QueueName, WorkerName};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    /// Enqueue jobs and upload files.
    Produce,
    /// Claim jobs and settle them.
    Work,
    /// See jobs, queues and figures.
    Read,
    /// All of the above, and change things.
    Admin,
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A queue's name in which `*` stands for any run of characters.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "String")]
#[schema(value_type = String, pattern = "^[A-Za-z0-9_*-][A-Za-z0-9_.:*-]{0,127}$")]
pub struct QueuePattern(Arc<str>);

checked_text!(QueuePattern, |pattern| {
    let fault = |_| format!("{pattern:?} is not a queue pattern: write a queue's name, with * for any part of it");
    check_name("queue", &pattern.replace('*', "x")).map_err(fault)
});

impl QueuePattern {
    pub fn any() -> Self {
        Self("*".into())
    }

    pub fn matches(&self, queue: &QueueName) -> bool {
        let Some((prefix, pattern)) = self.0.split_once('*') else { return *self.0 == *queue.as_str() };
        let (middle, suffix) = pattern.rsplit_once('*').unwrap_or(("", pattern));
        let between = queue.as_str().strip_prefix(prefix).and_then(|rest| rest.strip_suffix(suffix));
        between.and_then(|text| middle.split('*').try_fold(text, |text, part| Some(text.split_once(part)?.1))).is_some()
    }
}

/// Written like a queue's name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "String")]
#[schema(value_type = String, pattern = "^[A-Za-z0-9_-][A-Za-z0-9_.:-]{0,127}$")]
pub struct TokenName(Arc<str>);

checked_text!(TokenName, |name| check_name("token", name));

/// What a token allows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Grant {
    pub scopes: Vec<Scope>,
    pub queues: Vec<QueuePattern>,
    /// The only name under which it claims.
    pub worker: Option<WorkerName>,
}

impl Grant {
    pub fn everything() -> Self {
        Self { scopes: vec![Scope::Admin], queues: vec![QueuePattern::any()], worker: None }
    }

    pub fn has(&self, scope: Scope) -> bool {
        self.scopes.iter().any(|&own| own == scope || own == Scope::Admin)
    }

    pub fn covers(&self, queue: &QueueName) -> bool {
        self.queues.iter().any(|pattern| pattern.matches(queue))
    }

    pub fn covers_all_queues(&self) -> bool {
        self.queues.iter().any(|pattern| &*pattern.0 == "*")
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn matches(pattern: &str, queue: &str) -> bool {
        pattern.parse::<QueuePattern>().unwrap().matches(&queue.parse().unwrap())
    }

    fn matches_by_definition(pattern: &[u8], name: &[u8]) -> bool {
        match pattern {
            [] => name.is_empty(),
            [b'*', rest @ ..] => (0..=name.len()).any(|skipped| matches_by_definition(rest, &name[skipped..])),
            [first, rest @ ..] => name.first() == Some(first) && matches_by_definition(rest, &name[1..]),
        }
    }

    #[test]
    fn a_pattern_matches_whole_names() {
        assert!(matches("mail", "mail") && matches("mail.*", "mail.eu") && matches("*.eu", "mail.eu"));
        assert!(!matches("mail", "mail.eu") && !matches("mail.*", "mailer") && !matches("ab*ba", "aba"));
    }

    #[test]
    fn admin_includes_every_scope_and_no_other_includes_another() {
        let only = |scope| Grant { scopes: vec![scope], ..Grant::everything() };
        assert!(only(Scope::Admin).has(Scope::Work) && only(Scope::Work).has(Scope::Work));
        assert!(!only(Scope::Work).has(Scope::Read) && !only(Scope::Read).has(Scope::Admin));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

        #[test]
        fn a_star_stands_for_any_run(pattern in "[ab*]{1,6}", queue in "[ab]{1,7}") {
            prop_assert_eq!(matches(&pattern, &queue), matches_by_definition(pattern.as_bytes(), queue.as_bytes()));
        }
    }
}
