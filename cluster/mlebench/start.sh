#!/usr/bin/env bash
# MLE-bench's entry point. Its arguments are flags of `dsray run`.
set -euo pipefail

: "${SUBMISSION_DIR:?}" "${CODE_DIR:?}" "${LOGS_DIR:?}" "${TIME_LIMIT_SECS:?}"
data=${DATA_DIR:-/home/data}
run=$LOGS_DIR/run
if [[ ! $TIME_LIMIT_SECS =~ ^[1-9][0-9]*$ ]] || ((TIME_LIMIT_SECS < 6)); then
  echo "TIME_LIMIT_SECS must be a whole number, 6 or more." >&2
  exit 2
fi
mkdir -p "$SUBMISSION_DIR" "$CODE_DIR" "$LOGS_DIR"

# A rename, so that a kill never leaves half a file.
place() {
  cat >"$1.partial" && mv "$1.partial" "$1"
}

# The sample stands in until the first node has finished.
place_sample() {
  local sample unpacked
  shopt -s nullglob nocaseglob
  for sample in "$data"/*sample*submission*.csv "$data"/{random,example,sample}*predictions.csv; do
    place "$SUBMISSION_DIR/submission.csv" <"$sample"
    return
  done
  for sample in "$data"/*sample*submission*.zip; do
    unzip -p "$sample" '*.csv' -x '__MACOSX/*' 2>/dev/null >"$SUBMISSION_DIR/sample.partial" &&
      mv "$SUBMISSION_DIR/sample.partial" "$SUBMISSION_DIR/submission.csv"
    return
  done
  for sample in "$data"/*sample*submission*.7z; do
    unpacked=$(mktemp -d)
    py7zr x "$sample" "$unpacked" >/dev/null &&
      place "$SUBMISSION_DIR/submission.csv" <"$(find "$unpacked" -name '*.csv' -print -quit)"
    return
  done
}

declare -A published
publish_file() {
  local version
  version=$(stat -c '%i %y' "$run/$1" 2>/dev/null) || return 0
  if [[ $version != "${published[$1]:-}" ]] && place "$2/$1" <"$run/$1"; then
    published[$1]=$version
  fi
}

publish() {
  publish_file submission.csv "$SUBMISSION_DIR"
  publish_file best_solution.py "$CODE_DIR"
}

place_sample || echo "The sample submission can't be read, so there is none until a node finishes." >&2

# MLE-bench leaves the clock to the agent. dsray aims to end one margin early, is asked to stop at half of it,
# and is killed a second before the limit.
margin=$((TIME_LIMIT_SECS / 20))
margin=$((margin < 4 ? 4 : margin > 300 ? 300 : margin))
left=$((TIME_LIMIT_SECS - SECONDS))
timeout --foreground --preserve-status --kill-after=$((margin / 2 - 1)) $((left - margin / 2)) \
  dsray run "$data" --out "$run" --time "$((left - margin))s" ${STEP_LIMIT:+--max-nodes "$STEP_LIMIT"} \
  --set keep_models=false "$@" > >(trap '' INT TERM && tee -a "$LOGS_DIR/dsray.log") 2>&1 &
driver=$!
trap 'kill -TERM "$driver" 2>/dev/null || true' INT TERM

while kill -0 "$driver" 2>/dev/null; do
  publish
  sleep 0.25 || true
done
status=0
wait "$driver" || status=$?
publish
# The harness copies the logs out. A rename is quicker than deleting, and little time may be left.
[[ ! -d $run/task/media ]] || mv "$run/task/media" "$(mktemp -d)"
exit "$status"
