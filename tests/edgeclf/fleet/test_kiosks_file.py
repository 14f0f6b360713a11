from pathlib import Path

import pytest

from edgeclf.fleet.targets import list_remote_kiosks
from edgeclf.options.fleet import RemoteOptions
from edgeclf_runtime.errors import InputError


def read_addresses(text):
    Path("kiosks.csv").write_bytes(text.encode())
    return [kiosk.address[:2] for kiosk in list_remote_kiosks(RemoteOptions(kiosks_file=Path("kiosks.csv")))]


@pytest.mark.parametrize(
    "text",
    [
        "a.local\nhttp://b.local:81\n",
        "\ufeff# Shops, north first\r\n\r\n a.local  # Front, by the till\r\nb.local:81/\r\nA.local:8080",
        "Our kiosks\n\nShop;URL\nFront;a.local\n;\nBack;b.local:81\n",
        'Address\tUrl\n"1 High St"\ta.local\n2 Low St\tb.local:81\n',
        "HOST\na.local\nb.local:81\n",
    ],
)
def test_each_spelling_gives_the_same_kiosks(text):
    assert read_addresses(text) == [("a.local", 8080), ("b.local", 81)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("# nothing\n", "lists 0 kiosks"),
        ("front,a.local\nback,b.local\n", "line 1 has 2 values"),
        ("name,url\nfront,a.local\nback,\n", "line 3 has no address"),
        ("a.local\nftp://b.local\n", "line 2: a kiosk needs an address"),
        ("address\n1 High Street\n", "line 2: a kiosk needs an address"),
        ("url,token file\na.local,absent.txt\n", "line 2: cannot read a token"),
        ("a.local\n" * 1001, "lists 1,001 kiosks"),
    ],
    ids=range(7),
)
def test_a_bad_file_names_the_line(text, expected):
    with pytest.raises(InputError, match=expected):
        read_addresses(text)
