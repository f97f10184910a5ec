//! Sluice's built-in analyzer for Python. It parses with Ruff's parser and
//! leaves the rules to `sluice-flow`.

mod encoding;
mod expression;
mod library;
mod statement;

use ruff_python_ast::token::TokenKind;
use ruff_python_parser::{Mode, lexer, parse_module};
use sluice_flow::{Builder, RULES};
use sluice_plugin::{Description, Error, File, Lines, Report};

const DESCRIPTION: Description = Description {
    name: "python",
    version: env!("CARGO_PKG_VERSION"),
    languages: &["python"],
    rules: RULES,
    needs_facts: false,
};

sluice_plugin::plugin!(DESCRIPTION, analyze);

/// CPython's own limit on open brackets.
const MAX_BRACKETS: usize = 200;

fn analyze(file: &File, report: &mut Report) -> Result<(), Error> {
    let source = encoding::decode(&file.source)?;
    if let Some(at) = too_many_brackets(&source) {
        return Err(Builder::too_deep(&source, at));
    }
    let parsed = parse_module(&source).map_err(|error| {
        let at = Lines::new(&source).position(error.location.start().to_usize());
        Error::new(at, format!("syntax error: {}", error.error))
    })?;

    let mut lowering = statement::Lowering::default();
    let body = lowering.block(parsed.suite());
    match lowering.builder.finish(body, &source) {
        Ok(program) => sluice_flow::analyze(&program, &library::DIALECT, &source, report),
        Err(error) => {
            // Freeing a tree recurses as deeply as it nests.
            std::mem::forget(parsed);
            return Err(error);
        }
    }
    Ok(())
}

/// Finds brackets nested past the limit before the parser spends a stack on them.
fn too_many_brackets(source: &str) -> Option<usize> {
    let mut depth = 0usize;
    let at = source.bytes().position(|byte| {
        match byte {
            b'(' | b'[' | b'{' => depth += 1,
            b')' | b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth > MAX_BRACKETS
    })?;
    // That count includes strings and comments, so the lexer has the last word.
    let (mut lexer, mut depth) = (lexer::lex(source, Mode::Module), 0usize);
    while depth <= MAX_BRACKETS {
        match lexer.next_token() {
            TokenKind::Lpar | TokenKind::Lsqb | TokenKind::Lbrace => depth += 1,
            TokenKind::Rpar | TokenKind::Rsqb | TokenKind::Rbrace => depth = depth.saturating_sub(1),
            TokenKind::EndOfFile => return None,
            _ => {}
        }
    }
    Some(at)
}
