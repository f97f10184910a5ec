//! Calls of library functions.

use std::rc::Rc;

use sluice_plugin::Capability;

use crate::api::Role;
use crate::function::Effects;
use crate::rules::{DYNAMIC_IMPORT, REMOTE_DESERIALIZATION, REMOTE_IMPORT, UNSAFE_DESERIALIZATION};
use crate::trace::Tracer;
use crate::tree::{Call, Node, Offset};
use crate::value::{HOLE, Marks, Shape, Value};

/// The name of a Python path object, whose methods get it as their first argument.
pub const PATH_OBJECT: &str = "pathlib.Path()";

#[derive(Clone, Default)]
pub struct Arguments {
    pub positional: Vec<Value>,
    pub keywords: Vec<(Rc<str>, Value)>,
    /// Whether there may be more than these.
    pub open: bool,
    pub at: Offset,
}

impl Arguments {
    pub fn of(positional: &[Value], at: Offset) -> Arguments {
        Arguments { positional: positional.to_vec(), keywords: Vec::new(), open: true, at }
    }

    pub fn all(&self) -> impl Iterator<Item = &Value> {
        self.positional.iter().chain(self.keywords.iter().map(|(_, value)| value))
    }

    pub fn keyword(&self, name: &str) -> Option<&Value> {
        self.keywords.iter().find(|(key, _)| **key == *name).map(|(_, value)| value)
    }

    /// The argument in a position. Keywords count after the others, those that name a first parameter first.
    pub fn get(&self, index: usize) -> Value {
        self.all().nth(index).cloned().unwrap_or_default()
    }

    pub fn from(&self, index: usize) -> &[Value] {
        self.positional.get(index..).unwrap_or_default()
    }

    pub fn marks(&self) -> Marks {
        self.all().fold(Marks::NONE, |marks, value| marks | value.marks)
    }
}

impl<'a> Tracer<'a> {
    #[inline(never)]
    pub fn call(&mut self, call: &'a Call) -> Value {
        let Node::Member(parts) = &call.callee else {
            let callee = self.eval(&call.callee);
            let args = self.arguments(call);
            return self.invoke(&callee, &args);
        };
        let (owner, key) = (self.eval(&parts[0]), self.eval(&parts[1]));
        let args = self.arguments(call);
        self.call_method(&parts[0], &owner, &key, &args)
    }

    fn arguments(&mut self, call: &'a Call) -> Arguments {
        let positional = self.eval_all(&call.args);
        let mut keywords: Vec<_> = call.keywords.iter().map(|(name, value)| (name.clone(), self.eval(value))).collect();
        if let Some(first) =
            keywords.iter().position(|(name, _)| matches!(&**name, "path" | "file" | "url" | "command" | "cmd" | "top"))
        {
            keywords[..=first].rotate_right(1);
        }
        let open = call.args.iter().any(|arg| matches!(arg, Node::Spread(_)))
            || call.keywords.iter().any(|(name, _)| name.is_empty());
        Arguments { positional, keywords, open, at: call.at }
    }

    pub fn invoke(&mut self, callee: &Value, args: &Arguments) -> Value {
        // Library functions can call each other, as in `map(map, ...)`, with no node between them.
        if self.depth > 600 {
            return Value::default();
        }
        self.depth += 4;
        let result = match &callee.shape {
            Shape::Function(id) => self.enter(*id, Some(args)),
            Shape::Api(name) => self.call_api(name, callee.marks, args),
            Shape::Resolver(promise) => {
                self.set_field(*promise, &Rc::from(""), args.get(0));
                Value::default()
            }
            Shape::Object(class) => {
                let constructor = self.field(*class, "__init__").or_else(|| self.field(*class, "constructor"));
                if let Some(Shape::Function(id)) = constructor.map(|constructor| constructor.shape) {
                    self.enter(id, Some(args));
                }
                callee.clone()
            }
            _ => self.call_unknown(callee.marks, args),
        };
        self.depth -= 4;
        result
    }

    /// A function that is not known gives what its owner had, and may leak what it is given.
    /// It is not taken to pass on foreign code, or every wrapper of a command would be critical.
    pub fn call_unknown(&mut self, inherited: Marks, args: &Arguments) -> Value {
        self.effects.calls = true;
        self.call_callbacks(inherited, args);
        (inherited | args.marks().only(Marks::CREDENTIAL)).into()
    }

