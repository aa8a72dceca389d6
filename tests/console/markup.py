"""An agent's card with markup in every field. Any element that were made of it would have the class `made`."""


def markup(field):
    return f"""{field} "'><img class=made src=x onerror=console.error(1)><script>console.error(2)</script>"""


CARD = {
    "name": markup("name"),
    "description": markup("description"),
    "version": markup("version"),
    "provider": {"organization": markup("organization"), "url": "javascript:console.error(3)"},
    "iconUrl": "javascript:console.error(4)",
    "documentationUrl": "javascript:console.error(5)",
    "capabilities": {"streaming": True, "extensions": [{"uri": markup("uri"), "description": markup("extension")}]},
    "defaultInputModes": [markup("input")],
    "defaultOutputModes": [markup("output")],
    "skills": [
        {
            "id": markup(f"id{number}"),
            "name": markup("skill"),
            "description": markup("ability"),
            "tags": [markup("tag")],
            "examples": [markup("example") + " $(echo no) `echo no` \\ é"],
        }
        for number in range(2)
    ],
    markup("unknown"): markup("value"),
}
