//! Variables, objects and library names: reading them, and assigning to them.

use std::rc::Rc;

use crate::api::Role;
use crate::trace::Tracer;
use crate::tree::{Node, Offset};
use crate::value::{HOME, Marks, SELF, Shape, Value};

/// Longer dotted names, and more fields than this in one object, are not followed.
const MAX_NAME: usize = 120;
const MAX_FIELDS: usize = 128;

#[derive(Default)]
pub struct Object {
    pub fields: Vec<(Rc<str>, Value)>,
    pub is_class: bool,
}

impl<'a> Tracer<'a> {
    pub fn load(&mut self, id: u32) -> Value {
        if let Some(value) = &self.variables[id as usize] {
            if value.marks.has(Marks::LISTED | Marks::ABOUT_LISTED) {
                self.looks += 1;
                self.unfiltered &= !self.testing;
            }
            let is_outer =
                |(function, _): &(u32, Value)| !self.program.functions[*function as usize].locals.contains(&id);
            let is_shared = value.text() == Some("") && self.stack.last().is_some_and(is_outer);
            return if is_shared { value.clone().shared() } else { value.clone() };
        }
        let variable = &self.program.variables[id as usize];
        if variable.declared && !self.stack.is_empty() {
            // The function runs later than it is traced, when the variable has a value.
            self.effects.early = true;
            return Value::default();
        }
        if &*variable.name == "this" && self.receiver != Marks::NONE {
            return self.receiver.into();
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
        api(bare).role == Role::Other
            && (differs(name, &any) || api(name).role == Role::Fetch && matches!(bare, "get" | "post" | "put"))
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
            (Shape::Object(id), _, Some(key)) => match self.field(*id, key) {
                Some(value) if !self.stack.is_empty() => value.shared(),
                value => value.unwrap_or_else(|| inherited.into()),
            },
            (Shape::List(items), Shape::Int(index @ 0..), _) if (*index as u64) < items.len() as u64 => {
                items[*index as usize].clone()
            }
            (Shape::List(_), _, None) => owner.element(),
            (shape, _, key) => {
                match key.and_then(|key| (self.dialect.universal)(key, matches!(shape, Shape::Function(_)))) {
                    Some(name) => self.api(name.into()),
                    None => inherited.into(),
                }
            }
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

    pub fn object(&mut self, fields: &'a [(Node, Node)]) -> Value {
        let (id, mut marks) = (self.allocate(false), Marks::NONE);
        for (key, value) in fields {
            let (key, value) = (self.eval(key), self.eval(value));
            // A credential in a header is how a program logs in.
            match key.text() {
                Some("headers") => {}
                Some("auth") if self.dialect.language == "javascript" => marks |= value.marks - Marks::SETTINGS,
                _ => marks |= value.marks,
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
                    (_, Some(key)) if key.starts_with("on") && matches!(value.shape, Shape::Function(_)) => {
                        self.call_back(&value, &[owner.marks.into()], 0);
                    }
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
