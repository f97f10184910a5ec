//! Finds secrets written into source. It shows a plugin that reads the text
//! itself, and takes a setting: `{"prefixes": ["acme_"]}` adds kinds of token.
//!
//! A message never quotes the secret, since findings are shown and recorded.

use sluice_plugin::{Description, Error, File, Lines, Report, Rule, Severity};

const SECRET: Rule =
    Rule { id: "hardcoded-secret", severity: Severity::High, description: "Has a token or a private key in its text" };

const DESCRIPTION: Description =
    Description { name: "secrets", version: "1.0.0", languages: &["*"], rules: &[SECRET], needs_facts: false };

sluice_plugin::plugin!(DESCRIPTION, analyze);

/// The prefixes that an issuer gives its tokens, the least length after them, and the name for one.
const TOKENS: &[(&[&str], usize, &str)] = &[
    (&["AKIA", "ASIA"], 16, "an AWS access key"),
    (&["ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_"], 36, "a GitHub token"),
    (&["glpat-"], 20, "a GitLab token"),
    (&["xoxb-", "xoxp-", "xapp-"], 24, "a Slack token"),
    (&["sk_live_", "rk_live_"], 20, "a Stripe key"),
    (&["sk-ant-", "sk-proj-"], 40, "a model provider's API key"),
    (&["AIza"], 35, "a Google API key"),
    (&["npm_", "hf_", "pypi-"], 34, "a registry token"),
];

/// No token is shorter, so most words need no second look.
const SHORTEST: usize = 20;

fn analyze(file: &File, report: &mut Report) -> Result<(), Error> {
    // An inner program's text has been read already, as part of the outer file.
    if file.path.ends_with("#inner") || file.source[..file.source.len().min(512)].contains(&0) {
        return Ok(());
    }
    let text = file.text();
    let mut found = Vec::new();

    let mut offset = 0;
    for word in text.as_bytes().split(|byte| !(byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'))) {
        if word.len() >= SHORTEST {
            found.extend(token(&text[offset..offset + word.len()], file).map(|kind| (offset, kind)));
        } else if word == b"-----BEGIN" && is_private_key(&text[offset..]) {
            found.push((offset, "a private key"));
        }
        offset += word.len() + 1;
    }

    if !found.is_empty() {
        let lines = Lines::new(&text);
        for (offset, kind) in found {
            let message = format!("this looks like {kind}; remove it, and ask for the secret by name in the request");
            report.finding(&SECRET, lines.position(offset), message);
        }
    }
    Ok(())
}

fn token(word: &str, file: &File) -> Option<&'static str> {
    let matches = |prefix: &str, least| word.strip_prefix(prefix).is_some_and(|rest| looks_random(rest, least));
    let known = TOKENS.iter().find(|(prefixes, least, _)| prefixes.iter().any(|prefix| matches(prefix, *least)));
    let custom = || file.settings["prefixes"].strings().any(|prefix| matches(prefix, 16)).then_some("a token");
    known.map(|(.., kind)| *kind).or_else(custom)
}

/// Tells a token from a placeholder such as `XXXX`, and from a long name in snake case.
fn looks_random(text: &str, least: usize) -> bool {
    let distinct = text.bytes().fold(0u128, |seen, byte| seen | 1 << byte).count_ones();
    let is_name = text.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
    text.len() >= least && distinct >= 8 && !is_name && !text.contains("EXAMPLE")
}

/// Code that only recognises keys has the header too, but no key after it.
fn is_private_key(text: &str) -> bool {
    let start = &text.as_bytes()[..text.len().min(256)];
    start.windows(11).take(32).any(|window| window == b"PRIVATE KEY")
        && start.split(|byte| !(byte.is_ascii_alphanumeric() || b"+/".contains(byte))).any(|run| run.len() >= 48)
}
