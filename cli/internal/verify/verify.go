// Package verify compares a running process with its jail's policy, from outside.
//
// It takes from the supervisor only a pid and the layers that the host allowed. Everything else it reads in /proc,
// and it reports what /proc will not show.
package verify

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"quoll/cli/internal/procfs"
	"quoll/internal/readfile"
	"quoll/schemas/control"
	"quoll/schemas/plan"
)

// Subject is a process, and what it should be.
type Subject struct {
	control.Process
	Program string
	Jail    plan.Jail

	// Supervisor is the pid of its VM's supervisor.
	Supervisor int32

	// Files are the paths that its descriptors were opened on.
	Files []string

	// MemoryBytes is its cgroup's limit.
	MemoryBytes uint64
}

// Report says how one process differs from its policy, and what could not be seen.
type Report struct {
	Role        string   `json:"process"`
	Pid         int32    `json:"pid"`
	Differences []string `json:"differences"`
	Unseen      []string `json:"unseen"`
}

// checker fills in the report on one subject.
type checker struct {
	Subject
	proc   procfs.Process
	report Report
}

// expect reports a difference, once, unless the condition holds.
func (c *checker) expect(holds bool, difference string) {
	if !holds && !slices.Contains(c.report.Differences, difference) {
		c.report.Differences = append(c.report.Differences, difference)
	}
}

func (c *checker) cannotSee(what string) { c.report.Unseen = append(c.report.Unseen, what) }

// Process compares one process with its policy. A jail that is a deny-list has only some of the checks.
func Process(s Subject) Report {
	c := &checker{Subject: s, proc: procfs.Of(s.Pid), report: Report{Role: s.Role, Pid: s.Pid, Differences: []string{}}}
	c.cannotSee("the rules of its seccomp filter")
	threads := c.proc.Threads()
	if len(threads) == 0 {
		c.expect(false, "it is not running")
		return c.report
	}
	c.expect(s.Digest == s.Jail.Digest, "it was started under another policy than today's; restart the VM")
	program := c.proc.Args()[0]
	c.expect(program == s.Program, fmt.Sprintf("it runs %s, not %s", program, s.Program))
	for _, thread := range threads {
		c.checkThread(thread)
	}
	c.checkLimits()
	c.checkAsDebugger()
	if !s.Jail.DenyList {
		c.cannotSee("its Landlock rules")
		c.expect(s.LandlockABI >= s.Jail.LeastLandlockABI, "its Landlock ABI is older than limits.toml requires")
		c.checkMounts()
		c.checkCgroup()
	}
	return c.report
}

func (c *checker) checkThread(status procfs.Status) {
	c.expect(status.HasSeccompFilter(), "a thread has no seccomp filter")
	c.expect(status.Field("NoNewPrivs") == "1", "a thread lacks no_new_privs")
	c.expect(status.Field("TracerPid") == "0", "a thread is being traced")
	if c.Jail.DenyList {
		return
	}
	// A process that may call seccomp can add filters of its own.
	added := countFilters(status) - countFilters(procfs.Of(c.Supervisor).Status())
	c.expect(added == 1 || (added > 1 && c.mayCall("seccomp")),
		"a thread does not have exactly one filter more than the supervisor")
	c.expect(status.Field("PPid") == fmt.Sprint(c.Supervisor), "it is not the supervisor's child")
	c.expect(!c.Jail.DropRoot || status.Field("Uid") != "0", "it runs as root")
	for _, set := range []string{"CapInh", "CapPrm", "CapEff", "CapAmb"} {
		c.expect(status.Field(set) == "0000000000000000", "a thread has capabilities")
	}
}

func countFilters(status procfs.Status) int {
	count, _ := strconv.Atoi(status.Field("Seccomp_filters")) // A count that is not shown is zero.
	return count
}

// limitNames has the name that /proc gives each rlimit, by its number on Linux.
var limitNames = map[int32]string{
	1: "file size",
	2: "data size",
	3: "stack size",
	4: "core file size",
	7: "open files",
	8: "locked memory",
}

