//! Computed caches: tokens, and Redis's plain commands.

use futures_util::future::join_all;
use seawall_testkit::{Mysql, Postgres, Redis, eventually};

use super::*;
use crate::lists::Db;

const ANY_PORT: &str = "[server]\nresp = '127.0.0.1:0'\n";

/// No token lapses and no call to the store times out, however busy the machine is.
fn config(redis: Option<&Redis>, rest: &str) -> String {
    let store = redis.map(|it| format!("store = {{ url = {:?}, timeout = '20s' }}\n", it.url()));
    let pages = "[caches.pages]\ncomputed = true\ncompute_timeout = '1m'\nmax_lag = '20s'";
    format!("{}{ANY_PORT}{pages}\n{rest}", store.unwrap_or_default())
}

async fn two_nodes(redis: &Redis, rest: &str) -> Vec<Server> {
    let config = config(Some(redis), rest);
    join_all((0..2).map(|_| Server::with_config(&config))).await
}

impl Wire {
    async fn token(&mut self, key: &str) -> String {
        let reply = self.ask(&format!("SEAWALL.FETCH {key} WAIT 30000")).await;
        let token = reply.strip_prefix("*4 miss $-1 ").and_then(|it| it.strip_suffix(" :60000"));
        token.unwrap_or_else(|| panic!("{key} gave {reply}")).into()
    }
}

#[tokio::test]
async fn one_flag_serves_a_computed_cache() {
    let server =
        Server::start(seawall(&["serve", "--computed", "a", "b", "--resp", "127.0.0.1:0"])).await;
    let script =
        [("SET a:k 1", "+OK"), ("MGET a:k b:k", "*2 1 $-1"), ("SEAWALL.FETCH b:k", "*4 miss…")];
    server.wire().await.expect(&script).await;
    assert_eq!(server.status().await["caches"]["a"]["computed"], true);
}

#[tokio::test]
async fn a_token_goes_from_one_connection_and_node_to_another() {
    let redis = Redis::start().await;
    let nodes = two_nodes(&redis, "").await;
    let (mut a, mut b) = (nodes[0].wire().await, nodes[1].wire().await);
    let [home, gone, broken, unused] = [
        a.token("pages:home").await,
        a.token("pages:gone").await,
        a.token("pages:broken").await,
        a.token("pages:unused").await,
    ];
    b.expect(&[
        ("SEAWALL.FETCH pages:home", "*4 busy $-1 $-1 :…"),
        ("GET pages:home", "$-1"),
        (&format!("SEAWALL.RENEW pages:home {home}"), ":1"),
        (&format!("seawall.fill pages:home {home} hello px 600000 tag a tag b"), ":1"),
        ("SEAWALL.FETCH pages:home WAIT 30000", "*4 hit hello $-1 :0"),
        (&format!("SEAWALL.FILL pages:home {home} twice"), ":0"),
        (&format!("SEAWALL.ABSENT pages:gone {gone} PX 600000"), ":1"),
        ("SEAWALL.FETCH pages:gone", "*4 absent $-1 $-1 :0"),
        (&format!("SEAWALL.RELEASE pages:broken {broken}"), ":1"),
        (&format!("SEAWALL.RELEASE pages:unused {unused} UNUSED"), ":1"),
        ("SEAWALL.FETCH pages:unused WAIT 30000", "*4 miss…"),
        ("SEAWALL.INVALIDATE pages b", "+OK"),
        ("GET pages:home", "$-1"),
    ])
    .await;
    let idle = async || nodes[0].status().await["origins"]["pages"]["running"] == 0;
    eventually("the permits are back", idle).await;
}

