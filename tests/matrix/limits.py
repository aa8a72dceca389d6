"""What a protocol cannot carry as it is, and what happens instead. A scenario asserts it, and the manual lists it."""

from typing import NamedTuple


class Limit(NamedTuple):
    scenario: str
    instead: str
    moot_under: tuple = ()
    """Limits of the other side that leave this one nothing to act on."""


# Of either side.
DOUBLES = Limit("numbers", "A number that a double cannot hold goes as a string, with every digit")

# Of agents.
NO_FILES = Limit("files", "A tool takes bytes only as a base64 argument, and a file is refused. It can return files")
TEXT_ONLY = Limit("files", "A model is sent the file as a data URL, and can answer only in text")
JSON_TEXT = Limit("numbers", "Data reaches the agent as JSON text, with every digit")
JSON_ONLY = Limit("files", "A method takes and gives only JSON, and a file is refused")
WHOLE = Limit("streaming", "The answer comes whole, when the agent has finished it")
UNSTREAMED = Limit("streaming", "The protocol has no streams, so the answer comes whole", (WHOLE,))  # Of callers.
PROGRESS_ONLY = Limit("streaming", "Progress comes as it is made, and the result comes whole", (UNSTREAMED,))
ASKS_IN_WORDS = Limit("questions", "A question is a completed task. The conversation's next message answers it")
CANNOT_ASK = Limit("questions", "A task has one turn, and a second message to it is refused")

# Of callers.
LATEST_ONLY = Limit("streaming", "Each notification is the task so far, so quick progress may be skipped", (WHOLE,))
LINK = Limit(
    "files",
    "A file comes as a Markdown link to a data URL",
    (
        TEXT_ONLY,
        JSON_ONLY,
    ),
)
CODE_BLOCK = Limit("numbers", "Data comes as a `json` code block, with every digit", (JSON_TEXT,))
AS_PROGRESS = Limit("streaming", "Chunks come as progress, and the result comes whole", (PROGRESS_ONLY, WHOLE))
