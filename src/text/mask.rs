//! Replaces known secret values with `[secret:NAME]`, in whole texts and in streams.

use aho_corasick::{AhoCorasick, MatchKind};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// Shorter values would match ordinary text, so they are not masked.
pub const MIN_MASKED: usize = 6;
/// A single line of a multi-line value is masked by itself only if it is at least this long.
const MIN_MASKED_LINE: usize = 20;

pub fn not_delivered(what: &str, name: &str) -> String {
    format!("{what} holds the value of the secret {name}, so it was not delivered")
}

/// The data needed to unmask a text, given the same secrets. It contains no secret itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Masking {
    /// The digest of the text before masking.
    pub sha256: String,
    pub markers: Vec<Marker>,
}

/// One `[secret:NAME]` that stands in place of a secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Marker {
    /// The marker's offset in the masked text.
    at: usize,
    pub name: String,
    /// Which of the secret's forms it replaces: the value, a JSON escape, or one of its lines.
    form: usize,
}

/// The masked form of a text, or of the next piece of a stream.
#[derive(Default)]
pub struct Masked {
    pub bytes: Vec<u8>,
    pub markers: Vec<Marker>,
    /// The original bytes, before masking. Empty if nothing was masked.
    pub exact: Vec<u8>,
}

fn marker_of(name: &str) -> String {
    format!("[secret:{name}]")
}

#[derive(Clone, Default)]
pub struct Mask {
    /// The name and the text of each form of each secret.
    secrets: Arc<[(String, String)]>,
    /// Indices into `secrets`, sorted by value.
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
            // A shell may print a value's lines joined or apart, so each long line is masked by
            // itself too.
            let lines = value
                .lines()
                .filter(|line| line.len() >= MIN_MASKED_LINE && *line != value);
            let lines: Vec<_> = lines.map(|line| (name.clone(), line.to_owned())).collect();
            // PHP's JSON also escapes a slash.
            let with_slashes = escaped.replace('/', "\\/");
            all.extend([value, escaped, with_slashes].map(|form| (name.clone(), form)));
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

    /// Returns the name of the first secret that occurs in `text`, if any does.
    pub fn found_in(&self, text: impl AsRef<[u8]>) -> Option<&str> {
        Some(&self.secrets[self.finder.as_ref()?.find(text.as_ref())?.pattern()].0)
    }

    pub fn text(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.bytes(text.as_bytes())).into_owned()
    }

    pub fn bytes(&self, bytes: &[u8]) -> Vec<u8> {
        self.replace(bytes, bytes.len()).0.bytes
    }

    /// Returns the masked bytes, and the `Masking` that `unmask` needs to restore them. The
    /// `Masking` is `None` if the bytes held no secret.
    pub fn reversibly(&self, bytes: &[u8]) -> (Vec<u8>, Option<Masking>) {
        let (masked, _) = self.replace(bytes, bytes.len());
        let masking = (!masked.markers.is_empty()).then(|| Masking {
            sha256: super::sha256(bytes),
            markers: masked.markers,
        });
        (masked.bytes, masking)
    }

    /// Restores the original bytes. Returns `None` if one of their secrets has since been changed
    /// or removed.
    pub fn unmask(&self, masked: &[u8], masking: &Masking) -> Option<Vec<u8>> {
        let mut exact = Vec::with_capacity(masked.len());
        let mut done = 0;
        for marker in &masking.markers {
            let mut forms = self.secrets.iter().filter(|(name, _)| *name == marker.name);
            exact.extend_from_slice(masked.get(done..marker.at)?);
            exact.extend_from_slice(forms.nth(marker.form)?.1.as_bytes());
            done = marker.at + marker_of(&marker.name).len();
        }
        exact.extend_from_slice(masked.get(done..)?);
        (super::sha256(&exact) == masking.sha256).then_some(exact)
    }

    /// Replaces each secret in a routine's source with the token `\0NAME\0`, for storage.
    /// `restore_secrets` reverses this exactly, since a routine contains no NUL.
    pub fn tokenize_secrets(&self, source: &str) -> String {
        let mut tokenized = String::with_capacity(source.len());
        let mut done = 0;
        for found in self
            .finder
            .iter()
            .flat_map(|finder| finder.find_iter(source))
        {
            let (name, value) = &self.secrets[found.pattern()];
            if self.value(name) == Some(value) {
                tokenized += &format!("{}\0{name}\0", &source[done..found.start()]);
                done = found.end();
            }
        }
        tokenized + &source[done..]
    }

    /// Formats a tokenized source for display, with each token shown as `secret:NAME`.
    pub fn redact(tokenized: &str) -> String {
        let redact = |(index, part): (usize, &str)| {
            if index % 2 == 0 {
                part.to_owned()
            } else {
                format!("secret:{part}")
            }
        };
        tokenized.split('\0').enumerate().map(redact).collect()
    }

    pub fn restore_secrets(&self, tokenized: &str) -> Result<String, String> {
        let open = |(index, part)| match index % 2 {
            0 => Ok(part),
            _ => self
                .value(part)
                .map(String::as_str)
                .ok_or_else(|| format!("it holds {part}, which is no longer set")),
        };
        tokenized.split('\0').enumerate().map(open).collect()
    }

    pub fn value(&self, name: &str) -> Option<&String> {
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

    /// Masks the matches that start before `end`. Also returns how many input bytes were consumed.
    fn replace(&self, bytes: &[u8], end: usize) -> (Masked, usize) {
        let mut masked = Masked::default();
        let mut done = 0;
        for found in self
            .finder
            .iter()
            .flat_map(|finder| finder.find_iter(bytes))
            .take_while(|m| m.start() < end)
        {
            let (name, _) = &self.secrets[found.pattern()];
            let earlier = self.secrets[..found.pattern().as_usize()].iter();
            masked.bytes.extend_from_slice(&bytes[done..found.start()]);
            masked.markers.push(Marker {
                at: masked.bytes.len(),
                name: name.clone(),
                form: earlier.filter(|(other, _)| other == name).count(),
            });
            masked.bytes.extend_from_slice(marker_of(name).as_bytes());
            done = found.end();
        }
        let end = end.max(done);
        masked.bytes.extend_from_slice(&bytes[done..end]);
        if !masked.markers.is_empty() {
            masked.exact = bytes[..end].into();
        }
        (masked, end)
    }
}

