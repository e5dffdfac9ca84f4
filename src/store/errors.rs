//! What PostgreSQL's errors mean to a caller.

use std::fmt::Display;

use tokio_postgres::Error;
use tokio_postgres::error::{DbError, SqlState};

use crate::api::{Code, Problem};

/// Raised by `workmesh.refuse`, with the code as its hint.
const REFUSED: &str = "WM000";

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        match error.as_db_error() {
            Some(error) => reported(error),
            None => unavailable(format_args!("{:#}", anyhow::Error::new(error))),
        }
    }
}

fn reported(error: &DbError) -> Problem {
    let (state, message) = (error.code(), error.message());
    match (state.code(), &state.code()[..2]) {
        (REFUSED, _) => Problem::new(serde_json::from_value(error.hint().into()).unwrap_or(Code::Internal), message),
        _ if [SqlState::LOCK_NOT_AVAILABLE, SqlState::T_R_DEADLOCK_DETECTED].contains(state) => {
            Problem::new(Code::Busy, "another transaction holds a key or a job that this request needs")
        }
        // Connection, login, database, resources, operator, system.
        (_, "08" | "28" | "3D" | "53" | "57" | "58") => unavailable(message),
        _ if *state == SqlState::READ_ONLY_SQL_TRANSACTION => unavailable("it is read-only"),
        // A value that PostgreSQL cannot hold, such as NUL in a key.
        (_, "22" | "54") => Problem::invalid(format_args!("{message}. {}", error.detail().unwrap_or_default())),
        _ => internal(format_args!("{message} ({}, in {})", state.code(), error.where_().unwrap_or("a statement"))),
    }
}

pub(super) fn unavailable(cause: impl Display) -> Problem {
    let problem = Problem::new(Code::DatabaseUnavailable, format_args!("the database is unavailable: {cause}"));
    tracing::warn!("{problem}");
    problem
}

pub(super) fn internal(cause: impl Display) -> Problem {
    tracing::error!("unexpected answer from the database: {cause}");
    Problem::new(Code::Internal, "the database gave an unexpected answer, which the server's log describes")
}
