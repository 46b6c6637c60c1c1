//! Replaces known secret values with `[secret:NAME]`, in whole texts and in streams.

use aho_corasick::{AhoCorasick, MatchKind};
use std::sync::Arc;

/// Shorter values would match ordinary text, so they are not masked.
pub const MIN_MASKED: usize = 6;
/// The same, for one line of a value that has several.
const MIN_MASKED_LINE: usize = 20;

pub fn not_delivered(what: &str, name: &str) -> String {
    format!("{what} holds the value of the secret {name}, so it was not delivered")
}

#[derive(Clone, Default)]
pub struct Mask {
    /// Name and value.
    secrets: Arc<[(String, String)]>,
    /// Places in `secrets`, in the order of their values.
    sorted: Arc<[usize]>,
    longest: usize,
    finder: Option<AhoCorasick>,
}

impl Mask {
    pub fn new(secrets: impl Iterator<Item = (String, String)>) -> Self {
        let mut all = Vec::new();
        for (name, value) in secrets.filter(|(_, value)| value.len() >= MIN_MASKED) {
            let json = serde_json::Value::from(value.as_str()).to_string();
            let escaped = json[1..json.len() - 1].to_owned();
            // A shell may print a value's lines joined or apart.
            let lines = value
                .lines()
                .filter(|line| line.len() >= MIN_MASKED_LINE && *line != value);
            let lines: Vec<_> = lines.map(|line| (name.clone(), line.to_owned())).collect();
            all.extend([(name.clone(), value), (name, escaped)]);
            all.extend(lines);
        }
        all.dedup();
        let values = all.iter().map(|(_, value)| value);
        let build = || {
            AhoCorasick::builder()
                .match_kind(MatchKind::LeftmostLongest)
                .build(values)
                .ok()
        };
        let mut sorted: Vec<usize> = (0..all.len()).collect();
        sorted.sort_by_key(|place| &all[*place].1);
        Self {
            finder: (!all.is_empty()).then(build).flatten(),
            longest: all.iter().map(|(_, value)| value.len()).max().unwrap_or(0),
            sorted: sorted.into(),
            secrets: all.into(),
        }
    }

    /// The name of a secret that `text` holds.
    pub fn found_in(&self, text: impl AsRef<[u8]>) -> Option<&str> {
        Some(&self.secrets[self.finder.as_ref()?.find(text.as_ref())?.pattern()].0)
    }

    pub fn text(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.bytes(text.as_bytes())).into_owned()
    }

    pub fn bytes(&self, bytes: &[u8]) -> Vec<u8> {
        self.replace(bytes, bytes.len()).0
    }

    /// Masks a routine's source for the record, so that `unseal` gives it back whole. A routine
    /// holds no NUL.
    pub fn seal(&self, source: &str) -> String {
        let mut sealed = String::with_capacity(source.len());
        let mut done = 0;
        for found in self
            .finder
            .iter()
            .flat_map(|finder| finder.find_iter(source))
        {
            let (name, value) = &self.secrets[found.pattern()];
            if self.value(name) == Some(value) {
                sealed += &format!("{}\0{name}\0", &source[done..found.start()]);
                done = found.end();
            }
        }
        sealed + &source[done..]
    }

    /// A sealed source for showing: each secret stands as its name.
    pub fn veil(sealed: &str) -> String {
        let veil = |(index, part): (usize, &str)| {
            if index % 2 == 0 {
                part.to_owned()
            } else {
                format!("secret:{part}")
            }
        };
        sealed.split('\0').enumerate().map(veil).collect()
    }

    pub fn unseal(&self, sealed: &str) -> Result<String, String> {
        let open = |(index, part)| match index % 2 {
            0 => Ok(part),
            _ => self
                .value(part)
                .map(String::as_str)
                .ok_or_else(|| format!("it holds {part}, which is no longer set")),
        };
        sealed.split('\0').enumerate().map(open).collect()
    }

    fn value(&self, name: &str) -> Option<&String> {
        self.secrets
            .iter()
            .find(|(known, _)| known == name)
            .map(|(_, value)| value)
    }

    /// How many bytes at the end of `bytes` could be the start of a secret.
    fn open_end(&self, bytes: &[u8]) -> usize {
        let value = |place: &usize| self.secrets[*place].1.as_bytes();
        let begins_one = |length: &usize| {
            let end = &bytes[bytes.len() - length..];
            let next = self.sorted.partition_point(|place| value(place) <= end);
            self.sorted
                .get(next)
                .is_some_and(|place| value(place).starts_with(end))
        };
        (1..self.longest.min(bytes.len() + 1))
            .rev()
            .find(begins_one)
            .unwrap_or(0)
    }

    /// Masks the matches that start before `end`, and says how much of `bytes` that covered.
    fn replace(&self, bytes: &[u8], end: usize) -> (Vec<u8>, usize) {
        let mut out = Vec::with_capacity(bytes.len());
        let mut done = 0;
        for found in self
            .finder
            .iter()
            .flat_map(|finder| finder.find_iter(bytes))
            .take_while(|m| m.start() < end)
        {
            out.extend_from_slice(&bytes[done..found.start()]);
            out.extend_from_slice(
                format!("[secret:{}]", self.secrets[found.pattern()].0).as_bytes(),
            );
            done = found.end();
        }
        out.extend_from_slice(&bytes[done..end.max(done)]);
        (out, end.max(done))
    }
}

/// Holds back the end of a chunk for as long as it could be the start of a secret.
#[derive(Default)]
pub struct MaskStream {
    held: Vec<u8>,
    /// The name of the first secret that it has masked.
    pub found: Option<String>,
}

impl MaskStream {
    pub fn push(&mut self, mask: &Mask, chunk: &[u8]) -> Vec<u8> {
        self.held.extend_from_slice(chunk);
        self.found = self
            .found
            .take()
            .or_else(|| mask.found_in(&self.held).map(Into::into));
        let held = mask.open_end(&self.held);
        let (out, done) = mask.replace(&self.held, self.held.len() - held);
        self.held.drain(..done);
        out
    }

    pub fn finish(&mut self, mask: &Mask) -> Vec<u8> {
        mask.bytes(&std::mem::take(&mut self.held))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mask() -> Mask {
        Mask::new(
            [("A", "abcabc"), ("B", "abcabcXY")]
                .into_iter()
                .map(|(name, value)| (name.into(), value.into())),
        )
    }

    #[test]
    fn a_stream_is_masked_like_the_whole_text_wherever_it_is_split() {
        let mask = mask();
        let text = b"ababcabc abcabcXY abcab abcabcX";
        for size in 1..text.len() {
            let mut stream = MaskStream::default();
            let mut out: Vec<u8> = text
                .chunks(size)
                .flat_map(|chunk| stream.push(&mask, chunk))
                .collect();
            out.extend(stream.finish(&mask));
            assert_eq!(
                String::from_utf8(out).unwrap(),
                "ab[secret:A] [secret:B] abcab [secret:A]X"
            );
        }
    }

    #[test]
    fn a_sealed_source_holds_no_secret_and_opens_whole() {
        let sealed = mask().seal("run: curl abcabc [secret:A]");
        assert!(!sealed.contains("abcabc"));
        assert_eq!(
            mask().unseal(&sealed).unwrap(),
            "run: curl abcabc [secret:A]"
        );
    }
}
