//! Earlier outputs, as a later step gets them: in a variable, and in the file that its `_FILE`
//! names.

use crate::error::{At, Result, failed};
use crate::pipeline::Seq;
use crate::store::StoredOutput;
use crate::sys::files::Stamp;
use crate::sys::process::Launch;
use crate::sys::task;
use crate::text;
use crate::text::mask::Mask;
use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};

/// The most bytes that one placeholder may hold.
pub const MAX_INSERT: u64 = 16 << 20;
/// Linux allows 128 KiB for one variable, including its name.
const MAX_VARIABLE: u64 = (128 << 10) - 128;
/// macOS allows 1 MiB for all variables and arguments together.
const MAX_VARIABLES: u64 = 512 << 10;

/// The folder, within the run's, for copies that hold a secret.
pub const UNMASKED: &str = "unmasked";

#[derive(Clone)]
pub struct StepOutput {
    pub step: String,
    pub seq: Seq,
    pub stored: StoredOutput,
}

/// Outputs in order, with a line break between two where the first lacks one.
#[derive(Clone, Default)]
pub struct Joined(pub Vec<StepOutput>);

impl Joined {
    /// An upper bound on the joined size, in bytes.
    pub fn size(&self) -> u64 {
        self.0.iter().map(|output| output.stored.blob.len + 1).sum()
    }

    /// Returns the outputs with their secrets restored.
    pub fn unmasked(&self, mask: &Mask) -> Result<Self> {
        let mut outputs = self.clone();
        for output in &mut outputs.0 {
            output.stored = output.stored.unmasked(mask)?;
        }
        Ok(outputs)
    }

    fn is_masked(&self) -> bool {
        self.0
            .iter()
            .any(|output| output.stored.blob.masking.is_some())
    }

    fn visit(&self, mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut buffer = [0; 16 << 10];
        let mut last = b'\n';
        for StepOutput { stored, .. } in self.0.iter().filter(|output| output.stored.blob.len > 0) {
            if last != b'\n' {
                visit(b"\n")?;
            }
            let mut reader = stored.open()?;
            while let length @ 1.. = reader.read(&mut buffer).at("read", &stored.path)? {
                visit(&buffer[..length])?;
                last = buffer[length - 1];
            }
        }
        Ok(())
    }

    /// Returns the bytes for a variable, without NULs and trailing line breaks.
    pub fn value(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.visit(|chunk| {
            bytes.extend(chunk.iter().filter(|byte| **byte != 0));
            Ok(())
        })?;
        let last = bytes.iter().rposition(|byte| *byte != b'\n');
        bytes.truncate(last.map_or(0, |last| last + 1));
        Ok(bytes)
    }

    /// Like `value`, for a placeholder.
    pub fn text(&self) -> Result<String> {
        self.require_text()?;
        Ok(String::from_utf8_lossy(&self.value()?).into_owned())
    }

    pub fn require_text(&self) -> Result<()> {
        for StepOutput { step, stored, .. } in &self.0 {
            if text::is_binary(&stored.text(u64::MAX)?) {
                return Err(failed!(
                    "the output of {step} is no UTF-8 text; give a picture or a PDF to a model \
                     with \
                     `attachments`, and convert a text with iconv"
                ));
            }
        }
        Ok(())
    }

    /// Fails if a stored output has changed, so that only what was checked and approved is
    /// delivered.
    pub fn require_intact(&self) -> Result<()> {
        for StepOutput { step, stored, .. } in &self.0 {
            if !stored.is_intact()? {
                return Err(failed!(
                    "the output of {step} is no longer what was recorded; start a new run"
                ));
            }
        }
        Ok(())
    }

    fn file_name(&self) -> String {
        let numbers: String = self
            .0
            .iter()
            .map(|output| format!("{}-{:.8}.", output.seq, output.stored.blob.sha256))
            .collect();
        match numbers.len() {
            0 => "empty.txt".into(),
            1..100 => numbers + "txt",
            _ => format!("{}.txt", &text::sha256(numbers)[..16]),
        }
    }
}

/// The files behind `_FILE` variables. They are copies, so a command may move or change one, and
/// the record and the next command still have the original.
#[derive(Clone)]
pub struct OutputFiles {
    folder: PathBuf,
    /// Each file's stamp from when it was written. A file that a command changed is written again.
    written: Arc<Mutex<HashMap<PathBuf, Stamp>>>,
}

