//! The small language that both analyzers lower to.

use std::rc::Rc;

/// A byte offset in the source.
pub type Offset = u32;

/// An expression or a statement. As the target of an assignment, `List`, `Object`
/// and `Spread` take a value apart, and `Either` holds a target and its default.
pub enum Node {
    Unknown,
    /// `None`, `null`, or a variable with no value yet.
    Nothing,
    Text(Rc<str>),
    /// An integer, or a truth value as 0 or 1.
    Int(i64),
    /// An index into [`Program::references`].
    Name(u32),
    /// Loads a module and gives it.
    Import(Rc<str>, Offset),
    /// Something of a module that is loaded already, by its dotted name.
    Library(Rc<str>),
    /// Makes a module's members global names.
    ImportAll(Rc<str>),
    /// An attribute or an element: the owner and the key.
    Member(Box<[Node; 2]>),
    Call(Box<Call>),
    /// A first operand, and the operations applied to it from left to right.
    Chain(Box<Node>, Vec<(Operator, Node)>),
    /// Parts joined as text.
    Template(Vec<Node>),
    /// A part of a sequence.
    Slice(Box<Node>),
    Reversed(Box<Node>),
    List(Vec<Node>),
    Spread(Box<Node>),
    /// Keys and values.
    Object(Vec<(Node, Node)>),
    /// A new, empty class, which also stands for all of its instances.
    Class,
    /// An index into [`Program::functions`].
    Function(u32),
    /// The target and the value.
    Assign(Box<[Node; 2]>),
    /// The target and the operand of an assignment such as `+=`.
    Update(Box<[Node; 2]>, Operator),
    /// Gives one of its operands, as `a or b` does.
    Either(Vec<Node>),
    /// Tests, each with what it guards.
    If(Vec<(Node, Node)>),
    /// Code that runs only when the file is the program, and not a module of one.
    Main(Box<Node>),
    /// Code that runs only after an exception.
    Handler(Box<Node>),
    /// How it repeats, and the body, whose value is an element of the loop's own.
    Loop(Box<(Repeat, Node)>),
    /// Runs in order, and gives the last value.
    Block(Vec<Node>),
    /// Runs in order, and gives a value that holds nothing of its operands.
    Opaque(Vec<Node>),
    /// `return` or `yield`.
    Return(Box<Node>),
    /// The value of a function that is one expression.
    Result(Box<Node>),
    /// `break`, `raise` or `throw`.
    Leave,
    Await(Box<Node>),
}

impl Node {
    pub fn text(text: &str) -> Node {
        Node::Text(text.into())
    }

    pub fn member(owner: Node, key: Node) -> Node {
        Node::Member(Box::new([owner, key]))
    }

    pub fn assign(target: Node, value: Node) -> Node {
        Node::Assign(Box::new([target, value]))
    }

    pub fn repeat(how: Repeat, body: Node) -> Node {
        Node::Loop(Box::new((how, body)))
    }
}

pub struct Call {
    pub callee: Node,
    pub args: Vec<Node>,
    pub keywords: Vec<(Rc<str>, Node)>,
    pub at: Offset,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Operator {
    Add,
    /// Python's `%`, which formats text.
    Percent,
    /// Python's `/`, which joins paths.
    Slash,
    Power,
    Other,
}

pub enum Repeat {
    While(Node),
    Each { target: Node, of: Node },
}

pub struct Parameter {
    /// The keyword that sets it, if the language has those.
    pub keyword: Option<Rc<str>>,
    /// A `Spread` takes the remaining arguments.
    pub target: Node,
    pub default: Option<Node>,
}

pub struct Function {
    pub parameters: Vec<Parameter>,
    pub body: Node,
    /// Its own variables, which every call starts without.
    pub locals: Vec<u32>,
}

pub struct Variable {
    pub name: Rc<str>,
    /// Whether the name means the language's global while the variable has no value.
    pub falls_back: bool,
    /// Whether the file binds the name at all.
    pub declared: bool,
}

/// A whole file, with every name resolved to its variable.
pub struct Program {
    pub(crate) body: Node,
    pub(crate) functions: Vec<Function>,
    pub(crate) variables: Vec<Variable>,
    /// The variable of each [`Node::Name`].
    pub(crate) references: Vec<u32>,
}
