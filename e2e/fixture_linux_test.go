package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/audit"
	"quoll/internal/testbed/mock"
)

// timeout bounds every wait. It is far beyond what emulation needs: no test measures time.
const timeout = 3 * time.Minute

// user has a fresh HOME and a scrubbed environment.
type user struct {
	*testing.T
	home string
	env  []string
}

// newUser also checks the promises that hold after every test: no process was killed by a built-in policy,
// and once the VMs are removed nothing is left of them.
func newUser(t *testing.T) *user {
	t.Helper()
	require.NotZero(t, os.Geteuid())
	u := &user{T: t, home: t.TempDir()}
	u.env = []string{"HOME=" + u.home, "PATH=" + os.Getenv("PATH")}
	if path := os.Getenv("QUOLL_CLOUD_HYPERVISOR"); path != "" {
		u.env = append(u.env, "QUOLL_CLOUD_HYPERVISOR="+path)
	}
	u.shareTemplates()
	if *hypervisor != "" {
		u.setHypervisor(*hypervisor)
	}
	t.Cleanup(func() {
		for _, vm := range decode[[]vmStatus](u, u.must("ls", "--json")) {
			u.must("rm", "-f", vm.Name)
		}
		for _, line := range u.events("--all") {
			isAllowed := line.Kind != audit.EventViolation || strings.Contains(line.Reason, "as tightened")
			assert.True(t, isAllowed, line.Reason)
		}
		u.requireNothingLeft()
	})
	return u
}

// shareTemplates spares each test a first boot. Those about templates remove the link.
func (u *user) shareTemplates() {
	shared := filepath.Join(os.TempDir(), "quoll-templates")
	require.NoError(u, os.MkdirAll(shared, 0o700))
	require.NoError(u, os.MkdirAll(filepath.Dir(u.path(templates)), 0o700))
	require.NoError(u, os.Symlink(shared, u.path(templates)))
}

const templates = ".local/share/quoll/templates"

func (u *user) setHypervisor(hypervisor string) {
	u.write(".config/quoll/settings.toml", fmt.Sprintf("hypervisor = %q\n", hypervisor))
}

// run is a subtest as the same user.
func (u *user) run(name string, test func(*user)) {
	u.Run(name, func(t *testing.T) { test(&user{t, u.home, u.env}) })
}

func (u *user) path(name string) string { return filepath.Join(u.home, name) }

func (u *user) write(name, text string) {
	u.Helper()
	require.NoError(u, os.MkdirAll(filepath.Dir(u.path(name)), 0o755))
	require.NoError(u, os.WriteFile(u.path(name), []byte(text), 0o644))
}

func (u *user) read(name string) string {
	u.Helper()
	data, err := os.ReadFile(u.path(name))
	require.NoError(u, err)
	return string(data)
}

func (u *user) program(name string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	u.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Dir = u.home
	cmd.Env = u.env
	return cmd
}

// command returns a quoll command that has not been started.
func (u *user) command(args ...string) *exec.Cmd { return u.program(quollPath(), args...) }

type result struct {
	stdout, stderr string
	status         int
}

// finish runs a command to its end, whatever its status.
func (u *user) finish(cmd *exec.Cmd) result {
	u.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout = &stdout
	cmd.Stderr = &stderr
	require.NoError(u, cmd.Start())
	status := statusOf(cmd)
	return result{stdout.String(), stderr.String(), status}
}

func statusOf(cmd *exec.Cmd) int {
	_ = cmd.Wait() // The status says it.
	return cmd.ProcessState.ExitCode()
}

// quoll runs a quoll command, which may fail.
func (u *user) quoll(args ...string) result { return u.finish(u.command(args...)) }

// succeed runs a command that must exit with 0, and returns its stdout.
func (u *user) succeed(cmd *exec.Cmd) string {
	u.Helper()
	r := u.finish(cmd)
	require.Zero(u, r.status, "%s\n%s%s", cmd, r.stdout, r.stderr)
	return r.stdout
}

// must runs a quoll command that must exit with 0, and returns its stdout.
func (u *user) must(args ...string) string {
	u.Helper()
	return u.succeed(u.command(args...))
}

// boot starts a kept VM named vm.
func (u *user) boot(flags ...string) {
	u.Helper()
	u.must(append([]string{"create", "vm"}, flags...)...)
	u.must("start", "vm")
}

