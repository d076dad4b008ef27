//! The reads that real pages make: their shapes, what they depend on, and no gap after a commit.

mod depends;
mod no_gap;
mod review;
mod shapes;

use seawall_testkit::{Flavor, Mysql, Postgres, eventually};
use serde_json::Value;

use super::follow::pair::{Database, Pair, current};
use super::*;

const SCHEMA: &str = "
    CREATE TABLE categories (id INTEGER PRIMARY KEY, name VARCHAR(20), open INT, visits INT);
    CREATE TABLE users (id INTEGER PRIMARY KEY, name VARCHAR(20), password_hash VARCHAR(20));
    CREATE TABLE products (
        id INTEGER PRIMARY KEY, cost INT, slug VARCHAR(20) NOT NULL UNIQUE, category_id INT, v INT,
        gone INT, note VARCHAR(20), FOREIGN KEY (category_id) REFERENCES categories (id));
    CREATE TABLE reviews (
        id INTEGER PRIMARY KEY, product_id INT, user_id INT, stars INT,
        FOREIGN KEY (product_id) REFERENCES products (id), FOREIGN KEY (user_id) REFERENCES users (id));
    CREATE TABLE flags (id INTEGER PRIMARY KEY, name VARCHAR(20), v INT);
    INSERT INTO categories VALUES (1, 'ropes', 1, 0), (2, 'lamps', 1, 0), (3, 'maps', 0, 0);
    INSERT INTO users VALUES (1, 'ann', 'x'), (2, 'bo', 'y');
    INSERT INTO products (id, slug, category_id, v, gone)
        VALUES (1, 'a', 1, 10, NULL), (2, 'b', 2, 20, NULL), (3, 'c', 3, 30, NULL), (4, 'd', 1, 40, 1);
    INSERT INTO reviews VALUES (1, 1, 1, 3), (2, 1, 2, 5), (3, 2, 2, 4);
    INSERT INTO flags VALUES (1, 'sale', 1)";

/// PostgreSQL logs the old values of other columns than the primary key only when told to.
const IDENTITIES: &str = "
    ALTER TABLE categories REPLICA IDENTITY FULL; ALTER TABLE products REPLICA IDENTITY FULL;
    ALTER TABLE reviews REPLICA IDENTITY FULL";

impl Database for Scratch {
    fn url(&self) -> String {
        self.path()
    }

    async fn run(&self, sql: &str) {
        self.connect().execute_batch(sql).unwrap();
    }
}

async fn postgres() -> Postgres {
    let db = Postgres::start().await;
    db.run(&format!("{SCHEMA}; {IDENTITIES}")).await;
    db
}

async fn mysql(flavor: Flavor) -> Mysql {
    let gtids = ["--gtid-mode=ON", "--enforce-gtid-consistency=ON"];
    let db = Mysql::start_as(flavor, if flavor == Flavor::Mysql { &gtids } else { &[] }).await;
    db.run(SCHEMA).await;
    db
}

/// No wait of a busy machine is then taken for a follower that is behind.
fn patient(caches: &str) -> String {
    let section = |line: &str| match line.starts_with("[caches.") {
        true => format!("{line}\nmax_lag = '20s'\n"),
        false => format!("{line}\n"),
    };
    caches.lines().map(str::trim).map(section).collect()
}

async fn sync(node: &Server) {
    let reply = send(node.request(Method::POST, "/v1/sync")).await;
    assert_eq!(reply.status, 204, "{reply:?}");
}

/// One field of each row of an array.
async fn each(node: &Server, place: &str, field: &str) -> Value {
    let reply = node.get(place).await;
    let rows = reply.json();
    rows.as_array()
        .unwrap_or_else(|| panic!("{reply:?}"))
        .iter()
        .map(|it| it[field].clone())
        .collect()
}

#[tokio::test]
async fn postgres_serves_real_pages() {
    let db = postgres().await;
    review::suite(&db).await;
    db.run(
        "CREATE ROLE narrow LOGIN REPLICATION PASSWORD 'p'; GRANT SELECT ON reviews, flags TO narrow;
         GRANT SELECT (id, slug, v, gone), INSERT (id, slug, v), UPDATE (slug, v, gone), DELETE
         ON products TO narrow; CREATE PUBLICATION seawall FOR TABLE products, reviews, flags",
    )
    .await;
    shapes::suite(&db, &db.url().replace("postgres@", "narrow:p@")).await;
}

#[tokio::test]
async fn mariadb_serves_real_pages() {
    real_pages(mysql(Flavor::Mariadb).await).await;
}

#[tokio::test]
async fn mysql_serves_real_pages() {
    real_pages(mysql(Flavor::Mysql).await).await;
}

async fn real_pages(db: Mysql) {
    review::suite(&db).await;
    db.run(
        "CREATE USER narrow@'127.0.0.1' IDENTIFIED BY 'p';
         GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO narrow@'127.0.0.1';
         GRANT SELECT ON reviews TO narrow@'127.0.0.1'; GRANT SELECT ON flags TO narrow@'127.0.0.1';
         GRANT SELECT (id, slug, v, gone), INSERT (id, slug, v), UPDATE (slug, v, gone), DELETE
         ON products TO narrow@'127.0.0.1'",
    )
    .await;
    shapes::suite(&db, &db.url().replace("root@", "narrow:p@")).await;
}

#[tokio::test]
async fn sqlite_serves_real_pages() {
    let db = Scratch::sqlite(SCHEMA);
    review::suite(&db).await;
    shapes::suite(&db, &db.url()).await;
}
