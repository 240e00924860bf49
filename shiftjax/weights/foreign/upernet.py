"""UperNet on Swin, as transformers saves it."""

from shiftjax.errors import UsageError
from shiftjax.models.registry import SEGMENTER_SUFFIX, nearest_name
from shiftjax.preprocessing import DensePreprocessing
from shiftjax.weights.description import Description, Metadata, Saved, Variables
from shiftjax.weights.foreign import pytorch, transformers, transformers_processors
from shiftjax.weights.foreign.pytorch import Config, KeyMap, require, under
from shiftjax.weights.foreign.transformers_families import SWIN_KEYS, swin_options
from shiftjax.weights.hub import Files
from shiftjax.weights.tensors import Origin

_BLOCKS = {
    "pooling/bins": "decode_head.psp_modules.{n}.1",
    "pooling/fusion": "decode_head.bottleneck",
    "lateral": "decode_head.lateral_convs.{n}",
    "smoothing": "decode_head.fpn_convs.{n}",
    "fusion": "decode_head.fpn_bottleneck",
    "auxiliary": "auxiliary_head.convs.0",
}
_HEADS = {"head": "decode_head.classifier", "auxiliary_head": "auxiliary_head.classifier"}
_KEYS: KeyMap = {
    **under("backbone/", "backbone.", SWIN_KEYS),
    "level_norm": "backbone.hidden_states_norms.stage{n_from_one}",
    **{ours: f"{theirs}.conv" for ours, theirs in _BLOCKS.items()},
    **{f"{ours}/norm": f"{theirs}.batch_norm" for ours, theirs in _BLOCKS.items()},
    **_HEADS,
}
# The classifier's last norm, which newer releases save with the backbone and never apply.
_UNAPPLIED = ("backbone.swin.layernorm.weight", "backbone.swin.layernorm.bias")
_USUAL_PROCESSOR = {"image_processor_type": "SegformerImageProcessor", "size": 512}


def open_checkpoint(files: Files, config: Config) -> Saved:
    backbone = config.get("backbone_config") or {}
    if (family := backbone.get("model_type")) != "swin":
        raise UsageError(f"Its backbone is {family}. From transformers, UperNet needs a Swin.")
    stages = range(1, len(backbone["depths"]) + 1)
    require(backbone, out_features=[f"stage{i}" for i in stages], out_indices=list(stages))
    if has_auxiliary := config.get("use_auxiliary_head", True):
        require(config, auxiliary_num_convs=1, auxiliary_concat_input=False)

    class_names = transformers.class_names(config)
    options = {
        **swin_options(backbone),
        "num_classes": len(class_names),
        "decoder_width": config.get("hidden_size", 512),
        "auxiliary_width": config.get("auxiliary_channels", 256) if has_auxiliary else None,
        "bins": config.get("pool_scales", (1, 2, 3, 6)),
        "stretch": True,
    }
    square = transformers_processors.preprocessing(files, backbone, _USUAL_PROCESSOR)
    preprocessing = DensePreprocessing(
        image_size=None if "resize" in square.assumed else min(square.trained_size),
        tile=square.shape[:2],
        mean=square.mean,
        std=square.std,
        raw=square.raw,
        assumed=tuple({"steps"}.intersection(square.assumed)),
        keep_aspect=square.keep_aspect or len(set(square.trained_size)) > 1,
        interpolation=square.interpolation,
    )
    name = nearest_name("swin", options) + SEGMENTER_SUFFIX
    description = Description.of(name, options, Metadata(class_names, preprocessing))

    def read() -> Variables:
        origins = pytorch.origins(description, _KEYS)
        # Our heads are dense layers, and theirs 1×1 convolutions.
        for path in origins.keys() & {f"params/{head}/kernel" for head in _HEADS}:
            names, shape, _ = origins[path]
            origins[path] = Origin(names, (*shape, 1, 1), lambda x: x[:, :, 0, 0].T)
        return pytorch.read_variables(files, origins, _UNAPPLIED)

    return Saved(description, read)
