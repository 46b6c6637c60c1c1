#!/usr/bin/env bash
# Makes a tarball, and on Linux a .deb, in target/packages. Its arguments go to Cargo.
set -euo pipefail
cd "$(dirname "$0")/.."
target=${CARGO_TARGET_DIR:-$PWD/target}
umask 022

if [[ $(uname) == Linux ]]; then
  command -v dpkg-deb >/dev/null || { echo "dpkg-deb was not found; install it" >&2; exit 1; }
fi
cargo build --locked --release "$@"

apx=$target/release/apx
version=$("$apx" --version | cut -d ' ' -f 2)
name=apx-$version-$(rustc --print host-tuple)
packages=$target/packages
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir -p "$packages"

tree=$scratch/$name
share=$tree/share
mkdir -p "$tree/bin" "$share"/{doc/apx,bash-completion/completions,zsh/site-functions,fish/vendor_completions.d}
cp "$apx" "$tree/bin/"
cp -R README.md CHANGELOG.md LICENSE docs examples "$share/doc/apx/"
"$apx" man "$share/man/man1"
gzip -9n "$share"/man/man1/*.1
"$apx" completions bash >"$share/bash-completion/completions/apx"
"$apx" completions zsh >"$share/zsh/site-functions/_apx"
"$apx" completions fish >"$share/fish/vendor_completions.d/apx.fish"
tar -czf "$packages/$name.tar.gz" -C "$scratch" "$name"

if [[ $(uname) == Linux ]]; then
  deb=$scratch/deb
  architecture=$(dpkg --print-architecture)
  mkdir -p "$deb/DEBIAN"
  mv "$tree" "$deb/usr"
  # Debian has its own places for these two.
  mv "$deb/usr/share/zsh/site-functions" "$deb/usr/share/zsh/vendor-completions"
  cp LICENSE "$deb/usr/share/doc/apx/copyright"
  cat >"$deb/DEBIAN/control" <<CONTROL
Package: apx
Version: $version
Architecture: $architecture
Maintainer: The apx project
Section: admin
Priority: optional
Installed-Size: $(du -sk "$deb/usr" | cut -f 1)
Depends: libc6 (>= $(getconf GNU_LIBC_VERSION | cut -d ' ' -f 2)), libgcc-s1, tzdata
Recommends: bubblewrap, ca-certificates, git
Description: daemon that runs scheduled routines as small pipelines
 It never sends twice, and never reports work that it did not see.
CONTROL
  dpkg-deb --root-owner-group --build "$deb" "$packages/apx_${version}_$architecture.deb" >/dev/null
fi
ls -l "$apx" "$packages"
