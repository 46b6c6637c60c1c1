//! The writer thread. Runs that write at the same time share one commit, and so one sync.

use super::Tx;
use super::db::fault;
use crate::error::{Result, StoreError, failed};
use std::sync::mpsc;
use tokio::sync::oneshot;

/// How many changes may share a commit.
const MAX_GROUP: usize = 256;

/// Applies one change, and returns a callback that answers the caller once the commit has succeeded
/// or failed.
type QueuedWrite = Box<dyn FnOnce(Result<&Tx, StoreError>, Undo) -> Reply + Send>;
type Reply = Box<dyn FnOnce(Result<(), StoreError>)>;

/// How a failed change is rolled back.
#[derive(Clone, Copy)]
enum Undo {
    /// The first change of a group rolls back the whole transaction. That avoids a savepoint, which
    /// would keep each changed page in memory.
    Transaction,
    Savepoint,
}

pub struct Writer {
    jobs: Option<mpsc::Sender<QueuedWrite>>,
    thread: Option<std::thread::JoinHandle<()>>,
}

impl Writer {
    pub fn start(db: Tx) -> Result<Self> {
        let (jobs, queue) = mpsc::channel::<QueuedWrite>();
        let serve = move || {
            while let Ok(first) = queue.recv() {
                commit(
                    &db,
                    std::iter::once(first)
                        .chain(queue.try_iter())
                        .take(MAX_GROUP),
                );
            }
        };
        let thread = std::thread::Builder::new()
            .name("store".into())
            .spawn(serve);
        let thread = thread.map_err(|error| failed!("cannot start a thread: {error}"))?;
        Ok(Self {
            jobs: Some(jobs),
            thread: Some(thread),
        })
    }

    pub async fn write<T: Send + 'static>(
        &self,
        change: impl FnOnce(&Tx) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (sender, answer) = oneshot::channel();
        let job: QueuedWrite = Box::new(|db, undo| {
            let result = db
                .map_err(Into::into)
                .and_then(|db| all_or_nothing(db, undo, change));
            Box::new(|committed| {
                let _ = sender.send(result.and_then(|value| Ok(committed.map(|()| value)?)));
            })
        });
        let sent = self.jobs.as_ref().and_then(|jobs| jobs.send(job).ok());
        sent.ok_or(StoreError::WriterStopped)?;
        answer.await.map_err(|_| StoreError::WriterStopped)?
    }
}

impl Drop for Writer {
    /// Lets the connection close, which folds the write-ahead log into the database.
    fn drop(&mut self) {
        self.jobs = None;
        let _ = self.thread.take().map(std::thread::JoinHandle::join);
    }
}

fn all_or_nothing<T>(db: &Tx, undo: Undo, change: impl FnOnce(&Tx) -> Result<T>) -> Result<T> {
    if let Undo::Transaction = undo {
        return change(db).inspect_err(|_| drop(db.execute("ROLLBACK", [])));
    }
    db.execute("SAVEPOINT job", [])?;
    let result = change(db);
    if result.is_err() && db.execute("ROLLBACK TO job", []).is_err() {
        // Half a change must not be committed with the others.
        let _ = db.execute("ROLLBACK", []);
        return result;
    }
    db.execute("RELEASE job", []).and(result)
}

fn commit(db: &Tx, jobs: impl Iterator<Item = QueuedWrite>) {
    let run = |sql| {
        db.connection
            .execute_batch(sql)
            .map_err(|error| fault(&db.path(), &error))
    };
    #[cfg(debug_assertions)]
    if let Some(file) = std::env::var_os("APX_TEST_PANIC_IF") {
        assert!(
            !std::path::Path::new(&file).exists(),
            "a test asks for this panic"
        );
    }
    let mut state = run("BEGIN IMMEDIATE");
    let mut replies = Vec::new();
    for job in jobs {
        let undo = if replies.is_empty() {
            Undo::Transaction
        } else {
            Undo::Savepoint
        };
        replies.push(job(state.clone().map(|()| db), undo));
        // A failed first job, or a full disk, rolls the whole transaction back. Later jobs stay
        // in the queue for the next one.
        if state.is_ok() && db.connection.is_autocommit() {
            state = Err(StoreError::NoRoom {
                path: db.path(),
                cause: "a write was undone".into(),
            });
            break;
        }
    }
    crash_point();
    let state = state.and_then(|()| run("COMMIT"));
    crash_point();
    if !db.connection.is_autocommit() {
        let _ = run("ROLLBACK");
    }
    for reply in replies {
        reply(state.clone());
    }
}

/// In a debug build, `APX_TEST_CRASH_AT=N` kills the process at the Nth call of this function. It
/// is called before and after each commit and each permit request, and several times in an upgrade.
pub fn crash_point() {
    #[cfg(debug_assertions)]
    {
        use std::sync::atomic::{AtomicU32, Ordering};
        static PASSED: AtomicU32 = AtomicU32::new(0);
        let point = PASSED.fetch_add(1, Ordering::Relaxed) + 1;
        if std::env::var("APX_TEST_CRASH_AT").is_ok_and(|at| at == point.to_string()) {
            let _ = rustix::process::kill_process(
                rustix::process::getpid(),
                rustix::process::Signal::KILL,
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_failed_change_leaves_nothing_and_spoils_no_other_of_its_group() {
        for failing in ["a", "b", "c"] {
            let folder = tempfile::tempdir().unwrap();
            let writer = Writer::start(Tx::open(folder.path()).unwrap()).unwrap();
            // The write lock, held here, lets all three queue before the first begins.
            let other = Tx::open(folder.path()).unwrap();
            other.execute("BEGIN IMMEDIATE", []).unwrap();
            let add = |name: &'static str| {
                writer.write(move |db| {
                    db.add_item_source("project", name)?;
                    if name == failing {
                        return Err(failed!("planned"));
                    }
                    Ok(())
                })
            };
            let unlock = async { other.execute("COMMIT", []).unwrap() };
            let (a, b, c, _) = tokio::join!(add("a"), add("b"), add("c"), unlock);
            for (name, result) in [("a", a), ("b", b), ("c", c)] {
                let is_stored = other.item_source("project", name).unwrap().is_some();
                assert_eq!(is_stored, name != failing, "{name}, as {failing} fails");
                assert_eq!(result.is_ok(), is_stored, "{name}, as {failing} fails");
            }
        }
    }
}
