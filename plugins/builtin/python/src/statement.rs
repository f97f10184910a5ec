//! Lowers Python's statements.

use ruff_python_ast::{self as ast, Expr, Pattern, Stmt};
use ruff_text_size::Ranged;
use sluice_flow::{Builder, Call, Node, Parameter, Repeat, ScopeKind};

#[derive(Default)]
pub struct Lowering {
    pub builder: Builder,
    /// For each open class, a variable name that no program can write, which holds the class.
    classes: Vec<String>,
}

/// Whether a test is `__name__ == "__main__"`.
fn is_main(test: &Expr) -> bool {
    let Expr::Compare(it) = test else { return false };
    it.left.as_name_expr().is_some_and(|name| name.id == "__name__")
        && matches!((&*it.ops, &*it.comparators), ([ast::CmpOp::Eq], [Expr::StringLiteral(name)]) if name.value == *"__main__")
}

impl Lowering {
    pub fn block(&mut self, statements: &[Stmt]) -> Node {
        Node::Block(statements.iter().map(|statement| self.statement(statement)).collect())
    }

    fn statement(&mut self, statement: &Stmt) -> Node {
        if !self.builder.descend(statement.start().to_u32()) {
            return Node::Unknown;
        }
        let node = self.lower(statement);
        self.builder.ascend();
        node
    }

    fn lower(&mut self, statement: &Stmt) -> Node {
        match statement {
            // A docstring, which would only be copied.
            Stmt::Expr(it) if it.value.is_string_literal_expr() => Node::Unknown,
            Stmt::Expr(it) => self.expression(&it.value),
            Stmt::Assign(it) => {
                let value = self.expression(&it.value);
                if let [target] = &it.targets[..] {
                    return self.assignment(target, value);
                }
                let mut nodes = vec![Node::assign(self.builder.declare("the value"), value)];
                for target in &it.targets {
                    let value = self.builder.name("the value");
                    nodes.push(self.assignment(target, value));
                }
                Node::Block(nodes)
            }
            Stmt::AugAssign(it) => {
                let old = self.expression(&it.target);
                let value =
                    Node::Chain(old.into(), vec![(crate::expression::operator(it.op), self.expression(&it.value))]);
                self.assignment(&it.target, value)
            }
            Stmt::AnnAssign(it) => {
                let annotation = self.expression(&it.annotation);
                let assignment = it.value.as_ref().map(|value| self.expression(value));
                Node::Block(vec![
                    annotation,
                    assignment.map_or(Node::Unknown, |value| self.assignment(&it.target, value)),
                ])
            }
            Stmt::TypeAlias(it) => {
                let mut nodes = self.bounds(it.type_params.as_deref());
                nodes.push(self.expression(&it.value));
                self.assignment(&it.name, Node::Opaque(nodes))
            }
            Stmt::FunctionDef(it) => self.function(it),
            Stmt::ClassDef(it) => self.class(it),
            Stmt::Import(it) => Node::Block(it.names.iter().map(|alias| self.import(alias)).collect()),
            Stmt::ImportFrom(it) => self.import_from(it),
            Stmt::Return(it) => Node::Return(self.optional(it.value.as_deref()).into()),
            Stmt::Raise(it) => {
                Node::Opaque(vec![self.optional(it.exc.as_deref()), self.optional(it.cause.as_deref()), Node::Leave])
            }
            Stmt::Break(_) => Node::Leave,
            Stmt::Assert(it) => Node::If(vec![(self.expression(&it.test), self.optional(it.msg.as_deref()))]),
            Stmt::Delete(it) => Node::Opaque(self.expressions(&it.targets)),
            Stmt::If(it) if is_main(&it.test) && it.elif_else_clauses.is_empty() => {
                Node::Main(self.block(&it.body).into())
            }
            Stmt::If(it) => {
                let mut arms = vec![(self.expression(&it.test), self.block(&it.body))];
                arms.extend(
                    it.elif_else_clauses.iter().map(|arm| (self.optional(arm.test.as_ref()), self.block(&arm.body))),
                );
                Node::If(arms)
            }
            Stmt::While(it) => {
                let how = Repeat::While(self.expression(&it.test));
                Node::Block(vec![Node::repeat(how, self.block(&it.body)), self.block(&it.orelse)])
            }
            Stmt::For(it) => {
                let how = Repeat::Each { of: self.expression(&it.iter), target: self.target(&it.target) };
                Node::Block(vec![Node::repeat(how, self.block(&it.body)), self.block(&it.orelse)])
            }
            Stmt::With(it) => {
                let mut nodes = Vec::new();
                for item in &it.items {
                    let value = self.expression(&item.context_expr);
                    nodes.push(match &item.optional_vars {
                        Some(target) => self.assignment(target, value),
                        None => value,
                    });
                }
                // Leaving calls `__exit__`, which for a process waits.
                let exit =
                    Call { callee: Node::Unknown, args: Vec::new(), keywords: Vec::new(), at: it.start().to_u32() };
                nodes.extend([self.block(&it.body), Node::Call(exit.into())]);
                Node::Block(nodes)
            }
            Stmt::Try(it) => {
                let mut nodes = vec![self.block(&it.body), self.block(&it.orelse)];
                for ast::ExceptHandler::ExceptHandler(handler) in &it.handlers {
                    let kind = self.optional(handler.type_.as_deref());
                    let body = vec![kind, self.capture(handler.name.as_ref()), self.block(&handler.body)];
                    nodes.push(Node::Handler(Node::Block(body).into()));
                }
                nodes.push(self.block(&it.finalbody));
                Node::Block(nodes)
            }
            Stmt::Match(it) => {
                let mut arms = vec![(self.expression(&it.subject), Node::Nothing)];
                for case in &it.cases {
                    let test = Node::Opaque(vec![self.pattern(&case.pattern), self.optional(case.guard.as_deref())]);
                    arms.push((test, self.block(&case.body)));
                }
                Node::If(arms)
            }
            Stmt::Global(it) => {
                it.names.iter().for_each(|name| self.builder.global(name));
                Node::Unknown
            }
            Stmt::Nonlocal(it) => {
                it.names.iter().for_each(|name| self.builder.nonlocal(name));
                Node::Unknown
            }
            Stmt::Pass(_) | Stmt::Continue(_) | Stmt::IpyEscapeCommand(_) => Node::Unknown,
        }
    }

