//! Reads a log line by line, and resumes from the same position when the log has grown.

use super::find::Found;
use super::log::{Key, Log, Reading, key};
use super::{Client, claude, codex};
use crate::sys::files::Stamp;
use crate::text;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::Path;

/// Longer lines are skipped. They hold images and tool output, never a model's reply.
const MAX_LINE: u64 = 8 << 20;
const BUFFER: usize = 256 << 10;

#[derive(Clone, Default, PartialEq)]
pub struct PassedOver {
    unknown: u64,
    damaged: u64,
    too_long: u64,
    unfinished: u64,
    unreadable_files: u64,
}

enum Parser {
    Claude(claude::Parser),
    Codex(codex::Parser),
}

pub struct Followed {
    parser: Parser,
    pub passed_over: PassedOver,
    stamp: Stamp,
    /// Where the last whole line ends.
    offset: u64,
    /// A hash of the bytes just before `offset`, to detect that a client has rewritten the file.
    check: Option<Key>,
}

impl PassedOver {
    pub fn add(&mut self, other: &Self) {
        self.unknown += other.unknown;
        self.damaged += other.damaged;
        self.too_long += other.too_long;
        self.unfinished += other.unfinished;
        self.unreadable_files += other.unreadable_files;
    }

    pub fn in_words(&self) -> Option<String> {
        let kinds = [
            (self.unknown, "line", " of an unknown type".into()),
            (self.damaged, "damaged line", String::new()),
            (
                self.too_long,
                "line",
                format!(" over {}", text::size(MAX_LINE)),
            ),
            (self.unfinished, "unfinished line", String::new()),
            (
                self.unreadable_files,
                "file",
                " that could not be read to the end".into(),
            ),
        ];
        let met = kinds.into_iter().filter(|(count, ..)| *count > 0);
        let words: Vec<String> = met
            .map(|(count, noun, rest)| text::count(count, noun) + &rest)
            .collect();
        (!words.is_empty()).then(|| format!("passed over {}", words.join(", ")))
    }
}

fn check_before(path: &Path, offset: u64) -> Option<Key> {
    let mut bytes = vec![0; offset.min(4096) as usize];
    let start = offset - bytes.len() as u64;
    File::open(path)
        .ok()?
        .read_exact_at(&mut bytes, start)
        .ok()?;
    Some(key(bytes))
}

impl Followed {
    pub fn read_on(known: Option<Self>, found: &Found) -> Self {
        let mut followed = match known {
            Some(known) if known.stamp == found.stamp => known,
            Some(known) if known.has_only_grown(found) => known.read(found),
            _ => Self::new(found).read(found),
        };
        if let Parser::Claude(parser) = &mut followed.parser {
            parser.read_sidecar(&found.path);
        }
        followed
    }

    pub fn log(&self) -> &Log {
        match &self.parser {
            Parser::Claude(parser) => &parser.log,
            Parser::Codex(parser) => &parser.log,
        }
    }

    fn new(found: &Found) -> Self {
        let parser = match found.client {
            Client::ClaudeCode => Parser::Claude(claude::Parser::new(found)),
            Client::Codex => Parser::Codex(codex::Parser::new(found)),
        };
        Self {
            parser,
            passed_over: PassedOver::default(),
            stamp: found.stamp,
            offset: 0,
            check: None,
        }
    }

    fn has_only_grown(&self, found: &Found) -> bool {
        self.stamp.inode == found.stamp.inode
            && self.stamp.len < found.stamp.len
            && self.check.is_some()
            && self.check == check_before(&found.path, self.offset)
    }

    fn read(mut self, found: &Found) -> Self {
        self.stamp = found.stamp;
        self.passed_over.unfinished = 0;
        self.passed_over.unreadable_files = self.read_file(&found.path).is_err().into();
        let PassedOver {
            damaged,
            too_long,
            unreadable_files,
            ..
        } = self.passed_over;
        let log = match &mut self.parser {
            Parser::Claude(parser) => &mut parser.log,
            Parser::Codex(parser) => &mut parser.log,
        };
        log.has_gaps = damaged + too_long + unreadable_files > 0;
        self
    }

    fn read_file(&mut self, path: &Path) -> io::Result<()> {
        let mut file = BufReader::with_capacity(BUFFER, File::open(path)?);
        if path.extension().is_some_and(|ending| ending == "zst") {
            while !file.fill_buf()?.is_empty() {
                let frame =
                    ruzstd::decoding::StreamingDecoder::new(&mut file).map_err(io::Error::other)?;
                self.read_lines(BufReader::with_capacity(BUFFER, frame))?;
            }
            return Ok(());
        }
        file.seek(SeekFrom::Start(self.offset))?;
        self.read_lines(file)?;
        self.check = check_before(path, self.offset);
        Ok(())
    }

    fn read_lines(&mut self, mut source: impl BufRead) -> io::Result<()> {
        let mut line = Vec::new();
        loop {
            line.clear();
            let mut length = (&mut source).take(MAX_LINE).read_until(b'\n', &mut line)? as u64;
            let is_whole = line.ends_with(b"\n");
            if length == 0 {
                return Ok(());
            } else if length == MAX_LINE && !is_whole {
                length += source.skip_until(b'\n')? as u64;
                self.passed_over.too_long += 1;
            } else {
                match self.read_line(&line) {
                    Reading::Understood => {}
                    Reading::UnknownType => self.passed_over.unknown += 1,
                    Reading::Damaged if is_whole => self.passed_over.damaged += 1,
                    Reading::Damaged => {
                        self.passed_over.unfinished += 1;
                        return Ok(());
                    }
                }
            }
            self.offset += length;
        }
    }

    fn read_line(&mut self, line: &[u8]) -> Reading {
        match (&mut self.parser, line.trim_ascii()) {
            (_, []) => Reading::Understood,
            (Parser::Claude(parser), line) => parser.read(line),
            (Parser::Codex(parser), line) => parser.read(line),
        }
    }
}
