//! `file` triggers. What was last seen is in the store, so a change made while the daemon was down
//! still counts.
//!
//! The system does not say who wrote a file, so a change made during one of the routine's own runs
//! is judged by `Seen::sort`.

use crate::daemon::catalog::Listener;
use crate::daemon::{Daemon, log};
use crate::error::{Result, failed};
use crate::pipeline::{self, Attempt, Entry};
use crate::routine::Trigger;
use crate::runner::{FileState, Target, intake, rename};
use crate::store::{Db, Filter, seen_files_key};
use crate::sys::files::Stamp;
use crate::sys::{clock, task, tree};
use crate::text::time::MILLISECOND;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::RangeInclusive;
use std::path::Path;
use std::rc::Rc;
use tracing::warn;

/// A change counts once two looks this far apart agree.
const DEBOUNCE: SignedDuration = SignedDuration::from_millis(500);
const MAX_VISITED: usize = 50_000;
/// No more runs than this in a row are started only by changes made during the run before.
const MAX_CHAIN: u32 = 5;

type Files = BTreeMap<String, Stamp>;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct Seen {
    globs: Vec<String>,
    files: Files,
    /// The last run's paths.
    payload: BTreeSet<String>,
    /// Taken for the routine's own writes. They ride along with the next event, in case they were
    /// not.
    held: BTreeSet<String>,
    /// How many runs in a row were started only by changes made during the run before.
    chain: u32,
    /// The routine has had a run that changed no watched file, so it is no habitual writer there.
    quiet: bool,
}

impl Seen {
    /// The files that are new or changed, and were the same at the `earlier` look.
    fn settled_changes(&self, files: &Files, earlier: &Files) -> Files {
        let is_still = files == earlier;
        let counts = |(path, stamp): &(&String, &Stamp)| {
            // A file that never stops changing must not hold up the others for ever.
            let has_waited = is_still || clock::since(stamp.changed_at()) > DEBOUNCE * 20;
            self.files.get(*path) != Some(stamp) && earlier.get(*path) == Some(stamp) && has_waited
        };
        files
            .iter()
            .filter(counts)
            .map(|(path, stamp)| (path.clone(), *stamp))
            .collect()
    }

    /// Splits changed paths into those that start a run and those that are held. Each comes with
    /// whether it changed during one of the routine's runs.
    fn sort(
        &mut self,
        changed: Vec<(String, bool)>,
        source: &str,
    ) -> (BTreeSet<String>, BTreeSet<String>) {
        let outside = changed.iter().any(|(_, during)| !during);
        self.quiet |= !self.payload.is_empty() && changed.iter().all(|(_, during)| !during);
        let is_own = |path: &str| {
            let (folder, name) = path.rsplit_once('/').unwrap_or((".", path));
            let writes_there = [">", "> ", "> \"", ">\"", "tee ", "touch "]
                .iter()
                .any(|verb| source.contains(&format!("{verb}{folder}/")));
            let is_derived = self.payload.iter().any(|given| {
                path.starts_with(&format!(
                    "{}.",
                    given.rsplit_once('.').map_or(&**given, |(stem, _)| stem)
                ))
            });
            // Its trigger names the folder once. A routine that never names it again hardly writes
            // there.
            let is_suspect = !self.quiet && source.matches(folder).count() > 1;
            let is_known =
                source.contains(name) || self.payload.contains(path) || self.held.contains(path);
            writes_there
                || is_derived
                || is_known
                || self.chain >= if is_suspect { 1 } else { MAX_CHAIN }
        };
        let (own, new): (Vec<_>, Vec<_>) = changed
            .into_iter()
            .partition(|(path, during)| *during && is_own(path));
        let [own, mut new] = [own, new].map(|paths| {
            paths
                .into_iter()
                .map(|(path, _)| path)
                .collect::<BTreeSet<_>>()
        });
        self.held.extend(own.iter().cloned());
        self.held.retain(|path| self.files.contains_key(path));
        if !new.is_empty() {
            self.chain = if outside { 0 } else { self.chain + 1 };
            new.append(&mut self.held);
            self.payload.clone_from(&new);
        }
        (new, own)
    }
}

