package e2e

import (
	"bytes"
	"cmp"
	"flag"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quoll/internal/spawn"
	"quoll/internal/testbed/mock"
)

var (
	soakFor  = flag.Duration("soak", 20*time.Second, "how long TestSoak goes on")
	soakSeed = flag.Uint64("soak-seed", 0, "repeat the operations of an earlier soak")
)

// modelVM is what a VM should be.
type modelVM struct {
	name             string
	running, granted bool
	disk             map[string]string // what has been synced, by file name
	snapshots        map[string]map[string]string
}

// soak does random things to several VMs, and after each checks the result against a model.
type soak struct {
	*user
	random *rand.Rand
	// The first VM is never stopped or harmed, so whatever grows in it shows.
	vms       []*modelVM
	shared    map[string]string
	ledgers   map[string]map[string]int // how often each line should be in each
	mapped    []byte                    // the host's mapping of a file in the share
	smallDisk *smallDiskVM
	key       string
	plain     *mock.Server
	keyed     *mock.Server
	serial    int
	history   []string
	counts    map[string]int
	samples   []usageSample
}

// operation applies to a VM that runs, or that does not.
type operation struct {
	name    string
	weight  int
	running bool
	harsh   bool // not for the first VM
	do      func(*soak, *modelVM)
}

var operations = []operation{
	{"exec", 12, true, false, (*soak).exec},
	{"write", 12, true, false, (*soak).writeDisk},
	{"check", 12, true, false, (*soak).checkDisk},
	{"share", 16, true, false, (*soak).useShare},
	{"cp", 6, true, false, (*soak).copyBothWays},
	{"fetch", 10, true, false, (*soak).fetch},
	{"grant", 5, true, false, (*soak).toggleGrant},
	{"key", 6, true, false, (*soak).useKey},
	{"snapshot", 2, true, false, (*soak).snapshot},
	{"fork", 1, true, false, (*soak).fork},
	{"run", 1, true, false, (*soak).runOnce},
	{"together", 8, true, false, (*soak).writeTogether},
	{"host edit", 8, true, false, (*soak).editOnHost},
	{"full disk", 2, true, false, (*soak).fillUnderADisk},
	{"full share", 2, true, false, (*soak).fillUnderAShare},
	{"together with a crash", 4, true, true, (*soak).writeTogetherWithCrash},
	{"kill a daemon", 6, true, true, (*soak).killDaemon},
	{"pause", 2, true, true, (*soak).pause},
	{"end", 3, true, true, (*soak).end},
	{"restore", 2, true, true, (*soak).restore},
	{"start", 8, false, true, (*soak).start},
	{"snapshot", 1, false, true, (*soak).snapshot},
	{"restore", 1, false, true, (*soak).restore},
	{"grant", 1, false, true, (*soak).toggleGrant},
	{"fork", 1, false, true, (*soak).fork},
}

func TestSoak(t *testing.T) {
	seed := cmp.Or(*soakSeed, rand.Uint64())
	t.Log("-soak-seed", seed)
	s := &soak{
		user:    newUser(t),
		random:  rand.New(rand.NewPCG(seed, 0)),
		shared:  map[string]string{},
		ledgers: map[string]map[string]int{},
		counts:  map[string]int{},
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log("the last operations:\n" + strings.Join(s.history[max(0, len(s.history)-15):], "\n"))
		}
	})
	s.plain = s.serve("127.0.0.1", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, r.URL.Path)
	}))
	s.keyed = s.serve("127.0.0.1", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Connection", "close")
		_, _ = io.WriteString(w, r.Header.Get("Authorization"))
	}), "api.test")
	s.write("ca.pem", string(s.keyed.CA))
	s.write("work/.edited", "")
	s.write("work/.mapped", strings.Repeat(" ", os.Getpagesize()))
	s.mapped = s.mapOnHost("work/.mapped")
	s.copyProbeToKit()
	s.startSmallDiskVM()
	s.rotateKey()
	for _, name := range []string{"elder", "second", "third"} {
		s.must("create", name, "--cpus", "1", "--memory", "256M", "--disk", "256M", "--share", "work:/work:rw",
			"--share", "kit:/kit",
			"--ca", "ca.pem", "--secret", fmt.Sprint("KEY@api.test:", s.keyed.Port), "--resolve", "api.test=127.0.0.1")
		s.vms = append(s.vms, &modelVM{
			name:      name,
			disk:      map[string]string{},
			snapshots: map[string]map[string]string{},
		})
		s.must("start", name)
		s.guestSh(s.vms[len(s.vms)-1], "mkdir /data; sync")
		s.vms[len(s.vms)-1].running = true
	}
	const samples = 10
	for began := time.Now(); len(s.samples) < samples && !t.Failed(); s.step() {
		if time.Since(began) > *soakFor*time.Duration(len(s.samples)+1)/samples {
			s.sampleUsage()
		}
	}
	t.Log(len(s.history), "operations:", s.counts)
	s.checkGrowth()
}

