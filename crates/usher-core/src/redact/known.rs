//! What a redactor has learned, and the search for it.

use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use foldhash::{HashMap, HashSet};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::search::{ACCESS, CUT, LONGEST, SHORTEST, Steps, TextSet, head};
use crate::json::Json;
use crate::text::{REDACTED, REDACTED_BASE64, one_line};

/// A shorter value in a document, such as `admin` or `true`, is most likely there by chance. So is
/// a shorter line of a value, anywhere.
pub const SHORTEST_IN_DOCUMENTS: usize = 8;
/// More than any label has, so that what equals one is never sought.
const SHORTEST_UNIQUE: usize = 64;

/// Where a text lies in memory, and its length.
pub type Address = (usize, usize);

pub fn address(bytes: &[u8]) -> Address {
    (bytes.as_ptr().addr(), bytes.len())
}

/// The secret texts, numbers and addresses that one evaluation has met.
#[derive(Clone)]
pub struct Known {
    /// Sought in all output, each in the forms in which it may be quoted.
    sought: TextSet,
    /// A secret value that lies within one of these is left alone.
    public: TextSet,
    /// The secret texts in the evaluation's memory. One that has public parts comes with how it is shown.
    addresses: HashMap<Address, Option<Box<str>>>,
    /// Those of them that are not sought, by which a whole copy is still recognized.
    unsought: HashSet<Box<str>>,
    numbers: HashSet<Box<str>>,
    pub steps: Steps,
}

impl Known {
    pub fn new(steps: usize) -> Self {
        let mut known = Self {
            sought: TextSet::default(),
            public: TextSet::default(),
            addresses: HashMap::default(),
            unsought: HashSet::default(),
            numbers: HashSet::default(),
            steps: Steps::new(steps),
        };
        known.add_public(REDACTED);
        known.add_public(REDACTED_BASE64);
        known
    }

    pub fn add_public(&mut self, text: &str) {
        self.public.insert(text.trim(), &self.steps);
    }

    /// Has `text` sought, plain, in base64 and escaped.
    pub fn add_text(&mut self, text: &str) {
        if text.is_empty() || self.steps.are_used_up() {
            return;
        }
        let plain = head(text.trim());
        self.add_base64(text.as_bytes());
        if plain.len() < SHORTEST {
            let text = head(text);
            self.unsought.insert(text.into());
            // Errors put a value in quotes, and a key between slashes.
            for delimiter in ['"', '\'', '/'] {
                self.sought.insert(&format!("{delimiter}{text}{delimiter}"), &self.steps);
            }
            return;
        }
        self.sought.insert(plain, &self.steps);
        if plain.contains(|c: char| c.is_control() || "'\"\\<>&".contains(c)) {
            self.add_escaped(plain);
        }
        if plain.contains(['-', '_', '.', '/', '~']) {
            self.add_as_in_paths(plain);
        }
    }

    pub fn add_base64(&mut self, bytes: &[u8]) {
        let bytes = bytes.get(..LONGEST).unwrap_or(bytes);
        self.sought.insert(&BASE64_STANDARD.encode(bytes), &self.steps);
    }

    fn add_escaped(&mut self, text: &str) {
        let quoted = Json::String(text).to_string();
        let in_json = quoted.get(1..quoted.len() - 1).unwrap_or_default();
        let in_go_json =
            in_json.replace('<', "\\u003c").replace('>', "\\u003e").replace('&', "\\u0026");
        let in_go_string = in_json.replace("\\u00", "\\x");
        // Kyverno's denial is YAML, which doubles a quote and indents each line.
        let in_yaml = text.replace('\'', "''");
        let in_warning = one_line(text);
        let lines = text.lines().map(str::trim).filter(|line| line.len() >= SHORTEST_IN_DOCUMENTS);
        for form in
            [in_json, &in_go_json, &in_go_string, &in_yaml, &in_warning].into_iter().chain(lines)
        {
            self.sought.insert(form, &self.steps);
        }
    }

    /// As the path of a patch and the label selector of a lookup have it.
    fn add_as_in_paths(&mut self, text: &str) {
        let in_pointer = text.replace('~', "~0").replace('/', "~1");
        let in_query = utf8_percent_encode(text, NON_ALPHANUMERIC).to_string();
        self.sought.insert(&in_pointer, &self.steps);
        self.sought.insert(&in_query, &self.steps);
    }

