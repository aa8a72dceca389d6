"""rclone's S3 server, which checks signatures, over a folder."""

import shutil
from pathlib import Path

import httpx

from tests.peers.processes import ROOT, Server, require


class S3(Server):
    ready_path = "/"

    def __init__(self, folder):
        super().__init__(folder)
        own = ROOT / ".venv-rclone/bin/rclone"
        program = own if own.exists() else Path(shutil.which("rclone") or own)
        self.bucket = self.folder / "root/bucket"
        self.bucket.mkdir(parents=True)
        self.settings = {"url": f"{self.url}/bucket/sova", "access_key": "the-access-key", "secret_key": "the-secret"}
        self.command = [
            require(program, "micromamba create -p .venv-rclone -c conda-forge rclone"),
            *("serve", "s3", self.bucket.parent, "--addr", f"127.0.0.1:{self.port}", "--config", ""),
            *("--auth-key", "the-access-key,the-secret", "--cache-dir", self.folder / "cache", "-vv"),
        ]

    def objects(self):
        return {it.name: it.stat().st_size for it in self.bucket.rglob("*") if it.is_file()}

    def _ready(self):
        """It refuses every request that is not signed."""
        try:
            return httpx.get(self.url, trust_env=False).is_client_error
        except httpx.TransportError:
            assert self.process.poll() is None, "it has exited; `serve s3` needs rclone 1.65 or later"
            return False
