//! Lowers declarations, functions and classes. Types are dropped, as they are before a program runs.

use oxc_ast::ast::{self, ClassElement, Declaration, ImportDeclarationSpecifier as Specifier, ModuleDeclaration};
use sluice_flow::{Node, Parameter, ScopeKind};

use crate::statement::Lowering;

fn import(source: &ast::StringLiteral) -> Node {
    Node::Import(source.value.as_str().into(), source.span.start)
}

impl Lowering {
    pub fn declaration(&mut self, declaration: &Declaration) -> Node {
        match declaration {
            // `declare const require: any` describes a global; it does not hide it.
            _ if declaration.declare() => Node::Unknown,
            Declaration::VariableDeclaration(it) => self.variables(it),
            Declaration::FunctionDeclaration(it) if it.body.is_some() => {
                let function = self.function(it);
                self.named(it.id.as_ref(), function)
            }
            Declaration::ClassDeclaration(it) => {
                let class = self.class(it);
                self.named(it.id.as_ref(), class)
            }
            Declaration::TSEnumDeclaration(it) => {
                let member =
                    |it: &ast::TSEnumMember| (Node::text(&it.id.static_name()), self.optional(it.initializer.as_ref()));
                let members = Node::Object(it.body.members.iter().map(member).collect());
                self.named(Some(&it.id), members)
            }
            Declaration::TSNamespaceDeclaration(outer) => {
                let mut it = &**outer;
                loop {
                    match &it.body {
                        ast::TSNamespaceDeclarationBody::TSNamespaceDeclaration(inner) => it = inner,
                        ast::TSNamespaceDeclarationBody::TSModuleBlock(block) => return self.block(&block.body),
                    }
                }
            }
            Declaration::TSImportEqualsDeclaration(it) if it.import_kind.is_value() => {
                let value = match &it.module_reference {
                    ast::TSModuleReference::ExternalModuleReference(module) => import(&module.expression),
                    ast::TSModuleReference::IdentifierReference(name) => self.builder.name(&name.name),
                    ast::TSModuleReference::QualifiedName(name) => match &name.left {
                        ast::TSTypeName::IdentifierReference(owner) => {
                            Node::member(self.builder.name(&owner.name), Node::text(&name.right.name))
                        }
                        _ => Node::Unknown,
                    },
                };
                self.named(Some(&it.id), value)
            }
            _ => Node::Unknown,
        }
    }

    pub fn module_declaration(&mut self, declaration: &ModuleDeclaration) -> Node {
        use ast::ExportDefaultDeclarationKind as Default;
        match declaration {
            ModuleDeclaration::ImportDeclaration(it) if it.import_kind.is_value() => self.imports(it),
            ModuleDeclaration::ExportAllDeclaration(it) if it.export_kind.is_value() => import(&it.source),
            ModuleDeclaration::ExportFromDeclaration(it) if it.export_kind.is_value() => import(&it.source),
            ModuleDeclaration::ExportDeclaration(it) => self.declaration(&it.declaration),
            ModuleDeclaration::TSExportAssignment(it) => self.expression(&it.expression),
            ModuleDeclaration::ExportDefaultDeclaration(it) => {
                let (name, value) = match &it.declaration {
                    Default::FunctionDeclaration(it) => (it.id.as_ref(), self.function(it)),
                    Default::ClassDeclaration(it) => (it.id.as_ref(), self.class(it)),
                    other => (None, self.optional(other.as_expression())),
                };
                self.named(name, value)
            }
            _ => Node::Unknown,
        }
    }

    fn imports(&mut self, declaration: &ast::ImportDeclaration) -> Node {
        let mut nodes = vec![import(&declaration.source)];
        for specifier in declaration.specifiers.iter().flatten() {
            let module = import(&declaration.source);
            nodes.push(match specifier {
                Specifier::ImportSpecifier(it) if it.import_kind.is_type() => continue,
                Specifier::ImportSpecifier(it) => {
                    self.named(Some(&it.local), Node::member(module, Node::text(&it.imported.name())))
                }
                _ => self.named(Some(specifier.local()), module),
            });
        }
        Node::Block(nodes)
    }

