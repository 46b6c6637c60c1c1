//! Offers each shared routine's due slots to its shared state.

use super::{ClusterNode, duplicates};
use crate::cluster::protocol::{
    ANY, ClusterAnswer, ClusterMessage, Denial, LocalPast, Offer, Queue, RoutineName, due_since,
};
use crate::cluster::view::duplicate_in_words;
use crate::error::Error;
use crate::error::Result;
use crate::pipeline::Pause;
use crate::runner::{FileState, RoutineSnapshot, commit};
use crate::schedule::jitter;
use crate::store::Tx;
use crate::store::{PauseScope, Reader};
use crate::sys::clock;
use crate::text::time::SECOND;
use jiff::{SignedDuration, Timestamp};
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use tokio::sync::Semaphore;
use tracing::warn;

/// Limits concurrent offers, so that a thousand due slots do not delay the permit requests of
/// running runs.
const AT_ONCE: usize = 4;
/// Each machine waits a different fraction of this before an offer. When many slots are due at
/// once, the machines then offer them in different orders, and most offers find the slot taken.
const STAGGER: SignedDuration = SignedDuration::from_millis(100);

pub(super) struct Offers {
    routines: RefCell<HashMap<RoutineName, Offered>>,
    turns: Semaphore,
}

#[derive(Default)]
struct Offered {
    /// The last known value of `SharedState::mark`.
    mark: Option<Timestamp>,
    /// When the routine was last found to have no duplicate.
    cleared_at: Option<Timestamp>,
    is_wanted: bool,
    is_under_way: bool,
    /// Why the last offer was refused. It is kept so that each reason is logged once.
    refusal: Option<String>,
}

enum OfferOutcome {
    UpToDate,
    Refused(String),
    /// More slots are due after the mark that came back, so another offer must follow at once.
    Again,
    /// The offer is to be retried after this delay, whatever the schedule. The text is the reason.
    Postponed(String, SignedDuration),
}

impl Default for Offers {
    fn default() -> Self {
        Self {
            routines: RefCell::default(),
            turns: Semaphore::new(AT_ONCE),
        }
    }
}

impl Offers {
    fn with<T>(&self, name: &RoutineName, change: impl FnOnce(&mut Offered) -> T) -> T {
        change(self.routines.borrow_mut().entry(name.clone()).or_default())
    }
}

impl ClusterNode {
    /// Queues an offer for a routine. Call it when a slot has come or the file has changed.
    pub fn offer(self: &Rc<Self>, name: RoutineName) {
        let was_under_way = self.offers.with(&name, |offered| {
            offered.is_wanted = true;
            std::mem::replace(&mut offered.is_under_way, true)
        });
        if !was_under_way {
            self.spawn(self.clone().keep_offering(name));
        }
    }

    /// Withdraws a routine that is now gone or local, if this node has offered it. `offer_once`
    /// sees the file's state and sends the withdrawal.
    pub fn withdraw(self: &Rc<Self>, name: RoutineName) {
        if self.offers.routines.borrow().contains_key(&name) {
            self.offer(name);
        }
    }

