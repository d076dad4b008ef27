//! `seawall demo`.

use anyhow::Result;

use super::serve::{self, Addresses};

pub(super) fn run(addresses: Addresses) -> Result<()> {
    let folder = tempfile::Builder::new().prefix("seawall-demo-").tempdir()?;
    let shop = folder.path().join("shop.sqlite");
    rusqlite::Connection::open(&shop)?.execute_batch(include_str!("demo.sql"))?;
    let tables = ["products", "categories"].map(String::from);
    let config = serve::of_tables(format!("sqlite:{}", shop.display()), &tables, true, true);
    serve::run(addresses.apply(config), |address| {
        let products = format!("http://{address}/v1/caches/products");
        println!(
            r#"
A shop of 10,000 products is being served. In another terminal, try these, and watch Cache-Status.

  Read a product twice. The first read queries SQLite, and the second does not:
    curl -i {products}/keys/42

  Ask for one that does not exist. The filter answers all but ten such reads a second:
    curl -s '{products}/keys/[90001-90020]' -D - -o /dev/null | grep -i cache-status

  Change a price. The next read shows it:
    curl -X PUT {products}/keys/42 -d '{{"price": 9.95}}'

  Read several at once, in one query:
    curl {products}/get -d '{{"keys": [1, 2, 3, 99999]}}'

  See how many reads became queries:
    curl http://{address}/v1/status

Ctrl-C stops the demo and removes the shop.
"#
        );
    })
}
