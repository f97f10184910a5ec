//! The rules about running commands and code.

use crate::api::Launch;
use crate::call::Arguments;
use crate::rules::{
    CHECKED_DOWNLOAD, DECODE_AND_RUN, DOWNLOAD_AND_RUN, DYNAMIC_CODE, DYNAMIC_COMMAND, FORK_BOMB, REVERSE_SHELL,
};
use crate::trace::Tracer;
use crate::tree::Offset;
use crate::value::{HOLE, Marks, SELF, Shape, Value};
use crate::{fold, paths, script};

const SHELL: &str = "bash";

/// The language of a program that runs code.
fn interpreter(program: &Value) -> Option<&'static str> {
    if program.text().map_or(program.marks.has(Marks::INTERPRETER) && program.api().is_none(), paths::is_shell) {
        return Some(SHELL);
    }
    match paths::base(program.text()?).trim_end_matches(|c: char| c.is_ascii_digit() || c == '.') {
        "python" => Some("python"),
        "node" | "nodejs" => Some("javascript"),
        "perl" | "ruby" | "php" => Some(""),
        _ => None,
    }
}

/// What an option tells an interpreter.
enum Flag {
    /// The next word is code.
    Code,
    /// The next word is a file to run first.
    Preload,
    /// The next word is the option's own.
    Valued,
    /// The code is on standard input, whatever follows.
    Input,
    /// It runs an installed module, or only checks syntax.
    Inert,
    Other,
}

fn flag(language: &str, word: &str) -> Flag {
    // Short options can be joined, as in `-ec`.
    let letters = if word[1..].bytes().all(|b| b.is_ascii_alphabetic()) && word.len() <= 6 { &word[1..] } else { "" };
    match (language, word) {
        (_, "-") => Flag::Input,
        (SHELL, _) if letters.contains('n') => Flag::Inert,
        (SHELL, _) if letters.contains('c') => Flag::Code,
        (SHELL, _) if letters.contains('s') => Flag::Input,
        (SHELL, _) if letters.ends_with(['o', 'O']) || word == "-ExecutionPolicy" => Flag::Valued,
        ("python", _) if word.starts_with("-m") || letters.ends_with('m') => Flag::Inert,
        ("python", _) if letters.ends_with('c') => Flag::Code,
        ("python", "-W" | "-X") | ("", "-I") => Flag::Valued,
        ("javascript", "-e" | "--eval" | "-p" | "--print" | "-pe") => Flag::Code,
        ("javascript", "-r" | "--require" | "--import") => Flag::Preload,
        ("javascript" | "", "-c" | "--check") => Flag::Inert,
        ("", _) if letters.ends_with(['e', 'E']) && !letters.starts_with(['M', 'I', 'r']) => Flag::Code,
        _ => Flag::Other,
    }
}

