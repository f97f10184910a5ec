//! Lowers expressions.

use oxc_ast::ast::{self, AssignmentOperator, BinaryOperator, Expression, MemberExpression, UnaryOperator};
use oxc_span::GetSpan;
use sluice_flow::{Call, Node, Operator};

use crate::statement::Lowering;

fn call(callee: Node, args: Vec<Node>, at: u32) -> Node {
    Node::Call(Box::new(Call { callee, args, keywords: Vec::new(), at }))
}

impl Lowering {
    pub fn expression(&mut self, expression: &Expression) -> Node {
        if !self.builder.descend(expression.span().start) {
            return Node::Unknown;
        }
        let node = self.lower_expression(expression);
        self.builder.ascend();
        node
    }

    pub fn optional(&mut self, expression: Option<&Expression>) -> Node {
        expression.map_or(Node::Nothing, |expression| self.expression(expression))
    }

    fn lower_expression(&mut self, expression: &Expression) -> Node {
        match expression {
            Expression::Identifier(it) if it.name == "undefined" => Node::Nothing,
            Expression::Identifier(it) => self.builder.name(&it.name),
            Expression::ThisExpression(_) => self.builder.name("this"),
            Expression::ImportMeta(_) => Node::Library("import.meta".into()),
            oxc_ast::match_member_expression!(Expression) => self.member(expression.to_member_expression()),
            Expression::StringLiteral(it) => Node::text(&it.value),
            Expression::TemplateLiteral(it) => self.template(it),
            Expression::NumericLiteral(it) if it.value == (it.value as i64) as f64 => Node::Int(it.value as i64),
            Expression::BooleanLiteral(it) => Node::Int(it.value.into()),
            Expression::NullLiteral(_) => Node::Nothing,
            Expression::CallExpression(it) => self.call(&it.callee, &it.arguments, it.span.start),
            Expression::NewExpression(it) => self.call(&it.callee, &it.arguments, it.span.start),
            Expression::TaggedTemplateExpression(it) => {
                call(self.expression(&it.tag), vec![self.template(&it.quasi)], it.span.start)
            }
            Expression::ImportExpression(it) => {
                let args = [Some(&it.source), it.options.as_ref()]
                    .into_iter()
                    .flatten()
                    .map(|arg| self.expression(arg))
                    .collect();
                call(Node::Library("import".into()), args, it.span.start)
            }
            Expression::ChainExpression(it) => match &it.expression {
                ast::ChainElement::CallExpression(it) => self.call(&it.callee, &it.arguments, it.span.start),
                ast::ChainElement::TSNonNullExpression(it) => self.expression(&it.expression),
                member => self.member(member.to_member_expression()),
            },
            Expression::ArrayExpression(it) => {
                let element = |element: &ast::ArrayExpressionElement| match element {
                    ast::ArrayExpressionElement::SpreadElement(it) => {
                        Node::Spread(self.expression(&it.argument).into())
                    }
                    _ => self.optional(element.as_expression()),
                };
                Node::List(it.elements.iter().map(element).collect())
            }
            Expression::ObjectExpression(it) => {
                let field = |field: &ast::ObjectPropertyKind| match field {
                    ast::ObjectPropertyKind::ObjectProperty(it) => (self.key(&it.key), self.expression(&it.value)),
                    ast::ObjectPropertyKind::SpreadProperty(it) => (Node::Unknown, self.expression(&it.argument)),
                };
                Node::Object(it.properties.iter().map(field).collect())
            }
            Expression::FunctionExpression(it) => self.function_expression(it),
            Expression::ArrowFunctionExpression(it) => self.arrow(it),
            Expression::ClassExpression(it) => self.class(it),
            Expression::AssignmentExpression(it) => self.assignment(it),
            Expression::UpdateExpression(it) => Node::assign(self.simple_target(&it.argument), Node::Unknown),
            Expression::BinaryExpression(it) => self.chain(it),
            Expression::LogicalExpression(it) => self.either(it),
            Expression::ConditionalExpression(it) => self.conditional(it),
            Expression::UnaryExpression(it) => match (it.operator, self.expression(&it.argument)) {
                (UnaryOperator::LogicalNot, Node::Int(number)) => Node::Int((number == 0).into()),
                (_, operand) => Node::Opaque(vec![operand]),
            },
            Expression::PrivateInExpression(it) => Node::Opaque(vec![self.expression(&it.right)]),
            Expression::SequenceExpression(it) => {
                Node::Block(it.expressions.iter().map(|it| self.expression(it)).collect())
            }
            Expression::AwaitExpression(it) => Node::Await(self.expression(&it.argument).into()),
            Expression::YieldExpression(it) => {
                Node::Return(Node::Slice(self.optional(it.argument.as_ref()).into()).into())
            }
            Expression::JSXElement(it) => self.markup(&it.opening_element.attributes, &it.children, it.span.start),
            Expression::JSXFragment(it) => self.markup(&[], &it.children, it.span.start),
            Expression::ParenthesizedExpression(_)
            | Expression::TSAsExpression(_)
            | Expression::TSSatisfiesExpression(_)
            | Expression::TSTypeAssertion(_)
            | Expression::TSNonNullExpression(_)
            | Expression::TSInstantiationExpression(_) => self.expression(expression.get_inner_expression()),
            Expression::NumericLiteral(_)
            | Expression::BigIntLiteral(_)
            | Expression::RegExpLiteral(_)
            | Expression::Super(_)
            | Expression::NewTarget(_)
            | Expression::V8IntrinsicExpression(_) => Node::Unknown,
        }
    }

