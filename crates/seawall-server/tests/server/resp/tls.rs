//! TLS on both listeners.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use seawall_testkit::{Certificates, eventually};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::clients::tool;
use super::*;

fn settings(chain: &Path, key: &Path) -> String {
    format!("tls_cert = {chain:?}\ntls_key = {key:?}")
}

async fn connect(port: u16, trusted: &Path) -> std::io::Result<TlsStream<TcpStream>> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(trusted).unwrap()).unwrap();
    #[allow(deprecated, reason = "ring is the only provider compiled in")]
    let config =
        rustls::ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
    let stream = TcpStream::connect(("127.0.0.1", port)).await?;
    TlsConnector::from(Arc::new(config)).connect("localhost".try_into().unwrap(), stream).await
}

async fn exchange(mut stream: TlsStream<TcpStream>, request: &str) -> String {
    let mut reply = String::new();
    stream.write_all(request.as_bytes()).await.unwrap();
    timeout(PATIENCE, stream.read_to_string(&mut reply)).await.unwrap().unwrap();
    reply
}

#[tokio::test]
async fn both_listeners_speak_only_tls() {
    let files = Certificates::generate();
    let (server, service) = items(1, &settings(&files.certificate(), &files.key()), "").await;
    service.state().items.insert("big".into(), vec![b'v'; 1 << 20].into());
    let (resp, authority) = (server.resp_port(), files.authority());
    let http = server.url.strip_prefix("https://127.0.0.1:").unwrap().parse().unwrap();
    // A client that never shakes hands holds up nobody.
    let _mute = server.wire().await;

    let request = "GET /v1/caches/items/keys/0 HTTP/1.1\r\nconnection: close\r\n\r\n";
    let reply = exchange(connect(http, &authority).await.unwrap(), request).await;
    assert!(reply.starts_with("HTTP/1.1 200") && reply.ends_with("\r\n\r\n0"), "{reply}");
    let commands = "GET items:big\r\n".repeat(10) + "QUIT\r\n";
    let reply = exchange(connect(resp, &authority).await.unwrap(), &commands).await;
    assert!(reply == format!("$1048576\r\n{}\r\n", "v".repeat(1 << 20)).repeat(10) + "+OK\r\n");

    let url = format!("rediss://localhost:{resp}");
    let args = ["-u", &url, "--cacert", authority.to_str().unwrap(), "GET", "items:0"];
    assert_eq!(tool("redis-cli", &args, "").await.out, "0\n");
    let mut plain = server.wire().await;
    plain.send("PING\r\n").await;
    assert_ne!(plain.0.read_u8().await.ok(), Some(b'+'));
}

#[tokio::test]
async fn sighup_takes_a_renewed_certificate_unless_it_is_broken() {
    let (old, new) = (Certificates::generate(), Certificates::generate());
    let (server, _service) = items(0, &settings(&old.certificate(), &old.key()), "").await;
    let port = server.resp_port();

    fs::copy(new.certificate(), old.certificate()).unwrap();
    server.process.hang_up();
    eventually("it is refused", async || server.log().contains("must be the key of")).await;
    let earlier = connect(port, &old.authority()).await.unwrap();

    fs::copy(new.key(), old.key()).unwrap();
    server.process.hang_up();
    eventually("it is taken", async || connect(port, &new.authority()).await.is_ok()).await;
    assert_eq!(exchange(earlier, "QUIT\r\n").await, "+OK\r\n");
}

#[tokio::test]
async fn check_names_the_file_at_fault() {
    let files = Certificates::generate();
    let (chain, key) = (files.certificate(), files.key());
    for (settings, fault) in [
        (format!("tls_key = {key:?}"), "needs both"),
        (settings("none.pem".as_ref(), &key), "tls_cert: cannot read"),
        (settings(&key, &key), "holds no certificate"),
        (settings(&chain, &chain), "tls_key: cannot read"),
    ] {
        let config = Scratch::with(format!("[server]\n{settings}"));
        let ran = run(seawall(&["check", "--config", &config.path()])).await;
        assert!(ran.err.contains(fault), "{}", ran.err);
    }
}
