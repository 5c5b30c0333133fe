"""A thin layer over llvmlite: numbers with operators, loops, addresses and compilation."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

from llvmlite import binding, ir

FLOAT, INDEX, POINTER = ir.FloatType(), ir.IntType(64), ir.PointerType()
_INT32 = ir.IntType(32)


@dataclass(frozen=True)
class Target:
    """A processor, as LLVM names it, and the shape of its vector register file."""

    triple: str
    cpu: str
    features: str
    lanes: int  # floats in a register
    registers: int

    @staticmethod
    def host() -> Target:
        triple, cpu = binding.get_process_triple(), binding.get_host_cpu_name()
        try:
            features = binding.get_host_cpu_features().flatten()
        except RuntimeError:  # LLVM cannot list them on every platform
            features = ""
        if "+avx512f" in features.split(","):
            return Target(triple, cpu, features, lanes=16, registers=32)
        if "+avx" in features.split(","):
            return Target(triple, cpu, features, lanes=8, registers=16)
        registers = 32 if triple.startswith(("aarch64", "arm64")) else 16
        return Target(triple, cpu, features, lanes=4, registers=registers)

    def machine(self) -> Any:
        binding.initialize_all_targets()
        binding.initialize_all_asmprinters()
        target = binding.Target.from_triple(self.triple)
        return target.create_target_machine(self.cpu, self.features, opt=2, jit=True)


class Value:
    """An integer, a float or a vector of floats in the generated code; operators emit code."""

    def __init__(self, builder: Any, raw: Any) -> None:
        self.builder, self.raw = builder, raw

    def like(self, other: Value | float) -> Value:
        """Return `other`, as a constant of this type if it is a Python number."""
        if isinstance(other, Value):
            return other
        return Value(self.builder, ir.Constant(self.raw.type, other))

    def _binary(self, on_integers: str, on_floats: str, other: Value | float) -> Value:
        emit = getattr(self.builder, on_integers if self.raw.type == INDEX else on_floats)
        return Value(self.builder, emit(self.raw, self.like(other).raw, flags=self._flags))

    @property
    def _flags(self) -> tuple[str, ...]:
        """Floats may fuse a product into a sum, and are otherwise strict about NaN and order."""
        return ("nsw",) if self.raw.type == INDEX else ("contract",)

    def __add__(self, other: Value | float) -> Value:
        return self._binary("add", "fadd", other)

    def __sub__(self, other: Value | float) -> Value:
        return self._binary("sub", "fsub", other)

    def __mul__(self, other: Value | float) -> Value:
        return self._binary("mul", "fmul", other)

    def __truediv__(self, other: Value | float) -> Value:
        return Value(self.builder, self.builder.fdiv(self.raw, self.like(other).raw))

    def __floordiv__(self, other: Value | int) -> Value:
        return Value(self.builder, self.builder.udiv(self.raw, self.like(other).raw))

    def __mod__(self, other: Value | int) -> Value:
        return Value(self.builder, self.builder.urem(self.raw, self.like(other).raw))

    def compare(self, operator: str, other: Value | float) -> Value:
        """Return the condition `self operator other`, which is false for NaN."""
        integers = self.raw.type == INDEX
        emit = self.builder.icmp_signed if integers else self.builder.fcmp_ordered
        return Value(self.builder, emit(operator, self.raw, self.like(other).raw))

    def unless(self, condition: Value, other: Value | float) -> Value:
        """Return `other` where the condition holds and this value elsewhere."""
        chosen = self.builder.select(condition.raw, self.like(other).raw, self.raw)
        return Value(self.builder, chosen)

    def at_most(self, limit: Value | float) -> Value:
        return self.unless(self.compare(">", limit), limit)

    def at_least(self, limit: Value | float) -> Value:
        return self.unless(self.compare("<", limit), limit)

    def within(self, limit: Value) -> Value:
        return self.at_most(limit).at_least(limit * -1)

    def __abs__(self) -> Value:
        return self.at_least(self * -1)

    @property
    def lanes(self) -> int:
        return int(self.raw.type.count)

    def shuffle(self, other: Value, order: Sequence[int]) -> Value:
        """Pick lanes by their position in this vector followed by `other`."""
        mask = ir.Constant(ir.VectorType(_INT32, len(order)), list(order))
        return Value(self.builder, self.builder.shuffle_vector(self.raw, other.raw, mask))

    def shift_bits(self, count: int) -> Value:
        """Shift each float's bit pattern to the left."""
        bits = self.builder.bitcast(self.raw, ir.VectorType(_INT32, self.lanes))
        shifted = self.builder.shl(bits, ir.Constant(bits.type, count))
        return Value(self.builder, self.builder.bitcast(shifted, self.raw.type))

    def any_nonzero(self) -> Value:
        """Return the condition that some lane is not zero; NaN is not zero."""
        lanes = self.builder.fcmp_unordered("!=", self.raw, self.like(0).raw)
        bits = self.builder.bitcast(lanes, ir.IntType(self.lanes))
        return Value(self.builder, self.builder.icmp_unsigned("!=", bits, bits.type(0)))


Index = Value | int