    pub fn member(&mut self, member: &MemberExpression) -> Node {
        let owner = self.expression(member.object());
        let key = match member {
            MemberExpression::StaticMemberExpression(it) => Node::text(&it.property.name),
            MemberExpression::PrivateFieldExpression(it) => Node::text(&it.field.name),
            MemberExpression::ComputedMemberExpression(it) => self.expression(&it.expression),
        };
        Node::member(owner, key)
    }

    fn call(&mut self, callee: &Expression, args: &[ast::Argument], at: u32) -> Node {
        let callee = self.expression(callee);
        let argument = |arg: &ast::Argument| match arg {
            ast::Argument::SpreadElement(it) => Node::Spread(self.expression(&it.argument).into()),
            _ => self.optional(arg.as_expression()),
        };
        call(callee, args.iter().map(argument).collect(), at)
    }

    fn template(&mut self, template: &ast::TemplateLiteral) -> Node {
        let mut parts = Vec::new();
        for (i, quasi) in template.quasis.iter().enumerate() {
            parts.push(Node::text(quasi.value.cooked.as_ref().unwrap_or(&quasi.value.raw)));
            parts.extend(template.expressions.get(i).map(|expression| self.expression(expression)));
        }
        Node::Template(parts)
    }

    fn assignment(&mut self, assignment: &ast::AssignmentExpression) -> Node {
        let (target, value) = (self.target(&assignment.left), self.expression(&assignment.right));
        match assignment.operator {
            AssignmentOperator::Assign => Node::assign(target, value),
            logical if logical.is_logical() => Node::Either(vec![Node::assign(target, value)]),
            AssignmentOperator::Addition => Node::Update(Box::new([target, value]), Operator::Add),
            _ => Node::Update(Box::new([target, value]), Operator::Other),
        }
    }

    /// Flattens `a + b + c`, which the parser nests as deeply as it is long.
    fn chain(&mut self, mut last: &ast::BinaryExpression) -> Node {
        let mut links = vec![last];
        while let Expression::BinaryExpression(left) = &last.left {
            last = left;
            links.push(left);
        }
        let (first, is_test) =
            (self.expression(&last.left), links[0].operator.is_equality() || links[0].operator.is_compare());
        let operator = |link: &ast::BinaryExpression| {
            if link.operator == BinaryOperator::Addition { Operator::Add } else { Operator::Other }
        };
        let chain = Node::Chain(
            first.into(),
            links.iter().rev().map(|link| (operator(link), self.expression(&link.right))).collect(),
        );
        if is_test { Node::Opaque(vec![chain]) } else { chain }
    }

    fn conditional(&mut self, mut last: &ast::ConditionalExpression) -> Node {
        let mut arms = vec![(self.expression(&last.test), self.expression(&last.consequent))];
        while let Expression::ConditionalExpression(next) = &last.alternate {
            last = next;
            arms.push((self.expression(&last.test), self.expression(&last.consequent)));
        }
        arms.push((Node::Nothing, self.expression(&last.alternate)));
        Node::If(arms)
    }

    fn either(&mut self, mut last: &ast::LogicalExpression) -> Node {
        let mut operands = vec![&last.right];
        while let Expression::LogicalExpression(left) = &last.left {
            last = left;
            operands.push(&last.right);
        }
        operands.push(&last.left);
        Node::Either(operands.into_iter().rev().map(|operand| self.expression(operand)).collect())
    }

    /// The expressions in JSX.
    fn markup(&mut self, attributes: &[ast::JSXAttributeItem], children: &[ast::JSXChild], at: u32) -> Node {
        use ast::{JSXAttributeItem as Item, JSXAttributeValue as Value, JSXChild as Child};
        if !self.builder.descend(at) {
            return Node::Unknown;
        }
        let attribute = |item: &Item| match item {
            Item::SpreadAttribute(it) => self.expression(&it.argument),
            Item::Attribute(it) => match &it.value {
                Some(Value::ExpressionContainer(it)) => self.optional(it.expression.as_expression()),
                Some(Value::Element(it)) => self.markup(&it.opening_element.attributes, &it.children, at),
                Some(Value::Fragment(it)) => self.markup(&[], &it.children, at),
                Some(Value::StringLiteral(_)) | None => Node::Unknown,
            },
        };
        let mut nodes: Vec<Node> = attributes.iter().map(attribute).collect();
        nodes.extend(children.iter().map(|child| match child {
            Child::ExpressionContainer(it) => self.optional(it.expression.as_expression()),
            Child::Spread(it) => self.expression(&it.expression),
            Child::Element(it) => self.markup(&it.opening_element.attributes, &it.children, at),
            Child::Fragment(it) => self.markup(&[], &it.children, at),
            Child::Text(_) => Node::Unknown,
        }));
        self.builder.ascend();
        Node::Opaque(nodes)
    }
}
