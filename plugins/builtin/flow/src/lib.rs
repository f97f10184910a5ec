//! The value tracing and the rules that the Python and JavaScript analyzers share.
//!
//! An analyzer lowers its syntax tree to [`Node`]s with a [`Builder`], and says
//! in a [`Dialect`] what its language's library functions do. [`analyze`] then
//! walks the program once, in order, keeping what is known of each variable,
//! and applies the rules wherever a value reaches a function that matters.
//!
//! This crate knows no parser, and depends only on the plugin SDK.

mod api;
mod builder;
mod call;
mod compute;
mod fold;
mod function;
mod guard;
mod launch;
mod method;
mod output;
mod paths;
mod rules;
mod script;
mod store;
mod trace;
mod tree;
mod value;

pub use api::{Api, Dialect, Encoding, Launch, Role, needs};
pub use builder::{Builder, ScopeKind};
pub use rules::RULES;
pub use tree::{Call, Node, Operator, Parameter, Program, Repeat};

use sluice_plugin::{Lines, Report};

/// Adds to `report` what `program`, lowered from `source`, does.
pub fn analyze(program: &Program, dialect: &Dialect, source: &str, report: &mut Report) {
    trace::Tracer::new(program, dialect).run().write(&Lines::new(source), report);
}
