#!/bin/bash
# snippets.sh PAGE LANGUAGE [N]: prints the code blocks of that language on a page of the manual, or only number N.
awk -v language="$2" -v wanted="${3:-0}" '
  /^```/ { on = $0 == "```" language; count += on; next }
  on && (!wanted || count == wanted) { print; found = 1 }
  END { exit !found }' "$(dirname "$0")/../../$1"
