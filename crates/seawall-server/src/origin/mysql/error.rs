//! What MySQL's errors mean for a cache, and for the person who starts it.

use std::io::ErrorKind::ConnectionRefused;

use anyhow::anyhow;
use mysql_async::{Error, IoError};
use seawall::{OriginError, WriteOutcome};

use crate::origin::unreachable;

pub(super) fn code(error: &Error) -> Option<u16> {
    if let Error::Server(error) = error { Some(error.code) } else { None }
}

/// The numbers are a shutdown, a killed connection, and one that was idle for too long.
pub(super) fn ends_connection(error: &Error) -> bool {
    matches!(code(error), None | Some(1053 | 1927 | 4031))
}

/// The server takes no writes, as a replica does.
pub(super) fn is_read_only(error: &Error) -> bool {
    matches!(code(error), Some(1290 | 1792 | 1836))
}

/// The server's certificate has a trusted issuer, and is for another host.
pub(super) fn is_for_another_host(error: &Error) -> bool {
    describe(error).contains("not valid for name")
}

/// For a first connection that failed.
pub(super) fn refusal(place: &str, error: &Error) -> anyhow::Error {
    let cause = describe(error);
    let says = |words: &[&str]| words.iter().any(|word| cause.contains(word));
    let fault = |cure| format!("cannot connect to MySQL at {place} ({cause}); {cure}");
    let cure = match code(error) {
        // It is full, or stopping.
        Some(1040 | 1053 | 1203) => return unreachable(fault("it takes no connection now")),
        Some(1044 | 1049) => {
            "check the database's name at the end of the URL, and the user's grants"
        }
        Some(_) => {
            "check the user, the password (in the URL, `password` or `password_file`), ssl-mode, ssl-cert and ssl-key"
        }
        None if says(&["UnsupportedCertVersion"]) => {
            "a certificate is of X.509 version 1, which Seawall reads only for PostgreSQL; issue it \
             again with `openssl x509 -req -extfile` and a subjectAltName, or do without TLS by \
             ssl-mode=DISABLED"
        }
        None if says(&["CaUsedAsEndEntity"]) => {
            "the server's certificate is its own authority; issue it again with `-addext \
             basicConstraints=CA:FALSE`, or leave it unchecked by ssl-mode=REQUIRED and no ssl-ca"
        }
        None if is_for_another_host(error) => {
            "use a host that the certificate names, or check only its issuer by ssl-mode=VERIFY_CA"
        }
        None if says(&["TLS", "SSL", "certificate", "alert"]) => {
            "check ssl-mode, ssl-ca, ssl-cert and ssl-key in the URL"
        }
        None if says(&["plugin"]) => "give the user a password of the server's default kind",
        None => {
            return unreachable(fault("check the host and port, and that the server is running"));
        }
    };
    anyhow!(fault(cure))
}

pub(super) fn describe(error: &Error) -> String {
    match error {
        Error::Server(error) => error.message.clone(),
        other => {
            let causes =
                std::iter::successors(Some(other as &dyn std::error::Error), |e| e.source());
            causes.last().map(ToString::to_string).unwrap_or_default()
        }
    }
}

/// For a failed read, which is never the caller's fault.
pub(super) fn failure(error: Error) -> OriginError {
    let message = format!("MySQL: {}", describe(&error));
    match code(&error) {
        Some(1205 | 1969 | 3024) => OriginError::timeout(message),
        // A value that is out of range or cannot be converted, or a subquery with several rows.
        Some(1242 | 1267 | 1271 | 1300 | 1366 | 1690 | 3854 | 3988) => {
            OriginError::declined(message)
        }
        _ if took_no_connection(&error) => OriginError::unreachable(message),
        _ => message.into(),
    }
}

/// The numbers are too many connections, and a login that was refused.
fn took_no_connection(error: &Error) -> bool {
    let refused = matches!(error, Error::Io(IoError::Io(io)) if io.kind() == ConnectionRefused);
    refused || matches!(code(error), Some(1040 | 1045))
}

/// For a statement that failed before its transaction was committed.
pub(super) fn write_failure(error: Error) -> OriginError {
    let Error::Server(server) = &error else {
        return failure(error).with_outcome(WriteOutcome::NotCommitted);
    };
    match (server.code, server.state.get(..2)) {
        // A column with no default was left out, or a CHECK failed.
        (1364 | 3819, _) | (_, Some("23" | "45")) => OriginError::conflict(describe(&error)),
        // Text that is no member of an enum, or no value of its type.
        (1265 | 1366 | 1411, _) | (_, Some("22")) => OriginError::bad_value(describe(&error)),
        _ => failure(error).with_outcome(WriteOutcome::NotCommitted),
    }
}
