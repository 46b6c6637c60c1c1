//! `apx pause` and `apx resume`.

use jiff::Timestamp;

/// A person's pause or resume of one routine, one project or the whole machine.
#[derive(Clone, Debug, Default)]
pub struct PauseOrder {
    /// `None`, here or in `routine`, matches all.
    pub project: Option<String>,
    pub routine: Option<String>,
    pub paused_at: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub resumed_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Pause {
    #[default]
    Never,
    Over {
        since: Timestamp,
        at: Timestamp,
    },
    /// With no `until`, the pause lasts until a person resumes the routine.
    Active {
        since: Timestamp,
        until: Option<Timestamp>,
    },
}

impl PauseOrder {
    pub fn covers(&self, project: &str, routine: &str) -> bool {
        self.project.as_ref().is_none_or(|own| own == project)
            && self.routine.as_ref().is_none_or(|own| own == routine)
    }
}

impl Pause {
    /// Returns a routine's pause. A resume ends every earlier pause for the routines that it
    /// covers, so one routine can be resumed while all others stay paused.
    pub fn of(orders: &[PauseOrder], project: &str, routine: &str, now: Timestamp) -> Self {
        let own = || orders.iter().filter(|order| order.covers(project, routine));
        let of_order = |order: &PauseOrder| {
            let since = order.paused_at?;
            let resumed = own()
                .filter_map(|other| other.resumed_at)
                .filter(|at| *at >= since)
                .min();
            Some(match (resumed, order.until) {
                (None, until) if until.is_none_or(|until| until > now) => {
                    Self::Active { since, until }
                }
                (resumed, until) => Self::Over {
                    since,
                    at: resumed.into_iter().chain(until).min()?.min(now),
                },
            })
        };
        own()
            .filter_map(of_order)
            .max_by_key(|pause| pause.end())
            .unwrap_or_default()
    }

    pub fn is_active(self) -> bool {
        matches!(self, Self::Active { .. })
    }

    /// When the pause began. A slot that was due earlier still counts as missed. Returns `None` for
    /// the zero-length pause that a restore leaves, so that it excuses every earlier slot.
    pub fn start(self) -> Option<Timestamp> {
        match self {
            Self::Never => None,
            Self::Over { since, at } => (since < at).then_some(since),
            Self::Active { since, .. } => Some(since),
        }
    }

    /// When the pause ends. Slots, deadlines and commands before this time do not count.
    pub fn end(self) -> Option<Timestamp> {
        match self {
            Self::Never => None,
            Self::Over { at, .. } => Some(at),
            Self::Active { until, .. } => Some(until.unwrap_or(Timestamp::MAX)),
        }
    }
}
