//! Gathers results. A function is traced once for each call that matters, so
//! the same result can arrive many times, and in any order.

use std::collections::BTreeMap;
use std::rc::Rc;

use sluice_plugin::{Call, Capability, Import, Lines, Report, Rule, Script};

use crate::tree::Offset;
use crate::value::Value;

/// How many different results of one kind a place keeps.
const MAX_VARIANTS: usize = 16;

/// A longer argument is reported as not constant.
const MAX_ARGUMENT: usize = 4096;

#[derive(PartialEq)]
enum Item {
    Import(Rc<str>),
    Call(Rc<str>, Vec<Option<String>>),
    Script(&'static str, String),
    Finding(&'static Rule, String),
}

#[derive(Default)]
pub struct Output {
    capabilities: Vec<Capability>,
    places: BTreeMap<Offset, Vec<Item>>,
}

impl Output {
    pub fn capability(&mut self, capability: Option<Capability>) {
        self.capabilities.extend(capability.filter(|new| !self.capabilities.contains(new)));
    }

    pub fn import(&mut self, name: &str, at: Offset) {
        self.add(at, Item::Import(name.into()));
    }

    pub fn call(&mut self, name: &Rc<str>, args: &[Value], at: Offset) {
        let constant = |arg: &Value| arg.constant().filter(|text| text.len() <= MAX_ARGUMENT).map(str::to_owned);
        self.add(at, Item::Call(name.clone(), args.iter().map(constant).collect()));
    }

    pub fn script(&mut self, language: &'static str, code: String, at: Offset) {
        self.add(at, Item::Script(language, code));
    }

    /// Adds a finding whose message is `parts`, joined.
    pub fn finding(&mut self, rule: &'static Rule, at: Offset, parts: &[&str]) {
        self.add(at, Item::Finding(rule, parts.concat()));
    }

    fn add(&mut self, at: Offset, item: Item) {
        let items = self.places.entry(at).or_default();
        let is_new = match &item {
            Item::Finding(rule, _) => {
                !items.iter().any(|old| matches!(old, Item::Finding(same, _) if same.id == rule.id))
            }
            // Past the limit only a new target is kept, so that a ban on a function cannot be crowded out.
            Item::Call(name, _) if items.len() >= MAX_VARIANTS => {
                !items.iter().any(|old| matches!(old, Item::Call(same, _) if same == name))
            }
            _ => !items.contains(&item),
        };
        if is_new {
            items.push(item);
        }
    }

    pub fn write(self, lines: &Lines, report: &mut Report) {
        use Capability::*;
        let all = [Process, Network, Eval, Filesystem, Native, Environment];
        all.into_iter().filter(|one| self.capabilities.contains(one)).for_each(|one| report.capability(one));
        for (offset, items) in self.places {
            let at = lines.position(offset as usize);
            for item in items {
                match item {
                    Item::Import(name) => report.imports.push(Import { name: (*name).into(), at }),
                    Item::Call(name, args) => report.calls.push(Call { name: (*name).into(), at, args }),
                    Item::Script(language, code) => report.scripts.push(Script { language, code, at }),
                    Item::Finding(rule, message) => report.finding(rule, at, message),
                }
            }
        }
    }
}
