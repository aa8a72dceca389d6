"""`sova store`, on stores that are filled behind a node's back. `tests/cluster/test_moving.py` serves them."""

import asyncio
import random
import shutil
import sqlite3
import tracemalloc
from contextlib import closing
from pathlib import Path

import msgspec
import pytest
import sqlalchemy as sql

from sova.home import Home
from sova.model.errors import ConfigError
from sova.store import Store, schema
from sova.store.backup import archive, commands
from sova.store.backup.pieces import End, File, Heading
from sova.store.backup.reading import take_apart
from tests.operations.conftest import cli  # noqa: F401
from tests.security.test_upgrade import make_store, rows_0001
from tests.store.test_formats import connected, structure

FILE_ID, BYTES = "00c0ffee", bytes(range(256)) * 5000
AWKWARD = {
    str: ["", "tab\t line\n return\r slash\\ \\N \\. é 🦉 '", "%s"],
    bytes: [b"", bytes(range(256)), b"\\x00"],
    int: [0, -(2**31), 2**31 - 1],
    float: [0.1 + 0.2, float("inf"), 5e-324],
    bool: [False, True, False],
}


class Place:
    """A data folder, and the store that goes with it."""

    def __init__(self, folder, location=""):
        self.home, self.location = Home(folder), location
        self.where = location or self.home.store
        self.options = ("--data", folder, *(("--store", location) if location else ()))

    def make(self):
        self.home.path.mkdir()
        asyncio.run(Store(self.where).close())
        return self

    def fill(self):
        """Three rows in every table that the schema has, and a file."""
        with connected(self.where) as connection:
            for table in schema.metadata.sorted_tables:
                if table not in (schema.files, schema.facts):
                    connection.execute(table.insert(), [{it.name: value(it, n) for it in table.c} for n in range(3)])
            connection.execute(schema.file_blocks.update().values(file=FILE_ID))
            connection.execute(schema.facts.insert().values(name="a", value="b"))
        self.home.audit_head.write_text("7:00ff\n")
        return self.add_file(FILE_ID, BYTES)

    def add_file(self, file_id, content, place="folder"):
        row = {it.name: value(it, 0) for it in schema.files.c}
        row |= {"id": file_id, "size": len(content), "ready": True, "place": place, "expires_at": 4e9}
        self.run(schema.files.insert().values(row))
        if place == "folder":
            self.home.files.mkdir(exist_ok=True)
            (self.home.files / file_id).write_bytes(content)
        return self

    def run(self, statement):
        with connected(self.where) as connection:
            connection.execute(sql.text(statement) if isinstance(statement, str) else statement)

    def rows(self):
        with connected(self.where) as connection:
            return {
                it.name: sorted(map(repr, connection.execute(it.select())))
                for it in schema.metadata.sorted_tables
                if it is not schema.nodes
            }

    def files(self):
        return {it.name: it.read_bytes() for it in self.home.files.glob("*")}

    def is_empty(self):
        if not self.location:
            return not list(self.home.path.glob("sova*")) and not self.files()
        return not structure(self.where) and not self.files()


def value(column, number):
    if column.nullable and not number:
        return None
    if isinstance(column.type, sql.JSON):
        return {"large": 2**70 + 1, "text": "é\n"}
    if isinstance(column.type, sql.BigInteger) and number == 2:
        return 2**63 - 1
    return AWKWARD[column.type.python_type][number]


@pytest.fixture
def new_place(request, tmp_path_factory):
    def new(kind="sqlite"):
        location = "" if kind == "sqlite" else request.getfixturevalue("postgres").new_database()
        return Place(tmp_path_factory.mktemp("place") / "data", location)

    return new


