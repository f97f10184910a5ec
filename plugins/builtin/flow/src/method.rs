//! Calls of methods. The type of an owner is rarely known, so a method counts
//! by its name together with what is known of the owner.

use sluice_plugin::Capability;

use crate::api::{Encoding, Role};
use crate::call::{Arguments, PATH_OBJECT};
use crate::fold;
use crate::trace::Tracer;
use crate::tree::Node;
use crate::value::{Marks, Shape, Value};

impl<'a> Tracer<'a> {
    #[inline(never)]
    pub fn call_method(&mut self, place: &'a Node, owner: &Value, key: &Value, args: &Arguments) -> Value {
        let method = key.constant().unwrap_or_default();
        let callee = self.member(owner, key);
        if matches!(callee.shape, Shape::Function(_) | Shape::Object(_) | Shape::Resolver(_)) {
            return self.invoke(&callee, args);
        }
        if let Some(result) = self.forward(owner, &callee, method, args) {
            return result;
        }
        self.transfer(place, owner, method, args);

        if let Shape::Api(name) = &callee.shape {
            let role = (self.dialect.api)(name).role;
            if owner.api() == Some(PATH_OBJECT) && role != Role::Other {
                let mut args = args.clone();
                args.positional.insert(0, Value { shape: Shape::Plain, ..owner.clone() });
                return self.invoke(&Shape::Api(name.clone()).into(), &args);
            }
            // A module's function is not a method, whatever its name.
            let is_value = name.contains('(') || owner.text.is_some() || owner.marks != Marks::NONE;
            if role != Role::Other || !is_value {
                return self.invoke(&callee, args);
            }
        }
        let Some(result) = self.builtin_method(place, owner, method, args) else { return self.invoke(&callee, args) };
        if let Some(name) = callee.api().filter(|name| !name.contains('?')) {
            self.out.call(&name.into(), &args.positional, args.at);
        }
        result
    }

    /// JavaScript's ways to call a function through another.
    fn forward(&mut self, owner: &Value, callee: &Value, method: &str, args: &Arguments) -> Option<Value> {
        let role = |value: &Value| value.api().map_or(Role::Other, |name| (self.dialect.api)(name).role);
        let forwards = matches!(method, "call" | "apply" | "bind") && self.dialect.language == "javascript";
        if forwards
            && (matches!(owner.shape, Shape::Function(_)) || role(owner) != Role::Other && owner.marks == Marks::NONE)
        {
            return Some(match method {
                "call" => self.invoke(owner, &Arguments::of(args.from(1), args.at)),
                "apply" => {
                    let list = args.get(1);
                    let items: Vec<Value> =
                        list.elements().into_iter().map(|i| i.marked(list.marks.only(Marks::CODES))).collect();
                    self.invoke(owner, &Arguments::of(&items, args.at))
                }
                _ => owner.clone(),
            });
        }
        if method != "then" {
            return None;
        }
        // A promise is traced as the value that it will have.
        let result = self.call_back(&args.get(0), std::slice::from_ref(owner), args.at);
        self.call_back(&args.get(1), &[], args.at);
        Some(if matches!(args.get(0).shape, Shape::Plain) { callee.marks.into() } else { result })
    }

    /// Follows data that a method moves into or out of its owner.
    fn transfer(&mut self, place: &'a Node, owner: &Value, method: &str, args: &Arguments) {
        match method {
            "pipe" | "pipeTo" => self.send(method, &args.get(0), &owner.marks.into(), args.at),
            "write" | "writelines" | "end" | "send" | "sendall" | "sendto" | "sendfile" | "sendline"
            | "communicate" => {
                let data = args.get(0);
                self.send(method, owner, &data, args.at);
                if !owner.marks.has(Marks::PEER | Marks::INTERPRETER)
                    && owner.api().is_none_or(|name| name.contains('('))
                {
                    self.absorb(place, owner, data.marks);
                }
            }
            "emit" | "sendmail" | "send_message" | "storbinary" | "storlines" if owner.marks.has(Marks::PEER) => {
                self.check_leak(method, args);
            }
            "wait" | "waitpid" | "accept" | "join" if args.positional.is_empty() => self.effects.brakes = true,
            // Reading a child's output waits for it.
            "read" | "readlines" => self.effects.calls = true,
            // These names are `pathlib`'s alone, and path objects often come from where they cannot be traced.
            "read_text" | "read_bytes" | "write_text" | "write_bytes" => {
                self.out.capability(Some(Capability::Filesystem))
            }
            _ => {}
        }
    }

