//! Checks on public data: the Chinook database and the Web07 trace of product pages.
//!
//! `SEAWALL_DATA` names a folder with `chinook.sqlite`, `chinook-postgresql.sql`,
//! `chinook-mysql.sql` and `web07-product-pages.txt`. Run with `cargo test --test datasets`.
#![allow(clippy::unwrap_used)]

mod support;

use futures_util::{StreamExt, stream};
use mysql_async::prelude::Queryable;
use seawall_testkit::{Mysql, Postgres};
use serde_json::{Value, json};
use support::*;

fn data(file: &str) -> String {
    format!("{}/{file}", std::env::var("SEAWALL_DATA").expect("SEAWALL_DATA names the folder"))
}

/// `rows` are `cache/key` with the JSON that SQL gives for it.
async fn assert_serves(server: &Server, rows: Vec<(String, String)>) {
    assert_eq!(rows.len(), 3503 + 8715);
    let check = |(place, json): (String, String)| async move {
        assert_eq!(server.get(&place).await.json(), serde_json::from_str::<Value>(&json).unwrap());
    };
    stream::iter(rows).for_each_concurrent(8, check).await;
}

#[tokio::test]
async fn chinook_in_sqlite_is_served_as_sql_returns_it() {
    let copy = Scratch::with(std::fs::read(data("chinook.sqlite")).unwrap());
    let sql = "SELECT 'Track/' || TrackId, json_object(
                   'TrackId', TrackId, 'Name', Name, 'AlbumId', AlbumId, 'MediaTypeId', MediaTypeId,
                   'GenreId', GenreId, 'Composer', Composer, 'Milliseconds', Milliseconds,
                   'Bytes', Bytes, 'UnitPrice', UnitPrice) FROM Track
               UNION ALL
               SELECT 'PlaylistTrack/' || PlaylistId || ',' || TrackId,
                   json_object('PlaylistId', PlaylistId, 'TrackId', TrackId) FROM PlaylistTrack";
    let db = copy.connect();
    let rows =
        db.prepare(sql).unwrap().query_map([], |row| row.try_into()).unwrap().flatten().collect();
    let args = ["serve", "--db", &copy.path(), "--table", "Track", "--table", "PlaylistTrack"];
    assert_serves(&Server::start(seawall(&args)).await, rows).await;
}

#[tokio::test]
async fn chinooks_longest_tracks_by_genre_need_only_a_config() {
    let copy = Scratch::with(std::fs::read(data("chinook.sqlite")).unwrap());
    let server = Server::with_config(&format!(
        "origins.db.url = {:?}
         caches.tracks.table = 'Track'
         lists.longest = {{ cache = 'tracks', score = 'Milliseconds', group = 'GenreId' }}",
        copy.path()
    ))
    .await;
    let (db, mut tracks) = (copy.connect(), 0);
    let sql = "SELECT json_array(CAST(TrackId AS TEXT), Milliseconds, Name) FROM Track
               WHERE GenreId = ? ORDER BY Milliseconds DESC, TrackId";
    for genre in 1..=25 {
        let mut statement = db.prepare(sql).unwrap();
        let rows = statement.query_map([genre], |row| row.get::<_, String>(0)).unwrap();
        let wanted: Vec<Value> =
            rows.map(|row| serde_json::from_str(&row.unwrap()).unwrap()).collect();
        let (mut found, mut cursor) = (Vec::new(), Some(String::new()));
        while let Some(after) = cursor {
            let path = format!("/v1/lists/longest?group={genre}&limit=100&cursor={after}");
            let page = send(server.request(reqwest::Method::GET, &path)).await.json();
            let items = page["items"].as_array().unwrap().iter();
            found.extend(items.map(|it| json!([it["key"], it["score"], it["value"]["Name"]])));
            cursor = page["next"].as_str().map(String::from);
        }
        assert_eq!(found, wanted, "genre {genre}");
        tracks += found.len();
    }
    // Rock has 1,297 tracks, so three of its pages lie past `keep`.
    let queries = server.status().await["lists"]["longest"]["queries"].take();
    assert_eq!((tracks, queries), (3503, json!(25 + 3)));
}

#[tokio::test]
async fn chinook_in_postgresql_is_served_as_sql_returns_it() {
    let db = Postgres::start().await;
    let script = std::fs::read_to_string(data("chinook-postgresql.sql")).unwrap();
    db.run(script.split_once("\\c chinook;").unwrap().1).await;
    let sql = "SELECT 'track/' || track_id, row_to_json(t)::text FROM track t UNION ALL
               SELECT 'playlist_track/' || playlist_id || ',' || track_id, row_to_json(p)::text
               FROM playlist_track p";
    let rows = db.connect().await.query(sql, &[]).await.unwrap();
    let args = ["serve", "--db", &db.url(), "--table", "track", "--table", "playlist_track"];
    let server = Server::start(seawall(&args)).await;
    assert_serves(&server, rows.iter().map(|row| (row.get(0), row.get(1))).collect()).await;
}

