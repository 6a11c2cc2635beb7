//! Label and field selectors as a URL spells them: `a=b,c!=d,e in (f,g),!h`.

#[derive(Clone, Debug)]
pub struct Requirement {
    pub key: String,
    /// Absent where only the presence of the key counts.
    values: Option<Vec<String>>,
    negated: bool,
}

impl Requirement {
    /// Nothing if any part is malformed.
    pub fn parse_all(text: &str) -> Option<Vec<Self>> {
        if text.trim().is_empty() {
            return Some(Vec::new());
        }
        Self::split(text).map(|part| Self::parse(part.trim())).collect()
    }

    /// The text of each requirement. A comma within a set separates none.
    pub fn split(text: &str) -> impl Iterator<Item = &str> {
        let mut in_set = false;
        text.split(move |character| {
            in_set = character == '(' || in_set && character != ')';
            character == ',' && !in_set
        })
    }

    fn parse(text: &str) -> Option<Self> {
        let (key, values, negated) = if let Some((head, set)) = text.split_once('(') {
            let (key, word) = head.trim_end().rsplit_once(' ')?;
            let negated = ["in", "notin"].contains(&word).then_some(word == "notin")?;
            (key, Some(set.strip_suffix(')')?), negated)
        } else if let Some((key, value)) = text.split_once("!=") {
            (key, Some(value), true)
        } else if let Some((key, value)) = text.split_once("==").or(text.split_once('=')) {
            (key, Some(value), false)
        } else {
            (text.strip_prefix('!').unwrap_or(text), None, text.starts_with('!'))
        };
        let key = key.trim();
        let is_key = key.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
        let values: Option<Vec<_>> =
            values.map(|list| list.split(',').map(|one| one.trim().to_owned()).collect());
        // That of a field may have more characters than that of a label.
        let is_value = |value: &String| !value.contains([' ', '=', '(', ')', '!']);
        (is_key && !key.is_empty() && values.iter().flatten().all(is_value)).then(|| Self {
            key: key.to_owned(),
            values,
            negated,
        })
    }

    pub fn admits(&self, found: Option<&str>) -> bool {
        let is_listed =
            |found| self.values.as_ref().is_none_or(|all| all.iter().any(|one| one == found));
        found.is_some_and(is_listed) != self.negated
    }
}
