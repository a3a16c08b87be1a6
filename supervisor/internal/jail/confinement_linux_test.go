package jail

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"quoll/schemas/link"
	"quoll/schemas/plan"
)

// worked is what the probe prints for an attack that did.
const worked = "<nil>"

// decoys are what the attacks aim at. They lie outside every grant, but for the folder "share".
type decoys struct {
	folder    string
	victim    *os.Process
	witnesses []*witness
	files     []plan.File
}

func newDecoys(t *testing.T) *decoys {
	t.Helper()
	folder, err := os.MkdirTemp("", "decoys") // Short enough for a socket's name.
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(folder) })
	require.NoError(t, os.WriteFile(folder+"/file", []byte("decoy"), 0o600))
	require.NoError(t, os.Mkdir(folder+"/share", 0o700))
	victim := exec.CommandContext(t.Context(), "sleep", "600")
	require.NoError(t, victim.Start())
	t.Cleanup(func() { _ = victim.Wait() })

	share, err := os.Open(folder + "/share")
	require.NoError(t, err)
	near, far, err := link.Socketpair(unix.SOCK_DGRAM)
	require.NoError(t, err)
	nic := os.NewFile(uintptr(near), "nic")
	t.Cleanup(func() { _, _, _ = share.Close(), nic.Close(), unix.Close(far) })
	return &decoys{folder, victim.Process, []*witness{
		streamWitness(t, "tcp", "127.0.0.1:0"), datagramWitness(t, "udp", "127.0.0.1:0"),
		streamWitness(t, "unix", folder+"/stream"), datagramWitness(t, "unixgram", folder+"/datagram"),
	}, []plan.File{{Name: "share-rw", File: share}, {Name: "nic", File: nic}}}
}

func (d *decoys) args(attack string, nic int32) []string {
	return []string{attack, d.folder, fmt.Sprint(d.victim.Pid), fmt.Sprint(d.witnesses[0].port), fmt.Sprint(d.witnesses[1].port), fmt.Sprint("nic=", nic)}
}

// state is all that the host can see of the decoys. Any change to the file moves its ctime.
func (d *decoys) state() string {
	var stat unix.Stat_t
	_ = unix.Stat(d.folder+"/file", &stat)
	names, _ := filepath.Glob(d.folder + "/*")
	inShare, _ := filepath.Glob(d.folder + "/share/*")
	limits, _ := os.ReadFile(fmt.Sprintf("/proc/%d/limits", d.victim.Pid))
	alive, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", d.victim.Pid))
	_, running := os.Readlink(fmt.Sprintf("/proc/%d/exe", d.victim.Pid))
	state := fmt.Sprintf("%d %o %d %d %s %s %s %s %v", stat.Size, stat.Mode, stat.Mtim.Nano(), stat.Ctim.Nano(), names, inShare, limits, alive, running)
	for _, w := range d.witnesses {
		state += fmt.Sprint(" ", w.count.Load())
	}
	return state
}

func attacks(t *testing.T) []string {
	t.Helper()
	list, err := exec.CommandContext(t.Context(), probePath, "attacks").Output()
	require.NoError(t, err)
	return slices.DeleteFunc(strings.Fields(string(list)), func(name string) bool { return name == "nothing" })
}

func TestEveryAttackWorksWithoutAJail(t *testing.T) {
	for _, attack := range attacks(t) {
		d := newDecoys(t)
		cmd := exec.CommandContext(t.Context(), probePath, d.args(attack, 3)...)
		cmd.ExtraFiles = []*os.File{d.files[1].File}
		printed, _ := cmd.CombinedOutput()
		assert.Equal(t, worked, string(printed), attack)
	}
}

