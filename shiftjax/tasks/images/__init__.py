"""What the tasks on images share."""

from shiftjax.evaluation.measures import SHIFTS
from shiftjax.settings import Needs, Setting, kinds

# fmt: off
SETTINGS = (
    Setting("data.image_size", None, kinds.SIZE, "The side of a classifier's input, or its height "
        "and width. `None` means 32. A segmenter scales the short side to it, and does not crop."),
    Setting("data.pixels", None, kinds.one_of("photo", "raw"), "`photo` reads 8-bit grey or RGB, "
        "and `raw` every band at its full range. `None` asks the data.", on_resume="kept"),
    Setting("data.bits", None, kinds.count_up_to(16, least=8),
        "How many bits dim photos fill of their 16-bit files."),
    Setting("data.fill_value", None, kinds.NUMBER,
        "A number that marks the missing pixels of raw images, where the files do not declare it."),
    Setting("data.accept", None, kinds.LIST,
        "The differences from a model's training images that are not refused.", on_resume="any"),
    Setting("data.mean", None, kinds.per_channel(kinds.NUMBER), "The mean for normalisation and "
        "the background's colour, from 0 to 1 for photos: one value, or one for each channel. "
        "`None` means 0 for the bundled set and TFDS's MNIST family, and 0.5 for other photos."),
    Setting("data.std", None, kinds.per_channel(kinds.POSITIVE),
        "The standard deviation. `None` means 0.5 for those sets, and 0.25 for other photos."),
    Setting("data.encoding", None, kinds.TEXT, "The encoding of a table of labels or a list of "
        "names, such as `cp1252`. `None` means UTF-8.", "train evaluate", on_resume="any"),
    Setting("augment.max_shift", 3, kinds.NATURAL, "The largest random real shift, in pixels."),
    Setting("class_weights", None, kinds.either(kinds.one_of("balanced"), kinds.WEIGHTS),
        "A weight for each class in the loss, or `balanced` to make every class count alike."),
    Setting("steadiness.weight", 0.0, kinds.AMOUNT,
        "The weight of the loss between two shifts of an example."),
    Setting("steadiness.every", 1, kinds.COUNT, "One example in this many gets a second shift.",
        needs=Needs("steadiness.weight", bool, "above 0")),
    Setting("evaluation.max_shift", 3, kinds.COUNT, "The range of the random shifts that are "
        "measured, in pixels, below half of the input's side.", "train evaluate", on_resume="any"),

    Setting("worst_shift", None, kinds.INTEGER, "Every real shift within this range is tried, to "
        "find the worst. `None` means `max_shift` up to 3, and zero none.", "evaluate"),
    Setting("shifts", "whole", kinds.one_of(*SHIFTS), "Real shifts by `whole` pixels, `noisy` with "
        "noise of 2/255, by `half` pixels, or `jpeg`: by half pixels, through JPEG.", "evaluate"),
    Setting("cases", 12, kinds.INTEGER, "The number of images that the report shows.", "evaluate"),
    Setting("no_labels", False, kinds.FLAG,
        "Reads no classes or masks, and so measures no accuracy.", "evaluate", "no-labels"),
    Setting("top", 5, kinds.at_least(1), "The number of classes that are listed.", "predict"),
)
# Keys of a classifier. A segmenter reads images without masks by the same settings.
READING = (
    Setting("data.skip_unreadable", False, kinds.FLAG, "Names an unreadable image and goes on "
        "without it. It is not for masks.", "train evaluate predict embed", on_resume="any"),
    Setting("data.label_column", None, kinds.TEXT,
        "The heading of the labels in a CSV file.", "train evaluate"),
    Setting("data.split_column", None, kinds.TEXT, "The heading of that file's splits, or `ignore`"
        ". `None` looks for names such as `train` and `test`.", "train evaluate", on_resume="any"),
)
# fmt: on
