#!/bin/sh
# Usage: bootstrap.sh SECRETS POLICIES
# Makes whichever of the stack's secrets are missing. To read Consul's management token:
#   docker compose run --rm --entrypoint cat bootstrap /secrets/admin/consul-token
# Plain sh, because Consul's image has no bash.
set -eu
secrets=$1
policies=$2

# once FILE COMMAND...: saves what the command prints, unless an earlier start did. Whole or not at all.
# The files are readable by all, as each image has a user of its own; the volumes keep them apart.
once() {
  file=$secrets/$1
  shift
  [ -s "$file" ] && return
  value=$("$@") && [ -n "$value" ] || return 1
  mkdir -p "$(dirname "$file")" && echo "$value" >"$file.new" && chmod 644 "$file.new" && mv "$file.new" "$file"
}

random_hex() { od -An -v -tx1 -N32 /dev/urandom | tr -d ' \n'; }

new_token() { consul acl "$@" | awk '$1 == "SecretID:" { print $2 }'; }

broker_token() {
  consul acl policy read -name sibroker >/dev/null 2>&1 ||
    consul acl policy create -name sibroker -rules "@$policies/broker.hcl" >/dev/null || return 1
  new_token token create -description sibroker -policy-name sibroker
}

once postgres/password random_hex
once broker/database-url echo "postgres://sibroker:$(cat "$secrets/postgres/password")@postgres/sibroker"
once broker/keys random_hex

# Consul refuses until it has elected itself.
tries=60
until once admin/consul-token new_token bootstrap; do
  tries=$((tries - 1))
  [ "$tries" -gt 0 ] || { echo "Cannot bootstrap Consul's ACLs." >&2 && exit 1; }
  sleep 1
done

export CONSUL_HTTP_TOKEN_FILE="$secrets/admin/consul-token"
once broker/consul-token broker_token
