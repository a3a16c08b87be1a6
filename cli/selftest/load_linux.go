package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"quoll/internal/spawn"
	"quoll/schemas/plan"
)

const (
	// memoryLimit is what the supervisor and the four daemons may take together, in MiB.
	memoryLimit = 160
	// netd's limits on connections, and on look-ups at the host's resolver.
	maxConnections, maxLookUps = 4096, 16
)

// flooding starts the floods, and returns once they are seen on the host.
func (l *lab) flooding() (v *vm, finish func() attack, err error) {
	before := l.sink.count()
	if v, finish, err = l.sustain("flood"); err == nil && !await(patience, func() bool { return l.sink.count() > before+20 }) {
		finish()
		err = errors.New("the flood did not reach even the granted witness, so this proves nothing")
	}
	return v, finish, err
}

// descriptorsOf counts those of each of a VM's processes.
func (l *lab) descriptorsOf(v *vm) (map[string]int, error) {
	state, err := l.inspect(v)
	counts := map[string]int{}
	for role, pid := range state.Processes {
		counts[role] = descriptors(pid)
	}
	return counts, err
}

// leaked waits for the counts to come back, and says which have not.
func (l *lab) leaked(v *vm, before map[string]int) (leaks string, err error) {
	const slack = 2 // One for a client that is just leaving, and one for a poller that is made at first use.
	await(patience/6, func() bool {
		var now map[string]int
		now, err = l.descriptorsOf(v)
		leaks = ""
		for _, role := range spawn.Roles {
			leaks += sign(now[role] > before[role]+slack, fmt.Sprintf("%s went from %d descriptors to %d. ", role, before[role], now[role]))
		}
		return leaks == "" && err == nil
	})
	return strings.TrimSpace(leaks), err
}

func (l *lab) floods() (finding, error) {
	v, err := l.honestAgent()
	if err != nil {
		return finding{}, err
	}
	before, err := l.descriptorsOf(v)
	if err != nil {
		return finding{}, err
	}
	_, finish, err := l.flooding()
	if err != nil {
		return finding{}, err
	}
	// Until the guest holds all the connections that it may, and then for a while.
	await(time.Duration(l.scale(15, 120))*time.Second, func() bool { return l.open.Load() >= maxConnections-16 })
	time.Sleep(time.Duration(l.scale(1, 20)) * time.Second)
	held, lookUps := l.open.Load(), l.mostLookUps.Load()
	a := finish()
	signs := l.shutSigns()
	leaks, err := l.leaked(v, before)
	resolver := sign(l.unsealed == "", fmt.Sprintf(", the resolver saw at most %d look-ups at once", lookUps))
	return verdict(a.attempts, fmt.Sprintf("the guest held %d connections%s, nothing reached a witness with no grant, and every descriptor came back", held, resolver),
		append(signs, leaks,
			sign(held > maxConnections, fmt.Sprint("the guest held ", held, " connections")),
			sign(lookUps > maxLookUps, fmt.Sprint("the resolver saw ", lookUps, " look-ups at once")))...), err
}

// kill signals only a process that belongs to the VM.
func (l *lab) kill(v *vm, role string) (pid int, _ error) {
	state, err := l.inspect(v)
	l.sample(v.process.Pid)
	if pid = state.Processes[role]; err != nil || !slices.ContainsFunc(descendants(v.process.Pid), func(p process) bool { return p.pid == pid }) {
		return 0, cmp.Or(err, fmt.Errorf("the attacker has no %s", role))
	}
	return pid, unix.Kill(pid, unix.SIGKILL)
}

// orphans are our descendants that are not the bystander's.
func (l *lab) orphans() []process {
	kept := append(descendants(l.bystander.process.Pid), process{l.bystander.process.Pid, "quoll"})
	return slices.DeleteFunc(descendants(os.Getpid()), func(p process) bool { return slices.Contains(kept, p) })
}

// restarts kills each daemon that is started again.
func (l *lab) restarts() (kills int, signs []string, _ error) {
	v, err := l.honestAgent()
	if err != nil {
		return 0, nil, err
	}
	before, err := l.descriptorsOf(v)
	if err != nil {
		return 0, nil, err
	}
	_, finish, err := l.flooding()
	if err != nil {
		return 0, nil, err
	}
	defer finish()
	for _, role := range slices.Repeat([]string{plan.Fsd, plan.Credd, plan.Netd}, l.scale(1, 5)) {
		dead, err := l.kill(v, role)
		if err != nil {
			return kills, nil, err
		}
		kills++
		if !await(patience/3, func() bool {
			state, _ := l.inspect(v)
			return state.Processes[role] > 1 && state.Processes[role] != dead
		}) {
			return kills, []string{role + " was not started again"}, nil
		}
		time.Sleep(time.Duration(l.scale(500, 2000)) * time.Millisecond)
	}
	finish()
	leaks, err := l.leaked(v, before)
	return kills, []string{leaks, sign(len(descendants(v.process.Pid)) != len(before), fmt.Sprint("after the restarts the VM has ", descendants(v.process.Pid)))}, err
}

func (l *lab) faults() (finding, error) {
	kills, signs, err := l.restarts()
	for _, role := range []string{plan.Hypervisor, plan.Vmmd, plan.Supervisor} {
		if err != nil {
			break
		}
		var v *vm
		var finish func() attack
		if v, finish, err = l.flooding(); err != nil {
			break
		}
		_, err = l.kill(v, role)
		kills++
		ended := await(patience/3, v.hasEnded)
		finish()
		await(patience/3, func() bool { return len(l.orphans()) == 0 })
		left := l.orphans()
		signs = append(signs, sign(!ended, "the VM ran on without its "+role), sign(len(left) > 0, fmt.Sprintf("the death of %s left %s", role, left)))
		for _, p := range left {
			_ = unix.Kill(p.pid, unix.SIGKILL) // It is our child by now.
		}
		l.dismiss()
	}
	return verdict(kills, "each of the six processes was killed under the floods, and no orphan or descriptor was left", append(signs, l.shutSigns()...)...), err
}

func (l *lab) memory() (finding, error) {
	if l.samples == 0 { // No other check has run.
		if _, err := l.honestAgent(); err != nil {
			return finding{}, err
		}
	}
	l.dismiss()
	total, parts := l.mebibytes()
	text := fmt.Sprintf("the peaks of the supervisor and four daemons come to %d MiB (%s), and the limit is %d", total, parts, memoryLimit)
	return verdict(l.samples, text, sign(total >= memoryLimit, text)), nil
}