@pytest.fixture(autouse=True)
def own_surroundings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    for name in ("SOVA_SECRET", "SOVA_STORE", "SOVA_CONFIG"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def store_command(cli):  # noqa: F811
    def run(command, place, *words, fails=False):
        outcome = cli("store", command, *words, *place.options)
        assert outcome.code == int(fails), outcome
        return outcome.out + outcome.err

    return run


KINDS = ["sqlite", "postgresql"]


@pytest.mark.parametrize("kind", KINDS)
def test_every_row_and_file_comes_back_in_either_kind_of_store(kind, new_place, store_command):
    source = new_place(kind).make().fill().add_file("0b0c", b"far away", "s3")
    told = store_command("backup", source, "backup")
    assert "3 tasks" in told
    assert "leaves out the config, the admin key and the secret" in told
    assert "in a bucket: 1" in told
    assert Path("backup").stat().st_mode & 0o077 == 0
    for target in map(new_place, KINDS):
        store_command("restore", target, "backup")
        assert target.rows() == source.rows()
        assert target.files() == {FILE_ID: BYTES}
        assert target.home.audit_head.read_text() == "7:00ff\n"
        with connected(target.where) as connection:
            assert connection.execute(schema.nodes.select()).all() == []
        if bool(target.location) == bool(source.location):
            assert structure(target.where) == structure(source.where)


def test_a_move_keeps_every_row_and_puts_the_old_store_aside(new_place, store_command):
    old = new_place().make().fill()
    rows, new = old.rows(), Place(old.home.path, new_place("postgresql").location)
    assert "nowhere to move to" in store_command("move", old, fails=True)
    with old.home.lock():
        assert "another Sova is using" in store_command("move", new, fails=True)
    store_command("move", new)
    assert (new.rows(), new.files()) == (rows, {FILE_ID: BYTES})
    assert [it.name for it in old.home.path.glob("sova*")] == ["sova.moved.db"]
    old.home.moved.rename(old.home.store)
    assert old.rows() == rows
    assert "not empty" in store_command("move", new, fails=True)


@pytest.mark.parametrize("kind", KINDS)
def test_what_another_program_keeps_in_the_store_does_not_spoil_its_backups(kind, new_place, store_command):
    source, target = new_place(kind).make().fill(), new_place()
    source.run("CREATE TABLE _litestream_seq (id INTEGER PRIMARY KEY, seq INTEGER)")
    source.run("ALTER TABLE keys ADD COLUMN remark TEXT")
    assert f"from {'PostgreSQL' if source.location else source.where}" in store_command("backup", source, "backup")
    assert f"to {target.where}" in store_command("restore", target, "backup")
    assert target.rows() == source.rows()


def test_a_move_is_refused_untouched_while_another_program_reads_the_store(new_place, store_command):
    old = new_place().make().fill()
    new = Place(old.home.path, new_place("postgresql").location)
    with closing(sqlite3.connect(old.home.store)) as reader:
        reader.execute("SELECT * FROM tasks").fetchall()
        assert "database is locked" in store_command("move", new, fails=True)
    assert structure(new.where) == []


def test_a_move_that_fails_part_way_leaves_both_as_they_were(new_place, store_command):
    old = new_place().make().fill()
    old.run(schema.tasks.update().values(replica="a-private-word\0"))
    rows, new = old.rows(), Place(old.home.path, new_place("postgresql").location)
    told = store_command("move", new, fails=True)
    assert "cannot move the store" in told
    assert "private" not in told
    assert (structure(new.where), old.rows()) == ([], rows)


@pytest.mark.parametrize("kind", KINDS)
def test_a_backup_is_of_one_moment_whatever_is_written_meanwhile(kind, new_place, monkeypatch):
    source, target = new_place(kind).make().fill().add_file("0ddba11", b"soon removed"), new_place()
    expected = source.rows()

    def interfered_with(*arguments, **options):
        pieces = take_apart(*arguments, **options)
        yield next(pieces)
        for table in schema.metadata.sorted_tables:
            source.run(table.delete().where(table.c.id != FILE_ID) if table is schema.files else table.delete())
        (source.home.files / "0ddba11").unlink()
        yield from pieces

    monkeypatch.setattr(commands, "take_apart", interfered_with)
    commands.back_up(source.location, source.home, Path("backup"), allow_lost=False)
    commands.restore(Path("backup"), "", target.home)
    assert target.rows() == expected | {"files": source.rows()["files"]}
    assert target.files() == {FILE_ID: BYTES}


def test_a_backup_that_fails_leaves_the_earlier_one_and_nothing_else(new_place, store_command):
    source = new_place().make().fill()
    store_command("backup", source, "backup")
    earlier = Path("backup").read_bytes()
    (source.home.files / FILE_ID).write_bytes(BYTES[:-1])
    assert "lacks 1 of the files" in store_command("backup", source, "backup", fails=True)
    assert {it.name: it.read_bytes() for it in Path().iterdir()} == {"backup": earlier}
    assert "did not have: 1" in store_command("backup", source, "backup", "--allow-lost-files")
    assert "is no backup" in store_command("backup", source, source.home.store, fails=True)
    assert "No such file" in store_command("backup", source, "nowhere/backup", fails=True)
    assert "there is no store" in store_command("backup", new_place(), "backup", fails=True)
    assert "the store is empty" in store_command("backup", new_place("postgresql"), "backup", fails=True)


@pytest.mark.parametrize("kind", KINDS)
def test_memory_does_not_grow_with_the_store(kind, new_place):
    source, target, chance = new_place(kind).make(), new_place(kind), random.Random(1)
    pages = [{"task_id": "t", "last_id": n, "entries": chance.randbytes(2**17)} for n in range(160)]
    with connected(source.where) as connection:
        connection.execute(schema.pages.insert(), pages)
    source.add_file(FILE_ID, chance.randbytes(20 * 2**20))
    tracemalloc.start()
    try:
        commands.back_up(source.location, source.home, Path("backup"), allow_lost=False)
        commands.restore(Path("backup"), target.location, target.home)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 12 * 2**20 < Path("backup").stat().st_size / 3


def test_damage_anywhere_is_found_before_anything_changes(new_place, store_command):
    store_command("backup", new_place().make().fill(), "backup")
    whole, target, chance = Path("backup").read_bytes(), new_place(), random.Random(2)
    pieces = list(archive.read(Path("backup")))
    places = [0, 12, 13, len(whole) - 1, *chance.sample(range(len(whole)), 60)]
    flipped = [whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :] for at in places]
    for damaged in (*flipped, *(whole[:at] for at in places), whole + b"more", whole + whole[14:]):
        Path("damaged").write_bytes(damaged)
        try:
            archive.check(Path("damaged"))
        except ConfigError:
            with pytest.raises(ConfigError, match=r"damaged|not a backup"):
                commands.restore(Path("damaged"), "", target.home)
        else:  # A few bits of a compressed stream mean nothing.
            assert list(archive.read(Path("damaged"))) == pieces
            assert len(damaged) == len(whole)
    assert not target.home.path.exists()