    fn assignment(&mut self, target: &Expr, value: Node) -> Node {
        match target {
            Expr::Name(name) => self.bind(&name.id, value),
            _ => Node::assign(self.target(target), value),
        }
    }

    /// Assigns to a name, which in a class body is also a member of the class.
    fn bind(&mut self, name: &str, value: Node) -> Node {
        let assignment = Node::assign(self.builder.declare(name), value);
        match self.classes.last().filter(|_| self.builder.in_class_body()) {
            Some(class) => Node::assign(Node::member(self.builder.name(class), Node::text(name)), assignment),
            None => assignment,
        }
    }

    fn capture(&mut self, name: Option<&ast::Identifier>) -> Node {
        name.map_or(Node::Unknown, |name| self.bind(name, Node::Unknown))
    }

    fn import(&mut self, alias: &ast::Alias) -> Node {
        let at = alias.start().to_u32();
        let module = Node::Import(alias.name.as_str().into(), at);
        match (&alias.asname, alias.name.split_once('.')) {
            (Some(name), _) => self.bind(name, module),
            (None, Some((package, _))) => self.bind(package, Node::Block(vec![module, Node::Library(package.into())])),
            (None, None) => self.bind(&alias.name, module),
        }
    }

    fn import_from(&mut self, import: &ast::StmtImportFrom) -> Node {
        let module = ".".repeat(import.level as usize) + import.module.as_ref().map_or("", |module| module.as_str());
        let mut nodes = vec![Node::Import(module.as_str().into(), import.start().to_u32())];
        for alias in &import.names {
            let name = [module.as_str(), if module.ends_with('.') { "" } else { "." }, &alias.name].concat();
            nodes.push(match alias.name.as_str() {
                "*" => Node::ImportAll(module.as_str().into()),
                _ => self.bind(alias.asname.as_ref().unwrap_or(&alias.name), Node::Library(name.into())),
            });
        }
        Node::Block(nodes)
    }

