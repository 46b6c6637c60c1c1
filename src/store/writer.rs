//! The writer thread. Runs that write at the same time share one commit, and so one sync.

use super::Db;
use crate::error::{Error, Result};
use std::sync::mpsc;
use tokio::sync::oneshot;

/// Makes its change, and gives back what answers the caller once the commit's fate is known.
type Job = Box<dyn FnOnce(Result<&Db, String>) -> Reply + Send>;
type Reply = Box<dyn FnOnce(Result<(), String>)>;

pub struct Writer {
    jobs: Option<mpsc::Sender<Job>>,
    thread: Option<std::thread::JoinHandle<()>>,
}

impl Writer {
    pub fn start(db: Db) -> Result<Self> {
        let (jobs, queue) = mpsc::channel::<Job>();
        let serve = move || {
            while let Ok(first) = queue.recv() {
                commit(
                    &db,
                    std::iter::once(first).chain(queue.try_iter().take(255)),
                );
            }
        };
        let thread = std::thread::Builder::new()
            .name("store".into())
            .spawn(serve);
        Ok(Self {
            jobs: Some(jobs),
            thread: Some(
                thread.map_err(|error| Error::Store(format!("cannot start a thread: {error}")))?,
            ),
        })
    }

    pub async fn write<T: Send + 'static>(
        &self,
        change: impl FnOnce(&Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (sender, answer) = oneshot::channel();
        let job: Job =
            Box::new(|db| {
                let result = db.map_err(Error::Store).and_then(|db| {
                    db.execute("SAVEPOINT job", [])?;
                    let result = change(db);
                    if result.is_err() && db.execute("ROLLBACK TO job", []).is_err() {
                        // Half a change must not be committed with the others.
                        let _ = db.execute("ROLLBACK", []);
                        return result;
                    }
                    db.execute("RELEASE job", []).and(result)
                });
                Box::new(|committed| {
                    drop(sender.send(
                        result.and_then(|value| committed.map(|()| value).map_err(Error::Store)),
                    ))
                })
            });
        let stopped = || Error::Store("the store's writer has stopped".into());
        self.jobs
            .as_ref()
            .and_then(|jobs| jobs.send(job).ok())
            .ok_or_else(stopped)?;
        answer.await.map_err(|_| stopped())?
    }
}

impl Drop for Writer {
    /// Lets the connection close, which folds the write-ahead log into the database.
    fn drop(&mut self) {
        self.jobs = None;
        let _ = self.thread.take().map(std::thread::JoinHandle::join);
    }
}

fn commit(db: &Db, jobs: impl Iterator<Item = Job>) {
    let mut state = db
        .execute("BEGIN IMMEDIATE", [])
        .map(drop)
        .map_err(|error| error.to_string());
    let mut replies = Vec::new();
    for job in jobs {
        replies.push(job(state.clone().map(|()| db)));
        // A full disk can roll the whole transaction back; later jobs must not then run outside one.
        if state.is_ok() && db.connection.is_autocommit() {
            state = Err(format!(
                "cannot write {}; check that its disk has room",
                db.path().display()
            ));
        }
    }
    crash_point();
    let state = state.and_then(|()| {
        db.execute("COMMIT", [])
            .map(drop)
            .map_err(|error| error.to_string())
    });
    crash_point();
    if !db.connection.is_autocommit() {
        let _ = db.execute("ROLLBACK", []);
    }
    for reply in replies {
        reply(state.clone());
    }
}

/// In a debug build, `APX_TEST_CRASH_AT=N` kills the process at its Nth point: one before each commit, one after.
fn crash_point() {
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
