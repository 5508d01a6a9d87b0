"""Loops over vectors, written in Python's operators and compiled by LLVM for this CPU.

Numba would take seconds to import and to compile the same loops. This takes a tenth of one, so nothing is
kept on disk. No optimizer runs: the machine code is what is written.
"""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partialmethod
from typing import Any, Self

import numpy as np
from llvmlite import binding, ir

INT, INT32, FLOAT, HALF = ir.IntType(64), ir.IntType(32), ir.FloatType(), ir.HalfType()
FEATURES = ""
with suppress(RuntimeError):  # On some systems LLVM knows only the CPU's name.
    FEATURES = binding.get_host_cpu_features().flatten()


@dataclass
class Value:
    """A whole number, a vector, or a pointer, for which `pointer + n` is n elements further."""

    code: "Function"
    raw: Any

    def like(self, other: "Value | float") -> Any:
        if isinstance(other, Value):
            return other.raw
        return INT(other) if self.raw.type == INT else self.code.vector(other, self.raw.type.element).raw

    def _operate(self, name: str, other: "Value | float") -> "Value":
        builder, kind = self.code.builder, self.raw.type
        if isinstance(kind, ir.PointerType):
            return Value(self.code, builder.gep(self.raw, [self.code.number(other).raw]))
        if getattr(kind, "element", kind) != FLOAT:
            return Value(self.code, getattr(builder, name)(self.raw, self.like(other)))
        # Fused multiply-adds only: infinities and NaNs must get through.
        return Value(self.code, getattr(builder, "f" + name)(self.raw, self.like(other), flags=["contract"]))

    __add__ = partialmethod(_operate, "add")
    __sub__ = partialmethod(_operate, "sub")
    __mul__ = partialmethod(_operate, "mul")
    __truediv__ = partialmethod(_operate, "div")
    __floordiv__ = partialmethod(_operate, "sdiv")
    __mod__ = partialmethod(_operate, "srem")

    def bounded(self, relation: str, bound: "Value | float") -> "Value":
        """`bound` where it is "<" or ">" this, and this elsewhere."""
        beyond = self.code.builder.fcmp_ordered(relation, self.like(bound), self.raw)
        return Value(self.code, self.code.builder.select(beyond, self.like(bound), self.raw))

    def cast(self, how: str, element: Any) -> "Value":
        """Each lane of a vector, by "fpext", "zext" or "bitcast"."""
        kind = ir.VectorType(element, self.code.lanes)
        return Value(self.code, getattr(self.code.builder, how)(self.raw, kind))

    def first(self) -> "Value":
        return Value(self.code, self.code.builder.load(self.raw))

    def spread(self) -> "Value":
        """The float at this pointer, in every lane."""
        builder, zeros = self.code.builder, self.code.vector(0).raw
        vector = builder.insert_element(zeros, self.first().raw, INT(0))
        return Value(self.code, builder.shuffle_vector(vector, zeros, self.code.vector(0, INT32).raw))

    def prefetch(self) -> None:
        """Start to load this address into the L2 cache. Any address is safe."""
        pointer = self.code.builder.bitcast(self.raw, FLOAT.as_pointer())
        self.code.call_c("llvm.prefetch.p0", ir.VoidType(), pointer, INT32(0), INT32(2), INT32(1))

    def _of_vectors(self) -> Any:
        kind = ir.VectorType(self.raw.type.pointee, self.code.lanes)
        return self.code.builder.bitcast(self.raw, kind.as_pointer())

    def __getitem__(self, place: "Value | int") -> "Value":
        """The vector that starts at this element."""
        return Value(self.code, self.code.builder.load((self + place)._of_vectors(), align=1))

    def __setitem__(self, place: "Value | int", vector: "Value") -> None:
        self.code.builder.store(vector.raw, (self + place)._of_vectors(), align=1)


