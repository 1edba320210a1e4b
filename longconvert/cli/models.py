"""The commands that make, check, draw and ship checkpoints."""

from typing import Annotated

from typer import Argument, Option, Typer

from . import options as flag
from . import output as show
from .options import given, numbers, setting

app = Typer()


@app.command()
def convert(
    source: Annotated[str, Argument(metavar="SOURCE", help="A folder or a Hub id.")],
    output: flag.Output,
    max_length: Annotated[int | None, setting("Usable tokens. By default 4096; at most 262144.")] = None,
    attention: flag.Attention = None,
    window: flag.Window = None,
    dilation: flag.Dilation = None,
    window_shape: flag.WindowShape = None,
    causal: flag.Causal = None,
    sink_tokens: flag.SinkTokens = None,
    block_size: flag.BlockSize = None,
    random_blocks: flag.RandomBlocks = None,
    random_bias: Annotated[
        float | None, setting("Added to the scores of BigBird's random links. By default -4.")
    ] = None,
    pattern_seed: flag.PatternSeed = None,
    global_tokens: flag.GlobalTokens = None,
    global_pairs: Annotated[bool | None, setting("Pairs.", "--global-pairs/--no-global-pairs")] = None,
    global_projections: Annotated[
        bool | None, setting("Separate Q/K/V for global tokens.", "--global-projections/--no-global-projections")
    ] = None,
    positions: Annotated[str | None, setting("cycle (the default), copy, interpolate or hierarchical.")] = None,
    cycle_rows: Annotated[str | None, setting("The first and last rows that `cycle` repeats, as in 64,383.")] = None,
    cycle_fade: Annotated[int | None, setting("Over how many rows each repeat fades into the next.")] = None,
    cycle_contrast: Annotated[float | None, setting("How much repeated rows stand out from their neighbours.")] = None,
    skip_late_rows: Annotated[
        bool | None, setting("Long inputs leave out the rows after cycle_rows.", "--skip-late-rows/--no-skip-late-rows")
    ] = None,
    dense_up_to: Annotated[int | None, setting("Full attention up to here. By default the source's limit.")] = None,
    calibrate: Annotated[str | None, Option(help="Try a few settings on this text or QA data; keep the best.")] = None,
    calibrate_seconds: Annotated[float | None, Option(help="The time for that. By default 300.")] = None,
    dtype: Annotated[str | None, Option(help="float32, float16 or bfloat16. By default the source's.")] = None,
    revision: flag.Revision = None,
    token: flag.Token = None,
    trust_remote_code: flag.Trust = False,
    overwrite: flag.Overwrite = False,
    as_json: flag.Json = False,
) -> None:
    """Convert a checkpoint to sparse attention and a greater length."""
    show.run("convert", given(locals()), as_json, show.converted)


@app.command()
def verify(
    model: flag.Model,
    source: Annotated[str | None, Option(help="What to compare with. By default the recorded source.")] = None,
    revision: flag.Revision = None,
    token: flag.Token = None,
    trust_remote_code: flag.Trust = False,
    as_json: flag.Json = False,
) -> None:
    """Check a converted checkpoint against its source and the oracle, and at full length."""
    show.run("verify", given(locals()), as_json, show.verified)


@app.command()
def export(
    model: flag.Model,
    output: flag.Output,
    to: Annotated[str, Option(help="transformers (stock Longformer, BigBird or LED) or onnx.")],
    overwrite: flag.Overwrite = False,
    as_json: flag.Json = False,
) -> None:
    """Write a converted model in a form that needs no custom code."""
    show.run("export", given(locals()), as_json, show.exported)


@app.command()
def push(
    model: Annotated[str, Argument(metavar="MODEL", help="A checkpoint's folder.")],
    repo_id: Annotated[str, Argument(metavar="REPO_ID", help="Such as me/roberta-4096.")],
    private: Annotated[bool, Option("--private", help="Make a new repository private.")] = False,
    revision: Annotated[str | None, Option(help="The branch to commit to.")] = None,
    create_pr: Annotated[bool, Option("--create-pr", help="Open a pull request.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="List the files, and send nothing.")] = False,
    token: flag.Token = None,
    as_json: flag.Json = False,
) -> None:
    """Upload a checkpoint to the Hub, without its training state."""
    show.run("push", given(locals()), as_json, show.pushed)


@app.command()
def plot(
    model: Annotated[str | None, Argument(metavar="[MODEL]", help="A converted checkpoint.")] = None,
    output: Annotated[str, Option(help="The picture to write.")] = "pattern.png",
    length: Annotated[int | None, Option(help="The tokens to draw. By default the model's limit.")] = None,
    compare: Annotated[bool, Option("--compare", help="Draw the usual patterns side by side.")] = False,
    file: Annotated[str | None, Option(help="Draw the model's real attention weights on this text.")] = None,
    layer: Annotated[int, Option(help="The layer, from 0.")] = 0,
    head: Annotated[int, Option(help="The head, from 0.")] = 0,
    attention: flag.Attention = None,
    window: flag.Window = None,
    dilation: flag.Dilation = None,
    window_shape: flag.WindowShape = None,
    causal: flag.Causal = None,
    sink_tokens: flag.SinkTokens = None,
    block_size: flag.BlockSize = None,
    random_blocks: flag.RandomBlocks = None,
    pattern_seed: flag.PatternSeed = None,
    global_tokens: flag.GlobalTokens = None,
    as_json: flag.Json = False,
) -> None:
    """Draw an attention pattern, or a model's real attention weights."""
    show.run("plot", given(locals()), as_json, show.plotted)


@app.command()
def benchmark(
    model: Annotated[str | None, Argument(metavar="[MODEL]", help="By default two layers of base size.")] = None,
    lengths: Annotated[str, Option(help="With commas between.")] = "512,4096",
    modes: Annotated[str, Option(help="forward, training or both.")] = "forward,training",
    systems: Annotated[
        str | None, Option(help="Of model, patterns, a pattern's name, stock-longformer, stock-bigbird, dense, floor.")
    ] = None,
    layers: Annotated[int | None, Option(help="By default the model's.")] = None,
    global_tokens: Annotated[int, Option(help="How many tokens are global on long inputs.")] = 32,
    repeats: Annotated[int, Option(help="The timed steps of each case.")] = 3,
    device: flag.Device = None,
    dtype: Annotated[str, Option(help="float32, bfloat16 or float16.")] = "float32",
    backend: Annotated[str, Option(help="sdpa or flex_attention.")] = "sdpa",
    memory_limit: Annotated[float | None, Option(help="The gigabytes that a case may add.")] = None,
    plot: Annotated[str | None, Option(help="A picture to write.")] = None,
    as_json: flag.Json = False,
) -> None:
    """Measure time and memory against length, beside stock Longformer, stock BigBird and dense attention."""
    lists = {"lengths": numbers("lengths", f"[{lengths}]"), "modes": modes.split(",")}
    arguments = given(locals() | lists | {"lists": None, "systems": systems and systems.split(",")})
    show.run("benchmark", arguments, as_json, show.measured)
