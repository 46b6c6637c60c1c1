//! Decides whether the budgets of the run, the routine and the machine allow a model call.

use super::{Price, Tokens};
use crate::error::Result;
use crate::pipeline::{Cause, CauseKind, RunId, Usage};
use crate::routine::Budget;
use crate::store::DailySpend;
use crate::store::Tx;

/// A call needs room for at least this many output tokens, or its reply would just be cut off.
const LEAST_OUTPUT: i64 = 16;

/// What a machine may spend in a day if config.yaml has no `budget`.
pub const DEFAULT_DAILY_USD: f64 = 20.0;

/// How the cost of a call is known, and who pays it.
#[derive(Clone, Copy, PartialEq)]
pub enum Billing {
    /// The cost comes from the model's price, if known, or from what the provider reports
    /// afterwards.
    ByPrice,
    /// The client always reports the cost.
    Reported,
    Subscription,
}

#[derive(Clone)]
pub struct Account {
    pub project: String,
    pub routine: String,
    /// `None` in a dry run, which counts against the daily budgets but has no stored run.
    pub run: Option<RunId>,
    pub own: Budget,
    pub machine: Budget,
    /// Whether `DEFAULT_DAILY_USD` applies, because config.yaml has no `budget`.
    pub has_default_ceiling: bool,
}

/// What the tightest budgets had left before a call.
#[derive(Clone, Copy, Default)]
pub struct Left {
    pub tokens: Option<i64>,
    pub dollars: Option<f64>,
}

impl Left {
    pub(super) fn is_exceeded_by(self, used: Usage) -> bool {
        self.tokens.is_some_and(|left| used.charged_tokens > left)
            || self.dollars.is_some_and(|left| used.charged_usd > left)
    }
}

pub(super) enum Allowance {
    Granted {
        output: i64,
        left: Left,
    },
    /// Calls in flight have reserved the remaining budget, and may release some of it.
    Wait,
    Refused(Cause),
}

pub fn cost(tokens: Tokens, price: Option<Price>) -> Option<f64> {
    price.map(|price| price.cost(tokens))
}

impl Account {
    pub fn has_dollars(&self) -> bool {
        self.own.has_dollars() || self.machine.has_dollars()
    }

    /// Whether the machine's daily budget is exceeded by real usage, not counting reservations.
    pub(super) fn machine_is_over(&self, day: DailySpend) -> bool {
        let limits = Left {
            tokens: self.machine.daily_tokens.map(|limit| limit as i64),
            dollars: self.machine.daily_usd,
        };
        limits.is_exceeded_by(Usage {
            charged_tokens: day.spent.charged_tokens - day.reserved_tokens,
            charged_usd: day.spent.charged_usd - day.reserved_usd,
            ..day.spent
        })
    }

    /// Applies the default ceiling, and returns `None` if it does not stop the call. It does so
    /// only once the day's money is spent. The user did not choose this limit, so it never shortens
    /// a reply or requires a price.
    pub(super) fn stopped_by_ceiling(
        &self,
        routine: Usage,
        day: DailySpend,
        price: Option<Price>,
        billing: Billing,
    ) -> Option<Allowance> {
        let costs_money = match (billing, price) {
            (Billing::Subscription, _) => false,
            (Billing::Reported, _) => true,
            (Billing::ByPrice, Some(price)) => price.cost(Tokens::new(1000, 1000)) > 0.0,
            (Billing::ByPrice, None) => routine.charged_usd > routine.subscription_usd,
        };
        let charged = day.spent.charged_usd - day.spent.subscription_usd;
        if !self.has_default_ceiling || !costs_money || charged < DEFAULT_DAILY_USD {
            return None;
        }
        let used = charged - day.reserved_usd;
        if used < DEFAULT_DAILY_USD {
            return Some(Allowance::Wait);
        }
        Some(Allowance::Refused(budget_spent(&format!(
            "${used:.2} is used today, and the default ceiling is ${DEFAULT_DAILY_USD}; set \
             `budget: {{ daily_usd: 50 }}` or `budget: none` in config.yaml"
        ))))
    }

    /// Returns how many output tokens the budgets allow. If reservations are all that shortens the
    /// reply, the call waits for them instead.
    pub(super) fn allowance(
        &self,
        run: Usage,
        routine: Usage,
        day: DailySpend,
        wanted: Tokens,
        price: Option<Price>,
    ) -> Allowance {
        let alone = |spent| DailySpend {
            spent,
            ..DailySpend::default()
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
                let used = room.spent.charged_tokens - room.reserved_tokens;
                least.tokens = Some(least.tokens.unwrap_or(i64::MAX).min(left + wanted.input));
                (
                    left,
                    left + room.reserved_tokens,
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
                let used = room.spent.charged_usd - room.reserved_usd;
                (
                    affordable(left),
                    affordable(left + room.reserved_usd),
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

    pub(super) fn charge(
        &self,
        db: &Tx,
        day: &str,
        billing: Billing,
        mut change: Usage,
        reservation: Option<Usage>,
    ) -> Result<()> {
        if billing == Billing::Subscription {
            change.subscription_usd = change.charged_usd;
        }
        db.add_spend(day, &self.project, &self.routine, change)?;
        let Some(run) = self.run else { return Ok(()) };
        db.add_usage(run, change)?;
        db.set_reservation(run, reservation)
    }
}

pub fn budget_spent(why: &str) -> Cause {
    Cause::new(CauseKind::Budget, format!("the budget is spent: {why}"))
}
