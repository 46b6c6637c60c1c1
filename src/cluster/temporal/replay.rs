//! Histories that a released workflow wrote must replay on today's. tests/data/README.md says how
//! to keep one.

use super::workflow::SharedRoutine;
use temporalio_client::WorkflowHistory;
use temporalio_sdk::workflow_replayer::{WorkflowReplayer, WorkflowReplayerOptions};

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
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/histories");
    let read = |file: std::io::Result<std::fs::DirEntry>| {
        std::fs::read_to_string(file.unwrap().path()).unwrap()
    };
    let histories: Vec<String> = std::fs::read_dir(folder).unwrap().map(read).collect();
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
