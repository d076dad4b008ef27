//! Reads and writes, with every answer held against its key's history.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use reqwest::header::HeaderMap;
use reqwest::{Client, Method};
use seawall_testkit::pause;
use serde_json::{Value, json};

use super::Fleet;
use super::history::{History, Read, State};

/// The even keys below this have rows at the start.
pub(crate) const KEYS: usize = 4000;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Table,
    /// Pages that show a row of the table, whose changes reach them only by being followed.
    Dependent,
    /// The readers load its values themselves.
    Computed,
}

/// A cache, and the table of the same name.
pub(crate) struct Cache {
    pub(crate) name: &'static str,
    pub(crate) kind: Kind,
    pub(crate) config: &'static str,
    /// How long another node's write may take to show in it.
    lag: Duration,
}

const fn cache(name: &'static str, kind: Kind, config: &'static str) -> Cache {
    Cache { name, kind, config, lag: Duration::from_secs(1) }
}

pub(crate) const CACHES: [Cache; 5] = [
    cache("safe", Kind::Table, ""),
    cache("bare", Kind::Table, "local_memory = 0\nhot_keys.threshold = 10"),
    Cache { lag: Duration::ZERO, ..cache("strict", Kind::Table, "consistency = 'strict'") },
    cache(
        "joined",
        Kind::Dependent,
        "origin = 'followed'\ntables = ['pages(id)']
         load = 'SELECT p.*, j.version FROM pages p JOIN joined j ON j.id = p.part WHERE p.id = $1'
         depends = [{ table = 'joined', column = 'id', field = 'part' }]",
    ),
    cache("computed", Kind::Computed, "computed = true\ncompute_timeout = '2s'"),
];

pub(crate) struct Traffic<'a> {
    fleet: &'a Fleet,
    db: &'a tokio_postgres::Client,
    client: Client,
    histories: RefCell<[Vec<History>; CACHES.len()]>,
    counts: RefCell<BTreeMap<String, u64>>,
    pub(crate) broke_a_promise: Cell<bool>,
    pub(crate) slowest: RefCell<Duration>,
}

struct Reply {
    status: u16,
    headers: HeaderMap,
    body: Value,
}

/// A key's state and whether it is stale, or the code of its error.
type Answer = Result<(State, bool), String>;

impl<'a> Traffic<'a> {
    pub(crate) fn new(fleet: &'a Fleet, db: &'a tokio_postgres::Client) -> Self {
        let first = |key| History::new((key % 2 == 0).then_some(0));
        Self {
            fleet,
            db,
            client: Client::builder().no_proxy().timeout(Duration::from_secs(30)).build().unwrap(),
            histories: RefCell::new(CACHES.map(|_| (0..KEYS).map(first).collect())),
            counts: RefCell::default(),
            broke_a_promise: Cell::new(false),
            slowest: RefCell::default(),
        }
    }

    pub(crate) fn count(&self, what: impl Into<String>) {
        *self.counts.borrow_mut().entry(what.into()).or_default() += 1;
    }

    /// Prints the counts, and starts them again.
    pub(crate) fn report(&self, title: &str) {
        println!("{title}:");
        self.counts.take().iter().for_each(|(what, count)| println!("{count:>9} {what}"));
    }

    /// Reads a busy key, a batch or a key that never exists.
    pub(crate) async fn read(&self) {
        let (cache, node) = (self.any_cache(), self.fleet.any_node());
        let keys = match fastrand::u8(..10) {
            0 => vec![fastrand::usize(KEYS..1 << 30)],
            1 => (0..10).map(|_| busy_key()).collect(),
            2..=4 => vec![0],
            _ => vec![busy_key()],
        };
        self.check(cache, &node, &keys).await;
    }

    /// Gives each key's state, or nothing if any read failed.
    pub(crate) async fn check(
        &self,
        cache: usize,
        node: &str,
        keys: &[usize],
    ) -> Option<Vec<State>> {
        let (Cache { name, kind, lag, .. }, mut states) = (&CACHES[cache], Vec::new());
        for keys in keys.chunks(if *kind == Kind::Computed { 1 } else { keys.len() }) {
            let (sent, was_down) = (Instant::now(), self.is_down(node));
            let answers = match kind {
                Kind::Computed => vec![self.fetch(name, node, keys[0]).await],
                _ => self.get(name, node, keys).await,
            };
            for (key, answer) in keys.iter().zip(answers) {
                states.push(answer.as_ref().ok().map(|(state, _)| *state));
                let (state, stale) = match answer {
                    Ok(answer) => answer,
                    Err(code) => {
                        self.count_failure(
                            "reads",
                            was_down || self.is_down(node),
                            &format!("{name}, {code}"),
                        );
                        continue;
                    }
                };
                self.count(if stale { "reads answered stale" } else { "reads answered" });
                let (read, histories) =
                    (Read { state, stale, sent, node }, self.histories.borrow());
                let history = histories[cache].get(*key);
                if !history.map_or(state.is_none(), |history| history.allows(&read, *lag)) {
                    let latest =
                        Vec::from_iter(history.iter().flat_map(|it| it.0.iter().rev().take(4)));
                    self.note_broken(format!("{name}/{key}: {read:?} after {latest:?}"));
                }
            }
        }
        states.into_iter().collect()
    }

