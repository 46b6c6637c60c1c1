//! Reads the chats that have open questions, and shows in them what came of each. With no question
//! and no Telegram trigger, nothing here runs.
//!
//! An approval or an alert adds an `Ask` to its message. `delivery::question` stores a question for
//! each channel, and then sends it as the last part. Its topic names one state of one run, so a
//! later draft or attempt makes it stale.
//!
//! A channel's `Inbox` only lists replies. `pipeline::chat::judge` says whether one counts, and
//! `ops::answers` acts on it, stores its id and closes the question in one transaction. So a chat
//! may list a reply any number of times. A response to a reply goes at most once, and the edit that
//! shows the outcome is repeated until it has arrived.

mod reader;
mod respond;
mod wanted;

use super::Daemon;
use super::task::Task;
use crate::error::Result;
use crate::ops::questions::{self, Shown};
use crate::pipeline::chat::QuestionState;
use crate::pipeline::problem::{Fact, MACHINE, Subject};
use crate::runner::problems;
use crate::settings::project::PERSONAL;
use crate::sys::clock;
use crate::text::time::{MINUTE, SECOND};
use jiff::SignedDuration;
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use tracing::warn;
use wanted::Wanted;

pub struct Chats {
    daemon: Rc<Daemon>,
    /// By the id of the inbox that each reads.
    readers: HashMap<String, Task>,
    editor: Task,
    /// False once it is known that no channel has an open problem.
    may_have_problems: bool,
}

impl Chats {
    pub fn new(daemon: Rc<Daemon>) -> Self {
        Self {
            daemon,
            readers: HashMap::new(),
            editor: Task::default(),
            may_have_problems: true,
        }
    }

    /// Starts the readers that are wanted, and closes the questions that are over. A reader ends by
    /// itself.
    pub async fn adjust(&mut self) -> Result<()> {
        let daemon = self.daemon.clone();
        let store = &daemon.runner.store;
        let unfinished = store.read().unfinished_questions()?;
        let wanted = Wanted::new(&daemon, &unfinished);
        self.note_problems(&wanted).await?;
        self.readers.retain(|_, reader| !reader.is_idle());
        // Readers start before questions close, so that an answer which came while no daemon ran is
        // told that it is too late.
        for (id, watch) in wanted.inboxes {
            let read = || Task::spawn(reader::read(daemon.clone(), id.clone(), watch));
            self.readers.entry(id.clone()).or_insert_with(read);
        }
        let closed = questions::close(store, unfinished).await?;
        if !closed.is_empty() && self.editor.is_idle() {
            self.editor = Task::spawn(show_outcomes(daemon));
        }
        Ok(())
    }

    /// Opens a problem for each channel that cannot be opened, and closes those of channels with no
    /// question left. A reader notes its own failures.
    async fn note_problems(&mut self, wanted: &Wanted) -> Result<()> {
        let store = &self.daemon.runner.store;
        for (channel, why) in &wanted.unusable {
            reader::note_result(&self.daemon, channel, Some(why)).await?;
        }
        let asked: BTreeSet<&String> = wanted.channels().collect();
        if self.may_have_problems {
            for problem in store.read().problems(PERSONAL, MACHINE)? {
                if matches!(&problem.subject, Subject::Channel(name) if !asked.contains(name)) {
                    problems::note_for_the_machine(store, Fact::Lapsed(problem.subject)).await?;
                }
            }
        }
        self.may_have_problems = !asked.is_empty();
        Ok(())
    }
}

/// Edits the messages of closed questions, one a second, until all say what has come of them.
async fn show_outcomes(daemon: Rc<Daemon>) {
    let store = &daemon.runner.store;
    let edit_all = async || -> Result<bool> {
        let mut has_edited = false;
        // A channel that is busy or out of reach gets no further edit in this pass.
        let mut resting = BTreeSet::new();
        let mut rest = SignedDuration::ZERO;
        for question in store.read().unfinished_questions()? {
            if question.state == QuestionState::Open || resting.contains(&question.channel) {
                continue;
            }
            match questions::show_outcome(store, &daemon.runner.settings(), &question).await? {
                Shown::Unchanged => continue,
                Shown::Edited => has_edited = true,
                Shown::Later(told) => {
                    resting.insert(question.channel);
                    rest = rest.max(told.unwrap_or(SECOND * 20).min(MINUTE * 30));
                }
            }
            clock::sleep(SECOND).await;
        }
        clock::sleep(rest).await;
        Ok(has_edited)
    };
    loop {
        match edit_all().await {
            Ok(true) => {}
            Ok(false) => return,
            Err(error) => return warn!("cannot update a question in its chat: {error}"),
        }
    }
}
