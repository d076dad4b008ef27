//! Runs of `GET` and `MGET` as client libraries send them, which hits answer by a way of their own.

use super::*;

/// Two caches of a table whose keys 1 to 99 have rows. Row 50 is too large for any shortcut.
async fn two_caches(more: &str) -> (Server, Scratch) {
    let table = Scratch::sqlite(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, v TEXT);
         WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n LIMIT 99)
         INSERT INTO t SELECT id, printf('%.*c', iif(id = 50, 70000, id * 50), 'x') FROM n",
    );
    let config = format!(
        "server.resp = '127.0.0.1:0'\norigins.db.url = '{}'\n\
         caches.a = {{ table = 't', filter.enabled = false }}\n\
         caches.b = {{ table = 't', filter.trust = true }}\n{more}",
        table.path()
    );
    (Server::with_config(&config).await, table)
}

/// Commands that are typed as lines take no shortcut, so they say what each answer must be.
#[tokio::test]
async fn any_pipeline_gets_the_answers_that_its_commands_get_one_by_one() {
    let (server, _table) = two_caches("").await;
    let (mut wire, mut random) = (server.wire().await, fastrand::Rng::with_seed(1));
    server.filter("b").await;
    for round in 0..30 {
        let odd = [0, 0, 3, 20][round % 4];
        let key = |random: &mut fastrand::Rng| match (random.u8(..100) < odd, random.u8(1..120)) {
            (false, id) => format!("a:{id}"),
            (true, id) => [format!("b:{id}"), format!("a:0{id}"), "a:x".into(), "c:1".into()]
                [usize::from(id % 4)]
            .clone(),
        };
        let commands = Vec::from_iter((0..80).map(|_| {
            match random.u8(..20) {
                0 => {
                    [vec!["MGET".into()], (0..random.u8(..70)).map(|_| key(&mut random)).collect()]
                        .concat()
                }
                1 if odd > 0 => vec!["DEL".into(), key(&mut random)],
                _ => vec![["GET", "get"][round % 2].into(), key(&mut random)],
            }
        }));
        let framed = |words: &Vec<String>| frame(&Vec::from_iter(words.iter().map(String::as_str)));
        let bytes = Vec::from_iter(commands.iter().flat_map(framed));
        for piece in bytes.chunks(random.usize(50..5000)) {
            wire.send(piece).await;
        }
        let mut replies = Vec::new();
        for _ in &commands {
            replies.push(wire.reply().await);
        }
        for (words, reply) in commands.iter().zip(replies) {
            let mut alone = Vec::new();
            for key in
                words.iter().skip(1).filter(|_| words[0] == "MGET" && !reply.starts_with('-'))
            {
                alone.push(wire.ask(&format!("GET {key}")).await);
            }
            let wanted = match alone.len() {
                0 => wire.ask(&words.join(" ")).await,
                count => format!("*{count} {}", alone.join(" ")),
            };
            assert!(reply == wanted, "{words:?} gave {reply:.200}, not {wanted:.200}");
        }
        wire.ask(&format!("HELLO {}", 2 + round % 2)).await;
    }
}

#[tokio::test]
async fn each_key_is_counted_once_and_pays_its_limit() {
    let (server, _table) = two_caches("[caches.slow]\ntable = 't'\nrate = 5").await;
    let mut wire = server.wire().await;
    for command in [
        &["MGET", "a:1", "a:2"][..],
        &["MGET", "a:1", "a:2", "a:3"],
        &["MGET", "a:1", "a:3"],
        &["GET", "a:2"],
    ] {
        wire.send(frame(command)).await;
        wire.reply().await;
    }
    let counts = &server.status().await["caches"]["a"];
    assert_eq!((&counts["reads"], &counts["local_hits"]), (&json!(8), &json!(5)));

    wire.ask("GET slow:1").await;
    wire.send(frame(&["GET", "slow:1"]).repeat(500)).await;
    let mut refused = 0;
    for _ in 0..500 {
        refused += usize::from(wire.reply().await.starts_with('-'));
    }
    assert!(refused > 400, "{refused}");
}

#[tokio::test]
async fn a_hit_still_needs_a_token_and_waits_for_exec() {
    let server = shop(true).await;
    let (mut stranger, mut reader) = (server.wire().await, server.wire().await);
    reader.ask("AUTH reader").await;
    let row = reader.ask("GET products:1").await;
    for (command, in_group) in [("GET", format!("*1 {row}")), ("MGET", format!("*1 *1 {row}"))] {
        stranger.send(frame(&[command, "products:1"])).await;
        assert!(stranger.reply().await.starts_with("-NOAUTH"));
        reader.ask("MULTI").await;
        reader.send(frame(&[command, "products:1"])).await;
        assert_eq!((reader.reply().await, reader.ask("EXEC").await), ("+QUEUED".into(), in_group));
    }
}
