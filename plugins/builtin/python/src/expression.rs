//! Lowers Python's expressions. The parser has already put names in NFKC form, as CPython does.

use ruff_python_ast::{self as ast, Expr};
use ruff_text_size::Ranged;
use sluice_flow::{Call, Node, Operator, Repeat, ScopeKind};

use crate::statement::Lowering;

pub fn operator(operator: ast::Operator) -> Operator {
    match operator {
        ast::Operator::Add => Operator::Add,
        ast::Operator::Mod => Operator::Percent,
        ast::Operator::Div => Operator::Slash,
        ast::Operator::Pow => Operator::Power,
        _ => Operator::Other,
    }
}

impl Lowering {
    pub fn expression(&mut self, expression: &Expr) -> Node {
        if !self.builder.descend(expression.start().to_u32()) {
            return Node::Unknown;
        }
        let node = self.lower_expression(expression);
        self.builder.ascend();
        node
    }

    pub fn expressions(&mut self, expressions: &[Expr]) -> Vec<Node> {
        expressions.iter().map(|expression| self.expression(expression)).collect()
    }

    pub fn optional(&mut self, expression: Option<&Expr>) -> Node {
        expression.map_or(Node::Nothing, |expression| self.expression(expression))
    }

    /// Lowers what is assigned to, and declares its names. Only brackets nest here, and those are counted already.
    pub fn target(&mut self, target: &Expr) -> Node {
        match target {
            Expr::Name(it) => self.builder.declare(&it.id),
            Expr::Tuple(ast::ExprTuple { elts, .. }) | Expr::List(ast::ExprList { elts, .. }) => {
                Node::List(elts.iter().map(|element| self.target(element)).collect())
            }
            Expr::Starred(it) => Node::Spread(self.target(&it.value).into()),
            _ => self.expression(target),
        }
    }

    fn lower_expression(&mut self, expression: &Expr) -> Node {
        match expression {
            Expr::Name(it) => self.builder.name(&it.id),
            Expr::Attribute(it) => Node::member(self.expression(&it.value), Node::text(&it.attr)),
            Expr::Subscript(it) => self.subscript(it),
            Expr::Call(it) => self.call(it),
            Expr::StringLiteral(it) => Node::text(it.value.to_str()),
            Expr::BytesLiteral(it) => Node::text(&String::from_utf8_lossy(&it.value.bytes().collect::<Vec<u8>>())),
            Expr::FString(it) => {
                let mut parts = Vec::new();
                for part in &it.value {
                    match part {
                        ast::FStringPart::Literal(literal) => parts.push(Node::text(literal)),
                        ast::FStringPart::FString(string) => parts.push(self.template(&string.elements)),
                    }
                }
                Node::Template(parts)
            }
            Expr::TString(it) => Node::Opaque(it.value.iter().map(|string| self.template(&string.elements)).collect()),
            Expr::NumberLiteral(it) => it.value.as_int().and_then(ast::Int::as_i64).map_or(Node::Unknown, Node::Int),
            Expr::BooleanLiteral(it) => Node::Int(it.value.into()),
            Expr::NoneLiteral(_) => Node::Nothing,
            Expr::BinOp(it) => self.chain(it),
            Expr::BoolOp(it) => Node::Either(self.expressions(&it.values)),
            Expr::UnaryOp(it) => Node::Opaque(vec![self.expression(&it.operand)]),
            Expr::Compare(it) => {
                Node::Opaque(vec![self.expression(&it.left), Node::Opaque(self.expressions(&it.comparators))])
            }
            Expr::If(it) => Node::If(vec![
                (self.expression(&it.test), self.expression(&it.body)),
                (Node::Nothing, self.expression(&it.orelse)),
            ]),
            Expr::Named(it) => {
                let target = it.target.as_name_expr().map_or(Node::Unknown, |name| self.builder.hoist(&name.id));
                Node::assign(target, self.expression(&it.value))
            }
            Expr::Lambda(it) => {
                let parameters = self.open_function(it.parameters.as_deref());
                let body = Node::Result(self.expression(&it.body).into());
                self.builder.close_function(parameters, body)
            }
            Expr::List(ast::ExprList { elts, .. })
            | Expr::Tuple(ast::ExprTuple { elts, .. })
            | Expr::Set(ast::ExprSet { elts, .. }) => Node::List(self.expressions(elts)),
            Expr::Dict(it) => Node::Object(
                it.items.iter().map(|item| (self.optional(item.key.as_ref()), self.expression(&item.value))).collect(),
            ),
            Expr::ListComp(it) => self.comprehension(&it.generators, None, &it.elt),
            Expr::SetComp(it) => self.comprehension(&it.generators, None, &it.elt),
            Expr::Generator(it) => self.comprehension(&it.generators, None, &it.elt),
            Expr::DictComp(it) => Node::Slice(self.comprehension(&it.generators, it.key.as_deref(), &it.value).into()),
            Expr::Starred(it) => Node::Spread(self.expression(&it.value).into()),
            Expr::Await(it) => Node::Await(self.expression(&it.value).into()),
            Expr::Yield(it) => Node::Return(Node::Slice(self.optional(it.value.as_deref()).into()).into()),
            Expr::YieldFrom(it) => Node::Return(self.expression(&it.value).into()),
            Expr::Slice(it) => {
                Node::Opaque([&it.lower, &it.upper, &it.step].map(|part| self.optional(part.as_deref())).into())
            }
            Expr::EllipsisLiteral(_) | Expr::IpyEscapeCommand(_) => Node::Unknown,
        }
    }

