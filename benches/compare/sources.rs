//! `apx feed`, `apx calendar`, `apx page` and `apx mail`, at a size and at a tenth of it.

#[allow(dead_code)]
#[path = "../../tests/it/support/dovecot.rs"]
mod dovecot;

use crate::NO_MODEL;
use crate::pressure::verdict;
use crate::scheduler::{Product, Scheduler, now};
use dovecot::{Dovecot, MAIL_PASSWORD};
use std::process::Command;

const WORDS: &str = "Rye keeps longer than wheat, as millers have long known. ";

/// The seconds that a command takes, as a median of five. It must print at least `lines` lines.
fn seconds(command: &mut Command, lines: usize) -> f64 {
    let mut times = [(); 5].map(|()| {
        let began = now();
        let output = command.output().unwrap();
        let took = now() - began;
        let printed = output.stdout.iter().filter(|byte| **byte == b'\n').count();
        assert!(
            printed >= lines,
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        took
    });
    times.sort_by(f64::total_cmp);
    times[2]
}

fn reading(home: &Scheduler, arguments: &[&str], text: String, lines: usize) -> f64 {
    let file = home.dir.path().join("source");
    std::fs::write(&file, text).unwrap();
    let mut command = home.command(arguments);
    if arguments[0] == "page" {
        // Each run needs the file from its start.
        let mut shell = Command::new("sh");
        shell
            .args(["-c", "exec \"$0\" page - < \"$1\""])
            .arg(command.get_program());
        command = shell;
    }
    seconds(command.arg(file), lines)
}

fn feed(home: &Scheduler, count: usize) -> f64 {
    let item = |number| {
        format!(
            "<item><title>Story {number}</title><link>https://a.example/{number}</link>\
             <pubDate>20 Apr 2026 06:00:00 GMT</pubDate>\
             <description>&lt;p&gt;{}&lt;/p&gt;</description></item>\n",
            WORDS.repeat(5)
        )
    };
    let items: String = (0..count).map(item).collect();
    reading(
        home,
        &["feed"],
        format!("<rss><channel>{items}</channel></rss>"),
        count,
    )
}

fn calendar(home: &Scheduler, count: usize) -> f64 {
    let event = |number| {
        format!(
            "BEGIN:VEVENT\nUID:{number}\nSUMMARY:Event {number}\nDURATION:PT1H\n\
             DTSTART;TZID=Europe/Madrid:20100104T090000\nRRULE:FREQ=WEEKLY\nEND:VEVENT\n"
        )
    };
    let events: String = (0..count).map(event).collect();
    let text = format!("BEGIN:VCALENDAR\n{events}END:VCALENDAR\n");
    reading(home, &["calendar", "--days", "7"], text, count)
}

fn page(home: &Scheduler, count: usize) -> f64 {
    let paragraphs = format!("<p>{}</p>", WORDS.repeat(5)).repeat(count);
    reading(
        home,
        &["page"],
        format!("<article>{paragraphs}</article>"),
        count,
    )
}

fn mail(home: &Scheduler, count: usize) -> f64 {
    let server = Dovecot::start();
    let mail = |number| {
        format!(
            "From: bo@example.org\nSubject: Mail {number}\n\n{}",
            WORDS.repeat(40)
        )
    };
    server.deliver(
        "",
        Default::default(),
        &Vec::from_iter((0..count).map(mail)),
    );
    let mut command = home.command(&["mail", &server.address(), "--password-env", "PASSWORD"]);
    command
        .env("PASSWORD", MAIL_PASSWORD)
        .env("SSL_CERT_FILE", server.certificate());
    seconds(&mut command, count)
}

pub fn sources(_: &[Product]) {
    type Measure = fn(&Scheduler, usize) -> f64;
    let home = Scheduler::start(&Product::Apx, &[], NO_MODEL, "");
    let parts: [(&str, Measure); 4] = [
        ("entries of a feed", feed),
        ("weekly events of a calendar", calendar),
        ("paragraphs of a page", page),
        ("mails from Dovecot", mail),
    ];
    for (what, measure) in parts {
        let (small, large) = (measure(&home, 1000), measure(&home, 10_000));
        println!(
            "10,000 {what}: {:.0} ms, {:.1} times a tenth of them; at most 15 is {}",
            large * 1e3,
            large / small,
            verdict(large <= 15.0 * small)
        );
    }
}