func (s *soak) step() {
	vm := s.vms[s.random.IntN(len(s.vms))]
	var choices []operation
	for _, o := range operations {
		if o.running == vm.running && (!o.harsh || vm != s.vms[0]) {
			choices = append(choices, slices.Repeat([]operation{o}, o.weight)...)
		}
	}
	o := choices[s.random.IntN(len(choices))]
	s.counts[o.name]++
	s.history = append(s.history, o.name+" "+vm.name)
	o.do(s, vm)
}

func (s *soak) guestSh(vm *modelVM, script string) string {
	s.Helper()
	return s.must("exec", "-n", vm.name, "sh", "-ec", script)
}

// nextText returns a text that has not been used before, and a name that has.
func (s *soak) nextText() (text, name string) {
	s.serial++
	return fmt.Sprint("text", s.serial, strings.Repeat("x", s.random.IntN(200))), fmt.Sprint("f", s.random.IntN(12))
}

// listing is what the script of the same name prints for those files.
func listing(files map[string]string) (text string) {
	for _, name := range slices.Sorted(maps.Keys(files)) {
		text += name + ":" + files[name] + "\n"
	}
	return text
}

const listingScript = `for f in $(ls); do echo "$f:$(cat $f)"; done`

func (s *soak) exec(vm *modelVM) {
	data, status := make([]byte, s.random.IntN(300_000)), s.random.IntN(120)
	_, _ = rand.NewChaCha8([32]byte{byte(s.serial)}).Read(data)
	cmd := s.command("exec", vm.name, "sh", "-c", fmt.Sprint("cat; exit ", status))
	cmd.Stdin = bytes.NewReader(data)
	r := s.finish(cmd)
	require.True(s, r.status == status && r.stdout == string(data),
		"status %d, not %d, and %d bytes of %d: %s", r.status, status, len(r.stdout), len(data), r.stderr)
}

func (s *soak) writeDisk(vm *modelVM) {
	text, name := s.nextText()
	s.guestSh(vm, fmt.Sprintf(`echo %s >/data/%s
		dd if=/dev/zero of=/scratch bs=64k count=16 2>&1
		sync
		rm /scratch`, text, name))
	vm.disk[name] = text
}

func (s *soak) checkDisk(vm *modelVM) {
	require.Equal(s, listing(vm.disk), s.guestSh(vm, "cd /data; "+listingScript))
}

// useShare changes the share from one side or the other. The host sees that at once, and every guest soon.
func (s *soak) useShare(vm *modelVM) {
	text, name := s.nextText()
	s.shared[name] = text
	switch s.random.IntN(6) {
	case 0:
		s.write("work/"+name, text+"\n")
	case 1:
		s.write("new", text+"\n")
		require.NoError(s, os.Rename(s.path("new"), s.path("work/"+name)))
	case 2:
		delete(s.shared, name)
		_ = os.Remove(s.path("work/" + name))
	case 3:
		delete(s.shared, name)
		s.guestSh(vm, "rm -f /work/"+name)
	case 4:
		s.guestSh(vm, fmt.Sprintf("cd /work; mkdir .d; echo %s >.d/f; mv .d/f %s; rmdir .d", text, name))
	default:
		s.guestSh(vm, fmt.Sprintf("echo %s >/work/%s", text, name))
	}
	require.Equal(s, listing(s.shared), s.succeed(s.program("sh", "-ec", "cd work; "+listingScript)))
	for _, other := range s.vms {
		// Far less than the five minutes for which a guest that missed a notice would stay wrong.
		for deadline := time.Now().Add(30 * time.Second); other.running; time.Sleep(50 * time.Millisecond) {
			seen := s.quoll("exec", "-n", "-w", "/work", other.name, "sh", "-c", listingScript).stdout
			if seen == listing(s.shared) || time.Now().After(deadline) {
				require.Equal(s, listing(s.shared), seen, other.name)
				break
			}
		}
	}
}

func (s *soak) copyBothWays(vm *modelVM) {
	text, _ := s.nextText()
	s.write("out/folder/file", text)
	s.must("cp", "out/.", vm.name+":/copied")
	s.must("cp", vm.name+":/copied/.", "back")
	require.Equal(s, text, s.read("back/folder/file"))
}

func (s *soak) fetch(vm *modelVM) {
	text, _ := s.nextText()
	before := s.plain.Connections()
	url := fmt.Sprintf("http://host.quoll.internal:%d/%s", s.plain.Port, text)
	r := s.quoll("exec", "-n", vm.name, "wget", "-qO-", url)
	if vm.granted {
		require.Equal(s, "/"+text, r.stdout, r.stderr)
	} else {
		require.True(s, r.status != 0 && s.plain.Connections() == before, "a VM with no grant reached the server")
	}
}

