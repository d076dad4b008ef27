//! `ZRANGE` and `ZREVRANGE`, against a sorted set of the same rows in Redis.

use seawall_testkit::Redis;

use super::*;

#[tokio::test]
async fn a_list_reads_as_a_sorted_set_does() {
    let db = Scratch::sqlite(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, g TEXT, n REAL, at TEXT);
         INSERT INTO t VALUES (1, 'a:b', 1.5, '1970-01-02'), (2, 'a:b', 7, NULL),
            (3, 'a:b', -2, '1970-01-01 00:00:01'), (4, 'a:b', 30, NULL), (5, 'c', 99, NULL)",
    );
    let server = Server::with_config(&format!(
        "server.resp = '127.0.0.1:0'
         origins.db.url = {:?}
         caches.t.table = 't'
         lists.best = {{ cache = 't', score = 'n', group = 'g' }}
         lists.first = {{ cache = 't', score = 'at', order = 'asc', keep = 2 }}",
        db.path()
    ))
    .await;
    let redis = Redis::start().await;
    redis.run("ZADD best:a:b 1.5 1 7 2 -2 3 30 4").await;
    let real = TcpStream::connect(("127.0.0.1", redis.port)).await.unwrap();
    let (mut ours, mut real) = (server.wire().await, Wire(BufReader::new(real)));
    let ask = async |wire: &mut Wire, command: &str| {
        wire.send(format!("{command}\r\n")).await;
        wire.reply().await
    };
    for protocol in ["HELLO 2", "HELLO 3"] {
        tokio::join!(ask(&mut ours, protocol), ask(&mut real, protocol));
        for range in ["0 -1", "0 1", "1 2", "2 99", "-2 -1", "-99 0", "3 1", "9 9", "1 -99", "x 1"]
        {
            for (verb, options) in
                [("ZREVRANGE", ""), ("ZRANGE", "WITHSCORES"), ("ZRANGE", "REV WITHSCORES")]
            {
                let command = format!("{verb} best:a:b {range} {options}");
                let wanted = ask(&mut real, &command).await;
                assert_eq!(ask(&mut ours, &command).await, wanted, "{command}");
            }
        }
    }
    for (command, wanted) in [
        ("ZRANGE first 0 2 WITHSCORES", "*3 *2 3 ,1 *2 1 ,86400 *2 2 ,inf"),
        ("ZRANGE first 0 -1", "*2 3 1"),
        ("ZREVRANGE best:none 0 9", "*0"),
        ("ZREVRANGE best 0 9", "-BAD_GROUP"),
        ("ZREVRANGE worst 0 9", "-UNKNOWN_LIST"),
        ("ZRANGE first 0 9 BYSCORE", "-ERR a list is read by rank"),
    ] {
        let reply = ask(&mut ours, command).await;
        assert!(reply.starts_with(wanted), "{command}: {reply}");
    }
}
