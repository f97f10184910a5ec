//! Walks a program in order. Every branch is taken and a loop's body runs once,
//! or once for each item of a short list, so the work is linear in the file.

use std::rc::Rc;

use crate::api::{Dialect, Role};
use crate::fold;
use crate::function::{Effects, Summary};
use crate::output::Output;
use crate::tree::{Node, Offset, Operator, Program, Repeat};
use crate::value::{HOME, Marks, SELF, Shape, Value, marks_of};

/// Longer dotted names, and more fields than this in one object, are not followed.
const MAX_NAME: usize = 120;
const MAX_FIELDS: usize = 128;

#[derive(Default)]
pub struct Object {
    pub fields: Vec<(Rc<str>, Value)>,
    pub is_class: bool,
}

pub struct Tracer<'a> {
    pub program: &'a Program,
    pub dialect: &'a Dialect,
    pub out: Output,
    variables: Vec<Option<Value>>,
    /// The values that open branches have replaced.
    trail: Vec<(u32, Option<Value>)>,
    branches: u32,
    /// For each variable, the last `visit` of the trail that met it.
    visited: Vec<u32>,
    visit: u32,
    pub objects: Vec<Object>,
    star_imports: Vec<Rc<str>>,
    /// What the program has written to files, by path.
    pub files: Vec<(String, Value)>,

    pub summaries: Vec<Summary>,
    /// The functions being traced, each with what it has returned so far.
    pub stack: Vec<(u32, Value)>,
    pub effects: Effects,
    /// Nodes visited so far, and how deep the walk is now.
    pub steps: u32,
    pub depth: u32,

    testing: bool,
    /// Whether no test has looked at the names of the last listing.
    pub unfiltered: bool,
    /// Where a socket became a standard stream, and whether a shell is started anywhere.
    pub redirected: Option<Offset>,
    pub starts_shell: bool,
}

impl<'a> Tracer<'a> {
    pub fn new(program: &'a Program, dialect: &'a Dialect) -> Self {
        Tracer {
            program,
            dialect,
            out: Output::default(),
            variables: vec![None; program.variables.len()],
            trail: Vec::new(),
            branches: 0,
            visited: vec![0; program.variables.len()],
            visit: 0,
            objects: Vec::new(),
            star_imports: Vec::new(),
            files: Vec::new(),
            summaries: vec![Summary::default(); program.functions.len()],
            stack: Vec::new(),
            effects: Effects::default(),
            steps: 0,
            depth: 0,
            testing: false,
            unfiltered: false,
            redirected: None,
            starts_shell: false,
        }
    }

    pub fn run(mut self) -> Output {
        self.eval(&self.program.body);
        self.trace_remaining_functions();
        self.check_redirection();
        self.out
    }

    pub fn eval(&mut self, node: &'a Node) -> Value {
        self.steps = self.steps.saturating_add(1);
        self.depth += 1;
        let value = match node {
            Node::Unknown => Value::default(),
            Node::Nothing => Shape::Nothing.into(),
            Node::Text(text) => Value { text: Some(text.clone()), ..Value::default() },
            Node::Int(number) => Shape::Int(*number).into(),
            Node::Function(id) => Shape::Function(*id).into(),
            Node::Name(reference) => self.load(self.program.references[*reference as usize]),
            Node::Call(call) => self.call(call),
            Node::Member(parts) => {
                let (owner, key) = (self.eval(&parts[0]), self.eval(&parts[1]));
                self.member(&owner, &key)
            }
            Node::Assign(parts) => {
                let value = self.eval(&parts[1]);
                self.assign(&parts[0], value.clone());
                value
            }
            Node::Block(nodes) => nodes.iter().fold(Value::default(), |_, node| self.eval(node)),
            _ => self.eval_compound(node),
        };
        self.depth -= 1;
        value
    }