func (s *soak) toggleGrant(vm *modelVM) {
	command := "allow"
	if vm.granted {
		command = "revoke"
	}
	s.must(command, vm.name, fmt.Sprint("host:", s.plain.Port))
	vm.granted = !vm.granted
}

func (s *soak) rotateKey() {
	s.key = fmt.Sprint("made-up-key-", s.random.Uint64())
	s.storeSecret("KEY", s.key)
}

func (s *soak) useKey(vm *modelVM) {
	if s.random.IntN(8) == 0 {
		s.rotateKey()
	}
	echoed := s.guestSh(vm, fmt.Sprintf(`wget -qO- --header "Authorization: $KEY" https://api.test:%d`, s.keyed.Port))
	seen := s.keyed.Saw("Authorization")
	require.Equal(s, s.key, seen[len(seen)-1])
	require.Equal(s, strings.Repeat("*", len(s.key)), echoed)
}

func (s *soak) snapshot(vm *modelVM) {
	s.thinSnapshots(vm)
	vm.snapshots[strings.TrimSpace(s.must("snapshot", "create", vm.name))] = maps.Clone(vm.disk)
}

// thinSnapshots leaves room for one more.
func (s *soak) thinSnapshots(vm *modelVM) {
	if names := slices.Sorted(maps.Keys(vm.snapshots)); len(names) >= 2 {
		name := names[s.random.IntN(len(names))]
		s.must("snapshot", "rm", vm.name, name)
		delete(vm.snapshots, name)
	}
}

// restore keeps the disk that it replaces as a snapshot, which a later one may bring back.
func (s *soak) restore(vm *modelVM) {
	s.thinSnapshots(vm)
	if names := slices.Sorted(maps.Keys(vm.snapshots)); len(names) > 0 {
		name := names[s.random.IntN(len(names))]
		s.must("snapshot", "restore", vm.name, name)
		for _, listed := range decode[[]struct{ Name string }](s.user, s.must("snapshot", "ls", vm.name, "--json")) {
			if vm.snapshots[listed.Name] == nil {
				vm.snapshots[listed.Name] = vm.disk
			}
		}
		require.Len(s, vm.snapshots, len(names)+1)
		vm.disk = maps.Clone(vm.snapshots[name])
	}
}

// fork makes the fourth VM anew.
func (s *soak) fork(vm *modelVM) {
	s.serial++
	child := &modelVM{
		name:      fmt.Sprint("fork", s.serial),
		granted:   vm.granted,
		disk:      maps.Clone(vm.disk),
		snapshots: map[string]map[string]string{},
	}
	s.must("fork", vm.name, child.name)
	if len(s.vms) > 3 {
		s.must("rm", "-f", s.vms[3].name)
	}
	s.vms = append(s.vms[:3], child)
}

func (s *soak) runOnce(*modelVM) {
	seen := s.must("run", "-n", "--cpus", "1", "--memory", "256M", "--share", "work:/work", "-w", "/work",
		"--", "sh", "-c", listingScript)
	require.Equal(s, listing(s.shared), seen)
}

func (s *soak) state(vm *modelVM) vmStatus {
	return decode[vmStatus](s.user, s.must("inspect", "--json", vm.name))
}

func (s *soak) killDaemon(vm *modelVM) {
	role := []string{"netd", "fsd", "credd"}[s.random.IntN(3)]
	s.history[len(s.history)-1] += " " + role
	before := s.state(vm).Processes
	s.kill(before[role], syscall.SIGKILL)
	s.eventually("it is back", func() bool {
		now := s.state(vm).Processes
		return now[role] != before[role] &&
			(role == "fsd" || now["netd"] != before["netd"] && now["credd"] != before["credd"])
	})
}

// pause has a command come while one of the processes is stopped.
func (s *soak) pause(vm *modelVM) {
	pid := s.state(vm).Processes[spawn.Roles[s.random.IntN(len(spawn.Roles))]]
	s.kill(pid, syscall.SIGSTOP)
	thawed := make(chan error)
	time.AfterFunc(300*time.Millisecond, func() { thawed <- syscall.Kill(pid, syscall.SIGCONT) })
	s.exec(vm)
	require.NoError(s, <-thawed)
}

func (s *soak) end(vm *modelVM) {
	how := []string{"stop", "force", "hypervisor", "vmmd", "supervisor"}[s.random.IntN(5)]
	s.history[len(s.history)-1] += " " + how
	switch how {
	case "stop":
		s.must("stop", vm.name)
	case "force":
		s.must("stop", "-f", vm.name)
	default:
		s.kill(s.state(vm).Processes[how], syscall.SIGKILL)
	}
	s.eventually("it has stopped", func() bool { return s.state(vm).State == "stopped" })
	vm.running = false
}

func (s *soak) start(vm *modelVM) {
	s.must("start", vm.name)
	vm.running = true
	s.checkDisk(vm)
}
