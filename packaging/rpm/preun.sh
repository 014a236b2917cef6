# shellcheck shell=sh
# $1 counts the versions that will be left: 0 on removal, and 1 during an upgrade.
if [ "$1" = 0 ] && command -v systemctl >/dev/null; then
    if [ -d /run/systemd/system ]; then
        systemctl stop cupjd.socket cupjd.service || true
        systemctl reset-failed 'cupjd.*' || true
        # systemd leaves the socket's file, which would look like a dead daemon's.
        rm -f /run/cupj/cupj.sock
    fi
    systemctl disable cupjd.socket cupjd.service || true
fi
