//! What a plugin answers.

use crate::json::Writer;
use crate::{Call, Import, Position, Rule, Severity};

/// Something that a program is able to do, for policy to weigh.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Capability {
    /// Starts or signals processes.
    Process,
    /// Opens connections or listens.
    Network,
    /// Runs code made at run time.
    Eval,
    /// Reads or changes files.
    Filesystem,
    /// Loads or calls machine code.
    Native,
    /// Reads or changes environment variables.
    Environment,
}

impl Capability {
    /// The name that policy sees.
    pub fn name(self) -> &'static str {
        ["process", "network", "eval", "filesystem", "native", "environment"][self as usize]
    }
}

/// A place where a rule matched.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    /// The rule's id.
    pub rule: &'static str,
    /// How much it matters.
    pub severity: Severity,
    /// Where it matched.
    pub at: Position,
    /// What to change, worded so that a model needs nothing else.
    pub message: String,
}

/// A program inside the file. The host analyses it too, and reports what it finds at `at`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Script {
    /// Its language, such as `bash`.
    pub language: &'static str,
    /// Its text.
    pub code: String,
    /// Where the file runs it.
    pub at: Position,
}

/// A package that the file installs or asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Package {
    /// Whose name it is, such as `pip` or `npm`.
    pub manager: &'static str,
    /// Its name, or `?` when that is only known at run time.
    pub name: String,
    /// The version asked for, if any.
    pub version: String,
    /// Where the file asks for it.
    pub at: Position,
}

/// Why a file could not be analysed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    /// The cause.
    pub message: String,
    /// Where it lies.
    pub at: Position,
}

impl Error {
    /// Makes an error.
    pub fn new(at: Position, message: impl Into<String>) -> Self {
        Error { message: message.into(), at }
    }
}

/// What was found in one file. Most plugins add only findings.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// Where rules matched.
    pub findings: Vec<Finding>,
    /// What the file is able to do.
    pub capabilities: Vec<Capability>,
    /// The modules that it loads.
    pub imports: Vec<Import>,
    /// The calls whose target is known.
    pub calls: Vec<Call>,
    /// The programs inside it.
    pub scripts: Vec<Script>,
    /// The packages that it installs.
    pub packages: Vec<Package>,
}

impl Report {
    /// Adds a finding at the rule's own severity.
    pub fn finding(&mut self, rule: &Rule, at: Position, message: impl Into<String>) {
        self.findings.push(Finding { rule: rule.id, severity: rule.severity, at, message: message.into() });
    }

    /// Adds a capability, unless it is there already.
    pub fn capability(&mut self, capability: Capability) {
        if !self.capabilities.contains(&capability) {
            self.capabilities.push(capability);
        }
    }

    /// The reply to `sluice_analyze`.
    pub fn to_json(&self, error: Option<&Error>) -> String {
        let mut out = Writer::default();
        out.object(|out| {
            out.key("capabilities").array(&self.capabilities, |out, capability| out.string(capability.name()));
            out.key("imports").objects(&self.imports, |out, import| {
                out.key("name").string(&import.name);
                position(out, import.at);
            });
            out.key("calls").objects(&self.calls, |out, call| {
                out.key("name").string(&call.name);
                position(out, call.at);
                out.key("args").array(&call.args, |out, arg| match arg {
                    Some(text) => out.string(text),
                    None => out.literal("null"),
                });
            });
            out.key("findings").objects(&self.findings, |out, finding| {
                out.key("rule").string(finding.rule);
                out.key("severity").string(finding.severity.name());
                position(out, finding.at);
                out.key("message").string(&finding.message);
            });
            out.key("scripts").objects(&self.scripts, |out, script| {
                out.key("language").string(script.language);
                out.key("code").string(&script.code);
                position(out, script.at);
            });
            out.key("packages").objects(&self.packages, |out, package| {
                out.key("manager").string(package.manager);
                out.key("name").string(&package.name);
                out.key("version").string(&package.version);
                position(out, package.at);
            });
            if let Some(error) = error {
                out.key("error").object(|out| {
                    out.key("message").string(&error.message);
                    position(out, error.at);
                });
            }
        });
        out.finish()
    }
}

fn position(out: &mut Writer, at: Position) {
    out.key("line").number(at.line);
    out.key("column").number(at.column);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Facts, Json};

    #[test]
    fn a_reply_reads_back_as_the_same_facts() {
        let at = Position { line: 120, column: 3 };
        let facts = Facts {
            imports: vec![Import { name: "os".into(), at }, Import { name: "é".into(), at }],
            calls: vec![Call { name: "f".into(), at, args: vec![None, Some("\"\\\n\0\u{1F600}".into())] }],
        };
        let report = Report { imports: facts.imports.clone(), calls: facts.calls.clone(), ..Report::default() };
        let reply = Json::parse(&report.to_json(Some(&Error::new(at, "no")))).unwrap();
        assert_eq!(Facts::from(&reply), facts);
        assert_eq!(reply["error"]["message"].as_str(), Some("no"));
    }
}
