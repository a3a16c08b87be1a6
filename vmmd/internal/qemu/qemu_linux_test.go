package qemu

import (
	"io"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/schemas/settings"
)

// offer returns checkNIC's verdict on a real, paused QEMU that has this NIC.
func offer(t *testing.T, device string) error {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "qemu-system-x86_64", "-S", "-nodefaults", "-display", "none",
		"-qmp", "stdio", "-machine", "microvm", "-global", "virtio-mmio.force-legacy=false",
		"-netdev", "hubport,id=nic,hubid=0", "-device", device)
	stdin, err := cmd.StdinPipe()
	require.NoError(t, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	defer func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait() // It says only that QEMU was killed.
	}()
	q := New(settings.Vmmd{}, nil, struct {
		io.Reader
		io.Writer
	}{stdout, stdin}, nil)
	_, err = q.greet()
	require.NoError(t, err)
	return q.checkNIC()
}

func value(args []string, option, prefix string) string {
	for i, arg := range args[:len(args)-1] {
		if arg == option && strings.HasPrefix(args[i+1], prefix) {
			return args[i+1]
		}
	}
	return ""
}

func TestTheNICOffersMACAndVersion1Alone(t *testing.T) {
	device := value(arguments(settings.Vmmd{}), "-device", "virtio-net")
	require.NoError(t, offer(t, device))
	for feature := range strings.FieldsSeq("mrg_rxbuf event_idx indirect_desc queue_reset status gso packed") {
		assert.ErrorContains(t, offer(t, device+","+feature+"=on"), "allows only MAC and VERSION_1", feature)
	}
	// QEMU hides these by itself from a peer such as ours. They must not depend on that.
	const offloads = "csum guest_csum guest_tso4 guest_tso6 guest_ecn guest_ufo host_tso4 host_tso6 host_ecn host_ufo"
	for feature := range strings.FieldsSeq(offloads) {
		assert.Contains(t, strings.Split(device, ","), feature+"=off")
	}
}

func TestNoAcceleratorNestsOrUsesTheHostsNetworkStack(t *testing.T) {
	for _, accel := range []string{"kvm", "tcg"} {
		args := arguments(settings.Vmmd{Accel: accel})
		assert.Subset(t, strings.Split(value(args, "-cpu", ""), ","), []string{"vmx=off", "svm=off"})
		assert.NotEmpty(t, value(args, "-netdev", "stream,"))
		for _, arg := range args {
			assert.NotRegexp(t, "vhost|^tap", arg)
		}
	}
}
