"""Jinja's sandbox, with limits on time and memory. Jinja's own checks keep a template from Python, and no more."""

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import wraps
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.runtime import Context, LoopContext, Macro
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

from tokenglass.text.allowance import GROWING, SMALL, Allowance, too_large

allowance = ContextVar[Allowance]("allowance")  # of the rendering under way


class _Namespace(Namespace):
    def __repr__(self) -> str:
        """Leave out the attributes, which can grow after the namespace was measured."""
        return "<Namespace>"


def _bounded(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a filter or a test, so that its result is measured, and estimated first if it can outgrow its arguments."""
    first = int(hasattr(function, "jinja_pass_arg"))  # Jinja passes a context before the value

    @wraps(function)
    def bounded(*arguments: Any, **named: Any) -> Any:
        left = allowance.get()
        if name in GROWING:
            arguments = (*arguments[:first], *map(_listed, arguments[first:]))
            left.expect(name, arguments[first], [*arguments[first + 1 :], *named.values()])
        return left.kept(function(*arguments, **named))

    return bounded


def _listed(value: Any) -> Any:
    return list(value) if isinstance(value, Iterator) and not isinstance(value, LoopContext) else value


@jinja2.pass_context  # or Jinja would call it once, when compiling
def _on_time(context: Context, value: Any, written: int = 0) -> Any:
    allowance.get().step(written)
    return value


@jinja2.pass_context
def _written(context: Context, value: Any) -> Any:
    left = allowance.get()
    left.step(1 + (len(value) if type(value) is str else left.size(value)))
    return value


def _through(name: str, value: nodes.Expr, *arguments: nodes.Expr) -> nodes.Expr:
    return nodes.Filter(value, name, list(arguments), [], None, None, lineno=1)


class _Measuring(NodeTransformer):
    """Measures what a template writes, and the values that it builds without a call or an operator."""

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        super().generic_visit(node)
        match node:
            case nodes.List() | nodes.Dict() | nodes.Tuple(ctx="load") | nodes.Getitem(arg=nodes.Slice()):
                return _through("_kept", node)
            case nodes.Concat():
                return _through("_joined", nodes.Tuple(node.nodes, "load"))
            case nodes.Output():
                node.nodes = [n if isinstance(n, nodes.TemplateData) else _through("_written", n) for n in node.nodes]
        return node


def _watch_the_clock(tree: nodes.Template) -> None:
    """Check the time before every statement, and count its fixed text. Jinja does not bound nested loops."""

    def check(statement: nodes.Node | None) -> nodes.Stmt:
        pieces = statement.nodes if isinstance(statement, nodes.Output) else ()
        fixed = sum(len(piece.data) for piece in pieces if isinstance(piece, nodes.TemplateData))
        return nodes.ExprStmt(_through("_on_time", nodes.Const(None), nodes.Const(fixed)), lineno=1)

    for node in [tree, *tree.find_all(nodes.Stmt)]:
        for statements in filter(None, (getattr(node, "body", None), getattr(node, "else_", None))):
            statements[:] = [step for statement in statements for step in (check(statement), statement)]
        if isinstance(node, nodes.For):
            node.body = node.body or [check(None)]
            node.test = _through("_on_time", node.test) if isinstance(node.test, nodes.Expr) else None


def _kept(value: Any) -> Any:
    return allowance.get().kept(value)


def _joined(values: tuple[Any, ...]) -> Any:
    """Do what `~` does, once the values are known to be small enough."""
    left = allowance.get()
    left.require(sum(map(left.size, values)))
    return left.kept("".join(map(str, values)))


class Sandbox(ImmutableSandboxedEnvironment):
    """Its templates are compiled and rendered with `allowance` set."""

    intercepted_binops = frozenset({"*", "**", "+", "%"})

    def bounded_template(self, source: str) -> jinja2.Template:
        """Compile the environment's one template, once its filters are in place."""
        self.optimized = False  # or values would be built when compiling, and stay with the template
        self.filters = {name: _bounded(name, function) for name, function in self.filters.items()}
        self.filters |= {check.__name__: check for check in (_on_time, _written, _kept, _joined)}
        for name in ("odd", "even", "divisibleby"):  # they apply %, which formats a string
            self.tests[name] = _bounded("%", self.tests[name])  # type: ignore[arg-type]
        self.globals["namespace"] = _Namespace
        del self.globals["lipsum"]  # random text of any length
        _watch_the_clock(tree := self.parse(source))
        return self.from_string(_Measuring().visit(tree).set_environment(self))

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        """Allow loop counters at once: the full check would be a third of a rendering."""
        return (type(obj) is LoopContext and type(value) in (bool, int) and not attr.startswith("_")) or (
            super().is_safe_attribute(obj, attr, value)
        )

    def call(self, context: Context, function: Any, /, *arguments: Any, **named: Any) -> Any:
        left = allowance.get()
        given = [value for name, value in named.items() if name not in ("_loop_vars", "_block_vars")]
        if (name := getattr(function, "__name__", None)) in GROWING:
            method = function if hasattr(function, "__self__") else function.__wrapped__  # as Jinja wraps str.format
            arguments = tuple(map(_listed, arguments))
            left.expect(name, method.__self__, [*arguments, *given], method=True)
        elif isinstance(function, Macro | type):  # these can put their arguments together in one value
            left.require(sum(map(left.size, (*arguments, *given))))
        return left.kept(super().call(context, function, *arguments, **named))

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "+" and type(left) is type(right) is str and len(left) + len(right) < SMALL:
            return left + right
        if operator == "%" and type(left) is type(right) is int:
            return left % right
        if operator == "**" and (abs(right) > 64 or abs(left) >= 2**64):
            raise too_large()
        if operator in GROWING:
            allowance.get().expect(operator, left, [right])
        return _kept(super().call_binop(context, operator, left, right))
