# shellcheck shell=sh
# $1 counts the versions that are now installed: 1 after a first install, and 2 during an upgrade.
[ -e /etc/default/cupjd ] || install -D -m 644 /usr/share/cupj/cupjd.env /etc/default/cupjd
# Only a first install enables it: an upgrade keeps the administrator's choice.
if [ "$1" = 1 ] && command -v systemctl >/dev/null; then
    systemctl enable cupjd.socket || true
fi
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || true
    if [ "$1" = 1 ]; then
        systemctl start cupjd.socket || true
    else
        systemctl --no-block try-restart cupjd.service || true
    fi
fi
