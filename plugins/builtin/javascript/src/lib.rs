//! Sluice's built-in analyzer for JavaScript and TypeScript. It parses with
//! Oxc's parser and leaves the rules to `sluice-flow`.

mod declaration;
mod expression;
mod library;
mod nesting;
mod pattern;
mod statement;

use oxc_allocator::Allocator;
use oxc_parser::{ParseOptions, Parser};
use oxc_span::SourceType;
use sluice_flow::{Builder, Program, RULES};
use sluice_plugin::{Description, Error, File, Lines, Report};

const DESCRIPTION: Description = Description {
    name: "javascript",
    version: env!("CARGO_PKG_VERSION"),
    languages: &["javascript", "typescript"],
    rules: RULES,
    needs_facts: false,
};

sluice_plugin::plugin!(DESCRIPTION, analyze);

fn analyze(file: &File, report: &mut Report) -> Result<(), Error> {
    let source = file.text();
    if let Some(at) = nesting::too_deep(&source) {
        return Err(Builder::too_deep(&source, at));
    }
    let (mut errors, mut readings) = (Vec::new(), 0);
    for grammar in grammars(file) {
        match lower(&source, grammar) {
            Ok(program) => {
                sluice_flow::analyze(&program, &library::DIALECT, &source, report);
                readings += 1;
                if readings == 2 || !is_ambiguous(&source) {
                    break;
                }
            }
            Err(error) => errors.push(error),
        }
    }
    // The grammar that got furthest is most likely the one that the author meant.
    errors.into_iter().rev().max_by_key(|error| error.at).filter(|_| readings == 0).map_or(Ok(()), Err)
}

/// The grammars to try, in order. Whether a file is a module can depend on a `package.json` that is not at hand.
fn grammars(file: &File) -> Vec<SourceType> {
    let (script, module) = (SourceType::cjs(), SourceType::mjs());
    if file.language != "typescript" {
        return vec![script.with_jsx(true), module.with_jsx(true)];
    }
    let plain = if file.path.ends_with(".d.ts") { SourceType::d_ts() } else { SourceType::ts() };
    let mut dialects = [plain, SourceType::tsx()];
    if file.path.ends_with(".tsx") {
        dialects.reverse();
    }
    dialects.into_iter().flat_map(|dialect| [dialect.with_module(true), dialect.with_commonjs(true)]).collect()
}

/// Whether a script and a module could disagree on what is a comment or a regular expression, and so on what is code.
fn is_ambiguous(source: &str) -> bool {
    source.contains("<!--") || source.split("await").skip(1).any(|rest| rest.trim_start().starts_with('/'))
}

fn lower(source: &str, grammar: SourceType) -> Result<Program, Error> {
    let allocator = Allocator::default();
    let options =
        ParseOptions { allow_return_outside_function: true, preserve_parens: false, ..ParseOptions::default() };
    let parsed = Parser::new(&allocator, source, grammar).with_options(options).parse();
    if let Some(error) = parsed.diagnostics.errors().next() {
        let offset = error.labels.last().map_or(0, |label| label.offset() as usize);
        return Err(Error::new(Lines::new(source).position(offset), ["syntax error: ", &error.message].concat()));
    }
    if parsed.panicked {
        return Err(Error::new(sluice_plugin::Position::START, "syntax error"));
    }
    let mut lowering = statement::Lowering::default();
    let body = lowering.statements(&parsed.program.body);
    lowering.builder.finish(body, source)
}
