//! Budgets. A call's worst case is charged before it is made and corrected after, so a crash or a
//! second run can only find less room, never more.

use super::{Price, Request, Tokens, Turn};
use crate::error::Result;
use crate::pipeline::{Cause, CauseKind, RunId, Usage};
use crate::routine::Budget;
use crate::store::{Db, Room, Store};
use crate::sys::clock;
use crate::text::time::{self, MILLISECOND};
use jiff::tz::TimeZone;
use std::cell::Cell;
use std::rc::Rc;

/// The reply length that is set aside when a routine has no `max_tokens`.
pub const DEFAULT_OUTPUT: i64 = 8192;
/// A reply with less room than this would only be cut off.
const LEAST_OUTPUT: i64 = 16;

pub struct Meter {
    store: Rc<Store>,
    pub account: Account,
    zone: TimeZone,
    /// By the whole run.
    used: Rc<Cell<Usage>>,
    /// Whether the budgets would not bear three more calls like the last.
    pub nearly_spent: Cell<bool>,
}

#[derive(Clone)]
pub struct Account {
    pub project: String,
    pub routine: String,
    /// `None` in a dry run, which counts against the day but has no row.
    pub run: Option<RunId>,
    pub own: Budget,
    pub machine: Budget,
}

/// A call that is charged and not yet settled.
pub struct Reservation {
    day: String,
    /// What is charged for it now.
    estimate: Usage,
    /// What it was last known to have used.
    so_far: Usage,
    price: Option<Price>,
    /// The most output that the budgets allow, if there are any.
    pub cap: Option<u64>,
    pub left: Left,
}

/// What the tightest budgets had left before a call.
#[derive(Clone, Copy, Default)]
pub struct Left {
    pub tokens: Option<i64>,
    pub dollars: Option<f64>,
}

impl Left {
    fn is_exceeded_by(self, used: Usage) -> bool {
        self.tokens.is_some_and(|left| used.charged_tokens > left)
            || self.dollars.is_some_and(|left| used.charged_usd > left)
    }
}

/// A budget that has run out while a coding agent works.
pub enum Overrun {
    /// It has used more than was left when it began.
    Own { tokens: i64 },
    /// It and the runs beside it have used the machine's day.
    Machine,
}

impl Overrun {
    pub fn cause(&self) -> Cause {
        budget_spent(&match self {
            Self::Own { tokens } => {
                format!("the coding agent used {tokens} tokens, which is more than was left")
            }
            Self::Machine => "today's runs together have passed config.yaml's daily limit".into(),
        })
    }
}

pub enum Spent {
    Nothing,
    /// The estimate stays charged.
    Unknown,
    /// The reply's size is known, but the provider gave no counts.
    Guessed(Tokens),
    Seen(Tokens, Option<f64>),
}

enum Allowance {
    Granted {
        output: i64,
        left: Left,
    },
    /// Calls in flight hold the room, and may give it back.
    Wait,
    Refused(Cause),
}

pub fn request_bytes(request: &Request) -> usize {
    let turn = |turn: &Turn| match turn {
        Turn::User(text) => text.len(),
        Turn::Assistant(reply) => {
            reply.text.len()
                + reply
                    .calls
                    .iter()
                    .map(|call| call.arguments.to_string().len())
                    .sum::<usize>()
        }
        Turn::Results(results) => results.iter().map(|result| result.text.len()).sum(),
    };
    let tools = request
        .tools
        .iter()
        .map(|tool| tool.name.len() + tool.description.len() + tool.parameters.to_string().len());
    request.system.len()
        + request
            .turns
            .iter()
            .map(|one| turn(one) + 16)
            .sum::<usize>()
        + tools.sum::<usize>()
}

/// Three bytes a token is high for prose, and about right for code and for Chinese.
pub fn estimate(bytes: usize) -> i64 {
    bytes.div_ceil(3) as i64
}

pub fn cost(tokens: Tokens, price: Option<Price>) -> Option<f64> {
    price.map(|price| price.cost(tokens))
}

fn guess(tokens: Tokens, price: Option<Price>) -> Usage {
    let charged_usd = cost(tokens, price).unwrap_or(0.0);
    Usage {
        calls: 1,
        unmetered: 1,
        unpriced: 1,
        charged_tokens: tokens.input + tokens.output,
        charged_usd,
        ..Usage::default()
    }
}

