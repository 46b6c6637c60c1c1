//! Charges model calls against their budgets. A call's worst case is reserved before it is made and
//! corrected afterwards, so a crash or a concurrent run can only overestimate what was spent.

use super::budget::{Account, Allowance, Billing, Left, budget_spent, cost};
use super::{ChatRequest, Price, Tokens, Turn};
use crate::error::Error;
use crate::error::Result;
use crate::pipeline::{Cause, Usage};
use crate::store::Store;
use crate::store::Tx;
use crate::sys::clock;
use crate::text::time::{self, MILLISECOND};
use jiff::tz::TimeZone;
use std::cell::Cell;
use std::rc::Rc;

/// The number of output tokens to reserve if a routine has no `max_tokens`.
pub const DEFAULT_OUTPUT: i64 = 8192;
pub struct Meter {
    store: Rc<Store>,
    pub account: Account,
    zone: TimeZone,
    /// The usage of the whole run.
    used: Rc<Cell<Usage>>,
    /// Whether the budgets cannot cover three more calls like the last one.
    pub nearly_spent: Cell<bool>,
}

/// The budget reserved for a call whose real cost is not yet known.
pub struct Reservation {
    day: String,
    /// The amount that is currently charged for the call.
    estimate: Usage,
    /// The latest known usage of the call.
    so_far: Usage,
    pub price: Option<Price>,
    billing: Billing,
    /// The most output tokens that the budgets allow. `None` if there is no budget.
    pub cap: Option<u64>,
    pub left: Left,
}

/// A budget that has run out while a coding agent works.
pub enum Overrun {
    /// The agent has used more than was left when it started.
    Own { tokens: i64 },
    /// The agent and the other runs together have exceeded the machine's daily budget.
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
    /// The cost is unknown, so the estimate stays charged.
    Unknown,
    /// The reply's size is known, but the provider gave no counts.
    Guessed(Tokens),
    /// A coding agent was stopped after using these tokens, perhaps in the middle of another call.
    AtLeast(Tokens),
    Reported(Tokens, Option<f64>),
}

/// Estimates a request's input. The results of searches go back to the provider in a form whose
/// size says little, so the count of the reply that brought them is the least.
pub fn prompt_tokens(request: &ChatRequest) -> i64 {
    let counted = request.turns.iter().filter_map(|turn| match turn {
        Turn::Assistant(reply) if reply.searched.has_worked && reply.raw.is_some() => reply.tokens,
        _ => None,
    });
    let estimated = estimate(request_bytes(request)) + attached_tokens(request);
    counted
        .map(|tokens| tokens.input + tokens.output)
        .fold(estimated, i64::max)
}

pub fn attached_tokens(request: &ChatRequest) -> i64 {
    request.attachments.iter().map(|file| file.tokens).sum()
}

pub fn request_bytes(request: &ChatRequest) -> usize {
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

/// Estimates tokens at three bytes each. That overestimates prose, and is about right for code and
/// for Chinese.
pub fn estimate(bytes: usize) -> i64 {
    bytes.div_ceil(3) as i64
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
        billing: Billing,
    ) -> Result<Reservation, Cause> {
        loop {
            let account = self.account.clone();
            let used = self.used.get();
            let day = time::day(clock::now(), &self.zone);
            let attempt = self.store.write_with_retry(
                move |db| {
                    // If an earlier call of this run was abandoned for a fallback, its estimate
                    // stays charged. Clear its reservation, so that nothing waits for it.
                    account
                        .run
                        .map_or(Ok(()), |run| db.set_reservation(run, None))?;
                    let routine = db.spend_of(&day, &account.project, &account.routine)?;
                    let room = db.room(&day)?;
                    let allowance = account
                        .stopped_by_ceiling(routine, room, price, billing)
                        .unwrap_or_else(|| account.allowance(used, routine, room, wanted, price));
                    Ok(match allowance {
                        Allowance::Granted { output, left } => {
                            let limited = left.tokens.is_some() || left.dollars.is_some();
                            let estimate = guess(Tokens { output, ..wanted }, price);
                            account.charge(db, &day, billing, estimate, Some(estimate))?;
                            Some(Ok(Reservation {
                                day,
                                estimate,
                                so_far: Usage::default(),
                                price,
                                billing,
                                cap: limited.then_some(output as u64),
                                left,
                            }))
                        }
                        Allowance::Wait => None,
                        Allowance::Refused(why) => Some(Err(why)),
                    })
                },
                Error::is_shortage,
            );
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

    /// Charges what a coding agent has used so far, so that it survives a crash and other runs see
    /// it. Returns the budget that has been exceeded, if any.
    pub async fn charge_so_far(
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
        let billing = reservation.billing;
        let charge = move |db: &Tx| {
            account.charge(db, &day, billing, change, Some(charged.plus(used, -1)))?;
            db.room(&day)
        };
        // Update the estimate first, because the write completes even if this future is dropped.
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

    /// Replaces a reservation's estimate with what the call really cost.
    pub async fn finalize(&self, reservation: Reservation, spent: Spent) {
        let actual = match spent {
            Spent::Nothing => Usage::default(),
            Spent::Unknown => reservation.estimate,
            Spent::Guessed(tokens) => guess(tokens, reservation.price),
            Spent::AtLeast(tokens) => Usage {
                input_tokens: tokens.input,
                output_tokens: tokens.output,
                ..guess(tokens, reservation.price)
            },
            Spent::Reported(tokens, reported) => {
                let usd = reported.or(cost(tokens, reservation.price));
                Usage {
                    input_tokens: tokens.input,
                    output_tokens: tokens.output,
                    searches: tokens.searches,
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
        // If this write fails, the estimate stays charged. That is no reason to discard a reply
        // that was paid for.
        if self
            .store
            .write(move |db| {
                account.charge(db, &reservation.day, reservation.billing, change, None)
            })
            .await
            .is_ok()
        {
            self.used.set(self.used.get().plus(change, 1));
        }
    }
}
