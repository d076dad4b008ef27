//! `seawall demo`.

use std::net::SocketAddr;

use anyhow::Result;

use super::listeners::Addresses;
use super::{serve, shoppers};
use crate::config::{CacheConfig, ListConfig};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Also send shoppers, floods of absent keys and sales, to watch on the dashboard
    #[arg(long)]
    traffic: bool,
    #[command(flatten)]
    addresses: Addresses,
}

pub(super) fn run(Args { traffic, addresses }: Args) -> Result<()> {
    let folder = tempfile::Builder::new().prefix("seawall-demo-").tempdir()?;
    let shop = folder.path().join("shop.sqlite");
    rusqlite::Connection::open(&shop)?.execute_batch(include_str!("demo.sql"))?;
    let tables = ["products", "categories"].map(String::from);
    let mut config = serve::of_tables(format!("sqlite:{}", shop.display()), &tables, true, true);
    let best_sellers = "cache = 'products'\nscore = 'sales'\ngroup = 'category_id'";
    config.lists.insert("best_sellers".into(), toml::from_str::<ListConfig>(best_sellers)?);
    config.caches.insert("pages".into(), CacheConfig::computed());
    let config = addresses.apply(config);
    serve::run(
        move || Ok(config.clone()),
        |app, address, resp| {
            if traffic {
                tokio::spawn(shoppers::shop(app.clone()));
            }
            let redis = redis_commands(resp);
            let products = format!("http://{address}/v1/caches/products");
            let pages = format!("http://{address}/v1/caches/pages");
            println!(
                r#"
A shop of 10,000 products is being served. In another terminal, try these, and watch Cache-Status.

  Read a product twice. Only its first reader, who may be a shopper of --traffic, queries SQLite:
    curl -i {products}/keys/42

  Ask for one that does not exist. The filter answers all but ten such reads a second:
    curl -s '{products}/keys/[90001-90020]' -D - -o /dev/null | grep -i cache-status

  Change a price. The next read shows it:
    curl -X PUT {products}/keys/42 -d '{{"price": 9.95}}'

  Read several at once, in one query:
    curl {products}/get -d '{{"keys": [1, 2, 3, 99999]}}'

  List a category's best sellers, and put a product at the top. The list needs no new query:
    curl 'http://{address}/v1/lists/best_sellers?group=3&limit=3'
    curl -X PUT {products}/keys/42 -d '{{"category_id": 3, "sales": 500000}}'
    curl 'http://{address}/v1/lists/best_sellers?group=3&limit=3'

  Compute a page yourself. The first fetch gets a token, the second is told to wait, and the last hits:
    token=$(curl -si -X POST {pages}/fetch/home | sed -n 's/^seawall-token: //p' | tr -d '\r')
    curl -i -X POST {pages}/fetch/home
    curl "{pages}/fill/home?token=$token" -H 'Content-Type: text/html' -d '<h1>Welcome</h1>'
    curl -i -X POST {pages}/fetch/home

  See how many reads became queries, in a browser. Start the demo with --traffic to see it busy:
    http://{address}/

{redis}

Ctrl-C stops the demo and removes the shop.
"#
            );
        },
    )
}

fn redis_commands(address: Option<SocketAddr>) -> String {
    let Some(address) = address else {
        return "  To try a Redis client too, start the demo with --resp 127.0.0.1:7479".into();
    };
    let cli = format!("redis-cli -h {} -p {}", address.ip(), address.port());
    format!(
        r#"  Do the same with a Redis client. DEL only invalidates, so the last GET finds the row:
    {cli} GET products:42
    {cli} MGET products:1 products:99999 categories:2
    {cli} ZREVRANGE best_sellers:3 0 2 WITHSCORES
    {cli} SEAWALL.PUT products:42 '{{"price": 8.5}}'
    {cli} DEL products:42
    {cli} GET products:42"#
    )
}
