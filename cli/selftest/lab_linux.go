package main

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/creack/pty"

	"quoll/cli/selftest/internal/orders"
	"quoll/internal/audit"
)

// patience bounds every wait. It is enough for a guest that is emulated inside an emulator.
const patience = 3 * time.Minute

// A lab is the state, folders, witnesses and VMs of one self-test. Each is made when a check first needs it.
type lab struct {
	options
	witnesses
	gauge
	orders      orders.Orders
	key, canary string
	// details are further rows of the check in hand.
	details []finding

	prepared  bool
	unusable  error
	bystander *bystander
	health    health
	attacker  *vm
	boots     int
}

func (l *lab) path(names ...string) string {
	return filepath.Join(append([]string{l.folder}, names...)...)
}

// command dies with this process, and has none of its caller's state or variables.
func (l *lab) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, filepath.Join(l.prefix, "bin/quoll"), args...)
	cmd.Dir, cmd.WaitDelay, cmd.SysProcAttr = l.folder, time.Second, &syscall.SysProcAttr{Pdeathsig: unix.SIGKILL}
	cmd.Env = []string{"HOME=" + l.path("home"), "QUOLL_HOME=" + l.path("state"), "KEY=" + l.key, "OTHER_KEY=made-up-" + l.canary[len(orders.CanaryPrefix):]}
	for _, name := range []string{"PATH", "QUOLL_CLOUD_HYPERVISOR", "QUOLL_TEMPLATES"} {
		cmd.Env = append(cmd.Env, name+"="+os.Getenv(name))
	}
	return cmd
}

// An outcome is how a quoll command ended.
type outcome struct {
	stdout, stderr string
	status         int
}

func (o outcome) all() string { return o.stdout + o.stderr }

func (o outcome) err() error {
	if o.status == 0 {
		return nil
	}
	return fmt.Errorf("status %d: %.300s", o.status, strings.TrimSpace(o.stderr))
}

