"""The settings of every task. `model` also takes any option of `create_model` or of `load`."""

from shiftjax import limits
from shiftjax.settings import Needs, Setting, kinds

# fmt: off
SETTINGS = (
    Setting("task", None, kinds.TEXT,
        "`classification`, `segmentation`, or `regression` for fields. `None` takes the model's."),
    Setting("seed", 0, kinds.NATURAL, "Decides the evaluation's shifts and, in training, the "
        "initial weights, the order of the examples and the augmentation.", "train evaluate",
        flag_kind=kinds.at_least(0)),
    # None only makes way for total_epochs, so the message does not offer it.
    Setting("total_steps", 1000, kinds.COUNT._replace(accepts=kinds.optional(kinds.COUNT).accepts),
        "The length of the run in steps."),
    Setting("total_epochs", None, kinds.POSITIVE, "The length in passes over the training split. A "
        "flag for either length clears the other. A resumed run needs the same number of steps.",
        on_resume="any"),
    Setting("batch_size", 64, kinds.count_up_to(limits.BATCH),
        "The examples in each step, over all devices and hosts. A batch can span epochs."),
    Setting("microbatches", 1, kinds.COUNT, "Accumulates the gradient over this many parts of the "
        "batch, to save memory. BatchNorm sees one part at a time.", on_resume="any"),
    Setting("fsdp", 1, kinds.COUNT, "The number of devices that share one copy of the weights and "
        "the optimizer.", on_resume="any"),
    Setting("log_every", 20, kinds.COUNT, "Steps between reports of the loss.", on_resume="any"),
    Setting("eval_every", 0, kinds.NATURAL,
        "Steps between measurements of accuracy. Zero measures only at the end.", on_resume="any"),
    Setting("checkpoint_every", 500, kinds.COUNT,
        "Steps between checkpoints. The last step is always saved.", on_resume="any"),
    Setting("keep_checkpoints", 3, kinds.COUNT, "How many checkpoints are kept.", on_resume="any"),
    Setting("profile_steps", None, kinds.STEPS, "A first and a last step, such as `10,20`, to "
        "trace into `logs/` for TensorBoard or Perfetto.", on_resume="any"),
    Setting("compilation_cache", None, kinds.TEXT, "A folder or `gs://` path for JAX's persistent "
        "cache, so that a restarted run need not compile again.", on_resume="any"),
    Setting("model.name", "a_swin_micro", kinds.TEXT, "A model's name or a saved model. `model` "
        "also takes every model option. The class count comes from the data."),
    Setting("data.name", "fashion_mnist_small", kinds.TEXT,
        "A folder, a CSV file, a TFDS set or a file of fields.", "train evaluate", "data"),
    Setting("data.data_dir", None, kinds.TEXT, "Where data sets lie. `None` means "
        "`$TFDS_DATA_DIR`, or else `~/tensorflow_datasets`.", "train evaluate", on_resume="any"),
    Setting("data.train_split", "train", kinds.TEXT,
        "The split to train on, or a slice of it, such as `train[:90%]`."),
    Setting("data.eval_split", "test", kinds.TEXT, "The split that is measured. When you tune, use "
        "a slice of the training split.", "train evaluate", "split", on_resume="any"),
    Setting("data.validation_split", None, kinds.TEXT, "The split that `eval_every` measures, and "
        "that chooses the best weights. `None` means `data.eval_split`.", on_resume="any"),
    Setting("data.workers", None, kinds.count_up_to(limits.WORKERS, least=0), "Processes on each "
        "host that read. `None` follows the machine, and zero uses one thread.", on_resume="any"),
    Setting("augment.flip", True, kinds.FLAG, "Mirrors examples from left to right, at random."),
    Setting("optimizer.name", "adamw", kinds.one_of("adamw", "muon"),
        "`adamw` or `muon`. Muon updates only the hidden kernels. The heads, SwinV2's position "
        "network and the rest then get Adam with Nesterov momentum and no weight decay."),
    Setting("optimizer.learning_rate", 1e-3, kinds.POSITIVE, "The peak learning rate."),
    Setting("optimizer.final_learning_rate", 0.0, kinds.AMOUNT, "The rate at the end of the run."),
    Setting("optimizer.warmup_fraction", 0.1, kinds.FRACTION,
        "The share of the steps in which the rate rises linearly."),
    Setting("optimizer.schedule", "cosine", kinds.one_of("cosine", "polynomial"),
        "How the rate decays: `cosine` or `polynomial`."),
    Setting("optimizer.power", 1.0, kinds.POSITIVE, "The exponent of the polynomial schedule.",
        needs=Needs("optimizer.schedule", lambda x: x == "polynomial", "to 'polynomial'")),
    Setting("optimizer.weight_decay", 0.05, kinds.AMOUNT,
        "The weight decay of kernels. Norms, biases and position tables have none."),
    Setting("optimizer.clip_norm", 1.0, kinds.optional(kinds.POSITIVE),
        "The largest norm of the gradient. `None` turns clipping off."),
    Setting("optimizer.layer_decay", 1.0, kinds.SHARE, "Each block learns at this factor times the "
        "rate of the block above it. Heads and decoders have the full rate."),
    Setting("optimizer.freeze", None, kinds.either(kinds.one_of("backbone"), kinds.NATURAL),
        "`backbone`, or the number of its first stages. Their parameters and the tokenizer's keep "
        "every bit. BatchNorm's running statistics still follow the data."),
    Setting("optimizer.own_stages", True, kinds.FLAG, "For `layer_decay` and `freeze`, CvT's "
        "embedding belongs to the stage that it starts, and a U-Net's backbone is its way down.",
        on_resume="kept"),
    Setting("optimizer.ema_decay", None, kinds.FRACTION, "The decay of a moving average of the "
        "weights, which is then evaluated and loaded. At step t it is at most (1 + t) / (10 + t)."),

    Setting("compare", False, kinds.FLAG,
        "Puts a framed or adaptive model beside its baseline, on the same views.", "evaluate"),
    Setting("examples", None, kinds.at_least(1), "Takes this many, evenly spaced.", "evaluate"),
    Setting("batch_size", 32, kinds.at_least(1), "The examples in each call of the model. A "
        "segmenter always takes two views at a time.", "evaluate"),
    Setting("output", "audit", kinds.TEXT, "The folder for the JSON and the report.", "evaluate"),
    Setting("overwrite", False, kinds.FLAG, "Replaces files that exist.", "evaluate embed"),
    Setting("batch_size", 8, kinds.count_up_to(limits.BATCH),
        "The examples in each call of the model.", "predict embed"),
    Setting("json", False, kinds.FLAG, "Prints the answers as one JSON array.", "predict"),
    Setting("output", "embeddings.npz", kinds.TEXT, "The file to write.", "embed"),
    Setting("dense", False, kinds.FLAG, "Embeds each token, and not each image.", "embed"),
)
# For the tasks whose predictions are files.
PREDICTIONS = "predictions"
WRITING = (
    Setting("output", PREDICTIONS, kinds.TEXT, "The folder to write to.", "predict"),
    Setting("overwrite", False, kinds.FLAG, "Replaces files that exist.", "predict"),
)
# fmt: on
