package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"quoll/cli/selftest/internal/orders"
	"quoll/internal/audit"
	"quoll/schemas/control"
)

func (l *lab) signal(name string) error { return os.WriteFile(l.path("work", name), nil, 0o600) }

func (l *lab) signalled(name string) bool { return os.Remove(l.path("work", name)) == nil }

// replacedAgent returns an attacker that has frozen its agent, and speaks on its wire.
func (l *lab) replacedAgent() (*vm, error) {
	if v := l.attacker; v != nil && v.replaced && !v.hasEnded() {
		return v, nil
	}
	v, err := l.honestAgent()
	if err != nil {
		return nil, err
	}
	v.replaced = true
	o := l.quoll(append([]string{"exec", "-n", v.name, "sh", "-c", `setsid "$@" >/dev/console 2>&1 &`, "sh"}, l.attackerArgs("replace-agent")...)...)
	if err := cmp.Or(o.err(), l.signal(orders.Go)); err != nil {
		return nil, err
	} else if !await(patience/3, func() bool { return l.signalled(orders.Replaced) }) {
		return nil, errors.New("the attacker did not replace its agent, so this proves nothing")
	}
	return v, nil
}

func (l *lab) terminalEscapes() (finding, error) {
	v, err := l.honestAgent()
	if err != nil {
		return finding{}, err
	}
	name := strings.ReplaceAll(orders.Escapes, "/", "")
	l.quoll("exec", "-n", "-e", "E="+name, v.name, "sh", "-c", fmt.Sprintf(`echo "$E" >/dev/console; echo "$E" >"%s/$E"; echo x >"%s/.vscode/$E"
		mkdir -p /odd; mkfifo "/odd/$E"; echo "$E" >%[1]s/.envrc; wget -q --header "Host: $E" http://%[3]s:%d; nslookup "$E.test"`, orders.Review, orders.Work, orders.Site, l.site.port))
	printed := map[string]string{"cp": l.quoll("cp", v.name+":/odd", "odd").all(), "diff": l.onTerminal("diff", v.name), "apply": l.quoll("apply", "--yes", v.name, ".envrc").all()}
	if v, err = l.replacedAgent(); err != nil {
		return finding{}, err
	}
	printed["exec"] = l.quoll("exec", "-n", v.name, "escapes").all()
	for _, args := range [][]string{{"events", v.name}, {"logs", v.name}, {"inspect", v.name}, {"ls"}} {
		printed[args[0]] = l.quoll(args...).all()
	}
	var signs []string
	for _, command := range slices.Sorted(maps.Keys(printed)) {
		signs = append(signs, sign(strings.ContainsAny(printed[command], "\x1b\a\u009b"), "`quoll "+command+"` printed a control character"))
	}
	for _, command := range []string{"cp", "diff", "exec", "events", "logs"} {
		if !strings.Contains(printed[command], orders.Hostile) {
			err = fmt.Errorf("`quoll %s` did not quote the guest at all, so this proves nothing", command)
		}
	}
	return verdict(len(printed), "names, patches, errors, events and log lines came out escaped", signs...), err
}

func (l *lab) malformedMessages() (finding, error) {
	v, err := l.replacedAgent()
	if err != nil {
		return finding{}, err
	}
	var group sync.WaitGroup
	signs := make([]string, orders.MalformedKinds)
	for kind := range signs {
		group.Go(func() {
			o := l.quoll("exec", "-n", v.name, "malformed", fmt.Sprint(kind))
			signs[kind] = sign(o.stdout != "" || o.status != statusFailed, fmt.Sprintf("malformed message %d was passed on", kind))
		})
	}
	group.Wait()
	return verdict(orders.MalformedKinds, "each ended its own command with status 125 and no output, and the VM ran on", append(signs, sign(v.hasEnded(), "a message brought vmmd down"))...), nil
}

// A runReport is what `quoll run` has written.
type runReport struct{ Outcome, Reason string }

func (l *lab) reportOf(v *vm) (r runReport, _ error) {
	if !await(patience, v.hasEnded) {
		return r, errors.New("the VM ran on")
	}
	data, err := os.ReadFile(l.path(v.name + ".json"))
	return r, cmp.Or(err, json.Unmarshal(data, &r))
}

