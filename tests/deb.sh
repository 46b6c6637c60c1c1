#!/usr/bin/env bash
# After the .deb is installed: its files are in place, and a routine fires under the service. It installs and removes the
# user's apx.service, so use a machine that you can throw away.
set -euo pipefail
[[ ! -e ~/.config/systemd/user/apx.service ]] || { echo "this user already has an apx service" >&2; exit 1; }

[[ $(command -v apx) -ef /usr/bin/apx ]]
for file in man/man1/apx-routine-run.1.gz bash-completion/completions/apx zsh/vendor-completions/_apx fish/vendor_completions.d/apx.fish; do
  test -s "/usr/share/$file"
done

apx init ~/notes
apx routine add soon --schedule every:2s --message 'on time' --project ~/notes
cd ~/notes
apx daemon install-service
trap 'apx daemon uninstall-service' EXIT
for _ in $(seq 120); do
  if apx routine history soon | grep ' ok '; then
    systemctl --user is-active apx
    echo "$(apx --version) ran a routine under the service"
    exit
  fi
  sleep 1
done
apx log
exit 1
