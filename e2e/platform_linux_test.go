package e2e

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/audit"
	"quoll/internal/guestnet"
	"quoll/internal/testbed/mock"
)

// mainJob is what must work on every host, with every hypervisor.
func (u *user) mainJob() {
	large := strings.Repeat("0123456789abcdef", 1<<16)
	allowed := u.serve("127.0.0.1", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, _ = w.Write(append(body, "answer"...))
	}))
	denied, api := u.serve("127.0.0.1", mock.Say("wrong")), u.serve("127.0.0.1", mock.Say("thanks"), "api.test")
	u.write("ca.pem", string(api.CA))
	u.write("work/in", "text")
	u.write("work/large", large)
	u.storeSecret("KEY", "made-up-key")
	u.must("volume", "create", "data", "--size", "64M")
	u.must("volume", "create", "fixed", "--size", "64M")
	size := []string{"--memory", "256M", "--cpus", "1", "--share", "work:/work:rw"}
	if inRig() {
		size = append(size, "--accel", "kvm")
	}

	u.run("run", func(u *user) {
		const script = "cp /work/in /fixed; cat /work/in; exit 3"
		args := slices.Concat([]string{"run", "--volume", "fixed:/fixed"}, size, []string{"--", "sh", "-c", script})
		r := u.quoll(args...)
		assert.Equal(u, "text 3", fmt.Sprint(r.stdout, " ", r.status), r.stderr)
		assert.NotContains(u, r.stderr, "blocked")
		assert.Equal(u, !hasNamespaces(), strings.Contains(r.stderr, "does not allow namespaces"), r.stderr)
	})
	u.boot(append(size, "--allow", fmt.Sprint("host:", allowed.Port),
		"--secret", fmt.Sprint("KEY@api.test:", api.Port), "--resolve", "api.test=127.0.0.1",
		"--ca", "ca.pem", "--volume", "fixed:/fixed:ro", "--volume", "data:/data")...)
	get := fmt.Sprint("wget -qO- http://host.quoll.internal:", allowed.Port)
	u.run("exec, share and volumes", func(u *user) {
		u.sh("cp /fixed/in /data; cat /work/in /data/in >/work/out")
		assert.Equal(u, "texttext", u.read("work/out"))
	})
	u.run("allow and deny", func(u *user) {
		u.sh(get + " --post-file /work/large >/work/back")
		assert.True(u, u.read("work/back") == large+"answer")
		assert.NotZero(u, u.try(fmt.Sprint("wget -qO- http://host.quoll.internal:", denied.Port)).status)
		assert.Zero(u, denied.Connections())
	})
	u.run("secret", func(u *user) {
		script := fmt.Sprintf(`env; wget -qO- --header "X-Api-Key: $KEY" https://api.test:%d`, api.Port)
		assert.NotContains(u, u.sh(script), "made-up-key")
		assert.Equal(u, []string{"made-up-key"}, api.Saw("X-Api-Key"))
	})
	u.run("the NIC shows MAC and VERSION_1 alone", func(u *user) {
		var nics []string
		devices := u.sh(`for d in /sys/bus/virtio/devices/*; do echo $(cat $d/device $d/features); done`)
		for line := range strings.Lines(devices) {
			if features, isNIC := strings.CutPrefix(strings.TrimSpace(line), "0x0001 "); isNIC {
				nics = append(nics, features)
			}
		}
		require.Len(u, nics, 1)
		var bits []int
		for bit, set := range nics[0] {
			if set == '1' {
				bits = append(bits, bit)
			}
		}
		assert.Equal(u, []int{5, 32}, bits)
	})
	u.run("the CPU offers no virtualization", func(u *user) {
		assert.NotRegexp(u, `\b(vmx|svm)\b`, u.sh("grep ^flags /proc/cpuinfo"))
	})
	u.run("policy verify", func(u *user) {
		u.must("policy", "verify", "vm")
		assert.Equal(u, hasNamespaces(), len(u.inspect().Jails["hypervisor"].Namespaces) > 0)
		if inRig() {
			descriptors := fmt.Sprint("/proc/", u.inspect().Processes["hypervisor"], "/fd")
			assert.Contains(u, u.succeed(u.program("ls", "-l", descriptors)), "kvm-vcpu")
		}
	})
	u.run("netd and fsd come back", func(u *user) {
		u.crash("netd")
		u.crash("fsd")
		u.eventually("both serve again", func() bool { return u.try(get+"; cat /work/in").stdout == "answertext" })
	})
	u.run("the NIC outlives a reset", func(u *user) {
		u.sh(`cd /sys/bus/virtio/drivers/virtio_net
			nic=$(echo virtio*)
			echo $nic >unbind
			echo $nic >bind
			ip link set eth0 up
			ip address add ` + guestnet.GuestAddress + `/30 dev eth0
			ip route add default via ` + guestnet.GatewayAddress + `
			arp -s ` + guestnet.GatewayAddress + " " + guestnet.GatewayMAC)
		assert.Equal(u, "answer", u.sh(get))
	})
	assert.Equal(u, result{}, u.quoll("stop", "vm"))
}

