//! Tokens, and web pages where there are none.

use super::*;

#[tokio::test]
async fn tokens_guard_every_route_with_data() {
    let mut command = seawall(&["demo"]);
    command.env("SEAWALL_READ_TOKEN", "reader").env("SEAWALL_ADMIN_TOKEN", "admin");
    let server = Server::start(command).await;
    for (method, path, as_reader) in [
        (Method::GET, "/v1/status", 200),
        (Method::GET, "/v1/caches/products/keys/1", 200),
        (Method::POST, "/v1/caches/products/get", 200),
        (Method::POST, "/v1/caches/products/invalidate", 403),
        (Method::POST, "/v1/caches/products/filter/rebuild", 403),
        (Method::PUT, "/v1/caches/products/keys/1", 403),
        (Method::DELETE, "/v1/caches/products/keys/1", 403),
    ] {
        let body = if method == Method::PUT { "{}" } else { r#"{"keys": [1]}"# };
        let request = || server.request(method.clone(), path).body(body);
        assert_eq!(send(request()).await.problem(), "401 unauthorized");
        assert_eq!(send(request().bearer_auth("admi")).await.header("www-authenticate"), "Bearer");
        assert_eq!(send(request().bearer_auth("reader")).await.status, as_reader, "{path}");
        assert!(send(request().bearer_auth("admin")).await.status < 300, "{path}");
    }
    assert_eq!(send(server.request(Method::GET, "/healthz")).await.status, 200);
}

#[tokio::test]
async fn with_no_token_a_page_of_another_site_gets_nothing() {
    let server = demo().await;
    for (name, value) in [
        ("origin", "https://other.example"),
        ("origin", "http://127.0.0.1:1"),
        ("origin", "null"),
        ("host", "rebound.example:7480"),
        ("host", "127.0.0.1.rebound.example"),
        ("sec-fetch-site", "cross-site"),
    ] {
        for method in [Method::GET, Method::DELETE] {
            let reply = send(server.key(method, "products/1").header(name, value)).await;
            assert_eq!(reply.problem(), "403 cross_site", "{name}: {value}");
        }
    }
    for (name, value) in [("origin", &*server.url), ("host", "localhost:7480"), ("host", "[::1]")] {
        assert_eq!(
            send(server.key(Method::GET, "products/1").header(name, value)).await.status,
            200
        );
    }
}

#[tokio::test]
async fn listening_beyond_loopback_needs_a_real_token() {
    let config = Scratch::with("server.http = '0.0.0.0:0'");
    let mut command = seawall(&["serve", "--config", &config.path()]);
    assert!(run(command).await.err.contains("needs a token"));
    command = seawall(&["serve", "--config", &config.path()]);
    command.env("SEAWALL_ADMIN_TOKEN", "");
    assert!(run(command).await.err.contains("not empty"));
}