    fn function(&mut self, def: &ast::StmtFunctionDef) -> Node {
        let mut nodes = self.bounds(def.type_params.as_deref());
        nodes.extend(def.decorator_list.iter().map(|decorator| self.expression(&decorator.expression)));
        let annotations = def.parameters.iter().filter_map(|parameter| parameter.annotation());
        nodes.extend(annotations.chain(def.returns.as_deref()).map(|annotation| self.expression(annotation)));

        let is_static = |decorator: &ast::Decorator| {
            decorator.expression.as_name_expr().is_some_and(|name| name.id == "staticmethod")
        };
        let is_method = self.builder.in_class_body() && !def.decorator_list.iter().any(is_static);
        let mut parameters = self.open_function(Some(&def.parameters));
        let mut body = self.block(&def.body);
        if let Some(class) =
            self.classes.last().filter(|_| is_method && def.parameters.iter_non_variadic_params().next().is_some())
        {
            body = Node::Block(vec![Node::assign(parameters.remove(0).target, self.builder.name(class)), body]);
        }
        let function = self.builder.close_function(parameters, body);
        nodes.push(self.bind(&def.name, function));
        Node::Block(nodes)
    }

    /// Opens a function's scope. Defaults belong to the scope around it.
    pub fn open_function(&mut self, parameters: Option<&ast::Parameters>) -> Vec<Parameter> {
        let all = || parameters.into_iter().flat_map(ast::Parameters::iter);
        let defaults: Vec<_> =
            all().map(|parameter| parameter.default().map(|default| self.expression(default))).collect();
        self.builder.open(ScopeKind::Function);
        let lower = |(parameter, default): (ast::AnyParameterRef, _)| {
            let target = self.builder.declare(parameter.name());
            let is_rest =
                parameters.and_then(|all| all.vararg.as_ref()).is_some_and(|rest| rest.name == *parameter.name());
            let target = if is_rest { Node::Spread(target.into()) } else { target };
            Parameter { keyword: Some(parameter.name().as_str().into()), target, default }
        };
        all().zip(defaults).map(lower).collect()
    }

    fn class(&mut self, def: &ast::StmtClassDef) -> Node {
        let mut nodes = self.bounds(def.type_params.as_deref());
        nodes.extend(def.decorator_list.iter().map(|decorator| self.expression(&decorator.expression)));
        nodes.extend(
            def.bases()
                .iter()
                .chain(def.keywords().iter().map(|keyword| &keyword.value))
                .map(|base| self.expression(base)),
        );

        let class = format!("class {}", def.start().to_u32());
        self.builder.open(ScopeKind::Block);
        nodes.push(Node::assign(self.builder.declare(&class), Node::Class));
        self.classes.push(class.clone());
        self.builder.open(ScopeKind::Class);
        nodes.extend([self.block(&def.body), self.builder.name(&class)]);
        self.builder.close();
        self.classes.pop();
        self.builder.close();
        self.bind(&def.name, Node::Block(nodes))
    }

    /// The expressions in type parameters, which can run like any others.
    fn bounds(&mut self, parameters: Option<&ast::TypeParams>) -> Vec<Node> {
        let all = parameters.into_iter().flat_map(|parameters| &parameters.type_params);
        let bounds = all.flat_map(|it| [it.as_type_var().and_then(|variable| variable.bound.as_deref()), it.default()]);
        bounds.flatten().map(|bound| self.expression(bound)).collect()
    }

    fn pattern(&mut self, pattern: &Pattern) -> Node {
        if !self.builder.descend(pattern.start().to_u32()) {
            return Node::Unknown;
        }
        let (name, inner): (_, Vec<&Pattern>) = match pattern {
            Pattern::MatchValue(_) | Pattern::MatchSingleton(_) => (None, Vec::new()),
            Pattern::MatchSequence(it) => (None, it.patterns.iter().collect()),
            Pattern::MatchOr(it) => (None, it.patterns.iter().collect()),
            Pattern::MatchMapping(it) => (it.rest.as_ref(), it.patterns.iter().collect()),
            Pattern::MatchClass(it) => (
                None,
                it.arguments
                    .patterns
                    .iter()
                    .chain(it.arguments.keywords.iter().map(|keyword| &keyword.pattern))
                    .collect(),
            ),
            Pattern::MatchStar(it) => (it.name.as_ref(), Vec::new()),
            Pattern::MatchAs(it) => (it.name.as_ref(), it.pattern.as_deref().into_iter().collect()),
        };
        let mut nodes = vec![self.capture(name)];
        nodes.extend(inner.into_iter().map(|inner| self.pattern(inner)));
        self.builder.ascend();
        Node::Opaque(nodes)
    }
}