    /// For text that is often an ordinary word, such as a key. Only a long one is sought.
    pub fn add_unsought(&mut self, text: &str) {
        if text.len() >= SHORTEST_UNIQUE {
            self.add_text(text);
        } else if self.steps.spend(ACCESS + text.len()) {
            self.unsought.insert(text.into());
        }
    }

    pub fn add_number(&mut self, number: &str) {
        if self.steps.spend(ACCESS) && self.numbers.insert(number.into()) {
            self.add_text(number);
        }
    }

    /// Whether the address is new. `bytes` must live as long as the evaluation.
    pub fn add_address(&mut self, bytes: &[u8], shown: Option<&str>) -> bool {
        !bytes.is_empty()
            && !self.addresses.contains_key(&address(bytes))
            && self.steps.spend(ACCESS + shown.map_or(0, str::len))
            && self.addresses.insert(address(bytes), shown.map(Box::from)).is_none()
    }

    pub fn has_address(&self, bytes: &[u8]) -> bool {
        self.steps.are_used_up() || self.addresses.contains_key(&address(bytes))
    }

    pub fn has_number(&self, number: &str) -> bool {
        self.steps.are_used_up() || self.numbers.contains(number)
    }

    pub fn has_unsought(&self, text: &str) -> bool {
        self.unsought.contains(text)
    }

    /// Whether `text` is secret by its address, or holds a secret value.
    pub fn has_text(&self, text: &str) -> bool {
        self.has_address(text.as_bytes())
            || self.find(text, SHORTEST).is_none_or(|it| !it.is_empty())
    }

    /// What stands for `text`, if it is secret by its address.
    pub fn shown(&self, text: &str) -> Option<&str> {
        match self.addresses.get(&address(text.as_bytes())) {
            Some(shown) => Some(shown.as_deref().unwrap_or(REDACTED)),
            None => (self.steps.are_used_up() && !text.is_empty()).then_some(REDACTED),
        }
    }

    /// `text` with marks for the values of at least `shortest` bytes. Nothing if it has none.
    pub fn redact(&self, text: &str, shortest: usize) -> Option<String> {
        if text.is_empty() {
            return None;
        }
        let Some(places) = self.find(text, shortest) else { return Some(REDACTED.to_owned()) };
        places.first()?;
        let mut redacted = String::new();
        let mut done = 0;
        for place in places {
            redacted.extend([text.get(done..place.start).unwrap_or_default(), REDACTED]);
            done = place.end;
        }
        redacted.push_str(text.get(done..).unwrap_or_default());
        Some(redacted)
    }

    /// The places of secret values, in order and apart. Nothing if the steps do not suffice.
    fn find(&self, text: &str, shortest: usize) -> Option<Vec<Range<usize>>> {
        if !self.steps.spend(text.len()) {
            return None;
        }
        let is_cut = text.contains(CUT);
        let bytes = text.as_bytes();
        let mut places = Vec::<Range<usize>>::new();
        let mut public = PublicParts::default();
        for start in 0..bytes.len() {
            let length = self.secret_prefix(bytes.split_at(start).1, is_cut);
            if self.steps.are_used_up() {
                return None;
            }
            let end = start + length;
            if length < shortest || public.cover(self, bytes, start..end) {
                continue;
            }
            match places.last_mut() {
                Some(last) if start <= last.end => last.end = last.end.max(end),
                _ => places.push(start..end),
            }
            if end == bytes.len() {
                break;
            }
        }
        Some(places)
    }

    /// How many bytes at the start of `text` are secret.
    fn secret_prefix(&self, text: &[u8], is_cut: bool) -> usize {
        let whole = self.sought.longest_prefix(text, &self.steps).unwrap_or(0);
        // Where a long value ends is not stored.
        if whole + char::MAX.len_utf8() > LONGEST {
            return text.len();
        }
        let cut = is_cut.then(|| self.sought.cut_prefix(text, &self.steps)).flatten();
        whole.max(cut.unwrap_or(0))
    }
}

/// Follows a search through a text, and finds public texts only as far as it is asked.
#[derive(Default)]
struct PublicParts {
    next_start: usize,
    /// The furthest end of those that start before `next_start`.
    end: usize,
}

impl PublicParts {
    fn cover(&mut self, known: &Known, text: &[u8], place: Range<usize>) -> bool {
        for start in self.next_start..=place.start {
            let length = known.public.longest_prefix(text.split_at(start).1, &known.steps);
            self.end = self.end.max(start + length.unwrap_or(0));
        }
        self.next_start = place.start + 1;
        place.end <= self.end
    }
}