func (c *checker) checkLimits() {
	for _, limit := range c.Jail.Limits {
		name := limitNames[limit.Resource]
		found := cmp.Or(c.proc.HardLimit(name), "?")
		c.expect(isAtMost(found, limit.Value), fmt.Sprintf("its limit on %s is %s, not %d", name, found, limit.Value))
	}
}

// isAtMost reports whether text is a number no greater than limit. A word such as "unlimited" or "max" is not.
func isAtMost(text string, limit uint64) bool {
	value, err := strconv.ParseUint(text, 10, 64)
	return err == nil && value <= limit
}

// checkAsDebugger checks what only a debugger's rights show. The processes that hold keys must deny a user those.
func (c *checker) checkAsDebugger() {
	environment, environmentErr := readfile.Regular(c.proc.Path("environ"), readfile.MaxSystem)
	descriptors, descriptorsErr := c.proc.Descriptors()
	holdsKeys := c.Role == plan.Supervisor || c.Role == plan.Credd
	if holdsKeys && os.Geteuid() == 0 {
		c.cannotSee("whether it is dumpable, since root may read it anyway")
	} else if holdsKeys {
		c.expect(environmentErr != nil, "it is dumpable, so your other processes can read its keys")
	}
	if environmentErr != nil || descriptorsErr != nil {
		c.cannotSee("its environment, descriptors and namespaces")
		return
	}
	c.expect(len(environment) == 0, "it has an environment")
	if c.Jail.DenyList {
		return
	}
	for _, number := range slices.Sorted(maps.Keys(descriptors)) {
		target := descriptors[number]
		c.expect(c.mayHold(number, target), fmt.Sprintf("its descriptor %d is %s", number, target))
	}
	c.checkNamespaces()
}

// namespaceFiles has the file under /proc/PID/ns for each namespace that a policy can name.
var namespaceFiles = map[string]string{"user": "user", "mount": "mnt", "pid": "pid", "ipc": "ipc", "net": "net"}

func (c *checker) checkNamespaces() {
	c.expect(len(c.Namespaces) > 0 || !c.Jail.RequireNamespaces, "it lacks the namespaces that limits.toml requires")
	for _, name := range c.Namespaces {
		// A link that cannot be read is empty.
		theirs, _ := os.Readlink(c.proc.Path("ns/" + namespaceFiles[name]))
		ours, _ := os.Readlink("/proc/self/ns/" + namespaceFiles[name])
		c.expect(theirs != "" && theirs != ours, "it has no "+name+" namespace of its own")
	}
}

func (c *checker) checkMounts() {
	if !slices.Contains(c.Namespaces, "mount") {
		return
	}
	for _, mount := range c.proc.Mounts() {
		c.expect(mount.Point == "/" || c.mayReach(mount.Point), "its root holds "+mount.Point)
		c.expect(!mount.Writable || c.mayWrite(mount.Point), "it has "+mount.Point+" mounted for writing")
	}
}

func (c *checker) checkCgroup() {
	if c.Cgroup == "" {
		return
	}
	members := strings.Fields(c.readCgroup("cgroup.procs"))
	c.expect(slices.Contains(members, fmt.Sprint(c.Pid)), "it is not in "+c.Cgroup)
	c.checkCgroupLimit("memory.max", c.MemoryBytes)
	c.checkCgroupLimit("pids.max", uint64(c.Jail.Tasks))
}

func (c *checker) checkCgroupLimit(file string, limit uint64) {
	found := c.readCgroup(file)
	c.expect(isAtMost(found, limit), fmt.Sprintf("its cgroup's %s is %s, not %d", file, found, limit))
}

// readCgroup returns "" for a file that cannot be read, which passes no check.
func (c *checker) readCgroup(file string) string {
	data, _ := readfile.Regular(filepath.Join(c.Cgroup, file), readfile.MaxSystem)
	return strings.TrimSpace(string(data))
}
