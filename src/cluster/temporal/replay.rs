//! Histories that a released workflow wrote must replay on today's. tests/data/README.md says how
//! to keep one.

use super::workflow::SharedRoutine;
use futures_util::StreamExt;
use temporalio_client::{
    Client, ClientOptions, Connection, ConnectionOptions, Url, WorkflowExecutionInfo,
    WorkflowHistory,
};
use temporalio_sdk::workflow_replayer::{WorkflowReplayer, WorkflowReplayerOptions};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/histories");

async fn replay(history: &str) -> Result<(), String> {
    let options = WorkflowReplayerOptions::new().register_workflow::<SharedRoutine>();
    let replayer = WorkflowReplayer::new(options.unwrap().build()).unwrap();
    let history = WorkflowHistory::from_json(history.as_bytes()).unwrap();
    replayer
        .replay_workflow(history)
        .await
        .map_err(|error| format!("{error:?}"))
}

#[tokio::test]
async fn stored_histories_replay_and_an_altered_one_does_not() {
    let read = |file: std::io::Result<std::fs::DirEntry>| {
        std::fs::read_to_string(file.unwrap().path()).unwrap()
    };
    let histories: Vec<String> = std::fs::read_dir(FOLDER).unwrap().map(read).collect();
    assert!(histories.len() >= 2);
    for history in histories {
        assert_eq!(replay(&history).await, Ok(()));
        assert!(
            replay(&history.replace("apx.task", "apx.other"))
                .await
                .is_err()
        );
    }
}

#[tokio::test]
#[ignore = "writes fixtures from the server in TEST_TEMPORAL; tests/data/README.md has its command"]
async fn write_the_histories() {
    let address = std::env::var("TEST_TEMPORAL").unwrap();
    let connection =
        Connection::connect(ConnectionOptions::new(Url::parse(&address).unwrap()).build());
    let client = Client::new(
        connection.await.unwrap(),
        ClientOptions::new("default").build(),
    )
    .unwrap();
    let listed: Vec<_> = client
        .list_workflows("", Default::default())
        .collect()
        .await;
    assert!(!listed.is_empty());
    for (number, found) in listed.into_iter().rev().flatten().enumerate() {
        let execution = WorkflowExecutionInfo::builder()
            .namespace("default")
            .workflow_id(found.id())
            .run_id(found.run_id())
            .build();
        let history = execution
            .bind_untyped(client.clone())
            .fetch_history(Default::default());
        let file = format!("{FOLDER}/{}-{number}.json", env!("CARGO_PKG_VERSION"));
        std::fs::write(file, history.to_json().await.unwrap()).unwrap();
    }
}
