//! Restores a home from a backup. Everything is unpacked and checked before the home is touched.
//!
//! The original home may have gone on working after the backup, so no unfinished work resumes
//! automatically.

use super::manifest::{DIGEST, Hashing, MANIFEST, Manifest, manifest};
use crate::error::{At, Error, Result, StoreError, failed, invalid};
use crate::pipeline::problem::{Fact, Subject};
use crate::pipeline::{Pause, RunId, recover};
use crate::runner::{commit, problems};
use crate::settings::home::Home;
use crate::store::Tx;
use crate::store::{Filter, PauseScope, Reader, Store};
use crate::sys::files::{self, ScratchFolder};
use crate::sys::process::lock::DaemonLock;
use crate::sys::{clock, tree};
use sha2::{Digest, Sha256};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf};

pub struct Restored {
    pub manifest: Manifest,
    pub settled: Quarantined,
    /// The folder to which the files that were in the way were moved.
    pub replaced: Option<PathBuf>,
}

pub struct Quarantined {
    /// The runs that are now `unknown`.
    pub in_doubt: Vec<RunId>,
    /// The project and name of each routine that was paused because it has `items`.
    pub paused: Vec<(String, String)>,
}

pub async fn restore(home: &Home, backup: &Path) -> Result<Restored> {
    let manifest = manifest(backup)?;
    require_unused(home)?;
    // Unpack in the nearest existing folder. That is on the home's own disk, and a refusal then
    // leaves no new folder behind.
    let nearest = home.state.ancestors().find(|folder| folder.is_dir());
    let scratch = ScratchFolder::within(nearest.unwrap_or(Path::new("/")))?;
    let damaged = |why: String| {
        invalid!(
            "{} is cut off or damaged ({why}); nothing was changed",
            backup.display()
        )
    };
    unpack(backup, &scratch).map_err(|error| {
        if crate::error::is_shortage(&error) {
            failed!(
                "cannot unpack {}: {error}; nothing was changed",
                backup.display()
            )
        } else {
            damaged(error.to_string())
        }
    })?;
    let settled = settle(home, &scratch, &manifest).await?;
    let _no_daemon = DaemonLock::acquire(&home.state)?;
    require_no_history(home)?;
    let replaced = move_in(home, &scratch)?;
    Ok(Restored {
        manifest,
        settled,
        replaced,
    })
}

fn require_unused(home: &Home) -> Result<()> {
    if DaemonLock::holder(&home.state).is_some() {
        return Err(failed!(
            "this home is in use: its daemon is running; stop it with `apx daemon stop`"
        ));
    }
    require_no_history(home)
}

/// Fails if the home has runs. They are never replaced, since they record what was delivered after
/// the backup.
fn require_no_history(home: &Home) -> Result<()> {
    let path = home.state.join("apx.db");
    let has_runs = || {
        let db = Reader::open(&home.state)?;
        db.check_integrity()?;
        db.runs(Filter::default(), 1).map(|runs| !runs.is_empty())
    };
    match path.exists().then(has_runs) {
        None | Some(Ok(false) | Err(Error::Store(StoreError::Damaged { .. }))) => Ok(()),
        Some(Ok(true)) => Err(failed!(
            "this home is in use: it has runs of its own; restore into another APX_HOME, or first \
             move {} away",
            path.display()
        )),
        Some(Err(error)) => Err(error),
    }
}

fn unpack(backup: &Path, into: &Path) -> io::Result<()> {
    let mut archive = tar::Archive::new(io::BufReader::new(File::open(backup)?));
    let mut digest = Sha256::new();
    for entry in archive.entries()? {
        let mut entry = entry?;
        let name = entry.path()?.into_owned();
        if name == Path::new(DIGEST) {
            let mut stated = String::new();
            entry.by_ref().take(100).read_to_string(&mut stated)?;
            let is_whole =
                stated == hex::encode(digest.finalize()) && into.join("state/apx.db").exists();
            return if is_whole {
                Ok(())
            } else {
                Err(io::Error::other("its digest is wrong"))
            };
        }
        if !is_expected(&name) || !entry.header().entry_type().is_file() {
            return Err(io::Error::other(
                "it holds something that apx does not put there",
            ));
        }
        let path = into.join(&name);
        fs::create_dir_all(path.parent().unwrap_or(into))?;
        let mode = entry.header().mode()? & 0o700 | 0o600;
        let mut file = File::options()
            .write(true)
            .create_new(true)
            .mode(mode)
            .open(path)?;
        digest.update(name.as_os_str().as_encoded_bytes());
        io::copy(&mut Hashing(entry, &mut digest), &mut file)?;
        file.sync_all()?;
    }
    Err(io::Error::other("its end is missing"))
}

fn is_expected(name: &Path) -> bool {
    let places = [
        MANIFEST,
        "state/apx.db",
        "state/runs",
        "state/memory",
        // Store format 2 has these, and its upgrade reads them.
        "state/holds",
        "config/config.yaml",
        "config/secrets.env",
        "config/routines",
    ];
    let stays_inside = name
        .components()
        .all(|part| matches!(part, Component::Normal(_)));
    stays_inside && places.iter().any(|place| name.starts_with(place))
}

