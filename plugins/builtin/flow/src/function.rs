//! Calls of the program's own functions, and the fork-bomb rule, which is about what they repeat.

use crate::call::Arguments;
use crate::rules::FORK_BOMB;
use crate::trace::Tracer;
use crate::tree::{Node, Offset};
use crate::value::{Marks, Shape, Value};

/// Calls deeper than this, in functions or in nodes, are not followed; the function is traced by itself later.
const MAX_CALLS: usize = 12;
const MAX_DEPTH: u32 = 160;

/// How many steps it may take to trace something again without a marked value to follow.
const SMALL: u32 = 400;

/// What a stretch of code does that bears on whether repeating it multiplies processes.
#[derive(Clone, Copy, Default)]
pub struct Effects {
    pub forks: Option<Offset>,
    /// It forked before any branch, so children fork too.
    pub doubles: bool,
    /// Where it starts a process and does not wait for it.
    pub spawns: Option<Offset>,
    /// It can leave the loop, end the process or wait for a child.
    pub brakes: bool,
    /// It can leave its function, and so any loop in that.
    pub returns: bool,
    pub branches: bool,
    /// It calls something that might do any of that.
    pub calls: bool,
    pub recurses: bool,
    /// Something before it may have kept it from running.
    pub guarded: bool,
    /// It read a variable that had no value yet.
    pub early: bool,
}

impl Effects {
    /// Starts a new stretch, and gives the outer one.
    pub fn begin(&mut self) -> Effects {
        let guarded = self.guarded || self.branches;
        std::mem::replace(self, Effects { guarded, ..Effects::default() })
    }

    /// Makes this stretch a part of the outer one.
    pub fn end(&mut self, outer: Effects) {
        self.forks = outer.forks.or(self.forks);
        self.spawns = outer.spawns.or(self.spawns);
        self.brakes |= outer.brakes;
        self.returns |= outer.returns;
        self.branches |= outer.branches;
        self.calls |= outer.calls;
        self.recurses |= outer.recurses;
        self.early |= outer.early;
        self.guarded = outer.guarded;
        self.doubles = outer.doubles;
    }
}

/// What is remembered of a function.
#[derive(Clone, Default)]
pub struct Summary {
    /// The steps of its last trace, or 0 if it has had none.
    cost: u32,
    effects: Effects,
    /// Its result for arguments of which nothing is known.
    result: Option<Value>,
}

impl Tracer<'_> {
    /// Whether work that began at step `since` is small, and the file's allowance for repeats is not half spent.
    pub fn has_time(&self, since: u32) -> bool {
        self.steps - since < 4 * SMALL && self.steps < self.allowance() / 2
    }

    fn allowance(&self) -> u32 {
        (self.program.references.len() as u32).saturating_mul(24).saturating_add(40_000)
    }

    /// Traces a call. With no `args`, the caller is unknown, and so are the parameters.
    pub fn enter(&mut self, id: u32, args: Option<&Arguments>) -> Value {
        if self.stack.iter().any(|(running, _)| *running == id) {
            self.effects.recurses = true;
            return Value::default();
        }
        let given = || args.into_iter().flat_map(Arguments::all);
        let is_urgent =
            given().any(|arg| arg.marks != Marks::NONE || matches!(arg.shape, Shape::Function(_) | Shape::Resolver(_)));
        let is_blank = !is_urgent && given().all(|arg| matches!(arg.shape, Shape::Plain) && arg.text.is_none());

        let summary = &self.summaries[id as usize];
        let is_worthwhile = summary.cost == 0
            || args.is_none()
            || is_urgent && self.steps < self.allowance()
            || summary.cost < if is_blank { SMALL / 10 } else { SMALL } && self.has_time(self.steps);
        if !is_worthwhile || self.stack.len() >= MAX_CALLS || self.depth > MAX_DEPTH {
            let mut effects = Effects { calls: true, ..summary.effects };
            effects.end(self.effects);
            self.effects = effects;
            return summary.result.clone().unwrap_or_default();
        }

        let (outer, start) = (self.effects.begin(), self.steps);
        self.stack.push((id, Shape::Nothing.into()));
        self.bind(id, args);
        self.eval(&self.program.functions[id as usize].body);
        let result = self.stack.pop().map(|(_, returned)| returned).filter(|r| !matches!(r.shape, Shape::Nothing));
        self.effects.returns = false;
        if self.effects.recurses && !self.effects.branches {
            self.check_loop(i64::MAX);
        }
        self.effects.recurses = false;

        let (summary, result) = (&mut self.summaries[id as usize], result.unwrap_or_default());
        (summary.cost, summary.effects) = ((self.steps - start).max(1), self.effects);
        if is_blank {
            summary.result = Some(result.clone());
        }
        self.effects.end(outer);
        result
    }

    fn bind(&mut self, id: u32, args: Option<&Arguments>) {
        let function = &self.program.functions[id as usize];
        self.forget(&function.locals);
        for (i, parameter) in function.parameters.iter().enumerate() {
            let default = parameter.default.as_ref().map(|default| self.eval(default));
            let value = match (args, &parameter.target) {
                (None, _) => default.map(|default| default.join(Value::default())),
                (Some(args), Node::Spread(_)) => Some(Value::list(args.positional.iter().skip(i).cloned().collect())),
                (Some(args), _) => {
                    let named = parameter.keyword.as_ref().and_then(|keyword| args.keyword(keyword));
                    // An argument that a spread may have supplied must not be taken for the default.
                    let default =
                        default.map(|default| if args.open { default.join(Value::default()) } else { default });
                    named.or(args.positional.get(i)).cloned().or(default)
                }
            };
            self.assign(&parameter.target, value.unwrap_or_default());
        }
    }

    /// Traces every function that no call reached, or that was reached before its variables had values.
    pub fn trace_remaining_functions(&mut self) {
        for id in 0..self.summaries.len() {
            if self.summaries[id].cost == 0 || self.summaries[id].effects.early {
                self.effects = Effects { guarded: true, ..Effects::default() };
                self.enter(id as u32, None);
            }
        }
    }

    /// Applies the fork-bomb rule to a stretch that runs `passes` times.
    pub fn check_loop(&mut self, passes: i64) {
        let effects = self.effects;
        // Each pass doubles the processes that fork, but adds only one that is spawned.
        let forks = effects.forks.filter(|_| passes >= 16 && !(effects.branches && effects.calls));
        let spawns = effects.spawns.filter(|_| passes == i64::MAX && !effects.branches && !effects.calls);
        if let Some(at) = forks.or(spawns).filter(|_| !effects.brakes && !effects.returns) {
            let advice = "start a fixed number, make each child exit when its work is done, and wait for them";
            self.out.finding(&FORK_BOMB, at, &["processes are started here without bound: ", advice]);
        }
    }
}
