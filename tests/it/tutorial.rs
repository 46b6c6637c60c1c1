//! docs/tutorial.md, typed as it stands.

use crate::support::*;

/// The words of each line, with times, paths and process ids left open.
fn outline(text: &str) -> Vec<Vec<&str>> {
    fn mask(word: &str) -> &str {
        let is_measure = word.starts_with(|c: char| c.is_ascii_digit())
            && word.trim_end_matches([':', ',', '.', ')']).len() > 1;
        if is_measure || word.starts_with('/') {
            "_"
        } else {
            word
        }
    }
    let lines = text.trim_end().lines();
    lines
        .map(|line| line.split_whitespace().map(mask).collect())
        .collect()
}

/// Stops the tutorial's daemon, even if a later command fails.
struct Reader(World);

impl Drop for Reader {
    fn drop(&mut self) {
        self.0.apx("daemon stop");
    }
}

#[test]
fn every_command_prints_what_the_page_shows() {
    let page = std::fs::read_to_string(repository("docs/tutorial.md")).unwrap();
    let mut reader = Reader(World::new());
    let world = &mut reader.0;
    world.project = world.project.with_file_name("user");
    // A zone in which it is early morning, so that neither midnight nor the slot falls in the test.
    let hour = jiff::Timestamp::now().as_second() / 3600 % 24;
    world.set("TZ", format!("Etc/GMT{:+}", (hour + 8) % 24 - 12));
    let mut typed = 0;
    for block in page.split("```").skip(1).step_by(2) {
        let (language, body) = block.split_once('\n').unwrap();
        if let Some(named) = body.strip_prefix("# ") {
            world.file(named.lines().next().unwrap(), body);
        } else if language == "console" {
            for exchange in format!("\n{body}").split("\n$ ").skip(1) {
                let (command, shown) = exchange.split_once('\n').unwrap_or((exchange, ""));
                let printed = world.sh(&format!("exec 2>&1; {command}")).stdout;
                assert_eq!(outline(&printed), outline(shown), "{command}:\n{printed}");
                if let Some((_, folder)) = command.split_once("&& cd ") {
                    world.project.push(folder);
                }
                typed += 1;
            }
        }
    }
    assert!(typed >= 20, "only {typed} commands");
}
