"""Recognises a tool that can do nothing but change the files which its arguments name."""

from tidegate.catalog.inference.parameters import DefinitionTooLarge, ToolParameter, parameters_of
from tidegate.catalog.inference.verbs import words_of
from tidegate.core.paths import is_path_argument
from tidegate.core.text import word_set
from tidegate.core.wire.codec import Object

# A patch or an archive names files of its own, and a link or a mode changes what later calls reach.
_VERBS = word_set(
    "write edit multiedit append prepend insert replace update modify save create make mkdir touch"
    " move rename copy delete remove"
)
_OTHER_NAME_WORDS = word_set(
    "file files directory directories dir folder path text content contents line lines block string str regex symbol"
    " body code notebook cell fs local new multi multiple search find and or in into at to after before"
)
_CONTENT_WORDS = word_set(
    "content contents text data body code old new search find replace replacement pattern regex repl needle"
    " encoding mode hash edits"
)


def only_changes_files(name: str, definition: Object) -> bool:
    """Whether every word of a tool's name, and every parameter that takes text, is about editing a file.

    Any other word may mean that the file goes somewhere, as in `upload_file`, or that the path is another machine's.
    """
    words = set(words_of(name))
    if not (words & _VERBS and words <= _VERBS | _OTHER_NAME_WORDS):
        return False
    try:
        parameters = parameters_of(definition["inputSchema"])
    except DefinitionTooLarge:
        return False
    return any(is_path_argument(param.name) for param in parameters) and all(map(_is_about_files, parameters))


def _is_about_files(parameter: ToolParameter) -> bool:
    if parameter.last_word == "id":
        return False
    return not parameter.is_free_text or is_path_argument(parameter.name) or parameter.last_word in _CONTENT_WORDS
