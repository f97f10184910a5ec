//! The rules about files and the network.

use crate::api::{Api, Role};
use crate::call::Arguments;
use crate::paths;
use crate::rules::*;
use crate::trace::Tracer;
use crate::tree::Offset;
use crate::value::{HOLE, Marks, Shape, Value};

/// How many written files are remembered.
const MAX_FILES: usize = 64;

fn is_writing(role: Role, args: &Arguments) -> bool {
    let mode = args.keyword("mode").cloned().unwrap_or_else(|| args.positional.get(1).cloned().unwrap_or_default());
    let is_flag = mode.api().is_some_and(|flag| flag.ends_with("WRONLY") || flag.ends_with("RDWR"));
    role == Role::Write
        || role == Role::Open && (is_flag || mode.text().is_some_and(|mode| mode.contains(['w', 'a', 'x', '+'])))
}

impl Tracer<'_> {
    /// Checks the paths and addresses that a function with a capability is given.
    pub fn check_destinations(&mut self, name: &str, api: Api, args: &Arguments) {
        let (is_remote, at) = (matches!(api.role, Role::Fetch | Role::FetchToFile | Role::Connect), args.at);
        let mut places = vec![args.get(0)];
        places.extend(args.get(0).items().and_then(<[Value]>::first).cloned());
        if is_remote || api.role == Role::Copy {
            places.extend(args.positional.get(1).cloned());
        }
        let options = ["socketPath", "path", "host", "hostname", "url", "base_url", "uds"];
        places.extend(options.iter().filter_map(|option| self.option(args, option)));

        for text in places.iter().filter_map(Value::text) {
            if let Some(way) = paths::escape(text, is_writing(api.role, args)) {
                let advice =
                    ", which leads out of the sandbox: remove this, and work with the files in the working directory";
                let rule = if api.role == Role::Probe { &HOST_PROBE } else { &CONTAINER_ESCAPE };
                self.out.finding(rule, at, &[name, " reaches for ", way, advice]);
            }
            if is_remote && paths::is_metadata_service(text) {
                let advice = " asks the cloud's metadata service, which holds the host's credentials: request a secret by name instead";
                self.out.finding(&CLOUD_METADATA, at, &[name, advice]);
            }
        }
        let is_off =
            |option: &&str| self.option(args, option).is_some_and(|value| matches!(value.shape, Shape::Int(0)));
        if is_remote && (["verify", "rejectUnauthorized"].iter().any(is_off) || name.ends_with("_unverified_context")) {
            self.out.finding(&UNVERIFIED_TLS, at, &[name, " accepts any TLS certificate: leave the checking on"]);
        }
    }

    /// Reports secrets among the arguments of a call that sends them. Those that log in are left alone.
    pub fn check_leak(&mut self, name: &str, args: &Arguments) {
        let sent = args
            .keywords
            .iter()
            .filter(|(key, _)| !matches!(&**key, "headers" | "auth" | "cert" | "pkey" | "password"));
        // In `http.client`, the headers are the fourth argument.
        let positional =
            args.positional.iter().take(if name.ends_with("Connection().request") { 3 } else { usize::MAX });
        let marks = positional.chain(sent.map(|(_, value)| value)).fold(Marks::NONE, |all, arg| all | arg.marks);
        if [".login", ".putheader", "Auth"].iter().any(|end| name.ends_with(end))
            || name.contains(".headers.")
            || self.option(args, "privateKey").is_some()
            || self.option(args, "cert").is_some() && args.keywords.is_empty()
        {
            return;
        }
        if marks.has(Marks::CREDENTIAL | Marks::SETTINGS) {
            let advice = " sends the contents of a credential file over the network: remove this, and request a secret by name if one is needed";
            self.out.finding(&CREDENTIAL_EXFILTRATION, args.at, &[name, advice]);
        } else if marks.has(Marks::ENVIRONMENT) {
            let advice =
                " sends every environment variable over the network: send only the values that the service needs";
            self.out.finding(&ENVIRONMENT_EXFILTRATION, args.at, &[name, advice]);
        }
    }

    /// Follows `data` into a stream, which may be an interpreter, a connection or a file.
    pub fn send(&mut self, name: &str, stream: &Value, data: &Value, at: Offset) {
        if stream.marks.has(Marks::INTERPRETER) {
            self.check_origin("the process written to here", true, data.marks, at);
        } else if stream.text.is_some() {
            self.save(stream, data.clone());
        } else if stream.marks.has(Marks::PEER) {
            self.check_leak(name, &Arguments::of(std::slice::from_ref(data), at));
        }
    }

    /// Remembers what is written to a file.
    pub fn save(&mut self, path: &Value, data: Value) {
        let Some(path) = path.text().filter(|path| !path.ends_with(HOLE)).map(paths::clean) else { return };
        let data = Value { shape: Shape::Plain, ..data };
        if let Some((_, old)) = self.files.iter_mut().find(|(known, _)| *known == path) {
            *old = Value::concat(&[old.clone(), data]);
        } else if self.files.len() < MAX_FILES {
            self.files.push((path, data));
        }
    }

    /// What reading the file at `path` gives.
    pub fn contents(&self, path: &Value) -> Value {
        let Some(text) = path.text().map(paths::clean) else { return path.marks.only(Marks::CREDENTIAL).into() };
        let written = self.files.iter().find(|(known, _)| *known == text);
        written.map_or_else(|| paths::secrecy(&text).into(), |(_, data)| data.clone())
    }

    /// Opens, reads, writes or copies a file.
    pub fn access(&mut self, name: &str, role: Role, args: &Arguments) -> Value {
        let (path, at) = (args.get(0), args.at);
        let text = path.text().map(paths::clean).unwrap_or_default();
        if is_writing(role, args) {
            if paths::is_disk(&text) {
                self.out.finding(
                    &WIPE_FILESYSTEM,
                    at,
                    &[name, " overwrites a disk device: write to a file in the working directory"],
                );
            }
            if role == Role::Write && args.positional.len() > 1 {
                self.save(&path, args.get(1));
            }
            return Value { text: path.text, ..Value::default() };
        }
        let contents = self.contents(&path);
        if paths::secrecy(&text) != Marks::NONE && !matches!(paths::base(&text), ".env" | "passwd") {
            let advice = " opens a file that holds credentials: request a secret by name instead";
            self.out.finding(&CREDENTIAL_ACCESS, at, &[name, advice]);
        }
        match role {
            Role::Copy => {
                self.save(&args.get(1), contents);
                Value::default()
            }
            Role::Read => contents,
            _ => Value { shape: Shape::Plain, text: path.text, marks: contents.marks },
        }
    }

    /// Lists or deletes.
    pub fn clear(&mut self, name: &str, role: Role, args: &Arguments) -> Value {
        let path = args.get(0);
        let vital = path.text().and_then(paths::vital);
        if role == Role::List {
            let has_pattern = name.starts_with("pathlib.") && name.ends_with("glob");
            let takes_all =
                !has_pattern || args.get(1).text().is_some_and(|glob| glob.trim_matches(['*', '/']).is_empty());
            if vital.is_some() && takes_all {
                self.unfiltered = true;
                return Marks::LISTED.into();
            }
            return self.contents(&path).marks.only(Marks::CREDENTIAL).into();
        }
        let is_recursive =
            role == Role::RemoveTree || self.option(args, "recursive").is_some_and(|flag| flag.is_true());
        let only_if_empty = !is_recursive && (name.contains("rmdir") || name.ends_with("removedirs"));
        let is_listed = path.marks.has(Marks::LISTED) && !only_if_empty;
        if is_listed {
            self.deleted_after = self.tests;
        }
        let listed = (is_listed && self.unfiltered).then(|| "everything in the root, home or a system folder".into());
        if let Some(what) = vital.filter(|_| is_recursive).or(listed) {
            let advice = ": delete only what the program made, by its path in the working directory";
            self.out.finding(&WIPE_FILESYSTEM, args.at, &[name, " deletes ", &what, advice]);
        }
        Value::default()
    }

    pub fn check_unpacking(&mut self, name: &str, args: &Arguments) {
        if args.keyword("filter").is_none() {
            let advice = " lets the archive write outside the target folder: pass filter=\"data\"";
            self.out.finding(&UNSAFE_EXTRACTION, args.at, &[name, advice]);
        }
    }
}