    /// Changes a key that only this one of `writers` changes, until a node acknowledges that.
    pub(crate) async fn write(&self, writer: usize, writers: usize) {
        let (cache, key) = (self.any_cache(), busy_key() / writers * writers + writer);
        let (Cache { name, kind, .. }, version) = (&CACHES[cache], fastrand::u64(1..1 << 50));
        if *kind == Kind::Dependent && key % 2 == 1 {
            return;
        }
        let way = fastrand::u8(if *kind == Kind::Table { 0..10 } else { 7..10 });
        self.histories.borrow_mut()[cache][key].begin((way > 1).then_some(version));
        if way > 6 {
            let sql = format!(
                "INSERT INTO {name} VALUES ({key}, {version}) \
                 ON CONFLICT (id) DO UPDATE SET version = {version}"
            );
            self.db.batch_execute(&sql).await.unwrap();
        }
        loop {
            let (node, of_key) = (self.fleet.any_node(), format!("caches/{name}/keys/{key}"));
            let (method, path, body) = match way {
                _ if *kind == Kind::Dependent => (Method::POST, "sync".into(), Value::Null),
                0..=1 => (Method::DELETE, of_key, Value::Null),
                2..=6 => (Method::PUT, of_key, json!({ "version": version })),
                _ => (Method::POST, format!("caches/{name}/invalidate"), json!({ "keys": [key] })),
            };
            let was_down = self.is_down(&node);
            let Err(code) = self.call(method, &node, &path, body).await else {
                self.count("writes acknowledged");
                self.histories.borrow_mut()[cache][key].acknowledge(&node);
                self.check(cache, &self.fleet.any_node(), &[key]).await;
                return;
            };
            self.count_failure("writes", was_down || self.is_down(&node), &code);
            // Long enough for a statement that a killed node left behind to end.
            pause(200).await;
        }
    }

    /// Invalidates a key that nobody reads, so it does not matter whether that succeeds.
    pub(crate) async fn invalidate(&self, cache: &str, key: usize) {
        let (node, path) = (self.fleet.any_node(), format!("caches/{cache}/invalidate"));
        let _ = self.call(Method::POST, &node, &path, json!({ "keys": [key] })).await;
    }

    async fn get(&self, cache: &str, node: &str, keys: &[usize]) -> Vec<Answer> {
        let reply = self
            .call(Method::POST, node, &format!("caches/{cache}/get"), json!({ "keys": keys }))
            .await;
        let answer = |index: usize| {
            let result = &reply.as_ref().map_err(String::clone)?.body["results"][index];
            match result["status"].as_u64() {
                Some(200 | 404) => {
                    Ok((result["value"]["version"].as_u64(), result["stale"] == true))
                }
                _ => Err(code_of(result)),
            }
        };
        (0..keys.len()).map(answer).collect()
    }

    /// Reads a computed key as a client library does.
    async fn fetch(&self, cache: &str, node: &str, key: usize) -> Answer {
        let path = format!("caches/{cache}/fetch/{key}?wait_ms=5000");
        let Reply { status, headers, body } =
            self.call(Method::POST, node, &path, Value::Null).await?;
        let header = |name: &str| headers.get(name).map(|it| it.to_str().unwrap());
        let mut computed = None;
        if let Some(token) = header("seawall-token") {
            let sql = format!("SELECT version FROM {cache} WHERE id = {key}");
            let row = self.db.query_opt(&sql, &[]).await.unwrap();
            let state = row.map(|row| row.get::<_, i64>(0) as u64);
            let path = format!(
                "caches/{cache}/{}/{key}?token={token}",
                state.map_or("absent", |_| "fill")
            );
            let _ = self.call(Method::POST, node, &path, json!({ "version": state })).await;
            self.count("values computed");
            computed = Some((state, false));
        }
        match status {
            200 | 404 => Ok((body["version"].as_u64(), header("seawall-state") == Some("stale"))),
            _ => computed.ok_or_else(|| "busy".into()),
        }
    }

    /// An error is its code.
    async fn call(
        &self,
        method: Method,
        node: &str,
        path: &str,
        body: Value,
    ) -> Result<Reply, String> {
        let (request, sent) =
            (self.client.request(method, format!("{node}/v1/{path}")), Instant::now());
        let request = if body.is_null() { request } else { request.json(&body) };
        let reply = async {
            let reply = request.send().await?;
            let (status, headers) = (reply.status().as_u16(), reply.headers().clone());
            let body = serde_json::from_slice(&reply.bytes().await?).unwrap_or_default();
            Ok(Reply { status, headers, body })
        }
        .await;
        if reply.as_ref().is_err_and(reqwest::Error::is_timeout) {
            self.note_broken(format!("{path}: no answer in 30 s"));
        }
        self.slowest.replace_with(|slowest| sent.elapsed().max(*slowest));
        let reply = reply.map_err(|_| "no answer")?;
        if reply.status < 300 || reply.body["code"] == "absent" {
            Ok(reply)
        } else {
            Err(code_of(&reply.body))
        }
    }

    fn any_cache(&self) -> usize {
        let served = |it: &&Cache| it.kind == Kind::Table || self.fleet.is_upgraded.get();
        fastrand::usize(..CACHES.iter().take_while(served).count())
    }

    fn is_down(&self, node: &str) -> bool {
        self.fleet.down.borrow().contains(node)
    }

    fn count_failure(&self, what: &str, was_down: bool, cause: &str) {
        self.count(match was_down {
            true => format!("{what} that were sent to a dead or frozen node, and failed"),
            false => format!("{what} that failed on a live node: {cause}"),
        });
    }

    fn note_broken(&self, how: String) {
        println!("{how}");
        self.count("BROKEN promises");
        self.broke_a_promise.set(true);
    }
}

fn code_of(problem: &Value) -> String {
    problem["code"].as_str().unwrap_or("no code").into()
}

/// The key of rank `r` has a weight of about `1/r`.
fn busy_key() -> usize {
    (KEYS as f64).powf(fastrand::f64()) as usize - 1
}
