//! Writes partly known code and commands as programs that the host can analyse in turn.

use crate::value::{HOLE, HOME, SELF, Value};

/// Code in Python or JavaScript, with a name for each part that is not known.
pub fn code(text: &str) -> String {
    numbered(&text.replace(SELF, HOLE).replace(HOME, "~"))
}

/// A line for the shell, with a variable for each part that is not known.
pub fn command_line(text: &str) -> String {
    numbered(&variables(text, "", ""))
}

/// The shell command that runs a program with arguments.
pub fn command(words: &[Value]) -> String {
    numbered(&words.iter().map(quote).collect::<Vec<_>>().join(" "))
}

/// Each hole gets a name of its own, since two need not hold the same thing.
fn numbered(text: &str) -> String {
    let mut parts = text.split(HOLE);
    let first = parts.next().unwrap_or_default().to_owned();
    parts.zip(1..).fold(first, |done, (part, number): (_, i64)| done + "unknown_" + &number.to_string() + part)
}

fn variables(text: &str, before: &str, after: &str) -> String {
    let variable = |name: &str| [before, "${", name, "}", after].concat();
    text.replace(SELF, HOLE).replace(HOLE, &variable(HOLE)).replace(HOME, &variable("HOME"))
}

fn quote(word: &Value) -> String {
    let word = Value::concat(std::slice::from_ref(word));
    let text = word.text().unwrap_or(HOLE);
    if !text.is_empty() && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_./:@+,".contains(&b)) {
        return text.into();
    }
    ["'", &variables(&text.replace('\'', r"'\''"), "'\"", "\"'"), "'"].concat()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::value::Marks;

    #[test]
    fn an_argument_stays_one_word() {
        let words =
            ["-rf", "", "it's; $x", &[HOME, "/a b"].concat(), HOLE, HOLE].map(|word| Value::string(word, Marks::NONE));
        assert_eq!(command(&words), r#"-rf '' 'it'\''s; $x' ''"${HOME}"'/a b' ''"${unknown_1}"'' ''"${unknown_2}"''"#);
    }
}
