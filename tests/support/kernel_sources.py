"""The source text that the conformance suite needs from each back end.

A conformance test gives only a kernel's body, in the C that all GPU languages share. In a body,
`i` is the work-item's index. To put a new back end under test, add a class like `OpenCLSource` to
`SOURCES`.
"""


class OpenCLSource:
    """Turns the bodies of the conformance tests into OpenCL C."""

    backend = "opencl"
    suffix = ".cl"
    # A compiler's log names the first line of a kernel's body like this.
    body_line_pattern = r"twice\.cl:3:"

    def kernel(self, body, args):
        """Return a kernel named `twice` that takes the manifest's `args`."""
        parameters = []
        for name, argument in args.items():
            kind = argument["type"].replace("real", "REAL")
            is_buffer = "shape" in argument
            parameters.append(f"global {kind} *{name}" if is_buffer else f"{kind} {name}")
        return (
            f"kernel void twice({', '.join(parameters)}) {{\n"
            f"    const int i = get_global_id(0);\n    {body}\n}}\n"
        )

    def atomic_increment(self, pointer):
        return f"atomic_inc({pointer});"

    def body_with_local_array(self, floats):
        """Return a body that really uses an array of this many floats in local memory."""
        return (
            f"local float big[{floats}]; big[i] = x[i]; "
            "barrier(CLK_LOCAL_MEM_FENCE); y[i] = big[n - i];"
        )


class CudaSource:
    """Turns the bodies of the conformance tests into CUDA C++."""

    backend = "cuda"
    suffix = ".cu"
    body_line_pattern = r"twice\.cu:3:"

    def kernel(self, body, args):
        """Return a kernel named `twice` that takes the manifest's `args`."""
        parameters = []
        for name, argument in args.items():
            kind = argument["type"].replace("real", "REAL").replace("uchar", "unsigned char")
            parameters.append(f"{kind} *{name}" if "shape" in argument else f"{kind} {name}")
        return (
            f"__global__ void twice({', '.join(parameters)}) {{\n"
            f"    const int i = blockIdx.x * blockDim.x + threadIdx.x;\n    {body}\n}}\n"
        )

    def atomic_increment(self, pointer):
        return f"atomicAdd({pointer}, 1);"

    def body_with_local_array(self, floats):
        """Return a body that really uses an array of this many floats in shared memory."""
        return f"__shared__ float big[{floats}]; big[i] = x[i]; __syncthreads(); y[i] = big[n - i];"


SOURCES = [OpenCLSource(), CudaSource()]
