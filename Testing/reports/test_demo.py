import html
import json
import re
import shlex
import subprocess
import sys

from planmaps.io.maps import Maps

EXTRAS = ["torch", "spekpy", "xraydb", "distributed", "matplotlib", "openpyxl"]


def test_the_demo_needs_no_extra_and_every_command_that_it_suggests_works(cli, tmp_path, monkeypatch):
    folder = tmp_path / "my demo"
    script = (
        f"import sys; sys.modules.update(dict.fromkeys({EXTRAS})); from planmaps.cli.main import main; sys.exit(main())"
    )
    run = subprocess.run([sys.executable, "-c", script, "demo", folder, "--json"], capture_output=True, check=True)
    found = json.loads(run.stdout)
    (dect, _), (pct, water) = found["dect"], found["pct"]
    assert dect["mape_percent"] < 1
    assert pct["mae_hu"] < water["mae_hu"] / 2
    assert {"rsp", "density"} < set(Maps.open(folder / "dect"))
    assert "pseudo-ct" in Maps.open(folder / "pct")

    page = (folder / "report.html").read_text(encoding="utf-8")
    links = re.findall(r'href="(?!data:)([^"]*)"', page)
    assert len(links) == 3
    assert all((folder / link).is_file() for link in links)
    change_folder, *commands = html.unescape(re.search("<pre>(.*)</pre>", page, re.S)[1]).splitlines()
    monkeypatch.chdir(shlex.split(change_folder)[1])
    for command in commands:
        cli(*shlex.split(command)[1:])
    assert "already exists" in cli.refuses("demo", folder)
