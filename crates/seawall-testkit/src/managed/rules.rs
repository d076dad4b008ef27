//! What each service refuses, and what it leaves out of its replies.

use std::collections::HashMap;

use parking_lot::Mutex;
use redis::{Script, ServerError, Value};

/// The most arguments that ElastiCache Serverless takes. The command's name is counted too.
const MAX_ARGUMENTS: usize = 3999;

/// A service that [`Managed`](crate::Managed) imitates.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Service {
    /// Redis Cloud, Redis Enterprise and Azure Managed Redis. A script may not call `INFO`, and
    /// its keys must share a hash tag, as must those of an `XREAD`.
    Enterprise,
    /// ElastiCache Serverless: a Cluster of one member, whose `INFO` has no replication id. A
    /// request has at most 3,999 arguments. A script may not call `INFO`, needs a key, and keeps to
    /// its declared keys, which must share a hash tag.
    Serverless,
    /// A script may not start with `#!lua`, and keeps to its declared keys. `INFO` names no former
    /// replication id, and no offset.
    Dragonfly,
}

impl Service {
    pub(super) fn is_cluster(self) -> bool {
        self == Self::Serverless
    }

    fn hides(self, field: &str) -> bool {
        let history = ["master_replid2", "master_repl_offset", "second_repl_offset"];
        match self {
            Self::Enterprise => false,
            Self::Serverless => {
                history.contains(&field) || ["master_replid", "run_id"].contains(&field)
            }
            Self::Dragonfly => history.contains(&field),
        }
    }
}

pub(super) enum Verdict {
    /// The relay replies itself.
    Answer(Value),
    /// The server gets these words.
    Pass(Vec<Vec<u8>>),
}

pub(super) struct Rules {
    pub(super) service: Service,
    port: u16,
    /// The hash of each script with its guard, by the hash that the client knows.
    hashes: Mutex<HashMap<Vec<u8>, Vec<u8>>>,
    /// Each script with its guard, by its source.
    sources: Mutex<HashMap<Vec<u8>, Vec<u8>>>,
    refusals: Mutex<Vec<String>>,
}

impl Rules {
    pub(super) fn new(service: Service, port: u16) -> Self {
        let (hashes, sources, refusals) = Default::default();
        Self { service, port, hashes, sources, refusals }
    }

    pub(super) fn refusals(&self) -> Vec<String> {
        self.refusals.lock().clone()
    }

    /// `command` is the first of `words`, in upper case.
    pub(super) fn judge(&self, command: &[u8], words: Vec<Vec<u8>>) -> Verdict {
        let cluster = self.service.is_cluster();
        let verdict = match command {
            _ if self.service == Service::Serverless && words.len() > MAX_ARGUMENTS => {
                Err("ERR too many arguments in the request")
            }
            b"EVAL" | b"EVAL_RO" => self.script(words, |source| self.guarded(source)),
            b"EVALSHA" | b"EVALSHA_RO" => self.script(words, |hash| {
                self.hashes.lock().get(hash).cloned().ok_or("NOSCRIPT No matching script")
            }),
            b"XREAD" => {
                let is_marker = |word: &Vec<u8>| word.eq_ignore_ascii_case(b"STREAMS");
                let keys_and_ids = words.rsplit(is_marker).next().unwrap_or_default();
                self.check_slots(&keys_and_ids[..keys_and_ids.len() / 2])
                    .map(|()| Verdict::Pass(words))
            }
            b"SCRIPT" | b"FUNCTION" => Err("ERR the relay takes scripts only through EVAL"),
            b"CLUSTER" if cluster => self.topology(&words).map(Verdict::Answer),
            b"READONLY" if cluster => Ok(Verdict::Answer(Value::Okay)),
            _ => Ok(Verdict::Pass(words)),
        };
        verdict.unwrap_or_else(|text| {
            let error = redis::parse_redis_value(format!("-{text}\r\n").as_bytes());
            Verdict::Answer(error.expect("it is RESP"))
        })
    }

    /// The reply as the service would give it.
    pub(super) fn amend(&self, command: &[u8], reply: Value) -> Value {
        match &reply {
            Value::BulkString(info) if command == b"INFO" => {
                return bulk(&self.info(&String::from_utf8_lossy(info)));
            }
            Value::ServerError(error) if ["ERR", "CROSSSLOT"].contains(&error.code()) => {
                self.refusals.lock().push(error_text(error));
            }
            _ => {}
        }
        reply
    }

