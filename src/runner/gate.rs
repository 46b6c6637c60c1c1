//! How this machine's copy of a shared run asks its book for leave, and tells it how it has fared.
//!
//! The order is gate, intent, effect. A gate can be asked again, so a lost answer costs only time.

use crate::delivery::StepRef;
use crate::error::{Result, failed};
use crate::pipeline::shared::{
    Answer, Book, BookName, Claim, Denial, LastAlert, Message, Occasion, Progress, Report, Ticket,
};
use crate::pipeline::{Effect, Run, RunId, unchanged};
use crate::store::Tx;
use crate::store::{Db, Store, crash_point};
use crate::sys::clock;
use crate::sys::task::Later;
use crate::text::time::MILLISECOND;
use std::cell::Cell;
use std::rc::Rc;

/// Where the books of shared routines are kept.
pub trait Books {
    /// After an error the message may or may not have arrived.
    fn tell<'a>(&'a self, name: &'a BookName, message: &'a Message) -> Later<'a, Result<Answer>>;
    fn read<'a>(&'a self, name: &'a BookName) -> Later<'a, Result<Option<Book>>>;
    /// Why this machine shares nothing, if it does not.
    fn refusal(&self) -> Option<&'static str>;
}

struct LocalCopy {
    run: Run,
    ticket: Ticket,
    claim: Claim,
}

fn copy(db: &Db, id: RunId) -> Result<LocalCopy> {
    db.snapshot(|| {
        let run = db.run(id)?;
        let ticket = *run
            .ticket
            .clone()
            .ok_or_else(|| failed!("run {id} is not shared"))?;
        let claim = Claim {
            key: ticket.key.clone(),
            node: ticket.node.clone(),
            nonce: run.nonce.clone(),
            run: id,
            is_holder: ticket.is_holder,
            trigger: run.trigger,
            slot: run.scheduled_for,
            version: db.audit_head()?.map_or(0, |entry| entry.seq),
        };
        Ok(LocalCopy { run, ticket, claim })
    })
}

/// The way to one copy's book.
pub struct Gate {
    pub store: Rc<Store>,
    pub books: Rc<dyn Books>,
    pub run: RunId,
    /// Counts the copies that are held up here, so that they keep no local run from starting.
    pub awaiting: Rc<Cell<usize>>,
    pub say_waiting: Box<dyn Fn(&str)>,
}

/// Counts for as long as it lives.
struct HeldUp<'a>(&'a Cell<usize>);

impl<'a> HeldUp<'a> {
    fn new(count: &'a Cell<usize>) -> Self {
        count.update(|count| count + 1);
        Self(count)
    }
}

impl Drop for HeldUp<'_> {
    fn drop(&mut self) {
        self.0.update(|count| count - 1);
    }
}

impl Gate {
    /// Waits for as long as no answer comes. The inner error is the book's refusal.
    pub async fn ask(&self, occasion: Occasion) -> Result<Result<(), Denial>> {
        // The control of the soak, which must then find repeats.
        if cfg!(debug_assertions) && std::env::var_os("APX_TEST_NO_GATE").is_some() {
            return Ok(Ok(()));
        }
        let mut said = None;
        let mut held_up = None;
        loop {
            if self.books.refusal().is_some() {
                return Ok(Err(Denial::NoCluster));
            }
            let LocalCopy { run, ticket, claim } = copy(self.store.read(), self.run)?;
            let message = Message::Gate {
                claim,
                occasion: occasion.clone(),
            };
            crash_point();
            let answer = self.books.tell(&ticket.book, &message).await;
            crash_point();
            let why = match answer {
                Ok(Answer::Leave(last_alert)) => {
                    return note_leave(&self.store, run, last_alert).await.map(Ok);
                }
                Ok(Answer::Denied(why @ Denial::Busy)) => why.to_string(),
                Ok(Answer::Denied(denial)) => return Ok(Err(denial)),
                Ok(other) => format!("Temporal answered {other:?}"),
                Err(error) => {
                    held_up.get_or_insert_with(|| HeldUp::new(&self.awaiting));
                    error.to_string()
                }
            };
            if said.as_ref() != Some(&why) {
                (self.say_waiting)(said.insert(why).as_str());
            }
            clock::sleep(MILLISECOND * 500).await;
        }
    }

    /// For an effect within a step that is under way, which a refusal fails.
    pub async fn pass(&self, step: &str) -> Result<()> {
        let leave = self.ask(Occasion::Effect(step.into())).await?;
        leave.map_err(|denial| failed!("there is no leave for an effect: {denial}"))
    }
}

/// For `apx send` within a step. A pre command or a check has had no leave of its own.
pub async fn before_send(
    store: Rc<Store>,
    books: impl FnOnce() -> Result<Rc<dyn Books>>,
    step: StepRef,
    say_waiting: Box<dyn Fn(&str)>,
) -> Result<()> {
    if store.read().run(step.run)?.ticket.is_none() {
        return Ok(());
    }
    let journal = store.read().journal(step.run)?;
    let intent = journal
        .attempt(step.attempt)
        .map(|attempt| &attempt.data.intent);
    if intent.is_some_and(|intent| intent.effect != Effect::None) {
        return Ok(());
    }
    let gate = Gate {
        store,
        books: books()?,
        run: step.run,
        awaiting: Rc::default(),
        say_waiting,
    };
    gate.pass(&intent.map_or("a send".into(), |intent| intent.id.to_string()))
        .await
}

async fn note_leave(store: &Store, run: Run, last_alert: LastAlert) -> Result<()> {
    let alerted_at = store.read().routine(&run.project, &run.routine)?.alerted_at;
    if !run.lacks_leave() && alerted_at >= last_alert.alerted_at {
        return Ok(());
    }
    store
        .write_patiently(move |db| {
            db.make_holder(&run)?;
            db.update_routine(&run.project, &run.routine, |state| {
                state.alerted_at = state.alerted_at.max(last_alert.alerted_at)
            })
        })
        .await
}

/// Tells the book where the copy stands now.
pub async fn report(store: &Store, books: &dyn Books, id: RunId) -> Result<()> {
    let db = store.read();
    let LocalCopy { run, ticket, claim } = copy(db, id)?;
    let mut pre_digest = None;
    if run.lease().is_none() && unchanged::has_dealt_with_input(&db.record(id)?) {
        pre_digest = super::setup::input_digest(db, &run)?;
    }
    let report = Report {
        claim,
        progress: Progress::of(&run),
        pre_digest,
        alerted_at: db.alert_of(id)?.map(|notice| notice.created_at),
    };
    books.tell(&ticket.book, &Message::Report(report)).await?;
    let mark = move |db: &Tx| match db.find_run(id)? {
        Some(now) if now.state == run.state => db.mark_reported(id),
        _ => Ok(()),
    };
    store.write(mark).await
}