    /// The rarer nodes, kept apart so that the frame of `eval` stays small.
    #[inline(never)]
    fn eval_compound(&mut self, node: &'a Node) -> Value {
        match node {
            Node::Import(name, at) => return self.import_declared(name, *at),
            Node::Library(name) => return self.api((**name).into()),
            Node::ImportAll(name) if !self.star_imports.contains(name) => self.star_imports.push(name.clone()),
            Node::Chain(first, rest) => {
                let first = self.eval(first);
                return rest.iter().fold(first, |left, (operator, right)| operate(left, *operator, self.eval(right)));
            }
            Node::Update(parts, operator) => {
                let value = operate(self.eval(&parts[0]), *operator, self.eval(&parts[1]));
                self.update(&parts[0], value.clone());
                return value;
            }
            Node::Template(parts) => return Value::concat(&self.eval_all(parts)),
            Node::Slice(of) | Node::Spread(of) => return self.eval(of).marks.into(),
            Node::Reversed(of) => return fold::reverse(&self.eval(of)),
            Node::List(items) => return Value::list(self.eval_all(items)),
            Node::Object(fields) => return self.object(fields),
            Node::Class => return Shape::Object(self.allocate(true)).into(),
            Node::Either(operands) => {
                self.effects.branches = true;
                return operands.iter().fold(Shape::Nothing.into(), |any: Value, node| any.join(self.maybe(node)));
            }
            Node::If(arms) => return self.choose(arms),
            Node::Handler(body) => {
                // A loop that stops only when the system refuses more is still endless.
                let before = self.effects;
                self.maybe(body);
                self.effects = before;
            }
            Node::Loop(parts) => return self.repeat(&parts.0, &parts.1),
            Node::Opaque(nodes) => nodes.iter().for_each(|node| drop(self.eval(node))),
            Node::Return(result) | Node::Result(result) => {
                let value = self.eval(result);
                self.effects.brakes |= matches!(node, Node::Return(_));
                if let Some((_, returned)) = self.stack.last_mut() {
                    *returned = std::mem::take(returned).join(value);
                }
            }
            Node::Leave => self.effects.brakes = true,
            Node::Await(promise) => {
                self.effects.brakes = true;
                return self.eval(promise);
            }
            _ => {}
        }
        Value::default()
    }

    pub fn eval_all(&mut self, nodes: &'a [Node]) -> Vec<Value> {
        let mut values = Vec::with_capacity(nodes.len());
        for node in nodes {
            match node {
                Node::Spread(list) => {
                    let list = self.eval(list);
                    let codes = list.marks.only(Marks::CODES);
                    values.extend(list.elements().into_iter().map(|item| item.marked(codes)));
                }
                _ => values.push(self.eval(node)),
            }
        }
        values
    }

    /// Traces code that may not run. Afterwards each variable has its old value or its new one.
    pub fn maybe(&mut self, node: &'a Node) -> Value {
        let start = self.trail.len();
        self.branches += 1;
        let value = self.eval(node);
        self.branches -= 1;
        // Only a variable's first entry holds its value from before the branch.
        let mut kept = start;
        self.visit += 1;
        for i in start..self.trail.len() {
            let (id, old) = &self.trail[i];
            if std::mem::replace(&mut self.visited[*id as usize], self.visit) == self.visit {
                continue;
            }
            if let (Some(old), Some(new)) = (old, &mut self.variables[*id as usize]) {
                *new = old.clone().join(std::mem::take(new));
            }
            self.trail.swap(kept, i);
            kept += 1;
        }
        self.trail.truncate(if self.branches > 0 { kept } else { start });
        value
    }

    fn choose(&mut self, arms: &'a [(Node, Node)]) -> Value {
        let mut any = Value::from(Shape::Nothing);
        for (test, arm) in arms {
            let outer = std::mem::replace(&mut self.testing, true);
            self.eval(test);
            self.testing = outer;
            self.effects.branches = true;
            any = any.join(self.maybe(arm));
        }
        any
    }

    fn repeat(&mut self, how: &'a Repeat, body: &'a Node) -> Value {
        let outer = self.effects.begin();
        let (mut results, rounds) = (Vec::new(), self.steps);
        let passes = match how {
            Repeat::While(test) => {
                self.eval(test);
                self.maybe(body);
                if matches!(test, Node::Int(1..)) { i64::MAX } else { 0 }
            }
            Repeat::Each { target, of } => {
                let of = self.eval(of);
                self.effects = Effects { guarded: self.effects.guarded, ..Effects::default() };
                let is_short = of.items().is_some_and(|items| (1..=16).contains(&items.len()));
                let items = if is_short && self.has_time(rounds) { of.elements() } else { vec![of.element()] };
                for item in items {
                    let is_last = !self.has_time(rounds);
                    self.assign(target, if is_last { of.element() } else { item.marked(of.marks.only(Marks::CODES)) });
                    results.push(self.maybe(body));
                    if is_last {
                        break;
                    }
                }
                if let Shape::Range(count) = of.shape { count } else { 0 }
            }
        };
        self.check_loop(passes);
        self.effects.end(outer);
        if results.len() > 1 { Value::list(results) } else { marks_of(&results).into() }
    }

