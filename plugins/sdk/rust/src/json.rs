//! As much JSON as the ABI needs.

use std::ops::Index;

/// A JSON value. Indexing a missing key gives `Null`, so `settings["a"]["b"]` never panics.
#[derive(Clone, Debug, Default, PartialEq)]
#[allow(missing_docs, reason = "the variants are JSON's own")]
pub enum Json {
    #[default]
    Null,
    Bool(bool),
    Number(f64),
    String(String),
    Array(Vec<Json>),
    Object(Vec<(String, Json)>),
}

const MAX_DEPTH: u32 = 128;

impl Json {
    /// Reads a document, or gives `None` if it is malformed or nested more than 128 deep.
    pub fn parse(text: &str) -> Option<Json> {
        let mut reader = Reader(text);
        reader.value(0).filter(|_| reader.0.trim_ascii().is_empty())
    }

    /// The value, if it is a string.
    pub fn as_str(&self) -> Option<&str> {
        if let Json::String(text) = self { Some(text) } else { None }
    }

    /// The value, if it is a number.
    pub fn as_f64(&self) -> Option<f64> {
        if let Json::Number(number) = self { Some(*number) } else { None }
    }

    /// The value, if it is true or false.
    pub fn as_bool(&self) -> Option<bool> {
        if let Json::Bool(flag) = self { Some(*flag) } else { None }
    }

    /// The items of an array; none for any other value.
    pub fn items(&self) -> &[Json] {
        if let Json::Array(items) = self { items } else { &[] }
    }

    /// The strings in an array; none for any other value.
    pub fn strings(&self) -> impl Iterator<Item = &str> {
        self.items().iter().filter_map(Json::as_str)
    }
}

impl Index<&str> for Json {
    type Output = Json;

    fn index(&self, key: &str) -> &Json {
        let Json::Object(fields) = self else { return &Json::Null };
        fields.iter().find(|(name, _)| name == key).map_or(&Json::Null, |(_, value)| value)
    }
}

/// The text that is still to be read.
struct Reader<'a>(&'a str);

impl Reader<'_> {
    fn eat(&mut self, token: &str) -> bool {
        self.0.trim_ascii_start().strip_prefix(token).map(|rest| self.0 = rest).is_some()
    }

    fn value(&mut self, depth: u32) -> Option<Json> {
        if depth > MAX_DEPTH {
            return None;
        }
        if self.eat("\"") {
            return self.string().map(Json::String);
        }
        if self.eat("[") {
            return self.list("]", |reader| reader.value(depth + 1)).map(Json::Array);
        }
        if self.eat("{") {
            return self.list("}", |reader| reader.field(depth + 1)).map(Json::Object);
        }
        for (word, value) in [("null", Json::Null), ("true", Json::Bool(true)), ("false", Json::Bool(false))] {
            if self.eat(word) {
                return Some(value);
            }
        }
        let text = self.0.trim_ascii_start();
        let (number, rest) = text.split_at(text.bytes().take_while(|b| b"+-.eE0123456789".contains(b)).count());
        self.0 = rest;
        number.parse().ok().map(Json::Number)
    }

    fn list<T>(&mut self, close: &str, item: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            (items.is_empty() || self.eat(",")).then_some(())?;
            items.push(item(self)?);
        }
        Some(items)
    }

    fn field(&mut self, depth: u32) -> Option<(String, Json)> {
        self.eat("\"").then_some(())?;
        let name = self.string()?;
        self.eat(":").then_some(())?;
        Some((name, self.value(depth)?))
    }

    fn take(&mut self, count: usize) -> Option<&str> {
        let (head, rest) = self.0.split_at_checked(count)?;
        self.0 = rest;
        Some(head)
    }

    fn string(&mut self) -> Option<String> {
        let mut text = String::new();
        loop {
            text.push_str(self.take(self.0.bytes().position(|b| b == b'"' || b == b'\\')?)?);
            if self.take(1)? == "\"" {
                return Some(text);
            }
            text.push(match self.take(1)? {
                "b" => '\u{8}',
                "f" => '\u{c}',
                "n" => '\n',
                "r" => '\r',
                "t" => '\t',
                "u" => self.code_point()?,
                other => other.chars().find(|c| matches!(c, '"' | '\\' | '/'))?,
            });
        }
    }

    fn code_point(&mut self) -> Option<char> {
        let mut units = [u16::from_str_radix(self.take(4)?, 16).ok()?, 0];
        if (0xD800..0xDC00).contains(&units[0]) && self.0.starts_with("\\u") {
            units[1] = u16::from_str_radix(self.take(6)?.get(2..)?, 16).ok()?;
        }
        Some(char::decode_utf16(units).next()?.unwrap_or(char::REPLACEMENT_CHARACTER))
    }
}

#[derive(Default)]
pub(crate) struct Writer(String);

impl Writer {
    pub fn finish(self) -> String {
        self.0
    }

    pub fn literal(&mut self, text: &str) {
        self.0.push_str(text);
    }

    pub fn number(&mut self, number: u32) {
        if number >= 10 {
            self.number(number / 10);
        }
        self.0.push(char::from(b'0' + (number % 10) as u8));
    }

    pub fn string(&mut self, mut text: &str) {
        self.0.push('"');
        while let Some(i) = text.bytes().position(|b| b < b' ' || b == b'"' || b == b'\\') {
            let byte = u32::from(text.as_bytes()[i]);
            self.literal(&text[..i]);
            self.literal("\\u00");
            self.0.extend([byte / 16, byte % 16].into_iter().filter_map(|digit| char::from_digit(digit, 16)));
            text = &text[i + 1..];
        }
        self.literal(text);
        self.0.push('"');
    }

    /// Starts a field. `name` must need no escaping.
    pub fn key(&mut self, name: &str) -> &mut Self {
        self.literal(if self.0.ends_with('{') { "\"" } else { ",\"" });
        self.literal(name);
        self.literal("\":");
        self
    }

    pub fn object(&mut self, fields: impl FnOnce(&mut Self)) {
        self.0.push('{');
        fields(self);
        self.0.push('}');
    }

    pub fn array<T>(&mut self, items: &[T], write: impl Fn(&mut Self, &T)) {
        self.0.push('[');
        for (i, item) in items.iter().enumerate() {
            if i > 0 {
                self.0.push(',');
            }
            write(self, item);
        }
        self.0.push(']');
    }

    pub fn objects<T>(&mut self, items: &[T], fields: impl Fn(&mut Self, &T)) {
        self.array(items, |out, item| out.object(|out| fields(out, item)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_every_kind_of_value() {
        let json = Json::parse(r#" {"a": [-1.5e2, true, null, "\ud83d\ude00\n\/"], "b": {}} "#).unwrap();
        let want = [Json::Number(-150.0), Json::Bool(true), Json::Null, Json::String("\u{1F600}\n/".into())];
        assert_eq!(json["a"].items(), want);
        assert_eq!(json["b"]["missing"]["too"], Json::Null);
    }

    #[test]
    fn refuses_malformed_text() {
        for text in ["", "[1,]", "[1 2]", "{\"a\"}", "\"\\é\"", "\"\\u12", "\"open", "1 1", &"[".repeat(20_000)] {
            assert_eq!(Json::parse(text), None, "{text}");
        }
    }
}
