//! The Redis protocol, byte for byte and through stock clients.

mod clients;
mod commands;
mod computed;
mod hits;
mod limits;
mod pipelines;
mod ranges;
mod tls;

use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::service::Service;
use super::*;

const PATIENCE: Duration = Duration::from_secs(60);

/// The demo once its filter is ready, with the tokens `reader` and `admin` or with none.
pub(super) async fn shop(tokens: bool) -> Server {
    let mut command = seawall(&["demo", "--resp", "127.0.0.1:0"]);
    if tokens {
        command.env("SEAWALL_READ_TOKEN", "reader").env("SEAWALL_ADMIN_TOKEN", "admin");
    }
    let server = Server::start(command).await;
    let ready = async || server.log().contains("the filter is ready cache=products");
    seawall_testkit::eventually("the filter is ready", ready).await;
    server
}

/// A node with the cache `items`, whose keys `0` to `count - 1` hold their own names.
async fn items(count: usize, server: &str, origin: &str) -> (Server, Service) {
    let service = Service::start(None).await;
    service.state().items.extend((0..count).map(|n| (n.to_string(), n.to_string().into())));
    let origin = service.config(&format!("wait = '1m'\n{origin}"));
    (
        Server::with_config(&format!("[server]\nresp = '127.0.0.1:0'\n{server}\n{origin}")).await,
        service,
    )
}

impl Server {
    pub(super) fn resp_port(&self) -> u16 {
        let log = self.log();
        let line = log.lines().find(|line| line.contains("taking Redis clients at")).unwrap();
        line.rsplit(':').next().unwrap().parse().unwrap()
    }

    pub(super) async fn wire(&self) -> Wire {
        Wire(BufReader::new(TcpStream::connect(("127.0.0.1", self.resp_port())).await.unwrap()))
    }
}

/// A connection with no client library in between.
pub(super) struct Wire(BufReader<TcpStream>);

impl Wire {
    async fn send(&mut self, bytes: impl AsRef<[u8]>) {
        timeout(PATIENCE, self.0.write_all(bytes.as_ref())).await.unwrap().unwrap();
    }

    /// One whole reply. Its lines are joined by spaces, and a bulk string is its bare text.
    async fn reply(&mut self) -> String {
        let (mut parts, mut missing) = (Vec::new(), 1);
        while missing > 0 {
            let mut line = String::new();
            timeout(PATIENCE, self.0.read_line(&mut line)).await.unwrap().unwrap();
            let line = line.strip_suffix("\r\n").expect("the connection is open");
            missing -= 1;
            match (&line[..1], line[1..].parse::<usize>()) {
                ("$", Ok(length)) => {
                    let mut text = vec![0; length + 2];
                    self.0.read_exact(&mut text).await.unwrap();
                    parts.push(String::from_utf8_lossy(text.strip_suffix(b"\r\n").unwrap()).into());
                    continue;
                }
                ("*", Ok(count)) => missing += count,
                ("%", Ok(count)) => missing += 2 * count,
                _ => {}
            }
            parts.push(line.to_owned());
        }
        parts.join(" ")
    }

    pub(super) async fn ask(&mut self, line: &str) -> String {
        self.send(format!("{line}\r\n")).await;
        self.reply().await
    }

    /// Sends all the commands at once. Each reply must be its text, or start so if that ends in `…`.
    async fn expect(&mut self, script: &[(&str, &str)]) {
        self.send(script.iter().fold(String::new(), |all, (line, _)| all + line + "\r\n")).await;
        for (line, wanted) in script {
            let reply = self.reply().await;
            let right = wanted.strip_suffix('…').map_or(reply == *wanted, |s| reply.starts_with(s));
            assert!(right, "{line:.99} gave {reply:?}, not {wanted:?}");
        }
    }

    async fn until_closed(mut self) -> String {
        let mut rest = String::new();
        timeout(PATIENCE, self.0.read_to_string(&mut rest)).await.expect("it is closed").unwrap();
        rest
    }
}

/// A command as clients send it.
fn frame(words: &[&str]) -> Vec<u8> {
    redis::cmd(words[0]).arg(&words[1..]).get_packed_command()
}
