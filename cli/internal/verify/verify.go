// Package verify compares a running process with its jail's policy, from outside.
//
// It takes from the supervisor only a pid and the layers that the host allowed. Everything else it
// reads in /proc, and what /proc will not show, it says.
package verify

import (
	"fmt"
	"maps"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"quoll/cli/internal/config"
	"quoll/cli/internal/procfs"
	"quoll/internal/policy/jail"
	"quoll/internal/readfile"
	"quoll/schemas/control"
	"quoll/schemas/plan"
)

// A Subject is a process, and what it should be.
type Subject struct {
	control.Process
	Program    string
	Jail       plan.Jail
	Supervisor int32

	// Files are what its descriptors were opened on.
	Files []string

	// MemoryBytes is its cgroup's limit.
	MemoryBytes uint64
}

// A Report is what was found.
type Report struct {
	Role        string   `json:"process"`
	Pid         int32    `json:"pid"`
	Differences []string `json:"differences"`
	Unseen      []string `json:"unseen"`
}

type check struct {
	Subject
	proc   procfs.Process
	report Report
}

func (c *check) expect(holds bool, difference string) {
	if !holds && !slices.Contains(c.report.Differences, difference) {
		c.report.Differences = append(c.report.Differences, difference)
	}
}

func (c *check) unseen(what string) { c.report.Unseen = append(c.report.Unseen, what) }

// Process compares one process.
func Process(s Subject) Report {
	c := &check{s, procfs.Of(s.Pid), Report{s.Role, s.Pid, []string{}, []string{"the rules of its seccomp filter"}}}
	threads := c.proc.Threads()
	if c.expect(len(threads) > 0, "it is not running"); len(threads) == 0 {
		return c.report
	}
	c.expect(s.Digest == s.Jail.Digest, "it was started under another policy than today's; restart the VM")
	c.expect(c.proc.Args()[0] == s.Program, fmt.Sprintf("it runs %s, not %s", c.proc.Args()[0], s.Program))
	for _, thread := range threads {
		c.thread(thread)
	}
	c.limits()
	c.inside()
	if !s.Jail.DenyList {
		c.unseen("its Landlock rules")
		c.expect(s.LandlockABI >= s.Jail.LeastLandlockABI, "its Landlock ABI is older than limits.toml requires")
		c.mounts()
		c.cgroup()
	}
	return c.report
}

func (c *check) thread(status procfs.Status) {
	c.expect(status.Field("Seccomp") == "2", "a thread has no seccomp filter")
	c.expect(status.Field("NoNewPrivs") == "1", "a thread lacks no_new_privs")
	c.expect(status.Field("TracerPid") == "0", "a thread is being traced")
	if c.Jail.DenyList {
		return
	}
	inherited, _ := strconv.Atoi(procfs.Of(c.Supervisor).Status().Field("Seccomp_filters"))
	filters, _ := strconv.Atoi(status.Field("Seccomp_filters"))
	c.expect(filters == inherited+1 || filters > inherited && c.mayCall("seccomp"), "a thread does not have exactly one filter more than the supervisor")
	c.expect(status.Field("PPid") == fmt.Sprint(c.Supervisor), "it is not the supervisor's child")
	c.expect(!c.Jail.DropRoot || status.Field("Uid") != "0", "it runs as root")
	for _, set := range []string{"CapInh", "CapPrm", "CapEff", "CapAmb"} {
		c.expect(status.Field(set) == "0000000000000000", "a thread has capabilities")
	}
}

// limitLines are how /proc names each rlimit.
var limitLines = map[int32]string{
	1: "file size", 2: "data size", 3: "stack size", 4: "core file size", 7: "open files", 8: "locked memory",
}

func (c *check) limits() {
	for _, limit := range c.Jail.Limits {
		name := limitLines[limit.Resource]
		found := regexp.MustCompile(`Max ` + name + ` +\S+ +(\S+)`).FindStringSubmatch(c.proc.Read("limits") + "Max " + name + " ? ?")[1]
		hard, err := strconv.ParseUint(found, 10, 64)
		c.expect(err == nil && hard <= limit.Value, fmt.Sprintf("its limit on %s is %s, not %d", name, found, limit.Value))
	}
}

var namespaceFiles = map[string]string{"user": "user", "mount": "mnt", "pid": "pid", "ipc": "ipc", "net": "net"}

