"""The config keys and flags that the tasks on images share."""

from shiftjax.tasks import config_types as kinds

KEYS = {
    "data.image_size": (None, kinds.optional(kinds.SIZE)),
    "data.pixels": (None, kinds.optional(kinds.one_of("photo", "raw"))),
    "data.bits": (None, kinds.optional(kinds.count_up_to(16, least=8))),
    "data.fill_value": (None, kinds.optional(kinds.NUMBER)),
    "data.accept": (None, kinds.optional(kinds.LIST)),
    "data.mean": (None, kinds.optional(kinds.per_channel(kinds.NUMBER))),
    "data.std": (None, kinds.optional(kinds.per_channel(kinds.POSITIVE))),
    "data.encoding": (None, kinds.optional(kinds.TEXT)),
    "augment.max_shift": (3, kinds.NATURAL),
    "class_weights": (None, kinds.optional(kinds.either(kinds.one_of("balanced"), kinds.WEIGHTS))),
    "steadiness.weight": (0.0, kinds.AMOUNT),
    "steadiness.every": (1, kinds.COUNT),
    "evaluation.max_shift": (3, kinds.COUNT),
}
PREDICT_FLAGS = ("top", "skip_unreadable")
EVALUATE_FLAGS = (
    *("cases", "no_labels", "skip_unreadable", "ignore_label"),
    *("label_column", "split_column", "encoding"),
    *("images", "masks", "first_label", "colours", "index_is_label", "mask_orientation"),
    *("shifts", "max_shift", "worst_shift", "crop_fraction"),
)
