//! Cuts a file into chunks of whole lines, in bounded memory.
//!
//! In a file that starts with a line of only `{`, as `jq` writes it, a "line" runs to the next `}`
//! in the first column.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::Path;
use std::sync::Arc;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use memchr::{memchr_iter, memmem};
use usher_engine::input::is_stdin;

/// With its parsed form, a chunk stays in a core's cache.
const CHUNK_BYTES: usize = 256 << 10;
const MAX_LINE_BYTES: usize = 64 << 20;
/// A line that is too long is passed over. One that is still going after this much may never end.
const MAX_SKIPPED_BYTES: usize = 256 << 20;
pub const TOO_LONG: &str = "the line is past the limit of 64 MiB";

const GZIP: [u8; 2] = [0x1f, 0x8b];
const BOM: &[u8] = "\u{feff}".as_bytes();
const LINE_END: &[u8] = b"\n";
const INDENTED_END: &[u8] = b"\n}";

/// A log file that is read in chunks.
pub struct Log {
    pub name: Arc<str>,
    /// Absent once it has ended.
    reader: Option<Box<dyn Read + Send>>,
    /// The start of a line whose end is yet to be read, and its number.
    rest: Vec<u8>,
    number: usize,
    terminator: Option<&'static [u8]>,
}

/// Some whole lines of a log.
pub struct Chunk {
    pub file: Arc<str>,
    bytes: Vec<u8>,
    number: usize,
    terminator: &'static [u8],
    /// If the first line was too long to keep, the line breaks in what was dropped of it.
    dropped_breaks: Option<usize>,
}

/// One line of a chunk.
pub struct Line<'a> {
    pub number: usize,
    /// Absent for one that is too long.
    pub bytes: Option<&'a [u8]>,
    /// Whether the file ends inside it, as it does while it is being written.
    pub may_be_cut: bool,
}

fn breaks(bytes: &[u8]) -> usize {
    memchr_iter(b'\n', bytes).count()
}

impl Log {
    /// `-` is standard input.
    pub fn open(path: &Path) -> io::Result<Self> {
        let mut source: Box<dyn Read + Send> =
            if is_stdin(path) { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
        let mut magic = Vec::new();
        source.by_ref().take(2).read_to_end(&mut magic)?;
        let is_gzip = magic == GZIP;
        source = Box::new(Cursor::new(magic).chain(source));
        if is_gzip {
            source = Box::new(MultiGzDecoder::new(source));
        }
        let text =
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source);
        Ok(Self::new(&path.to_string_lossy(), Box::new(text)))
    }

    fn new(name: &str, reader: Box<dyn Read + Send>) -> Self {
        let name = name.into();
        let reader = Some(reader);
        Self { name, reader, rest: Vec::new(), number: 1, terminator: None }
    }

    pub fn next_chunk(&mut self) -> io::Result<Option<Chunk>> {
        let Some(reader) = &mut self.reader else { return Ok(None) };
        let mut bytes = std::mem::take(&mut self.rest);
        let mut dropped_breaks = None;
        let mut dropped_bytes = 0;
        let terminator = loop {
            let searched = bytes.len().saturating_sub(1);
            bytes.reserve(CHUNK_BYTES);
            let read = reader.take(CHUNK_BYTES as u64).read_to_end(&mut bytes)?;
            let terminator = *self.terminator.get_or_insert_with(|| {
                let first = bytes.trim_ascii_start().split(|byte| *byte == b'\n').next();
                let is_indented = first.is_some_and(|line| line.trim_ascii() == b"{");
                if is_indented { INDENTED_END } else { LINE_END }
            });
            if read < CHUNK_BYTES {
                self.reader = None;
                break terminator;
            }
            if let Some(at) = memmem::rfind(bytes.split_at(searched).1, terminator) {
                self.rest = bytes.split_off(searched + at + terminator.len());
                break terminator;
            }
            if dropped_bytes + bytes.len() > MAX_LINE_BYTES {
                // The last byte may start a terminator.
                let dropped = bytes.len() - 1;
                *dropped_breaks.get_or_insert(0) += breaks(bytes.split_at(dropped).0);
                dropped_bytes += dropped;
                bytes.drain(..dropped);
            }
            if dropped_bytes > MAX_SKIPPED_BYTES {
                let cause = format!("line {} has no end within the limit of 256 MiB", self.number);
                return Err(io::Error::other(cause));
            }
        };
        let number = self.number;
        self.number += breaks(&bytes) + dropped_breaks.unwrap_or(0);
        Ok(Some(Chunk { file: Arc::clone(&self.name), bytes, number, terminator, dropped_breaks }))
    }
}

impl Chunk {
    /// Those that are not blank.
    pub fn lines(&self) -> impl Iterator<Item = Line<'_>> {
        let mut rest = self.bytes.as_slice();
        let mut next = self.number;
        let finder = memmem::Finder::new(self.terminator);
        let mut dropped = self.dropped_breaks;
        let lines = std::iter::from_fn(move || {
            let end = finder.find(rest).map(|at| at + self.terminator.len());
            let whole;
            (whole, rest) = rest.split_at(end.unwrap_or(rest.len()));
            // Files that were joined may each have brought a mark.
            let text = whole.trim_ascii_start();
            let text = text.strip_prefix(BOM).unwrap_or(text);
            let number = next + breaks(whole.split_at(whole.len() - text.len()).0);
            let dropped = dropped.take();
            next += breaks(whole) + dropped.unwrap_or(0);
            (!whole.is_empty()).then(|| Line {
                number,
                bytes: dropped.is_none().then(|| text.trim_ascii()),
                may_be_cut: end.is_none() && self.terminator == LINE_END && text.starts_with(b"{"),
            })
        });
        lines.filter(|line| line.bytes.is_none_or(|bytes| !bytes.is_empty()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The number and the length of each line.
    fn lines(reader: impl Read + Send + 'static) -> Vec<(usize, Option<usize>)> {
        let mut log = Log::new("", Box::new(reader));
        let mut found = Vec::new();
        while let Some(chunk) = log.next_chunk().unwrap() {
            found.extend(chunk.lines().map(|line| (line.number, line.bytes.map(<[u8]>::len))));
        }
        found
    }

    #[test]
    fn a_line_ends_where_it_does_whatever_the_chunks() {
        for length in CHUNK_BYTES - 6..CHUNK_BYTES + 3 {
            let long = "x".repeat(length);
            let plain = format!("{long}\r\n\n{long}\nend");
            let expected = [(1, Some(length)), (3, Some(length)), (4, Some(3))];
            assert_eq!(lines(Cursor::new(plain)), expected);
            let indented = format!("{{\n{long}\n}}\n\n{{\n}}\n");
            assert_eq!(lines(Cursor::new(indented)), [(1, Some(length + 4)), (5, Some(3))]);
        }
    }

    #[test]
    fn an_endless_line_is_an_error() {
        let mut log = Log::new("", Box::new(Cursor::new("a\n").chain(io::repeat(b'x'))));
        assert_eq!(log.next_chunk().unwrap().unwrap().lines().count(), 1);
        let error = log.next_chunk().err().unwrap();
        assert_eq!(error.to_string(), "line 2 has no end within the limit of 256 MiB");
    }

    #[test]
    fn a_line_past_the_limit_is_not_kept_and_the_next_is() {
        let long = io::repeat(b'x').take(MAX_LINE_BYTES as u64 + (1 << 20));
        let text = Cursor::new("a\n").chain(long).chain(Cursor::new("\nbb\n"));
        assert_eq!(lines(text), [(1, Some(1)), (2, None), (3, Some(2))]);
    }
}
