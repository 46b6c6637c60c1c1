//! The text of the systemd unit and of the launchd agent.

use super::{LABEL, Manager};
use crate::settings::home::Home;
use crate::sys::http::PROXY_VARIABLES;
use crate::text::mask::Mask;
use jiff::SignedDuration;
use std::collections::BTreeMap;
use std::path::PathBuf;

/// The variables that the service inherits from the installing shell. It also inherits any proxy
/// address that has no password.
const KEPT: &[&str] = &[
    "PATH",
    "TZ",
    "LANG",
    "LC_ALL",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "CLAUDE_CONFIG_DIR",
    "CODEX_HOME",
    "CARGO_HOME",
    "RUSTUP_HOME",
];

pub fn environment(home: &Home, mask: &Mask) -> BTreeMap<String, String> {
    let is_safe = |name: &str, value: &str| {
        !(value.is_empty()
            || value.contains(char::is_control)
            || mask.found_in(value).is_some()
            || (name.to_lowercase().ends_with("proxy") && value.contains('@')))
    };
    let kept = KEPT.iter().chain(PROXY_VARIABLES).filter_map(|name| {
        Some((
            (*name).to_owned(),
            std::env::var(name)
                .ok()
                .filter(|value| is_safe(name, value))?,
        ))
    });
    kept.chain(
        home.explicit
            .then(|| ("APX_HOME".into(), home.config.to_string_lossy().into())),
    )
    .collect()
}

/// Returns a warning for each proxy variable that this shell has and the service will not.
pub fn proxies_left_out(home: &Home, mask: &Mask) -> Vec<String> {
    let kept = environment(home, mask);
    let is_left_out = |name: &&&str| {
        std::env::var_os(name).is_some_and(|value| !value.is_empty()) && !kept.contains_key(**name)
    };
    let warning = |name| {
        format!(
            "{name} holds a password, so the service does not get it; give it to the service \
             manager yourself, as with `systemctl --user edit apx`"
        )
    };
    PROXY_VARIABLES
        .iter()
        .filter(is_left_out)
        .map(warning)
        .collect()
}

/// Prefers a link on PATH to the binary itself, since a package manager's link survives an upgrade
/// and the versioned file does not.
pub fn stable_path(exe: PathBuf) -> PathBuf {
    let on_path = crate::sys::process::which(
        "apx",
        &std::env::var_os("PATH").unwrap_or_default(),
        std::path::Path::new("/"),
    );
    on_path
        .filter(|link| link.canonicalize().ok() == exe.canonicalize().ok())
        .unwrap_or(exe)
}

pub fn render(
    manager: Manager,
    exe: &str,
    environment: &BTreeMap<String, String>,
    drain: SignedDuration,
) -> String {
    // Allow time for the drain, and then for sending TERM and KILL to the remaining steps.
    let stop_timeout = drain.as_secs() + 20;
    if manager == Manager::Launchd {
        // Unless `ProcessType` is `Interactive`, launchd throttles the job and all its commands.
        let variables: String = environment
            .iter()
            .map(|(name, value)| format!("    <key>{name}</key><string>{}</string>\n", xml(value)))
            .collect();
        return format!(
            r#"<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE plist PUBLIC "-//Apple//DTD PLIST 1.0//EN" "http://www.apple.com/DTDs/PropertyList-1.0.dtd">
<plist version="1.0">
<dict>
  <key>Label</key><string>{LABEL}</string>
  <key>ProgramArguments</key>
  <array><string>{}</string><string>daemon</string><string>run</string><string>--quiet</string></array>
  <key>EnvironmentVariables</key>
  <dict>
{variables}  </dict>
  <key>RunAtLoad</key><true/>
  <key>KeepAlive</key><true/>
  <key>ProcessType</key><string>Interactive</string>
  <key>ExitTimeOut</key><integer>{}</integer>
</dict>
</plist>
"#,
            xml(exe),
            stop_timeout.min(60)
        );
    }
    let variables: String = environment
        .iter()
        .map(|(name, value)| format!("Environment=\"{name}={}\"\n", systemd(value)))
        .collect();
    // `$` needs no escape here: systemd expands variables neither in a program's path nor in
    // Environment.
    format!(
        "[Unit]
Description=apx routines
StartLimitIntervalSec=0

[Service]
Type=notify
ExecStart=\"{}\" daemon run
ExecReload=kill -HUP $MAINPID
Restart=on-failure
RestartSec=5
WatchdogSec=120
TimeoutStartSec=300
KillMode=mixed
TimeoutStopSec={stop_timeout}
OOMPolicy=continue
{variables}
[Install]
WantedBy=default.target
",
        systemd(exe)
    )
}

fn systemd(text: &str) -> String {
    text.replace('\\', "\\\\")
        .replace('"', "\\\"")
        .replace('%', "%%")
        .replace('\n', "\\n")
}

fn xml(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
}

/// Reads back what `render` wrote.
pub fn read_environment(manager: Manager, unit: &str) -> BTreeMap<String, String> {
    let variable = |line: &str| match manager {
        Manager::Systemd => {
            let (name, value) = line
                .strip_prefix("Environment=\"")?
                .strip_suffix('"')?
                .split_once('=')?;
            Some((
                name.to_owned(),
                value
                    .replace("%%", "%")
                    .replace("\\\"", "\"")
                    .replace("\\\\", "\\"),
            ))
        }
        Manager::Launchd => {
            let (name, value) = line
                .strip_prefix("    <key>")?
                .strip_suffix("</string>")?
                .split_once("</key><string>")?;
            Some((
                name.to_owned(),
                value
                    .replace("&lt;", "<")
                    .replace("&gt;", ">")
                    .replace("&amp;", "&"),
            ))
        }
    };
    unit.lines().filter_map(variable).collect()
}