    /// The methods of strings, lists and maps.
    fn builtin_method(&mut self, place: &'a Node, owner: &Value, method: &str, args: &Arguments) -> Option<Value> {
        let first = args.get(0);
        let text =
            owner.text().filter(|_| !owner.api().is_some_and(|name| name.contains("pen(") || name.contains("Stream(")));
        Some(match (method, text) {
            (
                "append" | "push" | "add" | "extend" | "update" | "set" | "insert" | "unshift" | "attach"
                | "set_content",
                _,
            ) => {
                let added = if method == "extend" { first.elements() } else { args.positional.clone() };
                let grown = match owner.items() {
                    Some(items) if matches!(method, "append" | "push" | "extend") => {
                        Value::list([items, &added].concat())
                    }
                    _ => Value::from(owner.marks | (args.marks() - Marks::FOREIGN)),
                };
                let is_handle = matches!(owner.shape, Shape::Api(_));
                self.update(place, if is_handle { owner.clone().marked(grown.marks) } else { grown });
                Value::default()
            }
            ("decode", _) if first.text.is_some() => fold::decode(Encoding::Named, owner, &first),
            ("decode", None) if !args.positional.is_empty() => (owner.marks | first.marks).into(),
            ("decrypt" | "decompress", _) if first.text.is_some() => Marks::DECODED.into(),
            ("decrypt" | "decompress" | "encrypt", _) => first.marks.into(),
            ("toString" | "encode", Some(_)) if first.text().is_some_and(|to| matches!(to, "base64" | "hex")) => {
                (owner.marks - Marks::DECODED).into()
            }
            ("encode" | "decode" | "toString" | "as_posix", Some(text)) => Value::string(text, owner.marks),
            ("strip" | "trim", Some(text)) if args.positional.is_empty() => Value::string(text.trim(), owner.marks),
            ("lower" | "toLowerCase", Some(text)) => Value::string(&text.to_ascii_lowercase(), owner.marks),
            ("replace" | "replaceAll", Some(text)) => fold::replace(text, &first, &args.get(1)).marked(owner.marks),
            ("format", Some(text)) => fold::format(text, args).marked(owner.marks),
            ("join", Some(separator)) => fold::join(separator, &first),
            ("join", None) if owner.items().is_some() => fold::join(first.text().unwrap_or(","), owner),
            ("split", Some(text)) => fold::split(text, args.positional.first(), owner.marks),
            ("concat", Some(_)) => Value::concat(&[std::slice::from_ref(owner), &args.positional].concat()),
            ("concat", None) if owner.items().is_some() => Value::list([owner.elements(), first.elements()].concat()),
            ("reverse", _) if self.dialect.language == "javascript" => fold::reverse(owner),
            ("get", _) if matches!(owner.shape, Shape::Object(_)) => self.member(owner, &first),
            ("map" | "forEach" | "flatMap", _) if !matches!(first.shape, Shape::Plain) => {
                self.map(&first, owner, args.at)
            }
            ("filter", _) => {
                self.call_back(&first, &[owner.element()], args.at);
                (owner.marks - Marks::LISTED).into()
            }
            ("catch" | "finally", _) => {
                self.call_back(&first, &[], args.at);
                owner.clone()
            }
            ("on" | "once", _) if first.text() == Some("data") => {
                self.call_back(&args.get(1), &[(owner.marks - Marks::INTERPRETER).into()], args.at);
                owner.clone()
            }
            ("hexdigest" | "digest" | "startswith" | "endswith" | "startsWith" | "endsWith" | "includes", _) => {
                Value::default()
            }
            ("read", _) if owner.text.is_some() => self.contents(owner),
            // These give all of their owner, so they keep even the marks that a part would lose.
            (
                "read" | "readlines" | "getvalue" | "encode" | "decode" | "toString" | "strip" | "trim" | "items"
                | "copy",
                _,
            ) => owner.marks.into(),
            _ => return None,
        })
    }
}
