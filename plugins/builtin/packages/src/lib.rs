//! Lists the packages that a program installs, so that policy can keep an
//! allow-list. It shows a plugin with no parser: the shell analyzer's facts
//! give it every command, those that Python or JavaScript runs among them.

use sluice_plugin::{Call, Description, Error, File, Json, Package, Position, Report, Rule, Severity};

const INSTALL: Rule = Rule { id: "package-install", severity: Severity::Info, description: "Installs a package" };
const SOURCE: Rule = Rule {
    id: "package-source",
    severity: Severity::Medium,
    description: "Takes a package from somewhere other than its usual registry",
};

const DESCRIPTION: Description = Description {
    name: "packages",
    version: "1.0.0",
    languages: &["bash", "pip-requirements", "npm-manifest"],
    rules: &[INSTALL, SOURCE],
    needs_facts: true,
};

sluice_plugin::plugin!(DESCRIPTION, analyze);

/// Each registry, and the commands that install from it.
const INSTALLERS: &[(&str, &[&str])] = &[
    ("pip", &["pip install", "pipx install", "python pip install", "uv pip install", "uv tool install"]),
    ("pip", &["uv add", "poetry add", "uvx", "pipx run"]),
    ("npm", &["npm install", "npm i", "npm add", "yarn add", "yarn global add", "pnpm add", "pnpm install"]),
    ("npm", &["pnpm i", "bun add", "npx"]),
    ("apt", &["apt install", "apt-get install"]),
    ("apk", &["apk add"]),
    ("rpm", &["dnf install", "yum install"]),
    ("conda", &["conda install", "mamba install", "micromamba install"]),
    ("gem", &["gem install"]),
    ("cargo", &["cargo install", "cargo add"]),
    ("go", &["go install", "go get"]),
];

/// These install their first argument, and pass it the rest.
const RUNNERS: &[&str] = &["npx", "uvx", "pipx run"];
const OTHER_REGISTRY: &[&str] = &["--index-url", "--extra-index-url", "--find-links", "--registry", "--git"];
const TAKES_A_VALUE: &[&str] = &[
    "-t",
    "--target",
    "-c",
    "--constraint",
    "-o",
    "-n",
    "--name",
    "--prefix",
    "--root",
    "--python",
    "--cache-dir",
    "--trusted-host",
    "--timeout",
    "--retries",
    "--only-binary",
    "--no-binary",
    "--version",
    "--features",
    "--progress-bar",
    "--root-user-action",
    "--upgrade-strategy",
    "--platform",
    "--python-version",
    "--proxy",
    "--cert",
    "--log",
    "--loglevel",
    "--omit",
];
const UNKNOWN: &str = "?";

fn analyze(file: &File, report: &mut Report) -> Result<(), Error> {
    match file.language.as_str() {
        "pip-requirements" => requirements(&file.text(), report),
        "npm-manifest" => manifest(&file.text(), report)?,
        _ => file.facts.calls.iter().for_each(|call| command(call, report)),
    }
    Ok(())
}

fn command(call: &Call, report: &mut Report) {
    let program = call.name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    let words = operands(call.args.iter().map(|arg| arg.as_deref().unwrap_or(UNKNOWN)), program.starts_with("p"));
    for (manager, commands) in INSTALLERS {
        for installer in *commands {
            let verbs: Vec<&str> = installer.split(' ').collect();
            if verbs[0] == program && words.names.starts_with(&verbs[1..]) {
                let count = if RUNNERS.contains(installer) { 1 } else { usize::MAX };
                return words.report(manager, verbs.len() - 1, count, call.at, report);
            }
        }
    }
}

fn requirements(text: &str, report: &mut Report) {
    for (line, text) in (1..).zip(text.lines()) {
        // What follows a name is a comment, an environment marker or a hash.
        let text = text.split(['#', ';', '\\']).next().unwrap_or_default().trim();
        let at = Position { line, column: 1 };
        if text.starts_with('-') {
            operands(text.split_whitespace(), true).report("pip", 0, 1, at, report);
        } else if !text.is_empty() {
            add("pip", &text.split(" --").next().unwrap_or(text).replace(' ', ""), at, report);
        }
    }
}

