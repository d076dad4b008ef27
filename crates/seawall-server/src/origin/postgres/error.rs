//! What PostgreSQL's errors mean for a cache, and for the person who starts it.

use anyhow::anyhow;
use seawall::{OriginError, WriteOutcome};
use tokio_postgres::Error;
use tokio_postgres::error::{Severity, SqlState};

use crate::origin::{unreachable, with_causes};

/// The server's message without its detail, which can quote other rows.
pub(super) fn describe(error: &Error) -> String {
    error.as_db_error().map_or_else(|| with_causes(error), |db| db.message().into())
}

/// The first two characters of the server's code, which name its class.
pub(super) fn class(error: &Error) -> Option<&str> {
    error.code()?.code().get(..2)
}

/// For a first connection that failed.
pub(super) fn refusal(place: &str, error: &Error) -> anyhow::Error {
    let cause = describe(error);
    let fault = |cure| format!("cannot connect to PostgreSQL at {place} ({cause}); {cure}");
    let cure = match error.code() {
        // It is starting, stopping or full, or a pooler has no server.
        Some(_)
            if matches!(class(error), Some("53" | "57"))
                || cause.contains("server") && class(error) == Some("08") =>
        {
            return unreachable(fault("it takes no connection now"));
        }
        Some(&SqlState::INVALID_CATALOG_NAME) => "check the database's name at the end of the URL",
        Some(_) if cause.contains("certificate") => "check sslcert, sslkey and sslmode in the URL",
        Some(_) if cause.contains("startup parameter") => {
            "a pooler takes no `options`; set them with ALTER ROLE, or use `schema` in the URL"
        }
        Some(_) => {
            "check the user, the password (in the URL, `password` or `password_file`) and sslmode"
        }
        None if cause.contains("channel binding") => {
            "channel_binding=require needs TLS, and a user who logs in by scram-sha-256"
        }
        None if cause.contains("password") => {
            "set `password_file`, or put the password in the URL or in PGPASSWORD"
        }
        None if cause.contains("TLS") || cause.contains("alert") => {
            "check sslmode, sslrootcert, sslcert and sslkey in the URL"
        }
        None if cause.contains("allow writes") || cause.contains("not read only") => {
            "no host of the URL fits its target_session_attrs"
        }
        None => {
            return unreachable(fault("check the host and port, and that the server is running"));
        }
    };
    anyhow!(fault(cure))
}

/// For a failed read, which is never the caller's fault.
pub(super) fn failure(error: Error) -> OriginError {
    let message = format!("PostgreSQL: {}", describe(&error));
    match (error.code(), class(&error)) {
        (Some(&SqlState::QUERY_CANCELED), _) => OriginError::timeout(message),
        // A data exception, such as a key that custom SQL cannot cast.
        (_, Some("22")) => OriginError::declined(message),
        _ => message.into(),
    }
}

/// For a statement of a write whose transaction was then not committed.
pub(super) fn write_failure(error: Error) -> OriginError {
    match class(&error) {
        Some("23" | "P0" | "44") => OriginError::conflict(describe(&error)),
        Some("22" | "54") => OriginError::bad_value(describe(&error)),
        _ => failure(error).with_outcome(WriteOutcome::NotCommitted),
    }
}

/// For a failed commit. If the server answered with an error, it rolled the transaction back.
pub(super) fn commit_failure(error: Error) -> OriginError {
    match error.as_db_error().and_then(|db| db.parsed_severity()) {
        Some(Severity::Error) => write_failure(error),
        _ => failure(error),
    }
}
