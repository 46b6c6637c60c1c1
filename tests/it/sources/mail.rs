//! `apx mail`, against Dovecot, and against a server that misbehaves.

use crate::support::*;
use serde_json::json;
use std::time::Duration;

const NOW: Duration = Duration::ZERO;

fn trusting(server: &Dovecot) -> World {
    let mut world = World::new();
    world.set("SSL_CERT_FILE", server.certificate().display());
    world
        .set("TZ", "Europe/Madrid")
        .set("PASSWORD", MAIL_PASSWORD);
    world
}

fn mail(world: &World, address: &str, flags: &str) -> Out {
    world.sh(&format!(
        "apx mail '{address}' --password-env PASSWORD {flags}"
    ))
}

#[test]
#[ignore = "needs Dovecot"]
fn with_dovecot_mail_comes_oldest_first_and_stays_unread() {
    let server = Dovecot::start();
    let world = trusting(&server);
    assert!(mail(&world, &server.address(), "").lines().is_empty());
    let html = "Subject: =?iso-8859-1?q?Caf=E9?=\nDate: 9 Dec 2026 09:00:00 +0000\n\
         Content-Type: text/html\n\n\
                <p>One</p><p><a href='https://a.example/'>two</a></p>";
    server.deliver("", NOW, &[html, &letter("Rye", 2)]);
    server.deliver("", Duration::from_hours(60), &[letter("Old", 1)]);
    let all = mail(&world, &server.address(), "").lines();
    assert_eq!(column(&all, "subject"), ["Old", "Rye", "Café"]);
    assert_eq!(
        all[1],
        json!({
            "id": all[1]["id"],
            "from": "Bo <bo@example.org>",
            "to": "ann@example.org",
            "subject": "Rye",
            "date": "2026-12-02T09:00:00+01:00", "text": "About Rye.", "attachments": [],
        })
    );
    assert_eq!(all[2]["text"], "One\n\n[two](https://a.example/)");
    let with_starttls = format!("imap://ann@127.0.0.1:{}/INBOX", server.plain_port);
    assert_eq!(mail(&world, &with_starttls, "--unread").lines(), all);
    assert_eq!(
        mail(&world, &server.address(), "--since 2d").lines(),
        all[1..]
    );

    // In a maildir, a mail that was read has `S` in its name.
    let maildir = server.maildir().display().to_string();
    let mark_as_read =
        format!("f=$(grep -rl 'About Rye' {maildir}/new {maildir}/cur); mv $f {maildir}/cur/1:2,S");
    world.sh(&mark_as_read).code(0);
    assert_eq!(
        column(
            &mail(&world, &server.address(), "--unread").lines(),
            "subject"
        ),
        ["Old", "Café"]
    );
}

#[test]
#[ignore = "needs Dovecot"]
fn with_dovecot_an_id_belongs_to_the_mail_and_not_to_its_place() {
    let server = Dovecot::start();
    let with_id = |text: &str| {
        format!(
            "Message-ID: <same@example.org>\r\n{}{text}",
            letter("Rye", 1)
        )
    };
    server.deliver("", NOW, &[with_id("One"), with_id("Two")]);
    let moved = format!("Received: by another server\r\n{}", with_id("Two"));
    server.deliver(".R&-D Entw&APw-rfe", NOW, &[moved, with_id("Two")]);
    let world = trusting(&server);
    let ids = |folder: &str| {
        column(
            &mail(&world, &format!("{}/{folder}", server.address()), "").lines(),
            "id",
        )
    };
    let inbox = ids("INBOX");
    assert_eq!((inbox.len(), &inbox[1..]), (2, &*ids("R&D Entwürfe")));
}

#[test]
#[ignore = "needs Dovecot"]
fn with_dovecot_attachments_are_saved_inside_their_folder_and_once() {
    let server = Dovecot::start();
    let file = |name: &str, content: &str| {
        format!("--x\nContent-Disposition: attachment; filename=\"{name}\"\n\n{content}\n")
    };
    let parts = [
        file("../../up.txt", &"large\n".repeat(100_000)),
        file("/up.txt", "second"),
        file("..", "third"),
    ];
    server.deliver(
        "",
        NOW,
        &[format!(
            "Content-Type: multipart/mixed; boundary=x\n\n{}--x\n\nThe text\n--x--\n",
            parts.concat()
        )],
    );
    let world = trusting(&server);
    let found = mail(&world, &server.address(), "--save a/b")
        .lines()
        .remove(0);
    assert_eq!(
        found["attachments"],
        json!(["up.txt", "2-up.txt", "attachment"])
    );
    assert_eq!(
        (
            &found["text"],
            &*world.read(found["files"][1].as_str().unwrap())
        ),
        (&json!("The text"), "second")
    );
    let saved = world.sh("ls -i a/b; find . -type f | wc -l").stdout;
    assert_eq!(saved.lines().last().unwrap().trim(), "3");
    mail(&world, &server.address(), "--save a/b").code(0);
    assert_eq!(world.sh("ls -i a/b; find . -type f | wc -l").stdout, saved);
}

#[test]
#[ignore = "needs Dovecot"]
fn with_dovecot_each_mistake_is_named_and_no_password_is_shown() {
    let server = Dovecot::start();
    let mut world = trusting(&server);
    mail(&world, &format!("{}/Gone", server.address()), "")
        .code(1)
        .says("refused to open the folder");
    mail(
        &world,
        &format!("imaps://ann@127.0.0.1:{}", server.plain_port),
        "",
    )
    .code(1)
    .says("write imap://");
    let out = mail(
        world.set("PASSWORD", "made-up-wrong"),
        &server.address(),
        "",
    );
    assert!(
        !out.code(1)
            .says("refused the password of ann")
            .stderr
            .contains("made-up")
    );
    let other = Dovecot::start();
    mail(&world, &other.address(), "")
        .code(1)
        .says("cannot trust it");
}

