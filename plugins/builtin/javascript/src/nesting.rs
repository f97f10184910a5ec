//! Refuses deep brackets before the parser, which has no limit of its own, runs out of stack on them.
//!
//! The scan only guesses where a regular expression starts. Nothing rests on it
//! but the message: what it misses ends in a trap, which is also "not analysed".

const MAX_BRACKETS: usize = 256;

/// The offset of the first bracket that is nested too deeply.
pub fn too_deep(source: &str) -> Option<usize> {
    let bytes = source.as_bytes();
    let (mut at, mut open, mut previous) = (0, Vec::new(), b';');
    while let Some(&byte) = bytes.get(at) {
        let rest = &bytes[at + 1..];
        match byte {
            _ if open.len() > MAX_BRACKETS => return Some(at - 1),
            b'(' | b'[' | b'{' => open.push(byte),
            b')' | b']' | b'}' | b'`' => {
                if byte == b'`' || open.pop() == Some(b'`') {
                    at += literal(rest, b'`');
                    open.extend((bytes.get(at) == Some(&b'{')).then_some(b'`'));
                }
            }
            b'"' | b'\'' => at += literal(rest, byte),
            b'/' if rest.starts_with(b"/") => at += rest.iter().take_while(|&&byte| byte != b'\n').count(),
            b'/' if rest.starts_with(b"*") => {
                at += rest.windows(2).skip(1).take_while(|pair| pair != b"*/").count() + 3
            }
            b'/' if b"(,=:[!&|?{;".contains(&previous) => at += literal(rest, byte),
            _ => {}
        }
        if !byte.is_ascii_whitespace() {
            previous = byte;
        }
        at += 1;
    }
    None
}

/// The length of a literal's rest, with its closing `quote` or, in a template, the next `${`.
fn literal(rest: &[u8], quote: u8) -> usize {
    let (mut at, mut in_class) = (0, false);
    while let Some(&byte) = rest.get(at) {
        at += if byte == b'\\' { 2 } else { 1 };
        in_class = quote == b'/' && (byte == b'[' || in_class && byte != b']');
        if quote == b'`' && byte == b'$' && rest.get(at) == Some(&b'{') {
            return at + 1;
        }
        if byte == quote && !in_class || byte == b'\n' && quote != b'`' {
            break;
        }
    }
    at
}
