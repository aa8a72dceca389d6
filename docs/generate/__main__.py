from docs.generate import FOLDER, NAMES, text_of

for name in NAMES:
    (FOLDER / f"{name}.md").write_text(text_of(name), "utf-8")
