import subprocess
import sys
from pathlib import Path


def test_the_public_types_hold_in_a_users_code():
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent"]
    checked = subprocess.run([*command, Path(__file__).with_name("usage.py")], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout
