#!/bin/sh
# Runs as root on one of the rig's hosts. It installs the .deb, and runs each pass as a user who is logged in.
set -eu
dpkg -i /mnt/*.deb >/dev/null
modprobe kvm_amd
udevadm settle
mkdir /etc/quoll
printf '[journal]\njournald = true\n' >/etc/quoll/limits.toml
install -m 4755 /bin/date /usr/local/bin/set-date
cloud=
[ ! -f /mnt/cloud-hypervisor ] || cloud=/mnt/cloud-hypervisor

# as_dev COMMAND... runs it in a login session of its own.
as_dev() {
  systemd-run --quiet --wait --pipe --collect -p User=dev -p PAMName=login -E XDG_SESSION_TYPE=tty -E XDG_SESSION_CLASS=user \
    -E QUOLL_CLOUD_HYPERVISOR=$cloud -E TMPDIR="${homes:-/tmp}" "$@" </dev/null 2>&1
}

# pass TITLE TESTS [FLAGS...]
pass() {
  echo "With $1:"
  tests=$2
  shift 2
  rm -f /tmp/passed
  { as_dev /mnt/test -test.v -test.run "$tests" "$@" && : >/tmp/passed; } | cat
  [ -f /tmp/passed ]
}

# The user's systemd stops 10 seconds after their last session has ended.
outlasts_logout() {
  echo "With the user logged out:"
  as_dev sh -ec 'quoll create stays --memory 256M --cpus 1 --accel kvm; quoll start stays' | cat
  sleep 20
  grep 'quoll-.*\.scope' "/proc/$(pgrep -u dev qemu-system)/cgroup"
  as_dev quoll rm -f stays | cat
  timeout 60 sh -c 'while pgrep -u dev quoll >/dev/null; do sleep 1; done'
}

# The tests make their homes and projects in $homes.
mount_homes_over_nfs() {
  ip link set lo up
  install -d -o dev -g dev /srv/homes
  echo '/srv/homes 127.0.0.1(rw,async,fsid=0,no_subtree_check)' >/etc/exports
  systemctl unmask --quiet nfs-server rpcbind rpcbind.socket
  printf '[nfsd]\ngrace-time=10\n' >/etc/nfs.conf.d/rig.conf
  systemctl start nfs-server
  homes=/nfs
  mkdir $homes
  mount -t nfs4 127.0.0.1:/ $homes
}

if [ -f /mnt/script ]; then
  # shellcheck source=/dev/null
  . /mnt/script
elif [ "$(cat /mnt/plan)" = bench ]; then
  /mnt/bench -only '^start$' -rounds 3 /mnt 2>&1
elif [ "$(cat /mnt/plan)" = short ]; then
  pass QEMU 'RigHost|RigLimits|MainJob|WarmStarts'
else
  pass QEMU 'RigHost|RigLimits|MainJob|WarmStarts|RigService|RigEndings|TestSelftest$'
  outlasts_logout
  [ -z "$cloud" ] || pass 'Cloud Hypervisor' 'MainJob|RigService|RigEndings|RigASecond' -hypervisor cloud-hypervisor
  mount_homes_over_nfs
  pass 'QEMU, and homes on NFS' 'MainJob|RigNFS'
  homes=
  sysctl -q user.max_user_namespaces=0
  pass 'QEMU, with no user namespaces' MainJob
  [ -z "$cloud" ] || pass 'Cloud Hypervisor, with no user namespaces' MainJob -hypervisor cloud-hypervisor
fi
echo "The rig has passed."
