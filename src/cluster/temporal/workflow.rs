//! One long-lived workflow for each shared routine. It holds the shared state, and starts an
//! activity for each of its tasks.
//!
//! Temporal replays this against stored histories, so a released order of commands must not change.

use super::activity::Inbox;
use crate::cluster::protocol::{
    ClusterAnswer, ClusterMessage, ClusterTask, Queue, REISSUE_AFTER, RoutineName, SharedState,
    TaskEnd, TaskId,
};
use crate::cluster::queue_name;
use crate::sys::clock;
use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, poll_fn};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::task::Poll;
use std::time::{Duration, SystemTime};
use temporalio_common::{MemoValues, RetryPolicy};
use temporalio_macros::{workflow, workflow_methods};
use temporalio_sdk::{
    ActivityOptions, ContinueAsNewOptions, MemoValue, SyncWorkflowContext, WorkflowContext,
    WorkflowContextView, WorkflowResult,
};

pub const STATE_QUEUE: &str = "apx";
pub const MEMO: &str = "book";
/// The workflow task timeout, which is how long a message is delayed if a frozen machine takes it.
pub const TASK_TIMEOUT: Duration = Duration::from_secs(3);
const _: () = assert!(TASK_TIMEOUT.as_secs() < REISSUE_AFTER.as_secs().unsigned_abs());
/// Each message replays the whole history, so the workflow continues as new beyond this many
/// events.
const SHORT_HISTORY: u32 = 80;
/// Replaces `SHORT_HISTORY` while tasks are active, since continuing as new hands them out again.
const LONG_HISTORY: u32 = 400;
/// The activity timeout that Temporal requires. A run is really limited by its own timeouts.
const NO_LIMIT: Duration = Duration::from_secs(10 * 365 * 86_400);

#[derive(Serialize, Deserialize)]
pub struct Start {
    pub name: RoutineName,
    /// The state that the previous execution left, or `None` in the first execution.
    #[serde(rename = "book")]
    pub shared_state: Option<SharedState>,
}

#[workflow]
pub struct SharedRoutine {
    name: RoutineName,
    shared_state: SharedState,
    /// How many messages this execution has applied.
    messages: u64,
}

enum Wake {
    TaskEnded(TaskId, TaskEnd),
    Timer,
    Message,
}

