//! Reads a snapshot's file, whose layout is in `docs/formats.md`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

pub(super) const MAGIC: &[u8] = b"seawall snapshot ";
pub(super) const HEADER: &str = "seawall snapshot 1\n";
pub(super) const CLAIM: &str = "seawall snapshot in use ";

/// The file ends with the offset of its index, and then a CRC-32 of all that comes before that.
const TRAILER: u64 = 12;

/// For each cache's name, its identity and where its values lie.
pub(super) type Index = BTreeMap<String, (String, Range<u64>)>;

pub(super) fn start_of(path: &Path) -> io::Result<Vec<u8>> {
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a file"));
    }
    let mut start = Vec::new();
    File::open(path)?.take(64).read_to_end(&mut start).map(|_| start)
}

pub(super) fn read(path: &Path) -> Result<(File, Index)> {
    const DAMAGED: &str = "it is cut short or damaged";
    let start = start_of(path)?;
    if start.starts_with(CLAIM.as_bytes()) {
        bail!("the node that last used it is still running, or did not stop cleanly");
    }
    let (mut file, mut trailer) = (File::open(path)?, [0; TRAILER as usize]);
    let index_end = file.metadata()?.len().checked_sub(TRAILER).context(DAMAGED)?;
    file.read_exact_at(&mut trailer, index_end)?;
    let (index_at, sum) = trailer.split_at(8);
    ensure!(checksum(&file, index_end + 8)?.to_be_bytes() == sum, DAMAGED);
    ensure!(start.starts_with(HEADER.as_bytes()), "it is of a later format");
    let index_at = file.seek(SeekFrom::Start(u64::from_be_bytes(index_at.try_into()?)))?;
    let index =
        serde_json::from_reader(BufReader::new(&file).take(index_end.saturating_sub(index_at)))?;
    Ok((file, index))
}

pub(super) fn checksum(mut file: &File, length: u64) -> io::Result<u32> {
    file.rewind()?;
    let (mut bytes, mut sum) = (BufReader::new(file).take(length), crc32fast::Hasher::new());
    while let piece @ [_, ..] = bytes.fill_buf()? {
        sum.update(piece);
        let read = piece.len();
        bytes.consume(read);
    }
    Ok(sum.finalize())
}

/// One cache's values. Caches are built one at a time, so the file's clones can share one offset.
pub(super) fn part(file: &File, place: &Range<u64>) -> io::Result<impl Read + use<>> {
    let mut file = file.try_clone()?;
    file.seek(SeekFrom::Start(place.start))?;
    Ok(BufReader::new(file.take(place.end.saturating_sub(place.start))))
}
