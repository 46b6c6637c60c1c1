#!/usr/bin/env bash
# The service under a real systemd. It installs and removes the user's apx.service, so use a machine that you can throw away.
set -euo pipefail
[[ ! -e ~/.config/systemd/user/apx.service ]] || { echo "this user already has an apx service" >&2; exit 1; }

await() { for _ in $(seq 600); do eval "$1" >/dev/null 2>&1 && return; sleep 0.2; done; echo "gave up on: $1" >&2; apx log; exit 1; }

# Characters that a unit file treats specially.
bin="$HOME/my 100% \$bin"
mkdir -p "$bin" && cp "$1" "$bin/apx"
printf '#!/bin/sh\necho "$APX_SCHEDULED_FOR" >> ~/delivered\ntest -e ~/release || sleep 300\n' > "$bin/deliver"
chmod +x "$bin/deliver"
export PATH="$bin:$PATH"
cd ~

apx routine add job --kind heartbeat --schedule every:5s --post deliver
apx daemon install-service
apx daemon service-status
await 'test -s ~/delivered'

first=$(systemctl --user show apx --property MainPID --value)
touch ~/release
kill -9 "$first"
await 'apx routine history job | grep " unknown "'
await 'apx routine history job | grep " ok "'
[[ $(systemctl --user show apx --property MainPID --value) != "$first" ]]
[[ -z $(sort ~/delivered | uniq -d) ]]
apx routine history job
systemctl --user reload apx
await 'apx log | grep reloading'
apx daemon restart
apx doctor
apx audit verify

apx daemon uninstall-service
if apx daemon status || systemctl --user is-enabled apx; then exit 1; fi
echo "the service was installed, killed, restarted with no repeat, and removed"