class Function:
    """A function that is being written. Its `arguments` are pointers to `arrays`, and then whole numbers."""

    def __init__(self, module: ir.Module, name: str, lanes: int, arrays: list[Any], numbers: int) -> None:
        kinds = [element.as_pointer() for element in arrays] + [INT] * numbers
        self.raw, self.lanes = ir.Function(module, ir.FunctionType(ir.VoidType(), kinds), name), lanes
        self.builder = ir.IRBuilder(self.raw.append_basic_block())
        self.arguments = [Value(self, argument) for argument in self.raw.args]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.builder.ret_void()

    def number(self, value: Value | float) -> Value:
        return value if isinstance(value, Value) else Value(self, INT(value))

    def vector(self, value: float, element: Any = FLOAT) -> Value:
        return Value(self, ir.VectorType(element, self.lanes)([element(value)] * self.lanes))

    def call(self, function: "Function", *arguments: Value | int) -> None:
        self.builder.call(function.raw, [self.number(argument).raw for argument in arguments])

    def call_c(self, name: str, result: Any, *arguments: Any) -> Any:
        """An intrinsic of LLVM, or a function that this process has loaded."""
        module, kind = self.raw.module, ir.FunctionType(result, [each.type for each in arguments])
        return self.builder.call(module.globals.get(name) or ir.Function(module, kind, name), arguments)

    @contextmanager
    def loop(
        self, start: Value | int, stop: Value | int, step: int = 1, carried: list[Value] | None = None
    ) -> Iterator[Value]:
        """As `range`. The body replaces the items of `carried`. Afterwards the index is the first not run."""
        builder, carried = self.builder, carried or []
        before, (head, body, after) = builder.block, (self.raw.append_basic_block() for _ in range(3))
        builder.branch(head)
        builder.position_at_end(head)
        starts = [self.number(start), *carried]
        index, *running = phis = [Value(self, builder.phi(value.raw.type)) for value in starts]
        builder.cbranch(builder.icmp_signed("<", index.raw, self.number(stop).raw), body, after)
        builder.position_at_end(body)
        carried[:] = running
        yield index
        for phi, first, later in zip(phis, starts, [index + step, *carried], strict=True):
            phi.raw.add_incoming(first.raw, before)
            phi.raw.add_incoming(later.raw, builder.block)
        builder.branch(head)
        builder.position_at_end(after)
        carried[:] = running

    @contextmanager
    def shared(self, tally: Value, task: Value, own: Value, parts: Value) -> Iterator[Value]:
        """Each part of a task that no other thread has begun, from its `own` on. Then waits for the rest.

        Threads go through the same tasks, numbered from 0. Unlike at a barrier, none waits for a thread that
        has no core. `tally` is `parts + 1` cache lines of zeros: the parts done, and each part's next task.
        """
        builder = self.builder
        with self.loop(0, parts) as turn:
            part = (own + turn) % parts
            waiting = builder.atomic_rmw("max", (tally + (part + 1) * 8).raw, (task + 1).raw, "monotonic")
            with builder.if_then(builder.icmp_signed("==", waiting, task.raw)):
                yield part
                builder.atomic_rmw("add", tally.raw, INT(1), "release")
        wait, after = (self.raw.append_basic_block() for _ in range(2))
        builder.branch(wait)
        builder.position_at_end(wait)
        done = builder.load_atomic(tally.raw, "acquire", 8)
        builder.cbranch(builder.icmp_signed("<", done, ((task + 1) * parts).raw), wait, after)
        builder.position_at_end(after)


def compiled(module: ir.Module) -> Callable[..., None]:
    """Gives `run(name, *arguments)`, which frees the GIL and checks nothing. Arrays are contiguous."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    machine = target.create_target_machine(binding.get_host_cpu_name(), FEATURES, jit=True)
    engine = binding.create_mcjit_compiler(binding.parse_assembly(str(module)), machine)
    engine.finalize_object()

    @cache
    def function(name: str) -> Callable[..., None]:
        kinds = [ctypes.c_void_p] * len(module.get_global(name).args)
        return ctypes.CFUNCTYPE(None, *kinds)(engine.get_function_address(name))

    def run(name: str, *arguments: np.ndarray | int) -> None:
        function(name)(*[each.ctypes.data if isinstance(each, np.ndarray) else each for each in arguments])

    return run