#[tokio::test]
async fn bad_tokens_and_keys_get_a_clear_answer_and_change_nothing() {
    let rest = "max_value = '1KiB'\n[caches.other]\ncomputed = true";
    let server = Server::with_config(&config(None, rest)).await;
    let mut wire = server.wire().await;
    let token = wire.token("pages:a").await;
    wire.expect(&[
        ("SEAWALL.FILL pages:a nonsense v", "-BAD_TOKEN that is not a token…"),
        (&format!("SEAWALL.FILL pages:a {} v", &token[1..]), "-BAD_TOKEN…"),
        ("SEAWALL.FETCH pages:b PARENT nonsense", "-BAD_TOKEN…"),
        (&format!("SEAWALL.FILL pages:b {token} v"), "-BAD_TOKEN that token is for pages:a"),
        (&format!("SEAWALL.RELEASE other:a {token}"), "-BAD_TOKEN that token is for pages:a"),
        (&format!("SEAWALL.FILL pages:a {token} {}", "v".repeat(1025)), "-TOO_LARGE…"),
        (&format!("SEAWALL.FILL pages:a {token} v PX 0"), "-ERR invalid expire time…"),
        (&format!("SEAWALL.FILL pages:a {token} v TAG"), "-ERR syntax error"),
        ("SEAWALL.FETCH pages:b WAIT 60001", "-BAD_REQUEST a command waits for at most 60000 ms"),
        ("SEAWALL.FETCH pages:b WAIT -1", "-BAD_REQUEST…"),
        (&format!("SEAWALL.FETCH pages:{}", "k".repeat(1025)), "-BAD_KEY…"),
        ("SEAWALL.PUT pages:a 1", "-READ_ONLY a computed cache has no rows…"),
        ("MGET pages:a pages:b other:a", "*3 $-1 $-1 $-1"),
        (&format!("SEAWALL.FILL pages:a {token} {} TAG t", "v".repeat(1024)), ":1"),
    ])
    .await;
    for key in ["", " ", "a:b:{c}", "é/../%2F,\r\n*", &"k".repeat(1024)] {
        let (key, value) = (format!("pages:{key}"), format!("\0{key:.20}"));
        wire.send(frame(&["SEAWALL.FETCH", &key])).await;
        let token = wire.reply().await.split(' ').nth(3).unwrap().to_owned();
        wire.send([frame(&["SEAWALL.FILL", &key, &token, &value]), frame(&["GET", &key])].concat())
            .await;
        assert_eq!([wire.reply().await, wire.reply().await], [":1".into(), value]);
    }
}

/// Each line goes to a real Redis too, whose answer it must match.
#[tokio::test]
async fn the_plain_commands_answer_as_redis_does() {
    let script = "SET K 1|GET K|SET K 2 NX|SET J 2 XX|SET K 3 xx|SET J a nx ex 600|MGET K J L|\
        EXISTS K J L K|INCRBY K 5|DECR K|DECRBY K -2|INCR L|INCR J|INCRBY K 1.5|INCRBY K 01|\
        SET L 007|INCR L|SET L 9223372036854775807|INCR L|GET L|DECRBY K -9223372036854775808|\
        PERSIST K|PERSIST J|PERSIST J|PERSIST M|PEXPIRE M 600000|EXPIRE K 600|INCR K|PERSIST K|\
        PEXPIRE J 0|GET J|EXPIRE L -1|SET K v EX 0|SET K v PX x|SET K v NX XX|SET K v EX 1 PX 1|\
        SET K v EX|SET K v EX 9223372036854775807|PEXPIRE K x|GET K|SET J \"\"|GET J|DEL K J L K|DEL K";
    let (redis, peer) = (Redis::start().await, Redis::start().await);
    let (alone, fleet) =
        (Server::with_config(&config(None, "")).await, two_nodes(&redis, "").await);
    for nodes in [&[alone][..], &fleet] {
        let mut peer = Wire(BufReader::new(TcpStream::connect(peer.address()).await.unwrap()));
        let mut wires = join_all(nodes.iter().map(Server::wire)).await;
        for (turn, line) in script.split('|').enumerate() {
            let name = |word| {
                if "KJLM".contains(word) { format!("pages:{word}") } else { String::from(word) }
            };
            let line = Vec::from_iter(line.split(' ').map(name)).join(" ");
            assert_eq!(wires[turn % nodes.len()].ask(&line).await, peer.ask(&line).await, "{line}");
        }
        assert_eq!(wires[0].ask("SET pages:brief v PX 20").await, "+OK");
        eventually("it expires", async || wires[0].ask("GET pages:brief").await == "$-1").await;
        wires[0].token("pages:brief").await;
    }
}

