"""The tokens that TOON takes against compact JSON: `python -m bench.toon CORPUS_PATH`.

Searches are what `find_agents` returns, five agents each, by keyword. The folder holds `search/`, as
`bench.relevance` reads it, and `descriptions/`, whose JSON documents stand for the data that agents send.
"""

import argparse
import random
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from bench.relevance import Dataset
from sova.directory.search.index import Index
from sova.model import json
from sova.model.errors import CallerFault
from sova.protocols import toon
from sova.protocols.mcp.wire import summaries

TOKENIZERS = ("openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct")
QUERIES, HITS, MIN_ROWS = 200, 5, 3


def searches(dataset: Dataset) -> Iterator[Any]:
    index = Index()
    for entry in dataset.entries.values():
        index.put(entry)
    for query, _ in random.Random(0).sample(dataset.queries, QUERIES):
        found = (dataset.entries[hit.name] for hit in index.find(query, limit=HITS).hits)
        yield {"agents": [summaries.agent(it.name, it.description, query, callable=True) for it in found]}


def documents(folder: Path) -> Iterator[Any]:
    for path in sorted(folder.rglob("*.json")):
        with suppress(CallerFault):
            yield json.decode(path.read_bytes())


def tables(value: Any) -> Iterator[Any]:
    """Lists of flat objects with the same keys, which is what TOON is for."""
    children = list(value.values()) if type(value) is dict else value if type(value) is list else []
    if type(value) is list and len(value) >= MIN_ROWS and all(_is_row(it, value[0]) for it in value):
        yield value
    else:
        for child in children:
            yield from tables(child)


def _is_row(value: Any, first: Any) -> bool:
    return type(value) is dict and value.keys() == first.keys() and not {dict, list} & set(map(type, value.values()))


def count(tokenizer: Any, texts: list[str]) -> int:
    return sum(len(tokenizer.encode(it, add_special_tokens=False).ids) for it in texts)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.toon", description=__doc__)
    parser.add_argument("corpus", type=Path)
    corpus = parser.parse_args().corpus
    tokenizers = [Tokenizer.from_file(hf_hub_download(it, "tokenizer.json")).compile() for it in TOKENIZERS]
    folders = sorted(it.parent for it in corpus.glob("search/*/queries.jsonl"))
    samples = {f"Searches in {it.name}": list(searches(Dataset.read(it))) for it in folders}
    samples["Whole documents"] = whole = list(documents(corpus / "descriptions"))
    samples["Tables in those documents"] = [table for it in whole for table in tables(it)]
    print("| Data | Values |", " | ".join(f"{it}: JSON, TOON" for it in TOKENIZERS), "|")
    for name, values in samples.items():
        texts = [json.encode(it).decode() for it in values], list(map(toon.render, values))
        counts = ([count(tokenizer, it) for it in texts] for tokenizer in tokenizers)
        cells = (f"{before:,}, {after:,} ({after / before - 1:+.0%})" for before, after in counts)
        print(f"| {name} | {len(values)} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
