#!/bin/sh
# Usage: node-namespaces.sh COMMAND...
# Runs a command where a kubelet can change nothing of this machine: in new user, mount, network,
# PID, UTS and IPC namespaces, with empty folders for its state. All that it starts ends with it.
set -eu

if [ "$1" = --inside ]; then
    shift
    for folder in /run /var/lib /var/log; do
        mount -t tmpfs -o mode=755 tmpfs "$folder"
    done
    ip link set lo up
    # As the first process, this shell stays to collect those that lose their parent.
    TMPDIR=/run "$@"
    exit
fi

# Pods run under ids of their own, so the user namespace needs a whole range. unshare can map one
# only through /etc/subuid. Root can write the map itself, from outside the namespace.
pipes=$(mktemp -d)
mkfifo "$pipes/entered" "$pipes/mapped"
(
    read -r _ <"$pipes/entered"
    echo "0 0 65536" >"/proc/$$/uid_map"
    echo "0 0 65536" >"/proc/$$/gid_map"
    echo >"$pipes/mapped"
    rm -r "$pipes"
) &
# shellcheck disable=SC2016 # The inner shell expands these.
exec unshare --user sh -c 'echo >"$0/entered" && read -r _ <"$0/mapped" && exec "$@"' "$pipes" \
    unshare --mount --net --pid --uts --ipc --mount-proc --kill-child "$0" --inside "$@"