#[tokio::test]
async fn every_table_of_chinook_in_mariadb_is_served_as_sql_returns_it() {
    let db = Mysql::start().await;
    let script = std::fs::read_to_string(data("chinook-mysql.sql")).unwrap();
    db.run(script.split_once("USE `Chinook`;").unwrap().1.trim()).await;
    let config = run(seawall(&["init", "--db", &db.url()])).await.out;
    let server = Server::with_config(&config).await;
    let mut sql = db.connect().await;
    // MySQL's JSON_OBJECT would give a date six more digits than its SELECT does.
    let shapes = "SELECT table_name,
            GROUP_CONCAT(IF(column_key = 'PRI', column_name, NULL) ORDER BY ordinal_position),
            GROUP_CONCAT(QUOTE(column_name), ',',
                IF(data_type = 'datetime', CONCAT('CONCAT(', column_name, ')'), column_name))
        FROM information_schema.columns WHERE table_schema = 'shop' GROUP BY table_name";
    let shapes: Vec<(String, String, String)> = sql.query(shapes).await.unwrap();
    let mut served = 0;
    for (table, key, fields) in &shapes {
        let query = format!("SELECT CONCAT_WS(',', {key}), JSON_OBJECT({fields}) FROM {table}");
        let rows: Vec<(String, String)> = sql.query(query).await.unwrap();
        for rows in rows.chunks(500) {
            let keys: Vec<_> = rows.iter().map(|(key, _)| key).collect();
            let batch = server.post(&format!("{table}/get"), json!({"keys": keys})).await.json();
            for (i, (key, row)) in rows.iter().enumerate() {
                let row: Value = serde_json::from_str(row).unwrap();
                assert_eq!(batch["results"][i]["value"], row, "{table}/{key}");
                served += 1;
            }
        }
    }
    assert_eq!((shapes.len(), served), (11, 15_607));
}

#[tokio::test]
async fn the_web07_trace_costs_one_query_a_product() {
    let db = Postgres::start().await;
    db.run("CREATE TABLE products AS SELECT id, md5(id::text) FROM generate_series(0, 20483) id")
        .await;
    db.run("ALTER TABLE products ADD PRIMARY KEY (id)").await;
    let config = format!(
        "origins.db = {{ url = {:?}, wait = '30s' }}\ncaches.products.table = 'products'",
        db.url()
    );
    let server = Server::with_config(&config).await;
    let trace = data("web07-product-pages.txt");
    let args =
        ["replay", &trace, "--url", &server.url, "--cache", "products", "--concurrency", "256"];
    let replayed = run(seawall(&args)).await;
    assert!(
        replayed.ok && replayed.out.contains("found 76118"),
        "{}{}",
        replayed.out,
        replayed.err
    );
    assert_eq!(db.row_queries().await, 20_484);
}

/// The trace has no times, so it is spread over the 0.6 s that a rate is taken from.
#[tokio::test(start_paused = true)]
async fn the_busiest_web07_products_lead_the_hot_keys() {
    let trace = std::fs::read_to_string(data("web07-product-pages.txt")).unwrap();
    let trace: Vec<u64> = trace.lines().map(|line| line.parse().unwrap()).collect();
    let mut counts = std::collections::BTreeMap::<u64, u32>::new();
    trace.iter().for_each(|product| *counts.entry(*product).or_default() += 1);
    let mut busiest: Vec<_> = counts.keys().collect();
    busiest.sort_by_key(|product| std::cmp::Reverse(counts[product]));

    let origin = async |product: u64| Ok::<_, seawall::OriginError>(Some(product));
    let any_rate = seawall::HotKeyOptions::default().threshold(1);
    let cache =
        seawall::Cache::builder("products", origin).hot_keys(any_rate).build().await.unwrap();
    for millisecond in trace.chunks(trace.len().div_ceil(600)) {
        for product in millisecond {
            cache.get(product).await.unwrap();
        }
        seawall_testkit::pause(1).await;
    }
    let hot = cache.stats().hot_keys;
    let place = |product: &&u64| hot.iter().position(|it| it.key == product.to_string()).unwrap();
    let places: Vec<_> = busiest[..8].iter().map(place).collect();
    println!("the places of the 8 busiest, from 0: {places:?}");
    assert!(places.iter().all(|place| *place < 16));
}
