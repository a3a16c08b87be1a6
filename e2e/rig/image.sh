#!/bin/sh
# image.sh SUITE FOLDER makes a Debian workstation with mmdebstrap, from this machine's own mirrors:
# its disk, kernel and initramfs. At boot it runs what it finds on its second disk.
set -eu
suite=$1 out=$2
PATH=$PATH:/usr/sbin:/sbin
echo "Making a Debian $suite workstation for the rig, which takes a few minutes the first time." >&2
mirror() { apt-get indextargets --format '$(REPO_URI)' 'Created-By: Packages' "Label: $1" | head -n 1; }
main=$(mirror Debian) security=$(mirror Debian-Security)
if [ -z "$main" ]; then
  echo "apt knows no Debian mirror here. Run apt-get update, on a Debian host." >&2
  exit 1
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cat >"$work/rig.service" <<UNIT
[Unit]
After=systemd-logind.service systemd-user-sessions.service
SuccessAction=poweroff-force
FailureAction=poweroff-force
[Service]
Type=oneshot
ExecStart=/bin/sh -ec 'mount -o ro /dev/vdb /mnt; exec /mnt/inside.sh'
StandardOutput=file:/dev/ttyS0
UNIT
chmod -R a+rX "$work"

# The cloud kernel is the same release as the desktop's, with fewer drivers.
mmdebstrap --quiet --variant=essential --dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/locale/*' \
  --include=linux-image-cloud-amd64,tiny-initramfs,systemd-sysv,udev,dbus,dbus-user-session,libpam-systemd,login,apparmor,kmod,procps,mawk,git \
  --include=qemu-system-x86,e2fsprogs,strace,nfs-kernel-server,iproute2 \
  --customize-hook='chroot "$1" sh -ec "groupadd -rf kvm; useradd -m -G kvm dev; systemctl mask serial-getty@ttyS0 getty@tty1 nfs-server rpcbind rpcbind.socket 2>/dev/null"' \
  --customize-hook='chroot "$1" sh -ec "mktirfs -m no -M no --include-modules=virtio_pci,virtio_blk -o /boot/rig \$(ls /lib/modules)"' \
  --customize-hook="upload $work/rig.service /etc/systemd/system/rig.service" \
  --customize-hook='ln -s ../rig.service "$1/etc/systemd/system/multi-user.target.wants"' \
  --customize-hook='echo kernel.yama.ptrace_scope=1 >"$1/etc/sysctl.d/yama.conf"' \
  "$suite" "$work/root.tar" "deb $main $suite main" ${security:+"deb $security $suite-security main"}

rm -rf "$out"
mkdir -p "$out" "$work/root"
fakeroot sh -ec 'tar -xf "$0/root.tar" -C "$0/root"; mke2fs -q -t ext4 -d "$0/root" "$1/disk.new" 4G >/dev/null' "$work" "$out"
cp "$work"/root/boot/vmlinuz-* "$out/kernel"
cp "$work/root/boot/rig" "$out/initramfs"
mv "$out/disk.new" "$out/disk"
