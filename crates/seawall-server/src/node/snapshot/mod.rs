//! The file in which a node that runs alone keeps its local tiers across a clean restart.
//!
//! Before a node serves, it replaces the file with a claim of its own, and it saves only over that
//! claim. So no crash, and no second node, can leave values there that a write has since replaced.

mod file;

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::{BufWriter, ErrorKind, Read, Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use self::file::{CLAIM, HEADER, Index, MAGIC, checksum, part, read, start_of};
use super::Served;

/// Another node holds the folder's lock only for as long as it takes to rename a file.
const LOCK_PATIENCE: Duration = Duration::from_secs(1);

pub(crate) struct Snapshot {
    path: PathBuf,
    claim: String,
    saved: Option<(File, Index)>,
}

impl Snapshot {
    /// Changes nothing. `None` if no snapshot can be kept there, and none can be left there either.
    pub(super) fn open(path: PathBuf, notes: &mut Vec<String>) -> Result<Option<Self>> {
        let this = format!("the snapshot {}", path.display());
        let start = match start_of(&path) {
            Ok(start) => start,
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            Err(error) => bail!("{this} cannot be read: {error}"),
        };
        if !(start.starts_with(MAGIC) || MAGIC.starts_with(&start)) {
            notes.push(format!(
                "{this} is not used: Seawall did not write that file, and leaves it alone"
            ));
            return Ok(None);
        }
        ensure!(folder(&path).is_dir(), "{this} cannot be kept: its folder does not exist");
        let claim = format!("{CLAIM}{:016x}\n", fastrand::u64(..));
        Ok(Some(Self { path, claim, saved: None }))
    }

    /// Finds the saved values, or says why there are none.
    pub(super) fn load(&mut self, notes: &mut Vec<String>) {
        let path = self.path.display();
        if !self.path.exists() {
            return tracing::info!("there is no snapshot at {path} yet, so the node starts empty");
        }
        let saved = read(&self.path).inspect(|_| tracing::info!("reading the snapshot {path}"));
        let ignored = |why| notes.push(format!("the snapshot {path} is ignored: {why:#}"));
        self.saved = saved.map_err(ignored).ok();
    }

    /// The saved values of the cache, unless it held other rows then.
    pub(super) fn values(&self, cache: &str, identity: &str) -> Result<Option<impl Read + use<>>> {
        let Some((file, index)) = &self.saved else { return Ok(None) };
        let Some((then, place)) = index.get(cache) else { return Ok(None) };
        ensure!(
            then == identity,
            "its snapshot is ignored, since it was of another table or query"
        );
        Ok(Some(part(file, place)?))
    }

    pub(super) fn claim(&mut self) -> Result<()> {
        self.saved = None;
        self.replace(|| Ok(()), |file| Ok(file.write_all(self.claim.as_bytes())?))
    }

    /// For when the file cannot be claimed, as on a full disk. It must not be read again.
    pub(super) fn remove(&self) -> Result<()> {
        match fs::remove_file(&self.path).and_then(|()| File::open(folder(&self.path))?.sync_all())
        {
            Err(error) if error.kind() != ErrorKind::NotFound => bail!(
                "the snapshot {} can be neither replaced nor removed, and would later bring old values back: {error}",
                self.path.display()
            ),
            _ => Ok(()),
        }
    }

    /// Gives the number of values saved.
    pub(super) fn save(&self, caches: &BTreeMap<String, Arc<Served>>) -> Result<u64> {
        let still_claimed = || {
            ensure!(start_of(&self.path)? == self.claim.as_bytes(), "another node has claimed it");
            Ok(())
        };
        self.replace(still_claimed, |file| {
            let (mut out, mut index, mut count) = (BufWriter::new(&*file), Index::new(), 0);
            out.write_all(HEADER.as_bytes())?;
            for (name, served) in caches {
                let start = out.stream_position()?;
                count += served.cache.save_local(&mut out)?;
                index.insert(
                    name.clone(),
                    (served.inspected.description.identity.clone(), start..out.stream_position()?),
                );
            }
            let index_at = out.stream_position()?;
            serde_json::to_writer(&mut out, &index)?;
            out.write_all(&index_at.to_be_bytes())?;
            let length = out.stream_position()?;
            drop(out);
            file.write_all_at(&checksum(file, length)?.to_be_bytes(), length)?;
            Ok(count)
        })
    }

    /// If `may` allows, puts a new file in place of the old, whole or not at all.
    fn replace<T>(
        &self,
        may: impl FnOnce() -> Result<()>,
        write: impl FnOnce(&mut File) -> Result<T>,
    ) -> Result<T> {
        let replace = || {
            let mut draft = tempfile::Builder::new();
            draft.prefix(self.path.file_name().unwrap_or_default()).suffix(".part");
            let mut draft = draft.tempfile_in(folder(&self.path))?;
            let written = write(draft.as_file_mut())?;
            draft.as_file().sync_all()?;
            // The lock matters only if two nodes overlap, so it is done without if it cannot be had.
            let (folder, asked) = (File::open(folder(&self.path))?, Instant::now());
            while matches!(folder.try_lock(), Err(TryLockError::WouldBlock))
                && asked.elapsed() < LOCK_PATIENCE
            {
                std::thread::sleep(LOCK_PATIENCE / 100);
            }
            may()?;
            draft.persist(&self.path)?;
            folder.sync_all()?;
            anyhow::Ok(written)
        };
        replace().with_context(|| format!("the snapshot {} cannot be written", self.path.display()))
    }
}

fn folder(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
