package jailer

import (
	"context"
	"io"
	"log"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	policy "quoll/internal/policy/jail"
	"quoll/internal/spawn"
	"quoll/schemas/plan"
)

var launcherPath, probePath string

// jailed are the policies that are allow-lists.
var jailed = policy.Names[1:]

func TestMain(m *testing.M) {
	folder, err := os.MkdirTemp("", "quoll-jail-")
	if err != nil || os.Chmod(folder, 0o755) != nil {
		log.Fatal("no folder for the probe: ", err)
	}
	defer os.RemoveAll(folder)
	launcherPath, probePath = filepath.Join(folder, "launcher"), filepath.Join(folder, "probe")
	script := `umask 022; CGO_ENABLED=1 go build -trimpath -o "$1" ../../launcher && CGO_ENABLED=0 go build -trimpath -o "$2" ./probe`
	if output, err := exec.CommandContext(context.Background(), "sh", "-c", script, "sh", launcherPath, probePath).CombinedOutput(); err != nil {
		log.Printf("%v: %s", err, output) // Then every test fails.
	}
	m.Run()
}

// onEachHost runs a test with all that this host has, and with the least that Quoll runs on.
// Root's hypervisor stays root, so that only the jail stands between it and the decoys.
func onEachHost(t *testing.T, test func(t *testing.T, load func(name string) plan.Jail)) {
	t.Helper()
	for _, host := range []string{"this host", "no namespaces, Landlock ABI 2"} {
		t.Run(host, func(t *testing.T) {
			test(t, func(name string) plan.Jail {
				j := load(t, name)
				if j.DropRoot = false; host != "this host" {
					j.Namespaces, j.LandlockABI = nil, 2
				}
				return j
			})
		})
	}
}

func load(t *testing.T, name string) plan.Jail {
	t.Helper()
	p, err := policy.Load(name)
	require.NoError(t, err)
	j, err := p.Jail(runtime.GOARCH, "/usr/bin/program")
	require.NoError(t, err)
	if j.DropRoot { // A hypervisor.
		// The probe is a Go program, which asks for this at start. Refusing it grants nothing.
		advice := plan.Condition{Argument: 2, Mask: ^uint64(0), Value: unix.MADV_NOHUGEPAGE}
		j.Calls = append(j.Calls, plan.CallRule{Number: unix.SYS_MADVISE, Errno: uint16(unix.EINVAL), When: []plan.Condition{advice}})
	}
	return j
}

// A testHandler permits some ports of loopback.
type testHandler struct {
	ports    []int
	violated atomic.Int64 // the call's number, plus one
}

func (*testHandler) TakeWire(string) *os.File { return nil }
func (*testHandler) Refused(string)           {}
func (w *testHandler) Violated(call int)      { w.violated.Store(int64(call) + 1) }

// Permits also dirties the stack on which the next connect's address will be read.
func (w *testHandler) Permits(dst netip.AddrPort, _ bool) bool {
	var junk [32 << 10]byte
	for i := range junk {
		junk[i] = 0xff
	}
	return dst.Addr().IsLoopback() && slices.Contains(w.ports, int(dst.Port())) && junk[int(dst.Port())%len(junk)] != 0
}

// collect returns what the process that start makes has printed, once it has ended.
func collect(t *testing.T, start func(output *os.File) (*os.Process, error)) string {
	t.Helper()
	printed, output, err := os.Pipe()
	require.NoError(t, err)
	defer printed.Close()
	process, err := start(output)
	require.NoError(t, output.Close())
	require.NoError(t, err)
	defer time.AfterFunc(3*time.Minute, func() { _ = process.Kill() }).Stop()
	text, err := io.ReadAll(printed)
	require.NoError(t, err)
	_, err = process.Wait()
	require.NoError(t, err)
	return string(text)
}

// probe runs the probe as the supervisor would.
func probe(t *testing.T, j plan.Jail, w *testHandler, args ...string) string {
	t.Helper()
	return collect(t, func(output *os.File) (*os.Process, error) {
		p, err := Start(Spec{Launcher: launcherPath, Program: plan.Program{Path: probePath, Jail: j}, Args: args, Output: output, Handler: w})
		if err != nil {
			return nil, err
		}
		require.Empty(t, p.NoNamespaces, "these tests need a host that allows namespaces")
		return p.Process, nil
	})
}

// probeAnswered runs the probe without namespaces, and with answer in the supervisor's place.
func probeAnswered(t *testing.T, j plan.Jail, answer func(notification) response, args ...string) (printed string, pid int) {
	t.Helper()
	serve := func(process *os.Process, launched plan.Launched) error {
		pidfd, err := unix.PidfdOpen(process.Pid, 0)
		require.NoError(t, err)
		defer unix.Close(pidfd)
		fd, err := unix.PidfdGetfd(pidfd, int(launched.Listener), 0)
		require.NoError(t, err)
		pid = process.Pid
		go func(l listener) {
			defer unix.Close(fd)
			answer, then := func(notification) response { return response{flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE} }, answer
			for l.await() {
				if n, err := l.receive(); err == nil {
					r := answer(n)
					r.id, answer = n.id, then
					_ = l.respond(r)
				}
			}
		}(listener(fd))
		return nil
	}
	if j.DropRoot = false; j.DenyList {
		serve = nil
	}
	printed = collect(t, func(output *os.File) (*os.Process, error) {
		return spawn.Launcher{Path: launcherPath, Output: output, Jailed: serve}.Start(plan.Launch{Jail: j, Path: probePath, Args: args})
	})
	return printed, pid
}
