#!/bin/bash
# status.sh N COMMAND...: succeeds only if COMMAND exits with the status N.
want=$1
shift
"$@"
got=$?
if [ "$got" != "$want" ]; then
  echo "the exit status is $got, not $want" >&2
  exit 1
fi