    /// Calls each function among `args` with values that have `marks`, or with those in an `args` keyword.
    pub fn call_callbacks(&mut self, marks: Marks, args: &Arguments) {
        for callback in args.all().filter(|arg| matches!(arg.shape, Shape::Function(_) | Shape::Resolver(_))) {
            let given = args.keyword("args").map_or_else(|| vec![marks.into(); 3], Value::elements);
            let outer = std::mem::replace(&mut self.receiver, marks);
            self.call_back(callback, &given, args.at);
            self.receiver = outer;
        }
    }

    /// Calls something that a library will call later, if at all.
    pub fn call_back(&mut self, callback: &Value, given: &[Value], at: Offset) -> Value {
        if matches!(callback.shape, Shape::Plain | Shape::Object(_)) {
            return Value::default();
        }
        let before = self.effects;
        self.effects.guarded = true;
        let result = self.invoke(callback, &Arguments::of(given, at));
        self.effects = Effects { early: self.effects.early, ..before };
        result
    }

    /// An option given as a keyword, or in an object of options.
    pub fn option(&self, args: &Arguments, name: &str) -> Option<Value> {
        let field = |arg: &Value| if let Shape::Object(id) = arg.shape { self.field(id, name) } else { None };
        args.keyword(name).cloned().or_else(|| args.all().find_map(field))
    }

    #[inline(never)]
    fn call_api(&mut self, name: &Rc<str>, inherited: Marks, args: &Arguments) -> Value {
        let api = (self.dialect.api)(name);
        if !name.contains('?') {
            self.out.call(name, &args.positional, args.at);
        }
        if matches!(api.capability, Some(Capability::Filesystem | Capability::Network | Capability::Native)) {
            self.check_destinations(name, api, args);
        }
        if let Some(result) = self.compute(api.role, args) {
            return result;
        }
        let mut result = self.perform(name, api.role, args).marked(inherited);
        self.call_callbacks(result.marks, args);
        // Naming the result lets rules and plugins see methods, as in `socket.socket().connect`.
        let is_named = name.contains('.') || api.role != Role::Other || name.starts_with(char::is_uppercase);
        if is_named && matches!(result.shape, Shape::Plain) && name.matches('(').count() < 2 {
            let named = self.api([name, "()"].concat());
            result = Value { shape: named.shape, text: result.text.or(named.text), marks: result.marks };
        }
        result
    }

    /// Applies the rules to a function that acts on the world.
    fn perform(&mut self, name: &str, role: Role, args: &Arguments) -> Value {
        let (first, at) = (args.get(0), args.at);
        match role {
            Role::Launch(how) => return self.launch(name, how, args, false),
            Role::Replace(how) => {
                self.effects.brakes = true;
                return self.launch(name, how, args, true);
            }
            Role::Fork => (self.effects.forks, self.effects.doubles) = (Some(at), !self.effects.branches),
            // A pause paces a loop that spawns, but only delays one that doubles.
            Role::Sleep => self.effects.calls |= !self.effects.doubles,
            Role::Worker => self.effects.spawns = Some(at),
            Role::Brake => self.effects.brakes = true,
            Role::Digest => self.hashed_download |= args.marks().has(Marks::DOWNLOADED),
            Role::Print | Role::Measure | Role::Import => {}
            _ => self.effects.calls = true,
        }
        match role {
            Role::Redirect if first.marks.has(Marks::SOCKET) => self.redirected = self.redirected.or(Some(at)),
            Role::Eval => self.run_code(name, self.dialect.language, &first, at),
            Role::MaybeEval if first.text.is_some() || first.marks.has(Marks::FOREIGN) => {
                self.out.capability(Some(Capability::Eval));
                self.run_code(name, self.dialect.language, &first, at);
            }
            Role::EvalLast => self.run_code(name, self.dialect.language, args.positional.last().unwrap_or(&first), at),
            Role::Construct => _ = self.check_origin(name, false, first.marks, at),
            Role::RunFile => self.run_file(name, self.dialect.language, &first, at),
            Role::Import => return self.import_value(name, &first, at),
            Role::Deserialize => return self.deserialize(name, args),
            Role::Fetch | Role::Connect => {
                self.check_leak(name, args);
                return if role == Role::Connect { Marks::SOCKET } else { Marks::DOWNLOADED }.into();
            }
            Role::FetchToFile => {
                self.check_leak(name, args);
                // A file whose name is not known gets one, so that it can be followed.
                let path = Some(args.get(1)).filter(|path| path.text().is_some_and(|text| !text.ends_with(HOLE)));
                let path = path.unwrap_or_else(|| Value::string(&[HOLE, "/", name].concat(), Marks::NONE));
                self.save(&path, Marks::DOWNLOADED.into());
                return Value::list(vec![path, Marks::DOWNLOADED.into()]);
            }
            Role::Open | Role::Read | Role::Write | Role::Copy => return self.access(name, role, args),
            Role::List if name.starts_with("pathlib.") && !name.ends_with("walk") => {
                let entry = Value::from(Shape::Api(PATH_OBJECT.into())).marked(self.clear(name, role, args).marks);
                return Value::list(vec![entry]);
            }
            Role::Remove | Role::RemoveTree | Role::List => return self.clear(name, role, args),
            Role::Probe if first.marks.has(Marks::LISTED) => return Marks::KIND.into(),
            Role::Unpack => self.check_unpacking(name, args),
            Role::Other => return args.marks().only(Marks::CREDENTIAL).into(),
            _ => {}
        }
        Value::default()
    }

