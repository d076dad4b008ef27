//! Named tokens, and secrets in files.

use super::*;

const TOKENS: &str = "
    tokens.root = { secret = 'root', may = 'admin' }
    tokens.web = { secret = 'web', caches = ['pages', 't'], may = ['read', 'fill'] }
    tokens.jobs = { secret = 'jobs', caches = ['t'], may = ['invalidate', 'write'] }
    tokens.owner = { secret = 'owner', caches = ['t'], may = 'admin' }
";

async fn shop(db: &Scratch, other: &Scratch, redis: &Redis, more: &str) -> Site {
    let origins =
        format!("origins.db.url = {:?}\norigins.secret_db.url = {:?}\n", db.path(), other.path());
    let caches = "
        caches.t = { origin = 'db', table = 't', writable = true }
        caches.secret_rows = { origin = 'secret_db', table = 'u' }
        caches.pages.computed = true
        lists.top = { cache = 't', score = 'v' }
        lists.secret_top = { cache = 'secret_rows', score = 'v' }";
    Site::start(&format!(
        "server.resp = '127.0.0.1:0'\n{}{origins}{caches}{TOKENS}{more}",
        store(&redis.url())
    ))
    .await
}

#[tokio::test]
async fn a_token_has_its_own_rights_on_its_own_caches_over_both_protocols() {
    let (db, other, redis) =
        (Scratch::sqlite(SCHEMA), Scratch::sqlite(SCHEMA), Redis::start().await);
    let site = shop(&db, &other, &redis, "").await;
    for (allowed, command, method, path, body) in [
        ("root web owner", "GET t:1", Method::GET, "caches/t/keys/1", ""),
        ("root", "GET secret_rows:1", Method::GET, "caches/secret_rows/keys/1", ""),
        (
            "root",
            "MGET t:1 secret_rows:1",
            Method::POST,
            "caches/secret_rows/get",
            r#"{"keys": [1]}"#,
        ),
        ("root web owner", "ZRANGE top 0 0", Method::GET, "lists/top", ""),
        ("root", "ZRANGE secret_top 0 0", Method::GET, "lists/secret_top", ""),
        ("root web", "SET pages:a 1", Method::POST, "caches/pages/set/a", "1"),
        ("root web", "SEAWALL.FETCH pages:a", Method::POST, "caches/pages/fetch/a", ""),
        ("root jobs owner", "DEL t:1", Method::POST, "caches/t/invalidate", r#"{"keys": [1]}"#),
        ("root jobs owner", "SEAWALL.PUT t:1 {}", Method::PUT, "caches/t/keys/1", "{}"),
        ("root", "BF.EXISTS secret_rows 1", Method::GET, "caches/secret_rows/explain/1", ""),
        ("root owner", "", Method::POST, "caches/t/warm", ""),
        ("root", "", Method::POST, "caches/t/warm", r#"{"sql": "SELECT 1"}"#),
        ("root", "", Method::POST, "reload", ""),
    ] {
        // A hit takes a path of its own, so the token that may do everything goes first.
        for token in ["root", "web", "jobs", "owner"] {
            let request = site.request(method.clone(), &format!("/v1/{path}")).bearer_auth(token);
            let (reply, may) = (send(request.body(body)).await, allowed.contains(token));
            assert!(
                if may { reply.status < 300 } else { reply.problem() == "403 forbidden" },
                "{token} {path}: {reply:?}"
            );
            if !command.is_empty() {
                let mut wire = site.wire().await;
                wire.ask(&format!("AUTH {token}")).await;
                let reply = wire.ask(command).await;
                assert!(
                    if may { !reply.starts_with('-') } else { reply.starts_with("-NOPERM") },
                    "{token} {command}: {reply}"
                );
            }
        }
    }
}

#[tokio::test]
async fn a_token_sees_nothing_of_other_caches_and_is_one_client() {
    let (db, other, redis) =
        (Scratch::sqlite(SCHEMA), Scratch::sqlite(SCHEMA), Redis::start().await);
    let (site, _second) =
        tokio::join!(shop(&db, &other, &redis, "limits.client = 5"), shop(&db, &other, &redis, ""));
    let get =
        async |token, path: &str| send(site.request(Method::GET, path).bearer_auth(token)).await;
    send(
        site.request(Method::POST, "/v1/caches/secret_rows/invalidate")
            .bearer_auth("root")
            .body(r#"{"all": true}"#),
    )
    .await;
    other.run("DROP TABLE u").await;
    get("root", "/v1/caches/secret_rows/keys/1").await;
    eventually("the admin sees it all", async || {
        let (status, fleet) =
            (get("root", "/v1/status").await.json(), get("root", "/v1/fleet").await.json());
        !status["losses"][0].is_null()
            && !status["degraded"][0].is_null()
            && !fleet["nodes"][1].is_null()
    })
    .await;
    for path in [
        "/v1/status",
        "/v1/fleet",
        "/metrics",
        "/v1/caches/secret_row/keys/1",
        "/v1/lists/secret_to",
    ] {
        let (all, own) = (get("root", path).await.text, get("web", path).await.text);
        let is_shown = |text: &str| {
            ["secret_rows", "secret_top", "secret_db"].iter().any(|it| text.contains(it))
        };
        assert!(is_shown(&all) && !is_shown(&own), "{path}: {own}");
    }

    // Both tokens come from one address, and one of them over two protocols.
    let mut wire = site.wire().await;
    wire.ask("AUTH web").await;
    eventually("the token is throttled", async || {
        wire.ask("MGET t:1 t:2 t:3").await.starts_with("-THROTTLED")
    })
    .await;
    assert_eq!(get("owner", "/v1/caches/t/keys/1").await.status, 200);
}

#[tokio::test]
async fn a_secret_is_rotated_with_no_gap_and_then_revoked() {
    let secrets = Scratch::with("\u{feff}old\r\n\r\n");
    let config = format!(
        "server.resp = '127.0.0.1:0'\ncaches.pages.computed = true\ntokens.root = {{ secret = 'root', may = 'admin' }}\ntokens.web.secret_file = {:?}",
        secrets.path()
    );
    let site = Site::start(&config).await;
    let mut wire = site.wire().await;
    assert_eq!(wire.ask("AUTH old").await, "+OK");
    for (held, good) in [("old\nnew\n", [true, true]), ("#old\nnew", [false, true])] {
        std::fs::write(secrets.path(), held).unwrap();
        assert_eq!(site.reload(&config).await["changed"], json!(["tokens"]));
        for (token, is_good) in ["old", "new"].into_iter().zip(good) {
            let status =
                send(site.request(Method::GET, "/v1/status").bearer_auth(token)).await.status;
            assert_eq!(status, if is_good { 200 } else { 401 });
        }
        let comment = send(site.request(Method::GET, "/v1/status").bearer_auth("#old")).await;
        assert_eq!(comment.status, 401);
        assert_eq!(wire.ask("EXISTS pages:a").await.starts_with("-NOAUTH"), !good[0]);
    }
}

const AWKWARD: &str = "p@ss/w:rd?#% é";

/// `change` sets the user's password, and ends its connections.
async fn a_password_is_read_for_each_connection(url: &str, change: impl AsyncFn(&str)) {
    let (file, redis) =
        (Scratch::with(format!("{AWKWARD}\r\n")), Redis::options().password("r@/?%").start().await);
    change(AWKWARD).await;
    let store = format!(
        "store = {{ url = 'redis://{}', password = 'r@/?%', timeout = '20s' }}\n",
        redis.address()
    );
    let origin = origin(url, &format!(", follow = true, password_file = {:?}", file.path()));
    let node = Server::with_config(&(store + &origin + &cache("t", "table = 't'"))).await;
    current(&node).await;
    std::fs::write(file.path(), "second").unwrap();
    change("second").await;
    assert!(!node.log().contains("w:rd"));
    eventually("it connects again", async || node.get("t/1").await.status == 200).await;
    eventually("it follows again", async || {
        send(node.request(Method::POST, "/v1/sync")).await.status == 204
    })
    .await;
}

#[tokio::test]
async fn postgres_takes_a_password_from_a_file() {
    let db = postgres().await;
    db.run("CREATE ROLE app LOGIN SUPERUSER").await;
    let change = async |password: &str| {
        db.run(&format!("ALTER ROLE app PASSWORD '{password}'")).await;
        db.run("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'app'")
            .await;
    };
    a_password_is_read_for_each_connection(&db.url().replace("postgres@", "app@"), change).await;
}

#[tokio::test]
async fn mariadb_takes_a_password_from_a_file() {
    let db = mariadb().await;
    db.run("CREATE USER app@'127.0.0.1'; GRANT ALL ON *.* TO app@'127.0.0.1'").await;
    let change = async |password: &str| {
        db.run(&format!("SET NAMES utf8mb4; ALTER USER app@'127.0.0.1' IDENTIFIED BY '{password}'; KILL USER app")).await;
    };
    a_password_is_read_for_each_connection(&db.url().replace("root@", "app@"), change).await;
}
