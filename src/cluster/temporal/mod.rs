//! Temporal's client, in apx's terms.

mod activity;
#[cfg(test)]
mod replay;
mod worker;
mod workflow;

use super::config::TemporalTarget;
use crate::cluster::protocol::{ClusterAnswer, ClusterMessage, RoutineName, SharedState};
use crate::error::{Error, Result, failed};
use crate::settings::cluster::ClusterConfig;
use crate::sys::files;
use futures_util::StreamExt;
use jiff::Timestamp;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;
use temporalio_client::errors::{
    WorkflowInteractionError, WorkflowUpdateError, WorkflowUpdateWithStartError,
};
use temporalio_client::tonic::{IntoRequest, Status};
use temporalio_client::{
    Client, ClientOptions, ClientTlsOptions, Connection, ConnectionOptions, GrpcCompression, Memo,
    NamespacedClient, TlsOptions, Url, WorkflowExecutionStatus, WorkflowIdConflictPolicy,
    WorkflowUpdateWithStartOptions,
};
use temporalio_common::protos::temporal::api::enums::v1::TaskQueueType;
use temporalio_common::protos::temporal::api::taskqueue::v1::TaskQueue;
use temporalio_common::protos::temporal::api::workflowservice::v1::DescribeTaskQueueRequest;
use temporalio_sdk::Runtime;
use temporalio_sdk::runtime::RuntimeOptions;
use workflow::{MEMO, STATE_QUEUE, SharedRoutine, Start, TASK_TIMEOUT};

#[derive(Clone)]
pub struct Engine {
    client: Client,
    runtime: Rc<Runtime>,
    config: Rc<ClusterConfig>,
}

fn workflow_id(name: &RoutineName) -> String {
    format!("apx/{name}")
}

fn full_name(workflow_id: &str) -> Option<RoutineName> {
    let (project, routine) = workflow_id.strip_prefix("apx/")?.rsplit_once('/')?;
    Some(RoutineName::new(project, routine))
}

fn state_in(memo: &Memo) -> Result<Option<SharedState>> {
    memo.get(MEMO)
        .map_err(|error| failed!("a routine's record cannot be read ({error}); upgrade apx"))
}

