package e2e

import (
	"crypto/md5"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/stretchr/testify/require"

	"quoll/e2e/internal/ledger"
)

// These are the soak's operations that check that no acknowledged write is lost. Their files in
// the share start with a dot, which keeps them out of its listing.

// maxLedgerLines is where a ledger starts afresh.
const maxLedgerLines = 2000

// ledgerWriter is a guest's process that adds lines to a file.
type ledgerWriter struct {
	vm     *modelVM
	cmd    *exec.Cmd
	stdout io.Reader
}

// writeTogether has the host and every VM that runs add lines to one file at once, by appending or under a lock.
func (s *soak) writeTogether(*modelVM) { s.writeLedger(nil) }

// writeTogetherWithCrash kills one VM's fsd meanwhile. Only that VM's writes may then fail.
func (s *soak) writeTogetherWithCrash(vm *modelVM) { s.writeLedger(vm) }

func (s *soak) writeLedger(victim *modelVM) {
	const linesEach = 20
	method := ledger.Methods[s.random.IntN(len(ledger.Methods))]
	s.history[len(s.history)-1] += " " + method
	name := ".ledger-" + strings.Replace(method, "posix", "ofd", 1)
	if len(s.ledgers[name]) == 0 || len(s.ledgers[name]) > maxLedgerLines {
		s.write("work/"+name, "")
		s.ledgers[name] = map[string]int{}
	}
	s.serial++
	var writers []ledgerWriter
	for _, vm := range s.vms {
		if vm.running {
			cmd := s.command("exec", "-n", vm.name, "/kit/probe", "ledger", "/work/"+name, method,
				fmt.Sprint(vm.name, ".", s.serial), fmt.Sprint(linesEach))
			writers = append(writers, ledgerWriter{vm, cmd, s.background(cmd)})
		}
	}
	want, crashAt := s.ledgers[name], s.random.IntN(linesEach)
	for i := range linesEach {
		line := fmt.Sprint("host.", s.serial, ".", i)
		require.NoError(s, ledger.Add(s.path("work/"+name), method, line+"\n"))
		want[line] = 1
		if victim != nil && i == crashAt {
			s.restartFsd(victim)
		}
		time.Sleep(5 * time.Millisecond) // So that the host's lines come between the guests'.
	}
	for _, w := range writers {
		acknowledged, err := io.ReadAll(w.stdout)
		require.NoError(s, err)
		require.Zero(s, statusOf(w.cmd))
		for line := range countLines(string(acknowledged)) {
			want[line] = 1
		}
		if w.vm != victim {
			require.Len(s, countLines(string(acknowledged)), linesEach, "a write of %s's failed", w.vm.name)
		}
	}
	text := s.read("work/" + name)
	got := countLines(text)
	for i := 0; victim != nil && i < linesEach; i++ {
		if line := fmt.Sprint(victim.name, ".", s.serial, ".", i); got[line] > 0 {
			want[line] = 1 // A write that failed may have been made, once.
		}
	}
	require.Equal(s, want, got)
	s.requireEveryGuestReads(name, text)
}

func (s *soak) restartFsd(vm *modelVM) {
	before := s.state(vm).Processes["fsd"]
	s.kill(before, syscall.SIGKILL)
	s.eventually("it is back", func() bool { return s.state(vm).Processes["fsd"] != before })
}

// requireEveryGuestReads allows no time for that.
func (s *soak) requireEveryGuestReads(name, text string) {
	for _, vm := range s.vms {
		if vm.running {
			require.Equal(s, fmt.Sprintf("%x  -\n", md5.Sum([]byte(text))), s.guestSh(vm, "md5sum </work/"+name),
				"%s in %s", name, vm.name)
		}
	}
}

