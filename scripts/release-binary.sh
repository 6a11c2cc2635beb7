#!/bin/sh
# Builds the binary that a release ships for this machine, and prints its path.
#
# On Linux it is linked statically against musl. A static glibc would load the host's NSS modules to
# look up a name, and those work only with the glibc that they were built for.
set -eu
cd "$(dirname "$0")/.."

target=$(rustc -vV | sed -n 's/^host: //p')
if [ "$(uname -s)" = Linux ]; then
    target="${target%%-*}-unknown-linux-musl"
    [ -d "$(rustc --print target-libdir --target "$target")" ] || rustup target add "$target" >&2
    # ring and mimalloc have C in them.
    scripts/apt-install.sh musl-gcc:musl-tools
    export "CC_$(echo "$target" | tr - _)=musl-gcc"
fi

"${CARGO:-cargo}" build --release --locked --bin usher --target "$target" >&2
echo "${CARGO_TARGET_DIR:-target}/$target/release/usher"
