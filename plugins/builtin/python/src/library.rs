//! What Python's built-ins, its standard library and the common packages do.

use sluice_flow::Role::*;
use sluice_flow::needs::{environment, eval, file, native, network, process};
use sluice_flow::{Api, Dialect, Encoding, Launch as How, Role};

pub const DIALECT: Dialect = Dialect { language: "python", canonical, universal, api };

fn universal(key: &str, _of_function: bool) -> Option<&'static str> {
    matches!(key, "__globals__" | "__builtins__").then_some("builtins")
}

fn canonical(mut name: String) -> String {
    const ALIASES: &[(&str, &str)] = &[
        ("builtins.", ""),
        ("__builtins__.", ""),
        ("globals().", ""),
        ("sys.modules.", ""),
        ("posix.", "os."),
        ("posixpath.", "os.path."),
        ("_socket.", "socket."),
        ("_pickle.", "pickle."),
        ("pathlib.PosixPath", "pathlib.Path"),
    ];
    if let Some(owner) = name.strip_suffix(".__dict__").or_else(|| name.strip_suffix(".__call__")) {
        name.truncate(owner.len());
    }
    // A module is also a member of every module that imports it, as in `shutil.os.system`.
    let (owner, last) = name.rsplit_once('.').unwrap_or_default();
    if matches!(last, "os" | "_os" | "sys" | "_sys")
        && !owner.is_empty()
        && !owner.contains('(')
        && !owner.starts_with('.')
    {
        return last.trim_start_matches('_').into();
    }
    if matches!(last, "__globals__" | "__builtins__") {
        return "builtins".into();
    }
    let first = name.bytes().next();
    match ALIASES.iter().find(|(alias, _)| alias.bytes().next() == first && name.starts_with(alias)) {
        Some((alias, real)) => [real, &name[alias.len()..]].concat(),
        None => name,
    }
}

