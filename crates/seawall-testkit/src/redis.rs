//! A Redis or Valkey server of a test's own.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use redis::{AsyncConnectionConfig, Client, FromRedisValue, RedisResult};
use tempfile::TempDir;

use crate::{Certificates, Process, eventually, free_port};

/// A server that saves nothing unless it is told to `SAVE`.
pub struct Redis {
    /// The plain port on 127.0.0.1.
    pub port: u16,
    /// The port that speaks TLS, if there is one. Its certificate names `localhost`.
    pub tls_port: Option<u16>,
    options: RedisOptions,
    process: Process,
    folder: TempDir,
}

/// How to start a [`Redis`], or each server of a [`Cluster`](crate::Cluster) or a
/// [`Sentinel`](crate::Sentinel) set.
#[derive(Clone, Default)]
#[must_use]
pub struct RedisOptions {
    valkey: bool,
    pub(crate) sentinel: bool,
    pub(crate) password: Option<String>,
    pub(crate) tls: bool,
    lines: Vec<String>,
}

impl RedisOptions {
    /// Runs `valkey-server`, from the `PATH` or the
    /// workspace's `target/tools/valkey/bin`.
    pub fn valkey(self) -> Self {
        Self { valkey: true, ..self }
    }

    /// Gives the default user a password.
    pub fn password(self, password: &str) -> Self {
        let options = Self { password: Some(password.into()), ..self };
        options.config(format!("requirepass {password}"))
    }

    /// Adds an ACL user.
    pub fn user(self, name: &str, password: &str, rules: &str) -> Self {
        self.config(format!("user {name} on >{password} {rules}"))
    }

    /// Adds a port that speaks TLS.
    pub fn tls(self, certificates: &Certificates) -> Self {
        Self { tls: true, ..self }
            .config(format!("tls-cert-file {:?}", certificates.certificate()))
            .config(format!("tls-key-file {:?}", certificates.key()))
            .config(format!("tls-ca-cert-file {:?}", certificates.authority()))
            .config("tls-auth-clients no")
    }

    /// Sets `maxmemory`, and what happens when it is reached, such as `noeviction`.
    pub fn max_memory(self, bytes: u64, policy: &str) -> Self {
        self.config(format!("maxmemory {bytes}")).config(format!("maxmemory-policy {policy}"))
    }

    /// Adds a line to the configuration file.
    pub fn config(mut self, line: impl Into<String>) -> Self {
        self.lines.push(line.into());
        self
    }

    /// Starts a server, and waits until it answers.
    pub async fn start(self) -> Redis {
        self.start_on(free_port()).await
    }

    /// As [`start`](Self::start), on a port that a client may already know.
    pub async fn start_on(self, port: u16) -> Redis {
        let folder = TempDir::new().expect("a temporary folder");
        let tls_port = self.tls.then(free_port);
        let mut lines = vec![format!("port {port}"), "bind 127.0.0.1".into()];
        lines.extend(tls_port.map(|port| format!("tls-port {port}")));
        if !self.sentinel {
            let quick = ["save \"\"", "repl-diskless-sync-delay 0", "repl-ping-replica-period 1"];
            lines.extend(quick.map(String::from));
            lines.extend(self.password.iter().map(|password| format!("masterauth {password}")));
        }
        lines.extend(self.lines.iter().cloned());
        fs::write(folder.path().join("server.conf"), lines.join("\n")).expect("it is written");
        let process = self.spawn(folder.path());
        let mut redis = Redis { port, tls_port, options: self, process, folder };
        redis.answers().await;
        redis
    }

    /// The same program, with none of the other options.
    pub(crate) fn program_only(&self) -> Self {
        Self { valkey: self.valkey, ..Self::default() }
    }

    fn spawn(&self, folder: &Path) -> Process {
        let mut server = Command::new(if self.valkey { valkey() } else { "redis-server".into() });
        server.arg(folder.join("server.conf")).args(self.sentinel.then_some("--sentinel"));
        let log = fs::File::create(folder.join("server.log")).expect("the log is created");
        let errors = log.try_clone().map_or(Stdio::null(), Stdio::from);
        Process::spawn(server.current_dir(folder).stdout(log).stderr(errors))
    }
}