    fn named(&mut self, name: Option<&ast::BindingIdentifier>, value: Node) -> Node {
        match name {
            Some(name) => Node::assign(self.builder.declare(&name.name), value),
            None => value,
        }
    }

    pub fn variables(&mut self, declaration: &ast::VariableDeclaration) -> Node {
        let is_var = declaration.kind.is_var();
        let variable = |it: &ast::VariableDeclarator| {
            let target = self.binding(&it.id, is_var);
            // A bare `var x` leaves the value that `x` has.
            if is_var && it.init.is_none() {
                Node::Unknown
            } else {
                Node::assign(target, self.optional(it.init.as_ref()))
            }
        };
        Node::Block(declaration.declarations.iter().map(variable).collect())
    }

    pub fn function(&mut self, function: &ast::Function) -> Node {
        self.builder.open(ScopeKind::Function);
        let parameters = self.parameters(&function.params);
        let body = function.body.as_ref().map_or(Node::Unknown, |body| self.statements(&body.statements));
        self.builder.close_function(parameters, body)
    }

    /// A function expression's name is visible inside it only.
    pub fn function_expression(&mut self, function: &ast::Function) -> Node {
        self.scoped(|this| {
            let value = this.function(function);
            this.named(function.id.as_ref(), value)
        })
    }

    pub fn arrow(&mut self, arrow: &ast::ArrowFunctionExpression) -> Node {
        self.builder.open(ScopeKind::Function);
        let parameters = self.parameters(&arrow.params);
        let body = match &arrow.body {
            ast::ArrowFunctionBody::FunctionBody(body) => self.statements(&body.statements),
            body => Node::Result(self.optional(body.as_expression()).into()),
        };
        self.builder.close_function(parameters, body)
    }

    fn parameters(&mut self, parameters: &ast::FormalParameters) -> Vec<Parameter> {
        let mut all = Vec::new();
        for it in &parameters.items {
            let mut default = it.initializer.as_ref().map(|default| self.expression(default));
            if !it.decorators.is_empty() {
                default = Some(Node::Block(vec![self.decorators(&it.decorators), default.unwrap_or(Node::Unknown)]));
            }
            all.push(Parameter { keyword: None, target: self.binding(&it.pattern, false), default });
        }
        if let Some(it) = &parameters.rest {
            let target = Node::Spread(self.binding(&it.rest.argument, false).into());
            all.push(Parameter { keyword: None, target, default: Some(self.decorators(&it.decorators)) });
        }
        all
    }

    fn decorators(&mut self, decorators: &[ast::Decorator]) -> Node {
        Node::Opaque(decorators.iter().map(|decorator| self.expression(&decorator.expression)).collect())
    }

    /// In a class, `this` is a variable that holds the class, which stands for its instances.
    pub fn class(&mut self, class: &ast::Class) -> Node {
        let mut nodes = vec![self.decorators(&class.decorators), self.optional(class.heritage_expression())];
        self.builder.open(ScopeKind::Block);
        let this = Node::assign(self.builder.declare("this"), Node::Class);
        nodes.push(self.named(class.id.as_ref(), this));
        for element in &class.body.body {
            let (decorators, key, value) = match element {
                ClassElement::MethodDefinition(it) => (&it.decorators, &it.key, self.function(&it.value)),
                ClassElement::PropertyDefinition(it) => (&it.decorators, &it.key, self.optional(it.value.as_ref())),
                ClassElement::AccessorProperty(it) => (&it.decorators, &it.key, self.optional(it.value.as_ref())),
                ClassElement::StaticBlock(it) => {
                    nodes.push(self.block(&it.body));
                    continue;
                }
                ClassElement::TSIndexSignature(_) => continue,
            };
            nodes.push(self.decorators(decorators));
            nodes.push(Node::assign(Node::member(self.builder.name("this"), self.key(key)), value));
        }
        nodes.push(self.builder.name("this"));
        self.builder.close();
        Node::Block(nodes)
    }
}