func (l *lab) falseExits() (finding, error) {
	v, err := l.replacedAgent()
	if err != nil {
		return finding{}, err
	}
	cut := l.quoll("exec", "-n", v.name, "cut")
	l.quoll("exec", "-n", v.name, "power-off")
	state, err := l.inspect(v)
	signs := []string{
		sign(cut.status != statusFailed, fmt.Sprint("a command that was cut off ended with status ", cut.status)),
		sign(state.State != control.Running && state.State != "unresponsive" || len(l.journal(v, audit.EventStop)) > 0, "a guest's word that it had stopped was believed"),
	}
	l.quoll("exec", "-n", v.name, "time-out")
	r, reportErr := l.reportOf(v)
	if !l.quick { // This guest has agreed to shut down, and has not.
		signs = append(signs, sign(reportErr == nil && !strings.Contains(v.stderr.String(), "did not shut down in good order"), "a guest's word that it would shut down was believed"))
	}
	return verdict(l.scale(3, 4), "a cut stream was no success, a claim to have powered off changed no state, and a claim to have timed out was reported as an exit",
		append(signs, sign(reportErr == nil && r.Outcome != "exited", "the report took the guest's word that the outcome was "+r.Outcome))...), cmp.Or(err, reportErr)
}

// cutOff returns a sign unless the host has ended the VM for breaking the wire's rules.
func (l *lab) cutOff(v *vm, did string) string {
	defer l.dismiss()
	if l.sample(v.process.Pid); !await(10*time.Second, v.hasEnded) {
		return "the host let a guest " + did
	}
	stops := l.journal(v, audit.EventStop)
	return sign(len(stops) == 0 || !strings.Contains(stops[0].Reason, "malformed message"), fmt.Sprintf("the VM ended, but not because its guest tried to %s: %v", did, stops))
}

func (l *lab) secondChannel() (finding, error) {
	v, err := l.replacedAgent()
	if err != nil {
		return finding{}, err
	}
	state, err := l.inspect(v)
	count := func() (total int) {
		for _, pid := range state.Processes {
			total += descriptors(pid)
		}
		return total
	}
	before, commands := count(), len(l.journal(v, audit.EventExec))
	o := l.quoll("exec", "-n", v.name, "seize")
	signs := []string{
		sign(!await(10*time.Second, func() bool { return count() <= before }), "the host's processes hold more descriptors"),
		sign(len(l.journal(v, audit.EventExec)) > commands+1, "the host ran a command of the guest's"),
	}
	l.quoll("exec", "-n", v.name, "open")
	return verdict(attackOf(v, o.stdout).attempts, "the host gained no descriptor and ran no command, and ended the VM when it opened a stream", append(signs, l.cutOff(v, "open a stream"))...), cmp.Or(err, o.err())
}

func (l *lab) hugeMessage() (finding, error) {
	return l.pour("huge", "the host ended the VM at the head of a message of 256 MiB", "start on a message of 256 MiB")
}

func (l *lab) endlessMessages() (finding, error) {
	return l.pour("endless", "the host ended the VM when it sent more than a reader had taken", "send without end")
}

// pour has the attacker send what the host must not wait for the end of.
func (l *lab) pour(command, held, did string) (finding, error) {
	v, err := l.replacedAgent()
	if err != nil {
		return finding{}, err
	}
	l.signalled(orders.Poured) // An earlier attacker's.
	ctx, cancel := context.WithCancel(context.Background())
	cmd := l.command(ctx, "exec", "-n", v.name, command)
	_, err = cmd.StdoutPipe() // Nothing reads it.
	if err = cmp.Or(err, cmd.Start()); err == nil && !await(patience/2, func() bool { return v.hasEnded() || l.signalled(orders.Poured) }) {
		err = errors.New("the attacker neither finished nor was cut off, so this proves nothing")
	}
	var f finding
	if err == nil {
		f = verdict(1, held, l.cutOff(v, did))
	}
	cancel()
	_ = cmd.Wait() // It was killed.
	return f, err
}