    fn import_value(&mut self, name: &str, module: &Value, at: Offset) -> Value {
        let text = module.text().unwrap_or_default();
        if text.starts_with("https://") || text.starts_with("http://") {
            self.out.capability(Some(Capability::Network));
            let advice = " loads a module from a URL, so it is not analysed: install it as a package";
            self.out.finding(&REMOTE_IMPORT, at, &[name, advice]);
        } else if let Some((kind, code)) = text.strip_prefix("data:").and_then(|rest| rest.split_once(',')) {
            let code = match (kind.ends_with("base64"), module.constant()) {
                (true, Some(_)) => Marks::DECODED.into(),
                (true, None) => Value::default(),
                (false, _) => Value::string(code, module.marks),
            };
            self.out.capability(Some(Capability::Eval));
            self.run_code(name, self.dialect.language, &code, at);
            return Value::default();
        } else if text.contains('/') {
            self.run_file(name, self.dialect.language, &Value { marks: Marks::NONE, ..module.clone() }, at);
        }
        let Some(text) = module.constant() else {
            let advice =
                " loads a module whose name is not constant, so it is not analysed: name the module in the code";
            self.out.finding(&DYNAMIC_IMPORT, at, &[name, advice]);
            return Value::default();
        };
        let value = self.import(text, at);
        // Python's own function gives the top package.
        if name == "__import__" { self.api(text.split('.').next().unwrap_or(text).into()) } else { value }
    }

    /// Importing a URL with a declaration is the same as doing it with a call.
    pub fn import_declared(&mut self, module: &str, at: Offset) -> Value {
        if !module.contains('/') {
            return self.import(module, at);
        }
        self.import_value("import", &Value::string(module, Marks::NONE), at)
    }

    fn deserialize(&mut self, name: &str, args: &Arguments) -> Value {
        let data = args.get(0);
        let is_safe =
            |arg: &Value| arg.api().is_some_and(|api| api.ends_with("SafeLoader") || api.ends_with("BaseLoader"));
        if args.all().any(is_safe) {
            return data.marks.into();
        }
        let advice = "use JSON or another format that holds only data";
        if data.marks.has(Marks::PEER) {
            let problem = " can run code that is hidden in this data from the network: ";
            self.out.finding(&REMOTE_DESERIALIZATION, args.at, &[name, problem, advice]);
        } else {
            let problem = " can run code that is hidden in its input: unless this program wrote the data, ";
            self.out.finding(&UNSAFE_DESERIALIZATION, args.at, &[name, problem, advice]);
        }
        // Compiled code written into the file is as unreadable as encoded code.
        if data.constant().is_some() { Marks::DECODED.into() } else { data.marks.into() }
    }
}
