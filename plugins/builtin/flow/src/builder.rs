//! Scopes. Names are resolved after the whole file is read, since both
//! languages let a use come before its declaration.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};
use std::rc::Rc;

use sluice_plugin::{Error, Lines};

use crate::tree::{Function, Node, Offset, Parameter, Program, Variable};

/// How deep statements and expressions may nest. CPython itself stops at 200 brackets.
const MAX_DEPTH: u32 = 400;

/// How many operators or `else if`s may follow each other.
const MAX_CHAIN: usize = 3000;

#[derive(Clone, Copy, PartialEq)]
pub enum ScopeKind {
    Function,
    Block,
    /// A Python class body, which the functions inside it cannot see.
    Class,
}

struct Scope {
    kind: ScopeKind,
    parent: u32,
    function: Option<u32>,
}

const TOP: u32 = 0;

type Map<K, V> = HashMap<K, V, BuildHasherDefault<Multiply>>;

/// Collects a file's scopes, names and functions while it is lowered.
pub struct Builder {
    scopes: Vec<Scope>,
    current: u32,
    symbols: Map<Rc<str>, u32>,
    spellings: Vec<Rc<str>>,
    /// From scope and symbol to a variable, or to `None` for a name that `nonlocal` sends outwards.
    bindings: Map<(u32, u32), Option<u32>>,
    uses: Vec<(u32, u32)>,
    variables: Vec<Variable>,
    functions: Vec<Function>,
    depth: u32,
    too_deep: Option<Offset>,
}

impl Default for Builder {
    fn default() -> Self {
        Builder {
            scopes: vec![Scope { kind: ScopeKind::Function, parent: TOP, function: None }],
            current: TOP,
            symbols: Map::default(),
            spellings: Vec::new(),
            bindings: Map::default(),
            uses: Vec::new(),
            variables: Vec::new(),
            functions: Vec::new(),
            depth: 0,
            too_deep: None,
        }
    }
}

impl Builder {
    /// Goes one level deeper. On false the caller must not recurse, and the file is refused.
    pub fn descend(&mut self, at: Offset) -> bool {
        if self.depth == MAX_DEPTH {
            self.too_deep.get_or_insert(at);
            return false;
        }
        self.depth += 1;
        true
    }

    pub fn ascend(&mut self) {
        self.depth -= 1;
    }

    /// Refuses the file if a chain, which is a deep tree to the parser, is too long to free safely.
    pub fn chain(&mut self, length: usize, at: Offset) {
        if length > MAX_CHAIN {
            self.too_deep.get_or_insert(at);
        }
    }

    pub fn open(&mut self, kind: ScopeKind) {
        let mut function = self.scope(self.current).function;
        if kind == ScopeKind::Function {
            function = Some(self.functions.len() as u32);
            self.functions.push(Function { parameters: Vec::new(), body: Node::Unknown, locals: Vec::new() });
        }
        self.scopes.push(Scope { kind, parent: self.current, function });
        self.current = self.scopes.len() as u32 - 1;
    }

    pub fn close(&mut self) {
        self.current = self.scope(self.current).parent;
    }

    /// Closes a scope that was opened as a function.
    pub fn close_function(&mut self, parameters: Vec<Parameter>, body: Node) -> Node {
        let id = self.scope(self.current).function.expect("a function is open");
        let function = &mut self.functions[id as usize];
        (function.parameters, function.body) = (parameters, body);
        self.close();
        Node::Function(id)
    }

    pub fn in_class_body(&self) -> bool {
        self.scope(self.current).kind == ScopeKind::Class
    }

    /// A use of `name`.
    pub fn name(&mut self, name: &str) -> Node {
        let symbol = self.symbol(name);
        self.uses.push((self.current, symbol));
        Node::Name(self.uses.len() as u32 - 1)
    }

    /// Declares `name` in the innermost scope, and gives a use of it.
    pub fn declare(&mut self, name: &str) -> Node {
        self.bind(self.current, name)
    }

    /// Declares `name` outside any blocks, as `var` and `:=` do, and gives a use of it.
    pub fn hoist(&mut self, name: &str) -> Node {
        let mut scope = self.current;
        while self.scope(scope).kind == ScopeKind::Block {
            scope = self.scope(scope).parent;
        }
        self.bind(scope, name)
    }

    /// Makes `name` mean the top level's variable in this scope.
    pub fn global(&mut self, name: &str) {
        let symbol = self.symbol(name);
        let variable = self.variable(TOP, symbol, true);
        self.bindings.insert((self.current, symbol), variable);
    }

    /// Keeps assignments in this scope from declaring `name`.
    pub fn nonlocal(&mut self, name: &str) {
        let symbol = self.symbol(name);
        if self.current != TOP {
            self.bindings.insert((self.current, symbol), None);
        }
    }

    /// Resolves every name.
    pub fn finish(mut self, body: Node, source: &str) -> Result<Program, Error> {
        if let Some(at) = self.too_deep {
            return Err(Self::too_deep(source, at as usize));
        }
        let uses = std::mem::take(&mut self.uses);
        let references = uses.into_iter().map(|(scope, symbol)| self.resolve(scope, symbol)).collect();
        Ok(Program { body, functions: self.functions, variables: self.variables, references })
    }

    /// The error for a file that nests too deeply at an offset.
    pub fn too_deep(source: &str, at: usize) -> Error {
        let message = "the code is nested too deeply to analyse: move inner parts into variables or functions";
        Error::new(Lines::new(source).position(at), message)
    }

    fn resolve(&mut self, from: u32, symbol: u32) -> u32 {
        let mut scope = from;
        while scope != TOP {
            let visible = scope == from || self.scope(scope).kind != ScopeKind::Class;
            if visible && let Some(&Some(variable)) = self.bindings.get(&(scope, symbol)) {
                return variable;
            }
            scope = self.scope(scope).parent;
        }
        self.variable(TOP, symbol, false).expect("the top level sends no name outwards")
    }

    fn bind(&mut self, scope: u32, name: &str) -> Node {
        let symbol = self.symbol(name);
        self.variable(scope, symbol, true);
        self.name(name)
    }

    fn variable(&mut self, scope: u32, symbol: u32, declared: bool) -> Option<u32> {
        *self.bindings.entry((scope, symbol)).or_insert_with(|| {
            let (id, owner) = (self.variables.len() as u32, &self.scopes[scope as usize]);
            let falls_back = scope == TOP || owner.kind == ScopeKind::Class;
            self.variables.push(Variable { name: self.spellings[symbol as usize].clone(), falls_back, declared });
            if let Some(function) = owner.function {
                self.functions[function as usize].locals.push(id);
            }
            Some(id)
        })
    }

    fn symbol(&mut self, name: &str) -> u32 {
        if let Some(&symbol) = self.symbols.get(name) {
            return symbol;
        }
        let (symbol, name) = (self.spellings.len() as u32, Rc::<str>::from(name));
        self.spellings.push(name.clone());
        self.symbols.insert(name, symbol);
        symbol
    }

    fn scope(&self, id: u32) -> &Scope {
        &self.scopes[id as usize]
    }
}

/// A cheap hash for short keys. A module has no randomness with which to resist
/// chosen collisions anyway; the host's deadline does that.
#[derive(Default)]
struct Multiply(u32);

impl Hasher for Multiply {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_u32(byte.into()));
    }

    fn write_u32(&mut self, word: u32) {
        self.0 = (self.0.rotate_left(5) ^ word).wrapping_mul(0x9E37_79B9);
    }

    fn finish(&self) -> u64 {
        u64::from(self.0 ^ (self.0 >> 15)) * 0x1_0000_0001
    }
}
