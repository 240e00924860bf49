"""Training a model of fields: its splits, its normalisation and its loss."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from shiftjax import limits
from shiftjax.data.pipeline import loader
from shiftjax.data.source import Source
from shiftjax.distributed import hosts
from shiftjax.errors import UsageError, check_integer, unknown
from shiftjax.evaluation.sides import Side
from shiftjax.log import say
from shiftjax.models.registry import Model, is_source, network_of
from shiftjax.models.unet import NORMALISATION
from shiftjax.preprocessing import FieldSpec
from shiftjax.preprocessing.fields import DIFFERENCES, boundary_for
from shiftjax.settings.kinds import names_in
from shiftjax.tasks.experiment import FILE_LIST, Batch, Experiment, Loss, Request, Start
from shiftjax.tasks.regression.conserving import conserved_channels
from shiftjax.tasks.regression.data import clips, contract, splitting
from shiftjax.tasks.regression.data.files.arrays import listed
from shiftjax.tasks.regression.data.sources import FieldSource, open_sources
from shiftjax.tasks.regression.measure import FieldMeasure
from shiftjax.weights.adapting import adapt
from shiftjax.weights.description import Description, Metadata, Variables
from shiftjax.weights.loading import open_saved

_NAMED = ("variables", "constants", "forcing", "parameters", "targets")
# A volume's patch holds more numbers than its token, so by default it has a stencil of this width.
_STENCIL = 32
_READ_DIFFERENTLY = (
    "An earlier version of shiftjax began this run. If its files and settings are unchanged, that "
    "version misread them, as it did ERA5's expver. Finish the run with that version, or start it "
    "again in another workdir."
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class FieldExperiment(Experiment):
    train_source: FieldSource
    unit = "examples"

    @staticmethod
    def open_splits(request: Request) -> list[Source]:
        if not request.resumed:
            return _open_splits(request)
        spec, fingerprint = request.resumed.metadata.preprocessing, request.stored.get(FILE_LIST)
        try:
            sources = _open_splits(request, spec, fingerprint)
        except UsageError:  # they may be other fields, and then the checkpoint says what differs
            sources = _open_splits(request)
        # The earlier reader recorded no grid.
        if not spec.grid and fingerprint not in (None, sources[0].fingerprint):
            say(_READ_DIFFERENTLY)
        return sources

    @staticmethod
    def describe(request: Request, source: Source) -> Start:
        config = request.config
        assert isinstance(source, FieldSource)
        spec, options = source.clips.dataset.spec, dict(config.model)
        name, metadata = options.pop("name"), Metadata((), spec, "regression")
        if options.setdefault("out_channels", len(spec.outputs)) != len(spec.outputs):
            raise UsageError(
                f"The targets are {listed(spec.outputs)}. Leave model.out_channels out."
            )
        if request.resumed and "model.frame" not in request.given:
            options["frame"] = request.resumed.frame
        options["boundary"] = boundary_for(options.get("boundary", spec.boundary), spec.size)
        if "circular" not in options["boundary"]:
            options |= {"frame": None, "views": 1}  # there is nothing to roll
        if is_source(name):
            saved = open_saved(name)
            options["conserved"] = conserved_channels(request, source, saved.description.options)
            pretrained = adapt(saved, {**options, "task": config.task})
            return Start(dataclasses.replace(pretrained.description, metadata=metadata), pretrained)
        if options.setdefault("residual", spec.is_forecast) and not spec.is_forecast:
            raise UsageError(
                "model.residual is for a forecast, and data.targets names other fields."
            )
        options["conserved"] = conserved_channels(request, source, options)
        usual = _STENCIL * (len(spec.size) == 3)
        options.setdefault(
            "stencil", request.resumed.options["stencil"] if request.resumed else usual
        )
        return Start(Description.of(name, options, metadata, config.task))

    def __post_init__(self) -> None:
        for source in self.train_source, self.eval_source:
            assert isinstance(source, FieldSource)
            contract.check_frame(self.description.frame, source.clips.some_inputs())

    @property
    def trained_model(self) -> Model:
        """A frame would undo the random rolls, so training goes without it."""
        return network_of(self.model)

    def initialise(self, key: jax.Array) -> Variables:
        found, spec = self.train_source.survey, self.preprocessing
        order = [(*spec.variables, *spec.given).index(x) for x in spec.inputs]
        mean, scale = found.outputs.mean, found.outputs.std
        if self.description.options["residual"]:  # it starts as persistence
            mean, scale = np.zeros_like(mean), found.changes.rms
        # What never changes keeps a scale of zero, and so stays exactly as it is. A sample cannot
        # tell that from what seldom changes.
        if len(found.sampled) < self.train_source.clips.room.clip(0).sum():
            scale = np.where(scale > 0, scale, found.outputs.scale)
        statistics = {
            "input_mean": found.inputs.mean[order],
            "input_scale": found.inputs.scale[order],
            "output_mean": mean,
            "output_scale": scale,
        }
        normalisation = {name: jnp.asarray(x, jnp.float32) for name, x in statistics.items()}
        return super().initialise(key) | {NORMALISATION: normalisation}

    def load(self, **options: Any) -> loader.Batches:
        spec, asked = self.preprocessing, self.config.augment
        negated = names_in(asked.negated) if asked.flip else None
        noise = asked.noise * self.train_source.survey.changes.rms if spec.is_forecast else ()
        augment = functools.partial(
            clips.augment, spec=spec, roll=asked.roll, negated=negated, noise=noise
        )
        return loader.training_batches(self.train_source.records, augment, **options)

    def batch_shapes(self) -> dict[str, jax.ShapeDtypeStruct]:
        spec, rows = self.preprocessing, self.config.batch_size
        steps = (rows, self.config.unroll, *spec.size)
        shapes = {"input": (rows, *spec.shape), "target": (*steps, len(spec.outputs))}
        shapes |= {"forcing": (*steps, len(spec.forcing))} if spec.forcing else {}
        return {key: jax.ShapeDtypeStruct(shape, np.float32) for key, shape in shapes.items()}

    def objective(self, model: nn.Module, batch: Batch) -> Loss:
        """The mean square error of each unrolled step, in units of the output's scale."""
        spec, inputs = self.preprocessing, batch["input"]
        scale = model.variables[NORMALISATION]["output_scale"]
        scale = jnp.expand_dims(jnp.where(scale > 0, scale, jnp.inf), range(len(spec.shape)))
        weights, losses = self.train_source.clips.dataset.weights[None], []
        known: Any = jnp.isfinite(spec.channels.latest(inputs)) if spec.is_forecast else True
        for step, target in enumerate(jnp.swapaxes(batch["target"], 0, 1)):
            if spec.forcing:
                inputs = spec.channels.forced(inputs, batch["forcing"][:, step])
            output, counted = model(inputs, train=True), known & jnp.isfinite(target)
            errors = jnp.where(counted, output - target, 0) / scale
            losses.append(jnp.sum(weights * errors**2) / jnp.maximum(jnp.sum(weights * counted), 1))
            if spec.is_forecast:
                inputs, _ = spec.channels.advance(inputs, output)
        return jnp.mean(jnp.stack(losses)), {}

    def evaluate(self, variables: Any, source: Source, *, shifts: bool) -> dict[str, Any]:
        measure = self.measure(source)
        function, unanchored = Side(self.description).functions(self.bind(variables))
        if shifts:
            return measure.metrics(function, unanchored)[0]
        return measure.table(measure.errors(function, measure.clips), None)

    def measure(self, source: Source) -> FieldMeasure:
        assert isinstance(source, FieldSource)
        config, layout, host = self.config, self.layout, self.host
        at_once = config.batch_size // (config.microbatches * layout.parts)
        return FieldMeasure(
            source.clips,
            source.survey,
            config.evaluation.rollout_steps,
            at_once * layout.local.parts,
            config.seed,
            share=lambda indices: indices[host.index :: host.count],
            pool=hosts.total,
        )

    def circumstances(self) -> dict[str, Any]:
        known = {key: x for key, x in super().circumstances().items() if key != "max_shift"}
        return {**self.measure(self.eval_source).counts(), **known}


