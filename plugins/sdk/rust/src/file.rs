//! What a plugin is given.

use std::borrow::Cow;

use crate::{Json, Position};

/// One file of an execution.
#[derive(Clone, Debug, Default)]
pub struct File {
    /// Its path in the working directory.
    pub path: String,
    /// `python`, `javascript`, `typescript`, `bash`, or whatever else the host took it for.
    pub language: String,
    /// Whether the execution starts with this file.
    pub entry: bool,
    /// Its exact bytes, which need not be UTF-8.
    pub source: Vec<u8>,
    /// The plugin's settings, from policy data.
    pub settings: Json,
    /// Empty unless the description sets `needs_facts`.
    pub facts: Facts,
}

impl File {
    /// The source without a byte-order mark, and with U+FFFD for bytes that are not UTF-8.
    pub fn text(&self) -> Cow<'_, str> {
        let source = self.source.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(&self.source);
        // Checking is several times as fast as converting.
        std::str::from_utf8(source).map_or_else(|_| String::from_utf8_lossy(source), Cow::Borrowed)
    }
}

/// What the built-in analyzer of the file's language found in it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Facts {
    /// The modules that it loads.
    pub imports: Vec<Import>,
    /// The calls whose target is known.
    pub calls: Vec<Call>,
}

/// A module that a file loads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Import {
    /// The module, such as `os.path`.
    pub name: String,
    /// Where it is loaded.
    pub at: Position,
}

/// A call, or a shell command.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    /// The target with aliases resolved, such as `os.system`.
    pub name: String,
    /// Where the call starts.
    pub at: Position,
    /// The positional arguments; `None` for one that is not a constant string.
    pub args: Vec<Option<String>>,
}

impl From<&Json> for Facts {
    fn from(json: &Json) -> Self {
        let name = |item: &Json| item["name"].as_str().unwrap_or_default().to_owned();
        let number = |item: &Json| item.as_f64().unwrap_or(1.0) as u32;
        let at = |item: &Json| Position { line: number(&item["line"]), column: number(&item["column"]) };
        let args = |item: &Json| item["args"].items().iter().map(|arg| arg.as_str().map(str::to_owned)).collect();
        Facts {
            imports: json["imports"].items().iter().map(|i| Import { name: name(i), at: at(i) }).collect(),
            calls: json["calls"].items().iter().map(|c| Call { name: name(c), at: at(c), args: args(c) }).collect(),
        }
    }
}
