#!/usr/bin/env bash
# Installs Hedgerow from this checkout, and runs a kit as a service that starts at boot.
#
#   sudo deploy/raspberry-pi/install.sh KIT [--data PATH] [--set KEY=VALUE]...
#
# Run it again to upgrade, or to renew the kit. The run so far is kept, and so are the flags unless you give any.
set -euo pipefail
umask 022

here=$(dirname "$(realpath "$0")")
venv=/opt/hedgerow home=/var/lib/hedgerow flags=/etc/default/hedgerow

refuse() {
    echo "error: $*" >&2
    exit 2
}

kit=${1:-}
[[ -f $kit/kit.toml ]] || refuse "give a kit that \`hedgerow provision\` made: $0 KIT [--data PATH]"
shift
[[ $EUID == 0 ]] || refuse "run this with sudo"
# A 32-bit Raspberry Pi OS runs on a 64-bit kernel, so uname would mislead.
[[ $(getconf LONG_BIT) == 64 ]] || refuse "torch needs the 64-bit Raspberry Pi OS, and this one is 32-bit"
python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
    refuse "Hedgerow needs Python 3.11, which comes with Raspberry Pi OS 12 (Bookworm) and later"
if [[ -f $home/kit/ca.crt ]] && ! cmp --silent "$kit/ca.crt" $home/kit/ca.crt; then
    refuse "$home/kit belongs to another federation, and may hold its run; move it away first"
fi
if [[ -f $home/kit/kit.toml ]] && ! cmp --silent "$kit/kit.toml" $home/kit/kit.toml; then
    refuse "$home/kit is the kit of another role or peer, and a machine has one service; move it away first"
fi
role=$(python3 -c 'import sys, tomllib; print(tomllib.load(sys.stdin.buffer)["role"])' <"$kit/kit.toml")

# The service starts in another folder, so a relative --data is made absolute.
options=()
if (($# == 0)) && [[ -f $flags ]]; then
    # shellcheck source=/dev/null
    eval "options=($(source $flags && echo "${HEDGEROW_OPTIONS:-}"))"
fi
while (($#)); do
    case $1 in
        --data=* | --set=*) set -- "${1%%=*}" "${1#*=}" "${@:2}" && continue ;;
        --data | --set) (($# > 1)) || refuse "$1 needs a value" ;;
        *) refuse "unknown option $1; there are --data PATH and --set KEY=VALUE" ;;
    esac
    if [[ $1 == --data && -e $2 ]]; then options+=("$1" "$(realpath "$2")"); else options+=("$1" "$2"); fi
    shift 2
done

if ! python3 -c 'import ensurepip' 2>/dev/null; then
    apt-get update
    apt-get install --yes python3-venv
fi
python3 -m venv $venv
# Wheels only, since a Pi would compile for hours; unpacked in /var/tmp, since /tmp may be held in memory.
TMPDIR=/var/tmp $venv/bin/pip install --no-cache-dir --only-binary :all: \
    --constraint "$here/constraints.txt" "$here/../.."
ln -sf $venv/bin/hedgerow /usr/local/bin/hedgerow

id hedgerow &>/dev/null || useradd --system --home-dir $home --shell /usr/sbin/nologin hedgerow
install -d -m 700 -o hedgerow -g hedgerow $home $home/kit
if [[ ! $kit -ef $home/kit ]]; then
    # Only newer files: an upgrade from the first copy of a kit must not bring back a revoked node or an old key.
    (cd "$kit" && find . \( -path ./run -o -path ./state.safetensors \) -prune -o ! -type d \
        -exec cp --update --preserve=timestamps --parents --target-directory $home/kit {} +)
fi
chown -R hedgerow: $home/kit
chmod -R go= $home/kit

# systemd unquotes the value twice: as it reads the file, and as it splits the value into words.
quoted() { printf '"%s"' "$(printf %s "$1" | sed 's/["\\$`]/\\&/g')"; }
words=()
for option in "${options[@]}"; do words+=("$(quoted "$option")"); done
echo "HEDGEROW_OPTIONS=$(quoted "${words[*]}")" >$flags
install -m 644 "$here/../systemd/hedgerow@.service" /etc/systemd/system/

cd $home
healthy=0
runuser -u hedgerow -- $venv/bin/hedgerow doctor $home/kit "${options[@]}" || healthy=$?
systemctl daemon-reload
systemctl enable "hedgerow@$role"
systemctl restart "hedgerow@$role"
echo "Hedgerow is installed. Follow it with: journalctl -fu hedgerow@$role"
((healthy == 0)) || echo "Mend what the doctor found above, and then: sudo systemctl restart hedgerow@$role"
exit $healthy
