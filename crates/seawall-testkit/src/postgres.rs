//! A PostgreSQL server of a test's own.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use nix::sys::signal::Signal;
use nix::unistd::{Uid, User};
use tempfile::TempDir;
use tokio_postgres::{Client, NoTls};

use crate::{Certificates, Process, eventually, free_port};

/// A server with `pg_stat_statements`, so that queries are counted where they run.
pub struct Postgres {
    /// The port on 127.0.0.1.
    pub port: u16,
    process: Process,
    command: Command,
    _folder: TempDir,
}

impl Postgres {
    /// Starts a server. The user `postgres` needs no password, and every other does.
    pub async fn start() -> Self {
        Self::start_with(None).await
    }

    /// As [`start`](Self::start), and users other than `postgres` must use TLS.
    pub async fn start_with_tls(certificates: &Certificates) -> Self {
        Self::start_with(Some(certificates)).await
    }

    async fn start_with(tls: Option<&Certificates>) -> Self {
        let folder = TempDir::new().expect("a temporary folder");
        let data = folder.path().join("data");
        hand_over(folder.path());
        let mut initdb = program("initdb", folder.path());
        initdb.args(["-U", "postgres", "-E", "UTF8", "--locale=C", "--no-sync"]).arg(&data);
        let made = initdb.output().expect("initdb runs; scripts/test installs it");
        assert!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));

        let others = if tls.is_some() { "hostssl" } else { "host" };
        let access = format!("host all postgres all trust\n{others} all all all scram-sha-256\n");
        fs::write(data.join("pg_hba.conf"), access).expect("the access rules are written");
        // In the file, where ALTER SYSTEM can override it.
        fs::write(data.join("postgresql.auto.conf"), "wal_level = logical\n")
            .expect("the settings are written");
        let port = free_port();
        let mut server = program("postgres", folder.path());
        server.arg("-D").arg(&data).args(["-p", &port.to_string(), "-h", "127.0.0.1", "-k", ""]);
        server.args(["--fsync=off", "--shared_preload_libraries=pg_stat_statements"]);
        if let Some(tls) = tls {
            for (from, to) in [(tls.certificate(), "server.crt"), (tls.key(), "server.key")] {
                fs::copy(from, data.join(to)).expect("the certificate is copied");
                hand_over(&data.join(to));
            }
            server.arg("--ssl=on");
        }
        let process = Process::spawn(server.stdout(Stdio::null()).stderr(Stdio::null()));
        let postgres = Self { port, process, command: server, _folder: folder };
        postgres.wait().await;
        postgres.run("CREATE SCHEMA stats; CREATE EXTENSION pg_stat_statements SCHEMA stats").await;
        postgres
    }

    /// Ends the server as a crash would, and starts it again on the same data and port.
    pub async fn restart(&mut self) {
        self.process.stop_with(Signal::SIGQUIT);
        self.process = Process::spawn(&mut self.command);
        self.wait().await;
    }

    async fn wait(&self) {
        let answers = async || tokio_postgres::connect(&self.url(), NoTls).await.is_ok();
        eventually("PostgreSQL starts", answers).await;
    }

    /// The superuser's URL for the database `postgres`.
    pub fn url(&self) -> String {
        format!("postgres://postgres@127.0.0.1:{}/postgres", self.port)
    }

    /// A new connection as the superuser.
    pub async fn connect(&self) -> Client {
        let connected = tokio_postgres::connect(&self.url(), NoTls).await;
        let (client, connection) = connected.expect("PostgreSQL takes a connection");
        tokio::spawn(connection);
        client
    }

    /// Runs statements.
    pub async fn run(&self, sql: &str) {
        self.connect().await.batch_execute(sql).await.expect("the statements run");
    }

    /// The one `bigint` that `sql` selects.
    pub async fn number(&self, sql: &str) -> i64 {
        self.connect().await.query_one(sql, &[]).await.expect("the query runs").get(0)
    }

    /// How many queries have turned rows into JSON, by the server's own count.
    pub async fn row_queries(&self) -> i64 {
        let calls = "SELECT coalesce(sum(calls), 0)::int8 FROM stats.pg_stat_statements";
        self.number(&format!("{calls} WHERE query LIKE '%to_json(%'")).await
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // Unlike SIGKILL, this takes the backends and the shared memory with it.
        self.process.stop_with(Signal::SIGQUIT);
    }
}

/// PostgreSQL refuses to run as root.
fn owner() -> Option<User> {
    Uid::effective().is_root().then(|| User::from_name("nobody").ok().flatten()).flatten()
}

fn hand_over(path: &Path) {
    let mode = if path.is_dir() { 0o700 } else { 0o600 };
    fs::set_permissions(path, Permissions::from_mode(mode)).expect("permissions can be set");
    if let Some(user) = owner() {
        chown(path, Some(user.uid.as_raw()), Some(user.gid.as_raw())).expect("root can chown");
    }
}

/// Debian keeps the server's programs off the `PATH`.
fn program(name: &str, folder: &Path) -> Command {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let debian = versions.map(|version| version.path().join("bin").join(name));
    let mut command =
        Command::new(debian.filter(|p| p.exists()).max().unwrap_or(PathBuf::from(name)));
    if let Some(user) = owner() {
        command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
    }
    command.current_dir(folder);
    command
}
