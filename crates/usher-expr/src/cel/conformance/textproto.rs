//! Reads as much of protobuf's text format as CEL's conformance files use.

/// A scalar, or the fields of a message in the order of the file.
#[derive(Debug, Default)]
pub struct Message {
    /// A string, or a number or a name as it is written.
    pub scalar: Vec<u8>,
    pub fields: Vec<(String, Message)>,
}

impl Message {
    pub fn parse(text: &str) -> Self {
        Reader(text.as_bytes()).message()
    }

    pub fn all<'m>(&'m self, name: &str) -> impl Iterator<Item = &'m Self> {
        self.fields.iter().filter(move |(known, _)| known == name).map(|(_, field)| field)
    }

    /// The first field at a path with dots.
    pub fn get(&self, path: &str) -> Option<&Self> {
        path.split('.').try_fold(self, |message, name| message.all(name).next())
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.scalar).unwrap()
    }

    /// Whether a field at any depth has this name.
    pub fn mentions(&self, name: &str) -> bool {
        self.fields.iter().any(|(known, field)| known == name || field.mentions(name))
    }
}

struct Reader<'t>(&'t [u8]);

impl<'t> Reader<'t> {
    fn run(&mut self, most: usize, accepts: impl Fn(u8) -> bool) -> &'t [u8] {
        let length = self.0.iter().take(most).take_while(|byte| accepts(**byte)).count();
        self.0.split_off(..length).unwrap()
    }

    fn take(&mut self) -> u8 {
        *self.0.split_off_first().unwrap()
    }

    /// The next byte that is no separator and in no comment.
    fn peek(&mut self) -> Option<u8> {
        loop {
            self.run(usize::MAX, |byte| byte.is_ascii_whitespace() || b":,;".contains(&byte));
            if !self.0.starts_with(b"#") {
                return self.0.first().copied();
            }
            self.run(usize::MAX, |byte| byte != b'\n');
        }
    }

    fn word(&mut self) -> Vec<u8> {
        let word =
            self.run(usize::MAX, |byte| byte.is_ascii_alphanumeric() || b"_.+-/[]".contains(&byte));
        assert!(!word.is_empty(), "unexpected text: {}", String::from_utf8_lossy(self.0));
        word.to_vec()
    }

    fn message(&mut self) -> Message {
        let mut message = Message::default();
        while !matches!(self.peek(), None | Some(b'}' | b'>')) {
            let name = String::from_utf8(self.word()).unwrap();
            let mut field = Message::default();
            match self.peek().unwrap() {
                b'{' | b'<' => {
                    self.take();
                    field = self.message();
                    self.take();
                }
                b'"' | b'\'' => self.strings(&mut field.scalar),
                _ => field.scalar = self.word(),
            }
            message.fields.push((name, field));
        }
        message
    }

    /// Strings that follow each other are one.
    fn strings(&mut self, bytes: &mut Vec<u8>) {
        while let Some(quote @ (b'"' | b'\'')) = self.peek() {
            self.take();
            loop {
                match self.take() {
                    b'\\' => self.escape(bytes),
                    byte if byte == quote => break,
                    byte => bytes.push(byte),
                }
            }
        }
    }

    fn code(&mut self, most: usize, radix: u32) -> u32 {
        let digits = self.run(most, |byte| char::from(byte).is_digit(radix));
        u32::from_str_radix(str::from_utf8(digits).unwrap(), radix).unwrap()
    }

    fn escape(&mut self, bytes: &mut Vec<u8>) {
        if self.0[0].is_ascii_digit() {
            return bytes.push(self.code(3, 8) as u8);
        }
        match self.take() {
            b'x' | b'X' => bytes.push(self.code(2, 16) as u8),
            letter @ (b'u' | b'U') => {
                let code = self.code(if letter == b'u' { 4 } else { 8 }, 16);
                bytes.extend(char::from_u32(code).unwrap().to_string().bytes());
            }
            other => bytes.push(
                b"abtnvfr"
                    .iter()
                    .position(|letter| *letter == other)
                    .map_or(other, |place| place as u8 + 7),
            ),
        }
    }
}
