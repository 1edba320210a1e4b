"""How cost grows: with the input's length, with the amount of data, and in conversion. See docs/performance.md."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

READ = """
import sys, time, torch, transformers, longconvert
tokenizer = transformers.AutoTokenizer.from_pretrained(sys.argv[1])
model = transformers.AutoModel.from_pretrained(sys.argv[1])
text, length = open(sys.argv[2], encoding="utf-8-sig").read(), tokenizer.model_max_length
for size in (4096, 4096, length, 4096):
    inputs, began = tokenizer(text, truncation=True, max_length=size, return_tensors="pt"), time.perf_counter()
    with torch.no_grad():
        count = model(**inputs).last_hidden_state.isfinite().all(-1).sum()
    print(f"{count} tokens: {1000 * (time.perf_counter() - began) / count:.2f} ms a token", flush=True)
"""
PREPARE = """
import sys, time, transformers
from longconvert import qa_features, read_qa
tokenizer, began = transformers.AutoTokenizer.from_pretrained(sys.argv[1]), time.perf_counter()
features = qa_features(read_qa(sys.argv[2]), tokenizer, max_length=4096, training=True)
print(f"{len(features)} features in {time.perf_counter() - began:.1f} s")
"""
LOAD_AND_SAVE = """
import sys, transformers
for auto in (transformers.AutoModelForMaskedLM, transformers.AutoTokenizer):
    auto.from_pretrained(sys.argv[1]).save_pretrained(sys.argv[2])
"""


def measure(title: str, *arguments: str | Path) -> None:
    """Run Python in a new process, and print its time and peak memory."""
    began = time.perf_counter()
    process = subprocess.Popen([sys.executable, *arguments], stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{title} failed")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"{title}: {time.perf_counter() - began:.1f} s, peak {peak / 1e9:.2f} GB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("length", "data", "conversion"))
    parser.add_argument("model", help="a dense checkpoint")
    parser.add_argument("file", nargs="?", help="a long text for `length`; SQuAD-style JSON for `data`")
    options = parser.parse_args()
    convert = ("-m", "longconvert", "convert", options.model)
    with tempfile.TemporaryDirectory() as scratch:
        if options.what == "length":
            measure("converting", *convert, f"{scratch}/long", "--max-length", "65536")
            measure("reading", "-c", READ, f"{scratch}/long", options.file)
        elif options.what == "conversion":
            for turn in range(3):
                measure("loading and saving", "-c", LOAD_AND_SAVE, options.model, f"{scratch}/saved-{turn}")
                measure("converting", *convert, f"{scratch}/long-{turn}")
        else:
            articles = json.loads(Path(options.file).read_bytes())["data"]
            for times in (1, 10):  # Each copy's contexts differ, so that none is stored only once.
                copies = [
                    {"paragraphs": [part | {"context": f"{part['context']} {copy}"} for part in article["paragraphs"]]}
                    for copy in range(times)
                    for article in articles
                ]
                Path(scratch, "data.json").write_text(json.dumps({"data": copies}))
                measure(f"{times} times the data", "-c", PREPARE, options.model, f"{scratch}/data.json")


if __name__ == "__main__":
    main()
