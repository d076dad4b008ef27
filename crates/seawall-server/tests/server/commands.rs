//! `init`, `check` and `replay`, and what a mistake is told.

use super::*;

const SHOP: &str = "CREATE TABLE products (id INTEGER PRIMARY KEY, name); CREATE TABLE log (line);
    CREATE TABLE \"order: lines\" (a INT, b TEXT, PRIMARY KEY (a, b)); INSERT INTO products VALUES (1, 'x')";

#[tokio::test]
async fn init_writes_a_config_that_checks_and_serves() {
    let db = Scratch::sqlite(SHOP);
    let config = run(seawall(&["init", "--db", &db.path()])).await.out;
    assert!(config.contains(r#"# Left out: table "log" has no primary key"#), "{config}");
    let as_saved_on_windows = Scratch::with(format!("\u{feff}{}", config.replace('\n', "\r\n")));
    let checked = run(seawall(&["check", "--config", &as_saved_on_windows.path()])).await;
    assert!(checked.ok && checked.out.contains("by a, b, key type int,text"), "{}", checked.err);
    let server = Server::with_config(&config).await;
    assert_eq!(server.get("products/1").await.status, 200);
    assert!(server.log().contains("keys that do not exist still reach the database"));
}

#[tokio::test]
async fn a_wrong_url_or_table_gets_one_sentence_and_no_password() {
    let (db, text) =
        (Scratch::sqlite(SHOP), Scratch::with("not a database, but long enough to be read"));
    let closed = format!("postgres://app:hunter2@127.0.0.1:{}/shop", seawall_testkit::free_port());
    for (url, table, wanted) in [
        (&*db.path(), "prodcts", r#"no table "prodcts"; did you mean "products"?"#),
        (&db.path(), "log", "has no primary key"),
        (&text.path(), "t", "as a SQLite database"),
        ("missing.sqlite", "t", "no SQLite file at missing.sqlite"),
        ("oracle://app:hunter2@127.0.0.1/x", "t", "oracle://... is not one"),
        ("postgres:/app:hunter2@127.0.0.1/x", "t", "use postgres://"),
        ("postgres://app:a@hunter2@127.0.0.1/x", "t", "%40"),
        (&closed, "t", "check the host and port"),
    ] {
        let Ran { ok, err, .. } = run(seawall(&["serve", "--db", url, "--table", table])).await;
        assert!(
            !ok && err.lines().count() == 1 && err.contains(wanted) && !err.contains("hunter2"),
            "{err}"
        );
    }
}

#[tokio::test]
async fn check_names_each_fault_of_a_config() {
    let db = Scratch::sqlite(SHOP);
    for (cache, wanted) in [
        ("table = 'products'\ntll = '1s'", r#"line 5: unknown field "tll"; did you mean "ttl"?"#),
        ("table = 'products'\nkey = 'idd'", r#"no column "idd"; did you mean "id"?"#),
        ("table = 'products'\nttl = '0s'", "ttl must be between"),
        ("table = 'products'\nttl = '9999years'", "ttl must be between"),
        ("table = 'products'\norigin = 'shops'", r#"did you mean "shop"?"#),
        ("load = 'SELECT nme FROM products WHERE id = $1'", "no such column: nme"),
        ("load = 'DELETE FROM products WHERE id = $1'", "must only read"),
        ("load = 'SELECT * FROM products WHERE id + 1 > $1'", "set `key_type`"),
        ("load = 'SELECT * FROM products WHERE id = $1'\nfilter.trust = true", "set `keys`"),
        ("path = '/x/{key}'", "for an HTTP origin"),
    ] {
        let config =
            Scratch::with(format!("[origins.shop]\nurl = {:?}\n[caches.c]\n{cache}", db.path()));
        let Ran { ok, err, .. } = run(seawall(&["check", "--config", &config.path()])).await;
        assert!(!ok && err.contains(wanted), "{err}");
    }
}

#[tokio::test]
async fn replay_reads_a_file_as_people_save_it() {
    let server = demo().await;
    let replay = async |file: &[u8], cache| {
        let file = Scratch::with(file);
        let args = [
            "replay",
            &file.path(),
            "--url",
            &server.url,
            "--cache",
            cache,
            "--json",
            "--concurrency=1",
        ];
        run(seawall(&args)).await
    };
    let utf16: Vec<u8> =
        "\u{feff}1\r\n1\r\n0\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for file in [b"1\n1\n0\n", "\u{feff}id\r\n1\r\n\r\n 1 \r\n0".as_bytes(), b"1\r1\r0", &utf16] {
        let report: serde_json::Value =
            serde_json::from_str(&replay(file, "products").await.out).unwrap();
        assert_eq!(json!([report["found"], report["absent"], report["errors"]]), json!([2, 1, 0]));
    }
    assert!(replay(b"1\n\nx\n", "products").await.err.contains("first on line 3"));
    assert!(replay(b"1\n", "prodcts").await.err.contains("did you mean"));
    assert!(replay(b"\n", "products").await.err.contains("has no keys"));
}
