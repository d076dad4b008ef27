//! `seawall status`, `warm` and `invalidate`.

use super::*;

async fn ask(node: &Server, words: &[&str]) -> Ran {
    run(seawall(&[words, &["--url", &node.url]].concat())).await
}

async fn said(node: &Server, words: &[&str]) -> String {
    let Ran { ok, out, err } = ask(node, words).await;
    assert!(ok, "{out}{err}");
    out
}

async fn warms_and_invalidates(db: &impl Database) {
    let node =
        Server::with_config(&(origin(&db.url(), "") + &cache("t", "table = 't', tags = 'name'")))
            .await;
    let warm_keys = async || {
        let mut warm = Vec::new();
        for key in 1..=3 {
            let local = send(node.request(Method::GET, &format!("/v1/caches/t/explain/{key}")))
                .await
                .json();
            warm.extend((local["local"]["state"] == "fresh").then_some(key));
        }
        warm
    };
    let file = Scratch::with("\u{feff}id\r\n\r\n 2\r\n1\r\n");
    for (words, expected) in [
        (&["warm", "t"][..], &[1, 2, 3][..]),
        (&["invalidate", "t", "1", "02"], &[3]),
        (&["invalidate", "t", "--tag", "name=three"], &[]),
        (&["warm", "t", "--sql", "SELECT id FROM t ORDER BY v DESC;", "--limit", "1"], &[3]),
        (&["invalidate", "t", "--all"], &[]),
        (&["warm", "t", "--keys", &file.path()], &[1, 2]),
        (&["invalidate", "t", "--all", "--soft"], &[]),
    ] {
        said(&node, words).await;
        assert_eq!(warm_keys().await, expected, "{words:?}");
    }
    for sql in [
        "DELETE FROM u",
        "SELECT 1; DELETE FROM u",
        "SELECT 1) k; DELETE FROM u; SELECT * FROM (SELECT 1",
        "SELECT nothing",
    ] {
        let refused = ask(&node, &["warm", "t", "--sql", sql]).await;
        assert!(!refused.ok && refused.err.contains("the query failed"), "{sql}: {}", refused.err);
    }
    assert!(
        said(&node, &["warm", "t", "--sql", "SELECT id FROM u"]).await.starts_with("warmed 2 keys")
    );
    let no_keys = ask(&node, &["warm", "t", "--sql", "SELECT name FROM t"]).await;
    assert!(!no_keys.ok && no_keys.err.contains("no row that is a key"), "{}", no_keys.err);
    assert!(ask(&node, &["warm", "tt"]).await.err.contains(r#"did you mean "t""#));
}

#[tokio::test]
async fn warm_and_invalidate_work_on_each_database() {
    warms_and_invalidates(&Scratch::sqlite(SCHEMA)).await;
    warms_and_invalidates(&postgres().await).await;
    warms_and_invalidates(&mariadb().await).await;
}

#[tokio::test]
async fn status_shows_the_busiest_first_with_the_fleet_and_what_is_wrong() {
    let (db, redis) = (Scratch::sqlite(SCHEMA), Redis::start().await);
    let caches = cache("a", "table = 't'")
        + &cache("b", "table = 'u'")
        + "lists.top = { cache = 'a', score = 'v' }";
    let config = store(&redis.url()) + &origin(&db.path(), "") + &caches;
    let (node, mut other) =
        (Server::with_config(&config).await, Server::with_config(&config).await);
    other.process.terminate();
    node.filter("b").await;
    db.run("DROP TABLE u").await;
    tokio::join!(node.get("a/1"), node.get("b/1"), node.get("b/2"));
    let text = said(&node, &["status"]).await;
    let rows =
        Vec::from_iter(text.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")));
    assert!(rows[0].ends_with("degraded") && rows[1].contains("no such table"), "{text}");
    assert_eq!(
        rows[4..7],
        ["b cache failing 2 2 0 2", "a cache ok 1 1 0 0", "top list ok 0 0 0 0"],
        "{text}"
    );
    assert!(rows[9].ends_with("degraded 3 3") && rows[10].contains("stopped"), "{text}");
    let json: Value = serde_json::from_str(&said(&node, &["status", "--json"]).await).unwrap();
    assert_eq!(
        [&json["caches"]["b"]["failed"], &json["fleet"]["nodes"][0]["caches"]["a"]["reads"]],
        [2, 1]
    );
    assert!(ask(&other, &["status"]).await.err.contains("is Seawall running there?"));
}
