package share

import (
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quoll/fsd/internal/protect"
	"quoll/fsd/internal/vfs"
	"quoll/internal/audit"
	"quoll/internal/ipc/filewire"
	"quoll/internal/ipc/link"
	"quoll/schemas/files"
)

// BenchmarkBesideDirectCalls has a native client speak to the server over a socket, in turns with the same work done
// by system calls.
func BenchmarkBesideDirectCalls(b *testing.B) {
	folder := b.TempDir()
	root, err := os.Open(folder)
	require.NoError(b, err)
	defer root.Close()
	share := vfs.Share{FD: int(root.Fd()), Writable: true, Rules: protect.Rules{Protect: true}}
	server, err := NewServer([]vfs.Share{share}, func(audit.Event) {})
	require.NoError(b, err)
	near, far, err := link.Socketpair(syscall.SOCK_STREAM)
	require.NoError(b, err)
	client, served := os.NewFile(uintptr(near), "client"), os.NewFile(uintptr(far), "server")
	defer client.Close()
	go func() {
		defer served.Close()
		_ = server.Serve(served, 1) // It ends when the client closes.
	}()
	g := guest{TB: b, top: folder, wire: link.NewWire(client, filewire.MaxMessage)}
	_, err = link.Receive(g.wire, files.ReadRootHello)
	require.NoError(b, err)

	for name, size := range map[string]int{"small": 6000, "large": filewire.MaxData} {
		text := strings.Repeat("x", size)
		b.Run(name, func(b *testing.B) {
			var ours, direct time.Duration
			for b.Loop() {
				began := time.Now()
				made := g.call(1, "ours", create)
				g.call(0, "", write(made.Handle(), text))
				g.call(0, "", closing(made.Handle()))
				require.Zero(b, g.call(1, "ours", files.Request.SetRemove).Errno())
				g.send(made.Node(), "", func(r files.Request) { r.SetForget(1) })
				half := time.Now()
				require.NoError(b, os.WriteFile(g.path("direct"), []byte(text), 0o644))
				require.NoError(b, os.Remove(g.path("direct")))
				ours += half.Sub(began)
				direct += time.Since(half)
			}
			b.ReportMetric(float64(ours)/float64(direct), "of-direct")
			b.ReportMetric(float64((ours-direct).Microseconds())/float64(4*b.N), "µs-added/request")
		})
	}
}