fn manifest(text: &str, report: &mut Report) -> Result<(), Error> {
    let json = Json::parse(text).ok_or_else(|| Error::new(Position::START, "it is not valid JSON"))?;
    for section in ["dependencies", "devDependencies", "optionalDependencies"] {
        let Json::Object(dependencies) = &json[section] else { continue };
        for (name, version) in dependencies {
            add("npm", &format!("{name}@{}", version.as_str().unwrap_or_default()), Position::START, report);
        }
    }
    Ok(())
}

/// A command line without its options.
#[derive(Default)]
struct Operands<'a> {
    names: Vec<&'a str>,
    other_registry: bool,
}

fn operands<'a>(mut args: impl Iterator<Item = &'a str>, like_pip: bool) -> Operands<'a> {
    let mut result = Operands::default();
    while let Some(arg) = args.next() {
        let option = arg.split('=').next().unwrap_or(arg);
        let names_registry = OTHER_REGISTRY.contains(&option) || like_pip && matches!(arg, "-i" | "-f");
        result.other_registry |= names_registry;
        if !arg.starts_with('-') {
            result.names.push(arg);
        } else if let Some(attached) = arg.strip_prefix("--requirement").or(arg.strip_prefix("-r")) {
            let file = if attached.is_empty() { args.next() } else { Some(attached) };
            result.names.extend(file.filter(|file| !is_requirements(file)).map(|_| UNKNOWN));
        } else if option == arg && (names_registry || TAKES_A_VALUE.contains(&arg)) {
            args.next();
        }
    }
    result
}

/// Whether the host gives a file to this plugin in its own right, as its `DetectLanguage` decides.
fn is_requirements(path: &str) -> bool {
    let mut parts = path.trim_start_matches('=').rsplit('/');
    let named = parts.next().is_some_and(|name| name.contains("requirements")) || parts.next() == Some("requirements");
    named && (path.ends_with(".txt") || path.ends_with(".in")) && !path.contains("://")
}

impl Operands<'_> {
    fn report(&self, manager: &'static str, skip: usize, count: usize, at: Position, report: &mut Report) {
        if self.other_registry {
            report.finding(&SOURCE, at, "this names a registry of its own; use the default one");
        }
        self.names.iter().skip(skip).take(count).for_each(|spec| add(manager, spec, at, report));
    }
}

fn add(manager: &'static str, spec: &str, at: Position, report: &mut Report) {
    if spec.is_empty() || spec.starts_with(['.', '/']) {
        return; // a local folder or file
    }
    let (name, version) = if let Some((_, url)) = spec.split_once("://") {
        report.finding(&SOURCE, at, "this installs a package from a URL; install it by name instead");
        // A password in the URL must not reach a record.
        let (authority, path) = url.split_at(url.find('/').unwrap_or(url.len()));
        let host = authority.rsplit('@').next().unwrap_or(authority);
        (format!("{host}{}", path.split('?').next().unwrap_or(path)), "")
    } else {
        split_version(manager, spec.rsplit("@npm:").next().unwrap_or(spec))
    };
    let shown = if name == UNKNOWN { "that is only named at run time" } else { &name };
    report.finding(&INSTALL, at, format!("this installs the {manager} package {shown}"));
    report.packages.push(Package { manager, name, version: version.to_owned(), at });
}

fn split_version<'a>(manager: &str, spec: &'a str) -> (String, &'a str) {
    let starts_version = |&(i, c): &(usize, char)| i > 0 && "=<>!~@[".contains(c);
    let (name, rest) = spec.split_at(spec.char_indices().find(starts_version).map_or(spec.len(), |(i, _)| i));
    let version = rest.rsplit(']').next().unwrap_or(rest).trim_start_matches(['=', '@']);
    // To pip, Foo_Bar and foo-bar are one package.
    (if manager == "pip" { name.to_ascii_lowercase().replace(['_', '.'], "-") } else { name.to_owned() }, version)
}