    async fn keep_offering(self: Rc<Self>, name: RoutineName) {
        while self
            .offers
            .with(&name, |offered| std::mem::take(&mut offered.is_wanted))
        {
            let (refusal, wait) = match self
                .retry_until_ok(async || self.offer_once(&name).await)
                .await
            {
                OfferOutcome::UpToDate => (None, None),
                OfferOutcome::Refused(why) => (Some(why), None),
                OfferOutcome::Again => (None, Some(SignedDuration::ZERO)),
                OfferOutcome::Postponed(why, wait) => (Some(why), Some(wait)),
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

    async fn offer_once(self: &Rc<Self>, name: &RoutineName) -> Result<OfferOutcome> {
        let node = &self.config().node;
        clock::sleep(jitter(node, &name.routine, clock::now(), STAGGER)).await;
        let _turn = self.offers.turns.acquire().await;
        match self.machine.routine(name) {
            Some(FileState::Valid(routine)) if routine.timing.runs_on.is_some() => {
                self.offer_file(name, &routine).await
            }
            // The daemon offers the routine again once its file is valid.
            Some(FileState::Invalid) | None => Ok(OfferOutcome::UpToDate),
            Some(FileState::Valid(_) | FileState::Missing) => {
                if self.tell_withdrawal(name).await?
                    == (ClusterAnswer::Withdrawn { was_active: false })
                {
                    self.keep_off(name).await?;
                }
                Ok(OfferOutcome::UpToDate)
            }
        }
    }

    async fn offer_file(
        self: &Rc<Self>,
        name: &RoutineName,
        routine: &RoutineSnapshot,
    ) -> Result<OfferOutcome> {
        let config = self.config();
        let terms = routine.terms(config);
        let cleared_at = self.offers.with(name, |offered| offered.cleared_at);
        if cleared_at.is_none_or(|at| at < self.back_at()) {
            if let Some(duplicate) = self.duplicate(name, &terms.digest).await? {
                self.withdraw(duplicate.clone());
                self.tell_withdrawal(name).await?;
                let wait = duplicates::wait_before_looking_again(&config.node);
                return Ok(OfferOutcome::Postponed(
                    duplicate_in_words(name, &duplicate),
                    wait,
                ));
            }
            let now = self.back_at().max(clock::now());
            self.offers
                .with(name, |offered| offered.cleared_at = Some(now));
        }
        self.take_over_from_former_name(name).await?;
        let known = self.offers.with(name, |offered| offered.mark);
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
            past: local_past(self.db(), name)?,
            due: known.and_then(due_after),
        };
        Ok(match self.make_offer(name, offer).await? {
            ClusterAnswer::Mark(mark) => {
                self.offers.with(name, |offered| offered.mark = Some(mark));
                due_after(mark).map_or(OfferOutcome::UpToDate, |_| OfferOutcome::Again)
            }
            // Keep retrying, since another machine may adopt this calendar at any time.
            ClusterAnswer::Denied(why @ Denial::OtherCalendar) => OfferOutcome::Postponed(
                format!(
                    "{why}; `apx cluster adopt {}` puts it in force",
                    name.routine
                ),
                SECOND * 5,
            ),
            ClusterAnswer::Denied(why) => OfferOutcome::Refused(why.to_string()),
            other => OfferOutcome::Refused(format!("Temporal answered {other:?}")),
        })
    }

    /// A renamed routine gets a new shared state. This copies the old one's switch and pause into
    /// the local store, from where the first offer carries them over.
    async fn take_over_from_former_name(&self, name: &RoutineName) -> Result<()> {
        let RoutineName { project, routine } = name.clone();
        let Some(former) = self
            .db()
            .routine(&project, &routine)?
            .health
            .former_shared_name
        else {
            return Ok(());
        };
        let now = clock::now();
        let old = self.link.read(&RoutineName::new(&project, &former)).await?;
        let switch = old.as_ref().and_then(|old| {
            if old.health.is_stopped {
                Some(false)
            } else {
                old.switch()
            }
        });
        // Only the first machine copies the pause. After that, a person may already have ended it.
        let is_first = self
            .link
            .read(name)
            .await?
            .is_none_or(|shared_state| shared_state.members.is_empty());
        let pause = old.map(|old| old.pause(now)).unwrap_or_default();
        let take_over = move |db: &Tx| {
            if is_first && let Pause::Active { until, .. } = pause {
                let scope = PauseScope {
                    project: Some(project.clone()),
                    routine: Some(routine.clone()),
                };
                db.save_pause(&scope, now, until)?;
            }
            db.update_routine(&project, &routine, |state| {
                state.health.former_shared_name = None;
                state.enabled = switch.or(state.enabled);
            })
        };
        self.machine
            .runner()
            .store
            .write_with_retry(take_over, Error::is_shortage)
            .await
    }

    /// Sends an offer, unless the shared state shows that it would change nothing. That is common,
    /// and a read costs Temporal far less than a message.
    async fn make_offer(&self, name: &RoutineName, offer: Offer) -> Result<ClusterAnswer> {
        let shared_state = self.link.read(name).await?;
        let may_have_idle_slots = shared_state
            .as_ref()
            .is_some_and(|shared_state| shared_state.may_miss_slots(&offer));
        match shared_state.and_then(|shared_state| shared_state.answer_if_idle(&offer)) {
            Some(answer) => Ok(answer),
            None => {
                let answer = self.link.tell(name, &ClusterMessage::Offer(offer)).await?;
                // Checking for missed or late slots costs a request, so skip it if there can be
                // none.
                if may_have_idle_slots {
                    self.open_missed_slot_problems(name).await?;
                }
                Ok(answer)
            }
        }
    }

    async fn tell_withdrawal(&self, name: &RoutineName) -> Result<ClusterAnswer> {
        let node = self.config().node.clone();
        let answer = self
            .link
            .tell(name, &ClusterMessage::Withdraw { node })
            .await?;
        self.offers.with(name, |offered| {
            offered.mark = None;
            offered.cleared_at = None;
        });
        Ok(answer)
    }

    /// Disables the routine locally. One that was off in the cluster must stay off when it stops
    /// being shared.
    async fn keep_off(&self, name: &RoutineName) -> Result<()> {
        if !matches!(self.machine.routine(name), Some(FileState::Valid(_))) {
            return Ok(());
        }
        let RoutineName { project, routine } = name.clone();
        let disable = move |db: &Tx| {
            db.update_routine(&project, &routine, |state| {
                state.switch(Some(false), clock::now())
            })?;
            commit::cancel_pending(db, &project, &routine, "disabled")
        };
        self.machine
            .runner()
            .store
            .write_with_retry(disable, Error::is_shortage)
            .await
    }
}

fn local_past(db: &Reader, name: &RoutineName) -> Result<LocalPast> {
    let RoutineName { project, routine } = name;
    let now = clock::now();
    let state = db.routine(project, routine)?;
    Ok(LocalPast {
        switch: if state.paused {
            Some(false)
        } else {
            state.enabled
        },
        paused_until: Some(db.pause_of(project, routine, now)?)
            .filter(|pause| pause.is_active())
            .and_then(Pause::end),
        last_slot: db.last_local_slot(project, routine, now)?,
    })
}