func hasNamespaces() bool {
	most, _ := os.ReadFile("/proc/sys/user/max_user_namespaces")
	return string(most) != "0\n"
}

func TestTheMainJob(t *testing.T) { newUser(t).mainJob() }

func TestVhostUserNIC(t *testing.T) {
	u := newUser(t)
	u.setHypervisor("qemu-vhost-user")
	u.mainJob()
	assert.Contains(t, u.must("inspect", "--json", "vm"), `"hypervisor": "qemu-vhost-user"`)
}

func TestChoosingAHypervisor(t *testing.T) {
	u := newUser(t)
	u.env = append(u.env, "QUOLL_CLOUD_HYPERVISOR=")
	u.refused("vz does not run on this host", "run", "--hypervisor", "vz")
	u.setHypervisor("cloud-hypervisor")
	u.refused("cannot emulate", "run", "--accel", "tcg")
	u.write("bin/cloud-hypervisor", "#!/bin/sh\necho cloud-hypervisor v51.1")
	require.NoError(t, os.Chmod(u.path("bin/cloud-hypervisor"), 0o755))
	u.env = append(u.env, "PATH="+u.path("bin"))
	u.refused("is version 51.1, which lacks security fixes", "run")
	u.refused("cloud-hypervisor is not installed", "run", "--share", "bin:rw")
	assert.Contains(t, u.quoll("doctor").stdout, "lacks security fixes")
	u.must("create", "vm", "--hypervisor", "qemu")
	assert.Contains(t, u.must("inspect", "--json", "vm"), `"hypervisor": "qemu"`)
	u.write(".config/quoll/settings.toml", "\nallow = ['public']")
	u.refused("settings.toml:2", "create", "other")
	assert.Contains(t, u.must("policy", "show", "netd", "--os", "macos"), "(deny default)")
}

// installVariant copies the installation, and lays a folder of the sandbox's over a part of it.
func (u *user) installVariant(folder, part string) (quoll string) {
	prefix := filepath.Join(u.TempDir(), "prefix")
	u.succeed(u.program("sh", "-ec", `cp -r "$0/prefix" "$1"; cp -r "$0/$2/." "$1/$3"`, sandbox, prefix, folder, part))
	return filepath.Join(prefix, "bin/quoll")
}

func TestNetdNeedsNoSocketsOfItsOwnWithABroker(t *testing.T) {
	u := newUser(t)
	// As Seatbelt does on macOS. Here the call would kill it.
	u.setLimits("[[tighten]]\npolicy = 'netd'\ncalls = ['socket']\nwhy = 'test'")
	u.resolver(map[string]string{"www.test.": "203.0.113.1", "inner.test.": "10.99.0.1"})
	public, private := u.serve("203.0.113.1:80", mock.Say("answer")), u.serve("10.99.0.1:80", mock.Say("wrong"))
	udp, seen := u.echoDatagrams("203.0.113.2:0")
	port := int(u.freePort())
	u.must(append([]string{"create", "vm", "--allow", "www.test", "--allow", "inner.test", "--allow", "203.0.113.1:81",
		"--allow", fmt.Sprintf("203.0.113.2:%d/udp", udp), "-p", fmt.Sprint(port, ":80"), "--"}, webServer...)...)
	u.succeed(u.program(u.installVariant("brokered", "libexec/quoll"), "start", "vm"))
	u.must("cp", filepath.Join(sandbox, "probe"), "vm:/bin/probe")

	assert.Equal(t, "answer", u.sh("wget -qO- www.test"))
	assert.Contains(t, u.try("wget -qO- 203.0.113.1:81").stderr, "refused")
	assert.NotZero(t, u.try("wget -qO- inner.test").status)
	u.sh(fmt.Sprintf("probe udp 203.0.113.2:%d 5", udp))
	assert.Len(t, seen.all(), 1)
	assert.Equal(t, "well", get(port))
	assert.Equal(t, []int{1, 0}, []int{public.Connections(), private.Connections()})
	assert.Empty(t, u.journalled(audit.EventViolation))
	u.crash("netd")
	u.eventually("its successor is served", func() bool { return u.try("wget -qO- www.test").stdout == "answer" })
}

func TestOneARMGuest(t *testing.T) {
	u := newUser(t)
	u.write("work/in", "text ")
	api := u.serve("127.0.0.1", mock.Say("answer"), "api.test")
	u.write("ca.pem", string(api.CA))
	u.env = append(u.env, "KEY=made-up-key")
	u.succeed(u.program(u.installVariant("share", "share"), "run", "--memory", "256M", "--cpus", "1",
		"--share", "work:/work:rw", "-w", "/work",
		"--secret", fmt.Sprint("KEY@api.test:", api.Port), "--resolve", "api.test=127.0.0.1", "--ca", "ca.pem", "--",
		"sh", "-ec", fmt.Sprintf(`{ cat in; uname -m; wget -qO- --header "X-Api-Key: $KEY" https://api.test:%d; } >out`,
			api.Port)))
	assert.Equal(t, "text aarch64\nanswer", u.read("work/out"))
	assert.Equal(t, []string{"made-up-key"}, api.Saw("X-Api-Key"))
}
