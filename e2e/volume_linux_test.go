package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/testbed/mock"
)

func TestVolumes(t *testing.T) {
	u := newUser(t)
	u.must("volume", "create", "data")
	u.must("run", "-u", "1000", "--volume", "data:/data", "--", "sh", "-c", "echo unsynced >/data/file")
	u.boot("--volume", "data:/data")
	assert.Equal(t, "file\nunsynced\n", u.sh("ls -A /data; cat /data/file"))
	u.must("policy", "verify", "vm")
	for _, mode := range []string{"", ":ro"} {
		u.refused("the volume data is in use by vm", "run", "--volume", "data:/data"+mode, "--", "true")
	}
	u.must("update", "vm", "--volume", "data:/data:ro")
	u.refused("belongs to vm", "volume", "rm", "data")
	u.must("stop", "vm")

	disk := u.path(".local/share/quoll/volumes/data/disk.img")
	before, err := os.Stat(disk)
	require.NoError(t, err)
	u.must("start", "vm")
	assert.Equal(t, "unsynced\n", u.must("run", "--volume", "data:/data:ro", "--", "cat", "/data/file"))
	u.refused("in use by vm", "run", "--volume", "data:/data", "--", "true")
	u.try(`device=$(awk '$2 == "/data" {print $1}' /proc/mounts)
		blockdev --setrw $device
		mount -o remount,rw /data
		echo x >/data/file
		echo x >$device
		sync`)
	u.must("rm", "-f", "vm")
	after, err := os.Stat(disk)
	require.NoError(t, err)
	assert.Equal(t, before.ModTime(), after.ModTime())
	u.must("volume", "rm", "data")
	assert.NoFileExists(t, disk)
}

func TestContainersRunInAGuest(t *testing.T) {
	u := newUser(t)
	u.must("image", "import", filepath.Join(sandbox, "debian.tar"), "debian")
	u.must("volume", "create", "engine")
	witness := u.serve("203.0.113.1", mock.Say("reached"))
	u.boot("--image", "debian", "--volume", "engine:/engine", "--allow", fmt.Sprint("203.0.113.1:", witness.Port))
	u.write("bundle/lower/bin/sh", u.busybox())
	const script = "echo $$ $(hostname) $(cat /sys/fs/cgroup/memory.max) $(wget -qO- 203.0.113.1:%d) | tee /file"
	u.write("bundle/config.json", fmt.Sprintf(`{
		"ociVersion": "1.0.0",
		"root": {"path": "root"},
		"hostname": "inner",
		"process": {"cwd": "/", "args": ["/bin/sh", "-c", "`+script+`"]},
		"mounts": [
			{"destination": "/proc", "type": "proc"},
			{"destination": "/dev", "type": "tmpfs"},
			{"destination": "/sys/fs/cgroup", "type": "cgroup", "source": "cgroup"}
		],
		"linux": {
			"resources": {"memory": {"limit": 67108864}},
			"seccomp": {"defaultAction": "SCMP_ACT_ALLOW"},
			"namespaces": [
				{"type": "pid"}, {"type": "mount"}, {"type": "uts"}, {"type": "ipc"}, {"type": "cgroup"},
				{"type": "network", "path": "/run/netns/inner"}
			]
		}
	}`, witness.Port))
	u.must("cp", "bundle/.", "vm:/engine")
	assert.Equal(t, strings.Repeat("1 inner 67108864 reached\n", 2), u.sh(`cd /engine
		chmod +x lower/bin/sh
		mkdir -p upper work root
		/engine/lower/bin/sh -c 'mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work overlay root'
		ip netns add inner
		ip link add bridge0 up type bridge
		ip address add 172.17.0.1/16 dev bridge0
		ip link add outer up master bridge0 type veth peer eth0 netns inner
		ip -n inner address add 172.17.0.2/16 dev eth0
		ip -n inner link set eth0 up
		ip -n inner route add default via 172.17.0.1
		echo 1 >/proc/sys/net/ipv4/ip_forward
		nft 'add table nat; add chain nat out { type nat hook postrouting priority 100; }; `+
		`add rule nat out ip saddr 172.17.0.0/16 masquerade'
			crun run inner
			cat upper/file`))
	assert.Equal(t, 1, witness.Connections())
}
