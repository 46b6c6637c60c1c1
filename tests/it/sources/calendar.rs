//! `apx calendar`.

use crate::support::*;
use serde_json::json;

/// Each event is its lines, with spaces between them. `_` stands for a space.
pub fn calendar(events: &[&str]) -> String {
    let event = |lines: &&str| {
        format!(
            "BEGIN:VEVENT\n{}\nEND:VEVENT\n",
            lines.replace(' ', "\n").replace('_', " ")
        )
    };
    format!(
        "BEGIN:VCALENDAR\nVERSION:2.0\n{}END:VCALENDAR\n",
        String::from_iter(events.iter().map(event))
    )
}

/// The clocks of Madrid go forward on 28 March 2027.
fn in_late_march(text: impl AsRef<[u8]>) -> Out {
    World::new()
        .set("TZ", "Europe/Madrid")
        .file("c", text)
        .apx("calendar c --from 2027-03-26 --days 4")
}

const DAILY: &str =
    "UID:a DTSTART;TZID=Europe/Madrid:20000101T090000 DURATION:PT1H RRULE:FREQ=DAILY";

#[test]
fn an_occurrence_has_its_fields_in_the_local_zone() {
    let found = in_late_march(calendar(&[
        "UID:b SUMMARY:Fair DTSTART;VALUE=DATE:20270328",
        "UID:a SUMMARY:Rye\\,_oats LOCATION:Mill DESCRIPTION:One\\ntwo DTSTART:20270326T080000Z \
         DTEND:20270326T083000Z",
    ]));
    assert_eq!(
        found.lines(),
        [
            json!({
                "id": "a/2027-03-26T08:00:00Z",
                "title": "Rye, oats",
                "start": "2027-03-26T09:00:00+01:00",
                "end": "2027-03-26T09:30:00+01:00",
                "all_day": false,
                "location": "Mill",
                "description": "One\ntwo",
            }),
            json!({
                "id": "b/2027-03-28", "title": "Fair", "start": "2027-03-28T00:00:00+01:00",
                "end": "2027-03-29T00:00:00+02:00",
                "all_day": true,
                "location": "",
                "description": "",
            }),
        ]
    );
}

#[test]
fn a_series_occurs_when_its_owner_expects() {
    let daily = |more: &str| format!("{DAILY}{more}");
    let change = |more: &str| format!("UID:a RECURRENCE-ID:20270327T080000Z {more}");
    for (events, expected) in [
        (vec![daily("")], "26T09:00 27T09:00 28T09:00 29T09:00"),
        (
            vec![daily(";UNTIL=20270328T070000Z")],
            "26T09:00 27T09:00 28T09:00",
        ),
        (
            vec![daily(" EXDATE:20270326T080000Z EXDATE;VALUE=DATE:20270329")],
            "27T09:00 28T09:00",
        ),
        (vec![daily(";COUNT=2 RDATE:20270326T200000Z")], "26T21:00"),
        (
            vec![
                daily(""),
                change("SEQUENCE:3 DTSTART:20270327T150000Z"),
                change("SEQUENCE:1 DTSTART:20270327T100000Z"),
            ],
            "26T09:00 27T16:00 28T09:00 29T09:00",
        ),
        (
            vec![daily(""), change("STATUS:CANCELLED")],
            "26T09:00 28T09:00 29T09:00",
        ),
        (
            vec![daily(""), change("DTSTART:20270401T080000Z")],
            "26T09:00 28T09:00 29T09:00",
        ),
        (
            vec![
                daily(""),
                change("DTSTART;TZID=Europe/Madrid:20270327T110000")
                    .replace("-ID:", "-ID;RANGE=THISANDFUTURE:"),
            ],
            "26T09:00 27T11:00 28T11:00 29T11:00",
        ),
        (vec![daily(" SEQUENCE:2 STATUS:CANCELLED"), daily("")], ""),
        (
            vec!["DTSTART:20270327T080000Z RRULE:FREQ=DAILY;COUNT=2".into()],
            "27T09:00 28T10:00",
        ),
        (
            vec!["DTSTART:20270327T023000 RRULE:FREQ=DAILY".into()],
            "27T02:30 28T03:30 29T02:30",
        ),
        (
            vec![
                "DTSTART;TZID=Eastern_Standard_Time:20200103T090000 RRULE:FREQ=MONTHLY;BYDAY=-1FR"
                    .into(),
            ],
            "26T14:00",
        ),
        (
            vec![
                "DTSTART;VALUE=DATE:20270320 DTEND;VALUE=DATE:20270327".into(),
                "DTSTART;VALUE=DATE:20270325".into(),
            ],
            "20T00:00",
        ),
        (
            vec![
                "DTSTART;TZID=Mill_Time:20150101T090000".into(),
                "STATUS:CANCELLED".into(),
            ],
            "",
        ),
        (
            vec!["DTSTART:20270327T090000 RRULE:FREQ=DAILY;UNTIL=20270326".into()],
            "",
        ),
        (
            vec![
                "DTSTART:20270327T090000".into(),
                "DTSTART:20200101T090000 SEQUENCE:1".into(),
            ],
            "27T09:00",
        ),
    ] {
        let events = Vec::from_iter(events.iter().map(String::as_str));
        let starts = column(&in_late_march(calendar(&events)).lines(), "start");
        assert_eq!(
            Vec::from_iter(starts.iter().map(|start| &start[8..16])).join(" "),
            expected,
            "{events:?}"
        );
    }
}

