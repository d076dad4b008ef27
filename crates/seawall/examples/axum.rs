//! A small shop on axum and SQLite, with Seawall in front of its products.
//!
//! ```text
//! cargo run -p seawall --example axum
//! curl localhost:3000/products/7
//! curl -X PUT localhost:3000/products/7 --json '{"name": "Tide clock", "cents": 2500}'
//! curl localhost:3000/stats
//! ```

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension};
use seawall::{Cache, ErrorKind, FilterOptions, KeyScan, Origin, OriginError, Stats};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
struct Product {
    name: String,
    cents: u32,
}

impl Product {
    fn from_row(row: &rusqlite::Row<'_>) -> rusqlite::Result<Self> {
        Ok(Self { name: row.get("name")?, cents: row.get("cents")? })
    }
}

struct Shop(Arc<Mutex<Connection>>);

impl Shop {
    async fn query<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, OriginError> {
        let db = self.0.clone();
        Ok(tokio::task::spawn_blocking(move || query(&db.lock())).await??)
    }
}

impl Origin<i64, Product> for Shop {
    async fn load(&self, &id: &i64) -> Result<Option<Product>, OriginError> {
        let sql = "SELECT * FROM products WHERE id = ?";
        self.query(move |db| db.query_row(sql, [id], Product::from_row).optional()).await
    }

    async fn put(&self, &id: &i64, new: Product) -> Result<Product, OriginError> {
        let sql = "REPLACE INTO products VALUES (?, ?, ?) RETURNING *";
        self.query(move |db| db.query_one(sql, (id, new.name, new.cents), Product::from_row)).await
    }

    fn keys(&self) -> Option<KeyScan<'_, i64>> {
        let all = self.query(|db| {
            db.prepare("SELECT id FROM products")?.query_map([], |row| row.get(0))?.collect()
        });
        Some(stream::once(all).boxed())
    }
}

type Products = State<Cache<i64, Product>>;

async fn show(products: Products, Path(id): Path<i64>) -> Result<Json<Product>, StatusCode> {
    let product = products.get(&id).await.map_err(status)?.ok_or(StatusCode::NOT_FOUND)?;
    Ok(Json(Product::clone(&product)))
}

async fn save(
    products: Products,
    Path(id): Path<i64>,
    Json(product): Json<Product>,
) -> Result<Json<Product>, StatusCode> {
    let stored = products.put(&id, product).await.map_err(status)?;
    Ok(Json(Product::clone(&stored)))
}

async fn stats(products: Products) -> Json<Stats> {
    Json(products.stats())
}

fn status(error: seawall::Error) -> StatusCode {
    match error.kind() {
        ErrorKind::Overloaded => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::BAD_GATEWAY,
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let db = Connection::open_in_memory()?;
    db.execute_batch(
        "CREATE TABLE products (id INTEGER PRIMARY KEY, name TEXT NOT NULL, cents INT NOT NULL);
         INSERT INTO products VALUES (7, 'Storm lantern', 1900), (8, 'Oilskin', 8400);",
    )?;
    let products = Cache::builder("products", Shop(Arc::new(Mutex::new(db))))
        // Every insert goes through `put`, so the gate may turn unknown ids away.
        .filter(FilterOptions::default().trust(true))
        .build()
        .await?;

    let app = Router::new()
        .route("/products/{id}", get(show).put(save))
        .route("/stats", get(stats))
        .with_state(products);
    let listener = tokio::net::TcpListener::bind("127.0.0.1:3000").await?;
    println!("try: curl http://{}/products/7", listener.local_addr()?);
    Ok(axum::serve(listener, app).await?)
}
