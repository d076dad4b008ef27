//! A MariaDB server of a test's own, or a MySQL server if `SEAWALL_MYSQLD` names its program.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, OptsBuilder};
use nix::unistd::Uid;
use tempfile::TempDir;

use crate::{Certificates, Process, eventually, free_port};

/// A server with a binlog of rows, and an empty database `shop`.
pub struct Mysql {
    /// The port on 127.0.0.1.
    pub port: u16,
    process: Process,
    command: Command,
    _folder: TempDir,
}

impl Mysql {
    /// Starts a server. The user `root` needs no password.
    pub async fn start() -> Self {
        Self::start_with(&[]).await
    }

    /// As [`start`](Self::start), and offers TLS.
    pub async fn start_with_tls(tls: &Certificates) -> Self {
        let certificate = format!("--ssl-cert={}", tls.certificate().display());
        Self::start_with(&[&certificate, &format!("--ssl-key={}", tls.key().display())]).await
    }

    /// As [`start`](Self::start), with more options for the server.
    pub async fn start_with(options: &[&str]) -> Self {
        let folder = TempDir::new().expect("a temporary folder");
        let mysqld = std::env::var_os("SEAWALL_MYSQLD").map(PathBuf::from);
        let mut install = match &mysqld {
            Some(mysqld) => program(mysqld, folder.path(), &["--initialize-insecure"]),
            None => program(
                Path::new("mariadb-install-db"),
                folder.path(),
                &["--auth-root-authentication-method=normal", "--skip-test-db", "--force"],
            ),
        };
        let made = install.output().expect("MariaDB is installed; scripts/test installs it");
        assert!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));

        // Debian keeps the server off the `PATH` of ordinary users.
        let debian = Some(PathBuf::from("/usr/sbin/mariadbd")).filter(|path| path.exists());
        let own: &[&str] = if mysqld.is_some() { &["--mysqlx=OFF"] } else { &[] };
        let server = mysqld.or(debian).unwrap_or("mariadbd".into());
        let (mut command, port) = (program(&server, folder.path(), own), free_port());
        command.args([&format!("--port={port}"), "--bind-address=127.0.0.1", "--socket=socket"]);
        command.args([
            "--log-bin=binlog",
            "--binlog-format=ROW",
            "--server-id=1",
            "--sync-binlog=0",
        ]);
        command.args(["--character-set-server=utf8mb4", "--innodb-flush-log-at-trx-commit=2"]);
        if Uid::effective().is_root() {
            command.arg("--user=root");
        }
        command.args(options).stdout(Stdio::null()).stderr(Stdio::null());
        let mysql = Self { port, process: Process::spawn(&mut command), command, _folder: folder };
        let mut first = mysql.wait().await;
        first.query_drop("CREATE DATABASE shop").await.expect("a database can be made");
        mysql
    }

    /// Kills the server, and starts it again on the same data and port.
    pub async fn restart(&mut self) {
        self.process.kill();
        self.process = Process::spawn(&mut self.command);
        self.wait().await;
    }

    /// The URL of `root` for the database `shop`.
    pub fn url(&self) -> String {
        format!("mysql://root@127.0.0.1:{}/shop", self.port)
    }

    /// A new connection as `root`.
    pub async fn connect(&self) -> Conn {
        Conn::new(self.options().db_name(Some("shop")))
            .await
            .expect("the server takes a connection")
    }

    /// Runs statements.
    pub async fn run(&self, sql: &str) {
        let mut conn = self.connect().await;
        let mut results = conn.query_iter(sql).await.expect("the first statement runs");
        while !results.is_empty() {
            results.for_each(drop).await.expect("the statements run");
        }
    }

    /// The one integer that `sql` selects.
    pub async fn number(&self, sql: &str) -> i64 {
        self.connect().await.query_first(sql).await.expect("the query runs").expect("a row")
    }

    /// Starts the count of [`row_queries`](Self::row_queries).
    pub async fn count_queries(&self) {
        self.run("SET GLOBAL log_output = 'TABLE'; SET GLOBAL general_log = ON").await;
    }

    /// How many queries have read whole rows, by the server's own log.
    pub async fn row_queries(&self) -> i64 {
        self.number(
            "SELECT count(*) FROM mysql.general_log WHERE argument LIKE 'SELECT t.%, t.* %'",
        )
        .await
    }

    fn options(&self) -> OptsBuilder {
        OptsBuilder::default().tcp_port(self.port).user(Some("root")).prefer_socket(false)
    }

    async fn wait(&self) -> Conn {
        let mut conn = None;
        eventually("the server starts", async || {
            conn = Conn::new(self.options()).await.ok();
            conn.is_some()
        })
        .await;
        conn.expect("it connected")
    }
}

fn program(program: &Path, folder: &Path, options: &[&str]) -> Command {
    let mut command = Command::new(program);
    command.arg("--no-defaults").arg(format!("--datadir={}", folder.join("data").display()));
    // A server that starts removes what it takes for its own old files in this folder.
    command.arg(format!("--tmpdir={}", folder.display()));
    command.args(["--innodb-log-file-size=8M", "--innodb-buffer-pool-size=32M"]).args(options);
    command
}
