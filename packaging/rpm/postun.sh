# shellcheck shell=sh
[ ! -d /run/systemd/system ] || systemctl daemon-reload || true