#[test]
fn a_refusal_or_a_gap_is_never_an_empty_mailbox() {
    let mails = [letter("Rye", 1), letter("Oats", 2)];
    let only_one = imap_response("UID FETCH", &mails[..1]);
    for (command, response, words) in [
        (
            "UID SEARCH",
            "TAG NO Too busy",
            "it refused the search: Too busy",
        ),
        ("UID SEARCH", "TAG OK done", "no result for the search"),
        (
            "UID FETCH",
            &only_one.replace("OK done", "NO Some failed"),
            "refused to give the mails: Some failed",
        ),
        ("UID FETCH", &only_one, "that it did not give"),
        (
            "UID FETCH",
            &only_one.replace("TAG OK done", "* BYE"),
            "the connection broke off",
        ),
        (
            "EXAMINE",
            "TAG NO made-up-pass is no good here",
            "[the password] is no good",
        ),
    ] {
        let (mut world, mails, response) = (World::new(), mails.clone(), response.to_owned());
        let address = imap_server(&mut world, move |given| {
            if given.starts_with(command) {
                response.clone()
            } else {
                imap_response(given, &mails)
            }
        });
        let out = mail(world.set("PASSWORD", "made-up-pass"), &address, "");
        assert_eq!(out.code(1).says(words).stdout, "");
    }
}

#[test]
fn a_password_is_sent_only_over_tls() {
    use std::io::{BufRead, BufReader, Write};
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("imap://ann@{}", listener.local_addr().unwrap());
    let server = std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        stream.write_all(b"* OK ready\r\n").unwrap();
        let lines = BufReader::new(stream.try_clone().unwrap())
            .lines()
            .map_while(Result::ok);
        let refuse = |line: String| {
            let (tag, command) = line.split_once(' ').unwrap();
            write!(stream, "{tag} BAD unknown\r\n").unwrap();
            command.to_owned()
        };
        Vec::from_iter(lines.map(refuse))
    });
    mail(World::new().set("PASSWORD", "made-up-pass"), &address, "")
        .code(1)
        .says("offers no STARTTLS");
    assert_eq!(server.join().unwrap(), ["STARTTLS"]);
}

#[test]
fn a_password_in_the_wrong_place_is_refused_and_not_repeated() {
    let world = World::new();
    for line in [
        "imaps://ann:made_up@127.0.0.1:1 --password-env P",
        "imaps://ann:made_up/x@127.0.0.1:1 --password-env P",
        "imaps://ann@127.0.0.1:1 --password-env made_up",
    ] {
        assert!(
            !world
                .apx(&format!("mail {line}"))
                .code(2)
                .stderr
                .contains("made_up"),
            "{line}"
        );
    }
}

#[test]
fn an_agent_cannot_log_in_with_a_stored_secret() {
    let mut world = World::new();
    let address = imap_server(&mut world, |command| imap_response(command, &[]));
    mail(world.secrets("PASSWORD=made-up-pass"), &address, "").code(0);
    mail(world.set("APX_AGENT", 1), &address, "")
        .code(1)
        .says("was not given to this step");
}

/// Reads one mail with these header lines and this body, and saves its attachments.
fn read_one(world: &mut World, headers: &str, body: &str) -> serde_json::Value {
    let mails = [format!("{headers}\n\n{body}").replace('\n', "\r\n")];
    let address = imap_server(world, move |command| imap_response(command, &mails));
    mail(
        world.set("PASSWORD", "made-up-pass"),
        &address,
        "--save files",
    )
    .lines()
    .remove(0)
}

const MIXED: &str = "Content-Type: multipart/mixed; boundary=x";

#[test]
fn a_text_that_is_sloppily_sent_is_still_read() {
    let quoted = "Content-Type: text/html\nContent-Transfer-Encoding: quoted-printable";
    for (headers, body, expected) in [
        (MIXED, "--x\n\nNo closing boundary\n", "No closing boundary"),
        (MIXED, "No boundary at all", "No boundary at all"),
        (
            MIXED,
            "--x\nContent-Type: text/plain; charset=koi8-r\nContent-Transfer-Encoding: base64\n\
             \n8s/W2A==\n",
            "Рожь",
        ),
        (quoted, "<p id==a>Caf=C3=A9 = 5", "Café = 5"),
        (
            "Content-Type: text/plain; format=flowed; delsp=yes",
            "https://a.ex \nample/",
            "https://a.example/",
        ),
    ] {
        let found = read_one(&mut World::new(), headers, body);
        assert_eq!(
            (&found["text"], &found["attachments"]),
            (&json!(expected), &json!([]))
        );
    }
}

#[test]
fn an_attachment_is_saved_as_it_was_sent_or_named_as_damaged() {
    let file = |kind: &str, name: &str, base64: &str| {
        format!(
            "--x\nContent-Type: {kind}\nContent-Disposition: attachment; filename={name}\n\
             Content-Transfer-Encoding: base64\n\n{base64}\n"
        )
    };
    let body =
        file("text/csv", "a.csv", "TfxsbGVy") + &file("application/pdf", "b.pdf", "JVBE*Ri0x");
    let mut world = World::new();
    let found = read_one(&mut world, MIXED, &format!("{body}--x--\n"));
    let [saved] = array(&found["files"]) else {
        panic!("{found}");
    };
    assert_eq!(
        std::fs::read(world.project.join(saved.as_str().unwrap())).unwrap(),
        b"M\xfcller"
    );
    contains(&found["text"], "apx cannot read the attachment b.pdf");
}
