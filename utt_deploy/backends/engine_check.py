"""TensorRT has built engines that run and are wrong, so each new one has to pass this check."""

import numpy as np

from utt_deploy.bundle import GraphFile
from utt_deploy.errors import BackendError, InputError
from utt_deploy.storage import file_sha256

Arrays = dict[str, np.ndarray]

# Errors are in units of an output's spread. Rounding can tip a choice between two cells, so below
# fp32 some values may be off: a quantile of the errors, and the limit for it.
LIMITS = {"fp32": (1.0, 0.02), "fp16": (0.75, 0.05), "int8": (0.75, 0.25)}
# The spread of a score in 0..1 can be next to nothing.
MIN_SPREAD, MIN_SCORE_SPREAD = 1e-3, 0.5


def reference_call(graph: GraphFile) -> tuple[Arrays, Arrays]:
    """Inputs and their right outputs: those stored with the graph, or else the CPU's."""
    if graph.reference_sha256:
        path = graph.reference_path
        if not path.is_file() or file_sha256(path) != graph.reference_sha256:
            raise InputError(f"{path} is missing or damaged; copy or export the bundle again")
        with np.load(path) as stored:
            inputs, outputs = ({n: stored[n] for n in one} for one in (graph.inputs, graph.outputs))
        return inputs, outputs
    import onnx
    from onnx.reference import ReferenceEvaluator

    model, rng, inputs = onnx.load(graph.path), np.random.default_rng(0), {}
    for entry in model.graph.input:
        if shapes := graph.inputs.get(entry.name):
            dtype = onnx.helper.tensor_dtype_to_np_dtype(entry.type.tensor_type.elem_type)
            # Sorted, the values also make boxes that end after they start.
            values = np.sort(rng.uniform(0, 255 if dtype == np.uint8 else 1, shapes.min))
            inputs[entry.name] = values.astype(dtype)
    try:
        from onnxruntime import InferenceSession

        evaluator = InferenceSession(graph.path, providers=["CPUExecutionProvider"])
    except ImportError:  # A device may have only TensorRT. This is slow, but runs once.
        evaluator = ReferenceEvaluator(model)
    return inputs, dict(zip(graph.outputs, evaluator.run(graph.outputs, inputs), strict=True))


def compare(graph: GraphFile, actual: Arrays, expected: Arrays) -> None:
    quantile, limit = LIMITS[graph.precision]
    if any(array.dtype == np.float16 for array in expected.values()):
        quantile, limit = LIMITS["fp16"]
    # Libraries order tied scores differently.
    is_ranked = b"TopK" in graph.path.read_bytes()
    for name, right in expected.items():
        found, right = actual[name].astype(float), right.astype(float)
        error = np.inf
        if found.shape == right.shape and np.isfinite(found).all():
            if is_ranked:
                found, right, quantile = np.sort(found, None), np.sort(right, None), 0.75
            is_score = right.min() >= 0 and right.max() <= 1
            spread = max(right.std(), MIN_SCORE_SPREAD if is_score else MIN_SPREAD)
            error = np.quantile(np.abs(found - right), quantile) / spread
        if error > limit:
            raise BackendError(
                f"TensorRT's engine for {graph.path.name} is wrong on this GPU: "
                f"{name} is off by {error:.2g} of its spread"
            )
