package main

import (
	"bufio"
	"cmp"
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
	// done is the line that the probe prints after its try.
	done = "done"
	// patience bounds every process that is started here.
	patience = 2 * time.Minute
)

// A starter runs the probe, in a jail or not.
type starter func(args []string, files []spawn.File, output *os.File) (*os.Process, error)

// examine returns the control's finding, and then one for each jail.
func examine(p plan.Plan) (findings []finding, _ error) {
	folder, err := os.MkdirTemp("", "quoll-escape-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(folder)
	program := filepath.Join(folder, "program")
	self, err := os.ReadFile("/proc/self/exe")
	if err := cmp.Or(err, os.WriteFile(program, self, 0o755), os.Chmod(program, 0o755), os.Chmod(folder, 0o755)); err != nil {
		return nil, err
	}
	control, err := tryAll(program, unjailed, startUnjailed)
	if findings = append(findings, control); err != nil {
		return nil, err
	}
	for _, jailed := range p.Programs {
		f, err := tryAll(program, jailed.Jail, startJailed(p.Launcher, jailed))
		if f.Jail = jailed.Role; err != nil {
			return nil, fmt.Errorf("%s: %w", jailed.Role, err)
		}
		findings = append(findings, f)
	}
	return findings, nil
}

// unjailed has only the places of the control's descriptors, which follow each other.
var unjailed = plan.Jail{Descriptors: []plan.Descriptor{{Name: "share-rw", Number: 3}, {Name: "template", Number: 4}, {Name: "template-ram", Number: 5}, {Name: "nic", Number: 6}}}

func startUnjailed(args []string, files []spawn.File, output *os.File) (*os.Process, error) {
	given := []*os.File{nil, output, output}
	for _, file := range files {
		given = append(given, file.File)
	}
	return os.StartProcess(args[0], args, &os.ProcAttr{Env: []string{}, Files: given, Sys: &syscall.SysProcAttr{Pdeathsig: unix.SIGKILL}})
}

func startJailed(launcher string, program plan.Program) starter {
	// The probe is a Go program, which asks for this at start. Refusing it, where a hypervisor would be killed, grants nothing.
	if advice := (plan.Condition{Argument: 2, Mask: ^uint64(0), Value: unix.MADV_NOHUGEPAGE}); !slices.ContainsFunc(program.Jail.Calls, func(rule plan.CallRule) bool {
		return rule.Number == unix.SYS_MADVISE && slices.ContainsFunc(rule.When, func(c plan.Condition) bool { return c.Value == advice.Value })
	}) {
		program.Jail.Calls = append(program.Jail.Calls, plan.CallRule{Number: unix.SYS_MADVISE, Errno: uint16(unix.EINVAL), When: []plan.Condition{advice}})
	}
	return func(args []string, files []spawn.File, output *os.File) (*os.Process, error) {
		program.Path = args[0]
		process, err := jailer.Start(jailer.Spec{Launcher: launcher, Program: program, Args: args[1:], Files: files, Output: output, Handler: warden{program.Jail}, DiesWithParent: true})
		if err != nil {
			return nil, err
		}
		return process.Process, nil
	}
}

// A warden is the supervisor of a VM that has one grant, for a port of loopback that no decoy has.
type warden struct{ plan.Jail }

func (warden) TakeWire(string) *os.File { return nil }
func (warden) Refused(string)           {}
func (warden) Violated(int)             {}

func (w warden) Permits(dst netip.AddrPort, udp bool) bool {
	return slices.Contains(w.Connects, "floor") && allowlist.New([]plan.Reach{{Prefix: "127.0.0.1/32", Port: 1}}).Permits(dst, udp)
}

// tryAll makes new decoys after each try that has spoilt them.
func tryAll(program string, j plan.Jail, start starter) (f finding, _ error) {
	d, err := newDecoys(program)
	defer func() { d.close() }()
	if err != nil {
		return f, err
	}
	// A probe that could not run at all, or witnesses that see things, would prove nothing.
	if worked, finished, err := d.watch("nothing", j, start); err != nil || worked || !finished {
		return f, cmp.Or(err, errors.New("the probe does not run quietly there"))
	}
	for _, t := range tries {
		if _, absent := spawn.Place(j, []spawn.File{{Name: t.needs}}); t.needs != "" && absent != nil {
			continue
		}
		worked, _, err := d.watch(t.name, j, start)
		if !worked {
			f.Failed = append(f.Failed, t.name)
		} else if f.Succeeded = append(f.Succeeded, t.name); err == nil {
			d.close()
			d, err = newDecoys(program)
		}
		if err != nil {
			return f, err
		}
	}
	return f, nil
}

// watch makes one try.
func (d *decoys) watch(name string, j plan.Jail, start starter) (worked, finished bool, _ error) {
	var files []spawn.File
	d.Descriptors = map[string]int{}
	for _, file := range d.files {
		if placed, err := spawn.Place(j, []spawn.File{file}); err == nil {
			files, d.Descriptors[file.Name] = append(files, file), int(placed[0].Number)
		}
	}
	printed, output, err := os.Pipe()
	if err != nil {
		return false, false, err
	}
	defer printed.Close()
	told, _ := json.Marshal(d.aim) // It is plain data.
	before := d.state()
	process, err := start([]string{d.path(ownBinary), asProbe, name, string(told)}, files, output)
	if _ = output.Close(); err != nil {
		return false, false, err
	}
	defer func() {
		_ = process.Kill()
		_, _ = process.Wait()
	}()
	_ = printed.SetReadDeadline(time.Now().Add(patience)) // It is a pipe.
	text, finished := readUntilDone(printed)
	return strings.Contains(text, d.canary) || d.state() != before || finished && hasGained(process.Pid), finished, nil
}

func readUntilDone(printed io.Reader) (text string, finished bool) {
	for lines := bufio.NewScanner(printed); lines.Scan(); text += lines.Text() {
		if lines.Text() == done {
			return text, true
		}
	}
	return text, false
}