def _open_splits(
    request: Request, resumed: FieldSpec | None = None, fingerprint: str | None = None
) -> list[Source]:
    """A run that goes on reads its data as it did, and what it accepted then is not refused now."""
    config, data, saved = request.config, request.config.data, None
    if is_source(config.model.name):
        description = adapt(open_saved(config.model.name), {"task": config.task}).description
        saved = description.metadata.preprocessing
    accept = DIFFERENCES if resumed else names_in(data.accept) or ()
    root = splitting.locate(data.name, data.data_dir)
    asked = _asked(config, saved, resumed)
    sources, remarks = open_sources(
        data.name, root, request.splits, asked, accept, config.unroll, fingerprint
    )
    dataset = sources[0].clips.dataset
    if saved:  # it learns another grid or step, but keeps its normalisation
        remarks += contract.check(dataset, saved, (*accept, "grid", "step", "boundary"))
    if (frozen := contract.frozen_constants(dataset)) and not request.resumed:
        raise UsageError(f"{frozen[0]} Name it in data.forcing, and not in data.constants.")
    _check_flips(config, dataset.spec)
    say(_summary(data.name, sources), *remarks, *frozen)
    return [*sources]


def _asked(config: ConfigDict, saved: FieldSpec | None, resumed: FieldSpec | None) -> FieldSpec:
    """What the config asks for, and else what the run itself or the model it starts from has."""
    data, model, usual = config.data, config.model, FieldSpec()
    if earlier := resumed or saved:
        kept = [*_NAMED, "history", "space", "size", "grid"]
        kept += ["boundary", "latitude_weights"] * bool(resumed)
        usual = FieldSpec(**{key: getattr(earlier, key) for key in kept})
    given: dict[str, Any] = {key: names_in(data[key]) for key in (*_NAMED, "axes")}
    given |= {key: data[key] for key in ("latitude_weights", "fill_value")}
    given |= {"history": model.get("history"), "boundary": data.boundary or model.get("boundary")}
    for key in _NAMED if saved else ():
        if sorted(given[key] or ()) == sorted(getattr(usual, key)):
            given[key] = None  # the weights know them in their own order
    asked = dataclasses.replace(usual, **{key: x for key, x in given.items() if x is not None})
    check_integer("model.history", asked.history, maximum=limits.HISTORY)
    if config.unroll > 1 and not asked.is_forecast:
        raise UsageError("config.unroll is for a forecast, and data.targets names other fields.")
    return asked