fn api(name: &str) -> Api {
    let (module, member) = name.split_once('.').unwrap_or((name, ""));
    let last = name.rsplit('.').next().unwrap_or(name);
    match module {
        "os" => os(member),
        "pathlib" => pathlib(member),
        "subprocess" | "pty" | "pexpect" | "commands" => process(match member {
            "run" | "call" | "check_call" | "check_output" => Launch(How::PROGRAM.waiting()),
            "Popen" => Launch(How::PROGRAM),
            "spawn" if module == "pty" => Launch(How::PROGRAM.waiting()),
            "getoutput" | "getstatusoutput" | "spawn" => Launch(How::SHELL.waiting()),
            "fork" => Fork,
            _ => Other,
        }),
        "multiprocessing" => process(match member {
            "Process" => Worker,
            "Process().start" => Print,
            _ => Other,
        }),
        "concurrent" if last == "ProcessPoolExecutor" => process(Other),
        "asyncio" => match last {
            "create_subprocess_shell" => process(Launch(How::SHELL)),
            "create_subprocess_exec" => process(Launch(How::PROGRAM)),
            "open_connection" | "open_unix_connection" | "start_server" | "start_unix_server" => network(Connect),
            "create_connection" | "create_server" | "create_datagram_endpoint" => network(Other),
            "run" | "wait_for" | "create_task" => Api::pure(Same),
            "to_thread" => Api::pure(Apply),
            _ => Api::UNKNOWN,
        },
        "socket" => match member {
            "socket" | "create_connection" | "create_server" | "socket().connect" | "socket().connect_ex" => {
                network(Connect)
            }
            "gethostbyname" | "getaddrinfo" => network(Fetch),
            _ => network(Other),
        },
        "ssl" if matches!(last, "wrap_socket" | "_create_unverified_context") => network(Connect),
        "websocket" | "websockets" | "telnetlib" => network(Connect),
        "urllib" | "urllib2" => match last {
            "urlretrieve" => network(FetchToFile),
            "urlopen" | "Request" | "build_opener" | "open" => network(Fetch),
            "request" | "urllib2" => network(Other),
            "urlencode" | "quote" | "quote_plus" | "unquote" => Api::pure(Derive),
            _ => Api::UNKNOWN,
        },
        "http" if member.starts_with("client.HTTP") && member.contains("Connection") => network(Fetch),
        "http" if member.starts_with("client") || member.starts_with("server") => network(Other),
        "requests"
        | "httpx"
        | "aiohttp"
        | "urllib3"
        | "pycurl"
        | "ftplib"
        | "smtplib"
        | "docker"
        | "requests_unixsocket" => {
            network(if member.starts_with("utils") || member.starts_with("web") { Other } else { Fetch })
        }
        "socketserver" | "xmlrpc" | "imaplib" | "poplib" | "paramiko" | "boto3" | "grpc" | "dns" => network(Other),
        "shutil" => match member {
            "rmtree" => file(RemoveTree),
            "copy" | "copy2" | "copyfile" | "copytree" | "move" => file(Copy),
            "copyfileobj" => file(Pipeline),
            "unpack_archive" => file(Unpack),
            "" | "get_terminal_size" => Api::UNKNOWN,
            _ => file(Other),
        },
        "glob" if matches!(member, "glob" | "iglob") => file(List),
        "tarfile" if matches!(last, "extract" | "extractall") => file(Unpack),
        "io" | "codecs" | "gzip" | "bz2" | "lzma" | "aiofiles" if matches!(member, "open" | "FileIO") => file(Open),
        "tempfile" | "tarfile" | "zipfile" | "shelve" | "fileinput" | "dbm" if !member.is_empty() => file(Other),
        "ctypes" | "_ctypes" | "cffi" => native(Other),
        "dotenv" => environment(Other),
        "runpy" => eval(if member == "run_path" { RunFile } else { Other }),
        "code" if member.starts_with("interact") || member.starts_with("Interactive") => {
            eval(if matches!(last, "runsource" | "runcode" | "push") { Eval } else { Other })
        }
        "types" if member == "FunctionType" => Api::pure(Construct),
        "importlib" => match last {
            "import_module" | "__import__" => Api::pure(Import),
            "spec_from_file_location" | "SourceFileLoader" => eval(Other),
            _ => Api::UNKNOWN,
        },
        "pickle" | "marshal" | "dill" | "cloudpickle" | "joblib"
            if matches!(member, "load" | "loads" | "Unpickler") =>
        {
            Api::pure(Deserialize)
        }
        "torch" | "pandas" | "jsonpickle" if matches!(member, "load" | "read_pickle" | "decode") => {
            Api::pure(Deserialize)
        }
        "timeit" | "pdb" | "cProfile" | "profile" if matches!(member, "timeit" | "repeat" | "run" | "runctx") => {
            Api::pure(MaybeEval)
        }
        "_posixsubprocess" | "sh" | "plumbum" | "webbrowser" => process(Other),
        "sqlite3" if member == "connect" => file(Other),
        "yaml" if matches!(member, "load" | "load_all" | "unsafe_load") => Api::pure(Deserialize),
        _ if member.is_empty() => builtin(name),
        _ => Api::pure(pure(module, member)),
    }
}

fn builtin(name: &str) -> Api {
    Api::pure(match name {
        "eval" | "exec" => return eval(Eval),
        "open" => return file(Open),
        "__import__" => Import,
        "__file__" => OwnPath,
        "getattr" => GetMember,
        "compile" | "str" | "vars" | "list" | "tuple" => Same,
        "iter" => Iterate,
        "dict" | "repr" | "sorted" | "enumerate" | "zip" | "next" | "reversed" => Derive,
        "chr" | "bytes" | "bytearray" => Characters,
        "range" => Range,
        "map" => Map,
        "print" => Print,
        "len" | "int" | "float" | "bool" | "isinstance" => Measure,
        "exit" | "quit" | "input" => Brake,
        _ => Other,
    })
}

