"""Decides from their names whether nested directories are people, groups of people or sessions."""

import re
from collections import Counter
from collections.abc import Iterable

from engine.common.errors import UserError
from engine.data.sources.directory_tables import find_tables
from engine.data.sources.file_name_labels import count_named_people
from engine.data.sources.names import parse_split_name
from engine.data.sources.source_directory import SourceDirectory
from engine.data.splits import MIN_IMAGES_PER_CLASS

_CONTAINER_NAME = re.compile(
    r"((face|rgb|colou?r|raw|all)[ _-]?)?(images?|imgs?|photos?|faces?|data(set)?)|rgb|colou?r",
    re.IGNORECASE,
)
# One person can be in several of these directories.
_SESSION_NAME = re.compile(
    r"(19|20)\d\d([._-]?[01]\d([._-]?[0-3]\d)?([\s_-].*)?)?"
    r"|(session|sess|day|take|visit|video|vid|clip|seq|sequence|cam|camera|pose|batch|part|fold"
    r"|disc|disk|cd|dvd)[\s_-]?\d+"
    r"|indoors?|outdoors?|frontal|profile|gallery|probe|originals?|cropped|aligned",
    re.IGNORECASE,
)
# One person is in only one of these directories.
_GROUP_NAME = re.compile(
    r"(fe)?males?(staff)?|(wo)?m[ae]n|boys?|girls?|adults?|child(ren)?|kids?|staff|students?"
    r"|teachers?|actors?|actress(es)?|african|asian|caucasian|indian|(group|team)[\s_-]?(\d+|[a-z])",
    re.IGNORECASE,
)


def is_group_name(name: str) -> bool:
    return _GROUP_NAME.fullmatch(name) is not None


def encloses_source(directory: SourceDirectory) -> bool:
    """Return whether the only subdirectory of `directory` is the source, rather than a person."""
    if len(directory.subdirectories) != 1 or len(directory.files) >= MIN_IMAGES_PER_CLASS:
        return False
    [child] = directory.subdirectories
    name = child.path.name
    if name == directory.path.name or _CONTAINER_NAME.fullmatch(name):
        return True
    if directory.split:  # a split may have a single person
        return parse_split_name(name) == directory.split
    if count_named_people(child.files) > 1 or find_tables(child):
        return True
    if len(child.subdirectories) > 1:
        return not _match_all(_SESSION_NAME, child.subdirectories) or _have_people(child)
    # Ada/photos/1.jpg has one person, and archive/photos/Ada/1.jpg may have more.
    return any(map(_has_any_labels, child.subdirectories))


def has_groups(directory: SourceDirectory) -> bool:
    """Return whether the people are below the subdirectories of `directory`, as in male/Ben/.

    Raise `UserError` if the subdirectories could as well be the people, as in Ben/holiday/.
    """
    parents = directory.sample_subdirectories()
    if all(parent.files and not parent.subdirectories for parent in parents):
        _validate_flat_groups(directory)
        return False
    has_few_files = all(len(parent.files) < len(parent.subdirectories) for parent in parents)
    if has_few_files and _match_all(_GROUP_NAME, parents):
        return True
    nested_parents = [parent for parent in parents if not parent.files]
    if 2 * len(nested_parents) <= len(parents):
        return False
    children = [child for parent in nested_parents for child in parent.sample_subdirectories()]
    child_names = Counter(child.path.name for child in children)
    if _has_session_parents(parents, children):
        return True
    if len(children) == len(nested_parents) or all(map(_is_session_name, child_names)):
        return False
    names_parents = _are_named_in_files((child.path.parent.name, child) for child in children)
    names_children = _are_named_in_files((child.path.name, child) for child in children)
    if names_parents != names_children:
        return names_children
    if all(_is_initial(child.path.parent.name, child.path.name) for child in children):
        return True
    # Sessions have the same few names for every person.
    has_numbers = all(re.fullmatch(r"[a-z]?\d", name) for name in child_names)
    if len(child_names) < len(parents) + has_numbers:
        return False
    example = directory.walker.get_relative_path(children[0].path)
    raise UserError(
        f"In {directory.path}, the person in {example!r} could be "
        f"{children[0].path.parent.name!r} or {children[0].path.name!r}. Set data.person_level "
        f"to {directory.level + 1} for the first, or {directory.level + 2} for the second."
    )


def _has_session_parents(parents: list[SourceDirectory], children: list[SourceDirectory]) -> bool:
    """Return whether the paths resemble session1/Ada, unlike 2001/3, which may be person 2001."""
    return _match_all(_SESSION_NAME, parents) and not all(
        _is_session_name(child.path.name) or (child.path.parent.name + child.path.name).isdigit()
        for child in children
    )


def _has_any_labels(directory: SourceDirectory) -> bool:
    return bool(directory.subdirectories) or count_named_people(directory.files) > 1


def _have_people(directory: SourceDirectory) -> bool:
    return all(len(child.subdirectories) > 1 for child in directory.sample_subdirectories())


def _validate_flat_groups(directory: SourceDirectory) -> None:
    """Raise `UserError` for male/Ben_01.jpg, where the classes can be the groups or the people."""
    groups = directory.subdirectories
    if not (_match_all(_GROUP_NAME, groups) or _match_all(_SESSION_NAME, groups)):
        return
    if all(count_named_people(group.files) > 1 for group in directory.sample_subdirectories()):
        raise UserError(
            f"The classes in {directory.path} could be the directories, such as "
            f"{groups[0].path.name!r}, or the people in the file names, such as "
            f'{groups[0].files[0].name!r}. Set data.layout to "folders" or "names".'
        )


def _is_session_name(name: str) -> bool:
    patterns = (_SESSION_NAME, _CONTAINER_NAME)
    return any(pattern.fullmatch(name) for pattern in patterns) or bool(parse_split_name(name))


def _is_initial(parent_name: str, child_name: str) -> bool:
    return len(parent_name) == 1 and child_name.casefold().startswith(parent_name.casefold())


def _match_all(pattern: re.Pattern[str], directories: list[SourceDirectory]) -> bool:
    return all(pattern.fullmatch(directory.path.name) for directory in directories)


def _are_named_in_files(directories: Iterable[tuple[str, SourceDirectory]]) -> bool:
    """Return whether the name in each pair is a word of the first file name in its directory."""
    return all(
        len(name) > 1
        and re.search(
            rf"(?<![^\W_]){re.escape(name)}[\s._-](?![a-z]+$)",
            next(directory.walk_files()).name,
            re.IGNORECASE,
        )
        for name, directory in directories
    )
