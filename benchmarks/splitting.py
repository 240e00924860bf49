"""The memory that each device needs for a volume that is split along its depth.

    JAX_NUM_CPU_DEVICES=8 python -m benchmarks.splitting [--side 128]

The model is the trainer's default for volumes. The programs are compiled and not run, and memory is
the compiler's count of their temporaries.
"""

import argparse
from typing import Any

import jax
import jax.numpy as jnp

import shiftjax


def mebibytes(side: int, count: int) -> list[float]:
    """For the gradient and for a forecast, of two volumes of three channels on so many devices."""
    mesh = jax.sharding.Mesh(jax.devices()[:count], "space")
    split = jax.NamedSharding(mesh, jax.P(None, "space"))
    volumes = jax.ShapeDtypeStruct((2, side, side, side, 3), jnp.float32, sharding=split)
    model = shiftjax.create_model("swin_micro_unet", boundary="circular", stencil=32, frame="phase")
    variables = jax.eval_shape(model.init, jax.random.key(0), volumes)

    def loss(variables: Any, volumes: jax.Array) -> jax.Array:
        outputs: Any = model.network.apply(variables, volumes)  # training goes without the frame
        return jnp.mean(jnp.square(outputs))

    programs = (jax.jit(x).lower(variables, volumes) for x in (jax.grad(loss), model.apply))
    analyses: list[Any] = [x.compile().memory_analysis() for x in programs]
    return [x.temp_size_in_bytes / 2**20 for x in analyses]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=128)
    side = parser.parse_args().side
    print("| Devices | The gradient, MiB | A forecast in the phase frame, MiB |\n|---|---|---|")
    for count in sorted({1, jax.device_count()}):
        print(f"| {count} | {' | '.join(f'{x:,.0f}' for x in mebibytes(side, count))} |")


if __name__ == "__main__":
    main()