fn pure(module: &str, member: &str) -> Role {
    match (module, member) {
        ("sys", "exit") => Brake,
        ("time", "sleep") => Sleep,
        ("sys", "executable") => Constant("python3"),
        ("sys", "argv.0") => OwnPath,
        ("base64", "b64decode" | "standard_b64decode" | "urlsafe_b64decode" | "decodebytes")
        | ("binascii", "a2b_base64") => Decode(Encoding::Base64),
        ("base64", "b16decode") | ("binascii", "unhexlify" | "a2b_hex") | ("bytes" | "bytearray", "fromhex") => {
            Decode(Encoding::Hex)
        }
        ("base64", "b32decode" | "b32hexdecode" | "b85decode" | "a85decode" | "z85decode") => Decode(Encoding::Other),
        ("codecs", "decode") => Decode(Encoding::Named),
        ("zlib" | "gzip" | "bz2" | "lzma", "decompress") => Expand,
        ("base64" | "binascii" | "zlib" | "gzip" | "json" | "codecs", _) | ("io", "BytesIO" | "StringIO") => Derive,
        ("textwrap", "dedent") | ("ast", "parse") | ("shlex", "quote") | ("contextlib", "closing") => Same,
        ("shlex", "split") => Split,
        ("shlex", "join") => Unsplit,
        ("functools", "partial") => Apply,
        ("itertools", "count") => Range,
        ("hashlib", _) => Digest,
        _ => Other,
    }
}

fn os(member: &str) -> Api {
    let exec = How { repeats_name: true, ..How::PROGRAM.waiting() };
    match member {
        "system" => process(Launch(How::SHELL.waiting())),
        "popen" => process(Launch(How::SHELL)),
        "execl" | "execle" | "execlp" | "execlpe" | "execv" | "execve" | "execvp" | "execvpe" => process(Replace(exec)),
        "spawnl" | "spawnle" | "spawnlp" | "spawnlpe" | "spawnv" | "spawnve" | "spawnvp" | "spawnvpe" => {
            process(Launch(How { skip: 1, ..exec }))
        }
        "posix_spawn" | "posix_spawnp" => process(Launch(How { waits: false, ..exec })),
        "fork" | "forkpty" => process(Fork),
        // A member chosen at run time could be any of these.
        "kill" | "killpg" | "startfile" | "?" => process(Other),
        "_exit" | "abort" | "wait" | "waitpid" | "waitid" | "wait3" | "wait4" => Api::pure(Brake),
        "dup2" => Api::pure(Redirect),
        "getpid" => Api::pure(Print),
        "environ" | "environb" => environment(Environment),
        "environ.HOME" => environment(Home),
        "environ.SHELL" => environment(Constant("/bin/sh")),
        "getenv" | "getenvb" | "environ.get" => environment(GetVariable),
        "putenv" | "unsetenv" | "path.expandvars" => environment(Other),
        "open" => file(Open),
        "remove" | "unlink" | "rmdir" | "removedirs" => file(Remove),
        "listdir" | "scandir" | "walk" | "fwalk" => file(List),
        "rename" | "replace" => file(Copy),
        "stat" | "lstat" | "access" | "readlink" | "path.exists" | "path.lexists" | "path.isfile" | "path.isdir" => {
            file(Probe)
        }
        "mkdir" | "makedirs" | "chmod" | "chown" | "chdir" | "chroot" | "link" | "symlink" | "truncate" | "utime"
        | "mkfifo" | "mknod" | "path.getsize" | "path.getmtime" => file(Other),
        "path.join" | "path.expanduser" | "path.abspath" | "path.realpath" | "path.normpath" | "fspath" => {
            Api::pure(JoinPath)
        }
        "sep" | "path.sep" => Api::pure(Constant("/")),
        _ => Api::UNKNOWN,
    }
}

/// A method of a path gets the path as its first argument.
fn pathlib(member: &str) -> Api {
    match member.strip_prefix("Path().").unwrap_or(member) {
        "Path" | "PurePath" | "joinpath" | "expanduser" | "resolve" | "absolute" => Api::pure(Path),
        "Path.home" => Api::pure(HomePath),
        "open" => file(Open),
        "read_text" | "read_bytes" => file(Read),
        "write_text" | "write_bytes" => file(Write),
        "unlink" | "rmdir" => file(Remove),
        "iterdir" | "glob" | "rglob" | "walk" => file(List),
        "exists" | "is_file" | "is_dir" | "is_socket" | "stat" => file(Probe),
        "rename" | "replace" => file(Copy),
        "mkdir" | "touch" | "chmod" | "symlink_to" => file(Other),
        _ => Api::UNKNOWN,
    }
}
