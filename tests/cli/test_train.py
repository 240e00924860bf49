"""The command line and config files."""

import logging

import jax
import pytest

from shiftjax.cli import main
from shiftjax.training import config_files, loop
from tests.support.arrays import traced_afresh


@pytest.fixture
def config_of(monkeypatch):
    """The config that `shiftjax train` would train with these flags."""

    def parse(*flags):
        configs = []
        monkeypatch.setattr(loop, "train", lambda config, workdir: configs.append(config) or {})
        assert main(["train", "--workdir=unused", *flags]) == 0
        return configs[0]

    return parse


@pytest.fixture
def complaint(capsys, caplog, tmp_path):
    """The one line that a mistake gets, having checked that nothing was compiled or written."""

    def run(*arguments):
        with traced_afresh(), jax.log_compiles(), caplog.at_level(logging.WARNING):
            assert main(["train", f"--workdir={tmp_path / 'run'}", *arguments]) == 2
        assert "Compiling" not in caplog.text
        assert not (tmp_path / "run").exists()
        (line,) = capsys.readouterr().err.splitlines()
        return line

    return run


def test_default_is_the_adaptive_micro_model_on_the_bundled_data(config_of):
    config = config_of()
    assert (config.model.name, config.data.name) == ("a_swin_micro", "fashion_mnist_small")


@pytest.mark.parametrize("name", config_files.named_configs())
def test_every_config_is_found_by_name_and_by_path(config_of, name, tmp_path):
    text = config_files.named_configs()[name].read_text("utf-8")
    changed = (
        "\n_usual = get_config\ndef get_config():\n    return {**_usual().to_dict(), 'seed': 7}\n"
    )
    (path := tmp_path / f"{name}.py").write_text(text + changed, "utf-8")
    by_name, by_path = (config_of("--config", str(x)).to_dict() for x in (name, path))
    assert by_name["seed"] == 0
    assert by_path == by_name | {"seed": 7}


def test_values_as_people_type_them(config_of):
    config = config_of(
        "--config.model.boundary=open,circular",
        "--config.model.anchor=false",
        "--config.model.dtype=bfloat16",
        "--config.optimizer.learning_rate=3e-4",
        "--config.data.std=0.1,0.2,0.3",
        "--config.data.train_split=train[:10%]",
        "--config.seed",
        "7",
    )
    assert config.model.boundary == ("open", "circular")
    assert (config.model.anchor, config.model.dtype) == (False, "bfloat16")
    assert (config.optimizer.learning_rate, config.seed) == (3e-4, 7)
    assert (config.data.std, config.data.train_split) == ((0.1, 0.2, 0.3), "train[:10%]")


@pytest.mark.parametrize("text", ["cats,dogs", "2024", "1e3", "None", "[old]", "1_000", "{[1]}"])
def test_name_or_path_is_always_text(config_of, text):
    assert config_of(f"--config.data.name={text}").data.name == text


def test_class_names_need_no_quotes(config_of):
    config = config_of("--config=segmentation", "--config.data.class_names=sky,traffic light,2")
    assert config.data.class_names == ("sky", "traffic light", "2")


def test_own_file_may_be_partial_and_derive_values(config_of, tmp_path):
    path = tmp_path / "mine.py"
    path.write_text(
        "from ml_collections import ConfigDict\n"
        "def get_config():\n"
        "    config = ConfigDict({'total_steps': 10})\n"
        "    config.checkpoint_every = config.get_ref('total_steps') // 2\n"
        "    return config\n",
        encoding="utf-8-sig",
        newline="\r\n",
    )
    config = config_of(f"--config={path}", "--config.total_steps=30")
    assert (config.checkpoint_every, config.model.name) == (15, "a_swin_micro")


@pytest.mark.usefixtures("unchecked_annotations")
@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--config.model.name=a_swin_mikro", "Did you mean 'a_swin_micro'"),
        ("--config.model.criterium=l2", "Did you mean 'model.criterion'"),
        ("--config.model.boundary=opne", "Did you mean 'open'"),
        ("--config.total_step=5", "Did you mean 'total_steps'"),
        ("--config.learning_rate=0.1", "Did you mean 'optimizer.learning_rate'"),
        ("--config.lr=0.1", "Unknown config key 'lr'"),
        ("--config.model=swin_t", "'model.name'"),
        (
            "--config.total_steps=many",
            "total_steps must be a positive integer below 2**31, got 'many'",
        ),
        ("--config.batch_size=0", "batch_size must be an integer from 1 to"),
        ("--config.seed", "needs a value"),
        ("--config=fashion", "Did you mean 'fashion_mnist'"),
        ("--workdri=x", "Did you mean '--workdir'"),
        ("--total_steps=5", "Did you mean '--config.total_steps'"),
        ("--config.data.name=fashion_mnist_smal", "Did you mean 'fashion_mnist_small'"),
        ("--config.data.name=cifar10", "cifar10 is not prepared"),
        ("--config.data.eval_split=tets", "Did you mean 'test'"),
        ("--config.data.eval_split=test[5", "is no slice"),
        ("--config.data.eval_split=test[:0]", "test[:0]"),
        ("--config.data.eval_split=test[10:5]", "test[10:5]"),
        ("--config.data.mean=0.1,0.2,0.3", "has 1 channel"),
        ("--config.data.image_size=4", "image_size of at least 8"),
        ("--config.model.num_classes=3", "has 10 classes"),
        ("--config.data.image_size=100000", "from 1 to 16,384"),
        ("--config.data.crop_fraction=1e-9", "from 0.05 to 4"),
        ("--config.model.depths=1000000,1", "Each of depths can be at most 256"),
        ("--config.model.window=100000", "window can be at most 256"),
        ("--config.model.width=1000000000", "width can be at most"),
        ("--config.data.workers=99999", "from 0 to 1,024"),
    ],
)
def test_mistake_gets_one_line(complaint, tiny_flags, flag, message):
    assert message in complaint(*tiny_flags, flag)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("config.data.imagesize = 8; return config", "Did you mean 'data.image_size'"),
        ("config.modle.name = 'swin_t'", "line 4: AttributeError"),
        ("return config +", "SyntaxError"),
        ("pass", "get_config() that returns a ConfigDict"),
    ],
)
def test_mistake_in_a_file_gets_one_line(complaint, tmp_path, body, message):
    path = tmp_path / "mine.py"
    path.write_text(
        "from shiftjax.training import default_config\n"
        f"def get_config():\n    config = default_config()\n    {body}\n"
    )
    assert message in complaint(f"--config={path}")


def test_mistyped_command_and_missing_workdir(capsys):
    assert main(["trian"]) == main(["train"]) == 2
    mistyped, missing = capsys.readouterr().err.splitlines()
    assert "Did you mean 'train'" in mistyped
    assert "--workdir=DIR" in missing
