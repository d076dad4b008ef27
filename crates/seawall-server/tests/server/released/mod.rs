//! What a release promises: its config, its surface and what it stored all go on working.
//!
//! The files beside this one may gain lines, and never lose or change one.

mod stored;
mod surface;

use seawall_testkit::{Certificates, Redis};

use super::*;

#[tokio::test]
async fn a_config_with_every_field_is_still_taken() {
    let (redis, certificates) = (Redis::start().await, Certificates::generate());
    let db =
        Scratch::sqlite("CREATE TABLE products (id INTEGER PRIMARY KEY, shelf INT, sales INT)");
    let config = Scratch::with(include_str!("every_field.toml"));
    let mut check = seawall(&["check", "--config", &config.path()]);
    check.env("REDIS", redis.url()).env("DB", db.path());
    let secret = Scratch::with("jobs");
    check.env("SECRET", secret.path());
    check.env("CERT", certificates.certificate()).env("KEY", certificates.key());
    let ran = run(check).await;
    assert!(ran.ok, "{}{}", ran.out, ran.err);
}

#[tokio::test]
async fn a_snapshot_of_version_1_opens_whole() {
    let file = Scratch::with(include_bytes!("snapshot_1.bin"));
    let server = Server::with_config(&format!(
        "server.snapshot = {:?}\norigins.api.url = 'http://127.0.0.1:1'\ncaches.t.path = '/{{key}}'",
        file.path()
    ))
    .await;
    assert_eq!(server.get("t/1").await.text, r#"{"n":1}"#);
}
