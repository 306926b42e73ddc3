"""Runs launched kernels on the CPU, from the LLVM code that numba-cuda compiled and the bytes that the driver gets."""

import ctypes
import ctypes.util
import re

import llvmlite.binding as llvm
from llvmlite import ir

from benchmarks.mock_driver import STREAM, LaunchConfig, MockDriver

REGISTERS = ("tid.x", "ctaid.x", "ntid.x")
"""A thread's index in its block, the block's index, and the block's size."""
LIBM_NAMES = {"isnand": "isnan", "isinfd": "isinf", "isfinited": "finite"}
"""The math functions whose names in CUDA's libdevice, without their prefix, are not the C library's."""


class EmulatingDriver(MockDriver):
    def __init__(self):
        super().__init__()
        self.kernels = {}
        """numba-cuda's compiled kernels, by the names of their entry points."""
        self._programs = {}

    def install(self):
        super().install()
        from numba.cuda.dispatcher import _Kernel

        bind = _Kernel.bind

        def recording_bind(kernel):
            self.kernels[kernel.entry_name] = kernel
            bind(kernel)

        _Kernel.bind = recording_bind

    def cuLaunchKernelEx(self, config, handle, parameters):
        config = LaunchConfig.from_address(config)
        assert config.stream == STREAM, "the kernel was not queued on torch's current stream"
        assert (*config.grid[1:], *config.block[1:]) == (1, 1, 1, 1)
        if handle not in self._programs:
            self._programs[handle] = _Program(self.kernels[self.kernel_names[handle - 1]])
        self._programs[handle].run(parameters, config.grid[0], config.block[0])


class _Program:
    """A kernel as machine code for the host. Call `run(parameters, blocks, threads_per_block)`."""

    def __init__(self, kernel):
        assert not any("NRT_" in source for source in kernel.library.llvm_strs), "the kernel allocates memory"
        modules = [llvm.parse_assembly(_for_host(source)) for source in kernel.library.llvm_strs]
        (entry,) = (f for module in modules for f in module.functions if f.name == kernel.entry_name)
        program = llvm.parse_assembly(_grid_loop(entry.name, [str(argument.type) for argument in entry.arguments]))
        program.link_in(llvm.parse_assembly(_register_readers()))
        for module in modules:
            for function in module.functions:
                if not function.is_declaration:
                    function.linkage = "weak_odr"  # Otherwise the linker drops those that nothing has called yet.
            program.link_in(module)
        libm = ctypes.CDLL(ctypes.util.find_library("m"))
        for function in program.functions:
            if function.is_declaration and function.name.startswith("__nv_"):
                name = function.name.removeprefix("__nv_")
                llvm.add_symbol(function.name, ctypes.cast(libm[LIBM_NAMES.get(name, name)], ctypes.c_void_p).value)
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        machine = llvm.Target.from_default_triple().create_target_machine(opt=0)
        self._engine = llvm.create_mcjit_compiler(program, machine)
        self._engine.finalize_object()
        signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int, ctypes.c_int)
        self.run = signature(self._engine.get_function_address("run_grid"))


def _for_host(source):
    """Drop the lines that tie LLVM code to NVIDIA's target, and read the thread's registers from functions of ours."""
    kept = (line for line in source.splitlines() if not re.match(r'target |!nvvm|@"?llvm\.used', line))
    return "\n".join(kept).replace("llvm.nvvm.read.ptx.sreg.", "read.")


def _register_readers():
    module, whole = ir.Module(), ir.IntType(32)
    for name in REGISTERS:
        reader = ir.IRBuilder(ir.Function(module, ir.FunctionType(whole, []), f"read.{name}").append_basic_block())
        reader.ret(reader.load(ir.GlobalVariable(module, whole, name)))
    return str(module)


def _grid_loop(entry, kinds):
    """LLVM code that calls a kernel for each thread. The last goes first, to expose any reliance on their order."""
    loads = "\n".join(
        f"""
        %slot{index} = getelementptr ptr, ptr %parameters, i32 {index}
        %address{index} = load ptr, ptr %slot{index}
        %value{index} = load {kind}, ptr %address{index}"""
        for index, kind in enumerate(kinds)
    )
    registers = "\n".join(f"@{name} = global i32 0" for name in REGISTERS)
    values = ", ".join(f"{kind} %value{index}" for index, kind in enumerate(kinds))
    return f"""
    {registers}
    declare void @"{entry}"({", ".join(kinds)})
    define void @run_grid(ptr %parameters, i32 %blocks, i32 %size) {{
    start:
        {loads}
        store i32 %size, ptr @ntid.x
        %threads = mul i32 %blocks, %size
        br label %loop
    loop:
        %remaining = phi i32 [%threads, %start], [%thread, %loop]
        %thread = sub i32 %remaining, 1
        %block = udiv i32 %thread, %size
        %place = urem i32 %thread, %size
        store i32 %block, ptr @ctaid.x
        store i32 %place, ptr @tid.x
        call void @"{entry}"({values})
        %more = icmp ne i32 %thread, 0
        br i1 %more, label %loop, label %end
    end:
        ret void
    }}"""