    fn load(&mut self, id: u32) -> Value {
        if let Some(value) = &self.variables[id as usize] {
            self.unfiltered &= !(self.testing && value.marks.has(Marks::LISTED));
            return value.clone();
        }
        let variable = &self.program.variables[id as usize];
        if variable.declared && !self.stack.is_empty() {
            // The function runs later than it is traced, when the variable has a value.
            self.effects.early = true;
            return Value::default();
        }
        if !variable.falls_back {
            return Value::default();
        }
        let starred = self.star_imports.iter().map(|module| [module, ".", &variable.name].concat());
        let mut starred = starred.filter(|name| self.provides(name, &variable.name));
        let name = starred.next_back().unwrap_or_else(|| (*variable.name).into());
        self.api(name)
    }

    /// Whether `name`, of a module imported with `*`, is one that the dialect knows apart from its module.
    fn provides(&self, name: &str, bare: &str) -> bool {
        let (api, any) = (self.dialect.api, [&name[..name.len() - bare.len()], "_"].concat());
        let differs = |a: &str, b: &str| api(a).role != api(b).role || api(a).capability != api(b).capability;
        !differs(bare, "_") && (differs(name, &any) || api(name).role == Role::Fetch && bare.len() <= 4)
    }

    pub fn forget(&mut self, variables: &[u32]) {
        variables.iter().for_each(|&id| self.variables[id as usize] = None);
    }

    pub fn import(&mut self, name: &str, at: Offset) -> Value {
        let name = name.strip_prefix("node:").unwrap_or(name);
        self.out.import(name, at);
        self.api(name.into())
    }

    /// The library value with a dotted name. Mentioning it is enough for its capability.
    pub fn api(&mut self, name: String) -> Value {
        if name.len() > MAX_NAME {
            return Value::default();
        }
        let name = (self.dialect.canonical)(name);
        let api = (self.dialect.api)(&name);
        self.out.capability(api.capability);
        let text = match api.role {
            Role::Home => Some(HOME),
            Role::OwnPath => Some(SELF),
            Role::Constant(text) => Some(text),
            _ => None,
        };
        let marks = if api.role == Role::Environment { Marks::ENVIRONMENT } else { Marks::NONE };
        Value { shape: Shape::Api(name.into()), text: text.map(Rc::from), marks }
    }

    pub fn member(&mut self, owner: &Value, key: &Value) -> Value {
        let inherited = owner.marks - Marks::WHOLE;
        match (&owner.shape, &key.shape, key.constant()) {
            (Shape::Api(name), Shape::Int(index), _) => self.api(format!("{name}.{index}")).marked(inherited),
            (Shape::Api(name), _, key) => self.api([name, ".", key.unwrap_or("?")].concat()).marked(inherited),
            (Shape::Object(id), _, Some(key)) => self.field(*id, key).unwrap_or_else(|| inherited.into()),
            (Shape::List(items), Shape::Int(index @ 0..), _) if (*index as u64) < items.len() as u64 => {
                items[*index as usize].clone()
            }
            (Shape::List(_), _, None) => owner.element(),
            (_, _, Some("constructor")) if self.dialect.language == "javascript" => {
                let is_function = matches!(owner.shape, Shape::Function(_));
                self.api(if is_function { "Function" } else { "Object" }.into())
            }
            _ => inherited.into(),
        }
    }

    pub fn field(&self, object: u32, key: &str) -> Option<Value> {
        self.objects[object as usize].fields.iter().find(|(name, _)| **name == *key).map(|(_, value)| value.clone())
    }

