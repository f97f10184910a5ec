//! What is known of a value.

use std::ops::{BitOr, BitOrAssign, Sub};
use std::rc::Rc;

use crate::paths;

/// Stands in a text for a part that is not known. Like the next two it is a Unicode noncharacter.
pub const HOLE: &str = "\u{FDD0}";
/// Stands for the home folder.
pub const HOME: &str = "\u{FDD1}";
/// Stands for the path of the program itself.
pub const SELF: &str = "\u{FDD2}";

/// Longer texts and lists are not followed, so that doubling one in a row of statements stays cheap.
pub const MAX_TEXT: usize = 64 << 10;
const MAX_ITEMS: usize = 64;

/// Where a value came from. Marks pass to what is made of the value.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Marks(u16);

impl Marks {
    pub const NONE: Marks = Marks(0);
    /// A request over the network, or its answer.
    pub const DOWNLOADED: Marks = Marks(1);
    /// A raw connection, or what was read from it.
    pub const SOCKET: Marks = Marks(1 << 1);
    pub const DECODED: Marks = Marks(1 << 2);
    /// The contents of a credential file, or any part of them.
    pub const CREDENTIAL: Marks = Marks(1 << 3);
    /// A whole file of settings that include credentials.
    pub const SETTINGS: Marks = Marks(1 << 4);
    /// The whole environment.
    pub const ENVIRONMENT: Marks = Marks(1 << 5);
    /// A name from a listing of the root or home folder.
    pub const LISTED: Marks = Marks(1 << 6);
    /// A written-out list of character codes.
    pub const CODES: Marks = Marks(1 << 7);
    /// A shell or interpreter that runs what is written to it.
    pub const INTERPRETER: Marks = Marks(1 << 8);
    /// Something worked out from a listed name, so that testing it filters the listing.
    pub const ABOUT_LISTED: Marks = Marks(1 << 9);
    /// Whether a listed name exists, or what kind of file it is.
    pub const KIND: Marks = Marks(1 << 10);

    /// Code that the reader of the file cannot see.
    pub const FOREIGN: Marks = Marks(Self::DOWNLOADED.0 | Self::SOCKET.0 | Self::DECODED.0);
    pub const PEER: Marks = Marks(Self::DOWNLOADED.0 | Self::SOCKET.0);
    /// Marks that a part does not inherit: sending one setting to its service is ordinary.
    pub const WHOLE: Marks = Marks(Self::SETTINGS.0 | Self::ENVIRONMENT.0);

    pub fn has(self, any: Marks) -> bool {
        self.0 & any.0 != 0
    }

    pub fn only(self, these: Marks) -> Marks {
        Marks(self.0 & these.0)
    }
}

impl BitOr for Marks {
    type Output = Marks;

    fn bitor(self, other: Marks) -> Marks {
        Marks(self.0 | other.0)
    }
}

impl BitOrAssign for Marks {
    fn bitor_assign(&mut self, other: Marks) {
        self.0 |= other.0;
    }
}

impl Sub for Marks {
    type Output = Marks;

    fn sub(self, other: Marks) -> Marks {
        Marks(self.0 & !other.0)
    }
}

#[derive(Clone, Default)]
pub enum Shape {
    /// A string if the value has a text, else anything.
    #[default]
    Plain,
    Nothing,
    /// An empty text that other code may have replaced by the time it is read.
    Placeholder,
    Int(i64),
    /// A range of so many numbers.
    Range(i64),
    /// Something of a library, by its dotted name, such as `socket.socket().send`.
    Api(Rc<str>),
    List(Rc<[Value]>),
    Function(u32),
    Object(u32),
    /// A promise's `resolve`, which stores into an object.
    Resolver(u32),
}

#[derive(Clone, Default)]
pub struct Value {
    pub shape: Shape,
    /// A string's characters, or the path of a file or path object.
    pub text: Option<Rc<str>>,
    pub marks: Marks,
}

impl From<Shape> for Value {
    fn from(shape: Shape) -> Value {
        Value { shape, ..Value::default() }
    }
}

impl From<Marks> for Value {
    fn from(marks: Marks) -> Value {
        Value { marks, ..Value::default() }
    }
}

impl Value {
    pub fn string(text: &str, marks: Marks) -> Value {
        Value { shape: Shape::Plain, text: (text.len() <= MAX_TEXT).then(|| text.into()), marks }
    }

    pub fn list(mut items: Vec<Value>) -> Value {
        let mut marks = marks_of(&items);
        // Foreign words after a first one that is not are a command's arguments, not a program.
        if items.first().is_some_and(|first| !first.marks.has(Marks::FOREIGN)) {
            marks = marks - Marks::FOREIGN;
        }
        if items.len() >= 8 && items.iter().all(|item| matches!(item.shape, Shape::Int(9..=126))) {
            marks |= Marks::CODES;
        }
        if items.len() > MAX_ITEMS {
            let rest = marks_of(&items.split_off(MAX_ITEMS - 1));
            items.push(rest.into());
        }
        Value { shape: Shape::List(items.into()), text: None, marks }
    }

