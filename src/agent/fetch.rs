//! The `http_get` tool, which gives a page as `apx page` does, within the routine's hosts.

use super::{ToolError, ToolOutput, hosts};
use crate::sources::fetch::{self, FetchError};
use crate::sources::page::{self, Part};
use reqwest::Url;

pub async fn get(address: &str, listed: &[String]) -> ToolOutput {
    let url = fetch::web_address(address).ok_or_else(|| {
        ToolError::Refused(
            "that is not a web address; it must start with https:// or http://".into(),
        )
    })?;
    let reach_of = |url: &Url| {
        hosts::reach_of(url, listed).ok_or_else(|| {
            format!(
                "{} is not one of the routine's `hosts` ({})",
                hosts::name_of(url),
                listed.join(", ")
            )
        })
    };
    match fetch::get(url, page::ACCEPT, reach_of).await {
        // An API may well answer with no body.
        Ok(fetched) if fetched.bytes.is_empty() => Ok("(the answer is empty)".into()),
        Ok(fetched) => page::text(fetched, Part::Article)
            .await
            .map_err(|error| ToolError::Failed(error.to_string())),
        Err(FetchError::Refused(why)) => Err(ToolError::Refused(why)),
        Err(FetchError::NotPublic(why)) => Err(ToolError::Refused(format!(
            "{why}, and `*` in the routine's `hosts` is only for public ones"
        ))),
        Err(FetchError::Status { status, body }) => {
            let said = page::text(*body, Part::Article).await.unwrap_or_default();
            Err(ToolError::Failed(format!("HTTP {status}\n{said}")))
        }
        Err(FetchError::Failed(why)) => Err(ToolError::Failed(why)),
    }
}