// sh runs a script in vm, which must succeed.
func (u *user) sh(script string) string {
	u.Helper()
	return u.must("exec", "vm", "sh", "-ec", script)
}

// try runs a script in vm.
func (u *user) try(script string) result { return u.quoll("exec", "vm", "sh", "-c", script) }

func (u *user) storeSecret(name, value string) {
	cmd := u.command("secret", "set", name)
	cmd.Stdin = strings.NewReader(value + "\n")
	u.succeed(cmd)
}

// background starts a command, and returns once it has printed a line "ready".
func (u *user) background(cmd *exec.Cmd) io.ReadCloser {
	u.Helper()
	stdout, err := cmd.StdoutPipe()
	require.NoError(u, err)
	require.NoError(u, cmd.Start())
	u.expect(stdout, "ready\n")
	return stdout
}

// expect reads up to the end of text.
func (u *user) expect(r io.Reader, text string) string {
	u.Helper()
	var seen []byte
	for b := []byte{0}; !bytes.HasSuffix(seen, []byte(text)); seen = append(seen, b[0]) {
		_, err := io.ReadFull(r, b)
		require.NoError(u, err, "waiting for %q after %q", text, seen)
	}
	return string(seen)
}

func decode[T any](u *user, text string) (value T) {
	u.Helper()
	require.NoError(u, json.Unmarshal([]byte(text), &value), text)
	return value
}

type vmStatus struct {
	Name, State, Reason string
	Pending             []string
	Ports               []struct{ Host, Guest int }
	Processes           map[string]int
	Jails               map[string]struct {
		Namespaces []string
		Cgroup     string
	}
}

func (u *user) inspect() vmStatus { return decode[vmStatus](u, u.must("inspect", "--json", "vm")) }

func (u *user) events(args ...string) (lines []audit.JournalLine) {
	for line := range strings.Lines(u.must(append([]string{"events", "--json"}, args...)...)) {
		lines = append(lines, decode[audit.JournalLine](u, line))
	}
	return lines
}

// journalled returns vm's events of one kind.
func (u *user) journalled(kind string) (events []audit.Event) {
	for _, line := range u.events("vm") {
		if line.Kind == kind {
			events = append(events, line.Event)
		}
	}
	return events
}

func (u *user) kill(pid int, signal syscall.Signal) {
	u.Helper()
	require.Greater(u, pid, 1)
	require.NoError(u, syscall.Kill(pid, signal))
}

// eventually polls a condition, and fails the test if it does not come to hold in time.
func (u *user) eventually(what string, holds func() bool) {
	u.Helper()
	for deadline := time.Now().Add(timeout); !holds(); time.Sleep(20 * time.Millisecond) {
		require.True(u, time.Now().Before(deadline), "still waiting: %s", what)
	}
}

// otherProcesses names every live process but the test's own. In the rig, it also leaves out the system's.
func otherProcesses() (names []string) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil || pid == 1 || pid == os.Getpid() {
			continue
		}
		cmdline, _ := os.ReadFile(fmt.Sprint("/proc/", pid, "/cmdline")) // It is empty once the process has ended.
		name, _, _ := strings.Cut(string(cmdline), "\x00")
		if len(cmdline) > 0 && (!inRig() || vmProgram.MatchString(name)) {
			names = append(names, filepath.Base(name))
		}
	}
	return names
}

var vmProgram = regexp.MustCompile("quoll|qemu|cloud-hypervisor")

// vmFiles lists what is stored of any VM, but for journals.
func (u *user) vmFiles() (paths []string) {
	vms := u.path(".local/share/quoll/vms")
	_ = filepath.WalkDir(vms, func(path string, _ fs.DirEntry, _ error) error {
		if path != vms {
			paths = append(paths, path)
		}
		return nil
	})
	return paths
}

func (u *user) requireNothingLeft() {
	u.Helper()
	u.eventually("no process", func() bool { return len(otherProcesses()) == 0 })
	require.Empty(u, u.vmFiles())
}

func (u *user) serve(addr string, handler http.Handler, names ...string) *mock.Server {
	u.Helper()
	server, err := mock.Serve(addr, handler, names...)
	require.NoError(u, err)
	u.Cleanup(server.Close)
	return server
}
