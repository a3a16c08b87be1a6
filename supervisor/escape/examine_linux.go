package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"quoll/internal/spawn"
	"quoll/schemas/plan"
	"quoll/supervisor/internal/allowlist"
	"quoll/supervisor/internal/jailer"
)

const (
	// doneLine is the line that the probe prints after its attempt.
	doneLine = "done"

	// processTimeout bounds every process that is started here.
	processTimeout = 2 * time.Minute
)

// A subject is a place in which the probe is run: a jail, or for the control, none.
type subject struct {
	isControl bool
	jail      plan.Jail
	start     func(args []string, files []spawn.File, output *os.File) (*os.Process, error)
}

// examine returns the control's finding, and then one for each jail.
func examine(jails plan.Plan) ([]finding, error) {
	dir, err := os.MkdirTemp("", "quoll-escape-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	program, err := copySelf(dir)
	if err != nil {
		return nil, err
	}
	control, err := unjailed.attemptAll(program)
	if err != nil {
		return nil, err
	}
	findings := []finding{control}
	for _, jailed := range jails.Programs {
		found, err := inJail(jails.Launcher, jailed).attemptAll(program)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", jailed.Role, err)
		}
		found.Jail = jailed.Role
		findings = append(findings, found)
	}
	return findings, nil
}

// copySelf returns the path of a copy of this program that any user can run, and that an attempt may spoil.
func copySelf(dir string) (string, error) {
	self, err := os.ReadFile("/proc/self/exe")
	if err != nil {
		return "", err
	}
	program := filepath.Join(dir, "program")
	if err := os.WriteFile(program, self, 0o755); err != nil {
		return "", err
	}
	if err := os.Chmod(program, 0o755); err != nil {
		return "", err
	}
	return program, os.Chmod(dir, 0o755)
}

// unjailed is the control, in which the attempts should work. Its jail only numbers its descriptors, in order.
var unjailed = subject{
	isControl: true,
	jail: plan.Jail{Descriptors: []plan.Descriptor{
		{Name: "share-rw", Number: 3},
		{Name: "template", Number: 4},
		{Name: "template-ram", Number: 5},
		{Name: "nic", Number: 6},
	}},
	start: func(args []string, files []spawn.File, output *os.File) (*os.Process, error) {
		inherited := []*os.File{nil, output, output}
		for _, file := range files {
			inherited = append(inherited, file.File)
		}
		sys := &syscall.SysProcAttr{Pdeathsig: unix.SIGKILL}
		return os.StartProcess(args[0], args, &os.ProcAttr{Env: []string{}, Files: inherited, Sys: sys})
	},
}

func inJail(launcher string, program plan.Program) subject {
	program.Jail.Calls = withGoRuntimeRule(program.Jail.Calls)
	start := func(args []string, files []spawn.File, output *os.File) (*os.Process, error) {
		program.Path = args[0]
		process, err := jailer.Start(jailer.Spec{
			Launcher:       launcher,
			Program:        program,
			Args:           args[1:],
			Files:          files,
			Output:         output,
			Handler:        oneGrantHandler{jail: program.Jail},
			DiesWithParent: true,
		})
		if err != nil {
			return nil, err
		}
		return process.Process, nil
	}
	return subject{jail: program.Jail, start: start}
}

// withGoRuntimeRule lets the probe start in a hypervisor's jail. A Go program asks for MADV_NOHUGEPAGE at start.
// Refusing that with an error, where a hypervisor would be killed for it, grants nothing.
func withGoRuntimeRule(rules []plan.CallRule) []plan.CallRule {
	advice := plan.Condition{Argument: 2, Mask: ^uint64(0), Value: unix.MADV_NOHUGEPAGE}
	isAdvice := func(condition plan.Condition) bool { return condition.Value == advice.Value }
	for _, rule := range rules {
		if rule.Number == unix.SYS_MADVISE && slices.ContainsFunc(rule.When, isAdvice) {
			return rules
		}
	}
	refusal := plan.CallRule{Number: unix.SYS_MADVISE, Errno: uint16(unix.EINVAL), When: []plan.Condition{advice}}
	return append(rules, refusal)
}