pub fn listeners(daemon: &Daemon) -> Vec<Listener> {
    daemon
        .catalog
        .borrow()
        .listeners(|trigger| matches!(trigger, Trigger::File(_)))
}

pub async fn watch(daemon: Rc<Daemon>) {
    let mut last_look = HashMap::new();
    while let listeners @ [_, ..] = &listeners(&daemon)[..] {
        for listener in listeners {
            if let Err(error) = look(&daemon, listener, &mut last_look).await {
                warn!(
                    project = listener.project.name,
                    routine = listener.name,
                    "cannot watch its files: {error}"
                );
                clock::sleep(DEBOUNCE * 10).await;
            }
        }
        clock::sleep(DEBOUNCE).await;
    }
}

async fn look(
    daemon: &Daemon,
    listener: &Listener,
    last_look: &mut HashMap<String, Files>,
) -> Result<()> {
    let Listener {
        project,
        name,
        triggers,
    } = listener;
    let store = &daemon.runner.store;
    let key = seen_files_key(&project.name, name);
    let globs: Vec<String> = triggers
        .iter()
        .filter_map(Trigger::glob)
        .map(Into::into)
        .collect();
    let root = project.root.clone();
    let patterns = globs.clone();
    let files = task::off_thread(move || scan(&root, &patterns)).await?;
    let earlier = last_look
        .insert(key.clone(), files.clone())
        .unwrap_or_default();
    let stored = store
        .read()
        .meta(&key)?
        .and_then(|json| serde_json::from_str::<Seen>(&json).ok());
    let Some(mut seen) = stored.filter(|seen| seen.globs == globs) else {
        return take_baseline(
            daemon,
            listener,
            Seen {
                globs,
                files,
                ..Seen::default()
            },
        )
        .await;
    };
    let changed = seen.settled_changes(&files, &earlier);
    let nothing_went = seen.files.keys().all(|path| files.contains_key(path));
    if (changed.is_empty() && nothing_went)
        || !store.read().unfinished(&project.name, name)?.is_empty()
    {
        return Ok(());
    }
    let Some(target) = daemon.target(&project.name, name).await else {
        return Ok(());
    };
    let source = match &target.file {
        FileState::Valid(routine) if triggers.iter().all(|own| routine.triggers.contains(own)) => {
            with_scripts(&routine.sealed_source, &project.root)
        }
        FileState::Invalid => String::new(),
        // The next look has its new globs.
        FileState::Valid(_) | FileState::Missing => return Ok(()),
    };
    let working = working_times(store.read(), &target)?;
    let during_a_run = |stamp: &Stamp| {
        working
            .iter()
            .any(|span| span.contains(&stamp.changed_at()))
    };
    let sorted = changed
        .iter()
        .map(|(path, stamp)| (path.clone(), during_a_run(stamp)))
        .collect();
    seen.files.retain(|path, _| files.contains_key(path));
    seen.files.extend(changed);
    let (new, own) = seen.sort(sorted, &source);
    record(daemon, target, seen, new, own).await
}

/// What is there when a trigger first looks is no event. A renamed routine keeps what it had seen.
async fn take_baseline(daemon: &Daemon, listener: &Listener, baseline: Seen) -> Result<()> {
    let Some(target) = daemon.target(&listener.project.name, &listener.name).await else {
        return Ok(());
    };
    let key = seen_files_key(&target.project.name, &target.name);
    daemon
        .runner
        .store
        .write(move |db| {
            let FileState::Valid(routine) = &target.file else {
                return Ok(());
            };

            rename::recognise(db, routine)?;
            let stored = db
                .meta(&key)?
                .and_then(|json| serde_json::from_str::<Seen>(&json).ok());
            if stored.is_some_and(|seen| seen.globs == baseline.globs) {
                return Ok(());
            }
            db.set_meta(&key, &serde_json::json!(baseline).to_string())
        })
        .await
}