class Address:
    """A pointer to floats in the generated code; adding to it counts floats."""

    def __init__(self, builder: Any, raw: Any) -> None:
        self.builder, self.raw = builder, raw

    def __add__(self, offset: Index) -> Address:
        index = offset.raw if isinstance(offset, Value) else INDEX(offset)
        return Address(self.builder, self.builder.gep(self.raw, [index], source_etype=FLOAT))

    def unless(self, condition: Value, other: Address) -> Address:
        return Address(self.builder, self.builder.select(condition.raw, other.raw, self.raw))

    def load(self, lanes: int) -> Value:
        kind = ir.VectorType(FLOAT, lanes)
        return Value(self.builder, self.builder.load(self.raw, typ=kind, align=4))

    def broadcast(self, lanes: int) -> Value:
        scalar = self.load(1)
        return scalar.shuffle(scalar, [0] * lanes)

    def store(self, value: Value) -> None:
        self.builder.store(value.raw, self.raw, align=4)

    def prefetch(self) -> None:
        """Ask for this cache line, into the second level. Any address is harmless."""
        signature = ir.FunctionType(ir.VoidType(), [POINTER, _INT32, _INT32, _INT32])
        intrinsic = self.builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=signature)
        self.builder.call(intrinsic, [self.raw, _INT32(0), _INT32(2), _INT32(1)])


class Code:
    """One function under construction: void kernel(int64 worker, int64 unused, int64 *job)."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.module = ir.Module()
        self.module.triple = target.triple
        signature = ir.FunctionType(ir.VoidType(), [INDEX, INDEX, POINTER])
        function = ir.Function(self.module, signature, "kernel")
        self.builder = ir.IRBuilder(function.append_basic_block())
        self.worker = Value(self.builder, function.args[0])
        self._job = function.args[2]

    def index(self, value: Index) -> Value:
        return value if isinstance(value, Value) else Value(self.builder, INDEX(value))

    def vector(self, value: float, lanes: int) -> Value:
        return Value(self.builder, ir.Constant(ir.VectorType(FLOAT, lanes), value))

    def clear(self, start: Address, floats: int) -> None:
        for first, count in self.blocks(floats, self.target.lanes):
            (start + first).store(self.vector(0, count))

    def address(self, value: Value) -> Address:
        return Address(self.builder, self.builder.inttoptr(value.raw, POINTER))

    def field(self, position: int) -> Value:
        """Read one integer of the job."""
        return Value(self.builder, self.builder.load(self._field(position), typ=INDEX))

    def take_ticket(self, position: int) -> Value:
        """Add one to an integer of the job, atomically, and return what it was."""
        old = self.builder.atomic_rmw("add", self._field(position), INDEX(1), "monotonic")
        return Value(self.builder, old)

    def _field(self, position: int) -> Any:
        return self.builder.gep(self._job, [INDEX(position)], source_etype=INDEX)

    @contextmanager
    def when(self, condition: Value | None) -> Iterator[None]:
        """Run the body if the condition holds, or if there is none."""
        with nullcontext() if condition is None else self.builder.if_then(condition.raw):
            yield

    @contextmanager
    def loop(
        self, start: Index, stop: Index, step: Index = 1, carried: list[Value] | None = None
    ) -> Iterator[Value]:
        """Loop over range(start, stop, step), which must not be empty.

        The body may replace entries of `carried`; the next pass and the code after see them.
        """
        builder, carried = self.builder, carried or []
        before, body = builder.block, builder.append_basic_block()
        builder.branch(body)
        builder.position_at_end(body)
        phis = []
        for initial in [self.index(start), *carried]:
            phis.append(builder.phi(initial.raw.type))
            phis[-1].add_incoming(initial.raw, before)
        counter, *carried[:] = [Value(builder, phi) for phi in phis]
        yield counter
        following = counter + step
        for phi, updated in zip(phis, [following, *carried], strict=True):
            phi.add_incoming(updated.raw, builder.block)
        after = builder.append_basic_block()
        builder.cbranch(following.compare("<", stop).raw, body, after)
        builder.position_at_end(after)

    def blocks(self, count: int, size: int) -> Iterator[tuple[Value, int]]:
        """Cover range(count) by (start, length): a loop of whole blocks, then the remainder."""
        whole = count - count % size
        if whole:
            with self.loop(0, whole, size) as start:
                yield start, size
        if whole < count:
            yield self.index(whole), count - whole

    @contextmanager
    def tickets(self, take: Callable[[], Value], count: Value) -> Iterator[Value]:
        """Loop over the values of `take()` while they are below `count`."""
        head = self.builder.append_basic_block()
        self.builder.branch(head)
        self.builder.position_at_end(head)
        ticket = take()
        with self.when(ticket.compare("<", count)):
            yield ticket
            self.builder.branch(head)

    def finish(self) -> Any:
        """End the function and return the parsed module."""
        self.builder.ret_void()
        module = binding.parse_assembly(str(self.module), binding.create_context())
        module.verify()  # LLVM would compile faulty code, or abort the process
        return module

    def compile(self) -> tuple[int, object]:
        """Return the function's address, and the object that keeps the machine code alive."""
        engine = binding.create_mcjit_compiler(self.finish(), self.target.machine())
        engine.finalize_object()
        return engine.get_function_address("kernel"), engine