impl Account {
    pub fn has_dollars(&self) -> bool {
        self.own.has_dollars() || self.machine.has_dollars()
    }

    /// By what has really been used, without the estimates for calls in flight.
    fn machine_is_over(&self, day: Room) -> bool {
        let limits = Left {
            tokens: self.machine.daily_tokens.map(|limit| limit as i64),
            dollars: self.machine.daily_usd,
        };
        limits.is_exceeded_by(Usage {
            charged_tokens: day.spent.charged_tokens - day.held_tokens,
            charged_usd: day.spent.charged_usd - day.held_usd,
            ..day.spent
        })
    }

    fn allowance(
        &self,
        run: Usage,
        routine: Usage,
        day: Room,
        wanted: Tokens,
        price: Option<Price>,
    ) -> Allowance {
        let alone = |spent| Room {
            spent,
            ..Room::default()
        };
        let limits = [
            (
                "the routine's run_",
                self.own.run_tokens,
                self.own.run_usd,
                alone(run),
            ),
            (
                "the routine's daily_",
                self.own.daily_tokens,
                self.own.daily_usd,
                alone(routine),
            ),
            (
                "config.yaml's daily_",
                self.machine.daily_tokens,
                self.machine.daily_usd,
                day,
            ),
        ];
        let cost_with = |output| cost(Tokens { output, ..wanted }, price).unwrap_or(0.0);
        let affordable = |dollars: f64| {
            let rest = dollars - cost_with(0);
            let each = (cost_with(1_000_000) - cost_with(0)) / 1e6;
            if rest < 0.0 || (price.is_none() && rest == 0.0) {
                0
            } else if each == 0.0 {
                i64::MAX
            } else {
                (rest / each) as i64
            }
        };
        let mut now = wanted.output;
        let mut later = wanted.output;
        let mut least = Left::default();
        for (whose, tokens, dollars, room) in limits {
            let by_tokens = tokens.map(|limit| {
                let left = limit as i64 - room.spent.charged_tokens - wanted.input;
                let used = room.spent.charged_tokens - room.held_tokens;
                least.tokens = Some(least.tokens.unwrap_or(i64::MAX).min(left + wanted.input));
                (
                    left,
                    left + room.held_tokens,
                    format!(
                        "{whose}tokens is {limit}, {used} are used, and this call needs about {} \
                         more",
                        wanted.input + LEAST_OUTPUT
                    ),
                )
            });
            let by_dollars = dollars.map(|limit| {
                let left = limit - room.spent.charged_usd;
                least.dollars = Some(least.dollars.unwrap_or(f64::MAX).min(left));
                let used = room.spent.charged_usd - room.held_usd;
                (
                    affordable(left),
                    affordable(left + room.held_usd),
                    format!(
                        "{whose}usd is {limit}, ${used:.4} is used, and this call does not fit in \
                         the rest"
                    ),
                )
            });
            for (room_now, room_later, why) in by_tokens.into_iter().chain(by_dollars) {
                if room_later < LEAST_OUTPUT.min(wanted.output).max(1) {
                    return Allowance::Refused(budget_spent(&why));
                }
                now = now.min(room_now);
                later = later.min(room_later);
            }
        }
        if now < later {
            Allowance::Wait
        } else {
            Allowance::Granted {
                output: now,
                left: least,
            }
        }
    }

    fn charge(&self, db: &Db, day: &str, change: Usage, reservation: Option<Usage>) -> Result<()> {
        db.add_spend(day, &self.project, &self.routine, change)?;
        let Some(run) = self.run else { return Ok(()) };
        db.add_usage(run, change)?;
        db.set_hold(run, reservation)
    }
}

pub fn budget_spent(why: &str) -> Cause {
    Cause::new(CauseKind::Budget, format!("the budget is spent: {why}"))
}

impl Meter {
    pub fn new(store: Rc<Store>, account: Account, zone: TimeZone, used: Rc<Cell<Usage>>) -> Self {
        Self {
            store,
            account,
            zone,
            used,
            nearly_spent: Cell::new(false),
        }
    }

