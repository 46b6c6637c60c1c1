//! The `http_get` tool. It follows redirects itself, to check each hop against the routine's hosts.

use super::hosts::is_listed;
use super::{MAX_RESULT, ToolError, ToolOutput};
use crate::sys::http::MAX_REDIRECTS;
use crate::sys::{clock, http};
use crate::text::time::SECOND;
use reqwest::Url;

pub async fn get(address: &str, hosts: &[String]) -> ToolOutput {
    let unreadable = |error| ToolError::Refused(format!("that is not a web address: {error}"));
    let mut url = Url::parse(address).map_err(unreadable)?;
    for _ in 0..=MAX_REDIRECTS {
        if !is_listed(&url, hosts) {
            return Err(ToolError::Refused(format!(
                "{} is not one of the routine's `hosts` ({})",
                super::hosts::name_of(&url),
                hosts.join(", ")
            )));
        }
        let request = http::client()
            .map_err(ToolError::Failed)?
            .get(url.clone())
            .timeout(clock::std(SECOND * 30));
        let response = request
            .send()
            .await
            .map_err(|error| ToolError::Failed(http::describe(error)))?;
        let status = response.status();
        if let Some(next) = response
            .headers()
            .get("location")
            .and_then(|value| value.to_str().ok())
            && status.is_redirection()
        {
            url = url.join(next).map_err(unreadable)?;
            continue;
        }
        let (bytes, whole) = http::body(response, 2 * MAX_RESULT)
            .await
            .map_err(ToolError::Failed)?;
        let text = format!(
            "{}{}",
            String::from_utf8_lossy(&bytes),
            if whole {
                ""
            } else {
                "\n[cut by apx: the page goes on]"
            }
        );
        return if status.is_success() {
            Ok(text)
        } else {
            Err(ToolError::Failed(format!("HTTP {status}\n{text}")))
        };
    }
    Err(ToolError::Failed(format!(
        "more than {MAX_REDIRECTS} redirects"
    )))
}