// editOnHost changes a file in one of the ways that a guest could miss.
func (s *soak) editOnHost(*modelVM) {
	text, _ := s.nextText()
	name := ".edited"
	ways := []string{"in place", "by another name", "by a rename", "after a rename", "through a mapping"}
	how := ways[s.random.IntN(len(ways))]
	s.history[len(s.history)-1] += " " + how
	switch how {
	case "in place":
		s.write("work/.edited", text)
	case "by another name":
		require.NoError(s, os.Link(s.path("work/.edited"), s.path("link")))
		s.write("link", text)
		require.NoError(s, os.Remove(s.path("link")))
	case "by a rename":
		s.write("new", text)
		require.NoError(s, os.Rename(s.path("new"), s.path("work/.edited")))
	case "after a rename":
		require.NoError(s, os.Rename(s.path("work/.edited"), s.path("work/.edited~")))
		s.write("work/.edited", text)
	default:
		copy(s.mapped, text)
		name, text = ".mapped", string(s.mapped)
	}
	s.requireEveryGuestReads(name, text)
}

// smallDiskVM has its state and a share on a small file system. It belongs to a user of its own.
type smallDiskVM struct {
	smallHost
	files map[string]string // what has been synced to its disk
}

func (s *soak) startSmallDiskVM() {
	c := &smallDiskVM{smallHost: newSmallHost(s.T), files: map[string]string{}}
	require.NoError(s, os.Mkdir(c.sharePath(""), 0o755))
	s.Cleanup(func() {
		// Each user's own clean-up expects that no VM at all is left.
		for _, vm := range s.vms {
			s.must("rm", "-f", vm.name)
		}
		require.NoError(s, os.RemoveAll(c.sharePath("")))
	})
	c.boot("--cpus", "1", "--memory", "256M", "--disk", "32M", "--share", c.sharePath("")+":/share:rw")
	c.sh("mkdir /data; sync")
	s.smallDisk = c
}

func (c *smallDiskVM) sharePath(name string) string { return filepath.Join(c.disk, "share", name) }

// fillUnderADisk has a guest write its own disk while the host's is full. It must wait, and lose nothing.
func (s *soak) fillUnderADisk(*modelVM) {
	c := s.smallDisk
	text, name := s.nextText()
	const script = `echo ready
		read
		while head -c 500000 /dev/urandom >/scratch; echo %s >/data/%s; sync; [ ! -e /share/stop ]; do :; done
		rm /share/stop /scratch`
	writer := c.command("exec", "vm", "sh", "-ec", fmt.Sprintf(script, text, name))
	start, _ := writer.StdinPipe()
	c.background(writer)
	_, reserve := c.free()
	c.leaveFree(s.random.Int64N(reserve))
	fmt.Fprintln(start)
	c.awaitState("paused")
	c.makeRoom()
	require.NoError(s, os.WriteFile(c.sharePath("stop"), nil, 0o644))
	require.Zero(s, statusOf(writer), "a write failed")
	c.awaitState("running")
	c.files[name] = text
	require.Equal(s, listing(c.files), c.sh("echo 3 >/proc/sys/vm/drop_caches; cd /data; "+listingScript))
}

// fillUnderAShare has a guest append to a share while the host's disk fills. Each line is either there or refused.
func (s *soak) fillUnderAShare(*modelVM) {
	const lines = 30
	c := s.smallDisk
	text, _ := s.nextText()
	text += strings.Repeat("x", 1000)
	require.NoError(s, os.WriteFile(c.sharePath("log"), nil, 0o644))
	writer := c.command("exec", "vm", "sh", "-c", fmt.Sprintf(`sync
		echo ready
		read
		for i in $(seq %d); do echo "<$i %s>" >>/share/log && echo $i; done`, lines, text))
	start, _ := writer.StdinPipe()
	stdout := c.background(writer)
	c.leaveFree(s.random.Int64N(lines * 1000 / 2))
	fmt.Fprintln(start)
	said := make(chan []byte, 1)
	go func() {
		all, _ := io.ReadAll(stdout) // What is missing is not acknowledged.
		said <- all
	}()
	// A write to the guest's own disk may pause it first.
	paused := false
	c.eventually("it has finished or is paused", func() bool {
		paused = c.inspect().State == "paused"
		return paused || len(said) > 0
	})
	c.makeRoom()
	acknowledged := strings.Fields(string(<-said))
	statusOf(writer)
	c.awaitState("running")
	require.True(s, paused || len(acknowledged) < lines, "the disk never filled")
	log, err := os.ReadFile(c.sharePath("log"))
	require.NoError(s, err)
	for _, number := range acknowledged {
		require.Equal(s, 1, strings.Count(string(log), "<"+number+" "+text+">\n"), "line %s", number)
	}
}
