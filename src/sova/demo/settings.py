"""The city's sova.yaml: `city.yaml`, and the callers and sensors that are too many to write out there."""

import secrets
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

HERE = Path(__file__).parent
CREWS = [f"crew-{it}" for it in range(1, 5)]
RESEARCHERS = [f"researcher-{it}" for it in range(1, 241)]
AIR_SENSORS = [f"air-{it:03}" for it in range(1, 301)]
LAB, FIELD, VEHICLE = "lab", "field", "vehicle"
"""The callers that run studies, that dial the sensors in, and that dials the ambulance in."""


def new_keys() -> dict[str, str]:
    return {name: secrets.token_urlsafe() for name in (*CREWS, *RESEARCHERS, LAB, FIELD, VEHICLE)}


def settings(keys: dict[str, str], *, slices: bool) -> dict[str, Any]:
    city: dict[str, Any] = YAML(typ="safe").load(HERE / "city.yaml")
    city["callers"] = {name: {"key": key} for name, key in keys.items()}
    city["callers"][FIELD]["allow"], city["callers"][VEHICLE]["allow"] = [], []
    city["agents"] |= {name: {"dial_in": FIELD, "offline": "queue"} for name in AIR_SENSORS}
    sth, crc = city["systems"]["sth"], city["systems"]["crc"]
    sth["callers"], crc["callers"] = CREWS, [LAB, *RESEARCHERS]
    if not slices:
        sth["slice"] = crc["slice"] = "default"
        del sth["roles"]["maps"]["seats"], crc["intent"]
    return city


def write(city: dict[str, Any], path: Path) -> None:
    yaml = YAML(typ="safe")
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.dump(city, path)
