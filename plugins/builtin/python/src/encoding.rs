//! Reads a file's bytes as CPython will, or refuses them.

use std::borrow::Cow;

use sluice_plugin::{Error, Lines, Position};

/// Gives the text of a file without its byte-order mark, and with LF line ends, inside strings too.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Error> {
    let text = characters(bytes)?;
    Ok(if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n").into() } else { text })
}

fn characters(bytes: &[u8]) -> Result<Cow<'_, str>, Error> {
    let bytes = bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(bytes);
    let refuse = |offset: usize, message: &str| {
        let before = String::from_utf8_lossy(&bytes[..offset]);
        Error::new(Lines::new(&before).position(before.len()), message)
    };
    if bytes.contains(&0) {
        // Versions differ on whether the rest of the line is ignored or the file refused.
        return Err(refuse(
            bytes.iter().take_while(|&&byte| byte != 0).count(),
            "the file holds a NUL byte: remove it",
        ));
    }
    let (line, name) = declaration(bytes).unwrap_or((1, "utf-8".into()));
    let is = |family: &str| name.strip_prefix(family).is_some_and(|rest| rest.is_empty() || rest.starts_with('-'));
    if is("utf-8") || matches!(&*name, "utf8" | "u8" | "utf" | "ascii" | "us-ascii") {
        let advice = "the file is not valid UTF-8: save it as UTF-8";
        return std::str::from_utf8(bytes).map(Cow::Borrowed).map_err(|error| refuse(error.valid_up_to(), advice));
    }
    let is_latin1 =
        is("latin-1") || is("iso-8859-1") || is("iso-latin-1") || matches!(&*name, "latin1" | "iso8859-1" | "l1");
    if is_latin1 {
        return Ok(bytes.iter().map(|&byte| char::from(byte)).collect());
    }
    if keeps_ascii(&name) {
        // U+FFFD is not valid in a name, so such text can be only in strings and comments.
        return Ok(bytes.iter().map(|&byte| if byte.is_ascii() { char::from(byte) } else { '\u{FFFD}' }).collect());
    }
    let message = format!(
        "the coding line names \"{name}\", which can change what the code means: save the file as UTF-8, without that line"
    );
    Err(Error::new(Position { line, column: 1 }, message))
}

/// Whether in this encoding an ASCII byte is always that character, and no other byte is.
fn keeps_ascii(name: &str) -> bool {
    let families = ["iso-8859-", "iso8859-", "latin", "cp125", "windows-125", "koi8-"];
    families.iter().any(|family| name.starts_with(family))
        || matches!(name, "cp437" | "cp850" | "cp866" | "mac-roman" | "gb2312")
}

/// The line and the name of a PEP 263 declaration: a comment in the first two lines, with no code before it.
fn declaration(bytes: &[u8]) -> Option<(u32, String)> {
    let mut rest = bytes;
    for number in 1..=2 {
        let (line, after) = rest.split_at(rest.iter().take_while(|byte| !matches!(byte, b'\r' | b'\n')).count());
        rest = after.strip_prefix(b"\r\n").or(after.get(1..)).unwrap_or_default();
        let line = line.trim_ascii_start();
        if line.first().is_some_and(|&first| first != b'#') {
            return None;
        }
        for start in (0..line.len()).filter(|&i| line[i..].starts_with(b"coding:") || line[i..].starts_with(b"coding="))
        {
            let name = line[start + 7..].iter().skip_while(|byte| matches!(byte, b' ' | b'\t'));
            let name = name.take_while(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(byte)).take(40);
            let name: String =
                name.map(|&byte| if byte == b'_' { '-' } else { char::from(byte.to_ascii_lowercase()) }).collect();
            if !name.is_empty() {
                return Some((number, name));
            }
        }
    }
    None
}
