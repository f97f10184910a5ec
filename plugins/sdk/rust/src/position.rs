//! From byte offsets to lines and columns.

/// A place in a file. Both numbers start at 1, and columns count Unicode code points.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    /// The line.
    pub line: u32,
    /// The column.
    pub column: u32,
}

impl Position {
    /// The start of a file.
    pub const START: Position = Position { line: 1, column: 1 };
}

/// Finds positions in a text whose lines end in LF, CRLF or CR. A look-up
/// takes constant time, even in a minified file of one line.
pub struct Lines<'a> {
    text: &'a [u8],
    /// The position at every multiple of `STEP`.
    marks: Vec<Position>,
}

const STEP: usize = 64;

impl<'a> Lines<'a> {
    /// Indexes `text`.
    pub fn new(text: &'a str) -> Self {
        let mut lines = Lines { text: text.as_bytes(), marks: vec![Position::START] };
        for end in (STEP..=text.len()).step_by(STEP) {
            lines.marks.push(lines.walk(end / STEP - 1, end));
        }
        lines
    }

    /// The position of a byte offset. One past the end counts as the end.
    pub fn position(&self, offset: usize) -> Position {
        let offset = offset.min(self.text.len());
        self.walk(offset / STEP, offset)
    }

    fn walk(&self, mark: usize, end: usize) -> Position {
        let (mut at, start) = (self.marks[mark], mark * STEP);
        for (i, &byte) in self.text[start..end].iter().enumerate() {
            if byte == b'\n' || (byte == b'\r' && self.text.get(start + i + 1) != Some(&b'\n')) {
                at = Position { line: at.line + 1, column: 1 };
            } else if byte & 0xC0 != 0x80 {
                at.column += 1;
            }
        }
        at
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_line_end_counts_once_wherever_it_falls() {
        for end in ["\n", "\r\n", "\r"] {
            for padding in 0..2 * STEP {
                let text = format!("{}{end}é€x", " ".repeat(padding));
                assert_eq!(Lines::new(&text).position(text.len() - 1), Position { line: 2, column: 3 });
            }
        }
    }

    #[test]
    fn an_offset_past_the_end_is_the_end() {
        assert_eq!(Lines::new("").position(9), Position::START);
    }
}
