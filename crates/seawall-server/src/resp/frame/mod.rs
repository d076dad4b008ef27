//! Cuts a client's bytes into commands: arrays of bulk strings, or lines typed by hand.
//!
//! Nothing is copied, no memory is set aside for a length that a client only claims, and a command
//! that arrives in pieces is not read again from its start.

#[cfg(test)]
pub(super) mod fuzz;

use std::fmt;
use std::ops::{Index, Range};

/// Well above the largest batch, so that one a little too large gets an ordinary error.
const MAX_WORDS: usize = 65_536;

const MAX_LINE: usize = 64 << 10;

/// Enough for any length that fits a `u64`.
const MAX_DIGITS: usize = 19;

/// Why the rest of a connection's bytes cannot be understood.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Fault {
    Malformed(&'static str),
    TooManyBytes(usize),
    TooManyWords,
    /// A web page can make a browser post any text to this port.
    Http,
}

/// A command's name and arguments, or a run of them.
#[derive(Clone, Copy)]
pub(super) struct Words<'a> {
    bytes: &'a [u8],
    spans: &'a [Range<usize>],
}

#[derive(Default)]
pub(super) struct Parser {
    spans: Vec<Range<usize>>,
    /// How many bytes of this command have been understood.
    at: usize,
    /// How many words are still to come, once that is known.
    missing: Option<usize>,
}

impl Parser {
    /// The command at the start of `input`, if all of it is there and within `limit` bytes. Until
    /// [`finish`](Self::finish), each call must be given the same bytes, or more. A blank line is a
    /// command of no words.
    #[inline]
    pub(super) fn parse<'a>(
        &'a mut self,
        input: &'a [u8],
        limit: usize,
    ) -> Result<Option<Words<'a>>, Fault> {
        let bytes = &input[..input.len().min(limit)];
        match bytes.first() {
            Some(b'*') => self.array(bytes, limit)?,
            Some(_) if self.missing.is_none() => self.line(bytes)?,
            _ => {}
        }
        match self.missing {
            Some(0) => Ok(Some(Words { bytes, spans: &self.spans })),
            _ if bytes.len() == limit => Err(Fault::TooManyBytes(limit)),
            _ => Ok(None),
        }
    }

    /// Whether it has yet to see any of the next command.
    #[inline]
    pub(super) fn is_between_commands(&self) -> bool {
        self.at == 0
    }

    /// Moves on to the next command, and gives the length of this one.
    #[inline]
    pub(super) fn finish(&mut self) -> usize {
        self.spans.clear();
        self.spans.shrink_to(256);
        self.missing = None;
        std::mem::take(&mut self.at)
    }

    #[inline]
    fn array(&mut self, bytes: &[u8], limit: usize) -> Result<(), Fault> {
        if self.missing.is_none() {
            let Some((count, end)) = length(bytes, 1)? else { return Ok(()) };
            if count > MAX_WORDS {
                return Err(Fault::TooManyWords);
            }
            (self.missing, self.at) = (Some(count), end);
        }
        while let (Some(missing @ 1..), Some(kind)) = (self.missing, bytes.get(self.at)) {
            if *kind != b'$' {
                return Err(Fault::Malformed("expected '$': each argument is a bulk string"));
            }
            let Some((size, start)) = length(bytes, self.at + 1)? else { break };
            if size > limit - start {
                return Err(Fault::TooManyBytes(limit));
            }
            match bytes.get(start + size..start + size + 2) {
                Some(b"\r\n") => self.spans.push(start..start + size),
                Some(_) => return Err(Fault::Malformed("a bulk string is longer than it says")),
                None => break,
            }
            (self.missing, self.at) = (Some(missing - 1), start + size + 2);
        }
        Ok(())
    }

    #[cold]
    fn line(&mut self, bytes: &[u8]) -> Result<(), Fault> {
        let bytes = &bytes[..bytes.len().min(MAX_LINE)];
        let starts =
            |with: &[u8]| bytes.get(..with.len()).is_some_and(|s| s.eq_ignore_ascii_case(with));
        if starts(b"POST") || starts(b"Host:") {
            return Err(Fault::Http);
        }
        let Some(more) = bytes[self.at..].iter().position(|byte| *byte == b'\n') else {
            self.at = bytes.len();
            return if self.at < MAX_LINE { Ok(()) } else { Err(Fault::TooManyBytes(MAX_LINE)) };
        };
        self.at += more + 1;
        let (line, mut start) = (&bytes[..self.at], 0);
        while let Some(blank) = line[start..].iter().position(|b| !b.is_ascii_whitespace()) {
            let (span, end) = word(line, start + blank)?;
            self.spans.push(span);
            start = end;
        }
        self.missing = Some(0);
        Ok(())
    }
}

/// The argument and the length of the command at the start of `input`, if that is a whole `GET` as client
/// libraries send it. [`Parser`] would make the same of it.
#[inline(always)]
pub(super) fn plain_get(input: &[u8]) -> Option<(&[u8], usize)> {
    let start = input.first_chunk()?;
    if start != b"*2\r\n$3\r\nGET\r\n$" && start != b"*2\r\n$3\r\nget\r\n$" {
        return None;
    }
    let (size, start) = length(input, start.len()).ok()??;
    let (word, rest) = input[start..].split_at_checked(size)?;
    rest.starts_with(b"\r\n").then_some((word, start + size + 2))
}