    /// Joins values as text.
    pub fn concat(parts: &[Value]) -> Value {
        let (mut text, mut marks) = (String::new(), Marks::NONE);
        // Foreign code is often gathered by adding to an empty text.
        let gathers = marks_of(parts).has(Marks::FOREIGN);
        for part in parts {
            // A foreign value in the middle of a statement is data in it, as in `git checkout <sha>`.
            let is_data = part.marks.has(Marks::FOREIGN) && !starts_statement(&text);
            marks |= if is_data { part.marks - Marks::FOREIGN } else { part.marks };
            // Something inside each listed folder is not everything.
            if !part.marks.has(Marks::LISTED) && !matches!(part.text(), Some("" | "/")) {
                marks = marks - Marks::LISTED;
            }
            let is_known = gathers || !matches!(part.shape, Shape::Placeholder);
            match (&part.text, &part.shape) {
                (Some(known), _) if is_known && text.len() <= MAX_TEXT => text.push_str(known),
                (_, Shape::Int(number)) => text.push_str(&number.to_string()),
                _ if text.ends_with(HOLE) => {}
                _ => text.push_str(HOLE),
            }
        }
        if text == HOLE { marks.into() } else { Value::string(&text, marks) }
    }

    pub fn marked(mut self, marks: Marks) -> Value {
        self.marks |= marks;
        self
    }

    /// The value as a function sees it that shares it with other code.
    pub fn shared(self) -> Value {
        if self.constant() == Some("") { Value { shape: Shape::Placeholder, ..self } } else { self }
    }

    pub fn text(&self) -> Option<&str> {
        self.text.as_deref()
    }

    /// The text of a string that is known in full.
    pub fn constant(&self) -> Option<&str> {
        let is_whole = |text: &&str| text.is_ascii() || ![HOLE, HOME, SELF].iter().any(|part| text.contains(part));
        self.text().filter(|_| matches!(self.shape, Shape::Plain)).filter(is_whole)
    }

    pub fn api(&self) -> Option<&str> {
        if let Shape::Api(name) = &self.shape { Some(name) } else { None }
    }

    pub fn items(&self) -> Option<&[Value]> {
        if let Shape::List(items) = &self.shape { Some(items) } else { None }
    }

    /// The items, or one that stands for all of them.
    pub fn elements(&self) -> Vec<Value> {
        self.items().map_or_else(|| vec![self.element()], <[Value]>::to_vec)
    }

    /// Like `elements`, but takes an empty list for one that was filled where that could not be seen.
    pub fn filled(&self) -> Vec<Value> {
        if self.items().is_some_and(<[Value]>::is_empty) { vec![self.marks.into()] } else { self.elements() }
    }

    /// Any one part of the value.
    pub fn element(&self) -> Value {
        let any = self.items().and_then(|items| items.iter().cloned().reduce(Value::join));
        any.unwrap_or_default().marked(self.marks - Marks::WHOLE)
    }

    pub fn is_true(&self) -> bool {
        matches!(self.shape, Shape::Int(1..)) || self.text().is_some_and(|text| !text.is_empty())
    }

    /// A value that is one or the other. It keeps a text only if both have it, so that no rule fires
    /// on a default that is replaced; it keeps the marks and the library function of either.
    pub fn join(self, other: Value) -> Value {
        let mut marks = self.marks | other.marks;
        // A reverse shell often picks its shell by the platform.
        if self.text != other.text && [&self, &other].iter().all(|value| value.text().is_some_and(paths::is_shell)) {
            marks |= Marks::INTERPRETER;
        }
        let shape = match (self.shape, other.shape) {
            (Shape::Nothing, shape) => return Value { shape, text: other.text, marks },
            (shape, Shape::Nothing) => return Value { shape, text: self.text, marks },
            (Shape::Int(a), Shape::Int(b)) if a == b => Shape::Int(a),
            (Shape::List(a), Shape::List(b)) if Rc::ptr_eq(&a, &b) => Shape::List(a),
            (Shape::List(a), Shape::List(b)) => Shape::List(join_lists(&a, &b)),
            (_, shape @ Shape::Api(_)) | (shape @ Shape::Api(_), _) => shape,
            (_, shape @ (Shape::Function(_) | Shape::Object(_))) => shape,
            (shape @ (Shape::Function(_) | Shape::Object(_)), _) => shape,
            _ => Shape::Plain,
        };
        Value { shape, text: self.text.filter(|text| Some(text) == other.text.as_ref()), marks }
    }
}

/// Joins item by item, but not into inner lists, whose size has no bound.
fn join_lists(a: &[Value], b: &[Value]) -> Rc<[Value]> {
    let flat = |value: &Value| if value.items().is_some() { value.marks.into() } else { value.clone() };
    let mut items: Vec<Value> = a.iter().zip(b).map(|(a, b)| flat(a).join(flat(b))).collect();
    if a.len() != b.len() {
        items.push((marks_of(&a[items.len()..]) | marks_of(&b[items.len()..])).into());
    }
    items.into()
}

pub fn marks_of(values: &[Value]) -> Marks {
    values.iter().fold(Marks::NONE, |marks, value| marks | value.marks)
}

/// Whether what follows `text` would be run as code or as a command.
fn starts_statement(text: &str) -> bool {
    let text = text.trim_end_matches([' ', '\t']);
    let unquoted = text.trim_end_matches(['"', '\'', ' ']);
    let code_flags = ["sh -c", "python -c", "python3 -c", "node -e", "eval", "exec("];
    let is_quoted = || text.contains("<<") || ['"', '\''].iter().any(|&quote| text.matches(quote).count() % 2 == 1);
    text.is_empty()
        || (text.ends_with(['\n', ';', '|']) || text.ends_with("&&")) && !is_quoted()
        || code_flags.iter().any(|flag| unquoted.ends_with(flag))
}
