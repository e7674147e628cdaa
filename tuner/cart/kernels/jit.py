# Numba's internals are untyped.
# mypy: allow-untyped-calls
"""The decorators that compile Python functions to cached machine code.

Kernels never allocate: their callers pass in every array. Numba can then omit reference counting,
which otherwise dominates both the compile time and the cost of a call. Each entry point is linked
with its callees and optimized once. This is the only module that uses Numba's private API.
"""

import gc
import hashlib
import pickle
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, cast

import llvmlite.binding as llvm  # type: ignore[import-untyped]
import numba
import numpy as np
from llvmlite import ir
from numba.core import caching, cgutils, codegen, compiler, event, serialize, types
from numba.core.typing.templates import AttributeTemplate
from numba.cpython.unsafe import numbers

type _Function = Callable[..., Any]
_extending: Any = numba.extending

# Casts for kernels. Numba specializes a function for each literal argument unless it is cast, and
# checks every signed index for a negative value.
signed = cast(Callable[[Any], int], np.int64)
unsigned = cast(Callable[[Any], int], np.uint64)


def kernel[F: _Function](function: F) -> F:
    """Compile an entry point that Python calls, and cache the result on disk."""
    compiled = _compile(function, pipeline_class=_KernelCompiler)
    # Numba raises if no cache directory is writable. Each process then compiles for itself.
    with suppress(RuntimeError):
        compiled._cache = _PackageCache(function)
    return cast(F, compiled)


def noinline[F: _Function](function: F) -> F:
    """Compile a function that only kernels call. It is optimized for speed, and never inlined."""
    return _compile_callee(function, "noinline")


def cold[F: _Function](function: F) -> F:
    """Like `noinline`, but without loop unrolling or vectorization, so it compiles faster."""
    return _compile_callee(function, "noinline", "optsize")


def inline[F: _Function](function: F) -> F:
    """Like `noinline`, but LLVM always inlines the function."""
    return _compile_callee(function, "alwaysinline")


def vectorized[F: _Function](function: F) -> F:
    """Like `noinline`, but sums may be reassociated, so their last bits vary by processor."""
    return _compile_callee(function, "noinline", fastmath={"reassoc", "contract"})


def macro[F: _Function](function: F) -> F:
    """Inline a function before type inference. Only such a function can return a slice."""
    return cast(F, _compile(function, inline="always"))


@contextmanager
def on_compile(callback: Callable[[], object]) -> Iterator[None]:
    """Call `callback` once, as soon as a kernel has to be compiled rather than loaded."""
    with event.install_listener("numba:compile", _FirstCompileListener(callback)):
        yield


def _compile(function: _Function, **options: Any) -> Any:
    options.update(nogil=True, error_model="numpy", no_cfunc_wrapper=True, no_rewrites=True)
    options["_nrt"] = False
    return numba.njit(**options)(function)


def _compile_callee[F: _Function](function: F, *attributes: str, **options: Any) -> F:
    class CalleeCompiler(compiler.Compiler):
        def compile_extra(self, function: Any) -> Any:
            self.state.library = _CalleeLibrary(self.state.targetctx.codegen(), function.__name__)
            self.state.library.attributes = attributes
            return super().compile_extra(function)

    options.update(no_cpython_wrapper=True, pipeline_class=CalleeCompiler)
    return cast(F, _compile(function, **options))


class _CalleeLibrary(codegen.JITCodeLibrary):
    """Code that is only linked into kernels. Numba would also optimize and emit it on its own."""

    attributes: tuple[str, ...]

    def add_llvm_module(self, module: Any) -> None:
        for function in module.functions:
            if not function.is_declaration and function.linkage == llvm.Linkage.external:
                for attribute in self.attributes:
                    function.add_function_attribute(attribute)
        self._final_module.link_in(module)

    def finalize(self) -> None:
        # Numba needs addresses for the module's globals, so it is emitted without its functions.
        self._finalized = True
        self._get_module_for_linking()
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = llvm.Linkage.internal
        _, builder = self._codegen._function_pass_manager()
        passes = llvm.create_new_module_pass_manager()
        passes.add_global_dead_code_eliminate_pass()
        passes.run(self._final_module, builder)
        self._finalize_final_module()


