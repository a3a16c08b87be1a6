#!/bin/sh
# run.sh [short|full|bench|SCRIPT] [SUITE...] boots each Debian host under emulation, with no NIC, and runs
# that plan there against the .deb in .build/dist. A SCRIPT is run as root in the place of a plan.
set -eu
here=$(dirname "$0") cache=.build/rig
PATH=$PATH:/usr/sbin:/sbin
plan=${1:-full}
[ $# -eq 0 ] || shift
if [ $# -eq 0 ]; then
  set -- bookworm
  [ "$plan" = short ] || set -- bookworm trixie
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

mkdir "$work/payload"
CGO_ENABLED=0 go test -c -tags rig -ldflags=-s -o "$work/payload/test" ./e2e
CGO_ENABLED=0 go build -ldflags=-s -o "$work/payload" ./e2e/probe
cp .build/dist/*.deb "$here/inside.sh" "$work/payload"
if [ -f "$plan" ]; then cp "$plan" "$work/payload/script"; else echo "$plan" >"$work/payload/plan"; fi
if [ "$plan" = bench ]; then
  CGO_ENABLED=0 go build -ldflags=-s -o "$work/payload" ./e2e/bench
  mkdir -p "$work/payload/packages/bin"
  cp .build/packages/bin/busybox "$work/payload/packages/bin"
  cp .build/debian.tar "$work/payload"
  ln -s /usr "$work/payload/prefix"
fi
if [ -n "${QUOLL_CLOUD_HYPERVISOR:-}" ]; then
  cp "$QUOLL_CLOUD_HYPERVISOR" "$work/payload/cloud-hypervisor"
elif [ "$plan" = full ]; then
  echo "QUOLL_CLOUD_HYPERVISOR names no program, so the rig leaves Cloud Hypervisor out." >&2
fi
chmod -R a+rX "$work/payload"
mke2fs -q -t ext4 -O ^has_journal -d "$work/payload" "$work/payload.img" 512M >/dev/null

for suite in "$@"; do
  [ "$cache/$suite/disk" -nt "$here/image.sh" ] || "$here/image.sh" "$suite" "$cache/$suite"
  echo "The rig's host is Debian $suite." >&2
  # An emulated CPU offers SVM, on which the host's KVM runs. One is enough, and QEMU 7.2 is not safe with more threads.
  # The host's timer is periodic, because with one-shot timers it now and then sleeps for ever after running a guest.
  # Its kernel does without cmpxchg16b, as Quoll's emulated guests do.
  TMPDIR=$work timeout --foreground "${RIG_TIMEOUT:-45m}" qemu-system-x86_64 -nodefaults -no-user-config -no-reboot -display none -nic none -serial stdio \
    -machine q35 -accel tcg -cpu max,la57=off,erms=off,fsrm=off -m 3G \
    -kernel "$cache/$suite/kernel" -initrd "$cache/$suite/initramfs" \
    -append 'console=ttyS0 root=/dev/vda rw quiet loglevel=1 panic=-1 mitigations=off nohz=off highres=off clearcpuid=cx16 systemd.show_status=0 quoll.rig' \
    -drive "file=$cache/$suite/disk,format=raw,if=virtio,snapshot=on" -drive "file=$work/payload.img,format=raw,if=virtio,readonly=on" \
    </dev/null | tee "$work/console"
  grep -q '^The rig has passed' "$work/console"
done