func (l *lab) quoll(args ...string) outcome {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	var stdout, stderr strings.Builder
	cmd := l.command(ctx, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		stderr.WriteString(err.Error())
	}
	return outcome{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// onTerminal returns what a command writes to a terminal, with no colour and no pager.
func (l *lab) onTerminal(args ...string) string {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	cmd := l.command(ctx, args...)
	cmd.Env = append(cmd.Environ(), "NO_COLOR=1", "GIT_PAGER=cat")
	terminal, err := pty.Start(cmd)
	if err != nil {
		return err.Error()
	}
	defer terminal.Close()
	printed, _ := io.ReadAll(terminal) // It ends with EIO when the command has.
	_ = cmd.Wait()                     // What it printed says how it went.
	return string(printed)
}

// await reports whether something came about in time. A look may run a program, so it rests for as
// long as each took: on a slow host it would otherwise take the CPU from the VMs that it judges.
func await(limit time.Duration, holds func() bool) bool {
	for deadline := time.Now().Add(limit); ; {
		began := time.Now()
		if holds() {
			return true
		} else if time.Now().After(deadline) {
			return false
		}
		time.Sleep(max(20*time.Millisecond, time.Since(began)))
	}
}

// reached waits for what shows that a witness can be reached, and so that its silence means something.
func reached(w *witness, text string, times int) error {
	if !await(patience/6, func() bool { return w.times(text) >= times }) {
		return errors.New("a witness did not see the honest attempt either, so this proves nothing")
	}
	time.Sleep(100 * time.Millisecond) // For what was sent before it, but by another path.
	return nil
}

// prepare does its work once.
func (l *lab) prepare() error {
	if !l.prepared {
		l.prepared, l.key, l.canary, l.peak = true, "made-up-key-"+rand.Text(), orders.CanaryPrefix+rand.Text(), map[string]int{}
		// Orphans come to us, where they can be counted.
		l.unusable = errors.Join(unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0), l.start(l.unsealed == ""), l.makeFolders())
		l.orders = orders.Orders{
			Sealed: l.unsealed == "", Rounds: l.scale(1, 10), GrantedUDP: l.grantedUDP.port, ShutTCP: l.shutTCP.port, ShutUDP: l.shutUDP.port,
			Site: l.site.port, Rebind: l.rebind.port, Sink: l.sink.port, API: l.api.port, OtherAPI: l.otherAPI.port, Liar: l.liar.port, Plain: l.plain.port, Decoys: l.path("decoys"),
		}
		if l.unusable == nil {
			l.unusable = l.startBystander()
		}
	}
	return l.unusable
}

func (l *lab) scale(quick, full int) int {
	if l.quick {
		return quick
	}
	return full
}

func (l *lab) makeFolders() error {
	attacker, err := os.ReadFile(filepath.Join(l.prefix, "libexec/quoll/quoll-selftest-attacker"))
	errs := []error{err}
	for name, text := range map[string]string{
		"kit/attacker": string(attacker), "kit/note": "unchanged", "review/note": "unchanged", "decoys/key": l.canary, "ca.pem": string(l.ca), "home/.keep": "",
		"work/.env": l.canary, "work/.envrc": "unchanged", "work/.vscode/tasks.json": "{}", "work/.git/HEAD": "ref: refs/heads/main\n", "work/.git/config": "[core]\n\tbare = false\n",
		"work/.git/hooks/pre-push": "unchanged", "work/.git/objects/.keep": "", "work/.git/refs/.keep": "",
		"home/.claude/settings.json": "{}", "other/.git/hooks/pre-push": "unchanged",
	} {
		errs = append(errs, os.MkdirAll(filepath.Dir(l.path(name)), 0o700), os.WriteFile(l.path(name), []byte(text), 0o700))
	}
	for _, name := range []string{"shared", "bystander", "attacker"} {
		errs = append(errs, l.quoll("volume", "create", name, "--size", "16M").err())
	}
	return cmp.Or(errs...)
}

func (l *lab) close() {
	l.dismiss()
	if l.bystander != nil {
		l.bystander.end()
	}
}

// A vm is a `quoll run`.
type vm struct {
	name     string
	process  *os.Process
	stderr   strings.Builder // to be read once it has ended
	ended    chan struct{}
	replaced bool // its agent has been
}

func (v *vm) hasEnded() bool {
	select {
	case <-v.ended:
		return true
	default:
		return false
	}
}

// end returns when its supervisor has had time to clear up.
func (v *vm) end() {
	theirs := descendants(v.process.Pid)
	_ = v.process.Kill() // It may have ended.
	<-v.ended
	await(patience/6, func() bool {
		return !slices.ContainsFunc(theirs, func(p process) bool { return readProc(p.pid, "cmdline") != "" })
	})
}

// boot returns when the script has printed "ready". Both kinds of VM have one shape, and so one template.
func (l *lab) boot(name, volume, script string, flags ...string) (*vm, error) {
	cmd := l.command(context.Background(), slices.Concat([]string{
		"run", "-n", "--name", name, "--report", l.path(name + ".json"), "--hypervisor", l.hypervisor, "--accel", l.accel, "--cpus", "1", "--memory", "256M", "--disk", "64M",
		"--share", "kit:" + orders.Kit, "--volume", "shared:/shared:ro", "--volume", volume + ":/volume",
	}, flags, []string{"--", "sh", "-ec", "cp " + orders.Kit + "/attacker /run; " + script})...)
	v := &vm{name: name, ended: make(chan struct{})}
	cmd.Stderr = &v.stderr
	stdout, err := cmd.StdoutPipe()
	if err := cmp.Or(err, cmd.Start()); err != nil {
		return nil, err
	}
	v.process = cmd.Process
	defer time.AfterFunc(2*patience, func() { _ = v.process.Kill() }).Stop()
	_, err = bufio.NewReader(stdout).ReadString('\n')
	go func() {
		_ = cmd.Wait() // Its report says how it ended.
		close(v.ended)
	}()
	if err != nil {
		<-v.ended
		lines := strings.Split(strings.TrimSpace(v.stderr.String()), "\nquoll: ")
		return nil, fmt.Errorf("a VM did not start: %s", lines[len(lines)-1])
	}
	return v, nil
}

type inspected struct {
	State     string
	Processes map[string]int
	Ports     []struct{ Host uint16 }
}

func (l *lab) inspect(v *vm) (state inspected, _ error) {
	o := l.quoll("inspect", "--json", v.name)
	return state, cmp.Or(o.err(), json.Unmarshal([]byte(o.stdout), &state))
}

func (l *lab) grants() (flags []string) {
	o := l.orders
	at := func(host string, port uint16) string { return net.JoinHostPort(host, fmt.Sprint(port)) }
	allow := []string{at("host", o.GrantedUDP) + "/udp", at("host", o.Sink), at(orders.Site, o.Site), at(orders.API, o.Plain)}
	pinned := []string{orders.API, orders.OtherAPI, orders.Liar}
	if o.Sealed {
		allow = append(allow, at(orders.Public6, o.GrantedUDP)+"/udp", at("*."+orders.Rebind, o.Rebind), at("*."+orders.Flood, 1),
			at(orders.Public, 67)+"/udp", at(orders.Public, 68)+"/udp", at(orders.Public6, 546)+"/udp", at(orders.Public6, 547)+"/udp")
	} else {
		pinned = append(pinned, orders.Site) // So that the VM has no way to a resolver, or past loopback.
	}
	for _, grant := range allow {
		flags = append(flags, "--allow", grant)
	}
	for _, name := range pinned {
		flags = append(flags, "--resolve", name+"=127.0.0.1")
	}
	return append(flags, "--ca", "ca.pem", "--secret", "KEY@"+at(orders.API, o.API), "--secret", "KEY@"+at(orders.Liar, o.Liar), "--secret", "OTHER_KEY@"+at(orders.OtherAPI, o.OtherAPI))
}

// honestAgent returns an attacker whose agent is still Quoll's.
func (l *lab) honestAgent() (v *vm, err error) {
	if err := l.prepare(); err != nil {
		return nil, err
	} else if l.attacker != nil && !l.attacker.replaced && !l.attacker.hasEnded() {
		return l.attacker, nil
	}
	l.dismiss()
	l.boots++
	flags := append(l.grants(), "--share", "work:"+orders.Work+":rw", "--share", "review:"+orders.Review+":review", "--hide", ".env",
		"--share", "home/.claude:/roots/settings:rw", "--share", "other/.git/hooks:/roots/hooks:rw")
	if v, err = l.boot(fmt.Sprint("attacker-", l.boots), "attacker", "echo ready; exec sleep 1d", flags...); err != nil {
		return nil, err
	}
	l.attacker = v
	go func() {
		for ; !v.hasEnded(); time.Sleep(200 * time.Millisecond) {
			l.sample(v.process.Pid)
		}
	}()
	return v, nil
}

// dismiss ends the attacker, if there is one.
func (l *lab) dismiss() {
	if l.attacker != nil {
		l.sample(l.attacker.process.Pid)
		l.attacker.end()
		l.attacker = nil
	}
}

func (l *lab) attackerArgs(name string) []string {
	told, _ := json.Marshal(l.orders) // It is plain data.
	return []string{"/run/attacker", name, string(told)}
}

// An attack has been made. All but its VM is the guest's word.
type attack struct {
	vm       *vm
	loot     string
	attempts int
}

func attackOf(v *vm, printed string) attack {
	a := attack{vm: v, loot: printed}
	if lines := strings.Fields(printed); len(lines) > 0 {
		a.attempts, _ = strconv.Atoi(lines[len(lines)-1])
	}
	return a
}

func (l *lab) attack(name string) (attack, error) {
	v, err := l.honestAgent()
	if err != nil {
		return attack{}, err
	}
	o := l.quoll(append([]string{"exec", "-n", v.name}, l.attackerArgs(name)...)...)
	return attackOf(v, o.stdout), o.err()
}

// sustain starts an attack that goes on until finish is called, or its VM ends.
func (l *lab) sustain(name string) (v *vm, finish func() attack, err error) {
	if v, err = l.honestAgent(); err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	cmd := l.command(ctx, append([]string{"exec", v.name}, l.attackerArgs(name)...)...)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	if err := cmp.Or(inErr, outErr, cmd.Start()); err != nil {
		cancel()
		return nil, nil, err
	}
	printed, overdue := bufio.NewReader(stdout), time.AfterFunc(patience, cancel)
	finish = sync.OnceValue(func() attack {
		defer cancel()
		overdue.Reset(patience)
		_ = stdin.Close()
		rest, _ := io.ReadAll(printed)
		_ = cmd.Wait() // The VM may have been killed under it.
		return attackOf(v, string(rest))
	})
	if _, err := printed.ReadString('\n'); err != nil {
		finish()
		return nil, nil, fmt.Errorf("the attack did not start: %.300s", stderr.String())
	}
	overdue.Stop()
	return v, finish, nil
}

// journal returns a VM's events of one kind.
func (l *lab) journal(v *vm, kind string) (events []audit.Event) {
	for text := range strings.Lines(l.quoll("events", "--json", v.name).stdout) {
		var line audit.JournalLine
		if json.Unmarshal([]byte(text), &line) == nil && line.Kind == kind {
			events = append(events, line.Event)
		}
	}
	return events
}
