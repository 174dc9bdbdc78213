import re
import shutil
from pathlib import Path

import pytest

from utt_deploy import open_source

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_python_examples_run(model, video):
    shutil.copy(video, "video.mp4")
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S)
    for example in examples:
        exec(example, {})
    assert len(examples) == 3
    assert open_source("tracks.mp4").frame_count == open_source(video).frame_count


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#:]+)[)#]", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
