//! The projects in examples/, which the binary holds for `routine add --from`.

use crate::error::{Result, invalid};
use crate::settings::project::Project;
use crate::settings::routine_files;
use crate::sys::files;
use crate::text;
use std::path::PathBuf;

pub struct Example {
    pub name: &'static str,
    pub routine: &'static str,
    cases: &'static str,
    /// The scripts and other files that the routine or its cases need, by path. Sample data that
    /// they can do without stays out of a user's project.
    files: &'static [(&'static str, &'static str)],
}

macro_rules! example {
    ($name:literal $(, $file:literal)*) => {
        Example {
            name: $name,
            routine: include_str!(concat!("../../examples/", $name, "/routines/", $name, ".yaml")),
            cases: include_str!(concat!(
                "../../examples/", $name, "/routines/tests/", $name, ".yaml"
            )),
            files: &[$(($file, include_str!(concat!("../../examples/", $name, "/", $file)))),*],
        }
    };
}

pub const EXAMPLES: &[Example] = &[
    example!("agent-digest"),
    example!("article-digest"),
    example!("daily-weather", "weather.sh"),
    example!("feed-digest"),
    example!("fix-the-tests"),
    example!("inbox-triage"),
    example!(
        "library-sweep",
        "scripts/sweep.py",
        "wanted.txt",
        "catalogue/journeys.txt",
        "catalogue/sea-stories.txt",
        "catalogue/seasons.txt",
        "library/first-shelf.txt"
    ),
    example!("morning-briefing"),
    example!("nightly-backup"),
    example!("page-watch"),
    example!("receipts", "routines/tests/receipt.pdf"),
    example!("release-notes", "scripts/release.py"),
    example!(
        "weekly-post",
        "post.schema.json",
        "scripts/announce.py",
        "scripts/blog.py",
        "scripts/check_links.py"
    ),
];

/// A file of an example that a project does not have yet.
pub struct NewFile {
    pub path: PathBuf,
    text: &'static str,
}

impl Example {
    pub fn named(name: &str) -> Result<&'static Self> {
        let found = EXAMPLES.iter().find(|example| example.name == name);
        found.ok_or_else(|| {
            let names = Vec::from_iter(EXAMPLES.iter().map(|example| example.name));
            invalid!(
                "there is no example `{name}`; {}",
                text::suggest(name, &names)
            )
        })
    }

    /// Returns the files to write beside a routine called `name`. Fails if the project has another
    /// file under one of their paths, since the routine would use that.
    pub fn new_files(&self, project: &Project, name: &str) -> Result<Vec<NewFile>> {
        if project.is_personal() && !self.files.is_empty() {
            return Err(invalid!(
                "{} comes with files of its own; make a folder for it with `apx init DIR`, and \
                 add it there",
                self.name
            ));
        }
        let cases = (
            routine_files::cases_file(&project.routines(), name),
            self.cases,
        );
        let others = self
            .files
            .iter()
            .map(|(path, text)| (project.root.join(path), *text));
        let mut new = Vec::new();
        for (path, text) in others.chain([cases]) {
            match files::read_optional(&path)? {
                None => new.push(NewFile { path, text }),
                Some(present) if present == text => {}
                Some(_) => {
                    return Err(invalid!(
                        "{} differs from the example's file, so nothing was written; move it \
                         away first",
                        path.display()
                    ));
                }
            }
        }
        Ok(new)
    }
}

impl NewFile {
    pub fn write(&self) -> Result<()> {
        let mode = if self.text.starts_with("#!") {
            0o755
        } else {
            0o644
        };
        files::write_atomic(&self.path, self.text.as_bytes(), mode)
    }
}
