//! What a plugin says about itself.

use crate::json::Writer;

/// A plugin's name and what it looks for.
#[derive(Clone, Copy, Debug)]
pub struct Description {
    /// The name by which policy picks the plugin.
    pub name: &'static str,
    /// The author's own version label.
    pub version: &'static str,
    /// The languages of the files that it wants, or `["*"]` for every file.
    pub languages: &'static [&'static str],
    /// Every rule that it may report.
    pub rules: &'static [Rule],
    /// Whether to fill in [`File::facts`](crate::File::facts).
    pub needs_facts: bool,
}

/// One kind of finding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule {
    /// A stable name in lower case with hyphens, for policy to match.
    pub id: &'static str,
    /// The severity of its findings.
    pub severity: Severity,
    /// What it finds, in a line.
    pub description: &'static str,
}

/// How much a finding matters. The default policy denies only `Critical`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs, reason = "the names say it all")]
pub enum Severity {
    Info,
    Low,
    Medium,
    High,
    Critical,
}

impl Severity {
    /// The name that policy sees.
    pub fn name(self) -> &'static str {
        ["info", "low", "medium", "high", "critical"][self as usize]
    }
}

impl Description {
    /// The reply to `sluice_describe`.
    pub fn to_json(&self) -> String {
        let mut out = Writer::default();
        out.object(|out| {
            out.key("name").string(self.name);
            out.key("version").string(self.version);
            out.key("languages").array(self.languages, |out, language| out.string(language));
            out.key("rules").objects(self.rules, |out, rule| {
                out.key("id").string(rule.id);
                out.key("severity").string(rule.severity.name());
                out.key("description").string(rule.description);
            });
            out.key("needs_facts").literal(if self.needs_facts { "true" } else { "false" });
        });
        out.finish()
    }
}
