//! Clients that send too much, too slowly or the wrong protocol, or that never read.

use seawall_testkit::eventually;

use super::*;

#[tokio::test]
async fn a_bad_frame_ends_the_connection_after_the_replies_before_it() {
    let (server, _service) = items(1, "", "").await;
    for (bad, why) in [
        ("*2\r\n$3\r\nGET\r\n$999999999999\r\n", "the command is over 16777216 bytes"),
        ("*99999999\r\n", "the command has over 65536 arguments"),
        ("*1\r\n*1\r\nPING\r\n", "expected '$': each argument is a bulk string"),
    ] {
        let mut wire = server.wire().await;
        wire.send(format!("GET items:0\r\n{bad}")).await;
        assert_eq!(wire.until_closed().await, format!("$1\r\n0\r\n-ERR Protocol error: {why}\r\n"));
    }
    let mut wire = server.wire().await;
    for (count, start) in [(10_000, "*10000 0 0"), (10_001, "-TOO_LARGE")] {
        wire.send(frame(&[vec!["MGET"], vec!["items:0"; count]].concat())).await;
        assert!(wire.reply().await.starts_with(start));
    }
    wire.send("MULTI\r\n").await;
    wire.send(frame(&["ECHO", &"x".repeat(9 << 20)]).repeat(2)).await;
    assert_eq!([wire.reply().await, wire.reply().await], ["+OK", "+QUEUED"]);
    assert!(wire.reply().await.starts_with("-TOO_LARGE"));
}

#[tokio::test]
async fn a_web_page_cannot_send_commands() {
    let (server, service) = items(1, "", "").await;
    for head in ["POST / HTTP/1.1\r\n", "GET / HTTP/1.1\r\nHost: localhost\r\n"] {
        let mut wire = server.wire().await;
        wire.send(format!("{head}\r\nSEAWALL.DELETE items:0\r\n")).await;
        assert!(!wire.until_closed().await.contains("+OK"));
    }
    assert_eq!(service.state().items.len(), 1);
}

#[tokio::test]
async fn slow_clients_are_cut_off_and_idle_ones_stay() {
    let (server, _service) = items(0, "client_timeout = '1s'\nread_token = 'reader'", "").await;
    let mut idle = server.wire().await;
    assert_eq!(idle.ask("AUTH reader").await, "+OK");
    let mut halting = server.wire().await;
    halting.send("AUTH reader\r\n*2\r\n$3\r\nGET").await;
    let mut large = server.wire().await;
    large.send("*2\r\n$4\r\nAUTH\r\n$20000\r\n").await;
    assert!(large.until_closed().await.contains("over 16384 bytes"));
    assert_eq!(server.wire().await.until_closed().await, "");
    assert_eq!(halting.until_closed().await, "+OK\r\n");
    assert_eq!(idle.ask("PING").await, "+PONG");
}

#[tokio::test]
async fn a_client_that_never_reads_stops_being_served_and_heard() {
    let (server, service) = items(0, "client_timeout = '1s'", "timeout = '1m'").await;
    let value = bytes::Bytes::from(vec![b'v'; 128 << 10]);
    service.state().items.extend((0..2000).map(|key| (key.to_string(), value.clone())));
    let gets: Vec<_> = (0..2000).flat_map(|key| frame(&["GET", &format!("items:{key}")])).collect();
    let (mut deaf, mut sent) = (server.wire().await, 0);
    while timeout(PATIENCE, deaf.0.write_all(&gets)).await.expect("it is cut off").is_ok() {
        sent += gets.len();
        assert!(sent < 64 << 20, "the server takes input without end");
    }
    assert!(service.state().queries < 1000, "{} values were loaded", service.state().queries);
}

#[tokio::test]
async fn both_listeners_share_the_cap_on_connections() {
    let (server, _service) = items(0, "max_connections = 1", "").await;
    let mut held = server.wire().await;
    assert_eq!(held.ask("PING").await, "+PONG");
    assert_eq!(server.wire().await.ask("PING").await, "-ERR max number of clients reached");
    assert_eq!(server.get("items/1").await.problem(), "503 too_many_connections");
    drop(held);
    eventually("there is room", async || server.wire().await.ask("PING").await == "+PONG").await;
}
