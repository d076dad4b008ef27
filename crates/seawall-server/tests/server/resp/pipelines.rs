//! Many commands at once on one connection.

use seawall_testkit::eventually;

use super::*;

fn gets(keys: std::ops::Range<usize>) -> String {
    keys.fold(String::new(), |all, key| all + &format!("GET items:{key}\r\n"))
}

#[tokio::test]
async fn hello_an_unknown_command_a_slow_get_and_a_fast_get_are_answered_in_order() {
    let (server, service) = items(2, "", "timeout = '1m'").await;
    let mut wire = server.wire().await;
    assert_eq!(wire.ask("GET items:1").await, "1");
    service.state().delay = Duration::from_millis(300);
    let commands = [&["HELLO", "3"][..], &["NOPE", "x"], &["GET", "items:0"], &["GET", "items:1"]];
    wire.send(commands.map(frame).concat()).await;
    assert!(wire.reply().await.starts_with("%7 "));
    assert!(wire.reply().await.starts_with("-ERR unknown command 'NOPE'"));
    assert_eq!([wire.reply().await, wire.reply().await], ["0", "1"]);
    // A reply keeps the protocol of its command, however late it comes.
    wire.expect(&[("GET items:9", "_"), ("HELLO 2", "*14 …"), ("GET items:9", "$-1")]).await;
}

#[tokio::test]
async fn misses_load_together_up_to_a_limit() {
    let (server, service) = items(300, "", "timeout = '1h'\nconcurrency = 500").await;
    service.state().delay = Duration::from_secs(3600);
    let mut wire = server.wire().await;
    wire.send(gets(0..300)).await;
    eventually("the loads start", async || service.state().queries >= 128).await;
    service.state().delay = Duration::ZERO;
    assert_eq!(server.wire().await.ask("GET items:299").await, "299");
    assert_eq!(service.state().queries, 129);
}

#[tokio::test]
async fn later_misses_that_land_first_wait_their_turn() {
    let (server, service) = items(300, "", "timeout = '1m'").await;
    service.state().delay = Duration::from_millis(500);
    let mut wire = server.wire().await;
    wire.send(gets(0..1)).await;
    eventually("the load starts", async || service.state().queries == 1).await;
    service.state().delay = Duration::ZERO;
    wire.send(gets(1..300).repeat(10)).await;
    wire.0.shutdown().await.unwrap();
    for key in (0..1).chain((0..10).flat_map(|_| 1..300)) {
        assert_eq!(wire.reply().await, key.to_string());
    }
    assert_eq!((&*wire.until_closed().await, service.state().queries), ("", 300));
}

#[tokio::test]
async fn a_command_sees_the_changes_before_it_and_none_after() {
    let (server, service) = items(1, "", "timeout = '1m'").await;
    service.state().delay = Duration::from_millis(20);
    let mut wire = server.wire().await;
    wire.expect(&[
        ("GET items:0", "0"),
        ("SEAWALL.PUT items:0 1", "1"),
        ("SEAWALL.PUT items:0 2", "2"),
        ("GET items:0", "2"),
        ("SEAWALL.DELETE items:0", "+OK"),
        ("GET items:0", "$-1"),
    ])
    .await;
    service.state().items.insert("0".into(), "3".into());
    wire.expect(&[("GET items:0", "$-1"), ("DEL items:0", ":1"), ("GET items:0", "3")]).await;
}

#[tokio::test]
async fn a_client_may_send_megabytes_before_it_reads() {
    let (server, service) = items(0, "", "").await;
    let (key, value) = ("k".repeat(1000), "v".repeat(8000));
    service.state().items.insert(key.clone(), value.clone().into());
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.set_send_buffer_size(64 << 10).unwrap();
    let stream = socket.connect(([127, 0, 0, 1], server.resp_port()).into()).await.unwrap();
    let mut wire = Wire(BufReader::new(stream));
    wire.send(frame(&["GET", &format!("items:{key}")]).repeat(8000)).await;
    for _ in 0..8000 {
        assert!(wire.reply().await == value);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn sigterm_answers_the_commands_that_have_arrived() {
    let (mut server, service) = items(1, "", "timeout = '1m'").await;
    service.state().delay = Duration::from_millis(300);
    let (mut idle, mut busy) = (server.wire().await, server.wire().await);
    assert_eq!(idle.ask("PING").await, "+PONG");
    busy.send("GET items:0\r\nSEAWALL.DELETE items:0\r\nGET ite").await;
    eventually("the load starts", async || service.state().queries == 1).await;
    assert!(server.process.terminate().success());
    assert_eq!(busy.until_closed().await, "$1\r\n0\r\n+OK\r\n");
    assert_eq!(idle.until_closed().await, "");
}
