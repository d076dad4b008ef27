//! Guesses from their names which columns hold secrets.

use super::table::Table;

/// Each counts wherever it stands in a name that has lost its `_`.
const ANYWHERE: [&str; 13] = [
    "password",
    "passwd",
    "passphrase",
    "secret",
    "apikey",
    "privatekey",
    "accesskey",
    "credential",
    "sessionkey",
    "sessiondata",
    "cardnumber",
    "recoverycode",
    "backupcode",
];

/// Each counts only as the last word of a name.
const LAST: [&str; 8] = ["pwd", "pass", "token", "salt", "otp", "totp", "ssn", "cvv"];

/// A name that ends so says when or whether, and holds no secret itself.
const HARMLESS_ENDS: [&str; 5] = ["at", "on", "count", "enabled", "required"];

fn words(name: &str) -> Vec<String> {
    let mut words = vec![String::new()];
    for (letter, before) in name.chars().zip(std::iter::once('_').chain(name.chars())) {
        if !letter.is_alphanumeric() || (letter.is_uppercase() && before.is_lowercase()) {
            words.push(String::new());
        }
        let word = words.last_mut().filter(|_| letter.is_alphanumeric());
        word.into_iter().for_each(|word| word.extend(letter.to_lowercase()));
    }
    words
}

fn is_secret(column: &str) -> bool {
    let mut words = words(column);
    let joined = words.concat().replace("secretar", "");
    words.pop_if(|last| ["hash", "digest"].contains(&last.as_str()));
    let last = words.last().map_or("", String::as_str);
    LAST.contains(&last)
        || (ANYWHERE.iter().any(|it| joined.contains(it)) && !HARMLESS_ENDS.contains(&last))
}

impl Table {
    /// Every column of a table of sessions counts, since its very key logs a user in.
    pub(crate) fn secret_columns(&self) -> Vec<&str> {
        let last_word = words(&self.name).pop().unwrap_or_default();
        let holds_logins = ["session", "sessions"].contains(&last_word.as_str());
        self.column_names().filter(|name| holds_logins || is_secret(name)).collect()
    }

    /// A warning for a cache that serves all of the table's columns.
    pub(super) fn secrets_note(&self) -> Option<String> {
        let secret = self.secret_columns();
        let others = Vec::from_iter(self.column_names().filter(|name| !secret.contains(name)));
        (!secret.is_empty()).then(|| {
            let cure = match others.is_empty() {
                true => "`columns`".into(),
                false => format!("columns = {}", toml::Value::from(others)),
            };
            format!(
                "every reader gets {}, which may be secret; to choose what is served, use a config \
                 with {cure}",
                secret.join(", ")
            )
        })
    }
}

#[cfg(test)]
#[test]
fn secrets_are_known_by_the_names_that_frameworks_give_them() {
    let secret = "password passwordHash encrypted_password password_digest user_pass api_key APIKey \
                  remember_token token_hash otp_secret session_key salt private_key";
    assert_eq!(secret.split_whitespace().find(|name| !is_secret(name)), None);
    let plain = "id passenger token_count password_changed_at basalt secretary_id key content_hash";
    assert_eq!(plain.split_whitespace().find(|name| is_secret(name)), None);
}
