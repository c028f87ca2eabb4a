import csv
import io
import itertools
import os

import pytest

from engine.common.errors import UserError
from tests.engine.data.sources.source_files import create_files, scan_source
from tests.support.file_access import restrict_access


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ('path,label\nx/é.jpg,"King, Ada"\nx/2.jpg,李\n', "utf-8"),
        (
            "sep=;\r\nLabel;File name;Notes\r\nKing, Ada;x\\é.jpg;\r\n;;\r\n李 ;x\\2.jpg;ok",
            "utf-8-sig",
        ),
        ("My photos\t\r\n\r\nx/é.jpg\tKing, Ada\r\n./x/2.jpg\t李\r\nx/2.jpg\t李\r\n", "utf-16"),
        (',id,image,label\r0,7,x/e\u0301.jpg, "King, Ada"\r1,8,x/2.jpg,李\r', "utf-8"),
    ],
    ids=["canonical", "semicolons-and-backslashes", "title-and-no-header", "index-column-and-nfd"],
)
def test_spreadsheet_dialects_are_parsed(tmp_path, text, encoding):
    create_files(tmp_path, "x/é.jpg", "x/2.jpg")
    manifest = tmp_path / "manifest.CSV"
    manifest.write_bytes(text.encode(encoding))
    assert scan_source(manifest) == {"x/é.jpg": ("King, Ada", None), "x/2.jpg": ("李", None)}


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("path,label\n1,Ada\n2,José", "Line 3 .* UTF-8"),
        ("path,label\n1,Ada\n2,King, Ben", "Row 3 .* too many cells"),
        ("path,label\n1,Ada\n2,Ben\n1,Ben", "Row 4 .* another label"),
        ("path,name,class\n1,Ada,x", "'name' or 'class'"),
        ("path,label,split\n1,Ada,train\n2,Ben,tset", "Row 3 .* 'tset'"),
        ("path,label\n3,Ada\n4,Ben", "2 × .* no such file"),
        ('path,label\n1,"Ada\n2,Ben', "Row 2 .* quote"),
        ("path,split\n1,train\n2,test", "Cannot identify the columns"),
        ("file,a,b\n1,1,0\n2,1,1", "Row 3 .* both 'a' and 'b'"),
        ("1.jpg 10 20 30 40\n2.jpg 11 21 31 41", "Cannot identify the columns"),
        ("", "Cannot identify the columns"),
    ],
)
def test_invalid_manifest_is_rejected_with_location_and_cause(tmp_path, text, expected_message):
    create_files(tmp_path, "1", "2")
    manifest = tmp_path / "manifest.csv"
    manifest.write_text(text, "cp1252")
    with pytest.raises(UserError, match=expected_message):
        scan_source(manifest)


def test_file_in_unreadable_directory_is_not_taken_as_missing(tmp_path):
    create_files(tmp_path, "1", "2", "private/3")
    manifest = tmp_path / "manifest.csv"
    manifest.write_text("path,label\n1,Ada\n2,Ben\nprivate/3,Cy")
    with (
        restrict_access(tmp_path / "private"),
        pytest.raises(UserError, match="private/3: Permission denied"),
    ):
        scan_source(manifest)


def test_path_that_no_file_can_have_is_taken_as_missing(tmp_path):
    create_files(tmp_path, "1", "2", "3")
    manifest = tmp_path / "manifest.csv"
    manifest.write_text(f"path,label\n1,Ada\n2,Ben\n3,Ben\n{'x' * 300},Cy\na\0b,Cy\n1/2,Cy")
    assert list(scan_source(manifest)) == ["1", "2", "3"]


def test_null_padding_is_not_part_of_a_label(tmp_path):
    create_files(tmp_path, "1", "2")
    manifest = tmp_path / "manifest.csv"
    manifest.write_text("path,label\n1,Ada\0\0\n2,Ben")
    assert scan_source(manifest) == {"1": ("Ada", None), "2": ("Ben", None)}


def test_path_outside_the_encoding_of_the_locale_is_rejected(tmp_path, monkeypatch):
    manifest = tmp_path / "manifest.csv"
    manifest.write_text("path,label\né.jpg,Ada")
    monkeypatch.setattr("os.fsencode", lambda name: os.fspath(name).encode("ascii"))
    with pytest.raises(UserError, match=r"Row 2 .* ascii.*PYTHONUTF8=1"):
        scan_source(manifest)


LABELS = {"1.jpg": "007", "2.jpg": "7", "my photos/3.jpg": "King, Ada", "4.jpg": "José; 李"}
TABLES = {
    "header": [["file_name", "label"], *LABELS.items()],
    "no-header": list(LABELS.items()),
    "label-first": [[label, path] for path, label in LABELS.items()],
    "one-hot": [
        ["filename", *LABELS.values()],
        *([path, *(int(other == path) for other in LABELS)] for path in LABELS),
    ],
}


@pytest.mark.parametrize("rows", TABLES.values(), ids=TABLES)
def test_labels_do_not_depend_on_delimiter_encoding_or_line_ending(tmp_path, rows):
    create_files(tmp_path, *LABELS)
    manifest = tmp_path / "manifest.txt"
    encodings = itertools.cycle(("utf-8", "utf-8-sig", "utf-16", "utf-16"))
    for delimiter, line_ending in itertools.product(",;\t| ", ("\n", "\r\n", "\r")):
        text = io.StringIO()
        csv.writer(text, delimiter=delimiter, lineterminator=line_ending).writerows(rows)
        manifest.write_bytes(text.getvalue().encode(next(encodings)))
        assert scan_source(manifest) == {path: (label, None) for path, label in LABELS.items()}


def test_list_may_have_unquoted_spaces_and_splits(tmp_path):
    create_files(tmp_path, "Ada King/1.jpg", "2.jpg")
    manifest = tmp_path / "list.txt"
    manifest.write_text("# name and person\nAda King/1.jpg   Ada King train\n2.jpg 7\ttest \n")
    assert scan_source(manifest) == {
        "Ada King/1.jpg": ("Ada King", "train"),
        "2.jpg": ("7", "test"),
    }


def test_one_hot_class_may_have_the_name_of_a_label_column(tmp_path):
    create_files(tmp_path, "1", "2")
    manifest = tmp_path / "_classes.csv"
    manifest.write_text("filename, person, dog\n1, 1, 0\n2, 0, 1")
    assert scan_source(manifest) == {"1": ("person", None), "2": ("dog", None)}
