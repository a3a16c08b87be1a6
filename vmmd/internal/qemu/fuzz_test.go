package qemu

import (
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quoll/schemas/settings"
	"quoll/vmmd/internal/hypervisor"
)

// FuzzMonitor is a QEMU that has been taken over. No guest runs unless its NIC
// has been reported with the two features.
func FuzzMonitor(f *testing.F) {
	const ok = `{"return": {}}`
	f.Add(strings.Join([]string{
		`{"QMP": {"version": {"qemu": {"major": 9, "minor": 2}}}}`,
		ok,
		`{"return": {"host-features": ` +
			`{"dev-features": ["VIRTIO_NET_F_MAC: x"], "transports": ["VIRTIO_F_VERSION_1: y"]}}}`,
		ok, ok, ok, ok, ok,
		`{"event": "STOP"}`,
		`{"return": {"status": "running"}}`,
		`{"event": "SHUTDOWN", "data": {"reason": "guest-reset"}}`,
		`{"error": {"desc": "no"}}`,
	}, "\n"))
	f.Fuzz(func(t *testing.T, said string) {
		var asked strings.Builder
		q := New(settings.Vmmd{}, func([]string) error { return nil }, struct {
			io.Reader
			io.Writer
		}{strings.NewReader(said), &asked}, nil)
		if _, err := q.Boot(); err == nil {
			require.LessOrEqual(t, q.Wait(), hypervisor.Paused)
		}
		if strings.Contains(asked.String(), `"cont"`) && !strings.Contains(said, `\u`) {
			require.Regexp(t, `(?s)NET_F_MAC.*F_VERSION_1|F_VERSION_1.*NET_F_MAC`, said)
		}
	})
}
