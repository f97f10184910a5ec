//! Library functions that act on nothing outside the program.

use crate::api::Role;
use crate::call::{Arguments, PATH_OBJECT};
use crate::fold;
use crate::trace::Tracer;
use crate::tree::Offset;
use crate::value::{HOME, Marks, Shape, Value, marks_of};

impl Tracer<'_> {
    /// Works out the result of a function that only computes, or calls what it is given.
    pub fn compute(&mut self, role: Role, args: &Arguments) -> Option<Value> {
        let (first, at) = (args.get(0), args.at);
        Some(match role {
            Role::Same if first.text.is_some() => Value { shape: Shape::Plain, ..first },
            Role::Iterate if args.positional.len() == 2 && first.api() == Some("int") => Shape::Range(i64::MAX).into(),
            Role::Same | Role::Iterate => first,
            Role::Derive => args.marks().into(),
            Role::Decode(encoding) => fold::decode(encoding, &first, &args.get(1)),
            Role::Expand if first.text.is_some() => Marks::DECODED.into(),
            Role::Expand => first.marks.into(),
            Role::Characters => fold::characters(&args.positional),
            Role::JoinPath => fold::join_path(&args.positional),
            Role::Path | Role::HomePath => {
                let path = if role == Role::Path {
                    fold::join_path(&args.positional)
                } else {
                    Value::string(HOME, Marks::NONE)
                };
                Value { shape: Shape::Api(PATH_OBJECT.into()), ..path }
            }
            Role::Split => fold::split_command(&first, false),
            Role::Unsplit => fold::join(" ", &first),
            Role::GetMember => self.member(&first, &args.get(1)),
            Role::GetVariable if first.text() == Some("HOME") => Value::string(HOME, Marks::NONE),
            Role::GetVariable => Value::default(),
            Role::Range => Shape::Range(match (&first.shape, &args.get(1).shape, args.positional.len()) {
                (Shape::Int(count), _, 1) => *count,
                (Shape::Int(from), Shape::Int(to), 2) => to.saturating_sub(*from),
                (_, _, 0) => i64::MAX,
                _ => 0,
            })
            .into(),
            Role::Map => self.map(&first, &args.get(1), at),
            Role::Apply => {
                if args.all().nth(1).is_some() {
                    self.invoke(&first, &Arguments { positional: args.from(1).to_vec(), open: true, ..args.clone() });
                }
                first
            }
            Role::Interval => {
                let outer = self.effects.begin();
                self.invoke(&first, &Arguments::of(&[], at));
                // A timer with a real pause is how programs poll.
                if matches!(args.get(1).shape, Shape::Int(..=10)) || args.positional.len() == 1 {
                    self.check_loop(i64::MAX);
                }
                self.effects.end(outer);
                Value::default()
            }
            Role::Promise => {
                let promise = self.allocate(false);
                self.call_back(&first, &[Shape::Resolver(promise).into()], at);
                self.field(promise, "").map_or(Marks::NONE, |settled| settled.marks).into()
            }
            Role::Pipeline => {
                let mut flowing = first;
                for next in args.from(1) {
                    self.send("pipeline", next, &flowing, at);
                    flowing = flowing.marks.into();
                }
                self.call_callbacks(Marks::NONE, args);
                Value::default()
            }
            _ => return None,
        })
    }

    /// Calls `function` with the elements of `list`.
    pub fn map(&mut self, function: &Value, list: &Value, at: Offset) -> Value {
        let is_short = list.items().is_some_and(|items| items.len() <= 16) && self.has_time(self.steps);
        let items = if is_short { list.elements() } else { vec![list.element()] };
        let codes = list.marks.only(Marks::CODES);
        let results: Vec<Value> =
            items.into_iter().map(|item| self.call_back(function, &[item.marked(codes)], at)).collect();
        if is_short { Value::list(results) } else { marks_of(&results).into() }
    }
}
