"""Compile the loops to one object file that needs neither numba nor Python to run.

Loading numba takes half a second and over 100 MB, so only the process that compiles does.
"""

import re
from typing import Any, get_args, get_type_hints

import llvmlite.binding as llvm
from llvmlite import ir
from numba import from_dtype, types
from numba.extending import intrinsic

from compaction_assets.parquet.compiled.loops import decoding, encoding, interning, memory, scanning

_MODULES = (decoding, encoding, interning, scanning)
"""Importing them fills `memory.EXPORTED`."""

_FROM_THE_C_LIBRARY = re.compile(r"llvm\..*|mem(cpy|move|set)")


def object_code(machine: Any) -> bytes:
    module = llvm.parse_assembly("")
    names = set()
    for loop in memory.EXPORTED:
        entry = _entry_point(loop)
        entry.compile(types.int64(types.int64, types.int64))
        (compiled,) = entry.overloads.values()
        own = llvm.parse_assembly(compiled.library.get_llvm_str())
        own.get_function(compiled.fndesc.llvm_func_name).name = loop.__name__
        module.triple, module.data_layout = own.triple, own.data_layout
        module.link_in(own)
        names.add(loop.__name__)
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration:
            symbol.linkage = "external" if symbol.name in names else "internal"
    tuning = llvm.create_pipeline_tuning_options(speed_level=3)
    tuning.slp_vectorization = True
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    for symbol in (*module.functions, *module.global_variables):
        if symbol.is_declaration and not _FROM_THE_C_LIBRARY.fullmatch(symbol.name):
            # Loading it would abort the process.
            raise RuntimeError(f"The loops depend on {symbol.name}")
    return bytes(machine.emit_object(module))


def _entry_point(loop: Any) -> Any:
    """Takes the arguments as words: one for a number, and an address and a size for an array."""
    hints = get_type_hints(loop.py_func, include_extras=True)
    del hints["return"]
    kinds = [types.int64 if h is int else from_dtype(get_args(h)[1])[::1] for h in hints.values()]
    word = ir.IntType(64)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = builder.inttoptr(values[0], word.as_pointer())
        words = (builder.load(builder.gep(first, [word(n)])) for n in range(2 * len(kinds)))
        arguments = []
        for kind in kinds:
            argument = next(words)
            if kind != types.int64:
                item_bytes = context.get_abi_sizeof(context.get_data_type(kind.dtype))
                count = builder.udiv(next(words), word(item_bytes))
                argument = memory.view_at(context, builder, kind, argument, count)
            arguments.append(argument)
        return context.make_tuple(builder, signature.return_type, arguments)

    unpacked = intrinsic(lambda _, address: (types.Tuple(kinds)(address), generate))

    word_count = sum(1 if kind == types.int64 else 2 for kind in kinds)

    def entry(address: int, count: int) -> Any:
        memory.require(count == word_count)
        return loop(*unpacked(address))

    return memory.loop(entry)
