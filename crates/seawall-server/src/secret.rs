//! Secrets that come from files, and so can be rotated.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytes;
use parking_lot::Mutex;

const MAX_BYTES: u64 = 64 << 10;

/// A password that is given apart from its URL, or none. Clones share it.
#[derive(Clone, Default)]
pub(crate) struct Password(Option<Arc<Source>>);

struct Source {
    file: Option<PathBuf>,
    latest: Mutex<String>,
}

impl Password {
    pub(crate) fn of(
        stated: Option<&String>,
        file: Option<&PathBuf>,
        folder: &Path,
    ) -> Result<Self> {
        ensure!(stated.is_none() || file.is_none(), "set `password` or `password_file`, not both");
        let file = file.map(|file| folder.join(file));
        let read = file.as_deref().map(read_password).transpose().context("password_file")?;
        Ok(Self(read.or(stated.cloned()).map(|it| Arc::new(Source { file, latest: it.into() }))))
    }

    /// The one for a new connection. While the file is missing or empty, as in the middle of a rotation,
    /// that is the last that it held.
    pub(crate) fn current(&self) -> Option<String> {
        let Source { file, latest } = self.0.as_deref()?;
        if let Some(Ok(password)) = file.as_deref().map(read_password) {
            *latest.lock() = password;
        }
        Some(latest.lock().clone())
    }
}

/// Spaces may be part of a password, so only line ends are cut off.
fn read_password(file: &Path) -> Result<String> {
    let mut lines = read_lines(file)?;
    ensure!(lines.len() == 1, "{} must hold the password alone, on one line", file.display());
    Ok(lines.remove(0))
}

/// The lines that are not blank.
pub(crate) fn read_lines(file: &Path) -> Result<Vec<String>> {
    let (mut text, shown) = (String::new(), file.display());
    File::open(file)
        .and_then(|it| DecodeReaderBytes::new(it).take(MAX_BYTES + 1).read_to_string(&mut text))
        .with_context(|| format!("cannot read {shown}"))?;
    ensure!(text.len() as u64 <= MAX_BYTES, "{shown} is over 64 KiB");
    let lines = text.split(['\r', '\n']).filter(|line| !line.trim().is_empty());
    Ok(lines.map(String::from).collect())
}