def test_a_backup_cannot_name_a_file_outside_the_folder(new_place, store_command):
    archive.write(iter([Heading(schema.REVISION, 0, b""), File("../../out"), b"text", End()]), Path("backup"))
    assert "damaged" in store_command("restore", target := new_place(), "backup", fails=True)
    assert list(target.home.path.parent.iterdir()) == []


def test_a_newer_backup_is_refused(new_place, store_command):
    store_command("backup", new_place().make(), "backup")
    heading, *rest = archive.read(Path("backup"))
    archive.write(iter([msgspec.structs.replace(heading, format="9999"), *rest]), Path("backup"))
    assert "format 9999, from a newer Sova" in store_command("restore", target := new_place(), "backup", fails=True)
    assert not target.home.path.exists()


@pytest.mark.parametrize("kind", KINDS)
def test_a_store_that_is_in_use_or_not_empty_is_not_restored_over(kind, new_place, store_command):
    store_command("backup", new_place().make().fill(), "backup")
    with (target := new_place(kind)).home.lock():
        assert "another Sova is using" in store_command("restore", target, "backup", fails=True)
    assert target.is_empty()
    rows = (target := new_place(kind).make()).rows()
    told = store_command("restore", target, "backup", fails=True)
    assert "not empty" in told or "there is a store at" in told
    assert (target.rows(), target.files()) == (rows, {})


@pytest.mark.parametrize("kind", KINDS)
def test_a_restore_that_fails_late_leaves_an_empty_store(kind, new_place, store_command, monkeypatch):
    store_command("backup", new_place().make().fill(), "backup")

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    assert "No space left" in store_command("restore", target := new_place(kind), "backup", fails=True)
    assert target.is_empty()


@pytest.mark.parametrize("kind", KINDS)
def test_an_older_store_is_backed_up_as_it_is_and_restores_as_it_migrates(kind, new_place, store_command):
    old, target = new_place(kind), new_place("postgresql" if kind == "sqlite" else "sqlite")
    old.home.path.mkdir()
    make_store(old.where, rows_0001("http://agent.test"))
    store_command("backup", old, "backup")
    assert "secret with which it was sealed is missing" in store_command("restore", target, "backup")
    assert f"format {schema.REVISION}. It had format 0001." in store_command("migrate", old)
    assert "It had" not in store_command("migrate", old)
    assert target.rows() == old.rows()
    assert len(target.rows()["tasks"]) == 2


@pytest.mark.parametrize("crashed", [False, True])
def test_a_newer_sqlite_store_is_refused_byte_for_byte(crashed, new_place, store_command):
    """Merely to open it for writing would fold in the log that a crash has left."""
    source, newer = new_place().make(), new_place()
    connection = sqlite3.connect(source.home.store, isolation_level=None)
    connection.execute("UPDATE alembic_version SET version_num = '9999'")
    if not crashed:
        connection.execute("PRAGMA journal_mode = DELETE")
    shutil.copytree(source.home.path, newer.home.path, ignore=shutil.ignore_patterns("*-shm"))
    connection.close()

    def stored():
        files = (it for it in newer.home.path.glob("sova*") if not it.name.endswith("-shm"))
        return {it.name: (it.read_bytes(), it.stat().st_mtime_ns) for it in files}

    before = stored()
    assert ("sova.db-wal" in before) == crashed
    for words in (["migrate"], ["backup", "backup"], ["move", "--store", new_place("postgresql").location]):
        assert "from a newer Sova" in store_command(words[0], newer, *words[1:], fails=True)
    with pytest.raises(ConfigError, match="from a newer Sova"):
        Store(newer.home.store)
    assert stored() == before