/// Masks a stream chunk by chunk. It buffers the end of a chunk while that could be the start of a
/// secret.
#[derive(Default)]
pub struct MaskStream {
    held: Vec<u8>,
    /// How many bytes have been output so far. Markers' offsets count from the start of the output.
    given: usize,
    /// The name of the first secret that was found in the stream.
    pub found: Option<String>,
}

impl MaskStream {
    pub fn push(&mut self, mask: &Mask, chunk: &[u8]) -> Masked {
        self.held.extend_from_slice(chunk);
        if self.found.is_none() {
            self.found = mask.found_in(&self.held).map(Into::into);
        }
        self.give_out(mask, self.held.len() - mask.open_end(&self.held))
    }

    pub fn finish(&mut self, mask: &Mask) -> Masked {
        self.give_out(mask, self.held.len())
    }

    fn give_out(&mut self, mask: &Mask, end: usize) -> Masked {
        let (mut masked, done) = mask.replace(&self.held, end);
        self.held.drain(..done);
        for marker in &mut masked.markers {
            marker.at += self.given;
        }
        self.given += masked.bytes.len();
        masked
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
            let mut pieces: Vec<Masked> = text
                .chunks(size)
                .map(|chunk| stream.push(&mask, chunk))
                .collect();
            pieces.push(stream.finish(&mask));
            let bytes: Vec<u8> = pieces
                .iter()
                .flat_map(|piece| piece.bytes.clone())
                .collect();
            assert_eq!(bytes, b"ab[secret:A] [secret:B] abcab [secret:A]X");
            let markers: Vec<Marker> = pieces.into_iter().flat_map(|piece| piece.markers).collect();
            assert_eq!(markers, mask.reversibly(text).1.unwrap().markers);
        }
    }

    #[test]
    fn every_form_of_a_secret_is_given_back_while_the_secret_stays_the_same() {
        let with = |value: &str| Mask::new([("KEY".into(), value.into())].into_iter());
        let value = "a \"quoted\" line of some length\nand a second line of some length";
        let text = format!("[secret:KEY] {value} {value:?} and a second line of some length!");
        let (masked, masking) = with(value).reversibly(text.as_bytes());
        let masking = masking.unwrap();
        assert_eq!(
            &*masked,
            b"[secret:KEY] [secret:KEY] \"[secret:KEY]\" [secret:KEY]!"
        );
        assert_eq!(
            with(value).unmask(&masked, &masking),
            Some(text.into_bytes())
        );
        assert_eq!(
            with(&value.replace('a', "b")).unmask(&masked, &masking),
            None
        );
        assert_eq!(Mask::default().unmask(&masked, &masking), None);
    }

    #[test]
    fn a_tokenized_source_holds_no_secret_and_is_restored_whole() {
        let tokenized = mask().tokenize_secrets("run: curl abcabc [secret:A]");
        assert!(!tokenized.contains("abcabc"));
        assert_eq!(
            mask().restore_secrets(&tokenized).unwrap(),
            "run: curl abcabc [secret:A]"
        );
    }
}
