#!/usr/bin/env bash
# Builds the Dockerfile with buildah, and runs a sweep in the image. With BASE unset, it needs no registry:
# the base is Debian with its own Python, from debootstrap.
set -euo pipefail
cd "$(dirname "$0")/../.."
work=$(mktemp --directory /var/tmp/tuner-image-XXXXXX)
export BUILDAH_ISOLATION=chroot
buildah=(buildah --root "$work/store" --runroot "$work/run")
trap '"${buildah[@]}" rm --all >/dev/null; "${buildah[@]}" rmi --all >/dev/null; rm -rf --one-file-system "$work"' EXIT

if [[ -z ${BASE:-} ]]; then
    BASE=localhost/tuner-base
    base=$("${buildah[@]}" from scratch)
    root=$("${buildah[@]}" mount "$base")
    debootstrap --variant=minbase --include=ca-certificates,python3-dev,python3-venv bookworm "$root" >/dev/null
    chroot "$root" python3 -m venv /usr/local
    cp /etc/ssl/certs/ca-certificates.crt "$root/usr/local/host.crt"  # so that pip trusts what the host does
    "${buildah[@]}" config --env PIP_CERT=/usr/local/host.crt --env PATH=/usr/local/bin:/usr/sbin:/usr/bin "$base"
    "${buildah[@]}" commit --quiet "$base" "$BASE"
fi

"${buildah[@]}" build --build-arg "BASE=$BASE" --tag localhost/elastic-tuner .
container=$("${buildah[@]}" from localhost/elastic-tuner)
"${buildah[@]}" run --volume "$PWD/tests/image/project:/project:ro" "$container" \
    tuner run /project/sweep.yaml --json >"$work/sweep.json"
python3 - "$work/sweep.json" <<'PYTHON'
import json, sys

trials = json.load(open(sys.argv[1]))["trials"]
found = [(trial["state"], trial["metrics"].get("uid"), trial["metrics"].get("compiled")) for trial in trials]
assert found == [("completed", 1000, 1)] * 2, trials
print("The image has run a sweep of compiled models, as its own user.")
PYTHON