class _KernelLibrary(codegen.JITCodeLibrary):
    """A kernel and all its callees, linked once each and optimized together."""

    def finalize(self) -> None:
        linked = self._linking_libraries
        for library in linked:
            if isinstance(library, _CalleeLibrary):
                linked.extend(other for other in library._linking_libraries if other not in linked)
        super().finalize()

    def _optimize_final_module(self) -> None:
        # Skip Numba's first optimization round, which serves only to prune reference counting.
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class _KernelCompiler(compiler.Compiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _KernelLibrary(self.state.targetctx.codegen(), function.__name__)
        self.state.library.enable_object_caching()
        # Compiling allocates millions of objects, and garbage collection is a tenth of its time.
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if was_enabled:
                gc.enable()


class _FirstCompileListener(event.Listener):
    def __init__(self, callback: Callable[[], object]) -> None:
        self._pending = [callback]

    def on_start(self, _: object) -> None:
        if self._pending:
            self._pending.pop()()

    def on_end(self, _: object) -> None:
        pass


@cache
def _hash_sources() -> bytes:
    """Hash every kernel module, and `splits`, which defines the records that they share."""
    directory = Path(__file__).parent
    sources = [*sorted(directory.glob("*.py")), directory.parent / "splits.py"]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).digest()


class _VerifiedCacheFile(caching.IndexDataCacheFile):
    """A kernel's index and data files. A damaged or stale file is a cache miss, and is replaced."""

    def save(self, key: object, data: object) -> None:
        # zlib adds a checksum. Numba writes the index first, so after an interrupted save it names
        # the data file of another source or signature: the stamp and `key` detect that.
        entry = serialize.dumps((self._source_stamp, key, data))
        super().save(key, zlib.compress(entry, level=0))

    def load(self, key: object) -> object:
        with suppress(Exception):  # Unpickling damaged bytes can raise any exception.
            stamp, stored_key, data = pickle.loads(zlib.decompress(super().load(key)))
            if (stamp, stored_key) == (self._source_stamp, key):
                return data
        return None

    def _load_index(self) -> dict[object, str]:
        with suppress(Exception):
            entries = super()._load_index().items()
            return {key: name for key, name in entries if Path(self._data_path(name)).is_file()}
        return {}


class _PackageCache(caching.FunctionCache):
    """Numba's own cache checks one source file, and would miss a change to a callee."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _VerifiedCacheFile(
            self.cache_path, self._impl.filename_base, _hash_sources()
        )

    def save_overload(self, signature: object, result: object) -> None:
        # A full disk must not fail the fit: the next process compiles again.
        with suppress(OSError):
            super().save_overload(signature, result)


class _Reference(types.Type):
    """A pointer to a named tuple. If `is_root`, its named tuple fields are references too."""

    def __init__(self, target: Any, is_root: bool) -> None:
        self.target, self.is_root = target, is_root
        super().__init__(f"Reference({target.instance_class.__name__})")

    @property
    def key(self) -> Any:
        return self.target, self.is_root

    def get_field_type(self, name: str) -> Any:
        field = self.target[self.target.fields.index(name)]
        is_nested = self.is_root and isinstance(field, types.BaseNamedTuple)
        return _Reference(field, is_root=False) if is_nested else field


class _ReferenceAttributes(AttributeTemplate):
    key = _Reference

    def generic_resolve(self, reference: _Reference, name: str) -> Any:  # type: ignore[override]
        return reference.get_field_type(name)


def _create_data_model(models: Any, reference: _Reference) -> Any:
    pointer = models.lookup(reference.target).get_value_type().as_pointer()
    return _extending.models.PrimitiveModel(models, reference, pointer)


def _load_field(context: Any, builder: Any, reference: _Reference, pointer: Any, name: str) -> Any:
    field = cgutils.gep_inbounds(builder, pointer, 0, reference.target.fields.index(name))
    return field if isinstance(reference.get_field_type(name), _Reference) else builder.load(field)


def _get_reference(typing_context: Any, target: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.alloca_once_value(builder, arguments[0])

    return _Reference(target, is_root=True)(target), emit


def _prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        operands = [address, *map(cgutils.int32_t, (0, 3, 1))]  # Read, highest locality, data.
        prototype = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
        function = cgutils.get_or_insert_function(builder.module, prototype, "llvm.prefetch")
        builder.call(function, operands)

    return numba.void(array, index), emit


_extending.register_model(_Reference)(_create_data_model)
_extending.infer_getattr(_ReferenceAttributes)
_extending.lower_getattr_generic(_Reference)(_load_field)

# A pointer with a named tuple's fields, valid until the calling kernel returns. Numba would pass
# the tuple as seven words for each array, which is slow to run and slower to compile.
get_reference = _extending.intrinsic(_get_reference)
# Start loading `array[index]` into the CPU cache. An index out of bounds is harmless.
prefetch = cast(Callable[[Any, int], None], _extending.intrinsic(_prefetch))
count_trailing_zeros = cast(Callable[[int], int], numbers.trailing_zeros)
