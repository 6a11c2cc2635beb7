//! Reads and writes a time by one of Go's layouts, which spell out the reference time `Jan 2 15:04:05 2006`.
//!
//! Errors have the words of `time.Parse`. A zone's name is checked and has no effect on the
//! instant, as in Go when the local zone is UTC.

use super::{DAY, SECOND, Time, date, days};

/// What stands for a part of the time. One comes before any that it starts with.
const ELEMENTS: [&str; 33] = [
    "January",
    "Jan",
    "Monday",
    "Mon",
    "MST",
    "002",
    "01",
    "02",
    "03",
    "04",
    "05",
    "06",
    "15",
    "1",
    "2006",
    "2",
    "__2",
    "_2",
    "3",
    "4",
    "5",
    "PM",
    "pm",
    "-070000",
    "-07:00:00",
    "-0700",
    "-07:00",
    "-07",
    "Z070000",
    "Z07:00:00",
    "Z0700",
    "Z07:00",
    "Z07",
];
const MONTHS: &str =
    "January February March April May June July August September October November December";
const WEEKDAYS: &str = "Sunday Monday Tuesday Wednesday Thursday Friday Saturday";

fn starts_with_digit(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_digit())
}

/// The length of the element that `layout` starts with.
fn element_length(layout: &str) -> Option<usize> {
    if let Some(rest) = layout.strip_prefix(['.', ',']) {
        let digit = rest.chars().next().filter(|digit| matches!(digit, '0' | '9'))?;
        let rest = rest.trim_start_matches(digit);
        return (!starts_with_digit(rest)).then_some(layout.len() - rest.len());
    }
    let (element, rest) = ELEMENTS.iter().find_map(|it| Some((*it, layout.strip_prefix(it)?)))?;
    let literal = match element {
        "Jan" | "Mon" => rest.starts_with(|c: char| c.is_ascii_lowercase()),
        "_2" => rest.starts_with("006"),
        _ => false,
    };
    (!literal).then_some(element.len())
}

/// The literal text before the next element, that element (empty at the end), and the rest.
fn next_element(layout: &str) -> (&str, &str, &str) {
    let found = layout.char_indices().find_map(|(start, _)| {
        let (literal, rest) = layout.split_at(start);
        let (element, rest) = rest.split_at(element_length(rest)?);
        Some((literal, element, rest))
    });
    found.unwrap_or((layout, "", ""))
}

/// Go's `Time.Format`.
pub fn format(mut layout: &str, time: &jiff::Zoned) -> String {
    let mut text = String::new();
    while !layout.is_empty() {
        let (literal, element);
        (literal, element, layout) = next_element(layout);
        text += literal;
        text += &formatted(element, time);
    }
    text
}

fn formatted(element: &str, time: &jiff::Zoned) -> String {
    const DIRECTIVES: &str = "January %B Jan %b Monday %A Mon %a MST %Z 002 %j 01 %m 02 %d 03 %I 04 %M 05 %S 06 %y \
        15 %H 1 %-m 2006 %Y 2 %-d __2 %_j _2 %e 3 %-I 4 %-M 5 %-S PM %p pm %P";
    let words = Vec::from_iter(DIRECTIVES.split(' '));
    if let Some([_, directive]) = words.as_chunks().0.iter().find(|[own, _]| *own == element) {
        return time.strftime(*directive).to_string();
    }
    let offset = time.offset().seconds();
    match element.split_at_checked(1) {
        Some(("Z", _)) if offset == 0 => "Z".to_owned(),
        Some(("Z" | "-", form)) => {
            let parts = [offset.abs() / 3600, offset.abs() / 60 % 60, offset.abs() % 60]
                .map(|it| format!("{it:02}"));
            let shown = parts.get(..form.replace(':', "").len() / 2).unwrap_or_default();
            format!(
                "{}{}",
                if offset < 0 { '-' } else { '+' },
                shown.join(if form.contains(':') { ":" } else { "" })
            )
        }
        Some((point, digits)) => {
            let fraction =
                format!("{point}{:.*}", digits.len(), format!("{:09}", time.subsec_nanosecond()));
            if digits.starts_with('9') {
                fraction.trim_end_matches('0').trim_end_matches(point).to_owned()
            } else {
                fraction
            }
        }
        None => String::new(),
    }
}