/// The number that starts at `start`, and where its line ends.
#[inline]
fn length(bytes: &[u8], start: usize) -> Result<Option<(usize, usize)>, Fault> {
    let (mut number, mut at) = (0usize, start);
    while let Some(digit @ b'0'..=b'9') = bytes.get(at).filter(|_| at - start < MAX_DIGITS) {
        number = number.saturating_mul(10).saturating_add(usize::from(digit - b'0'));
        at += 1;
    }
    match bytes[at..] {
        [b'\r', b'\n', ..] if at > start => Ok(Some((number, at + 2))),
        [] | [b'\r'] => Ok(None),
        _ => Err(Fault::Malformed("a length must be digits, and end its line")),
    }
}

/// The word that starts at `start` in a line that ends with a newline, and where it ends.
fn word(line: &[u8], start: usize) -> Result<(Range<usize>, usize), Fault> {
    let quote @ (b'"' | b'\'') = line[start] else {
        let end = start + line[start..].iter().take_while(|b| !b.is_ascii_whitespace()).count();
        return Ok((start..end, end));
    };
    let close = start + 1 + line[start + 1..].iter().take_while(|byte| **byte != quote).count();
    if quote == b'"' && line[start..close].contains(&b'\\') {
        return Err(Fault::Malformed("an inline command has no escapes; use single quotes"));
    }
    match line.get(close + 1) {
        Some(next) if next.is_ascii_whitespace() => Ok((start + 1..close, close + 1)),
        _ => Err(Fault::Malformed("unbalanced quotes in request")),
    }
}

impl<'a> Words<'a> {
    pub(super) fn len(&self) -> usize {
        self.spans.len()
    }

    pub(super) fn get(&self, index: usize) -> Option<&'a [u8]> {
        self.spans.get(index).map(|span| &self.bytes[span.clone()])
    }

    /// Whether there is such a word, and it is `name` in any case.
    pub(super) fn is(&self, index: usize, name: &str) -> bool {
        self.get(index).is_some_and(|word| word.eq_ignore_ascii_case(name.as_bytes()))
    }

    /// All but the first `count`.
    pub(super) fn skip(self, count: usize) -> Self {
        Self { spans: self.spans.get(count..).unwrap_or_default(), ..self }
    }

    pub(super) fn iter(self) -> impl Iterator<Item = &'a [u8]> {
        self.spans.iter().map(move |span| &self.bytes[span.clone()])
    }

    /// Appends the command as a client would send it.
    pub(super) fn encode(self, out: &mut impl for<'b> Extend<&'b u8>) {
        out.extend(format!("*{}\r\n", self.len()).as_bytes());
        for word in self.iter() {
            out.extend(format!("${}\r\n", word.len()).as_bytes());
            out.extend(word);
            out.extend(b"\r\n");
        }
    }
}

impl Index<usize> for Words<'_> {
    type Output = [u8];

    #[inline]
    fn index(&self, index: usize) -> &[u8] {
        &self.bytes[self.spans[index].clone()]
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Malformed(why) => f.write_str(why),
            Self::TooManyBytes(limit) => write!(f, "the command is over {limit} bytes"),
            Self::TooManyWords => write!(f, "the command has over {MAX_WORDS} arguments"),
            Self::Http => f.write_str("this port speaks the Redis protocol, not HTTP"),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::fuzz::{check, read_all};
    use super::*;

    fn read(input: &str, limit: usize) -> (Vec<String>, Option<Fault>) {
        let (commands, fault) = read_all(input.as_bytes(), input.len(), limit);
        (
            commands.iter().map(|words| String::from_utf8(words.join(&b'|')).unwrap()).collect(),
            fault,
        )
    }

    #[test]
    fn arrays_and_lines_are_commands() {
        let input =
            "*2\r\n$3\r\nGET\r\n$4\r\na\r\nb\r\n*0\r\n\r\n ping\nPUT \"a b\" '{\"c\\\"}' ''\r\n*1";
        let wanted = ["GET|a\r\nb", "", "", "ping", "PUT|a b|{\"c\\\"}|"];
        assert_eq!(read(input, 100), (wanted.map(String::from).into(), None));
    }

    #[test]
    fn a_limit_is_enforced_before_the_bytes_arrive() {
        assert_eq!(read("*1\r\n$4\r\nPING\r\n", 14).1, None);
        assert_eq!(read("*1\r\n$4\r\nPING\r\n", 13).1, Some(Fault::TooManyBytes(13)));
        assert_eq!(read("*1\r\n$9999999999999999999\r\n", 99).1, Some(Fault::TooManyBytes(99)));
        assert_eq!(read("*65537\r\n", 99).1, Some(Fault::TooManyWords));
        assert_eq!(read(&"a".repeat(MAX_LINE), 1 << 20).1, Some(Fault::TooManyBytes(MAX_LINE)));
    }

    #[test]
    fn malformed_input_is_a_fault() {
        let zeros = format!("*{}", "0".repeat(20));
        for input in [
            "*-1\r\n",
            "*\r\n",
            "*1\n",
            &zeros,
            "*1\r\n*1\r\n",
            "*1\r\n$-1\r\n",
            "*1\r\n$1\r\nab\r\n",
            "GET 'a\n",
            "GET 'a'b\n",
            "GET \"a\\n\"\n",
        ] {
            assert!(matches!(read(input, 99).1, Some(Fault::Malformed(_))), "{input:?}");
        }
        for input in ["POST / HTTP/1.1", "GET / HTTP/1.1\r\nhost:x\r\n"] {
            assert_eq!(read(input, 99).1, Some(Fault::Http));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_pieces_that_input_comes_in_do_not_matter(
            knobs: [u8; 2],
            text in r#"(\*2\r\n\$3\r\nGET\r\n\$0?[12]\r\na?|\*[0-2]\r\n(\$1\r\n[a\r]\r\n){0,2}|[ab '"\\]{0,6}\r?\n|[*$1\r\n]){0,8}"#,
        ) {
            check(&[&knobs, text.as_bytes()].concat());
        }
    }
}
