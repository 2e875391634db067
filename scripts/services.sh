#!/usr/bin/env bash
# Installs Postgres, Redis, SeaweedFS and docker-compose from conda-forge, unless they are there
# already, and prints the folder that holds them. It needs no root. The tests start the servers
# themselves, on free loopback ports, since they also stop and restart them.
set -euo pipefail

prefix=${CDLGAN_SERVICES_PREFIX:-${TMPDIR:-/tmp}/cdlgan-services}

for program in postgres redis-server weed docker-compose; do
  [ -x "$prefix/bin/$program" ] && continue
  if ! installer=$(command -v micromamba || command -v mamba || command -v conda); then
    echo "$0 needs micromamba, mamba or conda on the PATH." >&2
    exit 1
  fi
  "$installer" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
    postgresql redis-server seaweedfs docker-compose >&2
  break
done

echo "$prefix/bin"
