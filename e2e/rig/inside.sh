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

# pass TITLE TESTS [FLAGS...]
pass() {
  echo "With $1:"
  tests=$2
  shift 2
  rm -f /tmp/passed
  { systemd-run --quiet --wait --pipe --collect -p User=dev -p PAMName=login -E XDG_SESSION_TYPE=tty -E XDG_SESSION_CLASS=user -E QUOLL_CLOUD_HYPERVISOR=$cloud \
    /mnt/test -test.v -test.run "$tests" "$@" </dev/null 2>&1 && : >/tmp/passed; } | cat
  [ -f /tmp/passed ]
}

if [ -f /mnt/script ]; then
  # shellcheck source=/dev/null
  . /mnt/script
elif [ "$(cat /mnt/plan)" = short ]; then
  pass QEMU 'RigHost|MainJob|WarmStarts'
else
  pass QEMU 'RigHost|MainJob|WarmStarts|RigService|RigEndings|TestSelftest$'
  [ -z "$cloud" ] || pass 'Cloud Hypervisor' 'MainJob|RigService|RigEndings|RigASecond' -hypervisor cloud-hypervisor
  sysctl -q user.max_user_namespaces=0
  pass 'QEMU, with no user namespaces' MainJob
  [ -z "$cloud" ] || pass 'Cloud Hypervisor, with no user namespaces' MainJob -hypervisor cloud-hypervisor
fi
echo "The rig has passed."