impl OutputFiles {
    pub fn new(folder: PathBuf) -> Self {
        Self {
            folder,
            written: Arc::default(),
        }
    }

    fn written(&self) -> MutexGuard<'_, HashMap<PathBuf, Stamp>> {
        self.written
            .lock()
            .unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    fn output_file(&self, outputs: &Joined, has_secrets: bool) -> Result<PathBuf> {
        let mut folder = self.folder.clone();
        if has_secrets {
            folder.push(UNMASKED);
            crate::sys::files::private_dir(&folder)?;
        }
        let path = folder.join(outputs.file_name());
        if let Some(stamp) = Stamp::of(&path) {
            if self.written().get(&path) == Some(&stamp) {
                return Ok(path);
            }
            std::fs::remove_file(&path).at("replace", &path)?;
        }
        outputs.require_intact()?;
        let mut file = File::create(&path).at("write", &path)?;
        outputs.visit(|chunk| file.write_all(chunk).at("write", &path))?;
        let stamp = Stamp::from(&file.metadata().at("read", &path)?);
        self.written().insert(path.clone(), stamp);
        Ok(path)
    }

    /// Removes the large copies and all that hold a secret, once the run rests or ends.
    pub async fn tidy(&self) {
        remove_unmasked(&self.folder);
        let written = std::mem::take(&mut *self.written());
        for (path, stamp) in written.into_iter().filter(|(_, stamp)| stamp.len > 1 << 20) {
            let remove = move || std::fs::remove_file(&path).at("remove", &path);
            let _ = task::off_thread_if_large(stamp.len, remove).await;
        }
    }
}

pub fn remove_unmasked(run_dir: &std::path::Path) {
    let _ = std::fs::remove_dir_all(run_dir.join(UNMASKED));
}

#[derive(Clone)]
pub struct OutputVariables {
    pub files: OutputFiles,
    pub variables: Vec<(String, Joined)>,
    /// The mask that restores the outputs' secrets. It is set only for the user's own commands.
    pub unmask_with: Option<Mask>,
}

impl OutputVariables {
    /// Sets each variable that fits in the environment, and every `_FILE`. Returns a note for each
    /// that does not fit, or an error if one of the shell `lines` seems to read it.
    pub async fn add_to(&self, launch: &mut Launch, lines: &[&str]) -> Result<Vec<String>> {
        let size = self.size();
        let variables = self.clone();
        let lines: Vec<String> = lines.iter().map(|line| (*line).into()).collect();
        let mut extended = launch.clone();
        let set = move || {
            variables
                .set(&mut extended, &lines)
                .map(|notes| (extended, notes))
        };
        let (extended, notes) = task::off_thread_if_large(size, set).await?;
        *launch = extended;
        Ok(notes)
    }

    fn size(&self) -> u64 {
        self.variables
            .iter()
            .map(|(_, outputs)| outputs.size())
            .sum()
    }

    fn set(mut self, launch: &mut Launch, lines: &[String]) -> Result<Vec<String>> {
        let all_fit = self.size() <= MAX_VARIABLE;
        let code = if all_fit {
            Default::default()
        } else {
            launch.code_of(lines)
        };
        // Variables that the command is known to read get the space first.
        self.variables
            .sort_by_cached_key(|(name, _)| code.place_of(name).is_none());
        let mut room = MAX_VARIABLES;
        let mut notes = Vec::new();
        for (name, mut outputs) in self.variables {
            let mut has_secrets = false;
            if let Some(mask) = &self.unmask_with {
                has_secrets = outputs.is_masked();
                outputs = outputs.unmasked(mask)?;
            }
            let file = self.files.output_file(&outputs, has_secrets)?;
            let size = outputs.size();
            let too_big = || {
                format!(
                    "${name} is {}, too big for the environment",
                    text::size(size)
                )
            };
            if size <= MAX_VARIABLE.min(room) {
                room -= size;
                launch.set(&name, OsString::from_vec(outputs.value()?));
            } else if let Some(place) = code.place_of(&name) {
                let file = file.display();
                return Err(failed!(
                    "{}, and {place} uses it; read the file ${name}_FILE instead ({file})",
                    too_big()
                ));
            } else {
                notes.push(format!("{}, so it ran with only ${name}_FILE", too_big()));
            }
            launch.set(format!("{name}_FILE"), file);
        }
        Ok(notes)
    }
}
