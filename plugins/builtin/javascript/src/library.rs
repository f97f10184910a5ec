//! What JavaScript's globals, Node's modules and the common packages do.

use sluice_flow::Role::*;
use sluice_flow::needs::{environment, eval, file, native, network, process};
use sluice_flow::{Api, Dialect, Encoding, Launch as How, Role};

pub const DIALECT: Dialect = Dialect { language: "javascript", canonical, universal, api };

fn universal(key: &str, of_function: bool) -> Option<&'static str> {
    (key == "constructor").then_some(if of_function { "Function" } else { "Object" })
}

fn canonical(mut name: String) -> String {
    const ALIASES: &[(&str, &str)] = &[
        ("globalThis.", ""),
        ("global.", ""),
        ("window.", ""),
        ("fs/promises", "fs.promises"),
        ("dns/promises", "dns.promises"),
        ("stream/promises", "stream.promises"),
        ("path/posix", "path"),
        ("path.posix.", "path."),
        ("buffer.", ""),
        ("module.require", "require"),
        ("module.createRequire()", "require"),
        ("module.constructor._load", "require"),
        ("module._load", "require"),
        ("require.main.require", "require"),
        ("process.mainModule.require", "require"),
        ("process.getBuiltinModule", "require"),
    ];
    if let Some(module) = name.strip_suffix(".default") {
        name.truncate(module.len());
    }
    // The constructor of any constructor makes functions of text.
    if name == "Object.constructor" || name.ends_with(".constructor.constructor") {
        return "Function".into();
    }
    let first = name.bytes().next();
    match ALIASES.iter().find(|(alias, _)| alias.bytes().next() == first && name.starts_with(alias)) {
        Some((alias, real)) => [real, &name[alias.len()..]].concat(),
        None => name,
    }
}

fn api(name: &str) -> Api {
    let (module, member) = name.split_once('.').unwrap_or((name, ""));
    match module {
        _ if name.ends_with(".node") && name.contains('/') => native(Other),
        "child_process" => process(match member {
            "exec" => Launch(How::SHELL),
            "execSync" => Launch(How::SHELL.waiting()),
            "spawn" | "execFile" => Launch(How::PROGRAM),
            "fork" => Launch(How { interpreter: Some("node"), ..How::PROGRAM }),
            "spawnSync" | "execFileSync" => Launch(How::PROGRAM.waiting()),
            _ => Other,
        }),
        "execa" | "cross-spawn" | "node-pty" | "shelljs" | "zx" => process(match member {
            "" | "execa" | "spawn" => Launch(How::PROGRAM),
            "execaSync" | "sync" => Launch(How::PROGRAM.waiting()),
            "exec" | "$" | "execaCommand" | "execaCommandSync" => Launch(How::SHELL.waiting()),
            _ => Other,
        }),
        "cluster" => process(if member == "fork" { Worker } else { Other }),
        "process" => node_process(member),
        "net" | "tls" | "dgram" => match member {
            "connect" | "createConnection" | "Socket" | "Socket().connect" | "createServer" | "Server"
            | "createSocket" => network(Connect),
            _ => network(Other),
        },
        "WebSocket" | "ws" if !member.contains('(') => network(Connect),
        "http" | "https" | "http2" => {
            network(if matches!(member, "get" | "request" | "connect") { Fetch } else { Other })
        }
        "dns" => network(Fetch),
        "fetch" | "node-fetch" | "undici" | "axios" | "got" | "superagent" | "ky" | "dockerode" | "XMLHttpRequest" => {
            // What a client made by `create` does is a request too; what a response does is not.
            network(if member.replace("create()", "").contains('(') { Other } else { Fetch })
        }
        "express" | "nodemailer" | "ssh2" | "EventSource" => network(Other),
        "fs" | "fs-extra" | "graceful-fs" => file(fs(member)),
        "rimraf" => file(RemoveTree),
        "eval" if member.is_empty() => eval(Eval),
        "Function" if member.is_empty() => eval(EvalLast),
        "vm" => eval(match member {
            "runInThisContext" | "runInNewContext" | "runInContext" | "Script" | "compileFunction"
            | "SourceTextModule" => Eval,
            _ => Other,
        }),
        "module" if member.ends_with("_compile") => eval(Eval),
        "WebAssembly" if member.starts_with(['i', 'c', 'I', 'M']) && !member.starts_with("Memory") => eval(Other),
        "ffi-napi" | "koffi" | "bun:ffi" | "bindings" => native(Other),
        "dotenv" | "dotenv/config" => environment(Other),
        _ => Api::pure(pure(module, member)),
    }
}

fn node_process(member: &str) -> Api {
    match member {
        "env" => environment(Environment),
        "env.HOME" => environment(Home),
        "env.SHELL" => environment(Constant("/bin/sh")),
        "kill" | "execve" => process(Other),
        "dlopen" | "binding" | "_linkedBinding" => native(Other),
        "exit" | "abort" => Api::pure(Brake),
        "execPath" | "argv.0" | "argv0" => Api::pure(Constant("node")),
        "argv.1" => Api::pure(OwnPath),
        "nextTick" => Api::pure(Apply),
        _ => Api::UNKNOWN,
    }
}

fn fs(member: &str) -> Role {
    match member.trim_start_matches("promises.").trim_end_matches("Sync") {
        "open" | "createReadStream" => Open,
        "readFile" | "readJson" => Read,
        "writeFile" | "appendFile" | "createWriteStream" | "outputFile" => Write,
        "copyFile" | "cp" | "copy" | "rename" => Copy,
        "rm" | "rmdir" | "unlink" => Remove,
        "remove" | "emptyDir" => RemoveTree,
        "readdir" | "opendir" | "glob" => List,
        "exists" | "access" | "stat" | "lstat" | "readlink" | "pathExists" => Probe,
        _ => Other,
    }
}

fn pure(module: &str, member: &str) -> Role {
    match (module, member) {
        ("require" | "import", "") => Import,
        ("__filename", "") | ("import", "meta.filename" | "meta.url") => OwnPath,
        ("os", "homedir()") => Home,
        ("path", "join" | "resolve" | "normalize") => JoinPath,
        ("path", "sep") => Constant("/"),
        ("atob", "") => Decode(Encoding::Base64),
        ("Buffer", "from" | "") => Decode(Encoding::Named),
        ("String", "fromCharCode" | "fromCodePoint") => Characters,
        ("zlib", "inflateSync" | "inflateRawSync" | "gunzipSync" | "unzipSync" | "brotliDecompressSync") => Expand,
        ("String", "" | "raw") | ("util", "promisify") | ("Promise", "resolve" | "all") | ("url", "fileURLToPath") => {
            Same
        }
        ("Array", "from") | ("Object", "freeze") | ("stream", "Readable.fromWeb") | ("Uint8Array", "" | "from") => Same,
        ("btoa" | "encodeURIComponent" | "decodeURIComponent" | "unescape" | "URLSearchParams" | "Blob", "") => Derive,
        ("JSON" | "querystring" | "zlib", _) | ("Buffer", "concat") | ("TextDecoder()", "decode") => Derive,
        ("Object", "entries" | "values" | "assign" | "fromEntries") => Derive,
        ("Number" | "parseInt" | "parseFloat" | "Boolean", "") => Measure,
        ("crypto", "createHash().update" | "hash" | "subtle.digest") => Digest,
        ("Reflect", "get") => GetMember,
        ("Promise", "") => Promise,
        ("setInterval", "") => Interval,
        ("stream", "pipeline" | "promises.pipeline") => Pipeline,
        ("console", _) => Print,
        _ => Other,
    }
}