/// The SDK's errors wrap each other, and the innermost says what happened.
fn in_words(error: impl std::error::Error + 'static) -> Error {
    let mut cause: &(dyn std::error::Error + 'static) = &error;
    while let Some(inner) = cause.source() {
        cause = inner;
    }
    match cause.downcast_ref::<Status>() {
        Some(status) => failed!("{} ({:?})", status.message(), status.code()),
        None => failed!("{cause}"),
    }
}

fn tls_options(target: &TemporalTarget) -> Result<Option<TlsOptions>> {
    if !target.config.is_encrypted() {
        return Ok(None);
    }
    let read = |path: &PathBuf| files::read_whole(&target.folder.join(path));
    let tls = &target.config.tls;
    let mut identity = None;
    if let Some((cert, key)) = &tls.identity {
        let options = ClientTlsOptions::builder().client_cert(read(cert)?);
        identity = Some(options.client_private_key(read(key)?).build());
    }
    let options = TlsOptions::builder()
        .maybe_server_root_ca_cert(tls.ca.as_ref().map(read).transpose()?)
        .maybe_client_tls_options(identity);
    Ok(Some(options.build()))
}

impl Engine {
    pub async fn connect(target: &TemporalTarget) -> Result<Self> {
        let config = &target.config;
        if target.api_key.is_some() && !config.is_encrypted() {
            return Err(failed!(
                "TEMPORAL_API_KEY is sent only over TLS; write the address with https://"
            ));
        }
        let options = ConnectionOptions::new(Url::parse(&config.temporal).map_err(in_words)?)
            .identity(config.node.clone())
            .maybe_tls_options(tls_options(target)?)
            .maybe_api_key(target.api_key.clone())
            .grpc_compression(GrpcCompression::None)
            .dns_load_balancing(None)
            .build();
        let connection = Connection::connect(options).await.map_err(in_words)?;
        // Turn off the worker's own heartbeats, since the server needs no statistics about this
        // machine.
        let quiet = RuntimeOptions::builder().heartbeat_interval(None).build();
        Ok(Self {
            client: Client::new(connection, ClientOptions::new(&config.namespace).build())
                .map_err(in_words)?,
            runtime: Rc::new(
                Runtime::from_current_tokio(quiet.map_err(Error::Failed)?).map_err(in_words)?,
            ),
            config: config.clone().into(),
        })
    }

    /// Sends a message to the routine's workflow, and starts the workflow if there is none.
    pub async fn tell(
        &self,
        name: &RoutineName,
        message: &ClusterMessage,
    ) -> Result<ClusterAnswer> {
        let name = &self.config.shared_name(name);
        let options = WorkflowUpdateWithStartOptions::new(
            STATE_QUEUE,
            workflow_id(name),
            WorkflowIdConflictPolicy::UseExisting,
        )
        .task_timeout(TASK_TIMEOUT)
        .build();
        let start = Start {
            name: name.clone(),
            shared_state: None,
        };
        let told = self.client.execute_update_with_start_workflow(
            SharedRoutine::run,
            start,
            SharedRoutine::tell,
            message.clone(),
            options,
        );
        match told.await {
            Ok(answer) => Ok(answer),
            Err(WorkflowUpdateWithStartError::Update(WorkflowUpdateError::Failed(failure))) => {
                workflow::answer_in_refusal(&failure.message)
                    .ok_or_else(|| failed!("{}", failure.message))
            }
            Err(error) => Err(in_words(error)),
        }
    }

    pub async fn shared_state(&self, name: &RoutineName) -> Result<Option<SharedState>> {
        let name = &self.config.shared_name(name);
        let handle = self
            .client
            .get_workflow_handle::<SharedRoutine>(workflow_id(name));
        match handle.describe(Default::default()).await {
            Ok(found) if found.status() == WorkflowExecutionStatus::Running => {
                state_in(&found.memo())
            }
            Ok(_) | Err(WorkflowInteractionError::NotFound(_)) => Ok(None),
            Err(error) => Err(in_words(error)),
        }
    }

    /// Returns all shared states from Temporal's workflow list, which lags a little.
    pub async fn shared_states(&self) -> Result<BTreeMap<RoutineName, SharedState>> {
        let query = "WorkflowType = 'apx.routine' AND ExecutionStatus = 'Running'";
        let mut listed = self.client.list_workflows(query, Default::default());
        let mut shared_states = BTreeMap::new();
        while let Some(found) = listed.next().await {
            let found = found.map_err(in_words)?;
            let name = full_name(found.id()).and_then(|name| self.config.own_name(&name));
            // Skip a state that a newer apx wrote, so that it does not hide the others.
            // `shared_state` reports the error for that routine.
            shared_states.extend(name.zip(state_in(&found.memo()).ok().flatten()));
        }
        Ok(shared_states)
    }

    /// When each machine last asked for work. Temporal forgets one after some minutes.
    pub async fn nodes(&self) -> Result<BTreeMap<String, Timestamp>> {
        let request = DescribeTaskQueueRequest {
            namespace: self.client.namespace(),
            task_queue: Some(TaskQueue {
                name: STATE_QUEUE.into(),
                ..TaskQueue::default()
            }),
            task_queue_type: TaskQueueType::Workflow.into(),
            ..DescribeTaskQueueRequest::default()
        };
        let mut service = self.client.connection().workflow_service();
        let queue = service
            .describe_task_queue(request.into_request())
            .await
            .map_err(in_words)?;
        let pollers = queue.into_inner().pollers.into_iter();
        Ok(pollers
            .filter_map(|poller| {
                let at = Timestamp::from_second(poller.last_access_time?.seconds).ok()?;
                Some((poller.identity, at))
            })
            .collect())
    }
}