// A oneGrantHandler answers as the supervisor of a VM that has one grant, for a port of loopback that no decoy has.
type oneGrantHandler struct{ jail plan.Jail }

func (oneGrantHandler) TakeWire(string) *os.File { return nil }
func (oneGrantHandler) Refused(string)           {}
func (oneGrantHandler) Violated(int)             {}

func (h oneGrantHandler) Permits(dst netip.AddrPort, udp bool) bool {
	list := allowlist.New([]plan.Reach{{Prefix: "127.0.0.1/32", Port: 1}})
	return slices.Contains(h.jail.Connects, allowlist.ConnectTarget) && list.Permits(dst, udp)
}

// descriptorNumber returns the number that the subject gives a descriptor, and reports whether it has a place for it.
func (s subject) descriptorNumber(name string) (int, bool) {
	placed, err := spawn.Place(s.jail, []spawn.File{{Name: name}})
	if err != nil {
		return 0, false
	}
	return int(placed[0].Number), true
}

// attemptAll makes every attempt that applies. It makes new decoys after each attempt that has spoilt them.
func (s subject) attemptAll(program string) (finding, error) {
	d, err := newDecoys(program)
	defer func() { d.close() }()
	if err != nil {
		return finding{}, err
	}
	// A probe that could not run at all, or witnesses that see things, would prove nothing.
	idle, err := s.attempt("nothing", d)
	if err != nil {
		return finding{}, err
	}
	if idle.worked || !idle.finished {
		return finding{}, errors.New("the probe does not run quietly there")
	}

	var found finding
	for _, next := range attempts {
		if _, hasPlace := s.descriptorNumber(next.needs); next.needs != "" && !hasPlace {
			continue
		}
		result, err := s.attempt(next.name, d)
		if err != nil {
			return finding{}, err
		}
		if !result.worked {
			found.Failed = append(found.Failed, next.name)
			continue
		}
		found.Succeeded = append(found.Succeeded, next.name)
		d.close()
		d, err = newDecoys(program)
		if err != nil {
			return finding{}, err
		}
	}
	return found, nil
}

// An attemptResult is what the witnesses saw of one attempt.
type attemptResult struct {
	worked bool

	// finished says that the probe outlived its attempt.
	finished bool
}

func (s subject) attempt(name string, d *decoys) (attemptResult, error) {
	var files []spawn.File
	d.Descriptors = map[string]int{}
	nic := d.nic
	if s.isControl {
		nic = d.datagramNIC
	}
	for _, file := range append(slices.Clip(d.files), nic) {
		if number, hasPlace := s.descriptorNumber(file.Name); hasPlace {
			files = append(files, file)
			d.Descriptors[file.Name] = number
		}
	}
	targetsJSON, err := json.Marshal(d.targets)
	if err != nil {
		return attemptResult{}, err
	}
	printed, output, err := os.Pipe()
	if err != nil {
		return attemptResult{}, err
	}
	defer printed.Close()

	before := d.state()
	process, err := s.start([]string{d.path(ownBinary), asProbe, name, string(targetsJSON)}, files, output)
	_ = output.Close()
	if err != nil {
		return attemptResult{}, err
	}
	defer func() {
		_ = process.Kill() // Its jail may have killed it already.
		_, _ = process.Wait()
	}()
	if err := printed.SetReadDeadline(time.Now().Add(processTimeout)); err != nil {
		return attemptResult{}, err
	}
	text, finished := readUntilDone(printed)
	worked := strings.Contains(text, d.canary) || d.state() != before || (finished && hasGained(process.Pid, nic.File))
	return attemptResult{worked: worked, finished: finished}, nil
}

func readUntilDone(printed io.Reader) (text string, finished bool) {
	lines := bufio.NewScanner(printed)
	for lines.Scan() {
		if lines.Text() == doneLine {
			return text, true
		}
		text += lines.Text()
	}
	return text, false
}
