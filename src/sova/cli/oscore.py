"""`sova oscore`."""

import json
import secrets
from pathlib import Path
from typing import Annotated

import typer

from sova.cli.output import say, show
from sova.model.errors import ConfigError


def oscore(
    name: Annotated[str, typer.Argument(help="The device's name in `callers`.")],
    out: Annotated[Path | None, typer.Option(help="A new folder for the device's side. Default: NAME.oscore")] = None,
) -> None:
    """Make an OSCORE security context for a device that calls over CoAP, and print the lines for sova.yaml."""
    from sova.model.settings import check_name
    from sova.net.coap.settings import MIN_SECRET, Hex, OscoreSettings

    context = OscoreSettings(secret=Hex(secrets.token_bytes(MIN_SECRET)))
    try:
        out = (out or Path(f"{check_name(name)}.oscore")).absolute()
        secret, sender = context.secret.hex(), context.id_of(check_name(name)).hex()
        files = {
            "secret.json": json.dumps({"secret_hex": secret, "sender-id_hex": sender, "recipient-id_hex": ""}),
            "libcoap.conf": f'master_secret,hex,"{secret}"\nsender_id,hex,"{sender}"\nrecipient_id,hex,""',
        }
        out.mkdir(mode=0o700)
        for file, text in files.items():
            (out / file).touch(mode=0o600)
            (out / file).write_text(text + "\n")
    except FileExistsError:
        raise ConfigError(f"{out} exists, and may hold a context in use; choose another --out") from None
    except (OSError, ValueError) as error:
        raise ConfigError(f"cannot make the context: {error}") from None
    say(f"The device's side is in {out}, for aiocoap and libcoap. Its Sender ID is {sender}. Add this to sova.yaml:\n")
    show(f'callers:\n  "{name}": {{oscore: "{secret}"}}')