/// Returns the routines that have listed items before, or whose files now have `items`.
fn routines_with_items(home: &Home, unpacked: &Path, db: &Reader) -> Result<Vec<(String, String)>> {
    let mut routines = db.item_sources()?;
    for project in db.projects(home)? {
        let folder = if project.is_personal() {
            unpacked.join("config/routines")
        } else {
            project.routines()
        };
        let with_items = |name: &str, loaded: Result<crate::settings::routine_files::Loaded>| {
            loaded
                .ok()?
                .routine
                .source()
                .map(|_| (project.name.clone(), name.to_owned()))
        };
        routines.extend(
            crate::settings::routine_files::load_all(&folder, with_items)
                .into_iter()
                .flatten()
                .flatten(),
        );
    }
    routines.sort();
    routines.dedup();
    Ok(routines)
}

async fn settle(home: &Home, unpacked: &Path, manifest: &Manifest) -> Result<Quarantined> {
    let store = Store::open(&unpacked.join("state"))?;
    store.read().check_integrity()?;
    let taken_at = manifest.taken_at.to_string();
    let paused = routines_with_items(home, unpacked, store.read())?;
    store
        .write(move |db| quarantine_runs(db, paused, &taken_at))
        .await
}

/// Updates a restored store so that it repeats nothing that the original home may have done.
/// `paused` names the routines with items, which are paused here.
pub(super) fn quarantine_runs(
    db: &Tx,
    paused: Vec<(String, String)>,
    taken_at: &str,
) -> Result<Quarantined> {
    let now = clock::now();
    let mut in_doubt = Vec::new();
    for run in db.unended_runs()? {
        let changes = recover::restored(&db.record(run.id)?, now);
        let run = commit::apply_without_consequences(db, run, changes)?;
        in_doubt.extend(run.doubt().map(|_| run.id));
    }
    for id in db.all_runs_with_problems()? {
        let record = db.record(id)?;
        let changes = recover::restored_failure(&record);
        // A run that has lost an item to a later one cannot be retried at all.
        if !changes.is_empty() && crate::runner::item_keys::take_back_if_whole(db, id)? {
            commit::apply_without_consequences(db, record.run, changes)?;
            in_doubt.push(id);
        }
    }
    for subject in [Subject::MissedSlot, Subject::Backlog] {
        for (project, routine) in db.routines_with_problem(&subject)? {
            problems::note(db, &project, &routine, [Fact::FromABackup(subject.clone())])?;
        }
    }
    db.set_restored_at(now)?;
    // The old home may have alerted for these problems already, and the restore's output points the
    // person to `apx status`.
    db.silence_problems()?;
    // A pause that ends now skips every earlier slot, and restarts each deadline.
    if !Pause::of(&db.pause_orders()?, "", "", now).is_active() {
        db.save_pause(&PauseScope::default(), now, Some(now))?;
    }
    // The old home may have delivered items that this one takes for new.
    for (project, routine) in paused.clone() {
        let scope = PauseScope {
            project: Some(project),
            routine: Some(routine),
        };
        db.save_pause(&scope, now, None)?;
    }
    db.clear_process_state(taken_at)?;
    Ok(Quarantined { in_doubt, paused })
}

/// Moves the unpacked files into the home. The old database leaves first and the new one arrives
/// last, so a home that is killed in between has no history, and can be restored again.
fn move_in(home: &Home, unpacked: &Path) -> Result<Option<PathBuf>> {
    let aside = home
        .state
        .join(format!("before-restore-{}", clock::now().as_millisecond()));
    let set_aside = |root: &Path, name: &Path| {
        let path = root.join(name);
        if path.symlink_metadata().is_ok() {
            relocate(&path, &aside.join(name))
        } else {
            Ok(())
        }
    };
    for name in ["apx.db", "apx.db-wal", "apx.db-shm", "runs", "memory"] {
        set_aside(&home.state, Path::new(name))?;
    }
    let config = unpacked.join("config");
    for name in files_under(&config) {
        if fs::read(home.config.join(&name)).ok() != fs::read(config.join(&name)).ok() {
            set_aside(&home.config, &name)?;
            relocate(&config.join(&name), &home.config.join(&name))?;
        }
    }
    for name in ["runs", "memory", "apx.db"] {
        let path = unpacked.join("state").join(name);
        if path.exists() {
            relocate(&path, &home.state.join(name))?;
        }
    }
    File::open(&home.state)
        .and_then(|folder| folder.sync_all())
        .at("write", &home.state)?;
    Ok(aside.exists().then_some(aside))
}

fn files_under(root: &Path) -> Vec<PathBuf> {
    let mut names = Vec::new();
    tree::walk(root, Path::new(""), &mut |name, metadata| {
        names.extend(metadata.is_file().then(|| name.to_owned()));
        true
    });
    names
}

/// Moves a file or folder. A file is copied if needed, since the settings may be on another disk
/// than the state.
fn relocate(from: &Path, to: &Path) -> Result<()> {
    files::private_dir(to.parent().unwrap_or(to))?;
    match fs::rename(from, to) {
        Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {
            fs::copy(from, to).and_then(|_| fs::remove_file(from))
        }
        moved => moved,
    }
    .at("move", from)
}
