//! Offers each shared routine's slots to its book.

use super::Node;
use crate::error::Result;
use crate::pipeline::shared::{
    ANY, Answer, Book, BookName, Denial, Message, Offer, Queue, due_since, find_twin,
};
use crate::report::shared::twin_in_words;
use crate::runner::gate::Books;
use crate::runner::{FileState, RoutineSnapshot};
use crate::sys::clock;
use crate::text::time::{MINUTE, SECOND};
use jiff::{SignedDuration, Timestamp};
use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::time::{Duration, Instant};
use tokio::sync::{Mutex, Semaphore};
use tracing::warn;

/// So that a thousand slots at once leave room for the gates of the runs that are at work.
const AT_ONCE: usize = 8;
const LIST_LASTS: Duration = Duration::from_secs(10);

type BookList = Rc<BTreeMap<BookName, Book>>;

pub(super) struct Offers {
    routines: RefCell<HashMap<BookName, Offered>>,
    turns: Semaphore,
    list: Mutex<Option<(Instant, BookList)>>,
}

#[derive(Default)]
struct Offered {
    /// As the book last said it.
    mark: Option<Timestamp>,
    is_wanted: bool,
    is_under_way: bool,
    /// Why its last offer was refused, so that this is logged once.
    refusal: Option<String>,
}

enum Outcome {
    UpToDate,
    Refused(String),
    /// The book's mark was not the one that the offer counted from.
    Again,
    /// To be tried again after this long, whatever the schedule.
    Postponed(String, SignedDuration),
}

impl Default for Offers {
    fn default() -> Self {
        Self {
            routines: RefCell::default(),
            turns: Semaphore::new(AT_ONCE),
            list: Mutex::default(),
        }
    }
}

impl Offers {
    fn with<T>(&self, name: &BookName, change: impl FnOnce(&mut Offered) -> T) -> T {
        change(self.routines.borrow_mut().entry(name.clone()).or_default())
    }
}

impl Node {
    /// A shared routine has come to a slot, or its file is new.
    pub fn offer(self: &Rc<Self>, name: BookName) {
        let was_under_way = self.offers.with(&name, |offered| {
            offered.is_wanted = true;
            std::mem::replace(&mut offered.is_under_way, true)
        });
        if !was_under_way {
            self.spawn(self.clone().keep_offering(name));
        }
    }

    /// A routine is gone or local now. Its book is told, if it had one.
    pub fn withdraw(self: &Rc<Self>, name: BookName) {
        if self.offers.routines.borrow().contains_key(&name) {
            self.offer(name);
        }
    }

    /// The same for the routines that went while no daemon ran.
    pub(super) async fn withdraw_from_strangers(self: Rc<Self>) {
        let books = self.insist(async || self.list().await).await;
        for (name, book) in books.iter() {
            if book.members.contains_key(&self.config().node) && !self.shares(name) {
                self.offer(name.clone());
            }
        }
    }

    fn shares(&self, name: &BookName) -> bool {
        match self.machine.routine(name) {
            Some(FileState::Valid(routine)) => routine.timing.runs_on.is_some(),
            Some(FileState::Missing) => false,
            Some(FileState::Invalid) | None => true,
        }
    }

    async fn list(&self) -> Result<BookList> {
        let mut kept = self.offers.list.lock().await;
        if let Some((_, books)) = kept.as_ref().filter(|(at, _)| at.elapsed() < LIST_LASTS) {
            return Ok(books.clone());
        }
        let books = Rc::new(
            self.link
                .request(MINUTE, async |engine| engine.books().await)
                .await?,
        );
        *kept = Some((Instant::now(), books.clone()));
        Ok(books)
    }

    async fn keep_offering(self: Rc<Self>, name: BookName) {
        while self
            .offers
            .with(&name, |offered| std::mem::take(&mut offered.is_wanted))
        {
            let (refusal, wait) = match self.insist(async || self.offer_once(&name).await).await {
                Outcome::UpToDate => (None, None),
                Outcome::Refused(why) => (Some(why), None),
                Outcome::Again => (None, Some(SignedDuration::ZERO)),
                Outcome::Postponed(why, wait) => (Some(why), Some(wait)),
            };
            let before = self.offers.with(&name, |offered| {
                offered.is_wanted |= wait.is_some();
                std::mem::replace(&mut offered.refusal, refusal.clone())
            });
            if let Some(why) = refusal.filter(|why| before.as_ref() != Some(why)) {
                warn!(
                    project = name.project,
                    routine = name.routine,
                    "its slots are not offered: {why}"
                );
            }
            if let Some(wait) = wait.filter(SignedDuration::is_positive) {
                clock::sleep(wait).await;
            }
        }
        self.offers
            .with(&name, |offered| offered.is_under_way = false);
    }

    async fn offer_once(self: &Rc<Self>, name: &BookName) -> Result<Outcome> {
        let _turn = self.offers.turns.acquire().await;
        match self.machine.routine(name) {
            Some(FileState::Valid(routine)) if routine.timing.runs_on.is_some() => {
                self.offer_file(name, &routine).await
            }
            // The daemon offers it again once it is valid.
            Some(FileState::Invalid) | None => Ok(Outcome::UpToDate),
            Some(FileState::Valid(_) | FileState::Missing) => {
                let node = self.config().node.clone();
                self.link.tell(name, &Message::Withdraw { node }).await?;
                self.offers.with(name, |offered| offered.mark = None);
                Ok(Outcome::UpToDate)
            }
        }
    }

    async fn offer_file(
        self: &Rc<Self>,
        name: &BookName,
        routine: &RoutineSnapshot,
    ) -> Result<Outcome> {
        let config = self.config();
        let terms = routine.terms(config);
        let known = self.offers.with(name, |offered| offered.mark);
        if known.is_none()
            && let Some(twin) = self.twin(name, &terms.digest).await?
        {
            return Ok(Outcome::Postponed(twin_in_words(name, &twin), SECOND * 10));
        }
        let has_label = config.has_label(&terms.label);
        self.serve(&name.project, &Queue::Label(ANY.into()));
        if has_label {
            self.serve(&name.project, &Queue::Label(terms.label.clone()));
        }
        let due_after = |mark| due_since(name, &routine.timing, mark, clock::now());
        let offer = Offer {
            node: config.node.clone(),
            has_label,
            terms,
            due: known.and_then(due_after),
        };
        Ok(match self.link.tell(name, &Message::Offer(offer)).await? {
            Answer::Mark(mark) => {
                self.offers.with(name, |offered| offered.mark = Some(mark));
                due_after(mark).map_or(Outcome::UpToDate, |_| Outcome::Again)
            }
            // Another machine may adopt this calendar at any time.
            Answer::Denied(why @ Denial::OtherCalendar) => Outcome::Postponed(
                format!(
                    "{why}; `apx cluster adopt {}` puts it in force",
                    name.routine
                ),
                SECOND * 5,
            ),
            Answer::Denied(why) => Outcome::Refused(why.to_string()),
            other => Outcome::Refused(format!("Temporal answered {other:?}")),
        })
    }

    /// A machine that joins others under this name has no twin to fear.
    async fn twin(&self, name: &BookName, digest: &str) -> Result<Option<BookName>> {
        let books = self.list().await?;
        if books.get(name).is_some_and(|book| !book.members.is_empty()) {
            return Ok(None);
        }
        let is_here = |other: &BookName| {
            let routines = self.offers.routines.borrow();
            routines
                .get(other)
                .is_some_and(|offered| offered.mark.is_some())
                || self.shares(other)
        };
        Ok(find_twin(&books, name, &self.config().node, digest, is_here).cloned())
    }
}