fn valkey() -> PathBuf {
    let mut folders: Vec<_> =
        std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect();
    folders.push(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/tools/valkey/bin"));
    let found = folders.iter().find_map(|folder| folder.join("valkey-server").canonicalize().ok());
    found.unwrap_or("valkey-server".into())
}

impl Redis {
    /// Starts `redis-server` with the default options.
    pub async fn start() -> Self {
        Self::options().start().await
    }

    /// The default options.
    pub fn options() -> RedisOptions {
        RedisOptions::default()
    }

    /// The default user's URL for the plain port.
    pub fn url(&self) -> String {
        format!("redis://{}{}", self.login(), self.address())
    }

    /// The plain port's `host:port`.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub(crate) fn login(&self) -> String {
        let password = self.options.password.as_deref();
        let encoded = password.map(|it| utf8_percent_encode(it, NON_ALPHANUMERIC));
        encoded.map(|password| format!(":{password}@")).unwrap_or_default()
    }

    /// Runs a command whose words are parted by spaces.
    pub async fn run(&self, command: &str) {
        self.query(command).await
    }

    /// As [`run`](Self::run), and gives the reply.
    pub async fn query<T: FromRedisValue>(&self, command: &str) -> T {
        self.query_words(&command.split(' ').collect::<Vec<_>>()).await
    }

    /// As [`query`](Self::query), for words that may hold spaces.
    pub async fn query_words<T: FromRedisValue>(&self, words: &[&str]) -> T {
        let mut reply = self.try_query(words).await;
        // A sentinel closes a server's connections as it promotes it.
        if reply.as_ref().is_err_and(|error| error.is_connection_dropped()) {
            reply = self.try_query(words).await;
        }
        reply.unwrap_or_else(|error| panic!("{words:?} failed: {error}"))
    }

    pub(crate) async fn try_query<T: FromRedisValue>(&self, words: &[&str]) -> RedisResult<T> {
        let config =
            AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let settings = redis::IntoConnectionInfo::into_connection_info(self.url())?;
        let quiet = settings.redis_settings().clone().set_skip_set_lib_name();
        let client = Client::open(settings.set_redis_settings(quiet))?;
        let mut connection = client.get_multiplexed_async_connection_with_config(&config).await?;
        redis::cmd(words[0]).arg(&words[1..]).query_async(&mut connection).await
    }

    /// Whether the reply to a command such as `INFO` holds this text.
    pub async fn says(&self, command: &str, text: &str) -> bool {
        self.query::<String>(command).await.contains(text)
    }

    /// The calls of each command so far, by its name in lower case. Those made by scripts count,
    /// and so does each earlier call of this method, as one `info`.
    pub async fn command_counts(&self) -> BTreeMap<String, u64> {
        let stats: String = self.query("INFO commandstats").await;
        let count = |line: &str| {
            let (name, rest) = line.strip_prefix("cmdstat_")?.split_once(":calls=")?;
            Some((name.into(), rest.split(',').next()?.parse().ok()?))
        };
        stats.lines().filter_map(count).collect()
    }

    /// The sum of [`command_counts`](Self::command_counts).
    pub async fn commands(&self) -> u64 {
        self.command_counts().await.values().sum()
    }

    /// Stops it from running, with its sockets open.
    pub fn freeze(&self) {
        self.process.freeze();
    }

    /// Lets it run again.
    pub fn thaw(&self) {
        self.process.thaw();
    }

    /// Ends it at once, as a crash would.
    pub fn kill(&mut self) {
        self.process.kill();
    }

    /// Asks it to end, as a service manager would, and waits.
    pub fn stop(&mut self) {
        self.process.terminate();
    }

    /// Keeps this replica from its primary, which goes on acknowledging writes. Both still answer
    /// everyone else.
    pub async fn cut_off_from(&self, primary: &Self) {
        self.run("CONFIG SET masterauth wrong").await;
        primary.run("CLIENT KILL TYPE replica").await;
        let down = async || self.says("INFO replication", "master_link_status:down").await;
        eventually("the replica is cut off", down).await;
    }

    /// Waits until it is a primary.
    pub async fn promoted(&self) {
        let is_primary = async || self.says("INFO replication", "role:master").await;
        eventually("the server is a primary", is_primary).await;
    }

    /// Kills it if it runs, and starts it on the same port with what it last saved.
    pub async fn restart(&mut self) {
        self.kill();
        self.process = self.options.spawn(self.folder.path());
        self.answers().await;
    }

    async fn answers(&mut self) {
        eventually("Redis starts", async || {
            let log = self.folder.path().join("server.log");
            assert!(!self.process.has_ended(), "{}", fs::read_to_string(log).unwrap_or_default());
            self.try_query::<()>(&["PING"]).await.is_ok()
        })
        .await;
    }
}
