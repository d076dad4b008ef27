//! What is particular to SQLite.

use super::*;

#[tokio::test]
async fn passes_the_sql_suite() {
    let db = Scratch::sqlite(&format!("PRAGMA journal_mode = WAL; {}", sql::SCHEMA));
    let _server = sql::suite(&db.path()).await;
    let mut direct = db.connect();
    // The lock can be had only if no transaction was left open.
    let lock = direct.transaction_with_behavior(rusqlite::TransactionBehavior::Exclusive).unwrap();
    let name: String =
        lock.query_row("SELECT name FROM items WHERE id = 1", [], |row| row.get(0)).unwrap();
    assert_eq!(name, "last");
}

#[tokio::test]
async fn values_and_keys_follow_their_columns() {
    let db = Scratch::sqlite(
        "CREATE TABLE users (name TEXT COLLATE NOCASE PRIMARY KEY, r REAL, b BLOB, t TEXT);
         INSERT INTO users VALUES ('Ann', 0.1 + 0.2, x'00ff', NULL), ('É', -9e999, NULL, NULL);
         CREATE TABLE loose (k PRIMARY KEY); INSERT INTO loose VALUES (7), ('x'), (NULL);
         CREATE TABLE many (a INT, b INT, PRIMARY KEY (a, b));
         WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 60000)
         INSERT INTO many SELECT i / 7, i % 7 FROM n",
    );
    let tables =
        ["serve", "--db", &db.path(), "--writable", "--table", "users", "loose", "--table", "many"];
    let server = Server::start(seawall(&tables)).await;
    assert_eq!(
        server.get("users/ANN").await.text,
        r#"{"name":"Ann","r":0.30000000000000004,"b":"AP8=","t":null}"#
    );
    assert_eq!(server.get("users/ann").await.source(), "local");
    assert!(server.get("users/É").await.text.contains("-9e999"));
    assert_eq!(server.get("users/é").await.status, 404);
    let stored =
        server.put("users/bob", r#"{"name": "Bob", "r": 1e-7, "b": "AQ==", "t": 1.10}"#).await;
    assert_eq!(stored.text, r#"{"name":"Bob","r":1e-7,"b":"AQ==","t":"1.10"}"#);
    for (key, status) in [("7", 200), ("x", 200), ("007", 404)] {
        assert_eq!(server.get(&format!("loose/{key}")).await.status, status, "{key}");
    }
    assert!((59_990..=60_001).contains(&server.filter("many").await["keys"].as_u64().unwrap()));
}

#[tokio::test]
async fn a_busy_file_or_an_endless_query_is_an_error_that_passes() {
    let db =
        Scratch::sqlite("CREATE TABLE t (id INTEGER PRIMARY KEY); INSERT INTO t VALUES (1), (2)");
    let endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n, t WHERE id = $1";
    let server = Server::with_config(&format!(
        "origins.db = {{ url = {:?}, timeout = '300ms', concurrency = 1 }}
         caches.t.table = 't'\ncaches.endless.load = {endless:?}",
        db.path()
    ))
    .await;
    server.filter("t").await;
    assert_eq!(server.get("endless/1").await.problem(), "504 origin_timeout");
    assert_eq!(server.get("t/1").await.status, 200, "the endless query still holds the connection");
    let other = db.connect();
    other.execute_batch("BEGIN EXCLUSIVE").unwrap();
    assert!(matches!(server.get("t/2").await.status, 502 | 504));
    drop(other);
    assert_eq!(server.get("t/2").await.status, 200);
}

#[tokio::test]
async fn a_row_that_a_trigger_keeps_is_not_hidden() {
    let db = Scratch::sqlite(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, gone INT); INSERT INTO t VALUES (1, 0);
         CREATE TRIGGER soft BEFORE DELETE ON t
         BEGIN UPDATE t SET gone = 1 WHERE id = old.id; SELECT raise(IGNORE); END",
    );
    let args = ["serve", "--db", &db.path(), "--writable", "--table", "t"];
    let server = Server::start(seawall(&args)).await;
    assert_eq!(server.delete("t/1").await.problem(), "409 conflict");
    assert_eq!(server.get("t/1").await.text, r#"{"id":1,"gone":1}"#);
}