#[tokio::test]
async fn a_reader_takes_no_token() {
    let tokens = "read_token = 'reader'\nadmin_token = 'admin'\n[caches.pages]\ncomputed = true";
    let server = Server::with_config(&format!("{ANY_PORT}{tokens}")).await;
    let script = [
        ("AUTH reader", "+OK"),
        ("GET pages:a", "$-1"),
        ("SEAWALL.FETCH pages:a", "-NOPERM…"),
        ("SET pages:a 1", "-NOPERM…"),
    ];
    server.wire().await.expect(&script).await;
}

#[tokio::test]
async fn a_shutdown_lets_a_waiting_fetch_go() {
    let mut server = Server::with_config(&config(None, "")).await;
    let mut wire = server.wire().await;
    wire.token("pages:a").await;
    wire.send("PING\r\nSEAWALL.FETCH pages:a WAIT 60000\r\n").await;
    assert_eq!(wire.reply().await, "+PONG");
    assert!(server.process.terminate().success());
    assert!(wire.reply().await.starts_with("-SHUTTING_DOWN"));
}

/// The origin lists the keys, lends its budget, and is followed.
async fn with_an_origin(db: Db) {
    db.run("CREATE TABLE products (id INTEGER PRIMARY KEY, price INT)").await;
    db.run("INSERT INTO products VALUES (1, 10), (2, 20), (3, 30)").await;
    let rest = "keys = 'SELECT id FROM products'\ntables = 'products(id)'\nfilter.verify_rate = 0";
    let origin = db.origin().replace(" }", ", follow = true }");
    let server = Server::with_config(&(origin + &config(None, rest))).await;
    let mut wire = server.wire().await;
    let rejects = async || server.filter("pages").await["rejecting"] == true;
    eventually("the gate rejects", rejects).await;
    let absent = async || wire.ask("BF.EXISTS pages 999").await == ":0";
    eventually("an unknown key is stopped", absent).await;
    let token = wire.token("pages:1").await;
    assert_eq!(server.status().await["caches"]["pages"]["origin"], "db");
    assert_eq!(wire.ask(&format!("SEAWALL.FILL pages:1 {token} ten")).await, ":1");
    db.run("UPDATE products SET price = 11 WHERE id = 1").await;
    eventually("the change is followed", async || wire.ask("GET pages:1").await == "$-1").await;
}

#[tokio::test]
async fn postgres_lists_a_computed_caches_keys_and_is_followed() {
    with_an_origin(Db::Postgres(Postgres::start().await)).await;
}

#[tokio::test]
async fn mariadb_lists_a_computed_caches_keys_and_is_followed() {
    with_an_origin(Db::Mysql(Mysql::start().await)).await;
}

#[tokio::test]
async fn sqlite_lists_a_computed_caches_keys_and_is_followed() {
    with_an_origin(Db::Sqlite(Scratch::with(""))).await;
}

#[tokio::test]
async fn a_waiter_that_has_hung_up_is_given_no_token() {
    let server = Server::with_config(&config(None, "")).await;
    let (mut holder, mut gone) = (server.wire().await, server.wire().await);
    let token = holder.token("pages:home").await;
    gone.send("SEAWALL.FETCH pages:home WAIT 60000\r\n").await;
    gone.0.shutdown().await.unwrap();
    assert_eq!(gone.reply().await, "*4 busy $-1 $-1 :0");
    assert_eq!(holder.ask(&format!("SEAWALL.RELEASE pages:home {token} UNUSED")).await, ":1");
    holder.token("pages:home").await;
}
