//! The `location` of a mutator: fields joined by dots, each with at most one `[key: value]`.

use usher_core::json::Json;

const MAX_SEGMENTS: usize = 100;

/// One step into an object.
#[derive(PartialEq, Eq)]
pub enum Segment {
    Field(Box<str>),
    /// The items of a list whose `key` has the `value`, or all for `*`.
    Items {
        key: Box<str>,
        value: Option<KeyValue>,
    },
}

/// Digits without quotes are a number, which equals no text.
#[derive(PartialEq, Eq)]
pub enum KeyValue {
    Number(i64),
    Text(Box<str>),
}

impl KeyValue {
    pub fn json(&self) -> Json<'_> {
        match self {
            Self::Number(number) => Json::Int(*number),
            Self::Text(text) => Json::String(text),
        }
    }
}

pub fn parse(text: &str) -> Result<Vec<Segment>, String> {
    let mut reader = Reader(text);
    let mut segments = Vec::new();
    loop {
        segments.push(Segment::Field(reader.word()?));
        if reader.eat('[') {
            let key = reader.word()?;
            reader.expect(':')?;
            let value = if reader.eat('*') { None } else { Some(reader.key_value()?) };
            reader.expect(']')?;
            segments.push(Segment::Items { key, value });
        }
        if segments.len() > MAX_SEGMENTS {
            return Err(format!("it is past the limit of {MAX_SEGMENTS} parts"));
        } else if reader.0.trim().is_empty() {
            return Ok(segments);
        }
        reader.expect('.')?;
    }
}

/// Holds what is left to read.
struct Reader<'t>(&'t str);

impl<'t> Reader<'t> {
    fn eat(&mut self, symbol: char) -> bool {
        self.0.trim_start().strip_prefix(symbol).map(|rest| self.0 = rest).is_some()
    }

    fn expect(&mut self, symbol: char) -> Result<(), String> {
        if self.eat(symbol) { Ok(()) } else { Err(format!("expected {symbol} at {:?}", self.0)) }
    }

    fn run(&mut self, admits: fn(char) -> bool) -> &'t str {
        let text = self.0.trim_start();
        let run;
        (run, self.0) = text.split_at(text.find(|c| !admits(c)).unwrap_or(text.len()));
        run
    }

    fn key_value(&mut self) -> Result<KeyValue, String> {
        match self.run(|c| c.is_ascii_digit()) {
            "" => self.word().map(KeyValue::Text),
            digits => {
                digits.parse().map(KeyValue::Number).map_err(|error| format!("{digits}: {error}"))
            }
        }
    }

    fn word(&mut self) -> Result<Box<str>, String> {
        let Some(quote) = ['"', '\''].into_iter().find(|quote| self.eat(*quote)) else {
            let start = self.0;
            let word = self.run(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-'));
            let is_word = word.starts_with(|c: char| !c.is_ascii_digit());
            return is_word
                .then(|| word.into())
                .ok_or_else(|| format!("expected a name at {start:?}"));
        };
        let mut word = String::new();
        let mut characters = self.0.chars();
        loop {
            match characters.next().ok_or("a quote is not closed")? {
                '\\' => word.extend(characters.next()),
                end if end == quote => break,
                other => word.push(other),
            }
        }
        self.0 = characters.as_str();
        Ok(word.into())
    }
}
