//! A text file with one key a line.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Result, anyhow};
use encoding_rs_io::DecodeReaderBytes;

const MAX_LINE: u64 = 1 << 16;

/// Each key with its line number, read as the requests go out.
pub(super) fn keys(file: impl Read) -> impl Iterator<Item = Result<(usize, String)>> {
    let mut text = BufReader::new(DecodeReaderBytes::new(file));
    let lines = (1..).map_while(move |number| {
        let mut line = String::new();
        match text.by_ref().take(MAX_LINE).read_line(&mut line) {
            Ok(0) => None,
            Ok(length) if length as u64 == MAX_LINE => {
                Some(Err(anyhow!("line {number} is over 64 KiB; write one key a line")))
            }
            Ok(_) => Some(Ok((number, line))),
            Err(error) => Some(Err(anyhow!("line {number}: {error}; save the file as UTF-8"))),
        }
    });
    lines.flat_map(|line| match line {
        Ok((number, line)) => {
            let keys = line.split('\r').map(str::trim).filter(|key| !key.is_empty());
            keys.map(|key| Ok((number, key.to_owned()))).collect()
        }
        Err(error) => vec![Err(error)],
    })
}
