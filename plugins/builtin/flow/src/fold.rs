//! Works out operations on known text.

use crate::api::Encoding;
use crate::call::Arguments;
use crate::value::{HOLE, HOME, MAX_TEXT, Marks, Shape, Value, marks_of};

fn literal(text: &str) -> Value {
    Value::string(text, Marks::NONE)
}

pub fn reverse(value: &Value) -> Value {
    match (value.constant(), value.items()) {
        (Some(text), _) => Value::string(&text.chars().rev().collect::<String>(), value.marks),
        (_, Some(items)) => Value::list(items.iter().rev().cloned().collect()),
        _ => value.marks.into(),
    }
}

pub fn join(separator: &str, list: &Value) -> Value {
    if list.items().is_none() {
        return list.marks.into();
    }
    let parts: Vec<Value> = list.filled().into_iter().flat_map(|item| [literal(separator), item]).skip(1).collect();
    Value::concat(&parts)
}

pub fn split(text: &str, separator: Option<&Value>, marks: Marks) -> Value {
    let part = |part: &str| Value::string(part, marks - Marks::WHOLE);
    Value::list(match separator.map(Value::constant) {
        None => text.split_ascii_whitespace().map(part).collect(),
        Some(Some("")) => text.split_inclusive(|_| true).map(part).collect(),
        Some(Some(separator)) => text.split(separator).map(part).collect(),
        Some(None) => return (marks - Marks::WHOLE).into(),
    })
}

/// Splits at spaces outside quotes, as `shlex.split` does. For a shell, the end of a command becomes the word `;`.
pub fn split_command(line: &Value, for_shell: bool) -> Value {
    let Some(text) = line.text() else { return line.marks.into() };
    let (mut words, mut quote) = (vec![String::new()], None);
    // The lines of a here-document or an array are not commands.
    let separates = for_shell && !text.contains("<<") && !text.contains("=(");
    for c in text.chars() {
        match (c, quote) {
            (';' | '\n', None) if separates && !words.last().is_some_and(|word| word.ends_with('\\')) => {
                words.extend([";".into(), String::new()])
            }
            ('"' | '\'', None) => quote = Some(c),
            _ if quote == Some(c) => quote = None,
            (' ' | '\t' | '\n', None) => words.push(String::new()),
            _ => words.last_mut().into_iter().for_each(|word| word.push(c)),
        }
    }
    Value::list(words.iter().filter(|word| !word.is_empty()).map(|word| Value::string(word, line.marks)).collect())
}

pub fn replace(text: &str, old: &Value, new: &Value) -> Value {
    let Some(old) = old.constant().filter(|old| !old.is_empty()) else { return Value::default() };
    if text.len().saturating_mul(new.text().map_or(1, str::len)) > 16 * MAX_TEXT {
        return Value::default();
    }
    let parts: Vec<Value> = text.split(old).flat_map(|kept| [new.clone(), literal(kept)]).skip(1).collect();
    Value::concat(&parts)
}

/// Python's `template % values`.
pub fn percent(template: &Value, values: &Value) -> Value {
    let (mut rest, mut parts) = (template.text().unwrap_or_default(), Vec::new());
    let mut given = values.items().map_or_else(|| vec![values.clone()], <[Value]>::to_vec).into_iter();
    while let Some((before, after)) = rest.split_once('%') {
        let key = if after.starts_with('(') { after.find(')').unwrap_or(0) } else { 0 };
        let Some(end) = after[key..].find(|c: char| c.is_ascii_alphabetic() || c == '%').map(|end| key + end) else {
            break;
        };
        parts.push(literal(before));
        parts.push(match &after[..=end] {
            "%" => literal("%"),
            "s" | "d" => given.next().unwrap_or_default(),
            _ => given.next().unwrap_or_default().marks.into(),
        });
        rest = &after[end + 1..];
    }
    parts.push(literal(rest));
    Value::concat(&parts).marked(template.marks)
}

/// Python's `template.format(...)`.
pub fn format(mut rest: &str, args: &Arguments) -> Value {
    let (mut parts, mut given) = (Vec::new(), args.positional.iter());
    while let Some((before, after)) = rest.split_once('{') {
        parts.push(literal(&before.replace("}}", "}")));
        let value;
        (value, rest) = match (after.strip_prefix('{'), after.split_once('}')) {
            (Some(after), _) => (Some(literal("{")), after),
            (_, Some(("", after))) => (given.next().cloned(), after),
            (_, Some((key, after))) => {
                (key.parse().map_or_else(|_| args.keyword(key), |i: usize| args.positional.get(i)).cloned(), after)
            }
            _ => (None, ""),
        };
        parts.push(value.unwrap_or_default());
    }
    parts.push(literal(&rest.replace("}}", "}")));
    Value::concat(&parts)
}

