#!/usr/bin/env bash
# Takes one fix at a time out of a copy of the code, and expects a search that knows nothing of it to find the fault.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
copy=$root/target/unfixed
export CARGO_TARGET_DIR=$root/target RUST_BACKTRACE=0 HISTORIES=${HISTORIES:-50000}
rm -rf "$copy" && mkdir -p "$copy"
tar -C "$root" --exclude=./target --exclude=./.git --exclude=./.tools -cf - . | tar -C "$copy" -xmf -
cd "$copy"
optimised=(--config profile.dev.package.kube-belay.opt-level=1)

# without FILE FIXED UNFIXED, and then pairs of a test and the failure that it must report
without() {
  local file=$1 fixed=$2 unfixed=$3 text output
  shift 3
  text=$(<"$root/$file")
  [[ $text == *"$fixed"* ]] || { echo "$file no longer has: $fixed" >&2; exit 1; }
  printf '%s\n' "${text/"$fixed"/"$unfixed"}" >"$file"
  while (($#)); do
    output=$(cargo test --locked --test simulation "${optimised[@]}" -- --exact --include-ignored "$1" 2>&1) || true
    grep -Eq "(^|value: )($2) in " <<<"$output" || { printf '%s\n%s did not report %s\n' "$output" "$1" "$2" >&2; exit 1; }
    grep -Eo -m1 "seed [0-9]+:" <<<"$output" || true
    grep -E -m1 -B5 "^To replay" <<<"$output"
    shift 2
  done
  cp "$root/$file" "$file"
}

echo "== A reading that is only queued counts as unreadable"
without src/engine/review/inquiry.rs '=> Progress::Late,' '=> Progress::Unreadable,' \
  thirty_rolling_updates_at_once_keep_their_need BelowNeed thirty_weight_moves_at_once_lose_nothing Emptied

echo "== Pods that the cache does not show as Ready may go without a check of the pod watch"
without src/policy/subject.rs '(unseen_here || unseen_elsewhere)' '(unseen_here && false || unseen_elsewhere)' \
  long::seeds 'Emptied|CutOff'

echo "== A denial that would pass by now gets only a record, which another replica may just have written"
without src/engine/hold/labels.rs 'self.write(true, Some(record), review, cx)' \
  'let held = self.rejudge(cx) != Outlook::Passes; self.write(held, Some(record), review, cx)' long::seeds NotWoken

echo "== A denial is answered before its label is stored"
without src/engine/holds.rs 'hold.is_labelling_for(review)' 'hold.is_labelling_for(review) && false' long::seeds NotWoken

echo "== A surplus pod may go without a check of the pod watch"
without src/policy/scale_down.rs 'subject.table == Table::ScaleDown && subject.may_have_unseen_pods' \
  'subject.pod.is_none() && subject.may_have_unseen_pods' long::catching BelowNeed

echo "== A stored history is taken though its route has been written since"
without src/evidence/history/groups.rs '&& entry.routes.iter().all(is_unwritten)' \
  '&& entry.routes.iter().all(|it| is_unwritten(it) || true)' long::seeds 'Emptied|CutOff'
