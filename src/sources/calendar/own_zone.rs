//! A zone that a calendar defines itself, as Outlook's "Customized Time Zone".

use calcard::icalendar::{
    ICalendar, ICalendarComponent, ICalendarComponentType, ICalendarFrequency,
    ICalendarProperty as Property, ICalendarValue as Value,
};
use jiff::tz::TimeZone;

/// Reads a VTIMEZONE that has one offset, or two that take turns by one rule each. Returns its
/// name too. Any other needs its history, for which only a known name will do.
pub fn read<'a>(calendar: &ICalendar, zone: &'a ICalendarComponent) -> Option<(&'a str, TimeZone)> {
    let name = value(zone, Property::Tzid)?.as_text()?;
    let parts = |kind| {
        let all = zone
            .component_ids
            .iter()
            .filter_map(|id| calendar.component_by_id(*id));
        Vec::from_iter(all.filter(|part| part.component_type == kind))
    };
    let rule = match (
        &*parts(ICalendarComponentType::Standard),
        &*parts(ICalendarComponentType::Daylight),
    ) {
        ([only], []) => format!("STD{}", offset(only)?),
        // Outlook writes a zone with no summer time as two equal halves.
        ([winter], [summer]) if offset(winter) == offset(summer) => {
            format!("STD{}", offset(winter)?)
        }
        ([winter], [summer]) => {
            format!(
                "STD{}DST{},{},{}",
                offset(winter)?,
                offset(summer)?,
                onset(summer)?,
                onset(winter)?
            )
        }
        _ => return None,
    };
    Some((name, TimeZone::posix(&rule).ok()?))
}

fn value(part: &ICalendarComponent, property: Property) -> Option<&Value> {
    part.property(&property)?.values.first()
}

/// The offset as POSIX writes it, which counts westwards.
fn offset(part: &ICalendarComponent) -> Option<String> {
    let offset = value(part, Property::Tzoffsetto)?.as_partial_date_time()?;
    let sign = if offset.tz_minus { "+" } else { "-" };
    Some(format!(
        "{sign}{}:{:02}",
        offset.tz_hour?,
        offset.tz_minute.unwrap_or(0)
    ))
}

/// When the offset begins each year, as in `M3.5.0/2:00` for the last Sunday of March.
fn onset(part: &ICalendarComponent) -> Option<String> {
    let Value::RecurrenceRule(rule) = value(part, Property::Rrule)? else {
        return None;
    };
    let ([month], [day]) = (&*rule.bymonth, &*rule.byday) else {
        return None;
    };
    if rule.freq != ICalendarFrequency::Yearly || rule.until.is_some() || rule.count.is_some() {
        return None;
    }
    let week = match day.ordwk? {
        -1 => 5,
        week => week,
    };
    let time = value(part, Property::Dtstart)?.as_partial_date_time()?;
    Some(format!(
        "M{}.{week}.{}/{}:{:02}",
        month.month(),
        day.weekday as u8,
        time.hour?,
        time.minute?
    ))
}