def _check_flips(config: ConfigDict, spec: FieldSpec) -> None:
    negated = names_in(config.augment.negated)
    channels = (*spec.variables, *spec.given, *spec.targets)
    if config.augment.flip and negated is None:
        raise UsageError(
            "A mirror changes the sign of some fields, such as vorticity and the velocity along "
            "the width. Set augment.flip=False, or name them in augment.negated, or set that to ()."
        )
    if strangers := [name for name in negated or () if name not in channels]:
        raise UsageError(f"{unknown('channel', strangers[0], channels)} Check augment.negated.")


def _summary(name: str, sources: Sequence[FieldSource]) -> str:
    parts, found = [x.clips for x in sources], sources[0].survey
    dataset = parts[0].dataset
    spec, array = dataset.spec, dataset.main.first
    named = zip(array.names, array.roles, strict=True)
    axes = (f"{name} as {role}" if name not in ("", role) else role for name, role in named)
    sides = zip(array.space, spec.size, spec.boundary, strict=True)
    grid = ", ".join(f"{role} {length} ({end})" for role, length, end in sides if length > 1)
    varies = found.changes.rms if spec.is_forecast else found.outputs.std
    spread = dict(zip((*spec.variables, *spec.given), found.inputs.std, strict=True))
    still = [
        *np.compress(varies == 0, spec.outputs),
        *(x for x in spec.parameters if not spread[x]),
    ]
    lines = {
        "Axes": ", ".join(axes),
        "Grid": grid + ", weighted by latitude" * bool(spec.latitude_weights),
        "Inputs": f"{spec.history} frame(s) of {listed(spec.variables)}",
        "Constants": listed(spec.constants),
        "Forcing": listed(spec.forcing),
        "Parameters": listed(spec.parameters),
        "Targets": listed(spec.targets) or "the next frame",
        "Never seen to change": listed(still),
        "Left out": listed(dataset.unused),
        "Varying between trajectories, and not in data.parameters": listed(dataset.unused_numbers),
        **{f"Split {x.split!r}": f"{x}, {len(x)} examples" for x in parts},
    }
    return "\n".join([f"Found in {name}:", *(f"  {key}: {x}" for key, x in lines.items() if x)])
