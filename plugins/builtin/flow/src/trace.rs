//! Walks a program in order. Every branch is taken and a loop's body runs once,
//! or once for each item of a short list, so the work is linear in the file.

use std::rc::Rc;

use crate::api::Dialect;
use crate::fold;
use crate::function::{Effects, Summary};
use crate::output::Output;
use crate::store::Object;
use crate::tree::{Node, Offset, Operator, Program, Repeat};
use crate::value::{Marks, Shape, Value, marks_of};

pub struct Tracer<'a> {
    pub program: &'a Program,
    pub dialect: &'a Dialect,
    pub out: Output,
    pub variables: Vec<Option<Value>>,
    /// The values that open branches have replaced.
    pub trail: Vec<(u32, Option<Value>)>,
    pub branches: u32,
    /// For each variable, the last `visit` of the trail that met it.
    visited: Vec<u32>,
    visit: u32,
    pub objects: Vec<Object>,
    pub star_imports: Vec<Rc<str>>,
    /// What the program has written to files, by path.
    pub files: Vec<(String, Value)>,

    pub summaries: Vec<Summary>,
    /// The functions being traced, each with what it has returned so far.
    pub stack: Vec<(u32, Value)>,
    pub effects: Effects,
    /// Nodes visited so far, and how deep the walk is now.
    pub steps: u32,
    pub depth: u32,

    /// The marks of `this` in the callback being traced.
    pub receiver: Marks,
    /// Whether a test is being traced, and how many have been.
    pub testing: bool,
    pub tests: u32,
    /// How often a listed name has been read, and the count of tests when one was last deleted.
    pub looks: u32,
    pub deleted_after: u32,
    /// Whether no test has looked at the names of the last listing.
    pub unfiltered: bool,
    /// Where a socket became a standard stream, and whether a shell is started anywhere.
    pub redirected: Option<Offset>,
    pub starts_shell: bool,
    /// Whether the program may start itself once more, as a way to restart.
    pub may_restart: bool,
    /// Whether something downloaded has been hashed.
    pub hashed_download: bool,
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
            receiver: Marks::NONE,
            testing: false,
            tests: 0,
            looks: 0,
            deleted_after: 0,
            unfiltered: false,
            redirected: None,
            starts_shell: false,
            may_restart: false,
            hashed_download: false,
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
                let looks = self.looks;
                let mut value = self.eval(&parts[1]);
                if self.looks != looks {
                    value.marks |= Marks::ABOUT_LISTED;
                }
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
            Node::Either(operands) => return self.either(operands),
            Node::If(arms) => return self.choose(arms),
            Node::Main(body) => {
                self.may_restart = true;
                self.maybe(body);
                self.effects.branches = true;
            }
            Node::Handler(body) => {
                // A loop that stops only when the system refuses more is still endless.
                let before = self.effects;
                self.effects.guarded = true;
                self.maybe(body);
                self.effects = before;
            }
            Node::Loop(parts) => return self.repeat(&parts.0, &parts.1),
            Node::Opaque(nodes) => nodes.iter().for_each(|node| drop(self.eval(node))),
            Node::Return(result) | Node::Result(result) => {
                let value = self.eval(result);
                self.effects.returns |= matches!(node, Node::Return(_));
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
                    values.extend(list.filled().into_iter().map(|item| item.marked(codes)));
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

    /// Traces, with `trace`, a node that decides whether other code runs.
    fn test(&mut self, node: &'a Node, trace: fn(&mut Self, &'a Node) -> Value) -> Value {
        let (outer, unfiltered) = (std::mem::replace(&mut self.testing, true), self.unfiltered);
        let value = trace(self, node);
        self.testing = outer;
        self.tests += 1;
        // Telling files from folders spares none of them.
        let asks_kind = value.marks.has(Marks::KIND) && matches!(node, Node::Call(_) | Node::Name(_));
        self.unfiltered |= unfiltered && asks_kind && !outer;
        value
    }

    fn either(&mut self, operands: &'a [Node]) -> Value {
        let Some((last, tests)) = operands.split_last() else { return Value::default() };
        // A constant to fall back on keeps nothing from running.
        self.effects.branches |= !matches!(operands, [_, Node::Int(_) | Node::Text(_)]);
        let any = tests.iter().fold(Shape::Nothing.into(), |any: Value, node| any.join(self.test(node, Self::maybe)));
        let any = any.join(self.maybe(last));
        Value { marks: any.marks - Marks::KIND, ..any }
    }

    fn choose(&mut self, arms: &'a [(Node, Node)]) -> Value {
        let (mut any, mut spared_none) = (Value::from(Shape::Nothing), false);
        for (test, arm) in arms {
            self.unfiltered |= spared_none;
            let unfiltered = self.unfiltered;
            self.test(test, Self::eval);
            self.effects.branches = true;
            let tests = self.tests;
            any = any.join(self.maybe(arm));
            // An arm that deletes all that it takes is no filter for the next.
            spared_none = unfiltered && self.deleted_after == tests;
        }
        any
    }

    fn repeat(&mut self, how: &'a Repeat, body: &'a Node) -> Value {
        let outer = self.effects.begin();
        let (mut results, rounds) = (Vec::new(), self.steps);
        let passes = match how {
            Repeat::While(test) => {
                self.eval(test);
                self.effects.guarded |= !matches!(test, Node::Int(1..));
                self.maybe(body);
                if matches!(test, Node::Int(1..)) { i64::MAX } else { 0 }
            }
            Repeat::Each { target, of } => {
                let of = self.eval(of);
                let may_be_empty = !matches!(of.shape, Shape::Range(1..) | Shape::List(_));
                self.effects = Effects { guarded: self.effects.guarded || may_be_empty, ..Effects::default() };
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
        self.effects.branches = true;
        self.effects.end(outer);
        if results.len() > 1 { Value::list(results) } else { marks_of(&results).into() }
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
        // After an unknown beginning, a foreign value is more likely an argument than a program.
        Operator::Add | Operator::Percent if !matches!(left.shape, Shape::Nothing) => {
            (left.marks | (right.marks - Marks::FOREIGN)).into()
        }
        Operator::Power if let (Shape::Int(base), Shape::Int(power @ 0..64)) = (&left.shape, &right.shape) => {
            Shape::Int(base.saturating_pow(*power as u32)).into()
        }
        _ => (left.marks | right.marks).into(),
    }
}