/// The activities and the timer that the workflow waits for, besides messages.
#[derive(Default)]
struct Pending {
    tasks: Vec<(TaskId, LocalBoxFuture<'static, TaskEnd>)>,
    timer: Option<(Timestamp, LocalBoxFuture<'static, ()>)>,
}

fn timestamp(time: Option<SystemTime>) -> Timestamp {
    time.and_then(|time| time.try_into().ok())
        .unwrap_or_default()
}

/// Decodes the answer in a refused update. An offer that changes nothing is answered by a refusal,
/// which leaves no trace in the history.
pub fn answer_in_refusal(refusal: &str) -> Option<ClusterAnswer> {
    serde_json::from_str(refusal).ok()
}

#[workflow_methods]
impl SharedRoutine {
    #[init]
    fn new(context: &WorkflowContextView, start: Start) -> Self {
        Self {
            name: start.name,
            shared_state: start
                .shared_state
                .unwrap_or_else(|| SharedState::new(timestamp(context.start_time()))),
            messages: 0,
        }
    }

    #[run(name = "apx.routine")]
    pub async fn run(context: &mut WorkflowContext<Self>) -> WorkflowResult<()> {
        let mut pending = Pending::default();
        let mut published = None;
        loop {
            let now = timestamp(context.workflow_time());
            context.state_mut(|own| own.shared_state.pass_time(now));
            let (shared_state, seen) =
                context.state(|own| (own.shared_state.clone(), own.messages));
            let tasks = shared_state.tasks(now);
            pending
                .tasks
                .retain(|(id, _)| tasks.iter().any(|task| task.id == *id));
            let most = if pending.tasks.is_empty() {
                SHORT_HISTORY
            } else {
                LONG_HISTORY
            };
            if context.history_length() > most {
                return continue_as_new(context, shared_state);
            }
            pending.start(context, &shared_state, tasks, now);
            if published.as_ref() != Some(&shared_state) {
                context.upsert_memo([(MEMO, Some(MemoValue::new(shared_state.clone())))])?;
                published = Some(shared_state);
            }
            let message = context.wait_condition(move |own| own.messages != seen);
            if let Wake::TaskEnded(id, end) = pending.next(message).await? {
                let now = timestamp(context.workflow_time());
                context.state_mut(|own| own.shared_state.task_ended(id, end, now));
            }
        }
    }

    #[update_validator(tell)]
    fn refuse_idle_offer(
        &self,
        _: &WorkflowContextView,
        message: &ClusterMessage,
    ) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        let ClusterMessage::Offer(offer) = message else {
            return Ok(());
        };
        match self.shared_state.answer_if_idle(offer) {
            Some(answer) => Err(serde_json::to_string(&answer)?.into()),
            None => Ok(()),
        }
    }

    #[update]
    pub fn tell(
        &mut self,
        context: &mut SyncWorkflowContext<Self>,
        message: ClusterMessage,
    ) -> ClusterAnswer {
        self.messages += 1;
        self.shared_state
            .apply(message, timestamp(context.workflow_time()))
    }
}

/// Restarts the workflow with an empty history. The new execution gets the memo at once, since it
/// may wait long for a machine to start it.
fn continue_as_new(
    context: &WorkflowContext<SharedRoutine>,
    shared_state: SharedState,
) -> WorkflowResult<()> {
    let mut memo = MemoValues::new();
    memo.insert(MEMO, shared_state.clone());
    let options = ContinueAsNewOptions::builder()
        .memo(memo)
        .task_timeout(TASK_TIMEOUT);
    let start = Start {
        name: context.state(|own| own.name.clone()),
        shared_state: Some(shared_state),
    };
    context.continue_as_new(start, options.build())?;
    Ok(())
}

fn activity(
    context: &WorkflowContext<SharedRoutine>,
    task: ClusterTask,
    lost_after: Duration,
) -> LocalBoxFuture<'static, TaskEnd> {
    let name = context.state(|own| own.name.clone());
    // A task for a label waits indefinitely for any machine. A task for one machine times out if it
    // is not picked up, which shows that the machine is gone.
    let patience = matches!(task.queue, Queue::Node(_)).then_some(lost_after);
    let options = ActivityOptions::with_start_to_close_timeout(NO_LIMIT)
        .task_queue(queue_name(&name.project, &task.queue))
        .heartbeat_timeout(lost_after)
        .maybe_schedule_to_start_timeout(patience)
        .retry_policy(RetryPolicy::builder().maximum_attempts(1).build())
        .do_not_eagerly_execute(true)
        .build();
    let context = context.clone();
    Box::pin(async move {
        let ended = context.execute_activity(Inbox::task, (name, task), options);
        ended.await.unwrap_or(TaskEnd::Lost)
    })
}

impl Pending {
    fn start(
        &mut self,
        context: &WorkflowContext<SharedRoutine>,
        shared_state: &SharedState,
        tasks: Vec<ClusterTask>,
        now: Timestamp,
    ) {
        let lost_after = clock::std(shared_state.lost_after());
        for task in tasks {
            if self.tasks.iter().all(|(id, _)| *id != task.id) {
                self.tasks
                    .push((task.id, activity(context, task, lost_after)));
            }
        }
        // Keep a timer that is too early, since it only causes one extra pass through the loop.
        if let Some(at) = shared_state.wake_at(now)
            && self.timer.as_ref().is_none_or(|(set, _)| at < *set)
        {
            let wait = clock::std(at.duration_since(now)).max(Duration::from_millis(1));
            let context = context.clone();
            self.timer = Some((
                at,
                Box::pin(async move { context.timer(wait).map(drop).await }),
            ));
        }
    }

    /// Waits for a task, the timer or a message. They are polled in a fixed order, so that a replay
    /// is deterministic.
    async fn next<E>(&mut self, message: impl Future<Output = Result<(), E>>) -> Result<Wake, E> {
        let mut message = std::pin::pin!(message);
        poll_fn(|waker| {
            for index in 0..self.tasks.len() {
                if let Poll::Ready(end) = self.tasks[index].1.poll_unpin(waker) {
                    return Poll::Ready(Ok(Wake::TaskEnded(self.tasks.remove(index).0, end)));
                }
            }
            if self
                .timer
                .take_if(|(_, timer)| timer.poll_unpin(waker).is_ready())
                .is_some()
            {
                return Poll::Ready(Ok(Wake::Timer));
            }
            message.poll_unpin(waker).map_ok(|()| Wake::Message)
        })
        .await
    }
}
