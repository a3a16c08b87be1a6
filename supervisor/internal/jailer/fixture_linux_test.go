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

	"quoll/internal/policy/jail"
	"quoll/internal/spawn"
	"quoll/schemas/plan"
)

var launcherPath, probePath string

// jailed are the policies that are allow-lists.
var jailed = jail.Names[1:]

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "quoll-jail-")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	launcherPath = filepath.Join(dir, "launcher")
	probePath = filepath.Join(dir, "probe")
	// Any user must be able to run the probe, since root's hypervisor becomes nobody.
	const script = `chmod 755 "$0"; umask 022
		CGO_ENABLED=1 go build -trimpath -o "$0" ../../launcher
		CGO_ENABLED=0 go build -trimpath -o "$0" ./probe`
	if output, err := exec.CommandContext(context.Background(), "sh", "-ec", script, dir).CombinedOutput(); err != nil {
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
				j.DropRoot = false
				if host != "this host" {
					j.Namespaces = nil
					j.LandlockABI = 2
				}
				return j
			})
		})
	}
}

func load(t *testing.T, name string) plan.Jail {
	t.Helper()
	p, err := jail.Load(name)
	require.NoError(t, err)
	j, err := p.Jail(runtime.GOARCH, "/usr/bin/program")
	require.NoError(t, err)
	if j.DropRoot { // A hypervisor.
		// The probe is a Go program, which asks for this at start. Refusing it grants nothing.
		advice := plan.Condition{Argument: 2, Mask: ^uint64(0), Value: unix.MADV_NOHUGEPAGE}
		refusal := plan.CallRule{Number: unix.SYS_MADVISE, Errno: uint16(unix.EINVAL), When: []plan.Condition{advice}}
		j.Calls = append(j.Calls, refusal)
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
func (h *testHandler) Violated(call int)      { h.violated.Store(int64(call) + 1) }

// Permits also dirties the stack on which the next connect's address will be read.
func (h *testHandler) Permits(dst netip.AddrPort, _ bool) bool {
	var junk [32 << 10]byte
	for i := range junk {
		junk[i] = 0xff
	}
	return dst.Addr().IsLoopback() && slices.Contains(h.ports, int(dst.Port())) && junk[int(dst.Port())%len(junk)] != 0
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
func probe(t *testing.T, j plan.Jail, handler *testHandler, args ...string) string {
	t.Helper()
	return collect(t, func(output *os.File) (*os.Process, error) {
		program := plan.Program{Path: probePath, Jail: j}
		p, err := Start(Spec{Launcher: launcherPath, Program: program, Args: args, Output: output, Handler: handler})
		if err != nil {
			return nil, err
		}
		require.Empty(t, p.NoNamespaces, "these tests need a host that allows namespaces")
		return p.Process, nil
	})
}

// An answerer takes the supervisor's place in answering notifications.
type answerer func(notification) response

// serve lets the launcher's exec through, and answers every later call, until the process has gone.
func (answer answerer) serve(l listener) {
	defer unix.Close(int(l))
	launched := false
	for l.await() {
		n, err := l.receive()
		if err != nil {
			continue
		}
		r := response{flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}
		if launched {
			r = answer(n)
		}
		launched = true
		r.id = n.id
		_ = l.respond(r) // The caller may have died.
	}
}

// probeAnswered runs the probe without namespaces, and with answer in the supervisor's place.
func probeAnswered(t *testing.T, j plan.Jail, answer answerer, args ...string) (printed string, pid int) {
	t.Helper()
	serve := func(process *os.Process, launched plan.Launched) error {
		pidfd, err := unix.PidfdOpen(process.Pid, 0)
		require.NoError(t, err)
		defer unix.Close(pidfd)
		fd, err := unix.PidfdGetfd(pidfd, int(launched.Listener), 0)
		require.NoError(t, err)
		pid = process.Pid
		go answer.serve(listener(fd))
		return nil
	}
	j.DropRoot = false
	if j.DenyList {
		serve = nil
	}
	printed = collect(t, func(output *os.File) (*os.Process, error) {
		launcher := spawn.Launcher{Path: launcherPath, Output: output, Jailed: serve}
		return launcher.Start(plan.Launch{Jail: j, Path: probePath, Args: args})
	})
	return printed, pid
}
