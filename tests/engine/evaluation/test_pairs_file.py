import pytest

from engine.common.errors import UserError
from engine.evaluation.pairs_file import PhotoPair, read_pairs

ROWS = "Ada\t1\t2\nAda\t1\tZoë\t1\nZoë\t1\t2\nZoë\t2\tAda\t2\n"
LFW_TEXT = f"2\t1\n{ROWS}"
EXPECTED_PAIRS = [
    PhotoPair("Ada/Ada_0001.jpg", "Ada/Ada_0002.PNG", True, 0),
    PhotoPair("Ada/Ada_0001.jpg", "Zoë/Zoë_0001.jpg", False, 0),
    PhotoPair("Zoë/Zoë_0001.jpg", "Zoë/Zoë_2.jpg", True, 1),
    PhotoPair("Zoë/Zoë_2.jpg", "Ada/Ada_0002.PNG", False, 1),
]


@pytest.fixture
def read_content(tmp_path):
    paths = [path for pair in EXPECTED_PAIRS for path in pair[:2]]
    paths += ["Ada/Ada_0001.depth.png", "Ada/Ada_0001.json", "Ada/._Ada_0001.jpg"]
    paths += ["Bo Li/Bo Li_0001.jpg", "Bo Li/Bo Li_0002.jpg", "Bo Li/Bo Li_0002.png"]
    for path in paths:
        (tmp_path / "root" / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "root" / path).touch()

    def read_content(content):
        file = tmp_path / "pairs.txt"
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_pairs(file, tmp_path / "root")

    return read_content


@pytest.mark.parametrize(
    "content",
    [
        LFW_TEXT,
        ROWS,
        f"2\n{ROWS}",
        LFW_TEXT.replace("\t", "   "),
        LFW_TEXT.replace("\t", " ", 4),
        LFW_TEXT.replace("\t", ";").replace("\n", ";\r\n\r\n"),
        LFW_TEXT.replace("\n", "\r"),
        LFW_TEXT.replace("ë", "e\u0308"),
        LFW_TEXT.encode("utf-16"),
        LFW_TEXT.encode("utf-8-sig"),
        f"My pairs\n{LFW_TEXT}# a comment",
        "name,imagenum1,imagenum2,\n" + ROWS.replace("\t", ",").replace("1\n", "1.0\n"),
        ROWS.replace("\t", ", ").replace("Ada", '"Ada"'),
    ],
)
def test_saved_variants_give_same_pairs(read_content, content):
    assert read_content(content) == EXPECTED_PAIRS


def test_name_can_contain_space(read_content):
    assert read_content("Ada\t1\tBo Li\t1")[0].second == "Bo Li/Bo Li_0001.jpg"


def test_folds_of_lfw_order_are_consecutive_blocks(read_content):
    pairs = read_content("10\t3\n" + ("Ada\t1\t2\n" * 3 + "Ada\t1\tZoë\t1\n" * 3) * 10)
    assert [pair.fold for pair in pairs] == [index // 6 for index in range(60)]


def test_file_without_folds_gets_ten_stratified_folds(read_content):
    pairs = read_content("20\n" + "Ada\t1\t2\n" * 20 + "Ada\t1\tZoë\t1\n" * 20)
    assert [pair.fold for pair in pairs] == [index // 2 for index in range(20)] * 2


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("", "no pairs"),
        (f"10\t300\n{ROWS}", "specifies 3,000 pairs of each kind"),
        (f"Ada\t1\n{ROWS}", "Line 1 .* not a pair"),
        (f"{ROWS}Ada\tone\ttwo", "Line 5 .* not a pair"),
        (f"{ROWS}Ada\t1\t2.5", "Line 5 .* not a pair"),
        ("Ada\t1\t3", "Line 1 .* needs Ada_0003.jpg"),
        ("Cy\t1\t2", "'Cy'.* no such directory"),
        ("../root/Ada\t1\t2", "no such directory"),
        ("Bo Li\t1\t2", "could mean .*0002.jpg or .*0002.png"),
        (ROWS.encode("latin-1"), "Line 2 .* not UTF-8"),
    ],
)
def test_invalid_file_is_rejected_with_cause(read_content, content, expected_message):
    with pytest.raises(UserError, match=expected_message):
        read_content(content)
