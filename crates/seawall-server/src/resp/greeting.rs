//! The commands that touch no cache: logging in, and what clients and tools ask on connecting.

use super::command::{COMMANDS, Command, Effect, Outcome, wrong_count};
use super::frame::Words;
use super::reply::{OK, Protocol, Reply, shown};
use super::session::{Session, unauthenticated};

/// Clients choose what to send by the server's version. This is the Redis whose greeting we follow.
const REDIS_VERSION: &str = "7.2.0";

const MAX_NAME: usize = 1024;

/// What `redis-benchmark` and `redis-cli` look up: nothing is saved, and there is one database.
const SETTINGS: [(&str, &str); 3] = [("save", ""), ("appendonly", "no"), ("databases", "1")];

pub(super) fn ping(_: &mut Session<'_>, words: Words<'_>) -> Outcome<Reply> {
    match words.len() {
        0 => Ok(Reply::Status("PONG")),
        1 => Ok(Reply::text(&words[0])),
        _ => Err(wrong_count("ping")),
    }
}

/// `HELLO [2|3 [AUTH user token] [SETNAME name]]`. If any part fails, nothing changes.
pub(super) fn hello(session: &mut Session<'_>, words: Words<'_>) -> Outcome<Reply> {
    let protocol = match words.get(0) {
        None => session.protocol,
        Some(b"2") => Protocol::Resp2,
        Some(b"3") => Protocol::Resp3,
        Some(_) => return Err(Reply::error("NOPROTO", "unsupported protocol version")),
    };
    let (mut secret, mut name, mut options) = (None, session.name.clone(), words.skip(1));
    while options.len() > 0 {
        if options.is(0, "auth") && options.len() >= 3 {
            (secret, options) = (options.get(2), options.skip(3));
        } else if options.is(0, "setname") && options.len() >= 2 {
            (name, options) = (checked_name(&options[1])?, options.skip(2));
        } else {
            return Err(Reply::error("ERR", "HELLO takes AUTH user token, and SETNAME name"));
        }
    }
    secret.map_or(Ok(()), |secret| session.log_in(secret))?;
    session.grant.as_ref().ok_or_else(unauthenticated)?;
    (session.protocol, session.name) = (protocol, name);
    Ok(Reply::map([
        ("server", Reply::text("seawall")),
        ("version", Reply::text(REDIS_VERSION)),
        ("proto", Reply::Integer(protocol as i64)),
        ("id", Reply::Integer(session.id)),
        ("mode", Reply::text("standalone")),
        ("role", Reply::text("master")),
        ("modules", Reply::Array(Vec::new())),
    ]))
}

/// `AUTH [user] token`. The token alone decides.
pub(super) fn auth(session: &mut Session<'_>, words: Words<'_>) -> Outcome<Reply> {
    if words.len() > 2 {
        return Err(wrong_count("auth"));
    }
    session.log_in(&words[words.len() - 1]).map(|()| OK)
}

pub(super) fn quit(session: &mut Session<'_>, _: Words<'_>) -> Outcome<Reply> {
    session.has_quit = true;
    Ok(OK)
}

pub(super) fn select(_: &mut Session<'_>, words: Words<'_>) -> Outcome<Reply> {
    let refusal = || Reply::error("ERR", "DB index is out of range: Seawall has only database 0");
    words.is(0, "0").then_some(OK).ok_or_else(refusal)
}

pub(super) fn client(session: &mut Session<'_>, words: Words<'_>) -> Outcome<Reply> {
    match words.len() {
        1 if words.is(0, "id") => Ok(Reply::Integer(session.id)),
        1 if words.is(0, "getname") => Ok(session.name.clone().map_or(Reply::Nil, Reply::Text)),
        2 if words.is(0, "setname") => {
            session.name = checked_name(&words[1])?;
            Ok(OK)
        }
        3 if words.is(0, "setinfo") => Ok(OK),
        _ => Err(unknown_subcommand(words, "CLIENT ID, GETNAME, SETNAME and SETINFO")),
    }
}

fn checked_name(name: &[u8]) -> Outcome<Option<Vec<u8>>> {
    if name.len() > MAX_NAME || !name.iter().all(u8::is_ascii_graphic) {
        let rule = format_args!("a client's name is up to {MAX_NAME} ASCII characters, no spaces");
        return Err(Reply::error("ERR", rule));
    }
    Ok((!name.is_empty()).then(|| name.into()))
}

pub(super) fn info(session: &mut Session<'_>, words: Words<'_>) -> Outcome<Reply> {
    let (version, uptime) = (env!("CARGO_PKG_VERSION"), session.app.started.elapsed().as_secs());
    let server = format!(
        "redis_version:{REDIS_VERSION}\r\nseawall_version:{version}\r\nredis_mode:standalone\r\n\
         uptime_in_seconds:{uptime}"
    );
    let sections = [
        ("Server", server),
        ("Clients", format!("connected_clients:{}", session.app.connections.len())),
        ("Persistence", "loading:0".into()),
        ("Replication", "role:master".into()),
        ("Cluster", "cluster_enabled:0".into()),
    ];
    let all = words.len() == 0 || ["all", "default", "everything"].iter().any(|a| names(words, a));
    let wanted = sections.iter().filter(|(title, _)| all || names(words, title));
    let text: Vec<_> = wanted.map(|(title, lines)| format!("# {title}\r\n{lines}\r\n")).collect();
    Ok(Reply::text(text.join("\r\n")))
}

pub(super) fn config(_: &mut Session<'_>, words: Words<'_>) -> Outcome<Reply> {
    if !words.is(0, "get") {
        return Err(unknown_subcommand(words, "CONFIG GET"));
    }
    let wanted = SETTINGS.into_iter().filter(|(name, _)| names(words, name) || names(words, "*"));
    Ok(Reply::map(wanted.map(|(name, value)| (name, Reply::text(value)))))
}

/// `COMMAND`, `COMMAND COUNT` and `COMMAND DOCS [name...]`.
pub(super) fn commands(_: &mut Session<'_>, words: Words<'_>) -> Outcome<Reply> {
    if words.len() == 0 {
        Ok(Reply::Array(COMMANDS.iter().map(describe).collect()))
    } else if words.is(0, "count") {
        Ok(Reply::Integer(COMMANDS.len() as i64))
    } else if words.is(0, "docs") {
        let wanted = COMMANDS.iter().filter(|c| words.len() == 1 || names(words.skip(1), c.name));
        Ok(Reply::map(wanted.map(|command| {
            let (summary, group) = (Reply::text(command.summary), Reply::text("generic"));
            (command.name, Reply::map([("summary", summary), ("group", group)]))
        })))
    } else {
        Err(unknown_subcommand(words, "COMMAND, COMMAND COUNT and COMMAND DOCS"))
    }
}

/// The name, arity and flags. The places of keys are zero, since there are no slots to route by.
fn describe(command: &Command) -> Reply {
    let flags = match command.effect() {
        Effect::None => Vec::new(),
        Effect::Read => vec![Reply::Status("readonly")],
        _ => vec![Reply::Status("write")],
    };
    let about =
        [Reply::text(command.name), Reply::Integer(command.arity as i64), Reply::Array(flags)];
    Reply::Array(about.into_iter().chain([0, 0, 0].map(Reply::Integer)).collect())
}

fn names(words: Words<'_>, name: &str) -> bool {
    (0..words.len()).any(|index| words.is(index, name))
}

fn unknown_subcommand(words: Words<'_>, known: &str) -> Reply {
    let name = shown(&words[0]);
    Reply::error("ERR", format_args!("unknown subcommand '{name}'; Seawall has {known}"))
}
