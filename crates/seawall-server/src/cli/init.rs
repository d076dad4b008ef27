//! `seawall init`.

use std::fmt::Write;
use std::path::Path;

use anyhow::{Result, ensure};
use seawall::Budget;
use url::Url;

use super::serve::cache_name;
use crate::config::{OriginConfig, toml_key};
use crate::origin::{Connection, Constraints, Table, sqlite_path, without_jdbc};

const SERVER: &str = r#"# Run it with `seawall serve --config FILE`. Commented values are the defaults.

[server]
# http = "127.0.0.1:7480"
# resp = "127.0.0.1:7479"  # off unless set: take Redis clients too
# Any address but loopback needs a token. ${NAME} reads an environment variable.
# read_token = "${SEAWALL_READ_TOKEN}"
# admin_token = "${SEAWALL_ADMIN_TOKEN}"
"#;

const ORIGIN: &str = r#"# concurrency = 32        # queries at a time
# timeout = "5s"          # for one query
# wait = "1s"             # the longest wait for a turn
# follow = false          # follow what other programs write; `seawall check` says what that needs
"#;

const CACHE: &str = r#"# writable = false        # let PUT and DELETE write to the table
# ttl = "10m"             # how long a row is fresh
# absent_ttl = "60s"      # how long "no such row" is remembered
# local_memory = "64MiB"
# filter.trust = false    # reject unknown keys: only if every insert goes through Seawall or is announced
"#;

pub(super) async fn run(url: String) -> Result<()> {
    let origin = OriginConfig { url, ..OriginConfig::default() };
    let connection =
        Connection::open(&origin, Path::new(""), &Budget::builder("db").build()?).await?;
    let mut config = format!("{SERVER}\n[origins.db]\nurl = {}\n{ORIGIN}", shareable(&origin.url)?);
    let mut comments = Some(CACHE);
    for table in connection.tables().await? {
        let secret = table.secret_columns();
        let has_secret_key =
            table.primary_key.iter().any(|column| secret.contains(&column.as_str()));
        let secret_key = has_secret_key.then(|| {
            format!(
                "the key of {:?} looks like a secret; to serve it, add a cache with `columns`",
                table.name
            )
        });
        if let Some(why) = table.fault(&[]).or(secret_key) {
            writeln!(config, "\n# Left out: {}", one_line(&why))?;
            continue;
        }
        config += &section(&cache_name(&table.name), &table);
        if !secret.is_empty() {
            let names = one_line(&secret.join(", "));
            writeln!(config, "# Left out of `columns`, since they look like secrets: {names}")?;
            eprintln!(
                "These columns of {} look like secrets, and are left out: {names}",
                table.name
            );
        }
        writeln!(config, "# key = {}", array(&table.primary_key))?;
        config += comments.take().unwrap_or_default();
        config += &suggestions(&table, &connection.constraints(&table).await?);
    }
    print!("{config}");
    ensure!(
        comments.is_none(),
        "no table has a primary key to serve it by; add a cache with `key`"
    );
    Ok(())
}

/// The start of a cache of the table, without the columns that look like secrets.
fn section(name: &str, table: &Table) -> String {
    let (name, secret) = (toml_key(name), table.secret_columns());
    let mut section =
        format!("\n[caches.{name}]\norigin = \"db\"\ntable = {}\n", quoted(&table.name));
    if !secret.is_empty() {
        let others = Vec::from_iter(table.column_names().filter(|name| !secret.contains(name)));
        section += &format!("columns = {}\n", array(&others));
    }
    section
}

/// The other ways that the table is likely to be read, as comments.
fn suggestions(table: &Table, Constraints { unique, foreign }: &Constraints) -> String {
    let is_unique = |key: &Vec<String>| *key == table.primary_key || unique.contains(key);
    let children = foreign.iter().map(|key| vec![key.column.clone()]).filter(|key| !is_unique(key));
    let ways =
        unique.iter().cloned().map(|key| (key, "")).chain(children.map(|it| (it, "many = true\n")));
    let (secret, mut text) = (table.secret_columns(), String::new());
    for (key, many) in ways {
        if table.fault(&key).is_some() || key.iter().any(|column| secret.contains(&column.as_str()))
        {
            continue;
        }
        let name = cache_name(&format!("{}_by_{}", table.name, key.join("_")));
        let lines = format!("{}key = {}\n{many}", section(&name, table), array(&key));
        let what = if many.is_empty() {
            "a row by its unique key"
        } else {
            "all the rows of a foreign key"
        };
        text += &format!("\n# To read {what}:\n");
        text.extend(lines.lines().skip(1).map(|line| format!("# {line}\n")));
    }
    text
}

fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}

fn array(names: &[impl AsRef<str>]) -> String {
    let name = |name: &str| serde_json::Value::from(name.replace("${", "$${")).to_string();
    format!("[{}]", Vec::from_iter(names.iter().map(|it| name(it.as_ref()))).join(", "))
}

fn quoted(text: &str) -> String {
    toml::Value::from(text.replace("${", "$${")).to_string()
}

/// The URL as a TOML string that works from any folder, and holds no password.
fn shareable(url: &str) -> Result<String> {
    const STAND_IN: &str = "DB_PASSWORD";
    let url = without_jdbc(url);
    if let Some(path) = sqlite_path(url) {
        return Ok(quoted(&format!("sqlite:{}", std::path::absolute(path)?.display())));
    }
    // PostgreSQL's password runs up to the @, even past a / that `Url` would end the host at.
    let login = url.split_once('@').filter(|(login, _)| login.starts_with("postg"));
    let masked = login.and_then(|(login, place)| {
        let (scheme, login) = login.split_once("://")?;
        Some(format!("{scheme}://{}:{STAND_IN}@{place}", login.split_once(':')?.0))
    });
    let url = masked.as_deref().unwrap_or(url);
    let mut parsed = Url::parse(url).map_err(|_| anyhow::anyhow!("write the URL with its host"))?;
    let pairs = parsed.query().unwrap_or_default().split('&');
    let hide = |pair: &str| {
        if pair.starts_with("password=") { format!("password={STAND_IN}") } else { pair.into() }
    };
    let query = pairs.map(hide).collect::<Vec<_>>().join("&");
    parsed.set_query(Some(query.as_str()).filter(|query| !query.is_empty()));
    if parsed.password().is_some() {
        let _ = parsed.set_password(Some(STAND_IN));
    }
    if parsed.as_str().contains(STAND_IN) {
        eprintln!(
            "The password is left out: set {STAND_IN}, percent-encoded, when you use this config."
        );
    }
    Ok(quoted(parsed.as_str()).replace(STAND_IN, &format!("${{{STAND_IN}}}")))
}