    fn call(&mut self, call: &ast::ExprCall) -> Node {
        let (callee, args) = (self.expression(&call.func), self.expressions(&call.arguments.args));
        let keyword =
            |it: &ast::Keyword| (it.arg.as_ref().map_or("", |name| name.as_str()).into(), self.expression(&it.value));
        let keywords = call.arguments.keywords.iter().map(keyword).collect();
        Node::Call(Box::new(Call { callee, args, keywords, at: call.start().to_u32() }))
    }

    fn subscript(&mut self, subscript: &ast::ExprSubscript) -> Node {
        let (owner, key) = (self.expression(&subscript.value), self.expression(&subscript.slice));
        let Expr::Slice(slice) = &*subscript.slice else { return Node::member(owner, key) };
        let step =
            slice.step.as_ref().and_then(|step| step.as_unary_op_expr()).filter(|step| step.op == ast::UnaryOp::USub);
        let step = step.and_then(|step| step.operand.as_number_literal_expr()?.value.as_int()?.as_u8());
        let is_reversal = step == Some(1) && slice.lower.is_none() && slice.upper.is_none();
        Node::Block(vec![key, if is_reversal { Node::Reversed(owner.into()) } else { Node::Slice(owner.into()) }])
    }

    /// Flattens `a + b + c`, which the parser nests as deeply as it is long.
    fn chain(&mut self, mut last: &ast::ExprBinOp) -> Node {
        let mut links = vec![last];
        while let Expr::BinOp(left) = &*last.left {
            last = left;
            links.push(left);
        }
        self.builder.chain(links.len(), last.start().to_u32());
        let first = self.expression(&last.left);
        Node::Chain(
            first.into(),
            links.iter().rev().map(|link| (operator(link.op), self.expression(&link.right))).collect(),
        )
    }

    fn template(&mut self, elements: &ast::InterpolatedStringElements) -> Node {
        let part = |element: &ast::InterpolatedStringElement| match element {
            ast::InterpolatedStringElement::Literal(literal) => Node::text(&literal.value),
            ast::InterpolatedStringElement::Interpolation(it) => {
                let value = self.expression(&it.expression);
                match &it.format_spec {
                    Some(spec) => Node::Block(vec![self.template(&spec.elements), Node::Slice(value.into())]),
                    None if it.conversion == ast::ConversionFlag::Repr => {
                        Node::Template(vec![Node::text("'"), value, Node::text("'")])
                    }
                    None => value,
                }
            }
        };
        Node::Template(elements.iter().map(part).collect())
    }

    fn comprehension(&mut self, generators: &[ast::Comprehension], key: Option<&Expr>, element: &Expr) -> Node {
        let Some((generator, inner)) = generators.split_first() else {
            return Node::Block(vec![self.optional(key), self.expression(element)]);
        };
        if !self.builder.descend(generator.start().to_u32()) {
            return Node::Unknown;
        }
        let of = self.expression(&generator.iter);
        self.builder.open(ScopeKind::Block);
        let how = Repeat::Each { target: self.target(&generator.target), of };
        let mut body = self.comprehension(inner, key, element);
        if !generator.ifs.is_empty() {
            body = Node::If(vec![(Node::Opaque(self.expressions(&generator.ifs)), Node::Slice(body.into()))]);
        }
        self.builder.close();
        self.builder.ascend();
        Node::repeat(how, body)
    }
}