    /// Adds to what a field may hold: one object stands for many.
    pub fn set_field(&mut self, object: u32, key: &Rc<str>, value: Value) {
        let fields = &mut self.objects[object as usize].fields;
        if let Some((_, old)) = fields.iter_mut().find(|(name, _)| name == key) {
            *old = std::mem::take(old).join(value);
        } else if fields.len() < MAX_FIELDS {
            fields.push((key.clone(), value));
        }
    }

    pub fn allocate(&mut self, is_class: bool) -> u32 {
        self.objects.push(Object { fields: Vec::new(), is_class });
        self.objects.len() as u32 - 1
    }

    fn object(&mut self, fields: &'a [(Node, Node)]) -> Value {
        let (id, mut marks) = (self.allocate(false), Marks::NONE);
        for (key, value) in fields {
            let (key, value) = (self.eval(key), self.eval(value));
            // A credential in a header is how a program logs in.
            if key.text() != Some("headers") {
                marks |= value.marks;
            }
            if let Some(key) = &key.text {
                self.set_field(id, key, value);
            }
        }
        Value::from(Shape::Object(id)).marked(marks - Marks::FOREIGN)
    }

    pub fn assign(&mut self, target: &'a Node, value: Value) {
        match target {
            Node::Name(reference) => {
                let id = self.program.references[*reference as usize];
                let old = self.variables[id as usize].replace(value);
                if self.branches > 0 {
                    self.trail.push((id, old));
                }
            }
            Node::Member(parts) => {
                let (owner, key) = (self.eval(&parts[0]), self.eval(&parts[1]));
                let is_class = matches!(owner.shape, Shape::Object(id) if self.objects[id as usize].is_class);
                if !is_class && key.text() != Some("headers") {
                    self.absorb(&parts[0], &owner, value.marks - Marks::FOREIGN);
                }
                match (&owner.shape, &key.text) {
                    (Shape::Object(id), Some(key)) => self.set_field(*id, key, value),
                    (Shape::List(_), _) => self.update(&parts[0], (owner.element().marks - Marks::FOREIGN).into()),
                    (_, Some(key)) if key.starts_with("on") => drop(self.call_back(&value, &[owner.marks.into()], 0)),
                    _ => {}
                }
            }
            Node::List(targets) => {
                let items = value.items().filter(|items| items.len() == targets.len());
                for (i, target) in targets.iter().enumerate() {
                    self.assign(target, items.map_or_else(|| value.element(), |items| items[i].clone()));
                }
            }
            Node::Object(fields) => {
                for (key, target) in fields {
                    let key = self.eval(key);
                    let part =
                        if matches!(target, Node::Spread(_)) { value.clone() } else { self.member(&value, &key) };
                    self.assign(target, part);
                }
            }
            Node::Spread(target) => self.assign(target, Value { text: None, ..value }),
            Node::Either(parts) => {
                let default = self.eval(&parts[1]);
                self.assign(&parts[0], default.join(value));
            }
            other => drop(self.eval(other)),
        }
    }

    /// Notes that the container at `place` now holds something with `marks`.
    pub fn absorb(&mut self, place: &'a Node, container: &Value, marks: Marks) {
        if marks != Marks::NONE {
            self.update(place, container.clone().marked(marks));
        }
    }

    /// Assigns to `place` if it is a variable or its field, which have no side effects to repeat.
    pub fn update(&mut self, place: &'a Node, value: Value) {
        let is_simple = |parts: &[Node; 2]| matches!(parts, [Node::Name(_), Node::Text(_)]);
        if matches!(place, Node::Name(_)) || matches!(place, Node::Member(parts) if is_simple(parts)) {
            self.assign(place, value);
        }
    }
}

fn operate(left: Value, operator: Operator, right: Value) -> Value {
    match operator {
        Operator::Add if left.items().is_some() => Value::list([left.elements(), right.elements()].concat()),
        Operator::Add if left.text.is_some() || right.text.is_some() => Value::concat(&[left, right]),
        Operator::Percent if left.text.is_some() => fold::percent(&left, &right),
        Operator::Slash if left.text.is_some() || right.text.is_some() => {
            Value { shape: left.shape.clone(), ..fold::join_path(&[left, right]) }
        }
        _ => (left.marks | right.marks).into(),
    }
}
