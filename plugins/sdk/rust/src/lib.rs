//! Write a Sluice analyzer plugin in Rust.
//!
//! A plugin is a `cdylib` built for `wasm32-unknown-unknown`. It describes
//! itself, and adds to a [`Report`] for each [`File`] that it is given:
//!
//! ```
//! use sluice_plugin::{Description, Error, File, Report, Rule, Severity};
//!
//! const NO_PICKLE: Rule = Rule { id: "no-pickle", severity: Severity::High, description: "Loads a pickle" };
//!
//! const DESCRIPTION: Description = Description {
//!     name: "house-rules",
//!     version: "1.0.0",
//!     languages: &["python"],
//!     rules: &[NO_PICKLE],
//!     needs_facts: true,
//! };
//!
//! fn analyze(file: &File, report: &mut Report) -> Result<(), Error> {
//!     for call in file.facts.calls.iter().filter(|call| call.name == "pickle.loads") {
//!         report.finding(&NO_PICKLE, call.at, "use json.loads in place of pickle.loads");
//!     }
//!     Ok(())
//! }
//!
//! sluice_plugin::plugin!(DESCRIPTION, analyze);
//! ```
//!
//! The crate has no dependencies, and also builds for the machine that you
//! work on, so `cargo test` can call `analyze` with a [`File`] made by hand.

#![warn(missing_docs)]

#[doc(hidden)]
#[cfg(target_arch = "wasm32")]
pub mod abi;
mod description;
mod file;
mod json;
mod position;
mod report;

pub use description::{Description, Rule, Severity};
pub use file::{Call, Facts, File, Import};
pub use json::Json;
pub use position::{Lines, Position};
pub use report::{Capability, Error, Finding, Package, Report, Script};

/// Exports a [`Description`] and a `fn(&File, &mut Report) -> Result<(), Error>` as the module's plugin.
#[macro_export]
macro_rules! plugin {
    ($description:expr, $analyze:expr) => {
        #[unsafe(no_mangle)]
        extern "C" fn sluice_describe() {
            let _description: &$crate::Description = &$description;
            #[cfg(target_arch = "wasm32")]
            $crate::abi::describe(_description);
        }

        #[unsafe(no_mangle)]
        extern "C" fn sluice_analyze() {
            let _analyze: fn(&$crate::File, &mut $crate::Report) -> Result<(), $crate::Error> = $analyze;
            #[cfg(target_arch = "wasm32")]
            $crate::abi::analyze(&$description, _analyze);
        }
    };
}

/// Adds a line to the plugin's log. Outside a host it goes to standard error.
pub fn log(message: &str) {
    #[cfg(target_arch = "wasm32")]
    abi::log_line(message);
    #[cfg(not(target_arch = "wasm32"))]
    eprintln!("{message}");
}
