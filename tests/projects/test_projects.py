"""Runs Paddle's own projects, unchanged, on tiny models: `make test-projects`.

A job is a script in `jobs/` that uses a project as its users do, and exits with 0 if all is right. It runs in the
environment that the Makefile builds from a list in `requirements/`. Weights come from NumPy, so results can be compared
with those in `expected/`. To record those, run a job under Paddle 3.3.1 with JOBS_RECORD=1 and `VARIABLES`.
"""

import os
import re
import subprocess
from pathlib import Path

import pytest

JOBS = Path(__file__).parent / "jobs"
ENVIRONMENTS = Path(__file__).parents[2] / "build" / "projects"
VARIABLES = {
    "DDE_BACKEND": "paddle",
    "EINOPS_TEST_BACKENDS": "paddle",
    # The rest keep the projects away from the network and the home folder.
    "HF_HUB_OFFLINE": "1",
    "NO_ALBUMENTATIONS_UPDATE": "1",
    "PADDLE_OCR_BASE_DIR": "home/paddleocr",
    "PADDLE_PDX_CACHE_HOME": "home/paddlex",
    "PADDLE_PDX_DISABLE_MODEL_SOURCE_CHECK": "True",
    "PADDLE_PDX_LOCAL_FONT_FILE_PATH": "data/text/font.ttf",
    "PPNLP_HOME": "home/paddlenlp",
}
SMALL_LIBRARIES = [
    "safetensors_save", "safetensors_load", "tensorly_decompositions", "opt_einsum_contract", "visualdl_callback",
    "visualdl_writer", "audio_features", "text_viterbi", "geometric_messages", "quantization_aware",
]  # fmt: skip
SCRIPTS = [
    ("suites", "ocr2_api.py"),
    ("suites", "clas_backbones.py"),
    ("ocr3", "ocr3_api.py"),
    ("ocr3", "paddlex_eager.py rec"),
    ("ocr3", "paddlex_eager.py vl"),
    ("ocr3", "paddlex_eager.py det orientation table unwarp"),
    ("libraries", "deepxde_pinns.py"),
    ("libraries", "einops_own_tests.py"),
    *[("libraries", f"small_libraries.py {part}") for part in SMALL_LIBRARIES],
    ("paddlenlp", "paddlenlp_ernie_trainer.py"),
    ("paddlenlp", "paddlenlp_ernie_lengths.py"),
    ("paddlenlp", "paddlenlp_llama_lora.py"),
    ("paddleformers", "paddleformers_llama_lora.py"),
    ("paddlescience", "ppsci_euler_beam.py"),
    ("paddlescience", "ppsci_laplace_lbfgs.py"),
]
PAGE = "data/text/pages/0.png"


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    subprocess.run([ENVIRONMENTS / "suites/bin/python", JOBS / "make_data.py", folder], check=True)
    return folder


@pytest.fixture
def run(data, tmp_path):
    """`oarlock run` in one of the environments, in a folder that holds only `data`. Gives what it printed."""
    (tmp_path / "data").symlink_to(data)

    def run(environment, *arguments):
        done = subprocess.run(
            [ENVIRONMENTS / environment / "bin/oarlock", "run", *arguments],
            cwd=tmp_path,
            env={**os.environ, **VARIABLES},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=900,
        )
        print(done.stdout)
        assert done.returncode == 0
        return done.stdout

    return run


@pytest.mark.parametrize(("environment", "command"), SCRIPTS)
def test_script(run, environment, command):
    script, *arguments = command.split()
    run(environment, JOBS / script, *arguments)


@pytest.mark.skipif("JOBS_SMOLLM" not in os.environ, reason="set JOBS_SMOLLM to a folder with SmolLM2-135M-Instruct")
def test_a_pretrained_language_model_continues_a_sentence(run):
    run("paddlenlp", JOBS / "paddlenlp_smollm_generate.py", os.path.abspath(os.environ["JOBS_SMOLLM"]))


@pytest.mark.parametrize(
    ("script", "model", "paddles_losses"),
    [
        ("seg_api.py", "liteseg", [3.58419, 3.58843]),
        ("seg_api.py", "segformer", []),  # dropout makes them random
        pytest.param("det_api.py", JOBS / "ppyoloe.yml", [0.000832, 0.000820, 0.000835], id="det_api.py-ppyoloe"),
    ],
)
def test_training_starts_as_in_paddle(run, script, model, paddles_losses):
    output = run("suites", JOBS / "same_start.py", JOBS / script, model)
    losses = [float(loss) for loss in re.findall(r"(?<![\w.])loss: (-?[\d.]+|nan|inf)", output)]
    assert losses[: len(paddles_losses)] == pytest.approx(paddles_losses, rel=2e-3)


def test_the_command_of_paddleocr_2_reads_a_picture(run):
    models = [f"--{part}_model_dir=data/models/{part}" for part in ("det", "rec", "cls")]
    assert "20417" in run("suites", "paddleocr", "--image_dir", PAGE, *models)


def test_the_command_of_paddleocr_3_reads_a_picture(run):
    options = [
        "--text_detection_model_name=PP-OCRv4_mobile_det",
        "--text_detection_model_dir=data/models/det",
        "--text_recognition_model_name=PP-OCRv4_mobile_rec",
        "--text_recognition_model_dir=data/models/rec",
        "--use_doc_orientation_classify=False",
        "--use_doc_unwarping=False",
        "--use_textline_orientation=False",
    ]
    assert "20417" in run("ocr3", "paddleocr", "ocr", "-i", PAGE, *options, "--save_path", "out")