// inside checks what only a debugger's rights show. The holders of keys must deny a user those.
func (c *check) inside() {
	holdsKeys := c.Role == plan.Supervisor || c.Role == plan.Credd
	environment, envErr := readfile.Regular(c.proc.Path("environ"), readfile.MaxSystem)
	descriptors, fdErr := c.proc.Descriptors()
	if holdsKeys && os.Geteuid() == 0 {
		c.unseen("whether it is dumpable, since root may read it anyway")
	} else if holdsKeys {
		c.expect(envErr != nil, "it is dumpable, so your other processes can read its keys")
	}
	if envErr != nil || fdErr != nil {
		c.unseen("its environment, descriptors and namespaces")
		return
	}
	c.expect(len(environment) == 0, "it has an environment")
	if c.Jail.DenyList {
		return
	}
	for _, number := range slices.Sorted(maps.Keys(descriptors)) {
		c.expect(c.mayHold(number, descriptors[number]), fmt.Sprintf("its descriptor %d is %s", number, descriptors[number]))
	}
	c.expect(len(c.Namespaces) > 0 || !c.Jail.RequireNamespaces, "it lacks the namespaces that limits.toml requires")
	for _, name := range c.Namespaces {
		theirs, _ := os.Readlink(c.proc.Path("ns/" + namespaceFiles[name]))
		ours, _ := os.Readlink("/proc/self/ns/" + namespaceFiles[name])
		c.expect(theirs != "" && theirs != ours, "it has no "+name+" namespace of its own")
	}
}

// mayCall reports whether the jail allows any of the calls, with some arguments.
func (c *check) mayCall(calls ...string) bool {
	return slices.ContainsFunc(c.Jail.Calls, func(rule plan.CallRule) bool {
		return rule.Errno == 0 && slices.Contains(calls, jail.CallNames(runtime.GOARCH)[rule.Number])
	})
}

// reachable lists the paths that the process may open, as it or we would name them.
func (c *check) reachable() []string {
	paths := append([]string{c.Program}, c.Files...)
	for _, rule := range c.Jail.Paths {
		if rule.Path == "" {
			rule.Path = "/proc/self/fd" // Where its descriptors are mounted, in an empty root.
		}
		paths = append(paths, rule.Path)
	}
	return paths
}

func (c *check) reaches(path string) bool {
	return slices.ContainsFunc(c.reachable(), func(folder string) bool { _, inside := config.Within(folder, path); return inside })
}

var harmless = regexp.MustCompile(`^anon_inode:(\[(eventpoll|eventfd|signalfd|timerfd)\]|kvm-.*)$`)

// mayHold reports whether a descriptor was given to the process, or is of a kind that it may make.
func (c *check) mayHold(number int, target string) bool {
	listed := slices.ContainsFunc(c.Jail.Descriptors, func(d plan.Descriptor) bool {
		return int(d.Number) == number || d.Name == "lifeline" && int(d.Number)+1 == number
	})
	switch kind, _, _ := strings.Cut(target, ":"); kind {
	case "socket":
		return listed || c.mayCall("socket", "recvmsg")
	case "pipe":
		return listed || number == 1 || number == 2 || c.mayCall("pipe2")
	case "anon_inode":
		return harmless.MatchString(target) || target == "anon_inode:inotify" && c.mayCall("inotify_init1")
	}
	held, _ := os.Stat(c.proc.Path(fmt.Sprint("fd/", number)))
	null, _ := os.Stat(os.DevNull)
	return os.SameFile(held, null) || c.reaches(strings.TrimSuffix(target, " (deleted)")) || strings.HasPrefix(target, "/memfd:") && c.mayCall("memfd_create")
}

func (c *check) mounts() {
	if !slices.Contains(c.Namespaces, "mount") {
		return
	}
	for _, mount := range c.proc.Mounts() {
		c.expect(mount.Point == "/" || c.reaches(mount.Point), "its root holds "+mount.Point)
		c.expect(!mount.Writable || c.mayWrite(mount.Point), "it has "+mount.Point+" mounted for writing")
	}
}

// mayWrite reports whether a place in an empty root is that of a descriptor with that access. It is one of the last name below its number.
func (c *check) mayWrite(point string) bool {
	number, err := strconv.Atoi(strings.Split(strings.TrimPrefix(point, "/proc/self/fd/"), "/")[0])
	var owner plan.Descriptor
	for _, d := range c.Jail.Descriptors {
		if int(d.Number) <= number && d.Number > owner.Number {
			owner = d
		}
	}
	return err == nil && slices.Contains(c.Jail.Paths, plan.PathRule{Descriptor: owner.Name, Access: plan.Access_write})
}

func (c *check) cgroup() {
	if c.Cgroup == "" {
		return
	}
	group := procfs.Process(c.Cgroup)
	c.expect(slices.Contains(strings.Fields(group.Read("cgroup.procs")), fmt.Sprint(c.Pid)), "it is not in "+c.Cgroup)
	for file, most := range map[string]uint64{"memory.max": c.MemoryBytes, "pids.max": uint64(c.Jail.Tasks)} {
		found := strings.TrimSpace(group.Read(file))
		value, err := strconv.ParseUint(found, 10, 64)
		c.expect(err == nil && value <= most, fmt.Sprintf("its cgroup's %s is %s, not %d", file, found, most))
	}
}