/// Go's quoting in these errors: every byte outside printable ASCII is an escape.
fn quote(text: &str) -> String {
    let escaped = text.bytes().map(|byte| match byte {
        b'"' | b'\\' => format!("\\{}", char::from(byte)),
        b' '..0x80 => char::from(byte).to_string(),
        _ => format!("\\x{byte:02x}"),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

/// Go's `time.Parse`, with its error messages.
pub fn parse(layout: &str, text: &str) -> Result<Time, String> {
    let problem = |detail: &str| format!("parsing time {}{detail}", quote(text));
    let mismatch = |found: &str, wanted: &str| {
        let layout = quote(layout);
        let found = quote(found);
        let wanted = quote(wanted);
        problem(&format!(" as {layout}: cannot parse {found} as {wanted}"))
    };
    let mut reader = Reader { rest: text, ..Reader::default() };
    let mut pending = layout;
    loop {
        let (literal, element, after) = next_element(pending);
        reader.literal(literal).ok_or_else(|| mismatch(reader.rest, literal))?;
        if element.is_empty() {
            break;
        }
        let before = reader.rest;
        let read = reader.element(element, after);
        if let Some(part) = reader.out_of_range {
            return Err(problem(&format!(": {part} out of range")));
        }
        read.ok_or_else(|| mismatch(before, element))?;
        pending = after;
    }
    if !reader.rest.is_empty() {
        return Err(problem(&format!(": extra text: {}", quote(reader.rest))));
    }
    reader.finish().map_err(|detail| problem(&format!(": {detail}")))
}

#[derive(Default)]
struct Reader<'t> {
    rest: &'t str,
    out_of_range: Option<&'static str>,
    year: i64,
    month: Option<i64>,
    day: Option<i64>,
    day_of_year: Option<i64>,
    hour: i64,
    minute: i64,
    second: i64,
    nanos: i64,
    afternoon: Option<bool>,
    utc: bool,
    offset: Option<i64>,
    /// Of a name such as `GMT+3`. It changes how the time is shown, and not the instant.
    named_offset: i64,
}

impl Reader<'_> {
    fn take(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    /// A space stands for a run of spaces, or for the end.
    fn literal(&mut self, literal: &str) -> Option<()> {
        let mut wanted = literal.chars().peekable();
        while let Some(c) = wanted.next() {
            if c != ' ' {
                self.rest = self.rest.strip_prefix(c)?;
            } else if self.rest.is_empty() || self.take(" ") {
                while self.take(" ") || wanted.next_if_eq(&' ').is_some() {}
            } else {
                return None;
            }
        }
        Some(())
    }

    fn digits(&mut self, least: usize, most: usize) -> Option<i64> {
        let count = self.rest.bytes().take(most).take_while(u8::is_ascii_digit).count();
        let (digits, rest) = self.rest.split_at(count);
        self.rest = rest;
        digits.parse().ok().filter(|_| count >= least)
    }

    fn bounded(&mut self, least: usize, highest: i64, part: &'static str) -> Option<i64> {
        let value = self.digits(least, 2)?;
        if value > highest || (part == "month" && value == 0) {
            self.out_of_range = Some(part);
        }
        Some(value)
    }

    /// The place from 1 of the name that comes next, in any case.
    fn name(&mut self, names: &str, short: bool) -> Option<i64> {
        names.split(' ').zip(1..).find_map(|(name, place)| {
            let name = if short { name.get(..3)? } else { name };
            let (found, rest) = self.rest.split_at_checked(name.len())?;
            found.eq_ignore_ascii_case(name).then(|| self.rest = rest).map(|()| place)
        })
    }

    /// A point or comma and `exactly` that many digits, or else as many as there are.
    fn fraction(&mut self, exactly: Option<usize>) -> Option<()> {
        let rest = self.rest.strip_prefix(['.', ','])?;
        let count = rest.bytes().take_while(u8::is_ascii_digit).count();
        let count = Some(exactly.unwrap_or(count)).filter(|wanted| (1..=count).contains(wanted))?;
        let (digits, rest) = rest.split_at(count);
        let nine = digits.bytes().chain(std::iter::repeat(b'0')).take(9);
        self.nanos = nine.fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0'));
        self.rest = rest;
        Some(())
    }

    fn element(&mut self, element: &str, after: &str) -> Option<()> {
        let least = if element.starts_with('0') { element.len() } else { 1 };
        for _ in element.matches('_') {
            self.take(" ");
        }
        match element {
            "2006" => self.year = self.digits(4, 4)?,
            "06" => self.year = 1969 + (self.digits(2, 2)? - 69).rem_euclid(100),
            "January" | "Jan" => self.month = Some(self.name(MONTHS, element == "Jan")?),
            "01" | "1" => self.month = Some(self.bounded(least, 12, "month")?),
            "Monday" | "Mon" => _ = self.name(WEEKDAYS, element == "Mon")?,
            "02" | "2" | "_2" => self.day = Some(self.digits(least, 2)?),
            "002" | "__2" => self.day_of_year = Some(self.digits(least, 3)?),
            "15" => self.hour = self.bounded(least, 23, "hour")?,
            "03" | "3" => self.hour = self.bounded(least, 12, "hour")?,
            "04" | "4" => self.minute = self.bounded(least, 59, "minute")?,
            "05" | "5" => {
                self.second = self.bounded(least, 59, "second")?;
                // A fraction may follow seconds although the layout has none.
                if !next_element(after).1.starts_with(['.', ',']) {
                    self.fraction(None);
                }
            }
            "PM" | "pm" => {
                let afternoon = self.take(element);
                (afternoon || self.take(if element == "PM" { "AM" } else { "am" })).then_some(())?;
                self.afternoon = Some(afternoon);
            }
            "MST" => self.zone_name()?,
            _ if element.starts_with('Z') && self.take("Z") => self.utc = true,
            _ if element.starts_with(['Z', '-']) => self.offset = Some(self.zone_offset(element)?),
            _ if element.ends_with('0') => self.fraction(Some(element.len() - 1))?,
            _ => _ = self.fraction(None),
        }
        Some(())
    }

    fn sign(&mut self) -> Option<i64> {
        if self.take("-") { Some(-1) } else { self.take("+").then_some(1) }
    }

    fn zone_offset(&mut self, element: &str) -> Option<i64> {
        const PARTS: [(i64, i64, &str); 3] = [
            (3600, 24, "time zone offset hour"),
            (60, 60, "time zone offset minute"),
            (1, 60, "time zone offset second"),
        ];
        let sign = self.sign()?;
        let mut seconds = 0;
        let count = element.bytes().filter(u8::is_ascii_digit).count() / 2;
        for (unit, highest, part) in PARTS.into_iter().take(count) {
            (unit == 3600 || !element.contains(':') || self.take(":")).then_some(())?;
            seconds += unit * self.bounded(2, highest, part)?;
        }
        Some(sign * seconds)
    }

    fn zone_name(&mut self) -> Option<()> {
        let hours = |reader: &mut Self| {
            let sign = reader.sign()?;
            reader.digits(1, 18).filter(|hours| *hours < 24).map(|hours| sign * hours)
        };
        (self.rest.len() >= 3).then_some(())?;
        if self.take("UTC") {
            self.utc = true;
        } else if self.take("GMT") {
            let before = self.rest;
            match hours(self) {
                Some(hours) => self.named_offset = hours * 3600,
                None => self.rest = before,
            }
        } else if self.rest.starts_with(['+', '-']) {
            hours(self)?;
        } else if !self.take("ChST") && !self.take("MeST") {
            let capitals = self.rest.bytes().take(6).take_while(u8::is_ascii_uppercase).count();
            let (name, rest) = self.rest.split_at(capitals);
            let known =
                capitals == 3 || name == "WITA" || matches!(capitals, 4 | 5) && name.ends_with('T');
            self.rest = known.then_some(rest)?;
        }
        Some(())
    }

    fn finish(self) -> Result<Time, &'static str> {
        let mut month = self.month.unwrap_or(1);
        let mut day = self.day.unwrap_or(1);
        if let Some(day_of_year) = self.day_of_year {
            let year;
            (year, month, day) = date(days(self.year, 1, day_of_year));
            if year != self.year {
                return Err("day-of-year out of range");
            } else if self.month.is_some_and(|written| written != month) {
                return Err("day-of-year does not match month");
            } else if self.day.is_some_and(|written| written != day) {
                return Err("day-of-year does not match day");
            }
        }
        let count = days(self.year, month, day);
        if day < 1 || count >= days(self.year, month + 1, 1) {
            return Err("day out of range");
        }
        let hour = match (self.afternoon, self.hour) {
            (Some(true), hour @ ..12) => hour + 12,
            (Some(false), 12) => 0,
            (_, hour) => hour,
        };
        let (shift, offset) = match self.offset {
            _ if self.utc => (0, 0),
            Some(offset) => (offset, offset),
            None => (0, self.named_offset),
        };
        let seconds = count * DAY + hour * 3600 + self.minute * 60 + self.second - shift;
        Ok(Time { nanos: i128::from(seconds) * SECOND + i128::from(self.nanos), offset })
    }
}
