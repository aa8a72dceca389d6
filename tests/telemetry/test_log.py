import io
import json
import logging

from sova.telemetry import LogWriter


def test_a_line_that_is_not_unicode_costs_neither_itself_nor_its_neighbours():
    writer = LogWriter(stream := io.BytesIO())
    for text in ("before", "caf\udce9.yaml"):
        writer.emit(logging.makeLogRecord({"msg": text, "levelname": "INFO"}))
    writer.close()
    assert [json.loads(it)["message"] for it in stream.getvalue().splitlines()] == ["before", r"caf\udce9.yaml"]