/// When the routine's recent steps ran. A run that waits for an approval writes nothing.
fn working_times(db: &Db, target: &Target) -> Result<Vec<RangeInclusive<Timestamp>>> {
    let mut spans = Vec::new();
    for run in db.runs(Filter::routine(&target.project.name, &target.name), 10)? {
        // A file's time may lag by a few milliseconds.
        let span = |attempt: Entry<&Attempt>| {
            Some(attempt.at - MILLISECOND * 10..=attempt.data.outcome.as_ref()?.finished_at)
        };
        spans.extend(db.journal(run.id)?.attempts().filter_map(span));
    }
    Ok(spans)
}

/// Stores what was seen, and in the same transaction the run for it.
async fn record(
    daemon: &Daemon,
    target: Target,
    seen: Seen,
    new: BTreeSet<String>,
    own: BTreeSet<String>,
) -> Result<()> {
    let store = &daemon.runner.store;
    let trigger = pipeline::Trigger::File;
    let key = seen_files_key(&target.project.name, &target.name);
    let remember = move |db: &Db| db.set_meta(&key, &serde_json::json!(seen).to_string());
    let routine = target.clone();
    if !new.is_empty() {
        let lines: String = new.iter().map(|path| format!("{path}\n")).collect();
        let event = daemon.event(trigger, lines.as_bytes(), None, &[]);
        let enqueue =
            move |db: &Db| remember(db).and_then(|()| intake::enqueue(db, &routine, event));
        daemon.announce(&target, trigger, &store.write(enqueue).await?);
    } else if !own.is_empty() {
        let paths = crate::text::excerpt(&Vec::from_iter(own).join(", "), 200);
        let reason = format!(
            "taken for its own writes, as they changed during its run; they go with the next \
             event: {paths}"
        );
        let skip = move |db: &Db| {
            remember(db)?;
            intake::skip(db, &routine.project, &routine.name, trigger, reason)
        };
        log::run(&store.write(skip).await?, None);
    } else {
        store.write(remember).await?;
    }
    Ok(())
}

/// A routine's source, and that of the scripts that it runs.
fn with_scripts(sealed: &str, root: &Path) -> String {
    let source = crate::text::mask::Mask::veil(sealed);
    let routine = crate::routine::Routine::parse(&source).ok();
    let scripts = routine
        .iter()
        .flat_map(|routine| routine.shell_lines())
        .flat_map(crate::text::shell::scripts);
    scripts
        .filter_map(|script| crate::sys::files::read_text(&root.join(script)).ok())
        .fold(source, |all, script| all + &script)
}

fn scan(root: &Path, globs: &[String]) -> Result<Files> {
    let mut files = Files::new();
    let mut visited = 0;
    for pattern in globs {
        let pattern = match (
            pattern.strip_prefix("~/"),
            crate::settings::home::user_home(),
        ) {
            (Some(rest), Ok(home)) => format!("{}/{rest}", home.display()),
            _ => pattern.clone(),
        };
        let glob = crate::text::glob::compile(&pattern).map_err(|problem| failed!("{problem}"))?;
        let start = crate::text::glob::fixed_part(&pattern);
        // With no wildcard it is one file, or a folder and all in it.
        let is_plain = glob.is_match(&start) && !pattern.contains('*');
        let depth = if is_plain || pattern.contains("**") {
            usize::MAX
        } else {
            Path::new(&pattern).components().count()
        };
        let mut visit = |path: &Path, metadata: &std::fs::Metadata| {
            visited += 1;
            let is_scratch = path != start
                && path.file_name().is_some_and(|name| {
                    name.to_string_lossy().starts_with(['.', '#'])
                        || name.to_string_lossy().ends_with('~')
                });
            if !metadata.is_dir() && !is_scratch && (is_plain || glob.is_match(path)) {
                files.insert(path.display().to_string(), metadata.into());
            }
            !is_scratch && path.components().count() < depth && visited < MAX_VISITED
        };
        match root.join(&start).metadata() {
            Ok(metadata) if !metadata.is_dir() => drop(visit(&start, &metadata)),
            _ => tree::walk(root, &start, &mut visit),
        }
    }
    if visited >= MAX_VISITED {
        Err(failed!(
            "its globs span more than {MAX_VISITED} files; narrow them"
        ))
    } else {
        Ok(files)
    }
}