    /// Checks a script's keys, and has `replace` put another source or hash in place of its own.
    fn script(
        &self,
        mut words: Vec<Vec<u8>>,
        replace: impl FnOnce(&[u8]) -> Result<Vec<u8>, &'static str>,
    ) -> Result<Verdict, &'static str> {
        let count = words.get(2).and_then(|count| str::from_utf8(count).ok()?.parse().ok());
        let keys = count.and_then(|count: usize| words[3..].get(..count));
        let keys = keys.ok_or("ERR the number of keys is wrong")?;
        if self.service == Service::Serverless && keys.is_empty() {
            return Err("ERR Lua scripts without any input keys are not supported");
        }
        self.check_slots(keys)?;
        words[1] = replace(&words[1])?;
        Ok(Verdict::Pass(words))
    }

    fn check_slots(&self, keys: &[Vec<u8>]) -> Result<(), &'static str> {
        let apart = keys.iter().any(|key| hash_tag(key) != hash_tag(&keys[0]));
        if self.service != Service::Dragonfly && apart {
            return Err("CROSSSLOT Keys in request don't hash to the same slot");
        }
        Ok(())
    }

    fn guarded(&self, source: &[u8]) -> Result<Vec<u8>, &'static str> {
        if let Some(known) = self.sources.lock().get(source) {
            return Ok(known.clone());
        }
        let source = str::from_utf8(source).map_err(|_| "ERR the script is not text")?;
        let (shebang, body) = match source.split_once('\n') {
            Some(lines) if source.starts_with("#!") => lines,
            _ => ("", source),
        };
        if self.service == Service::Dragonfly && !shebang.is_empty() {
            return Err("ERR Error compiling script: unexpected symbol near '#'");
        }
        let guarded = format!(
            "{shebang}\nlocal info_allowed, declared_only = {}, {}\n{}\n{body}",
            self.service == Service::Dragonfly,
            self.service != Service::Enterprise,
            include_str!("guard.lua"),
        );
        let hash = |source| Script::new(source).get_hash().into();
        self.hashes.lock().insert(hash(source), hash(&guarded));
        self.sources.lock().insert(source.into(), guarded.clone().into());
        Ok(guarded.into())
    }

    /// A Cluster in which the relay has every slot.
    fn topology(&self, words: &[Vec<u8>]) -> Result<Value, &'static str> {
        match words.get(1).map(|word| word.to_ascii_uppercase()).as_deref() {
            Some(b"INFO") => Ok(bulk(
                "cluster_state:ok\r\ncluster_known_nodes:1\r\ncluster_size:1\r\n\
                 cluster_current_epoch:0\r\n",
            )),
            Some(b"SLOTS") => {
                let id = bulk(&format!("{:040x}", self.port));
                let member = vec![bulk("127.0.0.1"), Value::Int(self.port.into()), id];
                let range = vec![Value::Int(0), Value::Int(16383), Value::Array(member)];
                Ok(Value::Array(vec![Value::Array(range)]))
            }
            _ => Err("ERR the relay knows only CLUSTER INFO and CLUSTER SLOTS"),
        }
    }

    fn info(&self, real: &str) -> String {
        let cluster = self.service.is_cluster();
        let lines = real.lines().filter_map(|line| match line.split_once(':') {
            Some((field, _)) if self.service.hides(field) => None,
            Some((field @ ("redis_mode" | "server_mode"), _)) if cluster => {
                Some(format!("{field}:cluster\r\n"))
            }
            Some(("cluster_enabled", _)) if cluster => Some("cluster_enabled:1\r\n".into()),
            _ => Some(format!("{line}\r\n")),
        });
        lines.collect()
    }
}

/// The part of a key that decides its slot.
fn hash_tag(key: &[u8]) -> &[u8] {
    let tag = key.iter().position(|byte| *byte == b'{').and_then(|open| {
        let rest = &key[open + 1..];
        Some(&rest[..rest.iter().position(|byte| *byte == b'}')?])
    });
    tag.filter(|tag| !tag.is_empty()).unwrap_or(key)
}

fn bulk(text: &str) -> Value {
    Value::BulkString(text.into())
}

pub(super) fn error_text(error: &ServerError) -> String {
    format!("{} {}", error.code(), error.details().unwrap_or_default())
}