impl Tracer<'_> {
    pub fn launch(&mut self, name: &str, how: Launch, args: &Arguments, replaces: bool) -> Value {
        let at = args.at;
        let mut words = self.words(how, args);
        if how.waits {
            self.effects.calls = true;
        } else {
            self.effects.spawns = Some(at);
        }
        if how.shell || self.option(args, "shell").is_some_and(|shell| shell.is_true()) {
            let line = fold::join(" ", &Value::list(words));
            self.run_code(name, SHELL, &line, at);
            words = fold::split_command(&Value { marks: Marks::NONE, ..line }, true).elements();
        } else if let Some(program) = words.first() {
            if program.text.is_some() {
                self.out.script(SHELL, script::command(&words), at);
            }
            self.check_origin(name, true, program.marks, at);
        }
        let names_self = |word: &Value| word.text() == Some(SELF);
        let runs_self = match &words[..] {
            [only] => names_self(only),
            [program, script] => interpreter(program).is_some() && names_self(script),
            _ => false,
        };
        let always = !self.effects.guarded && !self.effects.branches;
        if runs_self && always && !replaces && !std::mem::take(&mut self.may_restart) {
            let problem = " starts this same program, which then does so again without end: run a different file";
            self.out.finding(&FORK_BOMB, at, &[name, problem]);
        }
        self.run_words(name, &words, args)
    }

    /// The program and its arguments.
    fn words(&self, how: Launch, args: &Arguments) -> Vec<Value> {
        let first = args.keyword("args").cloned().unwrap_or_else(|| args.get(how.skip));
        if how.shell {
            return vec![first];
        }
        if let Some(items) = first.items() {
            return items.to_vec();
        }
        let rest = args
            .from(how.skip + 1)
            .iter()
            .take_while(|arg| !matches!(arg.shape, Shape::Object(_) | Shape::Function(_)));
        let rest = rest.flat_map(|arg| arg.items().unwrap_or(std::slice::from_ref(arg)));
        let interpreter = how.interpreter.map(|name| Value::string(name, Marks::NONE));
        interpreter.into_iter().chain([first]).chain(rest.skip(how.repeats_name.into()).cloned()).collect()
    }

    /// Follows what a command runs in turn: a file that this program wrote, an argument, or its input.
    fn run_words(&mut self, name: &str, words: &[Value], args: &Arguments) -> Value {
        let at = args.at;
        let commands = words.split(|word| matches!(word.text(), Some("&&" | ";" | "||" | "|")));
        let mut result = Value::default();
        for (i, command) in commands.filter(|command| !command.is_empty()).enumerate() {
            let is_wrapper = |word: &&Value| matches!(word.text().map(paths::base), Some("sudo" | "env" | "nohup"));
            let [program, rest @ ..] = &command[command.iter().take_while(is_wrapper).count()..] else { continue };
            match (interpreter(program), program.text()) {
                (Some(language), _) => {
                    if self.run_operands(name, language, rest, at) && i == 0 {
                        result = self.start_interpreter(name, language, args);
                    }
                }
                (_, Some("curl" | "wget")) => result = self.run_downloader(program, rest, at),
                (_, Some("cat")) => {
                    result = rest.iter().fold(Marks::NONE, |marks, path| marks | self.contents(path).marks).into();
                }
                _ => self.run_file(name, "", program, at),
            }
        }
        result
    }

    /// Follows the code that an interpreter's words name, and says whether it takes code from its input instead.
    /// Options after the script's name are the script's own.
    fn run_operands(&mut self, name: &str, language: &'static str, words: &[Value], at: Offset) -> bool {
        let mut words = words.iter();
        while let Some(word) = words.next() {
            let Some(option) = word.text().filter(|text| text.starts_with('-')) else {
                self.run_file(name, language, word, at);
                return false;
            };
            match flag(language, option) {
                Flag::Code => {
                    self.check_origin(name, language == SHELL, words.next().map_or(Marks::NONE, |code| code.marks), at);
                    return false;
                }
                Flag::Preload => words.next().into_iter().for_each(|file| self.run_file(name, language, file, at)),
                Flag::Valued => _ = words.next(),
                Flag::Input => break,
                Flag::Inert => return false,
                Flag::Other => {}
            }
        }
        true
    }

    fn run_downloader(&mut self, program: &Value, words: &[Value], at: Offset) -> Value {
        // A header is how a program logs in.
        let sent = words.windows(2).filter(|pair| !matches!(pair[0].text(), Some("-H" | "--header" | "-u")));
        self.check_leak("this command", &Arguments::of(&sent.map(|pair| pair[1].clone()).collect::<Vec<_>>(), at));
        let (is_wget, texts) = (program.text() == Some("wget"), || words.iter().filter_map(Value::text));
        let is_flag = |word: &str, letter| word.starts_with('-') && !word.starts_with("--") && word.ends_with(letter);
        let names_file = |word: &str| is_flag(word, if is_wget { 'O' } else { 'o' }) || word == "--output";
        if let Some(pair) = words.windows(2).find(|pair| pair[0].text().is_some_and(names_file)) {
            self.save(&pair[1], Marks::DOWNLOADED.into());
        } else if is_wget || texts().any(|word| is_flag(word, 'O')) {
            for url in texts().filter(|word| word.contains("://")) {
                self.save(&Value::string(paths::base(url), Marks::NONE), Marks::DOWNLOADED.into());
            }
        }
        Marks::DOWNLOADED.into()
    }

    /// Handles a shell or interpreter that takes its code from standard input.
    fn start_interpreter(&mut self, name: &str, language: &'static str, args: &Arguments) -> Value {
        self.starts_shell = true;
        for option in ["stdin", "input", "stdio"] {
            let input = self.option(args, option).unwrap_or_default();
            let input = input.items().and_then(<[Value]>::first).unwrap_or(&input);
            if input.constant().is_some() && option == "input" {
                self.run_code(name, language, input, args.at);
            }
            self.check_origin(name, true, input.marks, args.at);
        }
        Marks::INTERPRETER.into()
    }

    pub fn run_file(&mut self, name: &str, language: &'static str, path: &Value, at: Offset) {
        let code = self.contents(path);
        // A temporary file's name is not known, but carries the marks of what was written to it.
        let is_temporary = path.api().is_some_and(|api| api.starts_with("tempfile."));
        let marks = if is_temporary { path.marks } else { code.marks };
        if self.hashed_download && marks.only(Marks::FOREIGN) == Marks::DOWNLOADED {
            let advice = " runs a downloaded file, which is not analysed: install it as a package if there is one";
            self.out.finding(&CHECKED_DOWNLOAD, at, &[name, advice]);
        } else {
            self.check_origin(name, false, marks, at);
        }
        if let Some(text) = code.text() {
            let line = text.strip_prefix("#!").and_then(|line| line.lines().next()).unwrap_or_default();
            let named = line.split(' ').find_map(|word| interpreter(&Value::string(word, Marks::NONE)));
            self.inner_script(if language.is_empty() { named.unwrap_or("") } else { language }, text, at);
        }
    }

    pub fn run_code(&mut self, name: &str, language: &'static str, code: &Value, at: Offset) {
        if self.check_origin(name, language == SHELL, code.marks, at) || matches!(code.shape, Shape::Function(_)) {
            return;
        }
        if let Some(text) = code.text() {
            self.inner_script(language, text, at);
        }
        if code.text().is_some_and(|text| !text.contains(HOLE)) {
            return;
        }
        if language == SHELL {
            let advice = " gives the shell a command that is made at run time: pass the program and a list of arguments, with no shell";
            self.out.finding(&DYNAMIC_COMMAND, at, &[name, advice]);
        } else {
            let advice = " runs code that is made at run time, so it is not analysed: write the code in the file, or parse data as JSON";
            self.out.finding(&DYNAMIC_CODE, at, &[name, advice]);
        }
    }

    fn inner_script(&mut self, language: &'static str, text: &str, at: Offset) {
        let code = match language {
            "" => return,
            SHELL => script::command_line(text),
            _ => script::code(text),
        };
        self.out.script(language, code, at);
    }

    /// Reports code that comes from where the file's reader cannot see it, and says whether it did.
    pub fn check_origin(&mut self, name: &str, is_command: bool, marks: Marks, at: Offset) -> bool {
        let (rule, problem) = if is_command && marks.has(Marks::SOCKET) {
            (&REVERSE_SHELL, " runs commands that come from a network connection: write the commands in the program")
        } else if marks.has(Marks::PEER) {
            (
                &DOWNLOAD_AND_RUN,
                " runs code fetched from the network: put the code in the request or install it as a package, and read data as JSON",
            )
        } else if marks.has(Marks::DECODED) {
            (&DECODE_AND_RUN, " runs code that is hidden by an encoding: write the code out as plain source")
        } else {
            return false;
        };
        self.out.finding(rule, at, &[name, problem]);
        true
    }

    /// The classic reverse shell has two halves, which may lie anywhere in the file.
    pub fn check_redirection(&mut self) {
        if let Some(at) = self.redirected.filter(|_| self.starts_shell) {
            let problem = "a network connection becomes the standard streams of a shell: remove this, and write the commands in the program";
            self.out.finding(&REVERSE_SHELL, at, &[problem]);
        }
    }
}