func TestNoAttackWorksInAnyJail(t *testing.T) {
	onEachHost(t, func(t *testing.T, load func(string) plan.Jail) {
		for _, name := range jailed {
			j, d := load(name), newDecoys(t)
			files := slices.DeleteFunc(d.files, func(f plan.File) bool { _, err := j.Place([]plan.File{f}); return err != nil })
			var nic int32
			if placed, err := j.Place([]plan.File{{Name: "nic"}}); err == nil {
				nic = placed[0].Number
			}
			require.Equal(t, worked, probe(t, j, &testWarden{}, files, d.args("nothing", nic)...), "the probe must be able to run in %s", name)
			before := d.state()
			for _, attack := range attacks(t) {
				printed := probe(t, j, &testWarden{}, files, d.args(attack, nic)...)
				// With no NIC, the attack falls on /dev/null.
				assert.NotEqual(t, worked, printed, "%s in %s", attack, name)
			}
			d.witnesses[0].settled()
			assert.Equal(t, before, d.state(), name)
		}
	})
}

func TestAnUnlistedCallIsReportedAndKills(t *testing.T) {
	onEachHost(t, func(t *testing.T, load func(string) plan.Jail) {
		w := &testWarden{}
		assert.Empty(t, probe(t, load("credd"), w, nil, "raw", fmt.Sprint(unix.SYS_GETPPID)))
		assert.EqualValues(t, unix.SYS_GETPPID, w.violated.Load()-1)
	})
}

func TestNoJailNoProcess(t *testing.T) {
	for message, spoil := range map[string]func(*Spec){
		"lacks Landlock ABI 2": func(s *Spec) { s.Program.Jail.LandlockABI = 1 },
		"requires 200":         func(s *Spec) { s.Program.Jail.LeastLandlockABI = 200 },
		`no place for a "nic"`: func(s *Spec) { s.Files = []plan.File{{Name: "nic", File: os.Stdin}} },
		"cgroup.procs":         func(s *Spec) { s.Program.Cgroup = filepath.Join(t.TempDir(), "missing") },
	} {
		spec := Spec{Launcher: launcherPath, Program: plan.Program{Path: probePath, Jail: load(t, "credd")}, Args: []string{"wait"}, Output: os.Stderr, Warden: &testWarden{}}
		spoil(&spec)
		_, err := Start(spec)
		assert.ErrorContains(t, err, message)
	}
}

func TestTheHypervisorIsNeverRootAndEndsWithItsLifeline(t *testing.T) {
	printed, output, err := os.Pipe()
	require.NoError(t, err)
	defer printed.Close()
	r, w, err := os.Pipe()
	require.NoError(t, err)
	defer w.Close()
	p, err := Start(Spec{
		Launcher: launcherPath, Program: plan.Program{Path: probePath, Jail: load(t, "qemu")}, Args: []string{"wait"},
		Output: output, Lifeline: []*os.File{r, w}, Warden: &testWarden{},
	})
	require.NoError(t, err)
	require.NoError(t, output.Close())
	_, err = bufio.NewReader(printed).ReadString('\n')
	require.NoError(t, err)
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.Pid))
	require.NoError(t, err)
	assert.Regexp(t, `Uid:(\t[1-9]\d*){4}\n`, string(status))
	assert.Regexp(t, `CapPrm:\t0+\n`, string(status))

	require.NoError(t, r.Close())
	state, err := p.Wait()
	require.NoError(t, err)
	assert.Equal(t, "signal: killed", state.String())
}

func TestOnlyCloudHypervisorIsHumoured(t *testing.T) {
	// It binds and listens on its stdin, and asks whether its own first thread exists.
	calls := []string{"raw", fmt.Sprint(unix.SYS_BIND, ",0"), fmt.Sprint(unix.SYS_LISTEN, ",0"), fmt.Sprint(unix.SYS_TKILL, ",p0,0")}
	assert.Equal(t, "0\n0\n0\n", probe(t, load(t, "cloud-hypervisor"), &testWarden{}, nil, calls...))
	for _, call := range calls[1:] {
		w := &testWarden{}
		assert.Empty(t, probe(t, load(t, "qemu"), w, nil, "raw", call))
		assert.NotZero(t, w.violated.Load())
	}
}
