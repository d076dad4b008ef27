//! Changing the config of a node that is serving.

use std::cell::Cell;

use futures_util::future::join_all;

use super::*;

#[tokio::test]
async fn a_reload_adds_changes_and_removes_and_a_faulty_one_changes_nothing() {
    let db = Scratch::sqlite(SCHEMA);
    let base = format!("server.resp = '127.0.0.1:0'\n{}", origin(&db.path(), ""));
    let config = |t: &str, rest: &str| {
        format!(
            "{base}{}caches.pages = {{ computed = true, ttl = '{t}' }}\n{rest}",
            cache("t", &format!("table = 't', ttl = '{t}'"))
        )
    };
    let site = Site::start(&config("1h", "")).await;
    let mut wire = site.wire().await;
    assert_eq!(wire.ask("SET pages:session kept").await, "+OK");
    warm(&site, "t/1").await;

    let more =
        "caches.u.table = 'u'\nlists.top = { cache = 'u', score = 'v' }\nlimits.node = 100000";
    let reloaded = site.reload(&config("2h", more)).await;
    assert_eq!(reloaded["added"], json!(["caches.u", "lists.top"]));
    assert_eq!(reloaded["changed"], json!(["caches.pages", "caches.t", "limits"]));
    assert!(is_warm(&site, "t/1").await);
    assert_eq!(wire.ask("GET pages:session").await, "kept");
    assert_eq!(wire.ask("ZREVRANGE top 0 0").await, "*1 2");

    for (fault, cause) in [
        ("caches.w.tabel = 'u'", r#"did you mean "table""#),
        ("caches.w.table = 'nowhere'", "nowhere"),
        ("caches.w = { table = 'u', jitter = 7.0 }", "jitter must be between"),
        ("lists.w = { cache = 't', score = 'v', keep = 0 }", "keep must be between"),
        ("tokens.w = { secret = 's', caches = ['tt'] }", r#"did you mean "t""#),
        ("caches.w = { table = 'u', max_value = '200MiB' }", "needs a restart"),
    ] {
        let reply = site.try_reload(&config("1ms", fault)).await;
        assert!(
            reply.problem() == "422 bad_config" && reply.text.contains(&cause.replace('"', "\\\"")),
            "{reply:?}"
        );
        assert!(is_warm(&site, "t/1").await && site.get("u/1").await.status == 200);
    }
    assert_eq!(metric(&site, "seawall_config_reload_failed").await, 1.0);

    site.write(&config("2h", "server.threads = 3"));
    site.process.hang_up();
    eventually("it reloads", async || {
        site.log().contains("restart the node to apply server.threads")
    })
    .await;
    assert!(site.log().contains("removed caches.u, lists.top"), "{}", site.log());
    assert_eq!(site.get("u/1").await.problem(), "400 unknown_cache");
    assert_eq!(wire.ask("GET pages:session").await, "kept");
}

#[tokio::test]
async fn a_reload_lets_a_new_column_be_written() {
    let db = Scratch::sqlite(SCHEMA);
    let config = origin(&db.path(), "") + &cache("t", "table = 't', writable = true");
    let site = Site::start(&config).await;
    db.run("ALTER TABLE t ADD w INT").await;
    warm(&site, "t/2").await;
    assert_eq!(site.put("t/1", r#"{"w": 5}"#).await.status, 400);
    site.reload(&config).await;
    assert_eq!(site.put("t/1", r#"{"w": 5}"#).await.json()["w"], 5);
    assert!(is_warm(&site, "t/2").await);
}

#[tokio::test]
async fn a_hangup_does_not_end_a_node_that_has_no_config_file() {
    let node = demo().await;
    node.process.hang_up();
    eventually("it reloads", async || node.log().contains("nothing has changed")).await;
    assert_eq!(node.get("products/1").await.status, 200);
}

#[tokio::test]
async fn a_shorter_ttl_holds_for_what_is_stored() {
    let (db, redis) = (Scratch::sqlite(SCHEMA), Redis::start().await);
    for store in [String::new(), store(&redis.url())] {
        let config = |ttl| {
            store.clone()
                + &origin(&db.path(), "")
                + &cache("t", &format!("table = 't', ttl = '{ttl}'"))
        };
        db.run("UPDATE t SET v = 1").await;
        let site = Site::start(&config("1h")).await;
        warm(&site, "t/1").await;
        db.run("UPDATE t SET v = 2").await;
        site.reload(&config("100ms")).await;
        shows(&site, "t/1", Some(2)).await;
    }
}

/// Following must go on from its place in the log, or every value would be loaded again.
async fn stays_warm_and_followed(db: &impl Database, store: &str, keeps_following: bool) {
    let config = |origin_fields: &str, t: &str, rest: &str| {
        format!(
            "{store}{}{}{rest}",
            origin(&db.url(), &format!(", follow = true{origin_fields}")),
            cache("t", &format!("table = 't'{t}"))
        )
    };
    let site = Site::start(&config("", "", "")).await;
    current(&site).await;
    sync(&site).await;
    let u = cache("u", "table = 'u'");
    let changes = [
        config("", ", ttl = '1h'", ""),
        config("", "", &u),
        config(", concurrency = 8", "", &u),
        config(", concurrency = 8", "", ""),
    ];
    for (round, changed) in changes.iter().enumerate().take(if keeps_following { 4 } else { 2 }) {
        warm(&site, "t/1").await;
        warm(&site, "t/2").await;
        site.reload(changed).await;
        if changed.contains("caches.u") {
            site.get("u/1").await;
            db.run(&format!("UPDATE u SET v = {round}")).await;
            sync(&site).await;
            assert_eq!(site.get("u/1").await.json()["v"], round);
        }
        if keeps_following {
            db.run(&format!("UPDATE t SET v = {round} WHERE id = 2")).await;
            sync(&site).await;
            assert_eq!(site.get("t/2").await.json()["v"], round);
        } else if !changed.contains("caches.u") {
            sync(&site).await;
        } else {
            continue;
        }
        let kept = site.get("t/1").await;
        assert!(["local", "store"].contains(&kept.source()), "{round}: {kept:?}");
    }
}

#[tokio::test]
async fn following_postgres_outlasts_reloads_alone_and_in_a_fleet() {
    let (db, redis) = (postgres().await, Redis::start().await);
    stays_warm_and_followed(&postgres().await, "", true).await;
    stays_warm_and_followed(&db, &store(&redis.url()), true).await;
}

#[tokio::test]
async fn following_mariadb_and_sqlite_outlasts_reloads() {
    stays_warm_and_followed(&mariadb().await, "", true).await;
    stays_warm_and_followed(&Scratch::sqlite(SCHEMA), "", false).await;
}

/// PostgreSQL does not log a table's rows for us before it is published.
#[tokio::test]
async fn a_transaction_that_was_open_when_its_table_was_added_is_not_missed_and_holds_up_no_other()
{
    let db = postgres().await;
    let config = origin(&db.url(), ", follow = true") + &cache("t", "table = 't'");
    let site = Site::start(&config).await;
    current(&site).await;
    let open = db.connect().await;
    open.batch_execute("BEGIN; UPDATE u SET v = 1").await.unwrap();
    site.reload(&(config + &cache("u", "table = 'u'"))).await;
    eventually("the log names the transaction", async || {
        site.log().contains("following public.u must wait until transaction")
            && !is_healthy(&site).await
    })
    .await;
    for v in 11..15 {
        warm(&site, "t/1").await;
        db.run(&format!("UPDATE t SET v = {v}")).await;
        shows(&site, "t/1", Some(v)).await;
    }
    warm(&site, "u/1").await;
    open.batch_execute("COMMIT").await.unwrap();
    for v in [1, 2] {
        sync(&site).await;
        assert_eq!(site.get("u/1").await.json()["v"], v);
        db.run("UPDATE u SET v = 2").await;
    }
}

#[tokio::test]
async fn a_reload_says_what_it_gives_up_and_keeps_what_only_memory_has() {
    let (db, mut redis) = (postgres().await, Redis::start().await);
    let store = format!("store.url = {:?}\n", redis.url());
    let config = |follow: &str, rest: &str| {
        format!("{store}{}caches.t.table = 't'\n{rest}", origin(&db.url(), follow))
    };
    let site = Site::start(&config(", follow = true", "server.admin_token = 'root'")).await;
    let notes = site.reload(&config("", "")).await["notes"].to_string();
    assert!(notes.contains("seawall unfollow") && notes.contains("no token is left"), "{notes}");

    warm(&site, "t/1").await;
    redis.kill();
    eventually("the node is out of touch", async || {
        site.status().await["caches"]["t"]["contact"]["in_touch"] == false
    })
    .await;
    let refused = site.try_reload(&config("", "caches.t.ttl = '1h'")).await;
    assert!(refused.status == 422 && refused.text.contains("when Redis is back"), "{refused:?}");
    site.reload(&config("", "caches.u.table = 'u'")).await;
}

#[tokio::test]
async fn a_hundred_reloads_under_load_fail_no_read_and_leak_nothing() {
    let (db, redis) = (postgres().await, Redis::start().await);
    let config = |round: usize| {
        let origin =
            origin(&db.url(), &format!(", follow = true, concurrency = {}", 8 + round / 10 % 2));
        let t = cache("t", &format!("table = 't', writable = true, ttl = '{}m'", 10 + round % 3));
        let query = format!(
            "load = 'SELECT v, {} AS n FROM t WHERE id = $1', tables = ['t(id)']",
            round / 5 % 2
        );
        let u = if round % 4 == 1 { cache("u", "table = 'u'") } else { String::new() };
        let rest = format!(
            "lists.top = {{ cache = 't', score = 'v' }}\nlimits.node = {}\n",
            1_000_000 + round / 7
        );
        format!(
            "server.resp = '127.0.0.1:0'\n{}{origin}{t}{}{u}{rest}",
            store(&redis.url()),
            cache("q", &query)
        )
    };
    let sites = [Site::start(&config(0)).await, Site::start(&config(0)).await];
    let (reloading, reads) = (Cell::new(true), Cell::new(0));
    let load = async |site: &Site| {
        let mut wire = site.wire().await;
        while reloading.get() {
            let key = 1 + reads.replace(reads.get() + 1) % 3;
            assert!(wire.ask(&format!("GET t:{key}")).await.starts_with('{'));
            assert_eq!(wire.ask("EXISTS t:9 q:1").await, ":1");
            assert!(wire.ask("ZREVRANGE top 0 0").await.starts_with("*1"));
            let reply = site.get(&format!("q/{key}")).await;
            assert_eq!(reply.status, 200, "{reply:?}");
            let reply = site.put(&format!("t/{key}"), &json!({"v": reads.get()}).to_string()).await;
            assert_eq!(reply.status, 200, "{reply:?}");
        }
    };
    let use_of = async || {
        let clients = redis.query::<String>("CLIENT LIST").await.lines().count() as f64;
        let backends = db.number("SELECT count(*) FROM pg_stat_activity").await as f64;
        let tasks =
            metric(&sites[0], "seawall_tasks").await + metric(&sites[1], "seawall_tasks").await;
        [clients, backends, tasks, (sites[0].process.handles() + sites[1].process.handles()) as f64]
    };
    let memory = || sites[0].process.memory() + sites[1].process.memory();
    let reload = async {
        let mut early = ([0.0; 4], 0);
        for round in 1..=100 {
            join_all(sites.iter().map(|site| async { site.reload(&config(round)).await })).await;
            // Just after a reload, some connections have yet to be opened again.
            if (10..=20).contains(&round) {
                let now = use_of().await;
                early = (std::array::from_fn(|at| now[at].max(early.0[at])), memory());
            }
        }
        reloading.set(false);
        early
    };
    let ((before, early_memory), _) = tokio::join!(reload, join_all(sites.iter().map(load)));
    let began = std::time::Instant::now();
    eventually("what was replaced has gone", async || {
        let after = use_of().await;
        assert!(began.elapsed().as_secs() < 50, "{before:?} became {after:?}");
        after.iter().zip(before).all(|(after, before)| *after <= before + 4.0)
    })
    .await;
    println!(
        "{} rounds of reads; {before:?} became {:?}; {early_memory} bytes became {}",
        reads.get(),
        use_of().await,
        memory()
    );
    assert!(memory() < early_memory + (48 << 20), "{early_memory} became {}", memory());
    for site in &sites {
        sync(site).await;
        let v = db.number("SELECT v::int8 FROM t WHERE id = 1").await;
        assert_eq!(
            [&site.get("t/1").await.json()["v"], &site.get("q/1").await.json()["v"]],
            [v, v]
        );
        eventually("it is healthy", async || is_healthy(site).await).await;
    }
}
