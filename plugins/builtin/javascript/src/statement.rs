//! Lowers statements.

use oxc_ast::ast::{self, Declaration, Statement};
use oxc_span::GetSpan;
use sluice_flow::{Builder, Node, Repeat, ScopeKind};

#[derive(Default)]
pub struct Lowering {
    pub builder: Builder,
}

/// Imports and function declarations take effect before the rest of their block.
fn is_hoisted(statement: &Statement) -> bool {
    match statement {
        Statement::ImportDeclaration(_) | Statement::FunctionDeclaration(_) => true,
        Statement::ExportDeclaration(it) => matches!(it.declaration, Declaration::FunctionDeclaration(_)),
        _ => false,
    }
}

impl Lowering {
    pub fn statements(&mut self, statements: &[Statement]) -> Node {
        let (first, then) =
            (statements.iter().filter(|it| is_hoisted(it)), statements.iter().filter(|it| !is_hoisted(it)));
        Node::Block(first.chain(then).map(|statement| self.statement(statement)).collect())
    }

    pub fn scoped(&mut self, lower: impl FnOnce(&mut Self) -> Node) -> Node {
        self.builder.open(ScopeKind::Block);
        let node = lower(self);
        self.builder.close();
        node
    }

    pub fn block(&mut self, statements: &[Statement]) -> Node {
        self.scoped(|this| this.statements(statements))
    }

    fn statement(&mut self, statement: &Statement) -> Node {
        if !self.builder.descend(statement.span().start) {
            return Node::Unknown;
        }
        let node = self.lower(statement);
        self.builder.ascend();
        node
    }

    fn lower(&mut self, statement: &Statement) -> Node {
        match statement {
            Statement::ExpressionStatement(it) => self.expression(&it.expression),
            Statement::BlockStatement(it) => self.block(&it.body),
            Statement::LabeledStatement(it) => self.statement(&it.body),
            Statement::WithStatement(it) => Node::Block(vec![self.expression(&it.object), self.statement(&it.body)]),
            Statement::ReturnStatement(it) => Node::Return(self.optional(it.argument.as_ref()).into()),
            Statement::ThrowStatement(it) => Node::Opaque(vec![self.expression(&it.argument), Node::Leave]),
            Statement::BreakStatement(_) => Node::Leave,
            Statement::ContinueStatement(_) | Statement::DebuggerStatement(_) | Statement::EmptyStatement(_) => {
                Node::Unknown
            }
            Statement::IfStatement(it) => self.choice(it),
            Statement::SwitchStatement(it) => self.scoped(|this| {
                let mut arms = vec![(this.expression(&it.discriminant), Node::Nothing)];
                arms.extend(
                    it.cases.iter().map(|case| (this.optional(case.test.as_ref()), this.statements(&case.consequent))),
                );
                Node::If(arms)
            }),
            Statement::TryStatement(it) => {
                let mut nodes = vec![self.block(&it.block.body)];
                if let Some(handler) = &it.handler {
                    nodes.push(self.scoped(|this| {
                        let error = handler.param.as_ref().map_or(Node::Unknown, |it| this.binding(&it.pattern, false));
                        Node::Handler(
                            Node::Block(vec![Node::assign(error, Node::Unknown), this.block(&handler.body.body)])
                                .into(),
                        )
                    }));
                }
                nodes.extend(it.finalizer.as_ref().map(|block| self.block(&block.body)));
                Node::Block(nodes)
            }
            Statement::WhileStatement(it) => {
                Node::repeat(Repeat::While(self.expression(&it.test)), self.statement(&it.body))
            }
            Statement::DoWhileStatement(it) => {
                Node::repeat(Repeat::While(self.expression(&it.test)), self.statement(&it.body))
            }
            Statement::ForStatement(it) => self.scoped(|this| {
                let init = match &it.init {
                    Some(ast::ForStatementInit::VariableDeclaration(variables)) => this.variables(variables),
                    init => this.optional(init.as_ref().and_then(|init| init.as_expression())),
                };
                let test = it.test.as_ref().map_or(Node::Int(1), |test| this.expression(test));
                // The update goes first, so that the body does not take a counter for its first value.
                let body = Node::Block(vec![this.optional(it.update.as_ref()), this.statement(&it.body)]);
                Node::Block(vec![init, Node::repeat(Repeat::While(test), body)])
            }),
            Statement::ForOfStatement(it) => {
                let of = self.expression(&it.right);
                self.each(&it.left, of, &it.body)
            }
            Statement::ForInStatement(it) => {
                let of = Node::Opaque(vec![self.expression(&it.right)]);
                self.each(&it.left, of, &it.body)
            }
            oxc_ast::match_declaration!(Statement) => self.declaration(statement.to_declaration()),
            oxc_ast::match_module_declaration!(Statement) => self.module_declaration(statement.to_module_declaration()),
        }
    }

    /// Flattens `else if`, which the parser nests as deeply as it is long.
    fn choice(&mut self, mut it: &ast::IfStatement) -> Node {
        let mut arms = Vec::new();
        loop {
            arms.push((self.expression(&it.test), self.statement(&it.consequent)));
            match &it.alternate {
                Some(Statement::IfStatement(next)) => it = next,
                last => {
                    arms.extend(last.as_ref().map(|last| (Node::Nothing, self.statement(last))));
                    return Node::If(arms);
                }
            }
        }
    }

    fn each(&mut self, left: &ast::ForStatementLeft, of: Node, body: &Statement) -> Node {
        self.scoped(|this| {
            let target = match left {
                ast::ForStatementLeft::VariableDeclaration(it) => match it.declarations.first() {
                    Some(first) => {
                        let target = this.binding(&first.id, it.kind.is_var());
                        this.with_default(target, first.init.as_ref())
                    }
                    None => Node::Unknown,
                },
                _ => this.target(left.to_assignment_target()),
            };
            Node::repeat(Repeat::Each { target, of }, this.statement(body))
        })
    }
}
