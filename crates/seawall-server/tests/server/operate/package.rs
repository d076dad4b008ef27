//! The tarball and the Debian package.

use std::fs;
use std::path::Path;
use std::process::Command;

use super::*;

async fn sh(folder: &Path, script: &str) -> String {
    let mut command = Command::new("sh");
    command
        .args(["-ec", script])
        .current_dir(folder)
        .env("SEAWALL_BIN", env!("CARGO_BIN_EXE_seawall"));
    command.env("SCRIPT", Path::new(env!("CARGO_MANIFEST_DIR")).join("../../scripts/package"));
    let Ran { ok, out, err } = run(command).await;
    assert!(ok, "{out}{err}");
    out
}

#[tokio::test]
async fn the_packages_unit_serves_a_table_by_its_sample_config() {
    let (folder, db) =
        (tempfile::tempdir().unwrap(), Scratch::sqlite("CREATE TABLE products AS SELECT 1 AS id"));
    let root = folder.path();
    sh(root, r#""$SCRIPT" .; dpkg-deb -x *.deb .; tar -xzf *.tar.gz; seawall-*/seawall --version"#)
        .await;
    assert!(sh(root, "dpkg-deb -f *.deb Depends").await.contains("libc6"));

    let file = root.join("etc/seawall/seawall.toml");
    let sample = fs::read_to_string(&file).unwrap().replace(":7479", ":0");
    let table = format!(
        "[origins.db]\nurl = {:?}\n[caches.products]\ntable = 'products'\nkey = 'id'\nkey_type = 'int'",
        db.path()
    );
    fs::write(file, sample + &table).unwrap();
    let unit = fs::read_to_string(root.join("lib/systemd/system/seawall.service")).unwrap();
    let start = unit.lines().find_map(|line| line.strip_prefix("ExecStart=/")).unwrap();
    let words = Vec::from_iter(start.split(' ').map(|word| word.trim_start_matches('/')));
    let mut command = Command::new(root.join(words[0]));
    command.args(&words[1..]).current_dir(root);
    assert_eq!(Server::start(command).await.get("products/1").await.text, r#"{"id":1}"#);
}