    pub async fn reserve(
        &self,
        wanted: Tokens,
        price: Option<Price>,
    ) -> Result<Reservation, Cause> {
        loop {
            let account = self.account.clone();
            let used = self.used.get();
            let day = time::day(clock::now(), &self.zone);
            let attempt = self.store.write_patiently(move |db| {
                // A call of this run that was given up for a fallback will not give its estimate
                // back.
                account.run.map_or(Ok(()), |run| db.set_hold(run, None))?;
                let routine = db.spend_of(&day, &account.project, &account.routine)?;
                Ok(
                    match account.allowance(used, routine, db.room(&day)?, wanted, price) {
                        Allowance::Granted { output, left } => {
                            let limited = left.tokens.is_some() || left.dollars.is_some();
                            let estimate = guess(Tokens { output, ..wanted }, price);
                            account.charge(db, &day, estimate, Some(estimate))?;
                            Some(Ok(Reservation {
                                day,
                                estimate,
                                so_far: Usage::default(),
                                price,
                                cap: limited.then_some(output as u64),
                                left,
                            }))
                        }
                        Allowance::Wait => None,
                        Allowance::Refused(why) => Some(Err(why)),
                    },
                )
            });
            match attempt.await? {
                Some(reservation) => {
                    let reservation = reservation?;
                    self.used.set(used.plus(reservation.estimate, 1));
                    return Ok(reservation);
                }
                None => clock::sleep(MILLISECOND * 200).await,
            }
        }
    }

    /// Charges what a coding agent has used so far, so that a crash or a run beside it finds that.
    pub async fn keep_up(
        &self,
        reservation: &mut Reservation,
        tokens: Tokens,
        dollars: Option<f64>,
    ) -> Option<Overrun> {
        let mut used = guess(tokens, reservation.price);
        used.charged_usd = dollars.unwrap_or(used.charged_usd);
        if std::mem::replace(&mut reservation.so_far, used) == used {
            return None;
        }
        let before = reservation.estimate;
        let charged = Usage {
            charged_tokens: before.charged_tokens.max(used.charged_tokens),
            charged_usd: before.charged_usd.max(used.charged_usd),
            ..before
        };
        let change = charged.plus(before, -1);
        let account = self.account.clone();
        let day = reservation.day.clone();
        let charge = move |db: &Db| {
            account.charge(db, &day, change, Some(charged.plus(used, -1)))?;
            db.room(&day)
        };
        // Before the write, which goes ahead even if the step is ended meanwhile.
        self.set_estimate(reservation, charged);
        let room = self.store.write(charge).await;
        if room.is_err() {
            self.set_estimate(reservation, before);
        }
        if reservation.left.is_exceeded_by(used) {
            return Some(Overrun::Own {
                tokens: used.charged_tokens,
            });
        }
        let is_over = room.is_ok_and(|room| self.account.machine_is_over(room));
        is_over.then_some(Overrun::Machine)
    }

    fn set_estimate(&self, reservation: &mut Reservation, estimate: Usage) {
        let before = std::mem::replace(&mut reservation.estimate, estimate);
        self.used
            .update(|used| used.plus(estimate, 1).plus(before, -1));
    }

    pub async fn settle(&self, reservation: Reservation, spent: Spent) {
        let actual = match spent {
            Spent::Nothing => Usage::default(),
            Spent::Unknown => reservation.estimate,
            Spent::Guessed(tokens) => guess(tokens, reservation.price),
            Spent::Seen(tokens, reported) => {
                let usd = reported.or(cost(tokens, reservation.price));
                Usage {
                    input_tokens: tokens.input,
                    output_tokens: tokens.output,
                    usd: usd.unwrap_or(0.0),
                    unmetered: 0,
                    unpriced: usd.is_none().into(),
                    estimated: (reported.is_none()
                        && reservation.price.is_some_and(|price| price.is_listed))
                    .into(),
                    charged_usd: usd.unwrap_or(0.0),
                    ..guess(tokens, None)
                }
            }
        };
        let short_of_tokens = reservation
            .left
            .tokens
            .is_some_and(|left| left < 4 * actual.charged_tokens);
        self.nearly_spent.set(
            short_of_tokens
                || reservation
                    .left
                    .dollars
                    .is_some_and(|left| left < 4.0 * actual.charged_usd),
        );
        let account = self.account.clone();
        let change = actual.plus(reservation.estimate, -1);
        // If this cannot be written the estimate stays charged, which is no reason to lose a reply
        // that was paid for.
        if self
            .store
            .write(move |db| account.charge(db, &reservation.day, change, None))
            .await
            .is_ok()
        {
            self.used.set(self.used.get().plus(change, 1));
        }
    }
}
