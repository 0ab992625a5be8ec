"""A small test kernel that exposes the inline device functions."""

import numpy as np

from foxrl.gpu_kernels import sources

_KERNEL = """
struct Probe {
    const float* inputs;
    float* outputs;
};
FOX_FN void probe(const Probe& p, int row) {
    FOR_EACH(thread, 1) {
        const float* x = p.inputs + row * %d;
        float* y = p.outputs + row * %d;
        %s
    }
}
FOX_KERNEL(probe, Probe)
"""
_ARGUMENTS = np.dtype([("inputs", "u8"), ("outputs", "u8")])


def evaluate(backend, file, expressions, rows=((0,),), preamble=""):
    """[rows, expressions]: C++ expressions of `x`, a row of floats, compiled after one of the kernels' files."""
    rows = np.array(rows, np.float32)
    body = preamble + "".join(f"y[{index}] = {text};\n" for index, text in enumerate(expressions))
    module = backend.compile(sources.program(file) + _KERNEL % (rows.shape[1], len(expressions), body))
    inputs, outputs = backend.upload(rows), backend.zeros((len(rows), len(expressions)), np.float32)
    module.launch("probe", np.array((inputs.address, outputs.address), _ARGUMENTS), len(rows), threads=32)
    return outputs.read().copy()
