"""The commands that make, check, draw and ship checkpoints."""

from typing import Annotated, Any

from typer import Argument, Option, Typer

from ..conversion.options import SETTING_OPTIONS
from . import flags
from . import output as show
from .flags import given, numbers, with_flags

PATTERN_SETTINGS = (
    *("attention", "window", "dilation", "window_shape", "causal", "sink_tokens"),
    *("block_size", "random_blocks", "pattern_seed", "global_tokens"),
)

app = Typer()


@app.command()
@with_flags(SETTING_OPTIONS)
def convert(
    source: Annotated[str, Argument(metavar="SOURCE", help="The checkpoint to convert: a folder or a Hub id.")],
    output: flags.Output,
    preset: Annotated[
        str | None, Option(help="A paper's settings: longformer-paper or bigbird-paper. Others that you give win.")
    ] = None,
    dtype: Annotated[
        str | None, Option(help="The type of the saved weights: float32, float16 or bfloat16. By default the source's.")
    ] = None,
    revision: flags.Revision = None,
    token: flags.Token = None,
    trust_remote_code: flags.Trust = False,
    overwrite: flags.Overwrite = False,
    as_json: flags.Json = False,
    **options: Any,
) -> None:
    """Convert a checkpoint to sparse attention and a greater length.

    A setting that you leave out is inherited from a source that is already long.
    """
    show.run("convert", given(locals()), as_json, show.converted)


@app.command()
def verify(
    model: flags.Model,
    source: Annotated[
        str | None, Option(help="The original model, to compare short inputs with. By default the one converted.")
    ] = None,
    revision: flags.Revision = None,
    token: flags.Token = None,
    trust_remote_code: flags.Trust = False,
    plot: Annotated[
        str | None, Option(metavar="FILE", help="Draw how well a sentence is read at each place of a long input.")
    ] = None,
    overwrite: flags.Overwrite = False,
    as_json: flags.Json = False,
) -> None:
    """Check that a converted checkpoint matches its source, loads without longconvert, and runs at full length."""
    show.run("verify", given(locals()), as_json, show.verified)


@app.command()
def export(
    model: flags.Model,
    output: flags.Output,
    to: Annotated[
        str, Option(help="transformers, for one of Transformers' own long classes such as Longformer; or onnx.")
    ],
    precision: Annotated[
        str | None,
        Option(help="fp32 (the default), or for ONNX int8, which is smaller and faster and differs a little."),
    ] = None,
    overwrite: flags.Overwrite = False,
    revision: flags.Revision = None,
    as_json: flags.Json = False,
) -> None:
    """Write a converted model in a form that needs no custom code."""
    show.run("export", given(locals()), as_json, show.exported)


@app.command()
def push(
    model: Annotated[str, Argument(metavar="MODEL", help="A checkpoint's folder.")],
    repo_id: Annotated[
        str, Argument(metavar="REPO_ID", help="The repository, such as me/roberta-4096. A new one is private.")
    ],
    public: Annotated[bool, Option("--public", help="Make a new repository public, or upload to one that is.")] = False,
    private: Annotated[bool, Option("--private", help="The default: a public repository is refused.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace another model in the repository.")] = False,
    revision: Annotated[str | None, Option(help="The branch to commit to.")] = None,
    create_pr: Annotated[bool, Option("--create-pr", help="Open a pull request in the place of a commit.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="List the files, and send nothing.")] = False,
    token: flags.Token = None,
    as_json: flags.Json = False,
) -> None:
    """Upload a model to the Hub: its own files, and nothing else that its folder holds."""
    show.run("push", given(locals()), as_json, show.pushed)


@app.command()
@with_flags(setting for setting in SETTING_OPTIONS if setting.name in PATTERN_SETTINGS)
def plot(
    model: Annotated[str | None, Argument(metavar="[MODEL]", help="A converted checkpoint.")] = None,
    output: Annotated[str, Option(help="The picture to write.")] = "pattern.png",
    length: Annotated[int | None, Option(help="How many tokens to draw. By default the model's limit.")] = None,
    compare: Annotated[bool, Option("--compare", help="Draw the usual patterns side by side.")] = False,
    file: Annotated[str | None, Option(help="Draw the model's real attention weights on this text file.")] = None,
    layer: Annotated[int, Option(help="The layer to draw, counted from 0.")] = 0,
    head: Annotated[int, Option(help="The attention head to draw, counted from 0.")] = 0,
    revision: flags.Revision = None,
    encoding: Annotated[str | None, Option(help="The encoding of --file. By default it is detected.")] = None,
    overwrite: flags.Overwrite = False,
    as_json: flags.Json = False,
    **options: Any,
) -> None:
    """Draw an attention pattern, or a model's real attention weights."""
    show.run("plot", given(locals()), as_json, show.plotted)


@app.command()
def benchmark(
    model: Annotated[
        str | None, Argument(metavar="[MODEL]", help="A checkpoint. By default a random model of two base-size layers.")
    ] = None,
    lengths: Annotated[str, Option(help="The input lengths to measure, with commas between.")] = "512,4096",
    modes: Annotated[
        str,
        Option(
            help="With commas between: forward; training (a forward and a backward pass); update (that and the "
            "optimizer's step)."
        ),
    ] = "forward,training",
    systems: Annotated[
        str | None,
        Option(
            help="What to measure, with commas between: model; one of our patterns, such as longformer or bigbird, or "
            "patterns for all; fp32 (ours without --precision); a back end's name (ours on it); Transformers' "
            "stock-longformer or stock-bigbird; modernbert; dense (full attention) or dense-flash (on FlashAttention); "
            "chunks (the unconverted model over chunks); floor (the time that the matrix products alone would take); "
            "padded-batch or one-by-one (four inputs of different lengths)."
        ),
    ] = None,
    layers: Annotated[int | None, Option(help="How many layers to run. By default the model's.")] = None,
    global_tokens: Annotated[int, Option(help="How many tokens are global on long inputs.")] = 32,
    batch_size: Annotated[int, Option(help="How many sequences a step has.")] = 1,
    mixed_lengths: Annotated[
        bool, Option("--mixed-lengths", help="Draw new lengths for each step, from a quarter of the length to all.")
    ] = False,
    repeats: Annotated[int, Option(help="How many times to time each case.")] = 3,
    device: flags.Device = None,
    precision: Annotated[
        str, Option(help="The arithmetic of every system: fp32, bf16, fp16, int8, or auto for the fastest.")
    ] = "fp32",
    backend: Annotated[
        str | None, Option(help="What computes our attention: sdpa, cpu, triton or flex_attention.")
    ] = None,
    memory_limit: Annotated[
        float | None, Option(help="Count a case as out of memory once it needs this many gigabytes more.")
    ] = None,
    plot: Annotated[str | None, Option(help="Also draw the results into this picture.")] = None,
    overwrite: flags.Overwrite = False,
    revision: flags.Revision = None,
    as_json: flags.Json = False,
) -> None:
    """Measure time and memory against length, beside stock Longformer, stock BigBird and dense attention."""
    lists = {"lengths": numbers("lengths", f"[{lengths}]"), "modes": modes.split(",")}
    arguments = given(locals() | lists | {"lists": None, "systems": systems and systems.split(",")})
    show.run("benchmark", arguments, as_json, show.measured)
