"""Lists the labelled images of a directory, with the first reader that recognises its layout."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from engine.common.errors import UserError
from engine.data.skip_reasons import (
    NO_LABEL_IN_NAME_REASON,
    OUTSIDE_CLASS_DIRECTORY_REASON,
    OUTSIDE_SPLIT_DIRECTORY_REASON,
)
from engine.data.sources.directory_roles import encloses_source, has_groups, is_group_name
from engine.data.sources.directory_tables import (
    contradicts_labels,
    find_tables,
    is_standard_table,
    read_tables,
)
from engine.data.sources.directory_walker import DirectoryWalker
from engine.data.sources.file_kinds import PACKED_SUFFIXES, may_be_image
from engine.data.sources.file_name_labels import count_named_people, infer_labels
from engine.data.sources.names import LabelledFile, normalize_label, parse_labels, parse_split_name
from engine.data.sources.source_directory import SourceDirectory
from engine.data.splits import MIN_IMAGES_PER_CLASS
from engine.pipeline.skip_reasons import UNKNOWN_FORMAT_REASON
from engine.settings.schema import DataSettings

LayoutReader = Callable[[SourceDirectory], Iterator[LabelledFile] | None]
"""Returns a directory's images, or None for another layout. Raises `UserError` if that is unclear.

An image whose label is in its file name has the label "", until all names are known.
"""


def list_labelled_images(
    data_settings: DataSettings, walker: DirectoryWalker
) -> Iterator[LabelledFile]:
    """Yield the images under `walker.root`. Raise `UserError` if the layout is ambiguous."""
    root = SourceDirectory(walker.root, data_settings, walker)
    yield from _label_by_file_name(_read_directory(root, _READERS), root)


def list_all_images(data_settings: DataSettings, walker: DirectoryWalker) -> Iterator[Path]:
    """Return an iterator over the files under `walker.root`, whatever the layout."""
    return SourceDirectory(walker.root, data_settings, walker).walk_files()


def _read_directory(
    directory: SourceDirectory, readers: Sequence[LayoutReader]
) -> Iterator[LabelledFile]:
    listings = (read_layout(directory) for read_layout in readers)
    return next(listing for listing in listings if listing is not None)


def _read_packed_files(directory: SourceDirectory) -> None:
    if directory.files or directory.subdirectories:
        return
    for file in directory.other_files:
        if file.name.lower().endswith(PACKED_SUFFIXES):
            raise UserError(
                f"{directory.path} has no image files, and {file.name!r} is an archive or a "
                "record file. Extract its images, and set data.path to their directory."
            )


def _read_table_layout(directory: SourceDirectory) -> Iterator[LabelledFile] | None:
    tables = find_tables(directory) if directory.infers_layout else []
    if not tables:
        return None
    if not is_standard_table(tables[0]) and (images := _try_other_readers(directory)):
        if not contradicts_labels(read_tables(_copy_directory(directory), tables), images):
            return None
        raise UserError(
            f"The table {tables[0].file} and the paths in {directory.path} group the photos "
            'differently. Set data.path to that table, or data.layout to "folders" or "names".'
        )
    return read_tables(directory, tables)


def _try_other_readers(directory: SourceDirectory) -> list[LabelledFile]:
    """Return the images as labelled without a table, if that gives two or more classes."""
    copy = _copy_directory(directory)
    other_readers = [reader for reader in _READERS if reader is not _read_table_layout]
    try:
        images = list(_label_by_file_name(_read_directory(copy, other_readers), copy))
    except UserError:
        return []
    file_counts = Counter(image.label for image in images).values()
    return images if sum(count >= MIN_IMAGES_PER_CLASS for count in file_counts) > 1 else []


def _copy_directory(directory: SourceDirectory) -> SourceDirectory:
    """Return a copy for a trial listing, whose skipped files are discarded."""
    walker = replace(directory.walker, skip_reasons={}, missing_file_labels=set())
    return replace(directory, walker=walker)


def _read_split_layout(directory: SourceDirectory) -> Iterator[LabelledFile] | None:
    if directory.split or directory.data_settings.layout == "folders":
        return None
    splits = [parse_split_name(child.path.name) for child in directory.subdirectories]
    split_names = set(splits) - {None}
    # A single match can be a class: "train" beside "boat", or a person named "Val Kilmer".
    if len(split_names) < 2 and set(splits) != {"train"}:
        return None
    if None in splits:
        raise UserError(
            f"{directory.path} has split directories, and also "
            f"{directory.subdirectories[splits.index(None)].path.name!r}. Move that directory "
            'into a split or out of data.path, or set data.layout = "folders" if every '
            "directory is a person."
        )
    if "train" not in splits:
        raise UserError(f"{directory.path} has split directories, but none is named train.")
    directory.skip_unlabelled_files(OUTSIDE_SPLIT_DIRECTORY_REASON)
    return (
        image
        for child, split in zip(directory.subdirectories, splits, strict=True)
        for image in _read_directory(replace(child, split=split, level=directory.level), _READERS)
    )


def _read_enclosing_directory(directory: SourceDirectory) -> Iterator[LabelledFile] | None:
    if directory.level + 1 == directory.data_settings.person_level:
        return None
    if not encloses_source(directory):
        return None
    directory.skip_unlabelled_files(OUTSIDE_CLASS_DIRECTORY_REASON)
    return _read_directory(directory.subdirectories[0], _READERS)


def _read_file_name_layout(directory: SourceDirectory) -> Iterator[LabelledFile] | None:
    settings = directory.data_settings
    if settings.layout == "folders":
        return None
    if settings.layout == "auto" and directory.subdirectories and not settings.person_pattern:
        if count_named_people(directory.files) > 1:
            raise UserError(
                f"{directory.path} has both files that are named after people, such as "
                f"{directory.files[0].name!r}, and directories, such as "
                f'{directory.subdirectories[0].path.name!r}. Set data.layout to "names" or '
                '"folders".'
            )
        return None
    return (LabelledFile(file, "", directory.split) for file in directory.walk_files())


def _read_person_directories(directory: SourceDirectory) -> Iterator[LabelledFile]:
    people = list(_find_person_directories(directory))
    name_counts = Counter(person.path.name for person in people)
    for person in people:
        name = person.path.name
        group_name = person.path.parent.name
        # male/01 and female/01 are two people, and session1/Ada and session2/Ada are one.
        if name_counts[name] > 1 and is_group_name(group_name):
            name = f"{group_name}/{name}"
        label = normalize_label(name)
        for file in directory.walker.walk_files(person.path):
            yield LabelledFile(file, label, directory.split)


def _find_person_directories(directory: SourceDirectory) -> Iterator[SourceDirectory]:
    directory.skip_unlabelled_files(OUTSIDE_CLASS_DIRECTORY_REASON)
    settings = directory.data_settings
    if settings.person_level:
        is_above_groups = directory.level + 1 < settings.person_level
    else:
        is_above_groups = directory.infers_layout and has_groups(directory)
    for child in directory.subdirectories:
        yield from _find_person_directories(child) if is_above_groups else [child]


_READERS: tuple[LayoutReader, ...] = (
    _read_packed_files,
    _read_table_layout,
    _read_split_layout,
    _read_enclosing_directory,
    _read_file_name_layout,
    _read_person_directories,
)


def _label_by_file_name(
    images: Iterator[LabelledFile], root: SourceDirectory
) -> Iterator[LabelledFile]:
    """Yield `images`, with a label from the file name for each that has none."""
    unlabelled_images = []
    for image in images:
        if image.label:
            yield image
        elif may_be_image(image.file.name):
            unlabelled_images.append(image)
        else:
            root.walker.record_skip(image.file, UNKNOWN_FORMAT_REASON)
    files = [image.file for image in unlabelled_images]
    if pattern := root.data_settings.person_pattern:
        labels = parse_labels(files, pattern)
    else:
        labels = infer_labels(files, rejects_ambiguity=root.infers_layout)
    for image, label in zip(unlabelled_images, labels, strict=True):
        if label:
            yield image._replace(label=label)
        else:
            root.walker.record_skip(image.file, NO_LABEL_IN_NAME_REASON)
