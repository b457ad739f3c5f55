# shellcheck shell=bash
# Builds the release that today's code must stay compatible with. Sourced after servers.sh, from the repository's root.

RELEASE=567226050e6ac8a6092c9b82f4f7c19307ba9cb4

# build_release DESTINATION
build_release() (
  git cat-file -e "$RELEASE^{commit}" 2>/dev/null || {
    echo "This clone lacks the release, commit $RELEASE. Get the history with: git fetch --unshallow" >&2
    exit 1
  }
  echo "Building the release, commit ${RELEASE:0:7} ..." >&2
  work=$(mktemp -d "$SIBROKER_CACHE/build.XXXXXX")
  trap 'rm -rf "$work"' EXIT
  git archive "$RELEASE" | tar -x -C "$work"

  # The build starts from a copy of the compiled dependencies. It must not share today's target folder, where cargo
  # would take one version of sibroker for the other.
  mkdir -p "$work/target/debug"
  for folder in "${CARGO_TARGET_DIR:-target}"/debug/{.fingerprint,build,deps}; do
    [ ! -d "$folder" ] || cp -a "$folder" "$work/target/debug"
  done
  cd "$work" || exit
  export CARGO_TARGET_DIR=$work/target
  cargo clean --quiet --locked --package sibroker
  # There are no examples. Asking for them gives each dependency the features that it has in a build of the tests.
  cargo build --locked --bin sibroker --examples
  mv target/debug/sibroker "$1"
)

# Names the released binary in SIBROKER_TEST_RELEASED, unless the caller has. It is built once, and kept in the cache.
need_release() {
  if [ -z "${SIBROKER_TEST_RELEASED:-}" ]; then
    export SIBROKER_TEST_RELEASED=$SIBROKER_CACHE/sibroker-$RELEASE
    [ -x "$SIBROKER_TEST_RELEASED" ] || build_release "$SIBROKER_TEST_RELEASED"
  fi
  if [[ $SIBROKER_TEST_RELEASED != /* || ! -x $SIBROKER_TEST_RELEASED ]]; then
    echo "SIBROKER_TEST_RELEASED must be the absolute path of a program. Unset it to have the release built." >&2
    exit 2
  fi
}