/// Joins parts of a path. It never starts again at a later absolute part, which only one language does.
pub fn join_path(parts: &[Value]) -> Value {
    let texts = parts.iter().map(|part| part.text().filter(|_| !matches!(part.shape, Shape::Placeholder)));
    let texts: Vec<&str> = texts.map(|text| text.unwrap_or(HOLE)).filter(|text| !text.is_empty()).collect();
    let (path, mut marks) = (texts.join("/"), marks_of(parts));
    if parts.len() > 1 {
        marks = marks - Marks::FOREIGN;
    }
    // Something inside each listed folder is not everything.
    if parts.last().is_some_and(|last| !last.marks.has(Marks::LISTED)) {
        marks = marks - Marks::LISTED;
    }
    match path.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/')) {
        Some(rest) => Value::string(&[HOME, rest].concat(), marks),
        None if path == HOLE => marks.into(),
        None => Value::string(&path, marks),
    }
}

/// `chr`, `bytes` and `String.fromCharCode`.
pub fn characters(args: &[Value]) -> Value {
    let list = match args {
        [only, ..] if only.text.is_some() => return only.clone(),
        [only] if only.items().is_some() => only.clone(),
        _ => Value::list(args.to_vec()),
    };
    let marks = if list.marks.has(Marks::CODES) { Marks::DECODED } else { list.marks };
    let character =
        |item: &Value| if let Shape::Int(code @ 0..128) = item.shape { Some(code as u8 as char) } else { None };
    let text: Option<String> = list.items().unwrap_or_default().iter().map(character).collect();
    text.map_or_else(|| marks.into(), |text| Value::string(&text, marks))
}

pub fn decode(mut encoding: Encoding, input: &Value, name: &Value) -> Value {
    if encoding == Encoding::Named {
        let name = name.text().unwrap_or_default().to_ascii_lowercase();
        encoding = match name.trim_end_matches("_codec") {
            "base64" | "base64url" | "base_64" => Encoding::Base64,
            "hex" => Encoding::Hex,
            "rot13" | "rot_13" | "rot-13" | "zlib" | "zip" | "bz2" | "uu" => Encoding::Other,
            _ if input.marks.has(Marks::CODES) => return characters(std::slice::from_ref(input)),
            _ => return Value { shape: Shape::Plain, ..input.clone() },
        };
    }
    let marks = input.marks | Marks::DECODED;
    let text = input.constant().and_then(|text| match encoding {
        Encoding::Base64 => unpack(text, 6, base64_digit),
        Encoding::Hex => unpack(text, 4, |c| c.to_digit(16)),
        _ => None,
    });
    text.map_or_else(|| marks.into(), |text| Value::string(&text, marks))
}

fn base64_digit(c: char) -> Option<u32> {
    match c {
        'A'..='Z' => Some(c as u32 - 'A' as u32),
        'a'..='z' => Some(c as u32 - 'a' as u32 + 26),
        '0'..='9' => Some(c as u32 - '0' as u32 + 52),
        '+' | '-' => Some(62),
        '/' | '_' => Some(63),
        _ => None,
    }
}

/// Reads digits of `width` bits each as UTF-8, skipping other characters.
fn unpack(text: &str, width: u32, digit: fn(char) -> Option<u32>) -> Option<String> {
    let (mut bytes, mut pending, mut bits) = (Vec::new(), 0u32, 0);
    for value in text.chars().filter_map(digit) {
        (pending, bits) = (pending << width | value, bits + width);
        if bits >= 8 {
            bits -= 8;
            bytes.push((pending >> bits) as u8);
        }
    }
    String::from_utf8(bytes).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decodes_constants() {
        let none = Value::default();
        assert_eq!(decode(Encoding::Base64, &literal("c3Vi\ncHJvY2Vzcw=="), &none).constant(), Some("subprocess"));
        assert_eq!(decode(Encoding::Named, &literal("6F73"), &literal("hex")).constant(), Some("os"));
        assert!(!decode(Encoding::Named, &literal("x"), &literal("utf-8")).marks.has(Marks::DECODED));
    }

    #[test]
    fn formats_with_holes_for_what_is_not_known() {
        let values = Value::list(vec![literal("ls"), Value::default()]);
        assert_eq!(percent(&literal("%s 5%% %-3é d%"), &values).text(), Some("ls 5% \u{FDD0}%"));
        let args = Arguments::of(&[literal("a"), literal("b")], 0);
        assert_eq!(format("{1}{{x}}{}{name}{", &args).text(), Some("b{x}a\u{FDD0}"));
    }
}