#[test]
fn what_cannot_be_read_fails_by_name_and_prints_nothing() {
    let whole = calendar(&[DAILY]);
    let fair = |lines: &str| calendar(&[DAILY, &format!("SUMMARY:Fair {lines}")]);
    for (text, words) in [
        (
            whole.replace("END:VCALENDAR\n", ""),
            "it is cut off: END:VCALENDAR is missing",
        ),
        (
            whole.replace("END:VEVENT\n", ""),
            "END:VCALENDAR stands where END:VEVENT is due",
        ),
        ("<html>Log in</html>".into(), "it is not an iCalendar file"),
        (
            fair("DTSTART;TZID=Mill_Time:20270326T090000"),
            "the event \"Fair\" is in the unknown time zone `Mill Time`",
        ),
        (
            fair("DTSTART;TZID=\"(UTC+01:00)_Mill\":20270326T090000"),
            "unknown time zone",
        ),
        (
            fair("DTSTART:20270326T090000 DTEND;TZID=Mill_Time:20270326T100000"),
            "unknown time zone",
        ),
        (
            fair("DTSTART:20270326T090000 EXRULE:FREQ=WEEKLY"),
            "has an EXRULE",
        ),
        (
            whole.replace("VEVENT", "VFREEBUSY"),
            "only free and busy times",
        ),
        (
            fair("DTSTART:20270326T090000 RRULE:FREQ=DAILY;BYHOUR=25"),
            "that does not exist",
        ),
        (
            fair("DTSTART:soon"),
            "\"Fair\" has a DTSTART that cannot be read",
        ),
        (fair("LOCATION:Mill"), "\"Fair\" has no DTSTART"),
        (
            fair("DTSTART:20270326T090000 RRULE:FREQ=OFTEN"),
            "\"Fair\" has a RRULE that cannot be read",
        ),
        (
            fair("DTSTART:20000101T090000 RRULE:FREQ=SECONDLY"),
            "\"Fair\" repeats more than 100000 times",
        ),
    ] {
        assert_eq!(in_late_march(text).code(1).says(words).stdout, "");
    }
    let world = World::new();
    assert_eq!(
        world
            .file("c", whole)
            .apx("calendar c gone")
            .code(1)
            .says("gone: ")
            .stdout,
        ""
    );
}

#[test]
fn line_ends_folds_and_a_byte_order_mark_change_nothing() {
    let text = calendar(&[&format!("{DAILY} SUMMARY:Café")]);
    let clean = in_late_march(&text).lines();
    assert_eq!(clean[0]["title"], "Café");
    let (before, after) = text.as_bytes().split_at(text.find('é').unwrap() + 1);
    for saved in [
        text.replace('\n', "\r\n").into_bytes(),
        text.replace('\n', "\r").into_bytes(),
        format!("\u{feff}{}", text.trim_end()).into_bytes(),
        format!("\u{feff}{text}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect(),
        [before, b"\r\n ", after].concat(),
    ] {
        assert_eq!(in_late_march(saved).lines(), clean);
    }
}

#[test]
fn in_a_routine_the_day_is_that_of_its_timezone() {
    let world = World::with(
        "kind: shell\ntimezone: Asia/Tokyo\nspec: { command: apx calendar c --from 2027-03-26 }",
    );
    let run = world.file("c", calendar(&[DAILY])).run("ok");
    contains(&run["output"], "2027-03-26T17:00:00+09:00");
}

#[test]
fn a_zone_that_the_file_defines_follows_its_rules() {
    let half = |kind: &str, offset: &str, day: &str| {
        format!(
            "BEGIN:{kind}\nDTSTART:16010101T020000\nTZOFFSETTO:{offset}\n\
             RRULE:FREQ=YEARLY;INTERVAL=1;{day}\nEND:{kind}\n"
        )
    };
    let zone = format!(
        "BEGIN:VTIMEZONE\nTZID:Customized Time Zone\n{}{}END:VTIMEZONE",
        half("STANDARD", "-0330", "BYDAY=1SU;BYMONTH=11"),
        half("DAYLIGHT", "-0230", "BYDAY=-1SA;BYMONTH=3")
    );
    let event = "DTSTART;TZID=Customized_Time_Zone:20270326T090000 RRULE:FREQ=DAILY;COUNT=2";
    let text = calendar(&[event]).replace("VERSION:2.0", &zone);
    let found = in_late_march(&text).lines();
    assert_eq!(
        in_late_march(text.replace("Customized Time Zone", "EST")).lines(),
        found
    );
    assert_eq!(
        column(&found, "start"),
        ["2027-03-26T13:30:00+01:00", "2027-03-27T12:30:00+01:00"]
    );
}
