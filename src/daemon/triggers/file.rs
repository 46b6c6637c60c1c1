//! `file` triggers. What was last seen is in the store, so a change made while the daemon was down still counts.
//!
//! The system does not say who wrote a file, so a change made during one of the routine's own runs is judged by
//! `Seen::sort`.

use crate::daemon::catalog::Listener;
use crate::daemon::{Daemon, log};
use crate::error::{Result, failed};
use crate::pipeline::{Phase, Status};
use crate::routine::Trigger;
use crate::store;
use crate::store::{Filter, Run};
use crate::sys::clock::Millis;
use crate::sys::files::Stamp;
use crate::sys::{clock, tree};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;
use std::rc::Rc;
use tracing::warn;

/// A change counts once two looks this far apart agree.
const DEBOUNCE: Millis = 500;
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
    /// Taken for the routine's own writes. They ride along with the next event, in case they were not.
    held: BTreeSet<String>,
    /// How many runs in a row were started only by changes made during the run before.
    chain: u32,
    /// The routine has had a run that changed no watched file, so it is no habitual writer there.
    quiet: bool,
}

impl Seen {
    /// Splits changed paths into those that start a run and those that are held. Each comes with whether it
    /// changed during one of the routine's runs.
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
            // Its trigger names the folder once. A routine that never names it again hardly writes there.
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
                    project = listener.subject.project,
                    routine = listener.subject.name,
                    "cannot watch its files: {error}"
                );
                clock::sleep(10 * DEBOUNCE).await;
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
    let (subject, store) = (listener.subject.clone(), &daemon.runner.store);
    let key = format!("files.{}/{}", subject.project, subject.name);
    let globs: Vec<String> = listener
        .triggers
        .iter()
        .filter_map(|trigger| {
            if let Trigger::File(glob) = trigger {
                Some(glob.clone())
            } else {
                None
            }
        })
        .collect();
    let (root, patterns) = (listener.root.clone(), globs.clone());
    let files = tokio::task::spawn_blocking(move || scan(&root, &patterns))
        .await
        .map_err(|error| failed!("{error}"))??;
    let earlier = last_look
        .insert(key.clone(), files.clone())
        .unwrap_or_default();
    let stored = store
        .read()
        .meta(&key)?
        .and_then(|json| serde_json::from_str::<Seen>(&json).ok())
        .filter(|seen| seen.globs == globs);
    let Some(mut seen) = stored else {
        return store
            .write(move |db| {
                db.set_meta(
                    &key,
                    &serde_json::json!(Seen {
                        globs,
                        files,
                        ..Seen::default()
                    })
                    .to_string(),
                )
            })
            .await;
    };
    let is_new = |(path, stamp): &(&String, &Stamp)| seen.files.get(*path) != Some(stamp);
    // A file that never stops changing must not hold up the others for ever.
    let is_settled = |(path, stamp): &(&String, &Stamp)| {
        earlier.get(*path) == Some(stamp)
            && (files == earlier || clock::now() - stamp.changed / 1_000_000 > 20 * DEBOUNCE)
    };
    let changed: Vec<_> = files.iter().filter(is_new).filter(is_settled).collect();
    let nothing_went = seen.files.keys().all(|path| files.contains_key(path));
    if (changed.is_empty() && nothing_went)
        || !store
            .read()
            .in_progress(&subject.project, &subject.name)?
            .is_empty()
    {
        return Ok(());
    }
    let runs = store.read().runs(
        Filter {
            project: Some(&subject.project),
            routine: Some(&subject.name),
            ..Filter::default()
        },
        10,
    )?;
    let steps = runs
        .iter()
        .map(|run| store.read().steps(run.id))
        .collect::<Result<Vec<_>>>()?
        .concat();
    // By steps, since a run that waits for an approval writes nothing. File times may lag by a few milliseconds.
    let working = steps
        .iter()
        .filter(|step| !matches!(step.phase, Phase::Approval | Phase::Trigger));
    let during = |at: Millis| {
        working.clone().any(|step| {
            step.finished_at
                .is_some_and(|end| (step.started_at - 10..=end).contains(&at))
        })
    };
    seen.files.retain(|path, _| files.contains_key(path));
    seen.files.extend(
        changed
            .iter()
            .map(|(path, stamp)| ((*path).clone(), **stamp)),
    );
    let changed = changed
        .into_iter()
        .map(|(path, stamp)| (path.clone(), during(stamp.changed / 1_000_000)))
        .collect();
    let (new, own) = seen.sort(
        changed,
        &with_scripts(&subject.sealed_source, &listener.root),
    );

    let lines: String = new.iter().map(|path| format!("{path}\n")).collect();
    let event =
        (!new.is_empty()).then(|| daemon.event(store::Trigger::File, lines.as_bytes(), None, &[]));
    let (enqueued, skipped) = store
        .write(move |db| {
            db.set_meta(&key, &serde_json::json!(seen).to_string())?;
            let now = clock::now();
            let mut skipped = Run::new(&subject.project, &subject.name, store::Trigger::File, now)?;
            let paths = crate::text::excerpt(&Vec::from_iter(own).join(", "), 200);
            skipped.reason = Some(format!(
                "taken for its own writes, as they changed during its run; they go with the next event: {paths}"
            ));
            skipped.end(Status::Skipped, now);
            let skipped = (event.is_none() && !paths.is_empty()).then(|| db.insert_run(skipped)).transpose()?;
            Ok((event.map(|event| db.enqueue(&subject, event, now)).transpose()?, skipped))
        })
        .await?;
    enqueued.inspect(|enqueued| daemon.announce(&listener.subject, store::Trigger::File, enqueued));
    skipped.inspect(|run| log::run(run, None));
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
    let (mut files, mut visited) = (Files::new(), 0);
    for pattern in globs {
        let pattern = match (
            pattern.strip_prefix("~/"),
            crate::settings::home::user_home(),
        ) {
            (Some(rest), Ok(home)) => format!("{}/{rest}", home.display()),
            _ => pattern.clone(),
        };
        let (glob, start) = (
            crate::text::glob::compile(&pattern).map_err(|problem| failed!("{problem}"))?,
            crate::text::glob::fixed_part(&pattern),
        );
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
