"""Opens a page in headless Chromium, runs a script on it, and prints what that script puts into `report`."""

import html
import re
import subprocess
import sys
from pathlib import Path

page, script = (Path(argument).resolve() for argument in sys.argv[1:])
before = "<script>const errors = [], report = []; onerror = (message) => errors.push(message);</script>"
after = f"""<script>{script.read_text()}</script>
<script>document.body.replaceChildren([`errors: [${{errors}}]`, ...report].join("\\n"));</script>"""
tested = page.with_suffix(".tested.html")
tested.write_text(page.read_text().replace("</head>", f"{before}</head>").replace("</body>", f"{after}</body>"))

command = [
    "chromium",
    "--headless",
    "--no-sandbox",  # It does not start as root otherwise.
    "--disable-gpu",
    "--disable-background-networking",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    f"--user-data-dir={page.parent / 'profile'}",
    "--window-size=1400,900",
    "--dump-dom",
    tested.as_uri(),
]
document = subprocess.run(command, capture_output=True, check=True, text=True, timeout=120).stdout
print(html.unescape(re.split("</?body>", document)[1]))
