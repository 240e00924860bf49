"""The JAX programs that the benchmarks time. They need only the model code and optax."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

import shiftjax
from benchmarks import traffic
from benchmarks.timing import Contender

LEARNING_RATE = 1e-5
SIDES = {"swin_t": 224, "swinv2_t": 256, "cvt_13": 224, "mvitv2_t": 224}
# Each backend's batch size and dtype.
USUAL_WORK = {"cpu": (8, "float32"), "gpu": (128, "bfloat16"), "tpu": (64, "bfloat16")}


class Work(NamedTuple):
    """A model's name, and the images that it is given."""

    name: str
    size: tuple[int, int]
    batch: int
    dtype: str

    @property
    def is_dense(self) -> bool:
        return self.name.endswith("_upernet")

    def images(self) -> np.ndarray:
        shape = (self.batch, *self.size, 3)
        return np.random.default_rng(0).standard_normal(shape, np.float32)

    def labels(self) -> np.ndarray:
        shape = (self.batch, *self.size) if self.is_dense else (self.batch,)
        return np.random.default_rng(0).integers(150, size=shape, dtype=np.int32)


class Program(NamedTuple):
    """A function from a state and inputs to the next state and a result."""

    function: Callable[..., tuple[Any, Any]]
    state: Any
    inputs: tuple[Any, ...]


def inference(work: Work, **options: Any) -> Program:
    model, variables = build(work, **options)
    return Program(
        lambda _, *inputs: (None, model.apply(*inputs)), None, (variables, work.images())
    )


def train_step(work: Work, **options: Any) -> Program:
    """Cross-entropy, its gradient and AdamW, with the model's own drop-path."""
    (model, variables), optimizer = build(work, **options), optax.adamw(LEARNING_RATE)

    def loss_of(params: Any, rest: Any, images: Any, labels: Any, key: Any) -> Any:
        both_heads = {"auxiliary": True} if work.is_dense else {}
        outputs, rest = model.apply(
            {**rest, "params": params}, images, True, rngs=key, mutable="batch_stats", **both_heads
        )
        return sum(_cross_entropy(logits, labels) for logits in jax.tree.leaves(outputs)), rest

    def step(state: Any, *inputs: Any) -> tuple[Any, Any]:
        params, rest, moments = state
        (loss, rest), gradients = jax.value_and_grad(loss_of, has_aux=True)(params, rest, *inputs)
        updates, moments = optimizer.update(gradients, moments, params)
        return (optax.apply_updates(params, updates), rest, moments), loss

    params = variables.pop("params")
    state = params, variables, jax.jit(optimizer.init)(params)
    return Program(step, state, (work.images(), work.labels(), jax.random.key(0)))


def _cross_entropy(logits: Any, labels: Any) -> Any:
    targets = jax.nn.one_hot(labels, logits.shape[-1])
    return optax.softmax_cross_entropy(logits.astype(jnp.float32), targets).mean()


def matrix_product(dtype: str) -> Program:
    """What the device does best."""
    side = 2048 if jax.default_backend() == "cpu" else 8192
    matrix = jax.random.normal(jax.random.key(0), (side, side), dtype)
    return Program(lambda _, a, b: (None, a @ b), None, (matrix, matrix))


def build(work: Work, **options: Any) -> tuple[Any, dict[str, Any]]:
    """The model and random variables. Drawing them with NumPy saves a compilation."""
    model = shiftjax.create_model(work.name, dtype=work.dtype, **options)
    rng = np.random.default_rng(0)

    def draw(path: Any, leaf: Any) -> np.ndarray:
        mean = 1 if path[-1].key in ("scale", "var") else 0
        return mean + 0.02 * rng.standard_normal(leaf.shape, np.float32)

    shapes = jax.eval_shape(model.init, jax.random.key(0), work.images()[:1])
    return model, dict(jax.tree.map_with_path(draw, shapes))


def compiled(program: Program) -> Contender:
    """Compiles it, and times that with the tracing."""
    state, inputs = jax.device_put((program.state, program.inputs))
    start = time.perf_counter()
    executable = jax.jit(program.function, donate_argnums=0).lower(state, *inputs).compile()
    seconds = time.perf_counter() - start

    def run() -> None:
        nonlocal state
        state, _ = jax.block_until_ready(executable(state, *inputs))

    cost: Any = executable.cost_analysis()
    memory: Any = executable.memory_analysis()
    sizes = peak_bytes(executable), memory.temp_size_in_bytes
    return Contender(run, seconds, sizes, cost["flops"])


def compiled_for(device: Any, program: Program) -> jax.stages.Compiled:
    """Compiles it for a device that need not be there."""
    mesh = jax.sharding.Mesh([device], "device")
    place = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec())
    state, inputs = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=place), program[1:]
    )
    return jax.jit(program.function, donate_argnums=0).lower(state, *inputs).compile()


def counted(program: Program, dtype: str) -> traffic.Traffic:
    """What it would move on an H100, with its images already there in this dtype."""
    inputs = [
        jax.ShapeDtypeStruct(x.shape, dtype) if getattr(x, "ndim", 0) == 4 else x
        for x in program.inputs
    ]
    return traffic.count(program.function, program.state, *inputs, donate_argnums=0)


def peak_bytes(executable: jax.stages.Compiled) -> int:
    """The compiler's count of the arguments, the results and the temporaries."""
    memory: Any = executable.memory_analysis()
    outputs = memory.output_size_in_bytes - memory.alias_size_in_bytes
    return int(memory.argument_size_in_bytes + outputs + memory.temp_size_in_bytes)
