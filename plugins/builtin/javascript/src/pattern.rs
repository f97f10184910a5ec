//! Lowers what is assigned to.

use oxc_ast::ast::{self, AssignmentTarget, AssignmentTargetProperty as Property, BindingPattern, Expression};
use oxc_span::GetSpan;
use sluice_flow::Node;

use crate::statement::Lowering;

impl Lowering {
    /// Lowers a declaration's pattern and declares its names, outside any blocks if `is_var`.
    pub fn binding(&mut self, pattern: &BindingPattern, is_var: bool) -> Node {
        if !self.builder.descend(pattern.span().start) {
            return Node::Unknown;
        }
        let rest =
            |this: &mut Self, it: &ast::BindingRestElement| Node::Spread(this.binding(&it.argument, is_var).into());
        let node = match pattern {
            BindingPattern::BindingIdentifier(it) if is_var => self.builder.hoist(&it.name),
            BindingPattern::BindingIdentifier(it) => self.builder.declare(&it.name),
            BindingPattern::AssignmentPattern(it) => {
                let target = self.binding(&it.left, is_var);
                self.with_default(target, Some(&it.right))
            }
            BindingPattern::ObjectPattern(it) => {
                let mut fields: Vec<_> =
                    it.properties.iter().map(|it| (self.key(&it.key), self.binding(&it.value, is_var))).collect();
                fields.extend(it.rest.as_ref().map(|it| (Node::Unknown, rest(self, it))));
                Node::Object(fields)
            }
            BindingPattern::ArrayPattern(it) => {
                let item = |item: &Option<_>| item.as_ref().map_or(Node::Unknown, |item| self.binding(item, is_var));
                let mut items: Vec<_> = it.elements.iter().map(item).collect();
                items.extend(it.rest.as_ref().map(|it| rest(self, it)));
                Node::List(items)
            }
        };
        self.builder.ascend();
        node
    }

    pub fn target(&mut self, target: &AssignmentTarget) -> Node {
        if !self.builder.descend(target.span().start) {
            return Node::Unknown;
        }
        let node = match target {
            AssignmentTarget::ArrayAssignmentTarget(it) => {
                let item = |item: &Option<_>| item.as_ref().map_or(Node::Unknown, |item| self.target_or_default(item));
                let mut items: Vec<_> = it.elements.iter().map(item).collect();
                items.extend(it.rest.as_ref().map(|rest| Node::Spread(self.target(&rest.target).into())));
                Node::List(items)
            }
            AssignmentTarget::ObjectAssignmentTarget(it) => {
                let mut fields: Vec<_> = it.properties.iter().map(|property| self.property_target(property)).collect();
                fields.extend(
                    it.rest.as_ref().map(|rest| (Node::Unknown, Node::Spread(self.target(&rest.target).into()))),
                );
                Node::Object(fields)
            }
            _ => self.simple_target(target.to_simple_assignment_target()),
        };
        self.builder.ascend();
        node
    }

    pub fn simple_target(&mut self, target: &ast::SimpleAssignmentTarget) -> Node {
        match (target, target.as_member_expression()) {
            (ast::SimpleAssignmentTarget::AssignmentTargetIdentifier(it), _) => self.builder.name(&it.name),
            (_, Some(member)) => self.member(member),
            _ => self.optional(target.get_expression()),
        }
    }

    fn property_target(&mut self, property: &Property) -> (Node, Node) {
        match property {
            Property::AssignmentTargetPropertyProperty(it) => (self.key(&it.name), self.target_or_default(&it.binding)),
            Property::AssignmentTargetPropertyIdentifier(it) => {
                let target = self.builder.name(&it.binding.name);
                (Node::text(&it.binding.name), self.with_default(target, it.init.as_ref()))
            }
        }
    }

    fn target_or_default(&mut self, target: &ast::AssignmentTargetMaybeDefault) -> Node {
        let ast::AssignmentTargetMaybeDefault::AssignmentTargetWithDefault(it) = target else {
            return self.target(target.to_assignment_target());
        };
        let target = self.target(&it.binding);
        self.with_default(target, Some(&it.init))
    }

    pub fn with_default(&mut self, target: Node, default: Option<&Expression>) -> Node {
        match default {
            Some(default) => Node::Either(vec![target, self.expression(default)]),
            None => target,
        }
    }

    pub fn key(&mut self, key: &ast::PropertyKey) -> Node {
        match key {
            ast::PropertyKey::StaticIdentifier(it) => Node::text(&it.name),
            ast::PropertyKey::PrivateIdentifier(it) => Node::text(&it.name),
            _ => self.optional(key.as_expression()),
        }
    }
}
