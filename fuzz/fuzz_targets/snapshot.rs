//! The reader of a snapshot: its file, and the values in it. The checksum is made right, so that the rest
//! is reached.
#![no_main]

#[allow(dead_code)]
#[path = "../../crates/seawall-server/src/node/snapshot/file.rs"]
mod file;
#[allow(dead_code)]
#[path = "../../crates/seawall-server/src/row.rs"]
mod row;

use std::io::{Cursor, Read};
use std::sync::LazyLock;

use row::Row;
use seawall::{Cache, HotKeyOptions, OriginError};
use tokio::runtime::{Builder, Runtime};

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().enable_time().build().unwrap());

/// The format and the key type of a stream of values.
const VALUES: &[u8] = b"\x92\x01\xa4text";

/// Gives what a cache saves, once it has been restored from `saved`.
async fn through_a_cache(saved: impl Read + Send + Sync + 'static) -> (u64, Vec<u8>) {
    let cache = Cache::builder("rows", async |_: String| Ok::<Option<Row>, OriginError>(None));
    let cache = cache.packed().hot_keys(HotKeyOptions::default().detect(false));
    let (cache, mut again) = (cache.restore_local(saved).build().await.unwrap(), Vec::new());
    cache.shutdown().await;
    (cache.save_local(&mut again).unwrap(), again)
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&choice, rest)) = data.split_first() else { return };
    RUNTIME.block_on(async {
        if choice % 2 == 0 {
            let (count, again) = through_a_cache(Cursor::new([VALUES, rest].concat())).await;
            assert!(through_a_cache(Cursor::new(again)).await.0 <= count);
            return;
        }
        let index_at = (file::HEADER.len() + usize::from(choice / 2)) as u64;
        let mut bytes = [file::HEADER.as_bytes(), rest, &index_at.to_be_bytes()].concat();
        bytes.extend(crc32fast::hash(&bytes).to_be_bytes());
        let scratch = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&scratch, bytes).unwrap();
        let Ok((file, index)) = file::read(scratch.path()) else { return };
        for (_, place) in index.values() {
            if let Ok(part) = file::part(&file, place) {
                through_a_cache(part).await;
            }
        }
    });
});
