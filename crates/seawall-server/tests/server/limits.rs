//! Clients that send too much, too slowly or too many at once.

use seawall_testkit::eventually;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::*;

async fn limited(settings: &str) -> (Server, Scratch) {
    let db = Scratch::sqlite(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, v); INSERT INTO t VALUES (1, zeroblob(2000))",
    );
    let cache = "table = 't'\nwritable = true\nmax_value = '1KiB'";
    let config =
        format!("[server]\n{settings}\n[origins.db]\nurl = {:?}\n[caches.t]\n{cache}", db.path());
    (Server::with_config(&config).await, db)
}

async fn open(server: &Server, request: &str) -> TcpStream {
    let mut stream = TcpStream::connect(server.url.trim_start_matches("http://")).await.unwrap();
    stream.write_all(request.as_bytes()).await.unwrap();
    stream
}

async fn until_closed(mut stream: TcpStream) -> String {
    let mut reply = String::new();
    let read =
        tokio::time::timeout(std::time::Duration::from_secs(20), stream.read_to_string(&mut reply));
    let _ = read.await.expect("the server closes the connection");
    reply
}

#[tokio::test]
async fn sizes_are_refused_without_being_read() {
    let (server, _db) = limited("").await;
    assert_eq!(server.get("t/1").await.problem(), "413 too_large");
    assert_eq!(server.put("t/2", &" ".repeat(2000)).await.problem(), "413 too_large");
    let huge = "POST /v1/caches/t/get HTTP/1.1\r\ncontent-length: 99999999999\r\n\r\n";
    assert!(until_closed(open(&server, huge).await).await.starts_with("HTTP/1.1 413"));
    let deep = format!(r#"{{"keys": [{}{}]}}"#, "[".repeat(100_000), "]".repeat(100_000));
    assert_eq!(send(server.request(Method::POST, "/v1/caches/t/get").body(deep)).await.status, 400);
}

#[tokio::test]
async fn slow_clients_are_cut_off() {
    let (server, _db) = limited("client_timeout = '200ms'").await;
    assert_eq!(until_closed(open(&server, "GET /v1/sta").await).await, "");
    let stalled = "PUT /v1/caches/t/keys/2 HTTP/1.1\r\ncontent-length: 10\r\n\r\n{";
    assert!(until_closed(open(&server, stalled).await).await.starts_with("HTTP/1.1 408"));
    let mut deaf = open(&server, "").await;
    let requests = "GET /v1/status HTTP/1.1\r\n\r\n".repeat(1000);
    for _ in 0..10_000 {
        if deaf.write_all(requests.as_bytes()).await.is_err() {
            return;
        }
    }
    panic!("a client that never reads was not cut off");
}

#[tokio::test]
async fn connections_past_the_cap_are_told_to_retry() {
    let (server, _db) = limited("max_connections = 2").await;
    let held = [open(&server, "").await, open(&server, "").await];
    let refused = server.get("t/2").await;
    assert_eq!(
        (&*refused.problem(), refused.header("retry-after")),
        ("503 too_many_connections", "1")
    );
    drop(held);
    eventually("there is room", async || server.get("t/2").await.status == 404).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_server_takes_no_transparent_huge_pages() {
    let (server, _db) = limited("").await;
    assert_eq!(server.process.status("THP_enabled"), "0");
}
