//! How an analyzer describes its language's libraries.

use sluice_plugin::Capability;

/// What differs between the languages, beyond their syntax.
pub struct Dialect {
    /// The language of the code that `eval` takes.
    pub language: &'static str,
    /// Gives one spelling to a dotted name that has several.
    pub canonical: fn(String) -> String,
    /// Names the members that lead from any value to the language's own, such as `__globals__`.
    pub universal: fn(key: &str, of_function: bool) -> Option<&'static str>,
    /// Says what a canonical name is. Calls show as `()`, and a computed member as `?`.
    pub api: fn(&str) -> Api,
}

/// What a module, function or value of a library is.
#[derive(Clone, Copy)]
pub struct Api {
    /// What a file that mentions it is able to do.
    pub capability: Option<Capability>,
    pub role: Role,
}

impl Api {
    pub const UNKNOWN: Api = Api::pure(Role::Other);

    pub const fn pure(role: Role) -> Api {
        Api { capability: None, role }
    }
}

/// Makes an [`Api`] that needs a capability.
pub mod needs {
    use super::{Api, Capability, Role};

    pub const fn process(role: Role) -> Api {
        Api { capability: Some(Capability::Process), role }
    }

    pub const fn network(role: Role) -> Api {
        Api { capability: Some(Capability::Network), role }
    }

    pub const fn eval(role: Role) -> Api {
        Api { capability: Some(Capability::Eval), role }
    }

    pub const fn file(role: Role) -> Api {
        Api { capability: Some(Capability::Filesystem), role }
    }

    pub const fn native(role: Role) -> Api {
        Api { capability: Some(Capability::Native), role }
    }

    pub const fn environment(role: Role) -> Api {
        Api { capability: Some(Capability::Environment), role }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Other,

    // Values.
    Environment,
    Home,
    OwnPath,
    /// Stands for a text, such as the interpreter's name.
    Constant(&'static str),

    // Processes.
    Launch(Launch),
    /// Starts a program in place of this one.
    Replace(Launch),
    Fork,
    /// Starts a process that runs a function of the program.
    Worker,
    /// Ends the process, or waits for another.
    Brake,
    Sleep,
    /// Makes its first argument another descriptor.
    Redirect,

    // Code.
    /// Runs its first argument.
    Eval,
    /// Runs its first argument if that is text; it also takes a function.
    MaybeEval,
    /// Makes a function whose body is its last argument.
    EvalLast,
    /// Makes a function of the compiled code in its first argument.
    Construct,
    /// Runs the file that its first argument names.
    RunFile,
    Import,
    /// Builds objects from its first argument in a way that can run code.
    Deserialize,

    // The network.
    Fetch,
    /// Saves the URL in its first argument to the file in its second, and gives a list that starts with the path.
    FetchToFile,
    Connect,

    // Files. The first argument is the path.
    /// Opens it, for writing if a mode says so.
    Open,
    /// Reads it, and gives the contents.
    Read,
    /// Writes its second argument there, or opens it for writing.
    Write,
    Copy,
    Remove,
    RemoveTree,
    List,
    /// Only asks whether it is there.
    Probe,
    Unpack,

    // Functions whose result is worked out.
    /// Gives its first argument, as far as the rules care.
    Same,
    /// Gives something made of all its arguments.
    Derive,
    /// Gives a size or a number, which holds nothing of its arguments.
    Measure,
    /// Hashes its arguments.
    Digest,
    Decode(Encoding),
    /// Decompresses or decrypts, which hides code only when the input is written in the file.
    Expand,
    /// Makes text of character codes.
    Characters,
    JoinPath,
    /// Like `JoinPath`, but gives a path object.
    Path,
    HomePath,
    /// Splits a command line into words.
    Split,
    /// Joins words into a command line.
    Unsplit,
    GetMember,
    GetVariable,
    Range,
    /// Python's `iter`, which can make an endless iterator.
    Iterate,
    /// Calls its first argument with each element of the second.
    Map,
    /// Calls its first argument, now or later, with the others.
    Apply,
    /// Calls its first argument without end.
    Interval,
    Promise,
    /// Connects each of its arguments to the next.
    Pipeline,
    /// Has no effect that could slow or end a loop.
    Print,
}

/// How a function that starts a program takes its arguments.
#[derive(Clone, Copy, PartialEq)]
pub struct Launch {
    /// Whether the first argument is a line for the shell, even with no `shell` option.
    pub shell: bool,
    /// Whether it returns only when the program has ended.
    pub waits: bool,
    /// How many arguments come before the program.
    pub skip: usize,
    /// The interpreter that runs the program, if the function implies one.
    pub interpreter: Option<&'static str>,
    /// Whether the program's name is repeated as its first word, as for `execv`.
    pub repeats_name: bool,
}

impl Launch {
    pub const PROGRAM: Launch = Launch { shell: false, waits: false, skip: 0, interpreter: None, repeats_name: false };
    pub const SHELL: Launch = Launch { shell: true, ..Launch::PROGRAM };

    pub const fn waiting(self) -> Launch {
        Launch { waits: true, ..self }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Encoding {
    Base64,
    Hex,
    /// One that hides code, but is not undone here.
    Other,
    /// Whichever the second argument names, which may be a harmless one.
    Named,
}
